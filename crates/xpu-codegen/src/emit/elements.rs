//! How each element type is held in memory and in registers, and the conversions between them.
//!
//! In registers every float is an `f32` that has been rounded to its own type, and a small integer
//! is widened to 32 bits. Each match here names every type, so a new one must be decided in each.

use super::builder::IrBuilder;
use super::ir::{InstId, IrOp, Scalar};
use crate::dtype::{DataType, Literal};

/// Which of the IR's instructions compute with a type's registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Float,
    Signed,
    Unsigned,
    Logical,
}

pub(super) fn arithmetic(dtype: DataType) -> Arithmetic {
    match dtype {
        DataType::F32 | DataType::F16 | DataType::Bf16 => Arithmetic::Float,
        // A `u8` never reaches the sign bit of its 32-bit register.
        DataType::I8 | DataType::I32 | DataType::I64 | DataType::U8 => Arithmetic::Signed,
        DataType::U32 => Arithmetic::Unsigned,
        DataType::Bool => Arithmetic::Logical,
    }
}

pub(super) fn in_registers(dtype: DataType) -> Scalar {
    match dtype {
        DataType::F32 | DataType::F16 | DataType::Bf16 => Scalar::F32,
        DataType::I8 | DataType::I32 | DataType::U8 | DataType::U32 => Scalar::U32,
        DataType::I64 => Scalar::U64,
        DataType::Bool => Scalar::Bool,
    }
}

pub(super) fn in_memory(dtype: DataType) -> Scalar {
    match dtype {
        DataType::F32 => Scalar::F32,
        DataType::F16 | DataType::Bf16 => Scalar::U16,
        DataType::I32 | DataType::U32 => Scalar::U32,
        DataType::I64 => Scalar::U64,
        DataType::I8 | DataType::U8 | DataType::Bool => Scalar::U8,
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
            DataType::U8 => self.resize(raw, Scalar::U32),
            DataType::I8 => self.apply(IrOp::SignExtend, &[raw], Scalar::U32),
            DataType::F32 | DataType::I32 | DataType::I64 | DataType::U32 => raw,
        }
    }

    /// From the form in registers to that in memory.
    pub(super) fn encode(&mut self, value: InstId, dtype: DataType) -> InstId {
        let wide = match dtype {
            DataType::F16 => {
                // A value that was just widened from a half goes back as that half.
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
            DataType::F32 | DataType::I32 | DataType::I64 | DataType::U32 => value,
            DataType::I8 | DataType::U8 => value,
        };
        self.resize(wide, in_memory(dtype))
    }

    /// Rounds a float result to its type, or wraps an integer one, as storing it would. So fusing
    /// two operations does not change their result.
    pub(super) fn narrow(&mut self, value: InstId, dtype: DataType) -> InstId {
        match dtype {
            DataType::F16 | DataType::Bf16 if self.has_ptx_floats => {
                self.round_in_pairs(value, dtype)
            }
            DataType::F16 => {
                let half = self.encode(value, dtype);
                let half = self.rounded_half(half);
                self.decode(half, dtype)
            }
            DataType::Bf16 => {
                // Round to nearest, ties to even: add 0x7fff, or 0x8000 if the upper half is odd,
                // and drop the lower half. The carry could turn a NaN into something else.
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
            DataType::I8 => {
                let at_the_top = self.op_int(IrOp::ShiftLeft, value, 24);
                self.op_int(IrOp::SignedShiftRight, at_the_top, 24)
            }
            DataType::F32 | DataType::I32 | DataType::I64 | DataType::U32 | DataType::Bool => value,
        }
    }

    /// From a float to the `U32` whose low bits store it, or back.
    pub(super) fn bitcast(&mut self, x: InstId, from: DataType, to: DataType) -> InstId {
        if from == DataType::F32 || to == DataType::F32 {
            self.apply(IrOp::Bitcast, &[x], in_registers(to))
        } else if from.is_float() {
            let stored = self.encode(x, from);
            self.resize(stored, in_registers(to))
        } else {
            let stored = self.resize(x, in_memory(to));
            self.decode(stored, to)
        }
    }

    pub(super) fn cast(&mut self, x: InstId, from: DataType, to: DataType) -> InstId {
        use Arithmetic::{Float, Logical, Signed, Unsigned};
        let register = in_registers(to);
        let wide = match (arithmetic(from), arithmetic(to)) {
            (Logical, _) => {
                let [one, zero] =
                    [1, 0].map(|value| self.literal(Literal::Int(value).cast(to), to));
                return self.select(x, one, zero);
            }
            (_, Logical) => {
                let zero = self.literal(Literal::zero(from), from);
                return self.compare(IrOp::Ne, x, zero);
            }
            (Float, Float) => x,
            (Float, Signed | Unsigned) => return self.saturate(x, to),
            (Signed, Float) => self.apply(IrOp::SignedToFloat, &[x], register),
            (Unsigned, Float) => self.apply(IrOp::UnsignedToFloat, &[x], register),
            (Signed, Signed) if register.bytes() > in_registers(from).bytes() => {
                self.apply(IrOp::SignExtend, &[x], register)
            }
            (Signed | Unsigned, Signed | Unsigned) => self.resize(x, register),
        };
        self.narrow(wide, to)
    }

    /// Float to integer, clamped to the type's limits, and 0 for NaN. The instruction is undefined
    /// for those values, so they are replaced by 0 before it and the limits selected after it.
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
        let convert = if arithmetic(to) == Arithmetic::Unsigned {
            IrOp::FloatToUnsigned
        } else {
            IrOp::FloatToSigned
        };
        let mut result = self.apply(convert, &[safe], in_registers(to));
        for (end, a, b) in [(min, x, low), (max, high, x)] {
            let (beyond, end) = (self.compare(IrOp::Le, a, b), self.literal(end, to));
            result = self.select(beyond, end, result);
        }
        result
    }
}
