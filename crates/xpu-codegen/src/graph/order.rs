//! Sorts along an axis.

use super::dim::Dim;
use super::recorder::{Edit, resolve_axis};
use super::tensor::Tensor;
use crate::dtype::DataType;
use crate::error::Result;
use crate::routine::{Argsort, Routine};
use crate::size::Size;

/// Requires that positions along an axis of this size fit an `I32`.
pub(super) fn require_i32_positions(edit: &mut Edit<'_>, size: &Size) -> Result<()> {
    edit.require(size, &Size::fixed(i32::MAX.into()), |edit| {
        format!("the axis has {} elements, not under 2^31", edit.show(size))
    })
}

/// Sorts. Each is a library call, along an axis of fewer than 2^31 elements.
impl<'g> Tensor<'g> {
    /// The positions along an axis that put its elements in ascending order, as `I64`, for any type.
    ///
    /// The sort is stable: equal elements keep their order. 0 and -0 are equal, and so are all NaNs,
    /// which come after every number. For descending order, use [`top_k`](Self::top_k).
    #[track_caller]
    pub fn argsort(self, axis: isize) -> Self {
        self.first_in_order("argsort", axis, None)
    }

    /// The elements along an axis, in the order of [`argsort`](Self::argsort). A graph that uses both
    /// sorts only once.
    #[track_caller]
    pub fn sort(self, axis: isize) -> Self {
        self.take_along_axis(axis, self.first_in_order("sort", axis, None))
    }

    /// The `k` largest elements along an axis, largest first, and their positions as `I64`, for any
    /// type. `k` is at most the axis's size, with which this sorts in descending order.
    ///
    /// Of equal elements the first comes first. As in [`argmax`](Self::argmax), 0 and -0 are equal,
    /// and NaN beats every number.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// let graph = Graph::new();
    /// let logits = graph.input("logits", DataType::F32, [1, 49_152]);
    /// let (best, tokens) = logits.top_k(-1, 40);
    /// graph.output("shares", best.softmax(-1).cumsum(-1));
    /// graph.output("tokens", tokens);
    /// graph.check()?;
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn top_k(self, axis: isize, k: impl Into<Dim<'g>>) -> (Self, Self) {
        let positions = self.first_in_order("top_k", axis, Some(k.into()));
        (self.take_along_axis(axis, positions), positions)
    }

    /// The positions of the `largest` elements, or without that, of all in ascending order.
    #[track_caller]
    pub(super) fn first_in_order(
        self,
        name: &'static str,
        axis: isize,
        largest: Option<Dim<'g>>,
    ) -> Self {
        let descending = largest.is_some();
        let keys = match self.data_type() {
            DataType::F32 | DataType::F16 | DataType::Bf16 => self,
            DataType::I32 | DataType::I8 | DataType::U8 => self,
            DataType::Bool => self.cast(DataType::U8),
            DataType::U32 => self.low_word_as_signed(),
            DataType::I64 => {
                // The sort by the upper halves is stable, so it keeps the order of the lower ones.
                let by_low = self
                    .low_word_as_signed()
                    .call_argsort(name, axis, descending, None);
                let high = (self >> 32)
                    .cast(DataType::I32)
                    .take_along_axis(axis, by_low);
                let by_high = high.call_argsort(name, axis, descending, largest);
                return by_low.take_along_axis(axis, by_high).cast(DataType::I64);
            }
        };
        keys.call_argsort(name, axis, descending, largest)
            .cast(DataType::I64)
    }

    /// The low 32 bits as an `I32` that is ordered as they are without a sign, since the library has
    /// no `U32`. It differs from them in the top bit.
    #[track_caller]
    pub(super) fn low_word_as_signed(self) -> Self {
        self.cast(DataType::I32) ^ i32::MIN
    }

    #[track_caller]
    fn call_argsort(
        self,
        name: &'static str,
        axis: isize,
        descending: bool,
        kept: Option<Dim<'g>>,
    ) -> Self {
        self.derive(name, |edit, x| {
            let mut shape = edit.shape(x).to_vec();
            let axis = resolve_axis(axis, shape.len())?;
            require_i32_positions(edit, &shape[axis])?;
            if let Some(kept) = kept {
                let kept = kept.size(edit)?;
                edit.require(&kept, &shape[axis], |edit| {
                    let [kept, size] = [&kept, &shape[axis]].map(|size| edit.show(size));
                    format!("k is {kept}, but axis {axis} has size {size}")
                })?;
                shape[axis] = kept;
            }
            let operands = edit.call_operands(&Argsort::SIGNATURE, &[Some(x)])?;
            let routine = Routine::Argsort(Argsort { axis, descending });
            let [positions] = edit.call(routine, operands, [(DataType::I32, shape)])?;
            Ok(positions)
        })
    }
}
