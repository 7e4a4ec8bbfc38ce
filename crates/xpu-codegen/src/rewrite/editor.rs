//! A recording that is being rewritten, with what the rules need to know about each node.
//!
//! A rule appends the nodes that it needs, and then overwrites the node that they replace. That
//! leaves operands after their users, until [`Editor::tidy`] sorts the nodes again.

use std::ops::Index;
use std::sync::Arc;

use super::{Machine, Settings};
use crate::dtype::{DataType, Literal};
use crate::graph::constant::Constant;
use crate::graph::node::{GraphNode, GraphOp, Recording};
use crate::id::{ConstantId, GraphNodeId, IdVec};
use crate::ops::{Binary, Pointwise, Unary};
use crate::size::{Size, Sizes};

/// The graph keeps the original of a weight that was on the device already, so the rules copy only
/// this many bytes of those.
const MAX_DOUBLED_BYTES: usize = 512 << 20;
/// How far beneath its views to look for a weight.
const MAX_VIEWS: usize = 8;
/// The [chunk](Editor::chunk) of a 16-bit type, on every device.
const NARROW_CHUNK: usize = 8;

pub(super) struct Editor {
    pub settings: Settings,
    pub machine: Machine,
    recording: Recording,
    facts: IdVec<GraphNodeId, Facts>,
    /// The weights that something besides the graph keeps on the device.
    is_shared: IdVec<ConstantId, bool>,
    /// What is left of [`MAX_DOUBLED_BYTES`].
    room: usize,
    is_tidy: bool,
    is_sorted: bool,
}

#[derive(Clone, Copy)]
struct Facts {
    /// How often it is a result, or an operand of a node that is used.
    uses: usize,
    /// It depends on no input and no symbol.
    is_constant: bool,
    /// The value of every element, if that is known.
    number: Option<Literal>,
}

impl Index<GraphNodeId> for Editor {
    type Output = GraphNode;

    fn index(&self, id: GraphNodeId) -> &GraphNode {
        &self.recording.nodes[id]
    }
}

impl Editor {
    pub(super) fn new(recording: &Recording, settings: Settings, machine: Machine) -> Self {
        // This comes first, since the copy below is another owner of each weight.
        let is_shared = recording.constants.map(
            |constant| matches!(constant, Constant::Device(buffer) if Arc::strong_count(buffer) > 1),
        );
        Self {
            settings,
            machine,
            recording: recording.clone(),
            facts: IdVec::new(),
            is_shared,
            room: MAX_DOUBLED_BYTES,
            is_tidy: false,
            is_sorted: true,
        }
    }

    pub(super) fn finish(mut self) -> Recording {
        if !self.is_sorted {
            self.tidy();
        }
        self.recording
    }

    pub(super) fn ids(&self) -> impl DoubleEndedIterator<Item = GraphNodeId> + use<> {
        self.recording.nodes.ids()
    }

    pub(super) fn recording(&self) -> &Recording {
        &self.recording
    }

    /// The outputs, and the new values of states.
    pub(super) fn results(&self) -> Vec<GraphNodeId> {
        let outputs = self.recording.outputs.iter().map(|&(_, id)| id);
        let updates = self.recording.updates().map(|(_, id)| id);
        outputs.chain(updates).collect()
    }

    /// Gives each result another node. Counts of uses are wrong until the next [`tidy`](Self::tidy).
    pub(super) fn redirect_results(&mut self, new: impl Fn(GraphNodeId) -> GraphNodeId) {
        let outputs = self.recording.outputs.iter_mut().map(|(_, id)| id);
        for id in outputs.chain(self.recording.states.values_mut().flatten()) {
            *id = new(*id);
        }
        self.is_tidy = false;
    }

    pub(super) fn uses(&self, id: GraphNodeId) -> usize {
        self.facts[id].uses
    }

    pub(super) fn has_one_use(&self, id: GraphNodeId) -> bool {
        self.uses(id) == 1
    }

    pub(super) fn is_constant(&self, id: GraphNodeId) -> bool {
        self.facts[id].is_constant
    }

    /// The value of every element, if that is known.
    pub(super) fn number(&self, id: GraphNodeId) -> Option<f32> {
        self.facts[id].number.map(Literal::to_f32)
    }

    /// The node's operands, if it is this function.
    pub(super) fn as_binary(&self, op: Binary, id: GraphNodeId) -> Option<[GraphNodeId; 2]> {
        let node = &self[id];
        matches!(node.op, GraphOp::Pointwise(Pointwise::Binary(own)) if own == op)
            .then(|| [node.operands[0], node.operands[1]])
    }

    /// The node's operand, if it is this function.
    pub(super) fn as_unary(&self, op: Unary, id: GraphNodeId) -> Option<GraphNodeId> {
        let node = &self[id];
        matches!(node.op, GraphOp::Pointwise(Pointwise::Unary(own)) if own == op)
            .then(|| node.operands[0])
    }

    /// The node's operand, if it is a cast from one float type to another.
    pub(super) fn as_float_cast(&self, id: GraphNodeId) -> Option<GraphNodeId> {
        let node = &self[id];
        let is_cast = matches!(node.op, GraphOp::Pointwise(Pointwise::Cast));
        (is_cast && node.dtype.is_float() && self[node.operands[0]].dtype.is_float())
            .then(|| node.operands[0])
    }

    /// The terms of `x + number` or `number + x`.
    pub(super) fn as_offset(&self, id: GraphNodeId) -> Option<(GraphNodeId, f32)> {
        let [a, b] = self.as_binary(Binary::Add, id)?;
        [(a, b), (b, a)]
            .into_iter()
            .find_map(|(x, number)| Some((x, self.number(number)?)))
    }

    /// The node that `id` reshapes, or else `id`.
    pub(super) fn before_reshape(&self, id: GraphNodeId) -> GraphNodeId {
        match self[id].op {
            GraphOp::Reshape => self[id].operands[0],
            _ => id,
        }
    }

    /// Whether the node is a weight, perhaps cast or rearranged, that a changed copy can stand in
    /// for without both staying on the device.
    pub(super) fn is_spare_weight(&self, mut id: GraphNodeId) -> bool {
        while self.has_one_use(id) {
            match self[id].op {
                GraphOp::Constant(constant) => return !self.is_shared[constant],
                GraphOp::Reshape | GraphOp::Permute(_) | GraphOp::Pointwise(Pointwise::Cast) => {
                    id = self[id].operands[0];
                }
                _ => break,
            }
        }
        false
    }

    /// Whether the node is a constant that may be stored in another order: it is computed, and so
    /// is stored anyway, or nothing besides the graph keeps it on the device.
    pub(super) fn can_rearrange(&self, mut id: GraphNodeId) -> bool {
        for _ in 0..MAX_VIEWS {
            match self[id].op {
                GraphOp::Constant(constant) => return !self.is_shared[constant],
                _ if is_view(&self[id]) => id = self[id].operands[0],
                _ => return self.is_constant(id),
            }
        }
        false
    }

    /// Whether there is room to copy these [spare weights](Self::is_spare_weight). If so, it is taken.
    pub(super) fn take_room(&mut self, weights: &[GraphNodeId]) -> bool {
        let doubled = |&(mut id): &GraphNodeId| {
            while let Some(&operand) = self[id].operands.first() {
                id = operand;
            }
            let GraphOp::Constant(constant) = self[id].op else {
                return 0;
            };
            match &self.recording.constants[constant] {
                resident @ Constant::Device(_) => resident.size_in_bytes(),
                Constant::Host(_) | Constant::Lazy(_) => 0,
            }
        };
        let left = self.room.checked_sub(weights.iter().map(doubled).sum());
        self.room = left.unwrap_or(self.room);
        left.is_some()
    }

    /// Whether a product of this shape has so few rows that it may get a generated kernel.
    pub(super) fn has_few_rows(&self, shape: &[Size]) -> bool {
        let rows = Size::product(shape.iter().rev().skip(1)).as_fixed();
        rows.is_some_and(|rows| rows <= self.machine.small_rows as i64)
    }

    /// How many neighbouring elements of a factor the library reads at once. It copies and pads a
    /// factor whose lines are not a multiple of that.
    pub(super) fn chunk(&self, dtype: DataType) -> usize {
        match dtype == DataType::F32 {
            true => self.machine.f32_chunk,
            false => NARROW_CHUNK,
        }
    }

    pub(super) fn push(
        &mut self,
        op: GraphOp,
        operands: &[GraphNodeId],
        dtype: DataType,
        shape: impl Into<Sizes>,
    ) -> GraphNodeId {
        self.add(GraphNode {
            op,
            operands: operands.into(),
            dtype,
            shape: shape.into(),
        })
    }

    pub(super) fn add(&mut self, node: GraphNode) -> GraphNodeId {
        self.is_tidy = false;
        self.facts.push(Facts {
            uses: 0,
            is_constant: self.is_same_in_every_run(&node),
            number: self.evaluate(&node).map(|value| value.cast(node.dtype)),
        });
        self.recording.nodes.push(node)
    }

    /// A constant of zeros. Unlike a fill it is in memory, so what is made of it can be folded.
    pub(super) fn stored_zeros(&mut self, dtype: DataType, len: usize) -> GraphNodeId {
        let bytes = vec![0; len * dtype.size_in_bytes()];
        let constant = self.recording.constants.push(Constant::Host(bytes.into()));
        self.is_shared.push(false);
        self.push(GraphOp::Constant(constant), &[], dtype, [len.into()])
    }

    /// Offers `rule` each node that is used, the last first, so that a pattern is met at its end.
    /// What it returns replaces the node.
    pub(super) fn replace_each(&mut self, rule: fn(&mut Self, GraphNodeId) -> Option<GraphNodeId>) {
        for id in self.ids().rev() {
            if self.facts[id].uses > 0
                && let Some(new) = rule(self, id)
            {
                self.replace(id, new);
            }
        }
    }

    /// Makes `old` a reshape of `new`, which has its type and its number of elements.
    pub(super) fn replace(&mut self, old: GraphNodeId, new: GraphNodeId) {
        debug_assert_eq!(self[old].dtype, self[new].dtype);
        let node = &mut self.recording.nodes[old];
        node.op = GraphOp::Reshape;
        let mut released = std::mem::replace(&mut node.operands, [new][..].into()).into_vec();
        self.count_uses(vec![new]);
        while let Some(id) = released.pop() {
            self.facts[id].uses -= 1;
            if self.facts[id].uses == 0 {
                released.extend(&self[id].operands);
            }
        }
        (self.is_tidy, self.is_sorted) = (false, false);
    }

    /// Counts one more use of each of these nodes.
    fn count_uses(&mut self, mut used: Vec<GraphNodeId>) {
        while let Some(id) = used.pop() {
            self.facts[id].uses += 1;
            if self.facts[id].uses == 1 {
                used.extend(&self[id].operands);
            }
        }
    }

    /// Puts operands before their users, and otherwise keeps the order. It drops unused nodes, and
    /// the casts and views that change nothing, which would hide patterns.
    pub(super) fn tidy(&mut self) {
        if self.is_tidy {
            return;
        }
        let old = std::mem::take(&mut self.recording.nodes);
        self.facts = IdVec::new();
        let (mut is_used, mut stack) = (old.map(|_| false), self.results());
        while let Some(id) = stack.pop() {
            if !std::mem::replace(&mut is_used[id], true) {
                stack.extend(&old[id].operands);
            }
        }
        let mut renamed: IdVec<GraphNodeId, Option<GraphNodeId>> = old.map(|_| None);
        stack.extend(old.ids().rev().filter(|&id| is_used[id]));
        while let Some(id) = stack.pop() {
            if renamed[id].is_some() {
                continue;
            }
            let node = &old[id];
            match node.operands.iter().map(|&own| renamed[own]).collect() {
                Some(operands) => {
                    renamed[id] = Some(self.add_if_needed(GraphNode {
                        operands,
                        ..node.clone()
                    }));
                }
                None => stack.extend([id].iter().chain(node.operands.iter().rev())),
            }
        }
        self.redirect_results(|id| renamed[id].unwrap_or(id));
        self.count_uses(self.results());
        (self.is_tidy, self.is_sorted) = (true, true);
    }

    fn add_if_needed(&mut self, mut node: GraphNode) -> GraphNodeId {
        match node.op {
            GraphOp::Reshape => {
                // `[b, h, t]` to `[b * h, t]` and back is no change.
                let source = self.before_reshape(node.operands[0]);
                if self[source].shape == node.shape {
                    node.operands[0] = source;
                }
            }
            GraphOp::Expand | GraphOp::Pointwise(Pointwise::Cast) => {}
            _ => return self.add(node),
        }
        let operand = &self[node.operands[0]];
        match (operand.dtype, &operand.shape) == (node.dtype, &node.shape) {
            true => node.operands[0],
            false => self.add(node),
        }
    }

    fn is_same_in_every_run(&self, node: &GraphNode) -> bool {
        let reads_the_run = match &node.op {
            GraphOp::Input(_) | GraphOp::Update(_) => true,
            GraphOp::Size(size) | GraphOp::Slice { start: size, .. } => size.as_fixed().is_none(),
            _ => false,
        };
        !reads_the_run
            && node.shape.iter().all(|size| size.as_fixed().is_some())
            && node.operands.iter().all(|&id| self.is_constant(id))
    }

    /// Follows what an exporter may write for a scale, such as `sqrt(1 / sqrt(cast(64)))`.
    fn evaluate(&self, node: &GraphNode) -> Option<Literal> {
        let float = |position: usize| {
            (self.number(node.operands[position])).filter(|_| node.dtype.is_float())
        };
        match &node.op {
            GraphOp::Fill(value) => Some(*value),
            GraphOp::Size(size) => size.as_fixed().map(Literal::Int),
            GraphOp::Constant(id) => match &self.recording.constants[*id] {
                Constant::Host(bytes) if bytes.len() == node.dtype.size_in_bytes() => {
                    let bits = (bytes.iter().rev()).fold(0, |bits, &byte| bits << 8 | byte as i64);
                    Some(Literal::from_bits(bits, node.dtype))
                }
                Constant::Host(_) | Constant::Lazy(_) | Constant::Device(_) => None,
            },
            GraphOp::Reshape | GraphOp::Expand | GraphOp::Pointwise(Pointwise::Cast) => {
                self.facts[node.operands[0]].number
            }
            GraphOp::Pointwise(Pointwise::Unary(op)) => Some(Literal::float(match op {
                Unary::Neg => -float(0)?,
                Unary::Sqrt => float(0)?.sqrt(),
                Unary::Rsqrt => float(0)?.sqrt().recip(),
                _ => return None,
            })),
            GraphOp::Pointwise(Pointwise::Binary(op)) => Some(Literal::float(match op {
                Binary::Pow => float(0)?.powf(float(1)?),
                _ => op.of_floats(float(0)?, float(1)?)?,
            })),
            _ => None,
        }
    }
}

pub(super) fn is_view(node: &GraphNode) -> bool {
    matches!(
        node.op,
        GraphOp::Reshape | GraphOp::Expand | GraphOp::Permute(_) | GraphOp::Slice { .. }
    )
}
