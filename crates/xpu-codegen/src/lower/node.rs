//! A graph of primitive operations: the second stage's data.

use std::fmt;

use smallvec::SmallVec;

use crate::dtype::{DataType, Literal};
use crate::id::{ConstantId, IdVec, InputId, NodeId, OutputId};
use crate::index::{Extents, Index};
use crate::ops::{Pointwise, Reduction, lowercase};
use crate::routine::{Arg, PostOp, Routine};
use crate::size::{Size, Sizes};
use crate::symbols::Symbols;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Input(InputId),
    Constant(ConstantId),
    /// All elements have this value. A tensor with an axis of fixed size 0 is always a fill.
    Fill(Literal),
    /// The value of a size, as `I64`.
    Size(Size),
    Arange,
    /// All operands have the result's shape.
    Pointwise(Pointwise),
    View(ViewMap),
    Concat {
        axis: usize,
    },
    /// Table and `I64` indices. An index out of range gives an unspecified value, safely.
    Gather {
        axis: usize,
    },
    /// The reduced axes stay, with size 1.
    Reduce {
        op: Reduction,
        axes: Vec<usize>,
    },
    /// The node is the call's first result.
    Call(Call),
    /// The result at this position, from 1, of the call that is its only operand.
    ExtraResult(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ViewMap {
    Reshape,
    /// For each axis of the operand, its index in terms of the result's.
    Affine(Vec<AxisMap>),
}

/// `start + sum(step * index of axis)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AxisMap {
    pub start: Size,
    /// Pairs of axis and step.
    pub steps: Vec<(usize, usize)>,
}

impl AxisMap {
    pub(crate) fn axis(axis: usize) -> Self {
        Self {
            start: Size::ZERO,
            steps: vec![(axis, 1)],
        }
    }
}

impl ViewMap {
    /// Where the element at `indices` of a view of shape `to` lies in its operand of shape `from`.
    pub(crate) fn locate(
        &self,
        indices: &[Index],
        to: &[Size],
        from: &[Size],
        extents: &Extents,
    ) -> Vec<Index> {
        let Self::Affine(maps) = self else {
            return reshape(indices, to, from, extents);
        };
        let locate = |(map, size): (&AxisMap, &Size)| {
            if size.is(1) {
                return Index::default();
            }
            let mut index = Index::from(map.start.clone());
            map.steps
                .iter()
                .for_each(|&(axis, step)| index.add_scaled(&indices[axis], &step.into()));
            index
        };
        maps.iter().zip(from).map(locate).collect()
    }
}

/// Matches up runs of axes that hold the same number of elements, and reshapes each run by itself.
/// From `[a, 12]` to `[a, 3, 4]`, the index of `a` then passes through with no division.
fn reshape(indices: &[Index], to: &[Size], from: &[Size], extents: &Extents) -> Vec<Index> {
    let (mut located, mut start) = (Vec::new(), 0);
    for end in 1..=to.len() {
        let (count, rest) = (Size::product(&to[start..end]), &from[located.len()..]);
        if let Some(len) = (0..=rest.len()).find(|&len| Size::product(&rest[..len]) == count) {
            let flat = Index::flatten(&indices[start..end], &to[start..end]);
            located.extend(flat.unflatten(&rest[..len], extents));
            start = end;
        }
    }
    located.resize(from.len(), Index::default());
    located
}

/// A library call, with what it has absorbed. The node's operands are the routine's own, followed
/// by one for each binary post-op.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub routine: Routine,
    /// The role of each of the routine's own operands.
    pub roles: Vec<Arg>,
    pub post_ops: Vec<PostOp>,
    /// The node holds the routine's result with these two axes swapped.
    pub transposed: Option<[usize; 2]>,
    /// The node's type is that of a cast which followed the routine.
    pub has_cast: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub operands: SmallVec<[NodeId; 3]>,
    pub dtype: DataType,
    pub shape: Sizes,
}

impl Node {
    pub(crate) fn elements(&self) -> Size {
        Size::product(&*self.shape)
    }

    pub(crate) fn bytes(&self) -> Size {
        &self.elements() * &self.dtype.size_in_bytes().into()
    }

    /// The count of elements, if it depends on no symbol. This is far cheaper than
    /// [`elements`](Self::elements), which multiplies polynomials.
    pub(crate) fn fixed_elements(&self) -> Option<i64> {
        if self.is_empty() {
            return Some(0);
        }
        (self.shape.iter()).try_fold(1i64, |count, size| {
            Some(count.saturating_mul(size.as_fixed()?))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.iter().any(|size| size.is(0))
    }

    /// Whether it is in memory before any step runs.
    pub(crate) fn is_source(&self) -> bool {
        matches!(self.op, Op::Input(_) | Op::Constant(_))
    }
}

pub(crate) type Nodes = IdVec<NodeId, Node>;

#[derive(Debug)]
pub(crate) struct Lowered {
    /// Operands come before their users. No two are equal, except the copies made for outputs.
    pub nodes: Nodes,
    /// For each output, a distinct computed node that has its elements in row-major order.
    pub outputs: IdVec<OutputId, NodeId>,
    pub symbols: Symbols,
}

impl fmt::Display for Lowered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, node) in self.nodes.entries() {
            let op = match &node.op {
                Op::Fill(value) => value.to_string(),
                Op::Size(size) => self.symbols.show(size),
                Op::Pointwise(op) => op.name(),
                Op::View(view @ ViewMap::Affine(_)) => {
                    let mut extents = Extents::new();
                    let indices = Index::over(&node.shape, &mut extents);
                    let from = &self.nodes[node.operands[0]].shape;
                    let indices = view.locate(&indices, &node.shape, from, &extents);
                    format!(
                        "view[{}]",
                        indices
                            .iter()
                            .map(|index| index.show(&self.symbols))
                            .collect::<Vec<_>>()
                            .join(", ")
                    )
                }
                Op::View(view) => lowercase(view),
                Op::Reduce { op, .. } => lowercase(op),
                Op::Call(call) => call.routine.signature().name.into(),
                Op::ExtraResult(position) => format!("result {position} of"),
                op @ (Op::Input(_)
                | Op::Constant(_)
                | Op::Arange
                | Op::Concat { .. }
                | Op::Gather { .. }) => lowercase(op),
            };
            write!(
                f,
                "%{id}: {}{} = {op}",
                node.dtype,
                self.symbols.show_shape(&node.shape)
            )?;
            node.operands
                .iter()
                .try_for_each(|operand| write!(f, " %{operand}"))?;
            writeln!(f)?;
        }
        self.outputs
            .iter()
            .try_for_each(|id| writeln!(f, "output %{id}"))
    }
}
