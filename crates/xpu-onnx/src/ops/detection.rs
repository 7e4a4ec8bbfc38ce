//! Operators on boxes.

use xpu_codegen::{DataType, Dim, Tensor};

use super::operator::{Operator, results, several, tensor};
use super::search::true_positions;
use super::support::{flattened, on_axis, pick, wide};
use crate::trace::{Call, Traced, Value};

const ROI_ALIGN: &str = "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max \
    output_height output_width sampling_ratio spatial_scale";

pub(super) const OPERATORS: &[Operator] = &[
    several("NonMaxSuppression", "center_point_box=0|1", start),
    several("NonMaxSuppression:step", "", step),
    tensor("NonMaxSuppression:finish", "", finish),
    tensor("RoiAlign", ROI_ALIGN, roi_align),
];

/// The input that holds which candidates are kept, in a step and at the finish.
const KEPT_IN_STEP: usize = 6;
const KEPT_AT_FINISH: usize = 5;

fn scalar<'g>(n: &Call<'g>, position: usize, default: f32, dtype: DataType) -> Traced<Tensor<'g>> {
    let given = n.optional(position)?.map(|own| n.reshape(own, &[]));
    given.unwrap_or_else(|| Ok(n.graph.full(default, dtype, ())))
}

/// The `count` best boxes of each image and class, best first, and whether each passes the threshold.
fn candidates<'g>(n: &Call<'g>, count: Dim<'g>) -> Traced<(Tensor<'g>, Tensor<'g>)> {
    let (scores, boxes) = n.tensor(1)?.top_k(2, count);
    let passes = match n.has(4) {
        true => scores.gt(scalar(n, 4, 0.0, DataType::F32)?),
        false => n.graph.full(true, DataType::Bool, scores.shape()),
    };
    Ok((boxes, passes))
}

/// A box is kept unless a better one that is kept overlaps it. Starting from all, each step applies
/// that to every box at once. It settles at least one more, and usually all of them in a few steps.
fn start<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let [_, _, mut count] = n.dims(1)?;
    if n.has(4) {
        let passing = n
            .tensor(1)?
            .gt(scalar(n, 4, 0.0, DataType::F32)?)
            .cast(DataType::I64);
        count = n.size(n.read_back(passing.sum(2).max(..).relu())?)?;
    }
    let (steps, goes_on) = (
        Value::scalar(DataType::I64, count),
        Value::scalar(DataType::Bool, 1),
    );
    Ok(vec![steps, goes_on, candidates(n, count)?.1.into()])
}

fn step<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let ([images, _, total], [_, _, count]) = (n.dims(1)?, n.dims(KEPT_IN_STEP)?);
    let (order, passes) = candidates(n, count)?;
    let kept = n.fit_shape(n.tensor(KEPT_IN_STEP)?, &order.shape())?;
    let boxes = n.fit_shape(n.tensor(0)?, &[images, total, 4.into()])?;
    let field = |index| pick(boxes, 2, index).unsqueeze(1).take_along_axis(2, order);
    let is_centred = n.flag("center_point_box", false)?;
    let [(own_a, shared_a), (own_b, shared_b)] = [0, 1].map(|axis| {
        let (a, b) = (field(axis), field(axis + 2));
        let (low, high) = if is_centred {
            (a - b / 2, a + b / 2)
        } else {
            (a.minimum(b), a.maximum(b))
        };
        let shared = high.unsqueeze(3).minimum(high.unsqueeze(2))
            - low.unsqueeze(3).maximum(low.unsqueeze(2));
        (high - low, shared.relu())
    });
    let (area, shared) = (own_a * own_b, shared_a * shared_b);
    let overlaps = (shared / (area.unsqueeze(3) + area.unsqueeze(2) - shared)).gt(scalar(
        n,
        3,
        0.0,
        DataType::F32,
    )?);
    let ranks = n.graph.arange(count);
    let next = passes & !(overlaps & kept.unsqueeze(2) & ranks.lt(ranks.unsqueeze(1))).max(3);
    results([next.ne(kept).max(..), next])
}

fn finish<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ([_, classes, count], kept) = (n.dims(KEPT_AT_FINISH)?, n.tensor(KEPT_AT_FINISH)?);
    let is_allowed = kept
        .cast(DataType::I32)
        .cumsum(2)
        .cast(DataType::I64)
        .le(scalar(n, 2, 0.0, DataType::I64)?);
    let found = true_positions(n, flattened(kept & is_allowed))?.unsqueeze(1);
    let boxes = flattened(candidates(n, count)?.0).gather(0, found);
    Ok(n.graph.concat(
        &[found / count / classes, found / count % classes, boxes],
        1,
    ))
}

/// Where the regions' samples lie along one axis, as `[regions, bins, samples]`.
struct Samples<'g> {
    /// The pixel on either side, and its weight, which is 0 outside the image.
    neighbours: [(Tensor<'g>, Tensor<'g>); 2],
    /// Whether a region has so many samples.
    is_taken: Tensor<'g>,
}

fn samples<'g>(n: &Call<'g>, field: usize, size: Dim<'g>, bins: usize) -> Traced<Samples<'g>> {
    let default = if n.node.opset < 16 {
        "output_half_pixel"
    } else {
        "half_pixel"
    };
    let is_shifted = n.text("coordinate_transformation_mode", default)? == "half_pixel";
    let corners =
        wide(n.tensor(1)?) * n.float("spatial_scale", 1.0)? - if is_shifted { 0.5 } else { 0.0 };
    let [start, end] = [field, field + 2].map(|index| on_axis(pick(corners, 1, index), 0, 3));
    let bin = if is_shifted {
        end - start
    } else {
        (end - start).maximum(1)
    } / bins;
    let (each, most) = match n.int("sampling_ratio", 0)? {
        ..=0 => (
            bin.ceil(),
            n.read_back(bin.ceil().max(..).relu().cast(DataType::I64))?,
        ),
        given => (
            n.graph.full(given, DataType::F32, bin.shape()),
            given.into(),
        ),
    };
    let steps = |count, axis| on_axis(n.graph.arange(count).cast(DataType::F32), axis, 3);
    let taken = steps(n.size(most)?, 2);
    let at = start + steps(bins.into(), 1) * bin + (taken + 0.5) * bin / each;
    let (is_inside, last) = (
        at.ge(-1) & at.le(size),
        n.graph.full(size, DataType::F32, ()) - 1,
    );
    let at = at.clamp(0, last);
    let (low, share) = (at.floor(), at - at.floor());
    let neighbours = [(low, 1 - share), ((low + 1).minimum(last), share)];
    Ok(Samples {
        neighbours: neighbours
            .map(|(pixel, weight)| (pixel.cast(DataType::I64), is_inside.select(weight, 0))),
        is_taken: taken.lt(each),
    })
}

fn roi_align<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ([_, channels, height, width], [regions, _]) = (n.dims(0)?, n.dims(1)?);
    let rows = samples(n, 1, height, n.positive("output_height", Some(1))?)?;
    let columns = samples(n, 0, width, n.positive("output_width", Some(1))?)?;
    // The axes are `[regions, channels, rows, columns, row samples, column samples]`.
    let down = |own: Tensor<'g>| own.unsqueeze(1).unsqueeze(3).unsqueeze(5);
    let across = |own: Tensor<'g>| own.unsqueeze(1).unsqueeze(1).unsqueeze(4);
    let images = on_axis(
        n.fit_shape(n.tensor(2)?, &[regions])?.cast(DataType::I64),
        0,
        6,
    );
    let (pixels, planes) = (
        flattened(n.tensor(0)?),
        images * channels + on_axis(n.graph.arange(channels), 1, 6),
    );
    let [a, b, c, d] = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| {
        let ((y, high), (x, broad)) = (rows.neighbours[row], columns.neighbours[column]);
        wide(pixels.gather(0, (planes * height + down(y)) * width + across(x)))
            * (down(high) * across(broad))
    });
    let is_taken = down(rows.is_taken) & across(columns.is_taken);
    let pooled = match n.text("mode", "avg")? {
        "avg" => {
            is_taken.select(a + b + c + d, 0).sum([4, 5])
                / is_taken.cast(DataType::F32).sum([4, 5]).maximum(1)
        }
        _ => {
            let largest = is_taken.select(a.maximum(b).maximum(c).maximum(d), f32::NEG_INFINITY);
            is_taken.max([4, 5]).select(largest.max([4, 5]), 0)
        }
    };
    Ok(pooled.cast(pixels.data_type()))
}
