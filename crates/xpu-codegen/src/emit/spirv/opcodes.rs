//! The SPIR-V instruction of each IR operation.

use rspirv::spirv::Op as Code;

use crate::emit::ir::{IrOp, Scalar};

/// The core instruction that does `op` for operands of type `from`. The last few operations need
/// more than that, and the writer spells them out before it asks.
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
        IrOp::SignedShiftRight => Code::ShiftRightArithmetic,
        IrOp::UnsignedToFloat => Code::ConvertUToF,
        IrOp::FloatToUnsigned => Code::ConvertFToU,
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
        IrOp::SwapLanes => Code::SubgroupShuffleXorINTEL,
        // A kernel that is written for SPIR-V has none of these.
        IrOp::PackF16 | IrOp::PackBf16 | IrOp::MinOrNan | IrOp::MaxOrNan | IrOp::Reciprocal => {
            Code::Nop
        }
        IrOp::SignedMax
        | IrOp::Math(_)
        | IrOp::HalfToFloat
        | IrOp::FloatToHalf
        | IrOp::Splat
        | IrOp::Extract(_)
        | IrOp::Compose => Code::Nop,
    }
}
