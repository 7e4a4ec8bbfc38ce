//! Matrix products and attention.

use xpu_onednn::Causal;

use super::tensor::Tensor;
use crate::dtype::{DataType, Literal};
use crate::error::ensure;
use crate::routine::{Attention, Matmul, Routine};
use crate::size::Size;

/// The options of [`Tensor::attention`].
///
/// ```
/// # use xpu_codegen::{AttentionOptions, Causal, DataType, Graph};
/// # let graph = Graph::new();
/// let tokens = graph.symbol("tokens");
/// let [q, k, v] = ["q", "k", "v"].map(|name| graph.input(name, DataType::Bf16, (1, 8, tokens, 64)));
/// graph.output("y", q.attention(k, v, &AttentionOptions::new().causal(Causal::TopLeft)));
/// # graph.check().unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions<'g> {
    mask: Option<Tensor<'g>>,
    scale: Option<f32>,
    causal: Option<Causal>,
}

impl<'g> AttentionOptions<'g> {
    /// No mask, and a scale of `1 / sqrt(depth)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`. One of the query's type is added
    /// to the scaled scores. A `Bool` one hides the keys where it is false.
    #[must_use]
    pub fn mask(self, mask: Tensor<'g>) -> Self {
        Self {
            mask: Some(mask),
            ..self
        }
    }

    /// What the scores are multiplied by. It must be finite.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        Self {
            scale: Some(scale),
            ..self
        }
    }

    /// Hides from each query the keys that come after it. It combines with a mask.
    #[must_use]
    pub fn causal(self, causal: Causal) -> Self {
        Self {
            causal: Some(causal),
            ..self
        }
    }
}

/// Products of floats of one type, which add up in `f32`. They run as `xpu-onednn` primitives.
impl<'g> Tensor<'g> {
    /// `[.., m, k]` times `[.., k, n]`, where the leading axes broadcast. Zeros if `k` is 0.
    ///
    /// Transposed and sliced operands are read in place. A bias, an activation or a residual that
    /// follows joins the same launch.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        self.derive("matmul", |edit, a| {
            let b = other.node(edit)?;
            let operands = edit.call_operands(&Matmul::SIGNATURE, &[Some(a), Some(b)])?;
            let (left, right) = (edit.shape(a), edit.shape(b));
            ensure!(
                matches!((&*left, &*right), ([.., _, k], [.., depth, _]) if k == depth),
                "shapes {} and {} are not [.., m, k] and [.., k, n]",
                edit.show_shape(&left),
                edit.show_shape(&right)
            );
            let (m, n) = (left.len() - 2, right.len() - 1);
            let mut shape = edit.broadcast(&left[..m], &right[..n - 1])?;
            shape.extend([left[m].clone(), right[n].clone()]);
            let [y] = edit.call(Routine::Matmul(Matmul), operands, [(edit.dtype(a), shape)])?;
            Ok(y)
        })
    }

    /// Scaled dot-product attention, `softmax(scale * self * key^T + mask) * value`, in memory
    /// linear in the number of keys.
    ///
    /// | Tensor | Shape |
    /// |-|-|
    /// | `self` | `[batch, heads, queries, depth]` |
    /// | `key` | `[batch, groups, keys, depth]` |
    /// | `value` | `[batch, groups, keys, width]` |
    /// | result | `[batch, heads, queries, width]` |
    ///
    /// Head `h` uses group `h / (heads / groups)`, and `depth` is at least 1. A query that sees no
    /// key gives zeros. The softmax may be rounded to the tensors' type before it meets the values.
    /// With NaN or an infinity in query, key or value, the results of that head are unspecified.
    #[track_caller]
    pub fn attention(self, key: Self, value: Self, options: &AttentionOptions<'g>) -> Self {
        let mask = match options.mask {
            Some(mask) if mask.data_type() == DataType::Bool => {
                Some(mask.select(0.0, f32::NEG_INFINITY).cast(self.data_type()))
            }
            mask => mask,
        };
        self.derive("attention", |edit, query| {
            let (key, value) = (key.node(edit)?, value.node(edit)?);
            let [q, k, v] = [query, key, value].map(|id| edit.shape(id));
            ensure!(
                [&q, &k, &v].iter().all(|shape| shape.len() == 4)
                    && (&q[0], &q[3], &k[..3]) == (&k[0], &k[3], &v[..3])
                    && (q[1] == k[1] || q[1].divide(&k[1]).is_some()),
                "shapes {}, {} and {} are not [batch, heads, queries, depth], [batch, groups, keys, \
                 depth] and [batch, groups, keys, width], with groups dividing heads",
                edit.show_shape(&q),
                edit.show_shape(&k),
                edit.show_shape(&v)
            );
            edit.require(&Size::ONE, &q[3], |_| "the depth is 0".into())?;
            ensure!(options.scale.is_none_or(f32::is_finite), "the scale is not finite");
            let mask = mask.map(|mask| mask.node(edit)).transpose()?;
            if let Some(mask) = mask {
                edit.check_expands(&edit.shape(mask), &[&q[..3], &k[2..3]].concat())?;
            }
            let operands = [Some(query), Some(key), Some(value), mask];
            let operands = edit.call_operands(&Attention::SIGNATURE, &operands)?;
            let (scale, causal) = (options.scale.map(Literal::float), options.causal);
            let routine = Routine::Attention(Attention { scale, causal });
            let result = (edit.dtype(query), [&q[..3], &v[3..]].concat());
            let [y] = edit.call(routine, operands, [result])?;
            Ok(y)
        })
    }
}
