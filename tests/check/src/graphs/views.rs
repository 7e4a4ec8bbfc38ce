//! Operations that move elements, and random uses of them.

use xpu_codegen::{DataType, Graph, Tensor};

use super::{
    builder::{Axis, Builder, Extent, Host, TYPES, Value, dims, each_run, sizes},
    cell::Cell,
};
use crate::data::strides;

pub(super) fn permuted(x: &Host, order: &[usize]) -> Host {
    let pick = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
    x.view(&pick(&x.dims), &pick(&strides(&x.dims)), 0)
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
fn regroup<'g>(b: &mut Builder<'g>, shape: &[Extent<'g>]) -> Vec<Extent<'g>> {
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
    b.fits(&shape, 1).then(|| {
        x.moved(x.tensor.expand(dims(&shape)), |x, run| {
            x.expand(&sizes(&shape, run))
        })
    })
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
    let tensor = x.tensor.slice_step(written, start, size.dim - cut, step);
    Some(x.moved(tensor, |x, _| {
        let (mut sizes, mut steps) = (x.dims.clone(), strides(&x.dims));
        let first = start * steps[axis];
        sizes[axis] = (sizes[axis] - cut - start).div_ceil(step);
        steps[axis] *= step;
        x.view(&sizes, &steps, first)
    }))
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

pub(super) fn gather<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    const INDICES: [DataType; 3] = [DataType::I32, DataType::I64, DataType::U8];
    let x = b.operand(&TYPES, 1..=5);
    let (axis, written) = b.axis(x.rank())?;
    let from = x.shape();
    let earlier = if b.dice.one_in(3) {
        b.earlier(|value| INDICES.contains(&value.dtype))
    } else {
        None
    };
    let indices = earlier.unwrap_or_else(|| {
        let (dtype, rank) = (b.dice.pick(&INDICES), b.dice.rng.usize(..3));
        let shape: Vec<_> = (0..rank).map(|_| b.extent(9)).collect();
        let host = each_run(|run| {
            let size = from[axis].at[run] as i64;
            // The last would be in range if its high half were dropped.
            let outside = [-1, size, i64::MIN, i32::MAX.into(), 1 << 32];
            let mut index = || {
                if size == 0 || b.dice.one_in(6) {
                    b.dice.pick(&outside)
                } else {
                    b.dice.rng.i64(0..size)
                }
            };
            Host::from_fn(&sizes(&shape, run), |_| Cell::from(index()).cast(dtype))
        });
        b.leaf_of(dtype, &shape, host)
    });
    let shape = [&from[..axis], &indices.shape(), &from[axis + 1..]].concat();
    b.fits(&shape, 1)
        .then(|| x.gather((axis, written), &indices))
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

    pub(super) fn gather(&self, (axis, written): Axis, indices: &Self) -> Self {
        let from = self.shape();
        let shape = [&from[..axis], &indices.shape(), &from[axis + 1..]].concat();
        let zero = Cell::from(0).cast(self.dtype);
        self.moved(self.tensor.gather(written, indices.tensor), |table, run| {
            let (size, inner, indices) = (
                table.dims[axis],
                strides(&table.dims)[axis],
                &indices.host[run].values,
            );
            Host::from_fn(&sizes(&shape, run), |i| {
                let row = |index: i64| match usize::try_from(index) {
                    Ok(index) if index < size => {
                        table.values[(i / inner / indices.len() * size + index) * inner + i % inner]
                    }
                    _ => zero,
                };
                match indices[i / inner % indices.len()] {
                    Cell::Int(low, high) if high.abs_diff(low) < 8 => {
                        (low..=high).map(row).fold(row(low), Cell::hull)
                    }
                    _ => Cell::any(self.dtype),
                }
            })
        })
    }
}
