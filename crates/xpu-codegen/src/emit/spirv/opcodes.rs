//! The SPIR-V instruction of each IR operation.

use rspirv::spirv::{Op as Code, OpenclStd100Op as Std};

use crate::emit::ir::{IrOp, Math, Scalar};

/// The function of `OpenCL.std`.
pub(super) fn math(function: Math) -> Std {
    match function {
        Math::Fabs => Std::fabs,
        Math::Floor => Std::floor,
        Math::Ceil => Std::ceil,
        Math::Rint => Std::rint,
        Math::Sqrt => Std::sqrt,
        Math::Rsqrt => Std::rsqrt,
        Math::Exp => Std::exp,
        Math::Log => Std::log,
        Math::Sin => Std::sin,
        Math::Cos => Std::cos,
        Math::Tanh => Std::tanh,
        Math::Erf => Std::erf,
        Math::Pow => Std::pow,
        Math::Fmod => Std::fmod,
        Math::Copysign => Std::copysign,
    }
}

/// The instruction for operands of type `from`. `OpNop` where no core instruction does it.
pub(super) fn core(op: IrOp, from: Scalar) -> Code {
    let by_type = |integer, other| {
        if matches!(from, Scalar::F32 | Scalar::Bool) {
            other
        } else {
            integer
        }
    };
    match op {
        IrOp::Add => by_type(Code::IAdd, Code::FAdd),
        IrOp::Sub => by_type(Code::ISub, Code::FSub),
        IrOp::Mul => by_type(Code::IMul, Code::FMul),
        IrOp::Div => by_type(Code::UDiv, Code::FDiv),
        IrOp::Rem => Code::UMod,
        IrOp::SignedDiv => Code::SDiv,
        IrOp::SignedRem => Code::SRem,
        IrOp::Neg => Code::FNegate,
        IrOp::And => by_type(Code::BitwiseAnd, Code::LogicalAnd),
        IrOp::Or => by_type(Code::BitwiseOr, Code::LogicalOr),
        IrOp::Xor => Code::BitwiseXor,
        IrOp::ShiftLeft => Code::ShiftLeftLogical,
        IrOp::ShiftRight => Code::ShiftRightLogical,
        IrOp::Eq => by_type(Code::IEqual, Code::FOrdEqual),
        IrOp::Ne => by_type(Code::INotEqual, Code::FUnordNotEqual),
        IrOp::Lt => by_type(Code::ULessThan, Code::FOrdLessThan),
        IrOp::Le => by_type(Code::ULessThanEqual, Code::FOrdLessThanEqual),
        IrOp::SignedLt => Code::SLessThan,
        IrOp::SignedLe => Code::SLessThanEqual,
        IrOp::Select => Code::Select,
        IrOp::Bitcast => Code::Bitcast,
        IrOp::Resize => Code::UConvert,
        IrOp::SignExtend => Code::SConvert,
        IrOp::SignedToFloat => Code::ConvertSToF,
        IrOp::FloatToSigned => Code::ConvertFToS,
        IrOp::SignedMax
        | IrOp::Math(_)
        | IrOp::HalfToFloat
        | IrOp::FloatToHalf
        | IrOp::Splat
        | IrOp::Extract(_)
        | IrOp::Compose => Code::Nop,
    }
}
