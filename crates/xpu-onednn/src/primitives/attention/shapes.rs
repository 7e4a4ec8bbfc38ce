//! Attention's descriptors, and the rules that they obey.

use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::desc::float_bits::FloatBits;
use crate::error::{Error, Result, ensure};
use crate::kernels::gemm::{self, Loader};
use crate::runtime::args::Arg;

/// How a causal mask lines up when there are more keys than queries, or fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Causal {
    /// Query `i` sees keys 0 to `i`, as with PyTorch's `is_causal`.
    TopLeft,
    /// The last query is at its sequence's last key, as when new tokens extend a cache.
    BottomRight,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct AttentionProblem {
    pub query: MemoryDesc,
    pub key: MemoryDesc,
    pub value: MemoryDesc,
    pub dst: MemoryDesc,
    pub mask: Option<MemoryDesc>,
    pub lengths: Option<MemoryDesc>,
    pub page_table: Option<MemoryDesc>,
    pub window: Option<usize>,
    pub scale: Option<FloatBits>,
    pub causal: Option<Causal>,
    /// See [`gemm::forced`].
    pub forced_tiling: Option<String>,
}

fn four_dims(arg: Arg, desc: &MemoryDesc) -> Result<[usize; 4]> {
    let wrong = |_| {
        Error::invalid(format!(
            "{arg} is {desc}, but must be [batch, heads, length, depth]"
        ))
    };
    desc.dims().try_into().map_err(wrong)
}

impl AttentionProblem {
    pub(super) fn checked(&self) -> Result<Self> {
        let Self {
            query,
            key,
            value,
            dst,
            ..
        } = self;
        let [batch, heads, queries, depth] = four_dims(Arg::Query, query)?;
        let [key_batch, key_heads, _, key_depth] = four_dims(Arg::Key, key)?;
        let [.., value_depth] = four_dims(Arg::Value, value)?;
        gemm::check_floats([(Arg::Query, query), (Arg::Key, key), (Arg::Value, value)])?;
        ensure!(
            depth == key_depth,
            "query ({query}) and key ({key}) differ in depth, the last dimension"
        );
        ensure!(
            key.dims()[..3] == value.dims()[..3],
            "key ({key}) and value ({value}) may differ only in depth"
        );
        ensure!(
            key_batch == batch || key_batch == 1 || self.page_table.is_some(),
            "the batch of key ({key}) is neither 1 nor the query's {batch}"
        );
        ensure!(
            heads.is_multiple_of(key_heads),
            "{heads} query heads cannot share {key_heads} key heads evenly"
        );
        let dims = [batch, heads, queries, value_depth];
        ensure!(
            dst.dims() == dims,
            "dst is {dst}, but the result is {dims:?}"
        );
        ensure!(self.scale().is_finite(), "the scale is {}", self.scale());
        self.check_sequences(batch)?;

        let mask = |mask: &MemoryDesc| {
            // `MemoryDesc::broadcast` would refuse scores whose count overflows, but they are never
            // stored, so such a problem is valid.
            let scores = [batch, heads, queries, self.capacity()];
            let fits = four_dims(Arg::Mask, mask)
                .is_ok_and(|own| (0..4).all(|i| own[i] == scores[i] || own[i] == 1));
            ensure!(
                fits,
                "mask ({mask}) does not broadcast to the scores, {scores:?}"
            );
            mask.or_tag("abx")
        };
        let row_major = |desc: &MemoryDesc| desc.or_tag("abx");
        Ok(Self {
            lengths: self.lengths.as_ref().map(row_major).transpose()?,
            page_table: self.page_table.as_ref().map(row_major).transpose()?,
            query: query.or_tag("abx")?,
            key: key.or_tag("abx")?,
            value: value.or_tag("abx")?,
            dst: dst.or_tag("abx")?,
            mask: self.mask.as_ref().map(mask).transpose()?,
            forced_tiling: self.forced_tiling.clone(),
            ..*self
        })
    }

    fn check_sequences(&self, batch: usize) -> Result<()> {
        if let Some(lengths) = &self.lengths {
            ensure!(
                lengths.data_type() == DataType::I32 && lengths.dims() == [batch],
                "lengths is {lengths}, but must be s32 [batch], with a batch of {batch}"
            );
        }
        if let Some(table) = &self.page_table {
            ensure!(
                table.data_type() == DataType::I32 && table.rank() == 2 && table.dims()[0] == batch,
                "page_table is {table}, but must be s32 [batch, pages for each], with a batch of {batch}"
            );
        }
        ensure!(self.window != Some(0), "a window of 0 hides every key");
        ensure!(
            self.window.is_none() || self.causal.is_some(),
            "a window needs a causal mask, which says where each query is"
        );
        Ok(())
    }

    /// The most keys that a sequence can have.
    pub(super) fn capacity(&self) -> usize {
        self.pages_for_each().saturating_mul(self.key.dims()[2])
    }

    pub(super) fn pages_for_each(&self) -> usize {
        self.page_table.as_ref().map_or(1, |table| table.dims()[1])
    }

    /// Whether the kernels must look keys up in a page table. Without room for any, there are none.
    pub(super) fn is_paged(&self) -> bool {
        self.page_table.is_some() && self.capacity() > 0
    }

    /// Whether it has lengths, a page table or a window.
    pub(super) fn is_ragged(&self) -> bool {
        self.lengths.is_some() || self.page_table.is_some() || self.window.is_some()
    }

    /// The loaders of the query, the key and the value.
    pub(super) fn loaders(&self) -> Result<[Loader; 3]> {
        Ok([
            Loader::of(&self.query)?,
            Loader::of(&self.key)?,
            Loader::of(&self.value)?,
        ])
    }

    pub(super) fn scale(&self) -> f32 {
        self.scale.map_or_else(
            || (self.query.dims()[3].max(1) as f32).sqrt().recip(),
            FloatBits::get,
        )
    }
}
