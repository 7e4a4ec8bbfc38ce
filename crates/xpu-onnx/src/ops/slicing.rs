//! Operators that cut tensors up, join them or pad them.

use xpu_codegen::{DataType, Dim, Integer, Tensor};

use super::operator::{Operator, several, tensor, value};
use super::support::{on_axis, positions};
use crate::error::{ensure, error};
use crate::trace::{Call, Traced, Value};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("CenterCropPad", "axes", center_crop_pad),
    value("Concat", "axis", concat),
    tensor("Pad", "mode=constant|edge|reflect|wrap pads value", pad),
    tensor(
        "ReverseSequence",
        "batch_axis=0|1 time_axis=0|1",
        reverse_sequence,
    ),
    value("Slice", "axes starts ends", slice),
    several("Split", "axis split num_outputs", split),
    tensor("Trilu", "upper", triangle),
];

/// A part that adds nothing may have any other sizes, as ONNX Runtime allows. An empty vector adds
/// nothing on any axis, as in PyTorch.
fn concat<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let mut parts = n.values()?;
    let zero = Dim::from(0);
    let ranks = parts
        .iter()
        .map(|part| (!part.shape.contains(&zero), part.rank()));
    // A negative axis counts from the end of a part that has elements, if there is one.
    let axis = n.axis(1, ranks.max().map_or(0, |(_, rank)| rank))?;
    let adds = |part: &Value<'g>| part.shape != [zero] && part.shape.get(axis) != Some(&zero);
    if parts.iter().any(adds) {
        parts.retain(adds);
    }
    n.joined(&parts, axis)
}

fn slice<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let mut x = n.value(0)?.clone();
    let (Some(starts), Some(ends)) = (n.list("starts", 1)?, n.list("ends", 2)?) else {
        return Err(error!(InvalidModel, "it has no starts or no ends").into());
    };
    let axes = n
        .axes(3, x.rank())?
        .unwrap_or_else(|| (0..starts.len().min(x.rank())).collect());
    let steps = n
        .list("steps", 4)?
        .unwrap_or_else(|| vec![1.into(); axes.len()]);
    let agree = [&starts, &ends, &steps]
        .iter()
        .all(|own| own.len() == axes.len());
    ensure!(agree, "its starts, ends, axes and steps differ in length");
    for (position, axis) in axes.into_iter().enumerate() {
        let size = Integer::from(x.shape[axis]);
        // No step is longer than the longest axis, and this keeps the arithmetic from overflowing.
        let step = n.fix(steps[position])?.clamp(-1 << 40, 1 << 40);
        ensure!(step != 0, "a step is 0");
        let backwards = i64::from(step < 0);
        let clamped = |at: Integer<'g>, lowest: i64| match n.is_negative(at)? {
            true if n.is_at_most(-size + lowest, at)? => Ok(at + size),
            true => n.min(lowest.into(), size - backwards),
            false => n.min(at, size - backwards),
        };
        let (start, end) = (
            clamped(starts[position], 0)?,
            clamped(ends[position], -backwards)?,
        );
        let distance = n.max(if step < 0 { start - end } else { end - start }, 0)?;
        let len = n.size(n.div_ceil(distance, step.abs())?)?;
        x = n.sliced(&x, axis, start, len, step.into())?;
    }
    Ok(x)
}

/// Consecutive parts of an axis, whose sizes must add up to its own.
pub(super) fn parts<'g>(
    n: &Call<'g>,
    x: &Value<'g>,
    axis: usize,
    sizes: &[Integer<'g>],
) -> Traced<Vec<Value<'g>>> {
    let sizes = n.sizes(sizes)?;
    let total = sizes.iter().fold(Integer::from(0), |sum, &size| sum + size);
    let whole = x.shape[axis];
    ensure!(
        n.must_be_equal(whole, total)?,
        "its parts add up to {}, but axis {axis} has size {}",
        n.show(total),
        n.show(whole)
    );
    let mut end = Integer::from(0);
    let part = |len: Dim<'g>| {
        end = end + len;
        n.sliced(x, axis, end - len, len, 1.into())
    };
    sizes.into_iter().map(part).collect()
}

fn split<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let (x, count) = (n.value(0)?, n.node.outputs.len().max(1));
    let axis = n.axis(0, x.rank())?;
    ensure!(
        n.positive("num_outputs", Some(count))? == count,
        "num_outputs is not {count}"
    );
    let sizes = match n.list("split", 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None => {
            let size = Integer::from(x.shape[axis]);
            let each = n.div_ceil(size, count as i64)?;
            [
                vec![each; count - 1],
                vec![size - each * (count as i64 - 1)],
            ]
            .concat()
        }
    };
    parts(n, x, axis, &sizes)
}

/// Adds `before` and `after` places to an axis. A negative count removes some.
fn padded<'g>(
    n: &Call<'g>,
    x: Tensor<'g>,
    axis: usize,
    [before, after]: [Integer<'g>; 2],
    filler: Tensor<'g>,
) -> Traced<Tensor<'g>> {
    let along = axis as isize;
    let left = n.min(before, 0)? + n.min(after, 0)? + x.dim(along);
    if n.text("mode", "constant")? == "constant" && n.is_negative(left)? {
        // One end removes the whole axis, and some of what the other adds.
        let mut shape = x.shape();
        shape.splice(
            axis..shape.len().min(axis + 1),
            [n.size(before + after + x.dim(along))?],
        );
        return Ok(filler.expand(shape));
    }
    let (start, end) = (
        n.size(-n.min(before, 0)?)?,
        n.size(n.min(after, 0)? + x.dim(along))?,
    );
    let size = n.size(Integer::from(end) - start)?;
    let x = if size == x.dim(along) {
        x
    } else {
        x.slice(along, start, end)
    };
    let (before, after) = (n.size(n.max(before, 0)?)?, n.size(n.max(after, 0)?)?);
    let from_start = || n.graph.arange(before + size + after) - before;
    Ok(match n.text("mode", "constant")? {
        _ if [before, after] == [0.into(); 2] => x,
        "constant" => x.pad(along, before, after, filler),
        "edge" => x.pad_edge(along, before, after),
        "wrap" => x.gather(along, (from_start() % size + size) % size),
        _ if !n.is_at_most(size, before)? && !n.is_at_most(size, after)? => {
            x.pad_reflect(along, before, after)
        }
        _ => {
            // A border that is longer than the axis goes to and fro.
            let period = (Integer::from(size) - 1) * 2;
            let phase = from_start().abs() % period;
            x.gather(along, phase.minimum(-phase + period))
        }
    })
}

fn pad<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (mut x, pads) = (n.tensor(0)?, n.list("pads", 1)?.unwrap_or_default());
    let axes = n
        .axes(3, x.rank())?
        .unwrap_or_else(|| (0..x.rank()).collect());
    ensure!(
        pads.len() == 2 * axes.len(),
        "it has {} pads for {} axes",
        pads.len(),
        axes.len()
    );
    let filler = match n.optional(2)? {
        Some(given) if n.value(2)?.shape != [0.into()] => n.reshape(given, &[])?,
        _ => n.graph.full(n.float("value", 0.0)?, x.data_type(), ()),
    };
    for (position, &axis) in axes.iter().enumerate() {
        x = padded(
            n,
            x,
            axis,
            [pads[position], pads[position + axes.len()]],
            filler,
        )?;
    }
    Ok(x)
}

fn center_crop_pad<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (mut x, sizes) = (n.tensor(0)?, n.integers(1)?);
    let axes = n
        .axes(2, x.rank())?
        .unwrap_or_else(|| (0..x.rank()).collect());
    ensure!(
        sizes.len() == axes.len(),
        "it has {} sizes for {} axes",
        sizes.len(),
        axes.len()
    );
    let zero = n.graph.full(0, x.data_type(), ());
    for (axis, size) in axes.into_iter().zip(sizes) {
        let added = size - x.dim(axis as isize);
        let before = match n.is_negative(added)? {
            true => -n.div_floor(-added, 2)?,
            false => n.div_floor(added, 2)?,
        };
        x = padded(n, x, axis, [before, added - before], zero)?;
    }
    Ok(x)
}

fn triangle<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, shape) = (n.tensor(0)?, n.shape(0, 2)?);
    let offset = n
        .optional(1)?
        .unwrap_or_else(|| n.graph.full(0, DataType::I64, ()));
    let (offset, matrix) = (n.reshape(offset, &[])?, &shape[shape.len() - 2..]);
    let diagonal = positions(n, matrix, 1) - positions(n, matrix, 0);
    let is_kept = if n.flag("upper", true)? {
        diagonal.ge(offset)
    } else {
        diagonal.le(offset)
    };
    Ok(is_kept.select(x, 0))
}

fn reverse_sequence<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let shape = n.shape(0, 2)?;
    let (batch, time) = (
        usize::from(n.flag("batch_axis", true)?),
        usize::from(n.flag("time_axis", false)?),
    );
    ensure!(batch != time, "batch_axis and time_axis are the same");
    let lengths = on_axis(
        n.fit_shape(n.tensor(1)?, &[shape[batch]])?,
        batch,
        shape.len(),
    );
    let steps = positions(n, &shape, time);
    let sources = steps.lt(lengths).select(lengths - 1 - steps, steps);
    Ok(n.tensor(0)?.take_along_axis(time as isize, sources))
}
