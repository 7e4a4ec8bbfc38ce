//! Reads what lies between attention's first matmul and its softmax, as one scale and one mask.

use super::editor::Editor;
use crate::dtype::DataType;
use crate::graph::node::GraphOp;
use crate::id::GraphNodeId;
use crate::ops::{Binary, Pointwise};
use crate::routine::Routine;
use crate::size::Size;

const MAX_STEPS: usize = 8;
/// A score that a select replaces with this or less is meant to get no weight. It is -10,000 in `bf16`.
const HIDDEN: f64 = -9984.0;
/// Adding a score to this or less leaves it as it is, so adding it is as good as selecting it.
const ABSORBING: f64 = -1e30;

#[derive(Clone, Copy)]
enum Step {
    /// A cast, or a reshape of the batch axes.
    Relabel,
    Scale(f64),
    Add(GraphNodeId),
    /// The score becomes `value` where `condition` is `when`.
    Hide {
        condition: GraphNodeId,
        when: bool,
        value: f32,
    },
}

pub(super) struct Scores {
    /// The matmul of queries and keys.
    pub product: GraphNodeId,
    /// In order from the matmul on, each with its node.
    steps: Vec<(GraphNodeId, Step)>,
}

impl Scores {
    /// How the operand of a softmax is made, if nothing else uses any part of it.
    pub(super) fn find(graph: &Editor, id: GraphNodeId) -> Option<Self> {
        let mut scores = Self::search(graph, id, MAX_STEPS)?;
        let has_one_mask = scores.masks().count() == 1;
        let mut later_scale = 1.0;
        for (_, step) in scores.steps.iter_mut().rev() {
            match step {
                Step::Scale(scale) => later_scale *= *scale,
                Step::Hide { value, .. } if f64::from(*value) * later_scale <= ABSORBING => {}
                // A hidden score must not count even if its whole row is hidden. So it is made far
                // lower, which would change its rank among those that another mask lowers.
                Step::Hide { value, .. }
                    if has_one_mask
                        && later_scale > 1e-6
                        && f64::from(*value) * later_scale <= HIDDEN =>
                {
                    *value = f32::MIN / 2.0 / later_scale.max(1.0) as f32;
                }
                Step::Hide { .. } => return None,
                Step::Relabel | Step::Add(_) => {}
            }
        }
        Some(scores)
    }

    fn search(graph: &Editor, id: GraphNodeId, room: usize) -> Option<Self> {
        if !graph.has_one_use(id) {
            return None;
        }
        if as_matmul(graph, id).is_some() {
            let steps = Vec::new();
            return Some(Self { product: id, steps });
        }
        let room = room.checked_sub(1)?;
        readings(graph, id).into_iter().find_map(|(before, step)| {
            let keeps_shape = graph[before].shape == graph[id].shape;
            if !keeps_shape && !matches!(step, Step::Relabel) {
                return None;
            }
            let mut scores = Self::search(graph, before, room)?;
            scores.steps.push((id, step));
            Some(scores)
        })
    }

    fn masks(&self) -> impl Iterator<Item = Step> {
        let steps = self.steps.iter().map(|&(_, step)| step);
        steps.filter(|step| matches!(step, Step::Add(_) | Step::Hide { .. }))
    }

    pub(super) fn scale(&self) -> f64 {
        let scale = |&(_, step): &(_, Step)| match step {
            Step::Scale(scale) => scale,
            Step::Relabel | Step::Add(_) | Step::Hide { .. } => 1.0,
        };
        self.steps.iter().map(scale).product()
    }

    /// Whether the mask must be `f32`, though the queries have the narrower type `dtype`.
    pub(super) fn needs_wide_mask(&self, graph: &Editor, dtype: DataType) -> bool {
        let is_narrow = |step| matches!(step, Step::Add(mask) if graph[mask].dtype == dtype);
        dtype != DataType::F32 && !self.masks().all(is_narrow)
    }

    /// What to add to the scaled scores, whose shape becomes `shape`.
    pub(super) fn mask(
        &self,
        graph: &mut Editor,
        dtype: DataType,
        shape: &[Size],
    ) -> Option<GraphNodeId> {
        let mut total = None;
        for &(id, step) in &self.steps {
            let own = graph[id].shape.clone();
            // Lowering puts broadcasts off, so the mask stays as small as its parts.
            let broadcast = |graph: &mut Editor, x| {
                let x = graph.expand(x, &own);
                graph.reshape(x, shape)
            };
            total = match step {
                Step::Relabel => total,
                Step::Scale(scale) => total.map(|total| {
                    let scale = graph.scalar(scale as f32, dtype);
                    graph.binary(Binary::Mul, total, scale)
                }),
                Step::Add(mask) => {
                    let mask = graph.cast(mask, dtype);
                    let mask = broadcast(graph, mask);
                    Some(total.map_or(mask, |total| graph.binary(Binary::Add, total, mask)))
                }
                Step::Hide {
                    condition,
                    when,
                    value,
                } => {
                    let seen = total.unwrap_or_else(|| graph.scalar(0.0, dtype));
                    let mut operands = [broadcast(graph, condition), seen, seen];
                    operands[if when { 1 } else { 2 }] = graph.scalar(value, dtype);
                    Some(graph.pointwise(Pointwise::Select, &operands))
                }
            };
        }
        total
    }
}

/// The ways to see the node as a step, each with the operand that would be the scores.
fn readings(graph: &Editor, id: GraphNodeId) -> Vec<(GraphNodeId, Step)> {
    let node = &graph[id];
    if is_relabelling(graph, id) {
        return vec![(node.operands[0], Step::Relabel)];
    }
    if let Some((x, scale)) = as_scaling(graph, id) {
        return vec![(x, Step::Scale(scale))];
    }
    match (&node.op, &node.operands[..]) {
        (GraphOp::Pointwise(Pointwise::Binary(Binary::Add)), &[a, b]) => {
            vec![(a, Step::Add(b)), (b, Step::Add(a))]
        }
        (GraphOp::Pointwise(Pointwise::Select), &[condition, a, b]) => {
            let hide = |(seen, hidden, when)| {
                let value = graph.number(hidden)?;
                let step = Step::Hide {
                    condition,
                    when,
                    value,
                };
                Some((seen, step))
            };
            [(a, b, false), (b, a, true)]
                .into_iter()
                .filter_map(hide)
                .collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn as_matmul(graph: &Editor, id: GraphNodeId) -> Option<[GraphNodeId; 2]> {
    let node = &graph[id];
    matches!(&node.op, GraphOp::Call(call) if matches!(call.routine, Routine::Matmul(_)))
        .then(|| [node.operands[0], node.operands[1]])
}

/// The node as a tensor of its own shape times a positive number.
pub(super) fn as_scaling(graph: &Editor, id: GraphNodeId) -> Option<(GraphNodeId, f64)> {
    let number = |id| graph.number(id).map(f64::from);
    let (x, scale) = match graph.as_binary(Binary::Div, id) {
        Some([x, divisor]) => (x, number(divisor)?.recip()),
        None => {
            let [a, b] = graph.as_binary(Binary::Mul, id)?;
            (number(b).map(|scale| (a, scale))).or_else(|| Some((b, number(a)?)))?
        }
    };
    (scale > 0.0 && graph[x].shape == graph[id].shape).then_some((x, scale))
}

/// Whether the node is a cast between floats, or a reshape that keeps the last two axes.
pub(super) fn is_relabelling(graph: &Editor, id: GraphNodeId) -> bool {
    let matrix = |id: GraphNodeId| graph[id].shape.last_chunk::<2>();
    let source = graph.before_reshape(id);
    graph.as_float_cast(id).is_some()
        || (source != id && matrix(id).is_some() && matrix(source) == matrix(id))
}
