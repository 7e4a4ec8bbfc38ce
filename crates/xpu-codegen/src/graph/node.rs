//! A graph as the user wrote it: the first stage's data.

use std::collections::BTreeMap;
use std::fmt;

use smallvec::SmallVec;

use super::constant::Constant;
use crate::dtype::{DataType, Literal};
use crate::id::{ConstantId, GraphNodeId, IdVec, InputId, OutputId};
use crate::ops::{Pointwise, Reduction, Slide, lowercase};
use crate::routine::{Arg, Routine};
use crate::size::{Size, Sizes};
use crate::symbols::{Requirement, Symbols};

#[derive(Clone, Debug)]
pub(crate) enum GraphOp {
    Input(InputId),
    Constant(ConstantId),
    Fill(Literal),
    /// The value of a size.
    Size(Size),
    Arange,
    /// Operands are broadcast to the result's shape.
    Pointwise(Pointwise),
    Reshape,
    Expand,
    Permute(Vec<usize>),
    Slice {
        axis: usize,
        start: Size,
        step: usize,
    },
    Concat {
        axis: usize,
    },
    Gather {
        axis: usize,
    },
    /// The first operand, with a region replaced by the second.
    Update(Region),
    /// There is no `keepdim` flag here, in `Mean` or in `Arg`: the node's shape says it.
    Reduce {
        op: Reduction,
        axes: Vec<usize>,
    },
    Mean {
        axes: Vec<usize>,
    },
    /// The first position of the minimum or the maximum.
    Arg {
        op: Reduction,
        axis: usize,
    },
    Softmax {
        axis: usize,
        log: bool,
    },
    /// Over the last axis. Operands: the data, a scale and perhaps a shift.
    Norm {
        centered: bool,
        epsilon: f32,
    },
    Pool {
        kind: PoolKind,
        window: Vec<usize>,
        slides: Vec<Slide>,
    },
    /// The node is the call's first result.
    Call(GraphCall),
    /// The result at this position, from 1, of the call that is its only operand.
    ExtraResult(usize),
}

/// The elements of a tensor that an update replaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Region {
    Whole,
    Slice {
        axis: usize,
        start: Size,
    },
    /// The positions along the axis that a third operand gives, as for a gather.
    Scatter {
        axis: usize,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct GraphCall {
    pub routine: Routine,
    /// The role of each of the node's operands.
    pub roles: Vec<Arg>,
    /// The type and shape of each result after the first.
    pub extra_results: Vec<(DataType, Sizes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PoolKind {
    Max,
    /// Where the first maximum lies among the spatial axes, in row-major order.
    MaxPosition,
    Average {
        /// How much of the padding before and after each spatial axis counts as elements.
        counted_padding: Vec<[usize; 2]>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct GraphNode {
    pub op: GraphOp,
    pub operands: SmallVec<[GraphNodeId; 3]>,
    pub dtype: DataType,
    pub shape: Sizes,
}

/// An input or an output.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub name: String,
    pub dtype: DataType,
    pub shape: Sizes,
}

/// Everything that was recorded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recording {
    /// Operands come before their users.
    pub nodes: IdVec<GraphNodeId, GraphNode>,
    pub symbols: Symbols,
    pub requirements: Vec<Requirement>,
    pub inputs: IdVec<InputId, Port>,
    /// The inputs that are states, each with its value after a run, if it is updated.
    pub states: BTreeMap<InputId, Option<GraphNodeId>>,
    pub constants: IdVec<ConstantId, Constant>,
    pub outputs: IdVec<OutputId, (Port, GraphNodeId)>,
}

impl Recording {
    /// Each state that a run updates, with its new value.
    pub(crate) fn updates(&self) -> impl Iterator<Item = (InputId, GraphNodeId)> {
        (self.states.iter()).filter_map(|(&state, &value)| Some((state, value?)))
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, node) in self.nodes.entries() {
            write!(
                f,
                "%{id}: {}{} = ",
                node.dtype,
                self.symbols.show_shape(&node.shape)
            )?;
            match &node.op {
                GraphOp::Input(input) if self.states.contains_key(input) => {
                    write!(f, "state {:?}", self.inputs[*input].name)?;
                }
                GraphOp::Update(Region::Whole) => f.write_str("replace")?,
                GraphOp::Update(Region::Scatter { axis }) => write!(f, "scatter axis {axis}")?,
                GraphOp::Update(Region::Slice { axis, start }) => {
                    write!(
                        f,
                        "with_slice axis {axis} from {}",
                        self.symbols.show(start)
                    )?;
                }
                GraphOp::Input(input) => write!(f, "input {:?}", self.inputs[*input].name)?,
                GraphOp::Fill(value) => write!(f, "{value}")?,
                GraphOp::Size(size) => write!(f, "{}", self.symbols.show(size))?,
                GraphOp::Pointwise(op) => write!(f, "{}", op.name())?,
                GraphOp::Slice { axis, start, step } => {
                    write!(
                        f,
                        "slice axis {axis} from {} by {step}",
                        self.symbols.show(start)
                    )?;
                }
                GraphOp::Call(call) => write!(f, "call({})", lowercase(&call.routine))?,
                GraphOp::ExtraResult(position) => write!(f, "result {position} of")?,
                op @ (GraphOp::Constant(_)
                | GraphOp::Arange
                | GraphOp::Reshape
                | GraphOp::Expand
                | GraphOp::Permute(_)
                | GraphOp::Concat { .. }
                | GraphOp::Gather { .. }
                | GraphOp::Reduce { .. }
                | GraphOp::Mean { .. }
                | GraphOp::Arg { .. }
                | GraphOp::Softmax { .. }
                | GraphOp::Norm { .. }
                | GraphOp::Pool { .. }) => write!(f, "{}", lowercase(op))?,
            }
            node.operands
                .iter()
                .try_for_each(|operand| write!(f, " %{operand}"))?;
            writeln!(f)?;
        }
        for (state, id) in self.updates() {
            writeln!(f, "update {:?} = %{id}", self.inputs[state].name)?;
        }
        self.outputs
            .iter()
            .try_for_each(|(port, id)| writeln!(f, "output {:?} = %{id}", port.name))
    }
}
