//! Attention's descriptors, and the rules that they obey.

use crate::desc::MemoryDesc;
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
    /// The last query sees every key, as when new tokens extend a cache.
    BottomRight,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct AttentionProblem {
    pub query: MemoryDesc,
    pub key: MemoryDesc,
    pub value: MemoryDesc,
    pub dst: MemoryDesc,
    pub mask: Option<MemoryDesc>,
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
        let [key_batch, key_heads, keys, key_depth] = four_dims(Arg::Key, key)?;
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
            key_batch == batch || key_batch == 1,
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

        let mask = |mask: &MemoryDesc| {
            // `MemoryDesc::broadcast` would refuse scores whose count overflows, but they are never
            // stored, so such a problem is valid.
            let scores = [batch, heads, queries, keys];
            let fits = four_dims(Arg::Mask, mask)
                .is_ok_and(|own| (0..4).all(|i| own[i] == scores[i] || own[i] == 1));
            ensure!(
                fits,
                "mask ({mask}) does not broadcast to the scores, {scores:?}"
            );
            mask.or_tag("abx")
        };
        Ok(Self {
            query: query.or_tag("abx")?,
            key: key.or_tag("abx")?,
            value: value.or_tag("abx")?,
            dst: dst.or_tag("abx")?,
            mask: self.mask.as_ref().map(mask).transpose()?,
            forced_tiling: self.forced_tiling.clone(),
            ..*self
        })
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
