//! Reads nested products and quotients as one, so that a rule need not know the order of factors.

use smallvec::SmallVec;

use super::editor::Editor;
use crate::dtype::DataType;
use crate::id::GraphNodeId;
use crate::ops::Binary;

/// The most nodes of one product, its factors included.
const MAX_NODES: usize = 16;

/// `coefficient * factors / divisors`.
pub(super) struct Product {
    pub coefficient: f64,
    pub factors: SmallVec<[GraphNodeId; 4]>,
    pub divisors: SmallVec<[GraphNodeId; 4]>,
}

impl Product {
    /// The float node `root` as a product. A node in it that has another user stays one factor.
    pub(super) fn of(graph: &Editor, root: GraphNodeId) -> Option<Self> {
        let mut product = Self {
            coefficient: 1.0,
            factors: SmallVec::new(),
            divisors: SmallVec::new(),
        };
        let mut pending: SmallVec<[_; 8]> = SmallVec::from_slice(&[(root, false)]);
        for _ in 0..=MAX_NODES {
            let Some((id, divides)) = pending.pop() else {
                return graph[root].dtype.is_float().then_some(product);
            };
            let opened =
                |op| (graph.as_binary(op, id)).filter(|_| id == root || graph.has_one_use(id));
            if let Some(number) = graph.number(id) {
                product.coefficient *= f64::from(number).powi(if divides { -1 } else { 1 });
            } else if let Some([a, b]) = opened(Binary::Mul) {
                pending.extend([(b, divides), (a, divides)]);
            } else if let Some([a, b]) = opened(Binary::Div) {
                pending.extend([(b, !divides), (a, divides)]);
            } else if let Some([base, power]) = opened(Binary::Pow)
                && let Some(power) = graph.number(power).filter(|own| [2.0, 3.0].contains(own))
            {
                let side = product.side(divides);
                side.extend(std::iter::repeat_n(base, power as usize));
            } else {
                product.side(divides).push(id);
            }
        }
        None
    }

    fn side(&mut self, divides: bool) -> &mut SmallVec<[GraphNodeId; 4]> {
        match divides {
            true => &mut self.divisors,
            false => &mut self.factors,
        }
    }

    /// The node as a number times one tensor.
    pub(super) fn scaled(graph: &Editor, root: GraphNodeId) -> Option<(f64, GraphNodeId)> {
        let product = Self::of(graph, root)?;
        match (&product.factors[..], &product.divisors[..]) {
            (&[only], []) => Some((product.coefficient, only)),
            _ => None,
        }
    }
}

/// Whether `written` is `exact` but for rounding to `dtype`. In `f32` that is about six digits,
/// which keeps a GELU within its documented error.
pub(super) fn is_near(written: f64, exact: f64, dtype: DataType) -> bool {
    let tolerance = match dtype {
        DataType::F16 => half::f16::EPSILON.to_f64(),
        DataType::Bf16 => half::bf16::EPSILON.to_f64(),
        _ => 3e-6,
    };
    (written / exact - 1.0).abs() <= tolerance
}
