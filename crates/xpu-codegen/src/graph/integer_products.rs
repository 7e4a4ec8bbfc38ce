//! Matmul and convolution of 8-bit integers with zero points.

use super::node::GraphOp;
use super::recorder::Edit;
use super::tensor::Tensor;
use super::windows::ConvOptions;
use crate::dtype::DataType;
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::routine::{IntegerConv, IntegerMatmul, Routine};
use crate::size::Size;

/// Records a call on two factors and their zero points.
fn call(
    edit: &mut Edit<'_>,
    routine: Routine,
    operands: [GraphNodeId; 4],
    shape: Vec<Size>,
) -> Result<GraphNodeId> {
    let operands = edit.call_operands(routine.signature(), &operands.map(Some))?;
    let [y] = edit.call(routine, operands, [(DataType::I32, shape)])?;
    Ok(y)
}

/// Exact products of `U8` or `I8` tensors, in any mix, as `I32`, which wraps. Each factor has a zero
/// point of its own type, which is subtracted from it first.
///
/// A cast to `F32` joins the same launch, and so do the scales, the bias and the activation after it.
impl Tensor<'_> {
    /// `(self - zero) * (other - other_zero)`, with the shapes of [`matmul`](Self::matmul).
    ///
    /// `zero` broadcasts to `[.., m, 1]` and `other_zero` to `[.., 1, n]`, with the result's batch.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// # let graph = Graph::new();
    /// let x = graph.input("x", DataType::U8, (graph.symbol("rows"), 384));
    /// let w = graph.input("w", DataType::I8, [384, 1536]);
    /// let x_zero = graph.input("x_zero", DataType::U8, ());
    /// let w_zero = graph.input("w_zero", DataType::I8, [1536]);
    /// let scales = graph.input("scales", DataType::F32, [1536]);
    /// graph.output("y", x.matmul_integer(w, x_zero, w_zero).cast(DataType::F32) * scales);
    /// assert_eq!(graph.explain()?.launch_count(), 1);
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn matmul_integer(self, other: Self, zero: Self, other_zero: Self) -> Self {
        self.derive("matmul_integer", |edit, a| {
            let [b, a_zero, b_zero] = [other.node(edit)?, zero.node(edit)?, other_zero.node(edit)?];
            let shape = edit.matmul_shape(a, b)?;
            let [mut rows, mut columns] = [shape.clone(), shape.clone()];
            (rows[shape.len() - 1], columns[shape.len() - 2]) = (Size::ONE, Size::ONE);
            edit.check_expands(&edit.shape(a_zero), &rows)?;
            edit.check_expands(&edit.shape(b_zero), &columns)?;
            let routine = Routine::IntegerMatmul(IntegerMatmul);
            call(edit, routine, [a, b, a_zero, b_zero], shape)
        })
    }

    /// [`conv`](Self::conv) of `self - zero` with `weights - weights_zero`. Padding counts as `zero`,
    /// and so adds nothing.
    ///
    /// `zero` is a scalar or `[1]`. So is `weights_zero`, or it is `[outputs]`.
    #[track_caller]
    pub fn conv_integer(
        self,
        weights: Self,
        zero: Self,
        weights_zero: Self,
        options: &ConvOptions,
    ) -> Self {
        self.derive("conv_integer", |edit, x| {
            let w = weights.node(edit)?;
            let (conv, shape) = options.resolve(edit, x, w)?;
            let mut as_list = |zero: Self, length: &Size| {
                let id = zero.node(edit)?;
                let own = edit.shape(id);
                ensure!(
                    edit.check_expands(&own, std::slice::from_ref(length))
                        .is_ok(),
                    "a zero point must be a scalar or [{}], not {}",
                    edit.show(length),
                    edit.show_shape(&own)
                );
                edit.push(GraphOp::Expand, &[id], edit.dtype(id), [length.clone()])
            };
            let operands = [
                x,
                w,
                as_list(zero, &Size::ONE)?,
                as_list(weights_zero, &shape[1])?,
            ];
            call(
                edit,
                Routine::IntegerConv(IntegerConv(conv)),
                operands,
                shape,
            )
        })
    }
}
