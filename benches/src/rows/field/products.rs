//! The graphs of layers that multiply matrices, each with its result on the host.

use anyhow::Result;
use xpu_codegen::{AttentionOptions, Causal, ConvOptions, Tensor};

use super::Spelt;
use super::layer::{Activation, Attention, Conv, Linear};
use super::operands::{Operands, Values};

impl Activation {
    fn of(self, x: Tensor<'_>) -> Tensor<'_> {
        match self {
            Self::None => x,
            Self::Relu => x.relu(),
            Self::Gelu => x.gelu(),
            Self::Silu => x.silu(),
        }
    }

    pub(super) fn on_host(self, x: f64) -> f64 {
        match self {
            Self::None => x,
            Self::Relu => x.max(0.0),
            Self::Gelu => 0.5 * x * (1.0 + erf(x / std::f64::consts::SQRT_2)),
            Self::Silu => x / (1.0 + (-x).exp()),
        }
    }
}

/// By the midpoint rule, which is far more accurate here than a 16-bit result.
fn erf(x: f64) -> f64 {
    let step = x / 1000.0;
    let heights = (0..1000).map(|index| (-(step * (f64::from(index) + 0.5)).powi(2)).exp());
    heights.sum::<f64>() * step * std::f64::consts::FRAC_2_SQRT_PI
}

/// Of one row of each, which have `length` elements.
fn dot((a, a_row): (&Values, usize), (b, b_row): (&Values, usize), length: usize) -> f64 {
    let pairs = a.row(a_row, length).zip(b.row(b_row, length));
    pairs.map(|(a, b)| a * b).sum()
}

/// Adds `term` to `x`, if there is one, and gives its values.
fn add<'g>(
    x: &mut Tensor<'g>,
    term: Option<Result<(Tensor<'g>, Values)>>,
) -> Result<Option<Values>> {
    Ok(term.transpose()?.map(|(term, values)| {
        *x = *x + term;
        values
    }))
}

fn at_or_zero(values: &Option<Values>, offset: usize) -> f64 {
    values.as_ref().map_or(0.0, |values| values.at(offset))
}

pub(super) fn attention<'g>(operands: &Operands<'g>, layer: Attention) -> Result<Spelt<'g>> {
    let Attention {
        batch,
        heads: [heads, groups],
        queries,
        keys,
        depth,
        causal,
    } = layer;
    let (query, q) = operands.input(&[batch, heads, queries, depth])?;
    let (key, k) = operands.input(&[batch, groups, keys, depth])?;
    let (value, v) = operands.input(&[batch, groups, keys, depth])?;
    let mut options = AttentionOptions::new();
    if causal {
        options = options.causal(Causal::TopLeft);
    }
    Ok(Spelt::new(
        query.attention(key, value, &options),
        move |at| {
            let row = (at[0] * heads + at[1]) * queries + at[2];
            let first = (at[0] * groups + at[1] / (heads / groups)) * keys;
            let (mut sum, mut total) = (0.0, 0.0);
            for key in first..first + if causal { at[2] + 1 } else { keys } {
                let weight = (dot((&q, row), (&k, key), depth) / (depth as f64).sqrt()).exp();
                sum += weight * v.at(key * depth + at[3]);
                total += weight;
            }
            sum / total
        },
    ))
}

pub(super) fn linear<'g>(operands: &Operands<'g>, layer: Linear) -> Result<Spelt<'g>> {
    let Linear {
        rows,
        inputs,
        outputs,
        ..
    } = layer;
    let (input, x) = operands.input(&[rows, inputs])?;
    let project = || -> Result<_> {
        let (weights, w) = operands.weight(&[outputs, inputs], inputs)?;
        let mut y = input.matmul(weights.transpose(0, 1));
        let bias = add(&mut y, layer.bias.then(|| operands.weight(&[outputs], 4)))?;
        Ok((y, (w, bias)))
    };
    let (projected, first) = project()?;
    let mut y = layer.activation.of(projected);
    let second = layer.gated.then(project).transpose()?.map(|(up, values)| {
        y = y * up;
        values
    });
    let residual = add(
        &mut y,
        layer.residual.then(|| operands.input(&[rows, outputs])),
    )?;
    Ok(Spelt::new(y, move |at| {
        let project = |(w, bias): &(Values, Option<Values>)| {
            dot((&x, at[0]), (w, at[1]), inputs) + at_or_zero(bias, at[1])
        };
        layer.activation.on_host(project(&first)) * second.as_ref().map_or(1.0, project)
            + at_or_zero(&residual, at[0] * outputs + at[1])
    }))
}

pub(super) fn batched<'g>(
    operands: &Operands<'g>,
    [batch, m, n, k]: [usize; 4],
) -> Result<Spelt<'g>> {
    let (left, a) = operands.input(&[batch, m, k])?;
    let (right, b) = operands.input(&[batch, n, k])?;
    Ok(Spelt::new(left.matmul(right.transpose(1, 2)), move |at| {
        dot((&a, at[0] * m + at[1]), (&b, at[0] * n + at[2]), k)
    }))
}

pub(super) fn conv<'g>(operands: &Operands<'g>, layer: Conv) -> Result<Spelt<'g>> {
    let Conv {
        dims,
        outputs,
        window,
        stride,
        padding,
        ..
    } = layer;
    let (channels, space) = (dims[1], &dims[2..]);
    let each = |value: usize| vec![value; space.len()];
    let groups = if layer.depthwise { channels } else { 1 };
    let (sources, taps) = (channels / groups, window.pow(space.len() as u32));
    let places = space
        .iter()
        .map(|size| (size + 2 * padding - window) / stride + 1);
    let result: Vec<usize> = [dims[0], outputs].into_iter().chain(places).collect();

    let (input, x) = operands.input(dims)?;
    let weight_dims = [vec![outputs, sources], each(window)].concat();
    let (weights, w) = operands.weight(&weight_dims, sources * taps)?;
    let options = ConvOptions::new()
        .stride(each(stride))
        .padding(each(padding));
    let (bias, b) = operands.weight(&[vec![outputs], each(1)].concat(), 4)?;
    let mut y = input.conv(weights, &options.groups(groups)) + bias;
    let residual = add(&mut y, layer.residual.then(|| operands.input(&result)))?;
    Ok(Spelt::new(layer.activation.of(y), move |at| {
        let term = |term: usize| {
            let channel = if layer.depthwise { at[1] } else { term / taps };
            let (mut offset, mut taps_inside) = (at[0] * channels + channel, taps);
            for (&size, &place) in space.iter().zip(&at[2..]) {
                taps_inside /= window;
                let position = (place * stride + term / taps_inside % window).checked_sub(padding);
                offset = offset * size + position.filter(|&position| position < size)?;
            }
            Some(x.at(offset) * w.at(at[1] * sources * taps + term))
        };
        let sum: f64 = (0..sources * taps).filter_map(term).sum();
        let residual = at_or_zero(&residual, super::offset(&result, at));
        layer.activation.on_host(sum + b.at(at[1]) + residual)
    }))
}
