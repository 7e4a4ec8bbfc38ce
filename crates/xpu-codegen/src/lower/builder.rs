//! Makes primitive nodes, folding constants and sharing common subexpressions as it goes.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::fold;
use super::node::{AxisMap, Node, Nodes, Op, ViewMap};
use crate::dtype::{DataType, Literal};
use crate::id::NodeId;
use crate::ops::{Binary, Pointwise, Reduction, Unary};
use crate::size::{Size, Sizes};
use crate::symbols::Symbols;

/// The most operands of one concatenation; a kernel reads them all for each element.
const MAX_PARTS: usize = 8;

#[derive(Debug)]
pub(super) struct NodeBuilder {
    pub nodes: Nodes,
    pub symbols: Symbols,
    /// For each update, the node that its chain of updates starts from.
    pub first_versions: HashMap<NodeId, NodeId>,
    /// On a GPU, the most work-items that can share a row.
    pub gpu_group: Option<i64>,
    known: HashMap<Node, NodeId>,
}

impl NodeBuilder {
    pub(super) fn new(symbols: Symbols, gpu_group: Option<usize>) -> Self {
        Self {
            nodes: Nodes::new(),
            symbols,
            first_versions: HashMap::new(),
            gpu_group: gpu_group.map(|size| size as i64),
            known: HashMap::new(),
        }
    }

    pub(super) fn dtype(&self, x: NodeId) -> DataType {
        self.nodes[x].dtype
    }

    pub(super) fn shape(&self, x: NodeId) -> Sizes {
        self.nodes[x].shape.clone()
    }

    fn literal(&self, x: NodeId) -> Option<Literal> {
        if let Op::Fill(value) = self.nodes[x].op {
            Some(value)
        } else {
            None
        }
    }

    pub(super) fn push(
        &mut self,
        op: Op,
        operands: &[NodeId],
        dtype: DataType,
        shape: impl Into<Sizes>,
    ) -> NodeId {
        let mut node = Node {
            op,
            operands: operands.into(),
            dtype,
            shape: shape.into(),
        };
        // An empty tensor becomes a fill, so that later stages never see one computed. So does the
        // result of an empty operand: a gather from an empty table gives zeros.
        if node.is_empty()
            || operands
                .iter()
                .any(|&operand| self.nodes[operand].is_empty())
        {
            (node.op, node.operands) = (Op::Fill(Literal::zero(dtype)), SmallVec::new());
        }
        self.intern(node)
    }

    /// The id of an equal node, which is added if there is none.
    pub(super) fn intern(&mut self, node: Node) -> NodeId {
        *self
            .known
            .entry(node)
            .or_insert_with_key(|node| self.nodes.push(node.clone()))
    }

    pub(super) fn fill(
        &mut self,
        value: Literal,
        dtype: DataType,
        shape: impl Into<Sizes>,
    ) -> NodeId {
        self.push(Op::Fill(value.cast(dtype)), &[], dtype, shape)
    }

    pub(super) fn scalar(&mut self, value: f32) -> NodeId {
        self.fill(Literal::float(value), DataType::F32, [])
    }

    /// The value of `size` as a scalar.
    pub(super) fn size(&mut self, size: &Size, dtype: DataType) -> NodeId {
        let op = size.as_fixed().map_or_else(
            || Op::Size(size.clone()),
            |fixed| Op::Fill(Literal::Int(fixed)),
        );
        let value = self.push(op, &[], DataType::I64, []);
        self.cast(value, dtype)
    }

    /// Applies `op` to operands that broadcast to `shape`.
    pub(super) fn pointwise(
        &mut self,
        op: Pointwise,
        operands: &[NodeId],
        dtype: DataType,
        shape: &Sizes,
    ) -> NodeId {
        let operands: SmallVec<[NodeId; 3]> =
            operands.iter().map(|&x| self.expand(x, shape)).collect();
        let literals: SmallVec<[_; 3]> = operands.iter().map(|&x| self.literal(x)).collect();
        let all: Option<SmallVec<[Literal; 3]>> = literals.iter().copied().collect();
        if let Some(value) = all.and_then(|all| fold::evaluate(op, &all, dtype)) {
            return self.fill(value, dtype, shape.clone());
        }
        match fold::passed_through(op, &literals) {
            Some(position) => operands[position],
            None if op == Pointwise::Cast && self.dtype(operands[0]) == dtype => operands[0],
            None => self.push(Op::Pointwise(op), &operands, dtype, shape.clone()),
        }
    }

    pub(super) fn cast(&mut self, x: NodeId, dtype: DataType) -> NodeId {
        self.pointwise(Pointwise::Cast, &[x], dtype, &self.shape(x))
    }

    pub(super) fn unary(&mut self, op: Unary, x: NodeId) -> NodeId {
        self.pointwise(Pointwise::Unary(op), &[x], self.dtype(x), &self.shape(x))
    }

    /// `b` broadcasts to the shape of `a`.
    pub(super) fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        self.pointwise(
            Pointwise::Binary(op),
            &[a, b],
            self.dtype(a),
            &self.shape(a),
        )
    }

    pub(super) fn view(&mut self, view: ViewMap, x: NodeId, shape: impl Into<Sizes>) -> NodeId {
        let shape = shape.into();
        let composed = self.compose_if_deep(&view, x, &shape);
        composed.unwrap_or_else(|| self.single_view(view, x, shape))
    }

    /// A view that is never composed with those beneath it.
    pub(super) fn single_view(&mut self, view: ViewMap, x: NodeId, shape: Sizes) -> NodeId {
        match self.literal(x) {
            Some(value) => self.fill(value, self.dtype(x), shape),
            None => self.push(Op::View(view), &[x], self.dtype(x), shape),
        }
    }

    pub(super) fn reshape(&mut self, x: NodeId, shape: &[Size]) -> NodeId {
        let x = self.before_reshape(x);
        if *self.nodes[x].shape == *shape {
            x
        } else {
            self.view(ViewMap::Reshape, x, shape)
        }
    }

    /// The node that `x` reshapes, or else `x`.
    pub(super) fn before_reshape(&self, x: NodeId) -> NodeId {
        let node = &self.nodes[x];
        if node.op == Op::View(ViewMap::Reshape) {
            node.operands[0]
        } else {
            x
        }
    }

    pub(super) fn expand(&mut self, x: NodeId, shape: &Sizes) -> NodeId {
        if self.nodes[x].shape == *shape {
            return x;
        }
        let added = shape.len() - self.nodes[x].shape.len();
        // Kept apart from the views beneath, so that if those need a copy, it is a small one.
        self.single_view(
            ViewMap::Affine((added..shape.len()).map(AxisMap::axis).collect()),
            x,
            shape.clone(),
        )
    }

    pub(super) fn permute(&mut self, x: NodeId, order: &[usize]) -> NodeId {
        let from = self.shape(x);
        let shape: Vec<Size> = order.iter().map(|&axis| from[axis].clone()).collect();
        // Moving only axes of size 1 moves no element.
        if order.iter().filter(|&&axis| !from[axis].is(1)).is_sorted() {
            return self.reshape(x, &shape);
        }
        let mut maps = vec![AxisMap::default(); order.len()];
        order
            .iter()
            .enumerate()
            .for_each(|(to, &axis)| maps[axis] = AxisMap::axis(to));
        // Two permutations may cancel, as in `x.transpose(0, 1).transpose(0, 1)`.
        let undone = ViewMap::Affine(order.iter().copied().map(AxisMap::axis).collect());
        let node = &self.nodes[x];
        if node.op == Op::View(undone) && *self.shape(node.operands[0]) == *shape {
            return node.operands[0];
        }
        self.view(ViewMap::Affine(maps), x, shape)
    }

    pub(super) fn concat(&mut self, parts: &[NodeId], axis: usize) -> NodeId {
        let mut level: Vec<NodeId> = parts
            .iter()
            .copied()
            .filter(|&part| !self.shape(part)[axis].is(0))
            .collect();
        while level.len() > 1 {
            level = level
                .chunks(MAX_PARTS)
                .map(|chunk| self.join(chunk, axis))
                .collect();
        }
        level.pop().unwrap_or(parts[0])
    }

    fn join(&mut self, parts: &[NodeId], axis: usize) -> NodeId {
        if let [only] = parts {
            return *only;
        }
        let mut shape = self.shape(parts[0]).to_vec();
        shape[axis] = parts
            .iter()
            .fold(Size::ZERO, |sum, &part| &sum + &self.shape(part)[axis]);
        self.push(Op::Concat { axis }, parts, self.dtype(parts[0]), shape)
    }

    /// Reduces in one step, in the type of `x`. The axes stay, with size 1.
    pub(super) fn reduce_once(&mut self, op: Reduction, x: NodeId, axes: &[usize]) -> NodeId {
        let (dtype, mut shape) = (self.dtype(x), self.shape(x).to_vec());
        let axes: Vec<usize> = axes
            .iter()
            .copied()
            .filter(|&axis| !shape[axis].is(1))
            .collect();
        axes.iter().for_each(|&axis| shape[axis] = Size::ONE);
        if self.nodes[x].is_empty() {
            self.fill(op.identity(dtype), dtype, shape)
        } else if axes.is_empty() {
            x
        } else {
            self.push(Op::Reduce { op, axes }, &[x], dtype, shape)
        }
    }
}
