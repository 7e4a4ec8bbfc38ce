//! Rotary embeddings from tables with a row for each position.

use xpu_codegen::Tensor;

use crate::error::ensure;
use crate::ops::attention::rotate;
use crate::ops::operator::{Operator, tensor};
use crate::ops::support::{merge_heads, split_heads};
use crate::trace::{Call, Traced};

pub(in crate::ops) const OPERATORS: &[Operator] = &[tensor(
    "com.microsoft.RotaryEmbedding",
    "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale",
    rotary,
)];

/// The rows at `places` of the cosines at input `cos`, and of the sines after them.
pub(super) fn tables<'g>(n: &Call<'g>, cos: usize, places: Tensor<'g>) -> Traced<[Tensor<'g>; 2]> {
    let shape = n.dims::<2>(cos)?;
    let both = [n.tensor(cos)?, n.fit_shape(n.tensor(cos + 1)?, &shape)?];
    Ok(both.map(|table| table.gather(0, places)))
}

fn rotary<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    ensure!(
        n.float("scale", 1.0)? == 1.0,
        Unsupported,
        "only a scale of 1 is supported"
    );
    let ([_, half], is_merged) = (n.dims(2)?, n.value(0)?.rank() == 3);
    let x = n.tensor(0)?;
    let x = match (is_merged, n.int("num_heads", 0)?) {
        (false, _) => n.dims::<4>(0).map(|_| x)?,
        // The tables are then as wide as half a head.
        (true, 0) => {
            let heads = n.fix_size(n.div_floor(x.dim(2), half * 2)?)?;
            split_heads(n, x, heads.max(1))?
        }
        (true, _) => split_heads(n, x, n.positive("num_heads", None)?)?,
    };
    let turned = match n.int("rotary_embedding_dim", 0)? {
        0 => x.dim(3),
        _ => n.positive("rotary_embedding_dim", None)?.into(),
    };
    ensure!(
        n.must_be_equal(turned, half * 2)?,
        Unsupported,
        "its tables must have a column for each pair that is turned, and no more"
    );
    let places = match n.value(1)?.rank() {
        // One number is the first token's position.
        0 | 1 => n.reshape(n.tensor(1)?, &[1.into(), 1.into()])? + n.graph.arange(x.dim(2)),
        _ => n.dims::<2>(1).and(n.fit(n.tensor(1)?, 1, x.dim(2)))?,
    };
    let y = rotate(n, x, tables(n, 2, places)?, n.flag("interleaved", false)?)?;
    Ok(if is_merged { merge_heads(y) } else { y })
}
