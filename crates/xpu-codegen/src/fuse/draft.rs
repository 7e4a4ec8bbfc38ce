//! A kernel while it grows from its result towards its inputs.
//!
//! A kernel is a loop nest. Its *outer* variables pick a row, and its *inner* ones run along that
//! row, which is what reductions sum over. A kernel without reductions has only outer variables.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::body::{Expr, Store, Value};
use super::size_budget::SizeBudget;
use crate::dtype::DataType;
use crate::graph::node::Region;
use crate::id::{BufferId, IdVec, NodeId, ValueId};
use crate::index::{Atom, Extents, Index, MAX_INDEX_WEIGHT, Var, VarSet};
use crate::lower::node::{Node, Nodes, Op, ViewMap};
use crate::ops::Pointwise;
use crate::size::Size;

/// Bounds the time that a driver takes to compile a kernel.
const MAX_OPERATIONS: usize = 256;
/// With the [`SizeBudget`], keeps a kernel's arguments within the 1,024 bytes that every device takes.
const MAX_BUFFERS: usize = 32;
/// Bounds a kernel's local memory.
const MAX_REDUCTIONS: usize = 8;

/// Which element of a tensor a kernel wants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Position {
    pub indices: Vec<Index>,
    /// The tensor may be empty in some runs, such as one part of a concatenation. The kernel then
    /// computes the element and discards it, so its loads need bounds checks.
    pub speculative: bool,
}

impl Position {
    fn vars(&self) -> VarSet {
        self.indices
            .iter()
            .flat_map(|index| index.vars().iter())
            .collect()
    }
}

/// An element that a kernel wants, and the value that it will be.
#[derive(Clone, Debug)]
pub(super) struct Demand {
    pub position: Rc<Position>,
    pub value: ValueId,
}

/// What is known so far about one of the kernel's values.
#[derive(Debug)]
pub(super) enum Slot {
    /// Demanded, but fusion has not reached its node yet.
    Wanted,
    /// Another name for this value, as a view's element is for its operand's.
    Same(ValueId),
    Known(Value),
}

#[derive(Debug, Default)]
pub(super) struct Draft {
    pub extents: Extents,
    /// Empty until the kernel takes a reduction.
    pub inner: Vec<Var>,
    pub slots: IdVec<ValueId, Slot>,
    /// The node in each buffer that a load or a store names, in no useful order yet.
    pub buffers: IdVec<BufferId, NodeId>,
    pub stores: Vec<Store>,
    /// The nodes that it computes, users first.
    pub fused: Vec<NodeId>,
    demanded: HashMap<(NodeId, Rc<Position>), ValueId>,
    /// Demands that the caller has not yet collected.
    pub new_demands: Vec<(NodeId, Demand)>,
    /// The nodes that are, or may yet be, read from memory.
    frontier: HashSet<NodeId>,
    operations: usize,
    reductions: usize,
    size_budget: SizeBudget,
}

impl Draft {
    /// A kernel with a variable for each axis of `loops`, which has as many elements as `root`, and
    /// its demand for that node.
    pub(super) fn over(root: &Node, loops: &[Size]) -> (Self, Demand) {
        let mut draft = Self::default();
        let value = draft.slots.push(Slot::Wanted);
        let mut indices = Index::over(loops, &mut draft.extents);
        if *loops != *root.shape {
            indices = ViewMap::Reshape.locate(&indices, loops, &root.shape, &draft.extents);
        }
        (
            draft,
            Demand {
                position: Rc::new(Position {
                    indices,
                    speculative: false,
                }),
                value,
            },
        )
    }

    /// A demand for a second node of the shape that the kernel was made [over](Self::over).
    pub(super) fn demand_beside_root(&mut self, node: &Node) -> Demand {
        let indices = Index::over(&node.shape, &mut Extents::new());
        Demand {
            position: Rc::new(Position {
                indices,
                speculative: false,
            }),
            value: self.slots.push(Slot::Wanted),
        }
    }

    /// A kernel that stores each of an update's values in its place. It has made its demands.
    pub(super) fn updating(nodes: &Nodes, id: NodeId, region: &Region) -> Self {
        let (node, mut draft) = (&nodes[id], Self::default());
        let values = &nodes[node.operands[1]];
        // Looping over the axes that the values had before a reshape spares their indices a division.
        let shape = match values.op {
            Op::View(ViewMap::Reshape) => &nodes[values.operands[0]].shape,
            _ => &values.shape,
        };
        let axes = Index::over(shape, &mut draft.extents);
        let own = ViewMap::Reshape.locate(&axes, shape, &values.shape, &draft.extents);
        let mut indices = own.clone();
        let at = |indices: Vec<Index>| {
            Rc::new(Position {
                indices,
                speculative: false,
            })
        };
        match region {
            Region::Whole => {}
            Region::Slice { axis, start } => indices[*axis].offset = &indices[*axis].offset + start,
            Region::Scatter { axis } => {
                let axes = *axis..axis + nodes[node.operands[2]].shape.len();
                let lookup = at(indices[axes.clone()].into());
                let target = Atom::Data {
                    vars: lookup.vars(),
                    value: draft.demand(nodes, node.operands[2], lookup),
                    size: node.shape[*axis].clone(),
                };
                indices.splice(axes, [target.into()]);
            }
        }
        let value = draft.demand(nodes, node.operands[1], at(own));
        draft.store(
            id,
            node,
            &Demand {
                position: at(indices),
                value,
            },
        );
        draft.size_budget.spend(nodes, node);
        draft.fused.push(id);
        draft
    }

    fn all_vars(&self) -> VarSet {
        self.extents.ids().collect()
    }

    fn outer_vars(&self) -> VarSet {
        self.extents
            .ids()
            .filter(|var| !self.inner.contains(var))
            .collect()
    }

    /// The variables that are not in `used`.
    fn other_vars(&self, used: VarSet) -> Vec<Var> {
        self.extents
            .ids()
            .filter(|&var| !used.contains(var))
            .collect()
    }

    fn sizes(&self, vars: &[Var]) -> Vec<Size> {
        vars.iter().map(|&var| self.extents[var].clone()).collect()
    }

    /// Whether the kernel can compute `node` for all of `demands`, and keep to its budgets.
    pub(super) fn can_compute(&self, nodes: &Nodes, node: &Node, demands: &[Demand]) -> bool {
        if !self.size_budget.allows(nodes, node) {
            return false;
        }
        let has_room = self.operations + demands.len() <= MAX_OPERATIONS
            && self.frontier.len() + self.stores.len() + node.operands.len() <= MAX_BUFFERS;
        match (&node.op, demands) {
            (Op::Fill(_) | Op::Size(_) | Op::Arange, _) => true,
            (Op::View(view), _) => demands.iter().all(|demand| {
                let from = &nodes[node.operands[0]].shape;
                let indices =
                    view.locate(&demand.position.indices, &node.shape, from, &self.extents);
                indices.iter().map(Index::weight).sum::<usize>() <= MAX_INDEX_WEIGHT
            }),
            (Op::Reduce { .. }, [demand]) => {
                has_room
                    && self.reductions < MAX_REDUCTIONS
                    && self.fits_rows(nodes, node, &demand.position)
            }
            (Op::Reduce { .. }, _) => false,
            (Op::Pointwise(_) | Op::Concat { .. } | Op::Gather { .. }, _) => has_room,
            // These are always in memory, so they are loaded.
            (
                Op::Input(_) | Op::Constant(_) | Op::Call(_) | Op::ExtraResult(_) | Op::Update(_),
                _,
            ) => false,
        }
    }

    /// Whether a reduction can run along the kernel's rows. Each row must want
    /// a different result, or one would be computed twice, and rows must have its length. In
    /// `x / x.sum_keepdim(-1)`, the sum fits the division's kernel.
    pub(super) fn fits_rows(&self, nodes: &Nodes, node: &Node, position: &Position) -> bool {
        let axes = nodes[node.operands[0]].shape.iter().zip(&*node.shape);
        let length = Size::product(axes.filter(|(_, to)| to.is(1)).map(|(from, _)| from));
        let used = position.vars();
        let unused = self.other_vars(used);
        !position.speculative
            && Size::product(used.iter().map(|var| &self.extents[var])) == node.elements()
            && (self.inner.is_empty() || unused == self.inner)
            && (unused.is_empty() || Size::product(&self.sizes(&unused)) == length)
    }

    /// How often the kernel computes a value at this position. One that is the same for a whole
    /// row is computed once a row.
    pub(super) fn evaluations(&self, position: &Position) -> Size {
        let used = position.vars();
        let vars = match self.inner.iter().any(|&var| used.contains(var)) {
            true => self.all_vars(),
            false => self.outer_vars(),
        };
        Size::product(vars.iter().map(|var| &self.extents[var]))
    }

    /// Whether the kernel meets each element of `node` exactly once, and so can store it.
    pub(super) fn can_store(&self, node: &Node, position: &Position) -> bool {
        let index = Index::flatten(&position.indices, &node.shape);
        !position.speculative
            && self.frontier.len() + self.stores.len() + node.operands.len() <= MAX_BUFFERS
            && [self.all_vars(), self.outer_vars()].contains(&index.vars())
            && index.covers(&node.elements(), &self.extents)
    }

    pub(super) fn store(&mut self, id: NodeId, node: &Node, demand: &Demand) {
        let index = Index::flatten(&demand.position.indices, &node.shape);
        self.stores.push(Store {
            buffer: self.buffers.intern(id),
            index,
            value: demand.value,
        });
    }

    pub(super) fn load(&mut self, id: NodeId, node: &Node, demand: &Demand) {
        let index = Index::flatten(&demand.position.indices, &node.shape);
        let bound = demand.position.speculative.then(|| node.elements());
        let expr = Expr::Load {
            buffer: self.buffers.intern(id),
            index,
            bound,
        };
        self.slots[demand.value] = Slot::Known(Value {
            expr,
            dtype: node.dtype,
        });
    }

    fn demand(&mut self, nodes: &Nodes, id: NodeId, position: Rc<Position>) -> ValueId {
        if !matches!(nodes[id].op, Op::Fill(_)) {
            self.frontier.insert(id);
        }
        *self
            .demanded
            .entry((id, position.clone()))
            .or_insert_with(|| {
                let value = self.slots.push(Slot::Wanted);
                self.new_demands.push((id, Demand { position, value }));
                value
            })
    }

    fn add(&mut self, expr: Expr, dtype: DataType) -> ValueId {
        self.slots.push(Slot::Known(Value { expr, dtype }))
    }

    /// Meets `demand` by computing the node, which makes demands of its operands.
    pub(super) fn compute(&mut self, nodes: &Nodes, id: NodeId, demand: &Demand) {
        let (node, position) = (&nodes[id], &demand.position);
        self.frontier.remove(&id);
        self.size_budget.spend(nodes, node);
        self.operations +=
            usize::from(!node.operands.is_empty() && !matches!(node.op, Op::View(_)));
        let moved = |indices| {
            Rc::new(Position {
                indices,
                speculative: position.speculative,
            })
        };
        let known = |expr| {
            Slot::Known(Value {
                expr,
                dtype: node.dtype,
            })
        };
        self.slots[demand.value] = match &node.op {
            Op::Input(_) | Op::Constant(_) | Op::Call(_) | Op::ExtraResult(_) | Op::Update(_) => {
                return self.load(id, node, demand);
            }
            Op::Fill(value) => known(Expr::Literal(*value)),
            Op::Size(size) => known(Expr::Size(size.clone())),
            Op::Arange => known(Expr::Index(position.indices[0].clone())),
            Op::Pointwise(op) => {
                let operands = node
                    .operands
                    .iter()
                    .map(|&operand| self.demand(nodes, operand, position.clone()));
                known(Expr::Pointwise(*op, operands.collect()))
            }
            Op::View(view) => {
                let operand = node.operands[0];
                let indices = view.locate(
                    &position.indices,
                    &node.shape,
                    &nodes[operand].shape,
                    &self.extents,
                );
                Slot::Same(self.demand(nodes, operand, moved(indices)))
            }
            Op::Concat { axis } => Slot::Same(self.concat(nodes, node, *axis, position)),
            Op::Gather { axis } => Slot::Same(self.gather(nodes, node, *axis, position)),
            Op::Reduce { op, axes } => {
                let operand = node.operands[0];
                let sizes: Vec<Size> = axes
                    .iter()
                    .map(|&axis| nodes[operand].shape[axis].clone())
                    .collect();
                let mut indices = position.indices.clone();
                for (&axis, index) in axes.iter().zip(self.run_along_row(position, &sizes)) {
                    indices[axis] = index;
                }
                self.reductions += 1;
                known(Expr::Reduce(
                    *op,
                    self.demand(nodes, operand, moved(indices)),
                ))
            }
        };
    }

    /// The indices of a reduction's axes, which have these `sizes`, in the inner variables.
    ///
    /// The kernel's first reduction decides which variables are inner. If its result is broadcast,
    /// as in a softmax, they are those that it is broadcast along, so that the reduction and its
    /// users share their loads. Otherwise new variables are added.
    fn run_along_row(&mut self, position: &Position, sizes: &[Size]) -> Vec<Index> {
        if self.inner.is_empty() {
            if position.vars() == self.all_vars() {
                self.extents.extend(sizes.iter().cloned());
            }
            self.inner = self.other_vars(position.vars());
        }
        let vars: Vec<Index> = self
            .inner
            .iter()
            .map(|&var| Atom::Var(var).into())
            .collect();
        Index::flatten(&vars, &self.sizes(&self.inner)).unflatten(sizes, &self.extents)
    }

    /// Computes an element of every part that may hold the position, and selects among them.
    fn concat(&mut self, nodes: &Nodes, node: &Node, axis: usize, position: &Position) -> ValueId {
        let mut shifted = position.indices[axis].clone();
        let mut candidates = Vec::new();
        for &part in &node.operands {
            let size = &nodes[part].shape[axis];
            candidates.push((
                part,
                shifted.clone(),
                size,
                shifted.is_within(size, &self.extents),
            ));
            shifted.offset = &shifted.offset - size;
        }
        // Drop the parts that cannot hold the position. If that is all of them, the result is empty
        // and the kernel never runs, but it still needs a value, so keep them.
        if candidates
            .iter()
            .any(|candidate| candidate.3 != Some(false))
        {
            candidates.retain(|candidate| candidate.3 != Some(false));
        }
        let mut result = None;
        for (part, index, size, within) in candidates.into_iter().rev() {
            let mut position = position.clone();
            position.speculative |= within != Some(true) && size.as_fixed().is_none();
            position.indices[axis] = match within {
                Some(true) => index.clone(),
                _ if size.is(1) => Index::default(),
                _ => Atom::Within(index.clone().into(), size.clone()).into(),
            };
            let value = self.demand(nodes, part, Rc::new(position));
            result = Some(result.map_or(value, |others| {
                let condition = self.add(Expr::IsWithin(index, size.clone()), DataType::Bool);
                self.operations += 1;
                self.add(
                    Expr::Pointwise(Pointwise::Select, [condition, value, others].into()),
                    node.dtype,
                )
            }));
        }
        result.unwrap_or_default()
    }

    fn gather(&mut self, nodes: &Nodes, node: &Node, axis: usize, position: &Position) -> ValueId {
        let (table, indices) = (node.operands[0], node.operands[1]);
        let axes = axis..axis + nodes[indices].shape.len();
        let lookup = Position {
            indices: position.indices[axes.clone()].into(),
            ..*position
        };
        let (vars, size) = (lookup.vars(), nodes[table].shape[axis].clone());
        let mut position = position.clone();
        position.speculative |= size.as_fixed().is_none();
        let index = match size.is(1) {
            true => Index::default(),
            false => Atom::Data {
                value: self.demand(nodes, indices, Rc::new(lookup)),
                vars,
                size,
            }
            .into(),
        };
        position.indices.splice(axes, [index]);
        self.demand(nodes, table, Rc::new(position))
    }
}
