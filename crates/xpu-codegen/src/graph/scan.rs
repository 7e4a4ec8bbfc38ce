//! Running sums, products, minima and maxima. The library scans floats and `I32`, and the other types
//! are spelt with those.

use xpu_onednn::ScanOp;

use super::order::require_i32_positions;
use super::recorder::resolve_axis;
use super::tensor::Tensor;
use crate::dtype::DataType::{self, Bf16, Bool, F16, F32, I8, I32, I64, U8, U32};
use crate::error::{Result, ensure};
use crate::routine::{Routine, Scan};

/// Scans. Each is a library call, along an axis of fewer than 2^31 elements.
impl Tensor<'_> {
    /// Running sums along an axis, in the same type: each result is the sum of the elements up to
    /// its own position, that one included. Integers wrap.
    ///
    /// Floats add up in `f32`, in an order that is the same on every device, and each sum is rounded
    /// once. One of `n` terms errs by at most `min(n, 200) * 2^-24` of the sum of their magnitudes.
    /// It is not always the last sum plus one term, so within that error it may differ from the last
    /// even where the term is 0.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        Scanner::along("cumsum", axis).of(ScanOp::Sum, self)
    }

    /// Running products along an axis, as [`cumsum`](Self::cumsum) gives sums. Integers wrap.
    ///
    /// Floats multiply in `f32`, and each product is rounded once. One of `n` factors errs by at most
    /// `n * 2^-24` of itself, unless the product of some neighbours overflows or underflows.
    #[track_caller]
    pub fn cumprod(self, axis: isize) -> Self {
        Scanner::along("cumprod", axis).of(ScanOp::Product, self)
    }

    /// The [`max`](Self::max) of the elements up to each position along an axis, that one included,
    /// for any type. From a NaN on, all are NaN.
    #[track_caller]
    pub fn cummax(self, axis: isize) -> Self {
        Scanner::along("cummax", axis).of(ScanOp::Max, self)
    }

    /// Running minima, by the rules of [`cummax`](Self::cummax).
    #[track_caller]
    pub fn cummin(self, axis: isize) -> Self {
        Scanner::along("cummin", axis).of(ScanOp::Min, self)
    }
}

/// Refuses sums and products of booleans.
pub(super) fn check_operation(op: ScanOp, dtype: DataType) -> Result<()> {
    ensure!(
        dtype != Bool || is_extreme(op),
        "is not defined for bool; cast first"
    );
    Ok(())
}

fn is_extreme(op: ScanOp) -> bool {
    matches!(op, ScanOp::Min | ScanOp::Max)
}

/// Where a scan runs.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'g> {
    /// The operation that errors name.
    name: &'static str,
    axis: isize,
    restarts: Option<Tensor<'g>>,
}

impl<'g> Scanner<'g> {
    pub(super) fn along(name: &'static str, axis: isize) -> Self {
        Self {
            name,
            axis,
            restarts: None,
        }
    }

    /// Also starts afresh wherever `condition` is true. That has the rank of the scanned tensor, and
    /// broadcasts to its shape.
    #[track_caller]
    pub(super) fn restarting(mut self, condition: Tensor<'g>) -> Self {
        self.restarts = Some(match self.restarts {
            Some(others) => others | condition,
            None => condition,
        });
        self
    }

    #[track_caller]
    pub(super) fn of(self, op: ScanOp, x: Tensor<'g>) -> Tensor<'g> {
        let x = x.derive(self.name, |edit, x| {
            check_operation(op, edit.dtype(x)).map(|()| x)
        });
        match x.data_type() {
            F32 | F16 | Bf16 | I32 => self.call(op, x),
            U32 if is_extreme(op) => (self.call(op, x.low_word_as_signed()) ^ i32::MIN).cast(U32),
            dtype @ (I8 | U8 | U32 | Bool) => self.call(op, x.cast(I32)).cast(dtype),
            I64 if is_extreme(op) => self.long_extremes(op, x),
            I64 if op == ScanOp::Product => self.long_products(x),
            I64 => self.long_sums(x),
        }
    }

    /// In halves. A lower sum has carried wherever it ends up below the term just added.
    #[track_caller]
    fn long_sums(self, x: Tensor<'g>) -> Tensor<'g> {
        let low = self.of(ScanOp::Sum, x.cast(U32));
        let carries = low.lt(x.cast(U32)).cast(I32);
        let high = self.call(ScanOp::Sum, (x >> 32).cast(I32) + carries);
        from_halves(high, low)
    }

    /// The upper halves decide. The lower ones compete only among the elements that have the best
    /// upper half so far, and start afresh where that changes.
    #[track_caller]
    fn long_extremes(self, op: ScanOp, x: Tensor<'g>) -> Tensor<'g> {
        let own_high = (x >> 32).cast(I32);
        let high = self.call(op, own_high);
        let previous = high.gather(self.axis, x.positions(high.dim(self.axis)) - 1);
        let loser = if op == ScanOp::Min { u32::MAX } else { 0 };
        let candidates = own_high.eq(high).select(x.cast(U32), loser);
        from_halves(high, self.restarting(high.ne(previous)).of(op, candidates))
    }

    /// Each factor is an odd number times a power of two, and the exponents add up.
    #[track_caller]
    fn long_products(self, x: Tensor<'g>) -> Tensor<'g> {
        let lowest_bit = x & -x;
        // A power of two is exact as a float, whose bits hold the exponent. 0 counts as 2^64.
        let exponents = ((lowest_bit.cast(F32).bitcast(I32) >> 23) & 0xff).cast(I64) - 127;
        let exponents = x.eq(0).select(64, exponents);
        self.odd_products((x >> exponents) | 1) << self.long_sums(exponents)
    }

    /// Products of odd `I64`s, which have inverses modulo 2^32.
    ///
    /// The lower halves are a scan of their own. Multiplying the previous one by the next factor gives
    /// `low + 2^32 * carry`, which is `low * (1 + 2^32 * carry / low)`. Modulo 2^64, such brackets
    /// multiply by adding their second terms, so the upper half is `low * sum(carry / low)`.
    #[track_caller]
    fn odd_products(self, x: Tensor<'g>) -> Tensor<'g> {
        let low = self.of(ScanOp::Product, x.cast(U32));
        let previous = low * inverse(x.cast(U32));
        let carries = ((previous.cast(I64) * x) >> 32).cast(U32);
        from_halves(low * self.of(ScanOp::Sum, carries * inverse(low)), low)
    }

    #[track_caller]
    fn call(self, op: ScanOp, x: Tensor<'g>) -> Tensor<'g> {
        x.derive(self.name, |edit, x| {
            let (dtype, shape) = (edit.dtype(x), edit.shape(x).to_vec());
            let axis = resolve_axis(self.axis, shape.len())?;
            require_i32_positions(edit, &shape[axis])?;
            let restarts = self.restarts.map(|flags| flags.node(edit)).transpose()?;
            let operands = edit.call_operands(&Scan::SIGNATURE, &[Some(x), restarts])?;
            let routine = Routine::Scan(Scan { axis, op });
            let [scanned] = edit.call(routine, operands, [(dtype, shape)])?;
            Ok(scanned)
        })
    }
}

/// The `I64` with these halves. The lower one is `U32`.
#[track_caller]
fn from_halves<'g>(high: Tensor<'g>, low: Tensor<'g>) -> Tensor<'g> {
    (high.cast(I64) << 32) | low.cast(I64)
}

/// The inverse of an odd `U32` modulo 2^32, by Newton's method. An odd number is its own inverse in
/// the low 3 bits, and each step doubles the bits that are right.
#[track_caller]
fn inverse(odd: Tensor<'_>) -> Tensor<'_> {
    let mut inverse = odd;
    for _ in 0..4 {
        inverse = inverse * (2 - odd * inverse);
    }
    inverse
}
