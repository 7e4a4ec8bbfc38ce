//! What each element type and pointwise operation means in the IR. Both emitters share this.
//!
//! In registers every float is an `f32` that has been rounded to its type, and a `u8` is a `U32`.

use smallvec::SmallVec;

use super::builder::IrBuilder;
use super::ir::{InstId, IrOp, Math, Scalar};
use crate::dtype::{DataType, Literal};
use crate::ops::{Binary, Compare, Pointwise, Unary};

pub(super) fn in_registers(dtype: DataType) -> Scalar {
    match dtype {
        DataType::F32 | DataType::F16 | DataType::Bf16 => Scalar::F32,
        DataType::I32 | DataType::U8 => Scalar::U32,
        DataType::I64 => Scalar::U64,
        DataType::Bool => Scalar::Bool,
    }
}

pub(super) fn in_memory(dtype: DataType) -> Scalar {
    match dtype {
        DataType::F16 | DataType::Bf16 => Scalar::U16,
        DataType::U8 | DataType::Bool => Scalar::U8,
        _ => in_registers(dtype),
    }
}

impl IrBuilder {
    pub(super) fn literal(&mut self, literal: Literal, dtype: DataType) -> InstId {
        let bits = match literal {
            Literal::Float(bits) => bits.into(),
            Literal::Int(value) => value as u64,
        };
        self.constant(bits, in_registers(dtype))
    }

    /// A number of the graph, which any function may be applied to.
    pub(super) fn number(&mut self, literal: Literal, dtype: DataType) -> InstId {
        const MODEST: f32 = (1 << 24) as f32;
        let constant = self.literal(literal, dtype);
        if !dtype.is_float() || literal.to_f32().abs() < MODEST {
            constant
        } else {
            self.hide_float(constant)
        }
    }

    /// From the form in memory to that in registers.
    pub(super) fn decode(&mut self, raw: InstId, dtype: DataType) -> InstId {
        match dtype {
            DataType::F16 => self.apply(IrOp::HalfToFloat, &[raw], Scalar::F32),
            DataType::Bf16 => {
                let wide = self.resize(raw, Scalar::U32);
                let bits = self.op_int(IrOp::ShiftLeft, wide, 16);
                self.apply(IrOp::Bitcast, &[bits], Scalar::F32)
            }
            DataType::Bool => {
                let byte = self.resize(raw, Scalar::U32);
                self.cast(byte, DataType::U8, DataType::Bool)
            }
            _ => self.resize(raw, in_registers(dtype)),
        }
    }

    pub(super) fn encode(&mut self, value: InstId, dtype: DataType) -> InstId {
        let wide = match dtype {
            DataType::F16 => {
                let known = self.operand_of(value, IrOp::HalfToFloat);
                known.unwrap_or_else(|| self.apply(IrOp::FloatToHalf, &[value], Scalar::U16))
            }
            DataType::Bf16 => {
                // The value has been rounded, so its low half is not needed.
                let known = self.operand_of(value, IrOp::Bitcast);
                let bits =
                    known.unwrap_or_else(|| self.apply(IrOp::Bitcast, &[value], Scalar::U32));
                self.op_int(IrOp::ShiftRight, bits, 16)
            }
            DataType::Bool => self.cast(value, DataType::Bool, DataType::U8),
            _ => value,
        };
        self.resize(wide, in_memory(dtype))
    }

    /// Brings a result into the range of its type.
    fn narrow(&mut self, value: InstId, dtype: DataType) -> InstId {
        match dtype {
            DataType::F16 => {
                let half = self.encode(value, dtype);
                self.decode(half, dtype)
            }
            DataType::Bf16 => {
                // Just under half a unit, and one more if the kept part is odd, rounds to even.
                let bits = self.apply(IrOp::Bitcast, &[value], Scalar::U32);
                let kept = self.op_int(IrOp::ShiftRight, bits, 16);
                let odd = self.op_int(IrOp::And, kept, 1);
                let bias = self.op_int(IrOp::Add, odd, 0x7fff);
                let sum = self.op(IrOp::Add, bits, bias);
                let rounded = self.op_int(IrOp::And, sum, 0xffff_0000);
                let (is_nan, nan) = (
                    self.compare(IrOp::Ne, value, value),
                    self.int_like(0x7fc0_0000, bits),
                );
                let bits = self.select(is_nan, nan, rounded);
                self.apply(IrOp::Bitcast, &[bits], Scalar::F32)
            }
            DataType::U8 => self.op_int(IrOp::And, value, 0xff),
            _ => value,
        }
    }

    /// `from` is the type of the last operand, and `to` that of the result.
    pub(super) fn pointwise(
        &mut self,
        op: Pointwise,
        operands: &[InstId],
        from: DataType,
        to: DataType,
    ) -> InstId {
        let mut operands = SmallVec::<[InstId; 3]>::from(operands);
        // A function of modest numbers can be an extreme one.
        if from.is_float() && operands.iter().all(|&id| self.bits(id).is_some()) {
            let last = operands.len() - 1;
            operands[last] = self.hide_float(operands[last]);
        }
        match op {
            Pointwise::Unary(op) => self.unary(op, operands[0], to),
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

    fn unary(&mut self, op: Unary, x: InstId, dtype: DataType) -> InstId {
        let zero = self.literal(Literal::zero(dtype), dtype);
        let unrounded = match op {
            Unary::Neg if dtype.is_float() => return self.negate(x),
            Unary::Abs if dtype.is_float() => return self.math(Math::Fabs, x),
            Unary::Relu => return self.binary(Binary::Max, x, zero, dtype),
            Unary::Floor => return self.math(Math::Floor, x),
            Unary::Ceil => return self.math(Math::Ceil, x),
            Unary::Round => return self.math(Math::Rint, x),
            Unary::Neg => self.op(IrOp::Sub, zero, x),
            Unary::Abs => {
                // A select here would become `llvm.abs`, which Oclgrind cannot run.
                let negated = self.op(IrOp::Sub, zero, x);
                self.op(IrOp::SignedMax, x, negated)
            }
            Unary::Not => {
                let ones = self.literal(Literal::Int(-1).cast(dtype), dtype);
                return self.op(IrOp::Xor, x, ones);
            }
            Unary::Sqrt => self.math(Math::Sqrt, x),
            Unary::Rsqrt => self.math(Math::Rsqrt, x),
            Unary::Exp => self.math(Math::Exp, x),
            Unary::Log => self.math(Math::Log, x),
            Unary::Sin => self.math(Math::Sin, x),
            Unary::Cos => self.math(Math::Cos, x),
            Unary::Tanh => self.math(Math::Tanh, x),
            Unary::Erf => self.math(Math::Erf, x),
            Unary::Sigmoid => {
                let one = self.float(1.0);
                self.logistic(one, x)
            }
            Unary::Silu => self.logistic(x, x),
            Unary::Gelu => {
                let scaled = self.with_float(IrOp::Mul, x, std::f32::consts::FRAC_1_SQRT_2);
                let step = self.math(Math::Erf, scaled);
                let half = self.with_float(IrOp::Mul, x, 0.5);
                let gate = self.with_float(IrOp::Add, step, 1.0);
                self.op(IrOp::Mul, half, gate)
            }
            Unary::GeluTanh => {
                // `(1 + tanh(u)) / 2` is the sigmoid of `2u`, which unlike PoCL's `tanh` reaches 0.
                const SQRT_8_OVER_PI: f32 = 1.595_769_2;
                let square = self.op(IrOp::Mul, x, x);
                let curve = self.with_float(IrOp::Mul, square, 0.044_715 * SQRT_8_OVER_PI);
                let slope = self.with_float(IrOp::Add, curve, SQRT_8_OVER_PI);
                let scaled = self.op(IrOp::Mul, x, slope);
                self.logistic(x, scaled)
            }
        };
        self.narrow(unrounded, dtype)
    }

    /// `above / (1 + exp(-argument))`.
    fn logistic(&mut self, above: InstId, argument: InstId) -> InstId {
        let negated = self.negate(argument);
        let exp = self.math(Math::Exp, negated);
        let below = self.with_float(IrOp::Add, exp, 1.0);
        self.op(IrOp::Div, above, below)
    }

    pub(super) fn binary(&mut self, op: Binary, a: InstId, b: InstId, dtype: DataType) -> InstId {
        let unrounded = match op {
            Binary::And => return self.op(IrOp::And, a, b),
            Binary::Or => return self.op(IrOp::Or, a, b),
            Binary::Xor => return self.op(IrOp::Xor, a, b),
            Binary::Min | Binary::Max => {
                let (low, high) = if op == Binary::Min { (a, b) } else { (b, a) };
                let mut first = self.relation(Compare::Lt, low, high, dtype);
                if dtype.is_float() {
                    let is_nan = self.compare(IrOp::Ne, a, a);
                    first = self.op(IrOp::Or, first, is_nan);
                }
                return self.select(first, a, b);
            }
            Binary::Div | Binary::Rem if !dtype.is_float() => return self.divide(op, a, b),
            Binary::Add => self.op(IrOp::Add, a, b),
            Binary::Sub => self.op(IrOp::Sub, a, b),
            Binary::Mul => self.op(IrOp::Mul, a, b),
            Binary::Div => self.op(IrOp::Div, a, b),
            Binary::Rem => self.op(IrOp::Math(Math::Fmod), a, b),
            Binary::Pow => self.op(IrOp::Math(Math::Pow), a, b),
        };
        self.narrow(unrounded, dtype)
    }

    /// Integer division that never divides by 0 or -1, either of which can trap.
    fn divide(&mut self, op: Binary, a: InstId, b: InstId) -> InstId {
        let [zero, one, minus_one] = [0, 1, -1].map(|value| self.int_like(value, b));
        let (by_zero, by_minus_one) = (
            self.compare(IrOp::Eq, b, zero),
            self.compare(IrOp::Eq, b, minus_one),
        );
        let special = self.op(IrOp::Or, by_zero, by_minus_one);
        let mut divisor = self.select(special, one, b);
        // LLVM 15 divides by each side of a select, and drops a whole side for one lane of 0. A
        // literal has equal lanes, and stays in view so that it can become a multiplication.
        if self.bits(b).is_none() {
            divisor = self.hide_integer(divisor);
        }
        if op == Binary::Rem {
            return self.op(IrOp::SignedRem, a, divisor);
        }
        let (quotient, product) = (
            self.op(IrOp::SignedDiv, a, divisor),
            self.op(IrOp::Mul, a, b),
        );
        self.select(special, product, quotient)
    }

    fn relation(&mut self, op: Compare, a: InstId, b: InstId, dtype: DataType) -> InstId {
        let [a, b] = [a, b].map(|x| {
            if dtype == DataType::Bool {
                self.cast(x, dtype, DataType::U8)
            } else {
                x
            }
        });
        let op = match (op, dtype.is_float()) {
            (Compare::Eq, _) => IrOp::Eq,
            (Compare::Ne, _) => IrOp::Ne,
            (Compare::Lt, true) => IrOp::Lt,
            (Compare::Le, true) => IrOp::Le,
            (Compare::Lt, false) => IrOp::SignedLt,
            (Compare::Le, false) => IrOp::SignedLe,
        };
        // For AVX-512, Intel's CPU compiler moves what it knows for a scalar minimum or maximum into
        // vector registers, and then gets any complement beside it wrong.
        let b = match op {
            IrOp::SignedLt | IrOp::SignedLe => self.hide_integer(b),
            _ => b,
        };
        self.compare(op, a, b)
    }

    fn cast(&mut self, x: InstId, from: DataType, to: DataType) -> InstId {
        let wide = match (in_registers(from), in_registers(to)) {
            (Scalar::Bool, _) => {
                let [one, zero] =
                    [1, 0].map(|value| self.literal(Literal::Int(value).cast(to), to));
                return self.select(x, one, zero);
            }
            (_, Scalar::Bool) => {
                let zero = self.literal(Literal::zero(from), from);
                return self.compare(IrOp::Ne, x, zero);
            }
            (Scalar::F32, Scalar::F32) => x,
            (Scalar::F32, _) => return self.saturate(x, to),
            (_, Scalar::F32) => self.apply(IrOp::SignedToFloat, &[x], Scalar::F32),
            (Scalar::U32, Scalar::U64) => self.apply(IrOp::SignExtend, &[x], Scalar::U64),
            (_, scalar) => self.resize(x, scalar),
        };
        self.narrow(wide, to)
    }

    /// Float to integer. Only values that are in range reach the conversion.
    fn saturate(&mut self, x: InstId, to: DataType) -> InstId {
        let [min, max] = [f32::NEG_INFINITY, f32::INFINITY].map(|end| Literal::float(end).cast(to));
        let (low, high, zero) = (
            self.float(min.to_f32()),
            self.float(max.to_f32()),
            self.float(0.0),
        );
        let (above, below) = (
            self.compare(IrOp::Lt, low, x),
            self.compare(IrOp::Lt, x, high),
        );
        let inside = self.op(IrOp::And, above, below);
        let safe = self.select(inside, x, zero);
        let mut result = self.apply(IrOp::FloatToSigned, &[safe], in_registers(to));
        for (end, a, b) in [(min, x, low), (max, high, x)] {
            let (beyond, end) = (self.compare(IrOp::Le, a, b), self.literal(end, to));
            result = self.select(beyond, end, result);
        }
        result
    }
}
