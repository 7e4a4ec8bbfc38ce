//! What a primitive must say about itself. The framework does the rest.

use std::hash::Hash;

use super::refusal::Planned;
use super::target::Target;
use crate::desc::MemoryDesc;
use crate::desc::post_ops::{PostOp, PostOps};
use crate::error::{Result, ensure};
use crate::runtime::args::Arg;

/// One request for a primitive: the descriptors and settings that its builder collected. It is the
/// key of the primitive cache.
pub(crate) trait Problem: Clone + Eq + Hash + Send + Sync + 'static {
    /// oneDNN's name for the primitive.
    const KIND: &'static str;
    /// oneDNN's propagation kind, for verbose lines: `forward_inference`, or `undef` for a
    /// primitive that has none in oneDNN, such as matmul.
    const PROPAGATION: &'static str;
    /// Tried in order, so the fastest comes first. The last must take every valid problem.
    const IMPLEMENTATIONS: &'static [Implementation<Self>];
    /// Whether `Args::in_place` is allowed.
    const IN_PLACE: bool = false;

    /// Whether `operand` may have 4-bit elements. Kernels that do not expect them would read or
    /// write past its end.
    fn takes_packed(_operand: Arg) -> bool {
        false
    }

    /// Checks the problem, and gives it back with a layout for every `any`. The other methods and
    /// the implementations see only the result.
    fn resolve(&self) -> Result<Self>;

    /// The memories that an execution must pass.
    fn operands(&self) -> Operands;

    /// The primitive's own fields of a verbose line.
    fn describe(&self) -> Description;
}

/// One way to compute a problem.
pub(crate) struct Implementation<P> {
    /// Shown in verbose lines. The general implementation is always `ocl:ref`.
    pub name: &'static str,
    /// Never called if every output is empty, nor with `any`. It need not write an output's
    /// padding, which the framework zeroes afterwards.
    pub plan: fn(&P, &Target) -> Planned,
}

/// The role and descriptor of each memory that an execution must pass.
#[must_use]
pub(crate) struct Operands {
    pub inputs: Vec<(Arg, MemoryDesc)>,
    pub dst: MemoryDesc,
    /// Results beside `dst`, such as a recurrent layer's final states.
    pub extra_outputs: Vec<(Arg, MemoryDesc)>,
}

impl Operands {
    pub(crate) fn new(dst: &MemoryDesc) -> Self {
        Self {
            inputs: Vec::new(),
            dst: dst.clone(),
            extra_outputs: Vec::new(),
        }
    }

    /// Adds a result beside `dst`, unless `desc` is `None`. `Args::extra_outputs` lists the roles.
    pub(crate) fn output(mut self, arg: Arg, desc: &Option<MemoryDesc>) -> Self {
        (self.extra_outputs).extend(desc.clone().map(|desc| (arg, desc)));
        self
    }

    /// `dst`, and then the other results.
    pub(super) fn outputs(&self) -> impl Iterator<Item = (Arg, &MemoryDesc)> {
        let extra = self.extra_outputs.iter().map(|(arg, desc)| (*arg, desc));
        [(Arg::Dst, &self.dst)].into_iter().chain(extra)
    }

    /// The inputs, and then the outputs.
    pub(super) fn all(&self) -> impl Iterator<Item = (Arg, &MemoryDesc)> {
        let inputs = self.inputs.iter().map(|(arg, desc)| (*arg, desc));
        inputs.chain(self.outputs())
    }

    /// Adds an input. `desc` may be an `Option`, and `None` adds nothing.
    pub(crate) fn input<'a>(mut self, arg: Arg, desc: impl Into<Option<&'a MemoryDesc>>) -> Self {
        self.inputs
            .extend(desc.into().map(|desc| (arg, desc.clone())));
        self
    }

    /// Adds the operand of each binary post-op.
    pub(crate) fn post_ops(mut self, post_ops: &PostOps) -> Self {
        for (index, op) in post_ops.iter().enumerate() {
            match op {
                PostOp::Binary(_, operand) => self = self.input(Arg::PostOp(index), operand),
                PostOp::Eltwise(_) | PostOp::Sum(_) => {}
            }
        }
        self
    }
}

/// The fields of a verbose line that each primitive writes itself.
#[derive(Default)]
pub(crate) struct Description {
    /// The post-ops and scales: `attr-post-ops:eltwise_relu`.
    pub attributes: String,
    /// The algorithm and its settings: `alg:softmax_accurate axis:1`.
    pub auxiliary: String,
    /// The shapes, in benchdnn's syntax.
    pub problem: String,
}

/// Checks that `dst` has `src`'s dimensions, and returns it. If it is `any`, it gets `src`'s
/// layout.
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
