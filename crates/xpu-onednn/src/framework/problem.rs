//! What a primitive must say about itself. The framework does the rest.

use std::hash::Hash;

use super::refusal::Planned;
use super::target::Target;
use crate::desc::MemoryDesc;
use crate::desc::post_ops::{PostOp, PostOps};
use crate::error::{Result, ensure};
use crate::runtime::args::Arg;

/// Everything that a builder collects. It is the key of the primitive cache.
pub(crate) trait Problem: Clone + Eq + Hash + Send + Sync + 'static {
    /// oneDNN's name for the primitive.
    const KIND: &'static str;
    /// oneDNN's propagation kind, for verbose lines: `forward_inference`, or `undef` for a
    /// primitive that has none in oneDNN, such as matmul.
    const PROPAGATION: &'static str;
    /// The preferred first. The last is the general one, which takes every valid problem.
    const IMPLEMENTATIONS: &'static [Implementation<Self>];
    /// Whether `Args::in_place` is allowed.
    const IN_PLACE: bool = false;

    /// Checks the problem, and gives it back with a layout for every `any`. The other methods and
    /// the implementations see only the result.
    fn resolve(&self) -> Result<Self>;

    /// The memories that an execution must pass.
    fn operands(&self) -> Operands;

    /// The primitive's own fields of a verbose line.
    fn describe(&self) -> Description;
}

pub(crate) struct Implementation<P> {
    /// As in verbose lines: `ocl:ref` is the general one.
    pub name: &'static str,
    /// Never called with an empty destination, nor with `any`. It need not write the destination's padding.
    pub plan: fn(&P, &Target) -> Planned,
}

#[must_use]
pub(crate) struct Operands {
    pub inputs: Vec<(Arg, MemoryDesc)>,
    pub dst: MemoryDesc,
}

impl Operands {
    pub(crate) fn new(dst: &MemoryDesc) -> Self {
        Self {
            inputs: Vec::new(),
            dst: dst.clone(),
        }
    }

    /// Takes a descriptor, or an `Option` of one.
    pub(crate) fn input<'a>(mut self, arg: Arg, desc: impl Into<Option<&'a MemoryDesc>>) -> Self {
        self.inputs
            .extend(desc.into().map(|desc| (arg, desc.clone())));
        self
    }

    pub(crate) fn post_ops(mut self, post_ops: &PostOps) -> Self {
        for (index, op) in post_ops.iter().enumerate() {
            if let PostOp::Binary(_, operand) = op {
                self = self.input(Arg::PostOp(index), operand);
            }
        }
        self
    }
}

#[derive(Default)]
pub(crate) struct Description {
    /// `PostOps::verbose`, scales.
    pub attributes: String,
    /// The algorithm and its settings: `alg:softmax_accurate axis:1`.
    pub auxiliary: String,
    /// The shapes, in benchdnn's syntax.
    pub problem: String,
}

/// The check and the layout of a destination that has its source's dimensions.
pub(crate) fn dst_like(src: &MemoryDesc, dst: &MemoryDesc) -> Result<MemoryDesc> {
    ensure!(
        src.dims() == dst.dims(),
        "src is {src} and dst is {dst}: their dimensions differ"
    );
    dst.or_like(src)
}

pub(crate) fn check_axis(axis: usize, desc: &MemoryDesc) -> Result<()> {
    ensure!(axis < desc.rank(), "{desc} has no axis {axis}");
    Ok(())
}
