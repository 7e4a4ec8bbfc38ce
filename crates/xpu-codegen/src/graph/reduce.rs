//! Reductions, and the normalisations made of them.

use super::dim::Axes;
use super::node::GraphOp;
use super::recorder::{Edit, resolve_axis};
use super::tensor::{Operand, Tensor};
use crate::dtype::DataType;
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::ops::Reduction;
use crate::size::Size;

fn reduced(shape: &[Size], axes: &[usize], keep: bool) -> Vec<Size> {
    let size = |(axis, size): (usize, &Size)| match axes.contains(&axis) {
        true => keep.then_some(Size::ONE),
        false => Some(size.clone()),
    };
    shape.iter().enumerate().filter_map(size).collect()
}

/// Records a reduction, or the mean if `op` is `None`.
fn reduce(
    edit: &mut Edit<'_>,
    x: GraphNodeId,
    op: Option<Reduction>,
    axes: &Axes,
    keep: bool,
) -> Result<GraphNodeId> {
    let (dtype, shape) = (edit.dtype(x), edit.shape(x));
    let mut axes = axes.resolve(shape.len())?;
    axes.sort_unstable();
    let shape = reduced(&shape, &axes, keep);
    ensure!(
        !matches!(op, Some(Reduction::Sum | Reduction::Product)) || dtype != DataType::Bool,
        "is not defined for bool; cast first"
    );
    let op = match op {
        Some(op) => GraphOp::Reduce { op, axes },
        None => edit.common_float(&[x]).map(|_| GraphOp::Mean { axes })?,
    };
    edit.push(op, &[x], dtype, shape)
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $method:ident $keepdim:ident $op:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, axes: impl Into<Axes>) -> Self {
            let axes = axes.into();
            self.derive(stringify!($method), |edit, x| reduce(edit, x, $op, &axes, false))
        }

        #[doc = concat!("[`", stringify!($method), "`](Self::", stringify!($method), "),")]
        /// with the reduced axes kept at size 1 so that the result broadcasts.
        #[track_caller]
        pub fn $keepdim(self, axes: impl Into<Axes>) -> Self {
            let axes = axes.into();
            self.derive(stringify!($method), |edit, x| reduce(edit, x, $op, &axes, true))
        }
    )*};
}

/// Reductions. The reduced axes are removed, and an empty list of axes reduces nothing.
impl<'g> Tensor<'g> {
    reductions! {
        /// The sum, in the same type: floats add up in `f32`, and integers wrap. Over no
        /// elements, 0.
        ///
        /// For `n` floats, the error is at most `min(n, 160) * 2^-24`, which is below 1e-5, of the
        /// sum of their magnitudes. That holds up to 2^32 terms, unless that sum overflows.
        sum sum_keepdim Some(Reduction::Sum);
        /// The product, in the same type: floats multiply in `f32`, and integers wrap. Over no
        /// elements, 1.
        ///
        /// For `n` floats, the error is at most `n * 2^-24` of the result, unless the product of
        /// some of them overflows or underflows. Their order is unspecified.
        prod prod_keepdim Some(Reduction::Product);
        /// The `f32` sum of floats divided by their count. NaN over no elements.
        mean mean_keepdim None;
        /// The smallest element, for any type; NaN if any is. Over no elements, the type's
        /// largest value: infinity, `MAX` or true.
        min min_keepdim Some(Reduction::Min);
        /// The largest element, for any type; NaN if any is. Over no elements, the type's
        /// smallest value: minus infinity, `MIN` or false.
        max max_keepdim Some(Reduction::Max);
    }

    /// The position of the largest element along an axis, as `I64`, for any type.
    ///
    /// The first of equals wins, 0 and -0 are equal, and the first NaN beats every number. An
    /// empty axis is an error: if its size is symbolic, of the run.
    #[track_caller]
    pub fn argmax(self, axis: isize) -> Self {
        self.arg("argmax", Reduction::Max, axis)
    }

    /// The position of the smallest element, by the rules of [`argmax`](Self::argmax).
    #[track_caller]
    pub fn argmin(self, axis: isize) -> Self {
        self.arg("argmin", Reduction::Min, axis)
    }

    #[track_caller]
    fn arg(self, name: &'static str, op: Reduction, axis: isize) -> Self {
        self.derive(name, |edit, x| {
            let shape = edit.shape(x);
            let axis = resolve_axis(axis, shape.len())?;
            edit.require(&Size::ONE, &shape[axis], |_| {
                format!("axis {axis} is empty")
            })?;
            edit.push(
                GraphOp::Arg { op, axis },
                &[x],
                DataType::I64,
                reduced(&shape, &[axis], false),
            )
        })
    }

    /// `e / sum(e)` along an axis of floats, where `e = exp(x - max(x))`.
    ///
    /// So a row is all NaN if it holds a NaN or plus infinity, or nothing but minus infinity.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Self {
        self.softmax_of("softmax", axis, false)
    }

    /// `d - log(sum(exp(d)))` along an axis of floats, where `d = x - max(x)`.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Self {
        self.softmax_of("log_softmax", axis, true)
    }

    #[track_caller]
    fn softmax_of(self, name: &'static str, axis: isize, log: bool) -> Self {
        self.derive(name, |edit, x| {
            let shape = edit.shape(x);
            let axis = resolve_axis(axis, shape.len())?;
            edit.push(
                GraphOp::Softmax { axis, log },
                &[x],
                edit.common_float(&[x])?,
                shape,
            )
        })
    }

    /// `d * rsqrt(mean(d * d) + epsilon) * scale + shift` along the last axis of floats, where
    /// `d = x - mean(x)`. Scale and shift have this tensor's type and broadcast to its shape.
    ///
    /// `d` is accurate even where the mean is far larger than it, and exactly 0 in a constant row.
    #[track_caller]
    pub fn layer_norm(
        self,
        scale: impl Into<Operand<'g>>,
        shift: impl Into<Operand<'g>>,
        epsilon: f32,
    ) -> Self {
        self.norm("layer_norm", true, &[scale.into(), shift.into()], epsilon)
    }

    /// `x * rsqrt(mean(x * x) + epsilon) * scale` along the last axis of floats. The scale has
    /// this tensor's type and broadcasts to its shape.
    #[track_caller]
    pub fn rms_norm(self, scale: impl Into<Operand<'g>>, epsilon: f32) -> Self {
        self.norm("rms_norm", false, &[scale.into()], epsilon)
    }

    #[track_caller]
    fn norm(
        self,
        name: &'static str,
        centered: bool,
        affine: &[Operand<'g>],
        epsilon: f32,
    ) -> Self {
        self.derive(name, |edit, x| {
            let (dtype, shape) = (edit.common_float(&[x])?, edit.shape(x));
            resolve_axis(-1, shape.len())?;
            let mut operands = vec![x];
            for operand in affine {
                let operand = operand.node(edit, dtype)?;
                edit.check_expands(&edit.shape(operand), &shape)?;
                operands.push(operand);
            }
            edit.common_dtype(&operands)?;
            edit.push(GraphOp::Norm { centered, epsilon }, &operands, dtype, shape)
        })
    }
}
