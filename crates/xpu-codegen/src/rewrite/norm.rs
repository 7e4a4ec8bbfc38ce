//! Finds layer norm and RMS norm.
//!
//! Both divide a tensor by its root mean square; in a layer norm, that tensor is `x - mean(x)`. Only
//! that much is replaced. A scale and a shift stay as they are, and fuse with it like any arithmetic.

use super::editor::Editor;
use super::product::{Product, is_near};
use crate::dtype::{DataType, Literal};
use crate::graph::node::GraphOp;
use crate::id::GraphNodeId;
use crate::ops::{Binary, Reduction, Unary};
use crate::size::Size;

/// How far down two nodes are compared. That reaches `x` in `x - reshape(sum(cast(x)) / n)`.
const MAX_COMPARED: usize = 5;

/// `mean(of * of) + epsilon`, over the last `axes` axes.
struct MeanSquare {
    of: GraphNodeId,
    axes: usize,
    epsilon: f32,
}

pub(super) fn fuse(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let mut product = Product::of(graph, root)?;
    let MeanSquare { of, axes, epsilon } = take_divisor(graph, &mut product)?;
    let is_data = |&id: &GraphNodeId| are_equal(graph, unwidened(graph, id), unwidened(graph, of));
    let data = (product.factors).remove(product.factors.iter().position(is_data)?);
    let (dtype, shape) = (graph[root].dtype, graph[root].shape.clone());
    // The coefficient is stored in the tensor's type, which must not change it.
    let coefficient = Literal::float(product.coefficient as f32);
    if coefficient.cast(dtype) != coefficient
        || !product.divisors.is_empty()
        || product.factors.len() > 1
        || graph[data].shape != shape
    {
        return None;
    }
    let centered = graph.as_binary(Binary::Sub, data).filter(|&[x, mean]| {
        as_mean(graph, mean).is_some_and(|(own, over)| over == axes && are_equal(graph, own, x))
    });
    let (outer, inner) = shape.split_at(shape.len() - axes);
    let rows = [outer, &[Size::product(inner)]].concat();
    let x = graph.reshape(centered.map_or(data, |[x, _]| x), &rows);
    let scale = graph.scalar(product.coefficient as f32, dtype);
    let centered = centered.is_some();
    let norm = graph.push(
        GraphOp::Norm { centered, epsilon },
        &[x, scale],
        dtype,
        rows,
    );
    let norm = graph.reshape(norm, &shape);
    Some((product.factors.first()).map_or(norm, |&scale| graph.binary(Binary::Mul, norm, scale)))
}

/// Removes the division by a root mean square from the product.
fn take_divisor(graph: &Editor, product: &mut Product) -> Option<MeanSquare> {
    for (side, exponent) in [(&mut product.factors, -0.5), (&mut product.divisors, 0.5)] {
        for position in 0..side.len() {
            let found = radicand(graph, side[position], exponent)
                .and_then(|radicand| as_mean_square(graph, radicand));
            if found.is_some() {
                side.remove(position);
                return found;
            }
        }
    }
    None
}

/// What the node is this power of, which is 1/2 or -1/2. It may have been cast since.
fn radicand(graph: &Editor, id: GraphNodeId, exponent: f32) -> Option<GraphNodeId> {
    let power = graph.as_float_cast(id).unwrap_or(id);
    if !graph.has_one_use(id) || !graph.has_one_use(power) {
        return None;
    }
    if let Some([base, own]) = graph.as_binary(Binary::Pow, power) {
        return (graph.number(own)? == exponent).then_some(base);
    }
    if let Some([one, root]) = graph.as_binary(Binary::Div, power) {
        let is_inverse = exponent < 0.0 && graph.number(one)? == 1.0 && graph.has_one_use(root);
        return graph.as_unary(Unary::Sqrt, root).filter(|_| is_inverse);
    }
    let function = match exponent < 0.0 {
        true => Unary::Rsqrt,
        false => Unary::Sqrt,
    };
    graph.as_unary(function, power)
}

fn as_mean_square(graph: &Editor, id: GraphNodeId) -> Option<MeanSquare> {
    let (mean, epsilon) = graph.as_offset(id)?;
    let (squares, axes) = as_mean(graph, mean)?;
    let [a, b] = match graph.as_binary(Binary::Pow, squares) {
        Some([base, power]) => (graph.number(power)? == 2.0).then_some([base; 2])?,
        None => graph.as_binary(Binary::Mul, squares)?,
    };
    let is_private = graph.has_one_use(id) && graph.has_one_use(mean);
    (is_private && graph[a].shape == graph[squares].shape && are_equal(graph, a, b)).then_some(
        MeanSquare {
            of: a,
            axes,
            epsilon,
        },
    )
}

/// What the node is the mean of, and over how many last axes. It must have size 1 on those.
fn as_mean(graph: &Editor, id: GraphNodeId) -> Option<(GraphNodeId, usize)> {
    let (share, reduction) = Product::scaled(graph, graph.before_reshape(id))?;
    let node = &graph[graph.before_reshape(reduction)];
    let (GraphOp::Mean { axes }
    | GraphOp::Reduce {
        op: Reduction::Sum,
        axes,
    }) = &node.op
    else {
        return None;
    };
    let x = node.operands[0];
    let (outer, inner) = graph[x].shape.split_at(graph[x].shape.len() - axes.len());
    let is_mean = match node.op {
        GraphOp::Mean { .. } => share == 1.0,
        _ => is_near(
            share.recip(),
            Size::product(inner).as_fixed()? as f64,
            DataType::F32,
        ),
    };
    let kept = [outer, &vec![Size::ONE; inner.len()]].concat();
    (is_mean && *axes.first()? == outer.len() && *graph[id].shape == *kept)
        .then_some((x, axes.len()))
}

/// The tensor that the node is an exact `f32` copy of, or else the node.
fn unwidened(graph: &Editor, id: GraphNodeId) -> GraphNodeId {
    (graph.as_float_cast(id))
        .filter(|_| graph[id].dtype == DataType::F32)
        .unwrap_or(id)
}

/// Whether two nodes are the same expression, as when a model writes `x - mean` twice.
fn are_equal(graph: &Editor, a: GraphNodeId, b: GraphNodeId) -> bool {
    let mut pairs = vec![(a, b, 0)];
    while let Some((a, b, depth)) = pairs.pop() {
        if a == b {
            continue;
        }
        let (a, b) = (&graph[a], &graph[b]);
        let is_same_op = match (&a.op, &b.op) {
            (GraphOp::Reshape, GraphOp::Reshape) => true,
            (GraphOp::Fill(a), GraphOp::Fill(b)) => a == b,
            (GraphOp::Pointwise(a), GraphOp::Pointwise(b)) => a == b,
            (GraphOp::Mean { axes }, GraphOp::Mean { axes: other }) => axes == other,
            (
                GraphOp::Reduce { op, axes },
                GraphOp::Reduce {
                    op: own,
                    axes: other,
                },
            ) => (op, axes) == (own, other),
            _ => false,
        };
        if !is_same_op || (a.dtype, &a.shape) != (b.dtype, &b.shape) || depth == MAX_COMPARED {
            return false;
        }
        pairs.extend((a.operands.iter().zip(&b.operands)).map(|(&a, &b)| (a, b, depth + 1)));
    }
    true
}
