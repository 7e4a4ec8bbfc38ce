//! A graph of primitive operations: the second stage's data.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use crate::dtype::{DataType, Literal};
use crate::graph::node::Region;
use crate::id::{ConstantId, Id, IdVec, InputId, NodeId, OutputId};
use crate::index::{Extents, Index, Var};
use crate::ops::{Pointwise, Reduction, lowercase};
use crate::routine::{Arg, PostOp, Routine};
use crate::size::{Size, Sizes};
use crate::symbols::Symbols;

/// If the operand of a reduction is padded with its identity to this many times its length or more,
/// the kernel skips the padding.
pub(crate) const SHORT_SHARE: i64 = 8;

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
    /// Overwrites a region of its first operand, the *base*, with its second. The base may have
    /// another shape. A scatter's third operand is `I64` indices, of which no two in range are equal.
    ///
    /// The result takes over the base's buffer, which [`in_place`](super::in_place) makes safe.
    Update(Region),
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
    /// Several views in one. For each axis of the operand, an affine index in the variables that
    /// [`Index::over`] gives the result's axes.
    Composed {
        indices: Vec<Index>,
        is_stepped: bool,
    },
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
        let maps = match self {
            Self::Affine(maps) => maps,
            Self::Reshape => return reshape(indices, to, from, extents),
            Self::Composed { indices: own, .. } => {
                let axes = indices.iter().zip(to).filter(|(_, size)| !size.is(1));
                let values = axes.map(|(index, _)| index).collect();
                return own.iter().map(|own| own.substitute(&values)).collect();
            }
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

    /// Whether the view is the same all along this axis of its own, as a broadcast is.
    pub(crate) fn ignores(&self, axis: usize, to: &[Size], from: &[Size]) -> bool {
        match self {
            _ if to[axis].is(1) => true,
            Self::Reshape => false,
            Self::Affine(maps) => (maps.iter().zip(from))
                .all(|(map, size)| size.is(1) || map.steps.iter().all(|&(own, _)| own != axis)),
            Self::Composed { indices, .. } => {
                let var = Var::new(to[..axis].iter().filter(|size| !size.is(1)).count());
                indices.iter().all(|index| !index.vars().contains(var))
            }
        }
    }

    /// Whether the view is a slice with a step, or a sliding window. Memory descriptors want each
    /// stride to span all the smaller ones, and such a view can break that: every second column of a
    /// `[4, 5]` matrix is `[4, 3]` with strides `[5, 2]`, and 3 * 2 is more than 5.
    pub(crate) fn is_stepped(&self) -> bool {
        match self {
            Self::Reshape => false,
            Self::Affine(maps) => (maps.iter()).any(|map| !matches!(map.steps[..], [] | [(_, 1)])),
            Self::Composed { is_stepped, .. } => *is_stepped,
        }
    }

    /// The offsets and strides that it holds, any of which may be symbolic.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = &Size> {
        let (maps, indices) = match self {
            Self::Reshape => (&[][..], &[][..]),
            Self::Affine(maps) => (&maps[..], &[][..]),
            Self::Composed { indices, .. } => (&[][..], &indices[..]),
        };
        let strides = indices.iter().flat_map(|index| &index.terms);
        (maps.iter().map(|map| &map.start))
            .chain(indices.iter().map(|index| &index.offset))
            .chain(strides.map(|(_, stride)| stride))
    }
}

/// Pairs the shortest runs of axes that hold as many elements in one shape as in the other. For
/// `[a, 3, 4]` and `[a, 12]`, that is `a` with `a`, and `3, 4` with `12`.
pub(super) fn matching_runs(
    to: &[Size],
    from: &[Size],
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let mut runs = (0..0, 0..0);
    (1..=to.len()).filter_map(move |end| {
        let (own, start) = (runs.0.end..end, runs.1.end);
        let count = Size::product(&to[own.clone()]);
        let end = (start..=from.len()).find(|&end| Size::product(&from[start..end]) == count)?;
        runs = (own, start..end);
        Some(runs.clone())
    })
}

/// Reshapes each run of axes by itself. From `[a, 12]` to `[a, 3, 4]`, the index of `a` then passes
/// through with no division.
fn reshape(indices: &[Index], to: &[Size], from: &[Size], extents: &Extents) -> Vec<Index> {
    let mut located = Vec::new();
    for (own, other) in matching_runs(to, from) {
        let flat = Index::flatten(&indices[own.clone()], &to[own]);
        located.extend(flat.unflatten(&from[other], extents));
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

    /// The node whose buffer it overwrites, if it is an update.
    pub(crate) fn base(&self) -> Option<NodeId> {
        matches!(self.op, Op::Update(_)).then(|| self.operands[0])
    }

    /// The same elements, as a node that can be stored apart from `id`, which is this one's.
    pub(super) fn copy(&self, id: NodeId) -> Self {
        Self {
            op: Op::View(ViewMap::Reshape),
            operands: [id][..].into(),
            ..self.clone()
        }
    }

    /// Whether it is in memory before any step runs.
    pub(crate) fn is_source(&self) -> bool {
        matches!(self.op, Op::Input(_) | Op::Constant(_))
    }
}

pub(crate) type Nodes = IdVec<NodeId, Node>;

#[derive(Debug)]
pub(crate) struct Lowered {
    /// Operands come before their users. No two are equal, except the copies made for outputs and updates.
    pub nodes: Nodes,
    /// For each output, a distinct computed node that has its elements in row-major order.
    pub outputs: IdVec<OutputId, NodeId>,
    /// The last update of each state that changes.
    pub states: Vec<NodeId>,
    pub symbols: Symbols,
}

impl Lowered {
    /// The nodes that a run must leave in the caller's buffers.
    pub(crate) fn results(&self) -> impl Iterator<Item = NodeId> {
        self.outputs.iter().chain(&self.states).copied()
    }
}

impl fmt::Display for Lowered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, node) in self.nodes.entries() {
            let op = match &node.op {
                Op::Fill(value) => value.to_string(),
                Op::Size(size) => self.symbols.show(size),
                Op::Pointwise(op) => op.name(),
                Op::View(view @ (ViewMap::Affine(_) | ViewMap::Composed { .. })) => {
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
                Op::View(view @ ViewMap::Reshape) => lowercase(view),
                Op::Reduce { op, .. } => lowercase(op),
                Op::Call(call) => call.routine.signature().name.into(),
                Op::ExtraResult(position) => format!("result {position} of"),
                op @ (Op::Input(_)
                | Op::Constant(_)
                | Op::Arange
                | Op::Update(_)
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
