//! Chains of post-ops as a user describes them. `kernels/epilogue.rs` fuses them into kernels.

use smallvec::SmallVec;

use crate::desc::MemoryDesc;
use crate::desc::float_bits::FloatBits;
use crate::desc::ops::{BinaryOp, EltwiseOp};
use crate::error::{Result, ensure};

/// oneDNN's limit.
const MAX_POST_OPS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PostOp {
    Eltwise(EltwiseOp),
    Binary(BinaryOp, MemoryDesc),
    Sum(FloatBits),
}

/// Up to 32 operations that a primitive applies to each result, in order, before it is stored.
///
/// ```
/// use xpu_onednn::{BinaryOp, DataType, EltwiseOp, MemoryDesc, PostOps};
///
/// let residual = MemoryDesc::new([128, 384], DataType::F32, "ab")?;
/// let chain = PostOps::new().eltwise(EltwiseOp::GeluErf).binary(BinaryOp::Add, &residual);
/// assert_eq!(chain.len(), 2); // the residual is then passed as `Args::post_op(1, ..)`
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct PostOps(SmallVec<[PostOp; 4]>);

impl PostOps {
    /// An empty chain.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends `x = op(x)`.
    pub fn eltwise(mut self, op: EltwiseOp) -> Self {
        self.0.push(PostOp::Eltwise(op));
        self
    }

    /// Appends `x = op(x, operand)`. The operand has the destination's rank, and broadcasts along
    /// its dimensions of 1. Pass it as [`Args::post_op`](crate::Args::post_op) with this
    /// operation's position in the chain.
    pub fn binary(mut self, op: BinaryOp, operand: &MemoryDesc) -> Self {
        self.0.push(PostOp::Binary(op, operand.clone()));
        self
    }

    /// Appends `x += scale * dst`, with what the destination held before the primitive ran.
    pub fn sum(mut self, scale: f32) -> Self {
        self.0.push(PostOp::Sum(scale.into()));
        self
    }

    /// The number of operations.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the chain does nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, PostOp> {
        self.0.iter()
    }

    /// Whether the chain reads what the destination held before, as a sum does.
    pub(crate) fn has_sum(&self) -> bool {
        self.iter().any(|op| match op {
            PostOp::Sum(_) => true,
            PostOp::Eltwise(_) | PostOp::Binary(..) => false,
        })
    }

    /// Checks the chain against the resolved destination, and resolves `any` in its operands.
    pub(crate) fn resolve(&self, dst: &MemoryDesc) -> Result<Self> {
        let count = self.len();
        ensure!(
            count <= MAX_POST_OPS,
            "{count} post-ops are more than {MAX_POST_OPS}"
        );
        let resolve = |op: &PostOp| match op {
            PostOp::Eltwise(eltwise) => eltwise.check().map(|()| op.clone()),
            PostOp::Binary(binary, operand) => {
                operand.broadcast(dst.dims())?;
                Ok(PostOp::Binary(*binary, operand.or_like(dst)?))
            }
            PostOp::Sum(_) => Ok(op.clone()),
        };
        let named =
            |(index, op)| resolve(op).map_err(|e| e.context(format_args!("post-op {index}")));
        self.iter()
            .enumerate()
            .map(named)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The attributes field of a verbose line.
    pub(crate) fn verbose(&self) -> String {
        let describe = |op: &PostOp| match op {
            PostOp::Eltwise(op) => op.to_string(),
            PostOp::Binary(op, operand) => {
                format!("{op}:{}:{}", operand.data_type(), operand.mask())
            }
            PostOp::Sum(scale) if scale.get() == 1.0 => "sum".to_owned(),
            PostOp::Sum(scale) => format!("sum:{}", scale.get()),
        };
        if self.is_empty() {
            return String::new();
        }
        format!(
            "attr-post-ops:{}",
            self.iter().map(describe).collect::<Vec<_>>().join("+")
        )
    }
}
