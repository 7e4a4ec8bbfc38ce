//! Finds GELU, written with `erf` or with `tanh`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::editor::Editor;
use super::product::{Product, is_near};
use crate::id::GraphNodeId;
use crate::ops::{Binary, Pointwise, Unary};

/// The coefficients of 1, x, x^2 and x^3.
type Cubic = [f64; 4];

/// How many sums and products may lie inside one another in a cubic.
const MAX_NESTING: usize = 4;
const TANH_SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// Each GELU is `x / 2 * (1 + function(cubic(x)))`.
const FORMS: [(Unary, Unary, Cubic); 2] = [
    (Unary::Gelu, Unary::Erf, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
    (
        Unary::GeluTanh,
        Unary::Tanh,
        [0.0, TANH_SLOPE, 0.0, 0.044715 * TANH_SLOPE],
    ),
];

pub(super) fn fuse(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let product = Product::of(graph, root)?;
    let (&[a, b], []) = (&product.factors[..], &product.divisors[..]) else {
        return None;
    };
    let (x, gelu) = [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        let gelu = form(graph, x, gate, product.coefficient)?;
        (graph[x].shape == graph[root].shape).then_some((x, gelu))
    })?;
    Some(graph.pointwise(Pointwise::Unary(gelu), &[x]))
}

/// The GELU that `coefficient * x * gate` is.
fn form(graph: &Editor, x: GraphNodeId, gate: GraphNodeId, coefficient: f64) -> Option<Unary> {
    let (term, offset) = graph.as_offset(gate)?;
    let (weight, curve) = Product::scaled(graph, term)?;
    let is_gate = weight == f64::from(offset)
        && weight * coefficient == 0.5
        && [gate, term, curve].iter().all(|&id| graph.has_one_use(id));
    let agree =
        |(written, exact): (f64, f64)| written == exact || is_near(written, exact, graph[x].dtype);
    FORMS.into_iter().find_map(|(gelu, function, exact)| {
        let written = cubic(graph, graph.as_unary(function, curve)?, x, MAX_NESTING)?;
        (is_gate && written.into_iter().zip(exact).all(agree)).then_some(gelu)
    })
}

/// The node as a polynomial in `x`.
fn cubic(graph: &Editor, id: GraphNodeId, x: GraphNodeId, nesting: usize) -> Option<Cubic> {
    if id == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    let inner = |id| cubic(graph, id, x, nesting.checked_sub(1)?);
    if let Some([a, b]) = graph.as_binary(Binary::Add, id) {
        let (a, b) = (inner(a)?, inner(b)?);
        return Some(std::array::from_fn(|power| a[power] + b[power]));
    }
    let product = Product::of(graph, id).filter(|product| product.divisors.is_empty())?;
    let constant = [product.coefficient, 0.0, 0.0, 0.0];
    (product.factors.iter()).try_fold(constant, |so_far, &factor| times(so_far, inner(factor)?))
}

/// `None` if the product has a higher power.
fn times(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 7];
    for (i, a) in a.into_iter().enumerate() {
        for (j, b) in b.into_iter().enumerate() {
            product[i + j] += a * b;
        }
    }
    let (&cubic, higher) = product.split_first_chunk()?;
    (higher == [0.0; 3]).then_some(cubic)
}
