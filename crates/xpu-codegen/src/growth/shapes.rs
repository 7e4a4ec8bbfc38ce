//! Graphs whose number of operations is proportional to `n`.

use crate::dtype::DataType::{F32, I32};
use crate::graph::{ConvOptions, Dim, Graph, Tensor};

pub(super) const COLUMNS: usize = 64;

fn x<'g>(graph: &'g Graph, rows: Dim<'g>) -> Tensor<'g> {
    graph.input("x", F32, (rows, COLUMNS))
}

/// `x` times a new input, to this many columns.
fn project<'g>(graph: &'g Graph, x: Tensor<'g>, name: usize, columns: usize) -> Tensor<'g> {
    x.matmul(graph.input(&format!("w{name}"), F32, (x.dim(-1), columns)))
}

fn products<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) -> Vec<Tensor<'g>> {
    let x = x(graph, rows);
    (0..n).map(|i| project(graph, x, i, COLUMNS)).collect()
}

fn sum<'g>(terms: impl Iterator<Item = Tensor<'g>>) -> Tensor<'g> {
    terms.reduce(|sum, term| sum + term).unwrap()
}

/// Differs for each part, so that no two are one subexpression or one kernel.
fn number(i: usize) -> f32 {
    i as f32 + 2.0
}

pub(super) fn pointwise_chain<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let link = |x: Tensor<'g>, i| (x * number(i)).sin().abs() + x;
    graph.output("y", (0..n).fold(x(graph, rows), link));
}

pub(super) fn residual_layers<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let layer = |x, i| {
        let hidden = project(graph, x, 2 * i, 4 * COLUMNS).gelu();
        (project(graph, hidden, 2 * i + 1, COLUMNS) + x).rms_norm(1.0, 1e-6)
    };
    graph.output("y", (0..n).fold(x(graph, rows), layer));
}

pub(super) fn growing_sizes<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    graph.output(
        "y",
        (0..n).fold(x(graph, rows), |x, i| project(graph, x, i, i + 1)),
    );
}

pub(super) fn shrinking_sizes<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    graph.output(
        "y",
        (0..n).fold(x(graph, rows), |x, i| project(graph, x, i, n - i)),
    );
}

/// Tensors of scattered sizes, each needed again after a scattered number of steps.
pub(super) fn skip_connections<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let mut all = vec![x(graph, rows)];
    for i in 0..n {
        let earlier = all[i * 7919 % 1013 % all.len()].slice(1, 0, 1);
        all.push(project(graph, all[i] - earlier, i, 1 << (i * i % 11)));
    }
    graph.output("y", all[n]);
}

/// First one large tensor is alive, then two of half its size, then four, and so on.
pub(super) fn phases<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let mut x = x(graph, rows);
    for phase in 0..n / 8 {
        let count = 1 << (phase % 6);
        let part = |i| project(graph, x, 32 * phase + i, 1024 / count);
        let parts: Vec<_> = (0..count).map(part).collect();
        x = graph.concat(&parts, 1).max_keepdim(1);
    }
    graph.output("y", x);
}

pub(super) fn fan_out<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let shared = x(graph, rows).exp();
    (0..n).for_each(|i| graph.output(&format!("y{i}"), shared * number(i)));
}

pub(super) fn fan_in<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    graph.output(
        "y",
        sum(products(graph, rows, n).into_iter().map(Tensor::exp)),
    );
}

pub(super) fn stacked_terms<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let products = products(graph, rows, n).into_iter();
    let layers: Vec<_> = products.map(|product| product.unsqueeze(0)).collect();
    graph.output("y", graph.concat(&layers, 0).mean(0));
}

pub(super) fn diamonds<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let diamond = |x: Tensor<'g>, i| {
        let (left, right) = (x.slice(1, 0, COLUMNS / 2), x.slice(1, COLUMNS / 2, COLUMNS));
        graph.concat(&[(left + right).tanh(), left * right * number(i)], 1)
    };
    graph.output("y", (0..n).fold(x(graph, rows), diamond));
}

pub(super) fn branches<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let x = graph.input("x", F32, (n, rows, 1));
    let branch = |i| {
        let wide = project(graph, x.slice(0, i, i + 1), 3 * i, 512).relu();
        project(graph, project(graph, wide, 3 * i + 1, 1), 3 * i + 2, 1)
    };
    graph.output(
        "y",
        graph.concat(&(0..n).map(branch).collect::<Vec<_>>(), 0),
    );
}

pub(super) fn tree_of_sums<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let mut level: Vec<_> = products(graph, rows, n)
        .into_iter()
        .map(Tensor::exp)
        .collect();
    while level.len() > 1 {
        level = level
            .chunks(2)
            .map(|pair| sum(pair.iter().copied()))
            .collect();
    }
    graph.output("y", level[0]);
}

pub(super) fn two_accumulators<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let terms = products(graph, rows, n);
    graph.output("sum", sum(terms.iter().map(|term| term.exp())));
    graph.output(
        "max",
        terms.into_iter().rev().reduce(Tensor::maximum).unwrap(),
    );
}

pub(super) fn many_reductions<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let link = |x: Tensor<'g>, i| x * number(i) - x.max_keepdim(i as isize % 2);
    graph.output("y", (0..n).fold(x(graph, rows), link));
}

pub(super) fn wide_concat<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let x = x(graph, rows);
    let parts: Vec<_> = (0..n).map(|i| (x * number(i)).exp()).collect();
    let all = graph.concat(&parts, 1);
    let part = |i| all.slice(1, i * COLUMNS + 1, i * COLUMNS + 9);
    graph.output("y", sum((0..n).map(part)));
}

pub(super) fn growing_concat<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let x = x(graph, rows);
    let append = |all: Tensor<'g>, i| graph.concat(&[all, all.max_keepdim(1) * number(i)], 1);
    graph.output("y", (0..n).fold(x, append));
}

pub(super) fn gathers<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let indices = graph.input("indices", I32, [COLUMNS]);
    let link = |x: Tensor<'g>, i| x.gather(1, indices + i as i32);
    graph.output("y", (0..n).fold(x(graph, rows), link));
}

pub(super) fn many_ports<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    for i in 0..n {
        let x = graph.input(&format!("x{i}"), F32, (rows, i + 1));
        graph.output(&format!("y{i}"), -x);
    }
}

pub(super) fn many_constants<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let x = x(graph, rows);
    let term = |i| x * graph.constant(&[number(i); COLUMNS], [COLUMNS]).exp();
    graph.output("y", sum((0..n).map(term)));
}

/// Takes the first of `n + 1` rows again and again, and `advance`s the rest.
fn consume<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize, advance: fn(Tensor<'g>) -> Tensor<'g>) {
    let mut rest = graph.input("x", F32, (n + 1, rows, 6));
    let mut state = graph.full(0.0, F32, [1]);
    for _ in 0..n {
        state = (state + rest.slice(0, 0, 1).slice(2, 0, 1)).tanh();
        rest = advance(rest);
    }
    graph.output("y", state);
}

fn tail(rest: Tensor<'_>) -> Tensor<'_> {
    rest.slice(0, 1, rest.dim(0))
}

pub(super) fn nested_slices<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    consume(graph, rows, n, tail);
}

pub(super) fn nested_mixed_views<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    consume(graph, rows, n, |rest| {
        let (len, rows) = (rest.dim(0), rest.dim(1));
        let doubled = rest.unsqueeze(1).expand((len, 2, rows, 6));
        let flat = doubled.slice_step(1, 1, 2, 2).reshape([len * rows * 6]);
        let rest = flat
            .slice(0, rows * 6, len * rows * 6)
            .reshape((len - 1, rows, 2, 3));
        let turned = rest
            .permute([3, 0, 2, 1])
            .permute([0, 1, 3, 2])
            .permute([1, 2, 3, 0]);
        turned.reshape((len - 1, rows, 6))
    });
}

/// Views that no strides describe.
pub(super) fn nested_shuffles<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    consume(graph, rows, n, |rest| {
        let (len, rows) = (rest.dim(0) - 1, rest.dim(1));
        let split = tail(rest).reshape((len, rows, 2, 3));
        split.transpose(2, 3).reshape((len, rows, 6))
    });
}

pub(super) fn slices_between_operations<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    consume(graph, rows, n, |rest| -tail(rest));
}

/// `x`'s first row times a new input of `[COLUMNS, COLUMNS]`, transposed, which gets a generated kernel.
fn project_row<'g>(graph: &'g Graph, x: Tensor<'g>, name: usize) -> Tensor<'g> {
    let weights = graph.input(&format!("w{name}"), F32, [COLUMNS, COLUMNS]);
    x.slice(0, 0, 1).matmul(weights.transpose(0, 1))
}

pub(super) fn decoder_layers<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let slot = graph.input("slot", I32, [1]);
    let layer = |x: Tensor<'g>, i| {
        let normed = x.rms_norm(1.0, 1e-6);
        let cache = graph.state(&format!("cache{i}"), F32, (rows, COLUMNS));
        let written = cache.scatter(0, slot, project_row(graph, normed, 3 * i));
        graph.update(cache, written);
        let mixed = project_row(graph, normed, 3 * i + 1) * written.mean_keepdim(0);
        x + project_row(graph, mixed, 3 * i + 2)
    };
    graph.output("y", (0..n).fold(graph.input("x", F32, [1, COLUMNS]), layer));
}

pub(super) fn small_products_of_one_input<'g>(graph: &'g Graph, _: Dim<'g>, n: usize) {
    let x = graph.input("x", F32, [1, COLUMNS]).exp();
    graph.output("y", sum((0..n).map(|i| project_row(graph, x, i))));
}

/// A long chain of updates, each of which depends on what it overwrites.
pub(super) fn versions_of_a_state<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let (slot, row) = (
        graph.input("slot", I32, [1]),
        graph.input("row", F32, [1, COLUMNS]),
    );
    let cache = graph.state("cache", F32, (rows, COLUMNS));
    let write = |version: Tensor<'g>, i| {
        let seen = version.gather(0, slot);
        graph.update(graph.state(&format!("seen{i}"), F32, [1, COLUMNS]), seen);
        version.scatter(0, slot + i, row * seen)
    };
    graph.update(cache, (0..n).fold(cache, write));
}

/// Attention, a norm and a GELU that are spelt out, with three projections of one input.
pub(super) fn exported_layers<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let weights = || graph.lazy_constant([COLUMNS, COLUMNS], |_, _: &mut [f32]| Ok(()));
    let layer = |x: Tensor<'g>, _| {
        let [q, k, v] = [(); 3].map(|()| x.matmul(weights()).unsqueeze(0));
        let x = (q.matmul(k.transpose(1, 2)) / 8.0)
            .softmax(-1)
            .matmul(v)
            .squeeze(0);
        let x = x * (x.square().mean_keepdim(-1) + 1e-6).rsqrt();
        x * 0.5 * ((x / std::f32::consts::SQRT_2).erf() + 1.0)
    };
    graph.output("y", (0..n).fold(x(graph, rows), layer));
}

/// Every link of the chain could be the end of several patterns.
pub(super) fn scales_after_a_convolution<'g>(graph: &'g Graph, rows: Dim<'g>, n: usize) {
    let weights = graph.constant(&[1.0f32; COLUMNS], [1, COLUMNS, 1]);
    let filtered = x(graph, rows)
        .unsqueeze(2)
        .conv(weights, &ConvOptions::new());
    graph.output("y", (0..n).fold(filtered, |x, i| x / number(i)));
}
