//! Gives a convolution's factors the form that the library reads in place. Constant weights are then
//! padded and reordered once, by `compile`.

use super::axis_orders::{from_last, to_last};
use super::editor::Editor;
use crate::dtype::{DataType, Literal};
use crate::graph::node::{GraphNode, GraphOp};
use crate::id::GraphNodeId;
use crate::ops::{Binary, Slide};
use crate::routine::{Conv, Routine};
use crate::size::Size;

/// The node's settings, if it is a convolution of floats.
pub(super) fn of(node: &GraphNode) -> Option<&Conv> {
    match &node.op {
        GraphOp::Call(call) => match &call.routine {
            Routine::Conv(conv) => Some(conv),
            _ => None,
        },
        _ => None,
    }
}

/// Whether each group has one input and one output, given the shape of the weights.
pub(super) fn is_depthwise(conv: &Conv, weights: &[Size]) -> bool {
    weights[1].is(1) && weights[0] == conv.groups.into()
}

/// Replaces the operands of a convolution whose weights are constant, and perhaps its window.
pub(super) fn prepare_factors(graph: &mut Editor, node: &mut GraphNode, source_is_last: bool) {
    let GraphOp::Call(call) = &mut node.op else {
        return;
    };
    let (Routine::Conv(conv), [source, weights]) = (&mut call.routine, &mut node.operands[..])
    else {
        return;
    };
    let shape = graph[*weights].shape.clone();
    let sizes: Option<Vec<usize>> = (shape.iter())
        .map(|size| Some(size.as_fixed().filter(|&size| size > 0)? as usize))
        .collect();
    let is_depthwise = is_depthwise(conv, &shape);
    let gains = graph.is_constant(*weights)
        && graph.can_rearrange(*weights)
        && !graph.is_constant(*source)
        && (source_is_last || !is_depthwise);
    let Some(sizes) = sizes.filter(|_| gains && graph.take_room(&[*weights])) else {
        return;
    };

    let (rank, chunk) = (sizes.len(), graph.chunk(node.dtype));
    if conv.groups == 1 && !is_depthwise && !sizes[1].is_multiple_of(chunk) {
        let (mut pixels, mut filters) = (*source, *weights);
        let slide = &mut conv.slides[rank - 3];
        if is_worth_unfolding(sizes[1], sizes[rank - 1], slide, chunk) {
            let places = &node.shape[rank - 1];
            pixels = rows_of_windows(graph, pixels, sizes[rank - 1], slide, places);
            filters = rows_of_windows(graph, filters, sizes[rank - 1], &DENSE, &Size::ONE);
            *slide = DENSE;
        } else {
            [pixels, filters] = [pixels, filters].map(|own| graph.permute(own, to_last(rank)));
        }
        [*source, *weights] = [pixels, filters].map(|own| {
            let padded = graph.pad_to_multiple(own, rank - 1, chunk);
            let stored = graph.stored(padded);
            graph.permute(stored, from_last(rank))
        });
    }
    // The outputs go innermost, as in the layout that the library calls `any`, if they make whole
    // chunks. Otherwise the inputs do.
    let order = match is_depthwise || (sizes[0] / conv.groups).is_multiple_of(chunk) {
        true => (2..rank).chain([1, 0]).collect(),
        false => to_last(rank),
    };
    *weights = graph.stored_in_order(*weights, order);
}

const DENSE: Slide = Slide {
    stride: 1,
    padding: [0, 0],
    dilation: 1,
};

/// Whether to make each row of a window one pixel, of `taps * channels` channels.
///
/// Three colours that are padded to 8 channels are mostly zeros, where the 21 of seven pixels are
/// padded to 24. That must save a quarter of the product, and may at most double the source's copy.
fn is_worth_unfolding(channels: usize, taps: usize, slide: &Slide, chunk: usize) -> bool {
    let [padded, unfolded] = [channels, channels * taps].map(|own| own.next_multiple_of(chunk));
    4 * unfolded <= 3 * taps * padded && unfolded <= 2 * slide.stride * padded
}

/// From `[batch, channels, spatial.., width]` to `[batch, spatial.., places, channels * taps]`.
fn rows_of_windows(
    graph: &mut Editor,
    x: GraphNodeId,
    taps: usize,
    slide: &Slide,
    places: &Size,
) -> GraphNodeId {
    let GraphNode { dtype, shape, .. } = graph[x].clone();
    let axis = shape.len() - 1;
    let windows = [&shape[..axis], &[places.clone(), taps.into()]].concat();
    let is_tiled = (slide.stride == taps || places.is(1))
        && (slide.dilation, slide.padding[0]) == (1, 0)
        && shape[axis] == places * &taps.into();
    let windows = if is_tiled {
        graph.reshape(x, &windows)
    } else {
        // A gather gives zeros outside the axis, which are the padding.
        let positions = window_positions(graph, taps, slide, places);
        graph.push(GraphOp::Gather { axis }, &[x, positions], dtype, windows)
    };
    let order = [0].into_iter().chain(2..=axis).chain([1, axis + 1]);
    let by_pixel = graph.permute(windows, order.collect());
    let mut merged = graph[by_pixel].shape[..axis].to_vec();
    merged.push(&shape[1] * &taps.into());
    graph.reshape(by_pixel, &merged)
}

/// `[places, taps]`: where each tap of each window lies.
fn window_positions(graph: &mut Editor, taps: usize, slide: &Slide, places: &Size) -> GraphNodeId {
    let mut number = |value: i64| {
        let fill = GraphOp::Fill(Literal::Int(value));
        graph.push(fill, &[], DataType::I64, [])
    };
    let [stride, dilation, padding] =
        [slide.stride, slide.dilation, slide.padding[0]].map(|value| number(value as i64));
    let [starts, offsets] =
        [(places.clone(), stride), (taps.into(), dilation)].map(|(len, step)| {
            let counts = graph.push(GraphOp::Arange, &[], DataType::I64, [len]);
            graph.binary(Binary::Mul, counts, step)
        });
    let starts = graph.reshape(starts, &[places.clone(), Size::ONE]);
    let padded = graph.binary(Binary::Add, starts, offsets);
    graph.binary(Binary::Sub, padded, padding)
}
