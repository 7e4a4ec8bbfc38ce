//! Matrix products and attention.

use xpu_onednn::Causal;

use super::recorder::Edit;
use super::tensor::Tensor;
use crate::dtype::{DataType, Literal};
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::routine::{Attention, CachedAttention, Matmul, Routine};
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
    lengths: Option<Tensor<'g>>,
    page_table: Option<Tensor<'g>>,
    window: Option<usize>,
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

    /// How many keys each sequence has: `I32` `[batch]`. With it, one graph of fixed sizes serves a
    /// KV cache however full that is.
    ///
    /// A length counts the new tokens too, and [`Causal::BottomRight`] puts the last query at the
    /// sequence's last key. It is clamped to between 0 and the room that there is. Keys and values
    /// past it may hold anything, even NaN.
    ///
    /// ```
    /// # use xpu_codegen::{AttentionOptions, Causal, DataType, Graph};
    /// # let graph = Graph::new();
    /// let query = graph.input("query", DataType::Bf16, [4, 32, 1, 128]);
    /// let [keys, values] = ["keys", "values"].map(|name| graph.input(name, DataType::Bf16, [512, 8, 64, 128]));
    /// let options = AttentionOptions::new()
    ///     .causal(Causal::BottomRight)
    ///     .lengths(graph.input("lengths", DataType::I32, [4]))
    ///     .page_table(graph.input("pages", DataType::I32, [4, 128]))
    ///     .window(4096);
    /// graph.output("y", query.attention(keys, values, &options));
    /// # graph.check().unwrap();
    /// ```
    #[must_use]
    pub fn lengths(self, lengths: Tensor<'g>) -> Self {
        Self {
            lengths: Some(lengths),
            ..self
        }
    }

    /// The pages that hold each sequence's keys: `I32` `[batch, pages for each]`.
    ///
    /// The keys and values are then `[pages, groups, page size, ..]`, and key `j` of sequence `b` is
    /// in slot `j % page size` of page `table[b, j / page size]`. A page number that is negative or
    /// too large stands for a page of zeros.
    #[must_use]
    pub fn page_table(self, page_table: Tensor<'g>) -> Self {
        Self {
            page_table: Some(page_table),
            ..self
        }
    }

    /// A sliding window: each query sees only the last `keys` of those that the
    /// [causal](Self::causal) mask leaves it, its own included. It needs that mask, and at least 1.
    #[must_use]
    pub fn window(self, keys: usize) -> Self {
        Self {
            window: Some(keys),
            ..self
        }
    }

    /// Checks the lengths, the page table and the window. Returns the nodes of the first two.
    fn sequence_operands(
        &self,
        edit: &mut Edit<'_>,
        batch: &Size,
    ) -> Result<[Option<GraphNodeId>; 2]> {
        ensure!(self.window != Some(0), "a window of 0 hides every key");
        ensure!(
            self.window.is_none() || self.causal.is_some(),
            "a window needs a causal mask, which says where each query is"
        );
        let checked = |tensor: Option<Tensor<'g>>, rank, wanted| {
            let Some(tensor) = tensor else {
                return Ok(None);
            };
            let id = tensor.node(edit)?;
            let shape = edit.shape(id);
            ensure!(
                shape.len() == rank && shape[0] == *batch,
                "{wanted}, with the query's batch, not {}",
                edit.show_shape(&shape)
            );
            Ok(Some(id))
        };
        Ok([
            checked(self.lengths, 1, "the lengths must be [batch]")?,
            checked(
                self.page_table,
                2,
                "the page table must be [batch, pages for each]",
            )?,
        ])
    }
}

impl Edit<'_> {
    /// The shape of the matrix product of two nodes.
    pub(super) fn matmul_shape(&self, a: GraphNodeId, b: GraphNodeId) -> Result<Vec<Size>> {
        let (left, right) = (self.shape(a), self.shape(b));
        ensure!(
            matches!((&*left, &*right), ([.., _, k], [.., depth, _]) if k == depth),
            "shapes {} and {} are not [.., m, k] and [.., k, n]",
            self.show_shape(&left),
            self.show_shape(&right)
        );
        let (m, n) = (left.len() - 2, right.len() - 1);
        let mut shape = self.broadcast(&left[..m], &right[..n - 1])?;
        shape.extend([left[m].clone(), right[n].clone()]);
        Ok(shape)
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
            let shape = edit.matmul_shape(a, b)?;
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
    /// With NaN or an infinity in query, key or value, the results of that head are unspecified,
    /// unless it is past the sequence's [length](AttentionOptions::lengths), or before every query's
    /// [window](AttentionOptions::window).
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
                    && (&q[3], &k[..3]) == (&k[3], &v[..3])
                    && (q[0] == k[0] || options.page_table.is_some())
                    && (q[1] == k[1] || q[1].divide(&k[1]).is_some()),
                "shapes {}, {} and {} are not [batch, heads, queries, depth], [batch, groups, keys, \
                 depth] and [batch, groups, keys, width], with groups dividing heads",
                edit.show_shape(&q),
                edit.show_shape(&k),
                edit.show_shape(&v)
            );
            edit.require(&Size::ONE, &q[3], |_| "the depth is 0".into())?;
            ensure!(options.scale.is_none_or(f32::is_finite), "the scale is not finite");
            let [lengths, page_table] = options.sequence_operands(edit, &q[0])?;
            let mask = mask.map(|mask| mask.node(edit)).transpose()?;
            if let Some(mask) = mask {
                let keys = page_table.map_or(k[2].clone(), |table| &edit.shape(table)[1] * &k[2]);
                edit.check_expands(&edit.shape(mask), &[&q[..3], &[keys]].concat())?;
            }
            let (scale, causal) = (options.scale.map(Literal::float), options.causal);
            let (attention, window) = (Attention { scale, causal }, options.window);
            let routine = match (lengths, page_table, window) {
                (None, None, None) => Routine::Attention(attention),
                _ => Routine::CachedAttention(CachedAttention { attention, window }),
            };
            let operands = [Some(query), Some(key), Some(value), mask, lengths, page_table];
            let signature = routine.signature();
            let operands = edit.call_operands(signature, &operands[..signature.operands.len()])?;
            let result = (edit.dtype(query), [&q[..3], &v[3..]].concat());
            let [y] = edit.call(routine, operands, [result])?;
            Ok(y)
        })
    }
}
