//! Replaces a view of views with one view of the tensor beneath them.
//!
//! Fusion follows each wanted element down through every view. If each link of a long chain has a
//! user, as when a loop takes the head of what is left, that would take quadratic time.

use super::builder::NodeBuilder;
use super::node::{AxisMap, Op, ViewMap};
use crate::id::NodeId;
use crate::index::{Atom, Extents, Index, MAX_INDEX_WEIGHT};
use crate::size::{Size, Sizes};

/// A chain up to this long stays as it was written.
const MAX_UNCOMPOSED: usize = 3;
/// How far down a chain to look. One that composes never gets this long.
const MAX_FOLLOWED: usize = 8;

/// Where the elements of a view lie in one of the tensors beneath it.
struct Beneath {
    id: NodeId,
    indices: Vec<Index>,
    flat: Index,
    is_stepped: bool,
}

impl NodeBuilder {
    /// `view` of `x`, as a view of a tensor further down, if `x` ends a long chain that allows it.
    pub(super) fn compose_if_deep(
        &mut self,
        view: &ViewMap,
        x: NodeId,
        shape: &Sizes,
    ) -> Option<NodeId> {
        let viewed = |&id: &NodeId| {
            let node = &self.nodes[id];
            matches!(node.op, Op::View(_)).then(|| node.operands[0])
        };
        std::iter::successors(Some(x), viewed).nth(MAX_UNCOMPOSED)?;
        self.compose(view, x, shape, view.is_stepped())
    }

    /// How many neighbours along `axis` are copies of one another, if `x` is made as
    /// `[groups, 1]` is by expanding it to `[groups, copies]` and merging the two.
    pub(super) fn copies_along(&self, x: NodeId, axis: usize) -> Option<usize> {
        let shape = self.shape(x);
        let var = Index::over(&shape, &mut Extents::new())[axis].clone();
        let position = var.vars().iter().next()?;
        let identity = ViewMap::Affine((0..shape.len()).map(AxisMap::axis).collect());
        let flat = self.follow(&identity, x, &shape).pop()?.flat;
        let uses_axis =
            |(atom, _): &&(Atom, Size)| Index::from(atom.clone()).vars().contains(position);
        let [(Atom::Div(index, copies), _)] =
            flat.terms.iter().filter(uses_axis).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let copies = copies.as_fixed().filter(|_| **index == var)?;
        copies.try_into().ok()
    }

    /// `x` with one of each run of [copies](Self::copies_along).
    pub(super) fn without_copies(
        &mut self,
        x: NodeId,
        axis: usize,
        copies: usize,
    ) -> Option<NodeId> {
        let mut shape = self.shape(x).to_vec();
        shape[axis] = shape[axis].divide(&copies.into())?;
        let mut maps: Vec<AxisMap> = (0..shape.len()).map(AxisMap::axis).collect();
        maps[axis].steps = vec![(axis, copies)];
        // This step only undoes the repetition, so it leaves no gap in the tensor beneath.
        self.compose(&ViewMap::Affine(maps), x, &shape.into(), false)
    }

    /// A view of the lowest tensor in which the indices need no division.
    fn compose(
        &mut self,
        view: &ViewMap,
        x: NodeId,
        shape: &Sizes,
        is_stepped: bool,
    ) -> Option<NodeId> {
        if self.nodes[x].is_empty() || shape.iter().any(|size| size.is(0)) {
            return None;
        }
        let mut chain = self.follow(view, x, shape).into_iter().skip(1);
        let lowest = chain.rfind(|beneath| beneath.flat.is_affine())?;
        let (dtype, elements) = (self.dtype(x), self.nodes[lowest.id].elements());
        let reshape = |builder: &mut Self, shape: &[Size]| {
            let base = builder.before_reshape(lowest.id);
            match *builder.shape(base) == *shape {
                true => base,
                false => builder.push(Op::View(ViewMap::Reshape), &[base], dtype, shape),
            }
        };
        let in_order = Index::flatten(&Index::over(shape, &mut Extents::new()), shape);
        if lowest.flat == in_order && Size::product(&**shape) == elements {
            return Some(reshape(self, shape));
        }
        // A slice that starts in the middle of a row is a plain offset once the rows are joined.
        let (base, indices) = match lowest.indices.iter().all(Index::is_affine) {
            true => (lowest.id, lowest.indices),
            false => (reshape(self, &[elements]), vec![lowest.flat]),
        };
        let view = ViewMap::Composed {
            indices,
            is_stepped: is_stepped || lowest.is_stepped,
        };
        Some(self.push(Op::View(view), &[base], dtype, shape.clone()))
    }

    /// Follows `view` to `x`, and on through the views beneath it.
    fn follow(&self, view: &ViewMap, x: NodeId, shape: &[Size]) -> Vec<Beneath> {
        let mut extents = Extents::new();
        let axes = Index::over(shape, &mut extents);
        let mut indices = view.locate(&axes, shape, &self.nodes[x].shape, &extents);
        let (mut id, mut is_stepped, mut chain) = (x, false, Vec::new());
        loop {
            let node = &self.nodes[id];
            chain.push(Beneath {
                id,
                flat: Index::flatten(&indices, &node.shape),
                indices: indices.clone(),
                is_stepped,
            });
            let weight: usize = indices.iter().map(Index::weight).sum();
            let Op::View(view) = &node.op else {
                return chain;
            };
            if chain.len() > MAX_FOLLOWED || weight > MAX_INDEX_WEIGHT {
                return chain;
            }
            id = node.operands[0];
            is_stepped |= view.is_stepped();
            indices = view.locate(&indices, &node.shape, &self.nodes[id].shape, &extents);
        }
    }
}
