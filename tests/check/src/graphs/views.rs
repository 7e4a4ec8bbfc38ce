//! Operations that move elements, and random uses of them.

use xpu_codegen::{Graph, Tensor};

use super::{
    builder::{Axis, Builder, Extent, Host, TYPES, Value, dims, sizes},
    cell::Cell,
};
use crate::data::strides;

pub(super) fn permuted(x: &Host, order: &[usize]) -> Host {
    let pick = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
    x.view(&pick(&x.dims), &pick(&strides(&x.dims)), 0)
}

/// The lines along an axis, in the row-major order of the other axes.
pub(super) fn lines_of(x: &Host, axis: usize) -> Vec<Vec<Cell>> {
    let (length, inner) = (x.dims[axis], strides(&x.dims)[axis]);
    let line = |number: usize| {
        let start = number / inner * length * inner + number % inner;
        (0..length).map(|at| x.values[start + at * inner]).collect()
    };
    (0..x.dims[..axis].iter().product::<usize>() * inner)
        .map(line)
        .collect()
}

/// Replaces each of the [lines](lines_of) with the first `length` of what `f` makes of its number
/// and its elements.
pub(super) fn map_lines(
    x: &Host,
    axis: usize,
    length: usize,
    f: impl Fn(usize, &[Cell]) -> Vec<Cell>,
) -> Host {
    let lines = lines_of(x, axis).into_iter().enumerate();
    let lines: Vec<_> = lines.map(|(number, line)| f(number, &line)).collect();
    let (mut dims, inner) = (x.dims.clone(), strides(&x.dims)[axis]);
    dims[axis] = length;
    Host::from_fn(&dims, |i| {
        lines[i / inner / length * inner + i % inner][i / inner % length]
    })
}

pub(super) fn reshape<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 0..=6);
    let mut shape = x.shape();
    let tensor = match b.dice.rng.u32(..6) {
        0 if shape.len() < 6 => {
            let (axis, written) = b.axis(shape.len() + 1)?;
            shape.insert(axis, 1.into());
            x.tensor.unsqueeze(written)
        }
        1 => {
            let axis = shape.iter().position(|&extent| extent == 1.into())?;
            shape.remove(axis);
            x.tensor.squeeze(axis as isize)
        }
        _ => return Some(x.reshape(&regroup(b, &shape))),
    };
    Some(x.reshaped(tensor, &shape))
}

/// Splits the sizes into factors and joins those anew, sometimes across the old axes' order.
pub(super) fn regroup<'g>(b: &mut Builder<'g>, shape: &[Extent<'g>]) -> Vec<Extent<'g>> {
    let mut factors = Vec::new();
    for &extent in shape {
        let size = extent.dim.fixed().unwrap_or(0);
        match b.dice.rng.choice(
            (2..size.min(40))
                .filter(|&factor| size.is_multiple_of(factor))
                .collect::<Vec<_>>(),
        ) {
            Some(factor) => factors.extend([Extent::from(size / factor), factor.into()]),
            None => factors.push(extent),
        }
    }
    if b.dice.one_in(3) {
        b.dice.rng.shuffle(&mut factors);
    }
    let mut shape = Vec::new();
    while !factors.is_empty() {
        let count = if shape.len() == 4 {
            factors.len()
        } else {
            b.dice.rng.usize(1..=factors.len().min(3))
        };
        shape.push(Extent::product(&factors.drain(..count).collect::<Vec<_>>()));
    }
    shape
}

pub(super) fn transposed<'g>(x: &Value<'g>, first: usize, second: usize) -> Value<'g> {
    let mut order: Vec<usize> = (0..x.rank()).collect();
    order.swap(first, second);
    x.moved(
        x.tensor.transpose(first as isize, second as isize),
        |x, _| permuted(x, &order),
    )
}

pub(super) fn permute<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 2..=6);
    let order = b.dice.shuffled_tag(x.rank(), 0).order;
    if b.dice.rng.bool() {
        return Some(transposed(&x, order[0], order[1]));
    }
    Some(x.permute(&order))
}

pub(super) fn expand<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 0..=5);
    let leading = vec![1.into(); b.dice.rng.usize(..2)];
    let shape: Vec<_> = [leading, x.shape()]
        .concat()
        .iter()
        .map(|&e| if e == 1.into() { b.extent(9) } else { e })
        .collect();
    b.fits(&shape, 1).then(|| x.expand(&shape))
}

pub(super) fn slice<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=6);
    let (axis, written) = b.axis(x.rank())?;
    let size = x.shape()[axis];
    let cut = b.dice.rng.usize(..=size.least() / 2);
    let start = b
        .dice
        .rng
        .usize(..=(size.least() - cut) / 2 + usize::from(size.least() > cut));
    let step = b.dice.pick(&[1, 1, 1, 2, 3]);
    let end = Extent {
        dim: size.dim - cut,
        at: size.at.map(|size| size - cut),
    };
    Some(x.slice((axis, written), start, end, step))
}

pub(super) fn concat<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=6);
    let (axis, written) = b.axis(x.rank())?;
    let mut parts = vec![x.clone()];
    for _ in 0..b.dice.rng.usize(..4) {
        let mut shape = x.shape();
        let suits = |other: &Value<'g>| other.dtype == x.dtype && other.shape() == shape;
        let earlier = if b.dice.rng.bool() {
            b.earlier(suits)
        } else {
            None
        };
        shape[axis] = b.extent(shape[axis].least() + 2);
        parts.push(earlier.unwrap_or_else(|| b.leaf(x.dtype, &shape)));
    }
    b.dice.rng.shuffle(&mut parts);
    // After the shuffle, the first part need not be `x`.
    let joined = Value {
        unrounded: x.unrounded,
        ..Value::concat(b.graph, &Vec::from_iter(&parts), (axis, written))
    };
    b.fits(&joined.shape(), 3).then_some(joined)
}

impl<'g> Value<'g> {
    /// `tensor` has this value's elements, in the same order, in `shape`.
    fn reshaped(&self, tensor: Tensor<'g>, shape: &[Extent<'g>]) -> Self {
        self.moved(tensor, |x, run| Host {
            dims: sizes(shape, run),
            values: x.values.clone(),
        })
    }

    pub(super) fn reshape(&self, shape: &[Extent<'g>]) -> Self {
        self.reshaped(self.tensor.reshape(dims(shape)), shape)
    }

    pub(super) fn expand(&self, shape: &[Extent<'g>]) -> Self {
        self.moved(self.tensor.expand(dims(shape)), |x, run| {
            x.expand(&sizes(shape, run))
        })
    }

    pub(super) fn permute(&self, order: &[usize]) -> Self {
        let written: Vec<isize> = order.iter().map(|&axis| axis as isize).collect();
        self.moved(self.tensor.permute(written), |x, _| permuted(x, order))
    }

    pub(super) fn concat(graph: &'g Graph, parts: &[&Self], (axis, written): Axis) -> Self {
        let tensors: Vec<_> = parts.iter().map(|part| part.tensor).collect();
        parts[0].moved(graph.concat(&tensors, written), |x, run| {
            let parts: Vec<&Host> = parts.iter().map(|part| &part.host[run]).collect();
            let mut dims = x.dims.clone();
            dims[axis] = parts.iter().map(|part| part.dims[axis]).sum();
            let mut values = Vec::new();
            for outer in 0..dims[..axis].iter().product() {
                for part in &parts {
                    let len: usize = part.dims[axis..].iter().product();
                    values.extend(&part.values[outer * len..][..len]);
                }
            }
            Host { dims, values }
        })
    }

    pub(super) fn slice(
        &self,
        (axis, written): Axis,
        start: usize,
        end: Extent<'g>,
        step: usize,
    ) -> Self {
        let tensor = self.tensor.slice_step(written, start, end.dim, step);
        self.moved(tensor, |x, run| {
            let (mut sizes, mut steps) = (x.dims.clone(), strides(&x.dims));
            let first = start * steps[axis];
            sizes[axis] = (end.at[run] - start).div_ceil(step);
            steps[axis] *= step;
            x.view(&sizes, &steps, first)
        })
    }
}
