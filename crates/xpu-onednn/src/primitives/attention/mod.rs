mod fused;
mod heads;
mod kernel;
mod known_heads;
mod registers;
mod shapes;
mod tiled;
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
    /// | dst | `[batch, heads, queries, value depth]` |
    ///
    /// `heads` is a multiple of `key heads`, and neighbouring heads share one. The keys' batch may
    /// be 1. A query that may see no key gives zeros. Scores are never stored, so memory is linear
    /// in the sequence length. Strided views, such as heads permuted out of a packed projection,
    /// are read in place if their depth is contiguous and a multiple of 16 bytes.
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

    /// For this crate's tests: builds with the tiling of this name, or fails.
    #[doc(hidden)]
    pub fn force_tiling(mut self, name: &str) -> Self {
        self.0.forced_tiling = Some(name.to_owned());
        self
    }
}

/// Defines `FAMILIES`, and `IMPLEMENTATIONS` with one entry for each of them.
macro_rules! families {
    ($($family:path,)+) => {
        const FAMILIES: &[&AttentionFamily] = &[$(&$family),+];
        const IMPLEMENTATIONS: &[Implementation<AttentionProblem>] = &[$(Implementation {
            name: $family.implementation,
            plan: |problem, target| known_heads::plan_checked(problem, target, &$family),
        }),+];
    };
}

// A problem gets the first that takes it.
families! {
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
    }

    fn describe(&self) -> Description {
        let causal = match self.causal {
            None => "",
            Some(Causal::TopLeft) => " causal:top_left",
            Some(Causal::BottomRight) => " causal:bottom_right",
        };
        Description {
            auxiliary: format!("scale:{}{causal}", self.scale()),
            problem: [&self.query, &self.key, &self.value]
                .map(|desc| shape_text(desc.dims()))
                .join(":"),
            ..Description::default()
        }
    }
}
