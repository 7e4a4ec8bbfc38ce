//! What each pointwise function computes, in the IR that both emitters print.

use smallvec::SmallVec;

use super::builder::IrBuilder;
use super::elements::{Arithmetic, arithmetic};
use super::ir::{InstId, IrOp, Math, Scalar};
use crate::dtype::{DataType, Literal};
use crate::ops::{Binary, Compare, Pointwise, Unary};

impl IrBuilder {
    /// `from` is the type of the last operand, and `to` that of the result.
    pub(super) fn pointwise(
        &mut self,
        op: Pointwise,
        operands: &[InstId],
        from: DataType,
        to: DataType,
    ) -> InstId {
        let mut operands = SmallVec::<[InstId; 3]>::from(operands);
        if from.is_float() {
            self.keep_from_folding(&mut operands);
        }
        match op {
            Pointwise::Unary(op) => self.unary(op, operands[0], from, to),
            Pointwise::Binary(op) => self.binary(op, operands[0], operands[1], to),
            Pointwise::Compare(op) => self.relation(op, operands[0], operands[1], from),
            Pointwise::Select => self.select(operands[0], operands[1], operands[2]),
            Pointwise::Cast => self.cast(operands[0], from, to),
        }
    }

    fn math(&mut self, function: Math, x: InstId) -> InstId {
        self.apply(IrOp::Math(function), &[x], Scalar::F32)
    }

    fn with_float(&mut self, op: IrOp, x: InstId, constant: f32) -> InstId {
        let constant = self.float(constant);
        self.op(op, x, constant)
    }

    /// An arm that returns early gives a value that its type holds exactly, and needs no rounding.
    fn unary(&mut self, op: Unary, x: InstId, from: DataType, dtype: DataType) -> InstId {
        let zero = self.literal(Literal::zero(dtype), dtype);
        let unrounded = match op {
            Unary::Bitcast => return self.bitcast(x, from, dtype),
            Unary::Abs if arithmetic(dtype) == Arithmetic::Unsigned => return x,
            Unary::Neg if dtype.is_float() => return self.negate(x),
            Unary::Abs if dtype.is_float() => return self.math(Math::fabs, x),
            Unary::Relu => return self.binary(Binary::Max, x, zero, dtype),
            Unary::Sign => return self.sign(x, dtype),
            Unary::Floor => return self.math(Math::floor, x),
            Unary::Ceil => return self.math(Math::ceil, x),
            Unary::Round => return self.math(Math::rint, x),
            Unary::Neg => self.op(IrOp::Sub, zero, x),
            Unary::Abs => {
                // `max(x, -x)`: a select would become `llvm.abs`, which Oclgrind cannot run.
                let negated = self.op(IrOp::Sub, zero, x);
                self.op(IrOp::SignedMax, x, negated)
            }
            Unary::Not => {
                let ones = self.literal(Literal::Int(-1).cast(dtype), dtype);
                return self.op(IrOp::Xor, x, ones);
            }
            Unary::Sqrt => self.math(Math::sqrt, x),
            Unary::Rsqrt => self.math(Math::rsqrt, x),
            Unary::Exp => self.math(Math::exp, x),
            Unary::Expm1 => self.math(Math::expm1, x),
            Unary::Log => self.math(Math::log, x),
            Unary::Log1p => self.math(Math::log1p, x),
            Unary::Sin => self.trigonometric(Math::sin, x),
            Unary::Cos => self.trigonometric(Math::cos, x),
            Unary::Tan => self.trigonometric(Math::tan, x),
            Unary::Asin => self.math(Math::asin, x),
            Unary::Acos => self.math(Math::acos, x),
            Unary::Atan => self.math(Math::atan, x),
            Unary::Sinh => self.math(Math::sinh, x),
            Unary::Cosh => self.math(Math::cosh, x),
            Unary::Tanh => self.math(Math::tanh, x),
            Unary::Asinh => self.math(Math::asinh, x),
            Unary::Acosh => self.math(Math::acosh, x),
            Unary::Atanh => self.math(Math::atanh, x),
            Unary::Erf => self.math(Math::erf, x),
            Unary::Sigmoid => self.logistic(x),
            Unary::Softplus => {
                // `max(x, 0) + log(1 + exp(-|x|))`, in which the exponential cannot overflow.
                let magnitude = self.math(Math::fabs, x);
                let negated = self.negate(magnitude);
                let exp = self.math(Math::exp, negated);
                let excess = self.math(Math::log1p, exp);
                let ramp = self.binary(Binary::Max, x, zero, dtype);
                self.op(IrOp::Add, ramp, excess)
            }
            Unary::Silu => {
                let gate = self.logistic(x);
                self.op(IrOp::Mul, x, gate)
            }
            Unary::Gelu => {
                let scaled = self.with_float(IrOp::Mul, x, std::f32::consts::FRAC_1_SQRT_2);
                let step = self.math(Math::erf, scaled);
                let half = self.with_float(IrOp::Mul, x, 0.5);
                let gate = self.with_float(IrOp::Add, step, 1.0);
                self.op(IrOp::Mul, half, gate)
            }
            Unary::GeluTanh => {
                // `(1 + tanh(u)) / 2` equals `sigmoid(2u)`. PoCL's `tanh` never quite reaches -1, so
                // with it the result would grow without bound for very negative `x`.
                const SQRT_8_OVER_PI: f32 = 1.595_769_2;
                let square = self.op(IrOp::Mul, x, x);
                let curve = self.with_float(IrOp::Mul, square, 0.044_715 * SQRT_8_OVER_PI);
                let slope = self.with_float(IrOp::Add, curve, SQRT_8_OVER_PI);
                let scaled = self.op(IrOp::Mul, x, slope);
                let gate = self.logistic(scaled);
                self.op(IrOp::Mul, x, gate)
            }
        };
        self.narrow(unrounded, dtype)
    }

    fn sign(&mut self, x: InstId, dtype: DataType) -> InstId {
        let [zero, one, minus_one] =
            [0, 1, -1].map(|value| self.literal(Literal::Int(value).cast(dtype), dtype));
        let is_positive = self.relation(Compare::Lt, zero, x, dtype);
        let is_negative = self.relation(Compare::Lt, x, zero, dtype);
        let otherwise = self.select(is_negative, minus_one, x);
        self.select(is_positive, one, otherwise)
    }

    /// `1 / (1 + exp(-x))`. Callers multiply by it, since an exact reciprocal is cheaper than any
    /// other exact quotient.
    fn logistic(&mut self, x: InstId) -> InstId {
        let one = self.float(1.0);
        let negated = self.negate(x);
        let exp = self.math(Math::exp, negated);
        let denominator = self.op(IrOp::Add, exp, one);
        // This takes one instruction and not ten, and stays within the documented error.
        if self.has_ptx_floats {
            return self.apply_to_each_lane(IrOp::Reciprocal, &[denominator]);
        }
        self.op(IrOp::Div, one, denominator)
    }

    pub(super) fn binary(&mut self, op: Binary, a: InstId, b: InstId, dtype: DataType) -> InstId {
        let unrounded = match op {
            Binary::And => return self.op(IrOp::And, a, b),
            Binary::Or => return self.op(IrOp::Or, a, b),
            Binary::Xor => return self.op(IrOp::Xor, a, b),
            Binary::Min | Binary::Max => {
                // `fmin` and `fmax` would drop a NaN. A comparison with one is false, which picks a
                // NaN in `b`; one in `a` needs its own test.
                let (low, high) = if op == Binary::Min { (a, b) } else { (b, a) };
                let mut picks_a = self.relation(Compare::Lt, low, high, dtype);
                if dtype.is_float() {
                    let is_nan = self.compare(IrOp::Ne, a, a);
                    picks_a = self.op(IrOp::Or, picks_a, is_nan);
                }
                return self.select(picks_a, a, b);
            }
            Binary::Add => self.op(IrOp::Add, a, b),
            Binary::Sub if dtype.is_float() => self.float_op(IrOp::Sub, a, b),
            Binary::Mul if dtype.is_float() => self.float_op(IrOp::Mul, a, b),
            Binary::Sub => self.op(IrOp::Sub, a, b),
            Binary::Mul => self.op(IrOp::Mul, a, b),
            Binary::Div | Binary::Rem => match arithmetic(dtype) {
                Arithmetic::Float if op == Binary::Div => self.float_op(IrOp::Div, a, b),
                Arithmetic::Float => self.op(IrOp::Math(Math::fmod), a, b),
                Arithmetic::Signed | Arithmetic::Logical => self.divide(op, a, b),
                Arithmetic::Unsigned => self.divide_unsigned(op, a, b),
            },
            Binary::Shl | Binary::Shr => self.shift(op, a, b, dtype),
            Binary::Pow => self.op(IrOp::Math(Math::pow), a, b),
        };
        self.narrow(unrounded, dtype)
    }

    /// Signed division or remainder. A CPU traps on `a / 0` and on `MIN / -1`, so both divisors are
    /// replaced by 1. The remainder is then 0, and the quotient is `a * b`: 0, or `-a` wrapped.
    fn divide(&mut self, op: Binary, a: InstId, b: InstId) -> InstId {
        let [zero, one, minus_one] = [0, 1, -1].map(|value| self.int_like(value, b));
        let (by_zero, by_minus_one) = (
            self.compare(IrOp::Eq, b, zero),
            self.compare(IrOp::Eq, b, minus_one),
        );
        let special = self.op(IrOp::Or, by_zero, by_minus_one);
        let guarded = self.select(special, one, b);
        let divisor = self.guarded_divisor(guarded, b);
        if op == Binary::Rem {
            return self.op(IrOp::SignedRem, a, divisor);
        }
        let (quotient, product) = (
            self.op(IrOp::SignedDiv, a, divisor),
            self.op(IrOp::Mul, a, b),
        );
        self.select(special, product, quotient)
    }

    /// Unsigned division or remainder. A divisor of 0 is replaced by 1, and the result by 0.
    fn divide_unsigned(&mut self, op: Binary, a: InstId, b: InstId) -> InstId {
        let [zero, one] = [0, 1].map(|value| self.int_like(value, b));
        let by_zero = self.compare(IrOp::Eq, b, zero);
        let guarded = self.select(by_zero, one, b);
        let divisor = self.guarded_divisor(guarded, b);
        if op == Binary::Rem {
            return self.op(IrOp::Rem, a, divisor);
        }
        let quotient = self.op(IrOp::Div, a, divisor);
        self.select(by_zero, zero, quotient)
    }

    /// A shift by any count. SPIR-V leaves one by the width or more undefined, and OpenCL C takes
    /// the count modulo the width, so neither is given such a count.
    fn shift(&mut self, op: Binary, a: InstId, count: InstId, dtype: DataType) -> InstId {
        let bits = 8 * dtype.size_in_bytes();
        let instruction = match (op, arithmetic(dtype)) {
            (Binary::Shl, _) => IrOp::ShiftLeft,
            (_, Arithmetic::Signed) => IrOp::SignedShiftRight,
            _ => IrOp::ShiftRight,
        };
        let shift_by = |b: &mut Self, count| {
            let count = if op == Binary::Shl {
                b.left_shift_count(count)
            } else {
                count
            };
            b.op(instruction, a, count)
        };
        if self.bits(count).is_some_and(|count| count < bits as u64) {
            return shift_by(self, count);
        }
        let all_shifted_out = match instruction {
            IrOp::SignedShiftRight => {
                self.op_int(instruction, a, 8 * self.ty(a).scalar.bytes() - 1)
            }
            _ => self.int_like(0, a),
        };
        let safe_count = self.op_int(IrOp::And, count, bits - 1);
        let in_range = self.compare(IrOp::Eq, safe_count, count);
        let shifted = shift_by(self, safe_count);
        self.select(in_range, shifted, all_shifted_out)
    }

    fn relation(&mut self, op: Compare, a: InstId, b: InstId, dtype: DataType) -> InstId {
        let [a, b] = [a, b].map(|x| {
            if dtype == DataType::Bool {
                self.cast(x, dtype, DataType::U8)
            } else {
                x
            }
        });
        use Arithmetic::{Float, Logical, Signed, Unsigned};
        let (op, b) = match (op, arithmetic(dtype)) {
            (Compare::Eq, _) => (IrOp::Eq, b),
            (Compare::Ne, _) => (IrOp::Ne, b),
            (Compare::Lt, Float) => (IrOp::Lt, b),
            (Compare::Le, Float) => (IrOp::Le, b),
            (Compare::Lt, Unsigned) => (IrOp::Lt, self.ordered_integer(b)),
            (Compare::Le, Unsigned) => (IrOp::Le, self.ordered_integer(b)),
            (Compare::Lt, Signed | Logical) => (IrOp::SignedLt, self.ordered_integer(b)),
            (Compare::Le, Signed | Logical) => (IrOp::SignedLe, self.ordered_integer(b)),
        };
        self.compare(op, a, b)
    }
}
