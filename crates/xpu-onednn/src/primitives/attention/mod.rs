mod decode;
mod fused;
mod heads;
mod kernel;
mod known_heads;
mod registers;
mod sequences;
mod shapes;
mod tiled;
mod wgmma;
mod xmx;

use crate::desc::{MemoryDesc, shape_text};
use crate::error::Result;
use crate::framework::{Description, Implementation, Operands, Problem, primitive};
use crate::kernels::gemm::forced;
use crate::runtime::args::Arg;
use kernel::AttentionFamily;
use shapes::AttentionProblem;
pub use shapes::Causal;

primitive! {
    /// Scaled dot-product attention: `softmax(scale * query * transpose(key) + mask) * value`.
    ///
    /// | Memory | Dimensions |
    /// |-|-|
    /// | query | `[batch, heads, queries, depth]` |
    /// | key | `[batch, key heads, keys, depth]` |
    /// | value | `[batch, key heads, keys, value depth]` |
    /// | mask | `[batch, heads, queries, keys]`, or 1 in any of them |
    /// | [lengths](AttentionBuilder::lengths) | `[batch]` |
    /// | [page table](AttentionBuilder::page_table) | `[batch, pages for each]` |
    /// | dst | `[batch, heads, queries, value depth]` |
    ///
    /// `heads` is a multiple of `key heads`, and neighbouring heads share one. The keys' batch may
    /// be 1. A query that may see no key gives zeros. Scores are never stored, so memory is linear
    /// in the sequence length. Strided views, such as heads permuted out of a packed projection,
    /// are read in place if their depth is contiguous and a multiple of 16 bytes.
    ///
    /// With up to 8 queries, as in decoding, each sequence's keys are split among work-groups, and
    /// the parts are merged in a fixed order. The split depends only on the device, the heads, the
    /// queries and the sequence's own keys, so its results are the same in any batch.
    ///
    /// ```
    /// use xpu_onednn::{Args, Attention, Causal, DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::contiguous([1, 1, 2, 1], DataType::F32)?;
    /// let zeros = Memory::zeros(&stream, &desc)?;
    /// let value = Memory::from_slice(&stream, &desc, &[2.0f32, 4.0])?;
    /// let mut dst = Memory::zeros(&stream, &desc)?;
    ///
    /// let attention = Attention::builder(&desc, &desc, &desc, &desc)
    ///     .causal(Causal::TopLeft)
    ///     .build(stream.engine())?;
    /// attention.execute(&stream, Args::new().query(&zeros).key(&zeros).value(&value).dst(&mut dst))?;
    /// assert_eq!(dst.to_vec::<f32>(&stream)?, [2.0, 3.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Attention, AttentionBuilder, AttentionProblem
}

impl Attention {
    /// Attention without a mask. A descriptor of `any` becomes row-major.
    pub fn builder(
        query: &MemoryDesc,
        key: &MemoryDesc,
        value: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> AttentionBuilder {
        let [query, key, value, dst] = [query, key, value, dst].map(Clone::clone);
        AttentionBuilder(AttentionProblem {
            query,
            key,
            value,
            dst,
            mask: None,
            lengths: None,
            page_table: None,
            window: None,
            scale: None,
            causal: None,
            forced_tiling: None,
        })
    }

    /// For this crate's tests: the implementation, name and `[queries, keys, depth]` of every tiling.
    #[doc(hidden)]
    pub fn tilings() -> Vec<(&'static str, String, [usize; 3])> {
        let mut listed = Vec::new();
        for family in FAMILIES {
            for kernel in family.kernels {
                listed.extend(forced::list(
                    family.implementation,
                    kernel.variant(),
                    kernel.tilings(),
                ));
            }
        }
        listed
    }
}

impl AttentionBuilder {
    /// Adds a mask to the scaled scores. Negative infinity hides a key.
    pub fn mask(mut self, mask: &MemoryDesc) -> Self {
        self.0.mask = Some(mask.clone());
        self
    }

    /// Multiplies the scores by `scale`, instead of by `1 / sqrt(depth)`.
    pub fn scale(mut self, scale: f32) -> Self {
        self.0.scale = Some(scale.into());
        self
    }

    /// Hides from each query the keys that come after it. It combines with a mask.
    pub fn causal(mut self, causal: Causal) -> Self {
        self.0.causal = Some(causal);
        self
    }

    /// Takes the number of keys of each sequence from [`Arg::Lengths`], an `I32` `[batch]`, so that
    /// one primitive serves a KV cache however full it is. The keys' own dimension is then the
    /// capacity.
    ///
    /// A length counts the new tokens too, and [`Causal::BottomRight`] puts the last query at the
    /// sequence's last key. One below 0 counts as 0, and one above the capacity as the capacity.
    /// Keys, values and mask past it may hold anything, even NaN. If the keys and values are
    /// [read in place](Attention), those cost no time.
    ///
    /// ```
    /// use xpu_onednn::{Args, Attention, DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let one = MemoryDesc::contiguous([1, 1, 1, 1], DataType::F32)?;
    /// let four = MemoryDesc::contiguous([1, 1, 4, 1], DataType::F32)?;
    /// let count = MemoryDesc::contiguous([1], DataType::I32)?;
    /// let (query, mut dst) = (Memory::zeros(&stream, &one)?, Memory::zeros(&stream, &one)?);
    /// let cache = Memory::from_slice(&stream, &four, &[2.0, 4.0, f32::NAN, f32::NAN])?;
    /// let lengths = Memory::from_slice(&stream, &count, &[2])?;
    ///
    /// let attention = Attention::builder(&one, &four, &four, &one).lengths(&count);
    /// let args = Args::new().query(&query).key(&cache).value(&cache).lengths(&lengths);
    /// attention.build(stream.engine())?.execute(&stream, args.dst(&mut dst))?;
    /// assert_eq!(dst.to_vec::<f32>(&stream)?, [3.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    pub fn lengths(mut self, lengths: &MemoryDesc) -> Self {
        self.0.lengths = Some(lengths.clone());
        self
    }

    /// Finds each sequence's keys through [`Arg::PageTable`], an `I32` `[batch, pages for each]`.
    ///
    /// The keys and values are then `[pages, key heads, page size, depth]`, and key `j` of sequence
    /// `b` is in slot `j % page size` of page `table[b, j / page size]`. A sequence has room for
    /// `pages for each * page size` keys, which is also the mask's last dimension. A page number
    /// that is negative or too large stands for a page of zeros.
    pub fn page_table(mut self, page_table: &MemoryDesc) -> Self {
        self.0.page_table = Some(page_table.clone());
        self
    }

    /// Lets each query see only the last `keys` of those that the [causal](Self::causal) mask
    /// leaves it, its own included: a sliding window. Keys that are before every query's window
    /// are treated like those past a [length](Self::lengths).
    pub fn window(mut self, keys: usize) -> Self {
        self.0.window = Some(keys);
        self
    }

    /// For this crate's tests: builds with the tiling of this name, or fails.
    #[doc(hidden)]
    pub fn force_tiling(mut self, name: &str) -> Self {
        self.0.forced_tiling = Some(name.to_owned());
        self
    }
}

/// Defines `FAMILIES`, and `IMPLEMENTATIONS` with those for decoding, and then one for each family.
macro_rules! families {
    ($($family:path,)+) => {
        const FAMILIES: &[&AttentionFamily] = &[$(&$family),+];
        const IMPLEMENTATIONS: &[Implementation<AttentionProblem>] = &[decode::MMA, decode::FMA, $(Implementation {
            name: $family.implementation,
            plan: |problem, target| known_heads::plan_checked(problem, target, &$family),
        }),+];
    };
}

// A problem gets the first that takes it.
families! {
    wgmma::WGMMA,
    registers::MMA,
    xmx::BLOCKS,
    xmx::STAGED,
    tiled::XMX,
    tiled::GENERAL,
}

impl Problem for AttentionProblem {
    const KIND: &'static str = "sdpa";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = IMPLEMENTATIONS;

    fn resolve(&self) -> Result<Self> {
        self.checked()
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Query, &self.query)
            .input(Arg::Key, &self.key)
            .input(Arg::Value, &self.value)
            .input(Arg::Mask, &self.mask)
            .input(Arg::Lengths, &self.lengths)
            .input(Arg::PageTable, &self.page_table)
    }

    fn describe(&self) -> Description {
        let causal = match self.causal {
            None => "",
            Some(Causal::TopLeft) => " causal:top_left",
            Some(Causal::BottomRight) => " causal:bottom_right",
        };
        let window = (self.window).map_or(String::new(), |keys| format!(" window:{keys}"));
        Description {
            auxiliary: format!("scale:{}{causal}{window}", self.scale()),
            problem: [&self.query, &self.key, &self.value]
                .map(|desc| shape_text(desc.dims()))
                .join(":"),
            ..Description::default()
        }
    }
}
