//! The graphs of layers that memory limits, each with its result on the host.

use anyhow::Result;
use xpu_codegen::PoolOptions;

use super::layer::Activation;
use super::operands::Operands;
use super::{Spelt, offset};

const EPSILON: f32 = 1e-5;

pub(super) fn softmax<'g>(
    operands: &Operands<'g>,
    dims: [usize; 2],
    log: bool,
) -> Result<Spelt<'g>> {
    let (input, x) = operands.input(&dims)?;
    let y = if log {
        input.log_softmax(1)
    } else {
        input.softmax(1)
    };
    Ok(Spelt::new(y, move |at| {
        let total: f64 = x.row(at[0], dims[1]).map(f64::exp).sum();
        let share = x.at(offset(&dims, at)).exp() / total;
        if log { share.ln() } else { share }
    }))
}

pub(super) fn argmax<'g>(operands: &Operands<'g>, dims: [usize; 2]) -> Result<Spelt<'g>> {
    let (input, x) = operands.input(&dims)?;
    Ok(Spelt::new(input.argmax(1), move |at| {
        let largest = x.row(at[0], dims[1]).fold(f64::MIN, f64::max);
        x.row(at[0], dims[1])
            .take_while(|&value| value < largest)
            .count() as f64
    }))
}

/// `value` as a layer norm of `row` leaves it, or an RMS norm.
fn normalised(value: f64, row: impl Iterator<Item = f64>, centered: bool) -> f64 {
    let add = |[count, sum, squares]: [f64; 3], x: f64| [count + 1.0, sum + x, squares + x * x];
    let [count, sum, squares] = row.fold([0.0; 3], add);
    let mean = if centered { sum / count } else { 0.0 };
    (value - mean) / (squares / count - mean * mean + f64::from(EPSILON)).sqrt()
}

pub(super) fn group_norm<'g>(
    operands: &Operands<'g>,
    dims: [usize; 4],
    groups: usize,
) -> Result<Spelt<'g>> {
    let [batch, channels, height, width] = dims;
    let length = channels / groups * height * width;
    let (input, x) = operands.input(&dims)?;
    let (scale, g) = operands.weight(&[channels, 1, 1], 1)?;
    let (shift, b) = operands.weight(&[channels, 1, 1], 1)?;
    let by_group = input.reshape([batch, groups, length]);
    let y = by_group.layer_norm(1.0, 0.0, EPSILON).reshape(dims) * scale + shift;
    Ok(Spelt::new(y.silu(), move |at| {
        let place = offset(&dims, at);
        let y = normalised(x.at(place), x.row(place / length, length), true);
        Activation::Silu.on_host(y * g.at(at[1]) + b.at(at[1]))
    }))
}

pub(super) fn norm<'g>(
    operands: &Operands<'g>,
    dims: [usize; 2],
    centered: bool,
    residual: bool,
) -> Result<Spelt<'g>> {
    let width = dims[1];
    let (mut input, x) = operands.input(&dims)?;
    let mut terms = vec![x];
    if residual {
        let (other, values) = operands.input(&dims)?;
        input = input + other;
        terms.push(values);
    }
    let (scale, g) = operands.weight(&[width], 1)?;
    let (shift, b) = operands.weight(&[width], 1)?;
    let y = match centered {
        true => input.layer_norm(scale, shift, EPSILON),
        false => input.rms_norm(scale, EPSILON),
    };
    Ok(Spelt::new(y, move |at| {
        let x = |column| {
            terms
                .iter()
                .map(|term| term.at(at[0] * width + column))
                .sum()
        };
        let shift = if centered { b.at(at[1]) } else { 0.0 };
        normalised(x(at[1]), (0..width).map(x), centered) * g.at(at[1]) + shift
    }))
}

/// Spelt as the `transformers` library does.
pub(super) fn rotary<'g>(operands: &Operands<'g>, dims: [usize; 3]) -> Result<Spelt<'g>> {
    let (depth, half) = (dims[2], dims[2] / 2);
    let (input, x) = operands.input(&dims)?;
    let (cos, c) = operands.input(&dims[1..])?;
    let (sin, s) = operands.input(&dims[1..])?;
    let halves = [-input.slice(2, half, depth), input.slice(2, 0, half)];
    let y = input * cos + operands.graph.concat(&halves, 2) * sin;
    Ok(Spelt::new(y, move |at| {
        let (place, angle) = (offset(&dims, at), at[1] * depth + at[2]);
        let partner = if at[2] < half {
            -x.at(place + half)
        } else {
            x.at(place - half)
        };
        x.at(place) * c.at(angle) + partner * s.at(angle)
    }))
}

pub(super) fn max_pool<'g>(
    operands: &Operands<'g>,
    dims: [usize; 4],
    window: usize,
    padding: usize,
) -> Result<Spelt<'g>> {
    let (input, x) = operands.input(&dims)?;
    let options = PoolOptions::new([window; 2])
        .stride([2; 2])
        .padding([padding; 2]);
    Ok(Spelt::new(input.max_pool(&options), move |at| {
        let covered = |axis: usize| {
            let start = 2 * at[axis];
            start.saturating_sub(padding)..dims[axis].min(start + window - padding)
        };
        let places =
            covered(2).flat_map(|row| covered(3).map(move |column| [at[0], at[1], row, column]));
        places
            .map(|place| x.at(offset(&dims, &place)))
            .fold(f64::MIN, f64::max)
    }))
}

pub(super) fn permute<'g>(
    operands: &Operands<'g>,
    dims: [usize; 4],
    order: [usize; 4],
) -> Result<Spelt<'g>> {
    let (input, x) = operands.input(&dims)?;
    Ok(Spelt::new(
        input.permute(order.map(|axis| axis as isize)),
        move |at| {
            let mut source = [0; 4];
            order
                .iter()
                .zip(at)
                .for_each(|(&axis, &position)| source[axis] = position);
            x.at(offset(&dims, &source))
        },
    ))
}

pub(super) fn gate<'g>(operands: &Operands<'g>, dims: [usize; 2]) -> Result<Spelt<'g>> {
    let ((gate, g), (up, u)) = (operands.input(&dims)?, operands.input(&dims)?);
    Ok(Spelt::new(gate.silu() * up, move |at| {
        let place = offset(&dims, at);
        Activation::Silu.on_host(g.at(place)) * u.at(place)
    }))
}

pub(super) fn modulate<'g>(operands: &Operands<'g>, dims: [usize; 3]) -> Result<Spelt<'g>> {
    let (input, x) = operands.input(&dims)?;
    let (scale, g) = operands.input(&[dims[0], 1, dims[2]])?;
    let (shift, b) = operands.input(&[dims[0], 1, dims[2]])?;
    Ok(Spelt::new(input * (scale + 1.0) + shift, move |at| {
        let own = at[0] * dims[2] + at[2];
        x.at(offset(&dims, at)) * (1.0 + g.at(own)) + b.at(own)
    }))
}

pub(super) fn row_means<'g>(operands: &Operands<'g>, dims: [usize; 2]) -> Result<Spelt<'g>> {
    let (input, x) = operands.input(&dims)?;
    Ok(Spelt::new(input.mean(1), move |at| {
        x.row(at[0], dims[1]).sum::<f64>() / dims[1] as f64
    }))
}

pub(super) fn column_sums<'g>(operands: &Operands<'g>, dims: [usize; 2]) -> Result<Spelt<'g>> {
    let (input, x) = operands.input(&dims)?;
    Ok(Spelt::new(input.sum(0), move |at| {
        (0..dims[0]).map(|row| x.at(row * dims[1] + at[0])).sum()
    }))
}
