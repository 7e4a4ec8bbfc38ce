//! The kernel IR that both emitters print: typed single-assignment values, mutable variables and
//! structured control flow, in one flat list.

use smallvec::SmallVec;
use xpu_onednn::hardware::Shuffles;

use crate::id::{BufferId, IdVec, ids};

ids! {
    /// One of a function's instructions, and the value that it gives.
    pub(super) struct InstId(u32);
    /// One of a function's arrays in local memory.
    pub(super) struct ArrayId(u32);
    /// One of a function's symbol parameters. A kernel takes only the symbols that it uses.
    pub(super) struct SymbolParam(u8);
}

/// Integers have no sign; the operations that need one say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scalar {
    Bool,
    U8,
    U16,
    U32,
    U64,
    F32,
}

impl Scalar {
    pub(super) fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::U16 => 2,
            Self::U32 | Self::F32 => 4,
            Self::U64 => 8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Type {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self { scalar, lanes: 1 }
    }
}

/// OpenCL's built-in functions. Each has its name in OpenCL C, and its number in SPIR-V.
pub(super) type Math = rspirv::spirv::OpenclStd100Op;

/// Operations without side effects, on scalars or lane by lane on vectors. Those on integers are
/// unsigned unless they say `Signed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum IrOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    SignedDiv,
    SignedRem,
    SignedMax,
    /// Of a float.
    Neg,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    SignedShiftRight,
    Eq,
    /// True if either is NaN.
    Ne,
    Lt,
    Le,
    SignedLt,
    SignedLe,
    Select,
    Math(Math),
    Bitcast,
    /// Truncates an integer, or extends it with zeros.
    Resize,
    SignExtend,
    SignedToFloat,
    UnsignedToFloat,
    /// The result is unspecified if it is out of range.
    FloatToSigned,
    FloatToUnsigned,
    /// From the bits of an `f16`.
    HalfToFloat,
    FloatToHalf,
    /// Two scalar floats, rounded to the low and the high half of a word. Only PTX has these.
    PackF16,
    PackBf16,
    /// Of two scalar floats; NaN if either is. Only PTX has these.
    MinOrNan,
    MaxOrNan,
    /// `1 / x` of a scalar within 1 ulp, and 0 in place of a subnormal number. Only PTX has it.
    Reciprocal,
    /// The first operand, a word, as that work-item of the sub-group has it whose position differs
    /// from this one's by the bits of the second. The whole sub-group must get here.
    SwapLanes,
    /// A scalar, copied to every lane.
    Splat,
    /// One lane of a vector.
    Extract(usize),
    /// A vector, from a scalar for each lane.
    Compose,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Inst {
    /// These bits in every lane.
    Const(u64),
    /// The value of a symbol, as `U64`.
    Symbol(SymbolParam),
    /// The first buffer's offset in bytes, as `U64`.
    FirstOffset,
    /// `get_group_id(0)`.
    GroupId,
    /// `get_local_id(0)`.
    LocalId,
    Op(IrOp, SmallVec<[InstId; 3]>),
    /// Consecutive elements. `aligned` promises that their address is a multiple of their size.
    Load {
        buffer: BufferId,
        index: InstId,
        aligned: bool,
    },
    Store {
        buffer: BufferId,
        index: InstId,
        value: InstId,
        aligned: bool,
    },
    /// A variable and its first value.
    Variable(InstId),
    Get(InstId),
    Set {
        variable: InstId,
        value: InstId,
    },
    /// Like `StoreLocal`, it may take a vector of consecutive elements of an array of scalars.
    LoadLocal {
        array: ArrayId,
        index: InstId,
    },
    StoreLocal {
        array: ArrayId,
        index: InstId,
        value: InstId,
    },
    Barrier,
    If(InstId),
    /// `for (i = start; i < end; i += step)`. Its value is `i`.
    Loop {
        start: InstId,
        end: InstId,
        step: InstId,
    },
    /// Closes the innermost `If` or `Loop`.
    End,
}

impl Inst {
    pub(super) fn operands(&self) -> SmallVec<[InstId; 3]> {
        match *self {
            Self::Const(_)
            | Self::Symbol(_)
            | Self::FirstOffset
            | Self::GroupId
            | Self::LocalId
            | Self::Barrier
            | Self::End => SmallVec::new(),
            Self::Op(_, ref operands) => operands.clone(),
            Self::Load { index: a, .. }
            | Self::LoadLocal { index: a, .. }
            | Self::Variable(a)
            | Self::Get(a)
            | Self::If(a) => [a][..].into(),
            Self::Store {
                index: a, value, ..
            }
            | Self::StoreLocal {
                index: a, value, ..
            }
            | Self::Set { variable: a, value } => [a, value][..].into(),
            Self::Loop { start, end, step } => [start, end, step].into(),
        }
    }

    /// Whether it can be left out when nothing uses its value.
    fn is_pure(&self) -> bool {
        use Inst::{Barrier, End, If, Loop, Set, Store, StoreLocal};
        !matches!(
            self,
            Store { .. } | Set { .. } | StoreLocal { .. } | Barrier | If(_) | Loop { .. } | End
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct BufferParam {
    pub element: Scalar,
    pub written: bool,
    /// Each element is read once, so loads should leave the caches to other data. Only NVIDIA's driver
    /// can be told that, in inline PTX, so it is never set for another.
    pub streamed: bool,
}

/// One kernel.
#[derive(Debug, Default)]
pub(super) struct Function {
    pub name: String,
    /// The work-group size that the kernel declares, unless a driver must not be told.
    pub group_size: Option<usize>,
    /// The sub-group size that it must be compiled for.
    pub sub_group: Option<usize>,
    /// How [`IrOp::SwapLanes`] is spelt, if the kernel may use it.
    pub shuffles: Option<Shuffles>,
    /// Tells a CPU driver that the kernel is vectorised already, with this many lanes.
    pub vector_hint: Option<usize>,
    pub buffers: IdVec<BufferId, BufferParam>,
    pub symbols: usize,
    /// The element type and length of each array in local memory.
    pub arrays: IdVec<ArrayId, (Type, usize)>,
    /// Each with the type of its value. One that has no value, such as a store, has any type.
    pub insts: IdVec<InstId, (Inst, Type)>,
}

impl Function {
    pub(super) fn ty(&self, id: InstId) -> Type {
        self.insts[id].1
    }

    /// The instructions without the dead code, in order.
    pub(super) fn live(&self) -> impl Iterator<Item = (InstId, &Inst, Type)> {
        let mut live = self.insts.map(|_| false);
        for (id, (inst, _)) in self.insts.entries().rev() {
            live[id] |= !inst.is_pure();
            if live[id] {
                inst.operands()
                    .into_iter()
                    .for_each(|operand| live[operand] = true);
            }
        }
        self.insts
            .entries()
            .filter(move |&(id, _)| live[id])
            .map(|(id, (inst, ty))| (id, inst, *ty))
    }
}
