//! How generated kernels avoid each [`Quirk`], on the drivers that have it.
//!
//! Most of these faults are wrong optimisations. The cure is to hide a value from the optimiser.

use xpu_onednn::hardware::Quirk;

use super::builder::IrBuilder;
use super::ir::{Inst, InstId, IrOp, Math, Scalar};
use crate::dtype::{DataType, Literal};

impl IrBuilder {
    /// The same integer, xored with a zero that the driver's compiler cannot see to be one: the top
    /// bit of a buffer's offset.
    pub(super) fn hide_integer(&mut self, x: InstId) -> InstId {
        let offset = self.value(Inst::FirstOffset, Scalar::U64);
        let mut zero = self.op_int(IrOp::ShiftRight, offset, 63);
        // If `x` is a doubled value, `y << 1 ^ offset >> 63` would itself be taken for a rotation.
        if self.ty(x).scalar == Scalar::U64 && self.quirks.has(Quirk::Rotation) {
            zero = self.op_int(IrOp::ShiftLeft, zero, 1);
        }
        let zero = self.resize(zero, self.ty(x).scalar);
        self.op(IrOp::Xor, x, zero)
    }

    fn hide_float(&mut self, x: InstId) -> InstId {
        let bits = self.apply(IrOp::Bitcast, &[x], Scalar::U32);
        let same = self.hide_integer(bits);
        self.apply(IrOp::Bitcast, &[same], Scalar::F32)
    }

    /// A number that the user wrote. It may reach any function, so NaN and huge floats are hidden.
    pub(super) fn users_number(&mut self, literal: Literal, dtype: DataType) -> InstId {
        const FITS_AN_INTEGER: f32 = (1 << 24) as f32;
        let constant = self.literal(literal, dtype);
        let is_harmless = !dtype.is_float() || literal.to_f32().abs() < FITS_AN_INTEGER;
        if is_harmless || !self.quirks.has(Quirk::ExtremeConstants) {
            return constant;
        }
        self.hide_float(constant)
    }

    /// Hides the last operand of a float function if all are constants. The compiler would work
    /// out the result, and harmless constants can give an extreme one: `log(-1)` is NaN.
    pub(super) fn keep_from_folding(&mut self, operands: &mut [InstId]) {
        if self.quirks.has(Quirk::ExtremeConstants)
            && operands.iter().all(|&id| self.bits(id).is_some())
            && let Some(last) = operands.last_mut()
        {
            *last = self.hide_float(*last);
        }
    }

    /// The divisor to use, where `guarded` selects between `original` and 1. A literal has no lane
    /// that differs, and stays visible so that the division can become a multiplication.
    pub(super) fn guarded_divisor(&mut self, guarded: InstId, original: InstId) -> InstId {
        if self.quirks.has(Quirk::GuardedDivision) && self.bits(original).is_none() {
            return self.hide_integer(guarded);
        }
        guarded
    }

    /// The right side of an integer `<` or `<=`. Once it is hidden, the compiler cannot tell that
    /// `a < b ? a : b` is a minimum.
    pub(super) fn ordered_integer(&mut self, x: InstId) -> InstId {
        if self.quirks.has(Quirk::IntegerMinimum) {
            return self.hide_integer(x);
        }
        x
    }

    /// The count of a user's left shift. Once it is hidden, the compiler cannot tell that
    /// `x << 3 | x >> 29` is a rotation.
    pub(super) fn left_shift_count(&mut self, count: InstId) -> InstId {
        if self.quirks.has(Quirk::Rotation) {
            return self.hide_integer(count);
        }
        count
    }

    /// The bits of an `f16` that a float was just rounded to, and that are about to be widened again.
    pub(super) fn rounded_half(&mut self, bits: InstId) -> InstId {
        if self.quirks.has(Quirk::HalfRoundTrip) {
            return self.hide_integer(bits);
        }
        bits
    }

    /// The local id, as the position in a team that is the whole group. Loops over the row start
    /// there, so the kernel's first branch may compare it with the row's length.
    pub(super) fn member_of_group(&mut self, local: InstId) -> InstId {
        if !self.has_barriers && self.quirks.has(Quirk::BoundOnLocalId) {
            return self.hide_integer(local);
        }
        local
    }

    /// The end of a loop whose values have this many `paths` to their operands. If they are too many to
    /// walk, the compiler must not know the loop's count.
    pub(super) fn end_of_loop(&mut self, end: InstId, paths: u64) -> InstId {
        const QUICK_TO_WALK: u64 = 1 << 16;
        if paths > QUICK_TO_WALK && self.quirks.has(Quirk::TangledLoop) {
            return self.hide_integer(end);
        }
        end
    }

    /// A term of a sum, which the compiler must not know to be `i64::MIN`.
    pub(super) fn term_of_sum(&mut self, x: InstId, dtype: DataType) -> InstId {
        if dtype == DataType::I64 && self.quirks.has(Quirk::SumOfLeastInteger) {
            return self.hide_integer(x);
        }
        x
    }

    /// A quotient or remainder in an index. The compiler must not know that its lanes are small.
    pub(super) fn divided_index(&mut self, x: InstId) -> InstId {
        if self.ty(x).lanes > 1 && self.quirks.has(Quirk::SmallIndexLanes) {
            return self.hide_integer(x);
        }
        x
    }

    /// The index of a load from a buffer. A zero is added that the compiler must assume to differ
    /// between work-items, so that it does not take the address to be the same in all.
    pub(super) fn index_of_load(&mut self, index: InstId) -> InstId {
        if !self.quirks.has(Quirk::UnguardedUniformLoad) {
            return index;
        }
        let offset = self.value(Inst::FirstOffset, Scalar::U64);
        let local = self.value(Inst::LocalId, Scalar::U64);
        let zero = self.op_int(IrOp::ShiftRight, offset, 63);
        let zero = self.op(IrOp::And, local, zero);
        let zero = self.resize(zero, self.ty(index).scalar);
        self.op(IrOp::Add, index, zero)
    }

    /// Whether a kernel must not declare its work-group's size. Told that it is 1, the compiler
    /// knows the local id, and [`index_of_load`](Self::index_of_load) hides nothing.
    pub(super) fn hides_group_size(&self, group_size: usize) -> bool {
        group_size == 1 && self.quirks.has(Quirk::UnguardedUniformLoad)
    }

    /// Flips the sign of a float.
    pub(super) fn negate(&mut self, x: InstId) -> InstId {
        if !(self.has_barriers && self.quirks.has(Quirk::NegationAcrossBarrier)) {
            return self.apply(IrOp::Neg, &[x], Scalar::F32);
        }
        // `copysign(x, ~x)`. The compiler would recognise flipping the sign bit alone as a negation.
        let bits = self.apply(IrOp::Bitcast, &[x], Scalar::U32);
        let inverted = self.op_int(IrOp::Xor, bits, u32::MAX as usize);
        let sign = self.apply(IrOp::Bitcast, &[inverted], Scalar::F32);
        self.apply(IrOp::Math(Math::copysign), &[x, sign], Scalar::F32)
    }

    /// `a op b` of floats, which the compiler must not turn into a negation of its own: `x * -1`,
    /// `x / -1` and `-0 - x` go through [`negate`](Self::negate). A constant 0 in a division is hidden.
    pub(super) fn float_op(&mut self, op: IrOp, a: InstId, b: InstId) -> InstId {
        let is = |id, value: f32| self.bits(id) == Some(value.to_bits().into());
        match (op, is(a, -1.0), is(b, -1.0), is(a, -0.0)) {
            (IrOp::Mul | IrOp::Div, _, true, _) => self.negate(a),
            (IrOp::Mul, true, ..) | (IrOp::Sub, .., true) => self.negate(b),
            (IrOp::Div, ..) if self.quirks.has(Quirk::DivisionWithZero) => {
                let [a, b] = [a, b].map(|id| {
                    if self.bits(id) == Some(0) {
                        self.hide_float(id)
                    } else {
                        id
                    }
                });
                self.op(op, a, b)
            }
            _ => self.op(op, a, b),
        }
    }

    /// `sin`, `cos` or `tan`, one lane at a time if the lanes of a vector would disturb each other.
    pub(super) fn trigonometric(&mut self, function: Math, x: InstId) -> InstId {
        let lanes = self.ty(x).lanes;
        if lanes == 1 || !self.quirks.has(Quirk::VectorTrigonometry) {
            return self.apply(IrOp::Math(function), &[x], Scalar::F32);
        }
        self.apply_to_each_lane(IrOp::Math(function), &[x])
    }

    /// A `vec_type_hint` that turns the driver's vectoriser off for a work-group of this size.
    pub(super) fn hint_against_vectorising(&self, group_size: usize) -> Option<usize> {
        (group_size == 1 && self.quirks.has(Quirk::GroupOfOne)).then_some(4)
    }
}
