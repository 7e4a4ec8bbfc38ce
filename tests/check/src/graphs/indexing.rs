//! Operations that read or write at given positions, and random uses of them.

use xpu_codegen::{Combine, DataType};

use super::{
    builder::{Axis, Builder, Extent, Host, INTEGERS, NUMBERS, TYPES, Value, each_run, sizes},
    cell::Cell,
    order::RunningSum,
    views::{lines_of, map_lines},
};

/// New indices of this shape into an axis of `size`. Some are outside it, and some are repeated.
pub(super) fn indices<'g>(
    b: &mut Builder<'g>,
    size: Extent<'g>,
    shape: &[Extent<'g>],
) -> Value<'g> {
    let dtype = b.dice.pick(INTEGERS);
    let host = each_run(|run| {
        let size = size.at[run] as i64;
        // The last would be in range if its high half were dropped.
        let outside = [-1, size, i64::MIN, i32::MAX.into(), 1 << 32];
        let mut index = 0;
        Host::from_fn(&sizes(shape, run), |_| {
            if size == 0 || b.dice.one_in(6) {
                return Cell::from(b.dice.pick(&outside)).cast(dtype);
            }
            if !b.dice.one_in(6) {
                index = b.dice.rng.i64(0..size);
            }
            Cell::from(index).cast(dtype)
        })
    });
    b.leaf_of(dtype, shape, host)
}

/// Earlier integers that `suit`, or new indices of any small shape.
fn any_indices<'g>(
    b: &mut Builder<'g>,
    size: Extent<'g>,
    suit: fn(&Value<'g>) -> bool,
) -> Value<'g> {
    let earlier = match b.dice.one_in(3) {
        true => b.earlier(|value| value.dtype.is_integer() && suit(value)),
        false => None,
    };
    earlier.unwrap_or_else(|| {
        let limit = if b.dice.one_in(6) { 300 } else { 9 };
        let shape: Vec<_> = match b.dice.rng.u32(..4) {
            0 => Vec::new(),
            1 => vec![b.extent(9), b.extent(9)],
            _ => vec![b.extent(limit)],
        };
        indices(b, size, &shape)
    })
}

/// The shape of what `indices` select along an axis.
fn region<'g>(x: &Value<'g>, axis: usize, indices: &Value<'g>) -> Vec<Extent<'g>> {
    let whole = x.shape();
    [&whole[..axis], &indices.shape(), &whole[axis + 1..]].concat()
}

/// What an index can find in a line.
fn look_up(line: &[Cell], index: Cell, dtype: DataType) -> Cell {
    let at = |index: i64| {
        let found = usize::try_from(index)
            .ok()
            .and_then(|index| line.get(index));
        found.copied().unwrap_or(Cell::from(0).cast(dtype))
    };
    match index {
        Cell::Int(low, high) if high.abs_diff(low) < 8 => {
            (low..=high).map(at).fold(at(low), Cell::hull)
        }
        _ => Cell::any(dtype),
    }
}

pub(super) fn gather<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=5);
    let axis = b.axis(x.rank())?;
    let indices = any_indices(b, x.shape()[axis.0], |_| true);
    (b.fits(&region(&x, axis.0, &indices), 1)).then(|| x.gather(axis, &indices))
}

pub(super) fn take_along_axis<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=6);
    let (axis, written) = b.axis(x.rank())?;
    let mut shape = x.shape();
    for (other, extent) in shape.iter_mut().enumerate() {
        if other == axis || *extent == 1.into() {
            *extent = b.extent(5);
        }
    }
    b.fits(&shape, 1).then_some(())?;
    let mut own = shape.clone();
    for other in (0..own.len()).filter(|&other| other != axis && shape[other] == x.shape()[other]) {
        if b.dice.one_in(4) {
            own[other] = 1.into();
        }
    }
    let indices = indices(b, x.shape()[axis], &own);
    let tensor = x.tensor.take_along_axis(written, indices.tensor);
    Some(x.moved(tensor, |table, run| {
        let wanted = indices.host[run].expand(&sizes(&shape, run));
        let mut whole = wanted.dims.clone();
        whole[axis] = table.dims[axis];
        let lines = lines_of(&table.expand(&whole), axis);
        map_lines(&wanted, axis, wanted.dims[axis], |line, indices| {
            let find = |&index: &Cell| look_up(&lines[line], index, x.dtype);
            indices.iter().map(find).collect()
        })
    }))
}

pub(super) fn pad<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=6);
    let (axis, written) = b.axis(x.rank())?;
    let (size, kind) = (x.shape()[axis], b.dice.rng.u32(..4));
    let most = match kind {
        0 => size.least().checked_sub(1)?.min(9),
        1 => size.least().checked_sub(1).map(|_| 9)?,
        _ => 9,
    };
    let [before, after] = [(); 2].map(|()| {
        let at = each_run(|_| b.dice.rng.usize(..=most));
        b.extent_at(at)
    });
    let wild = b.dice.one_in(4);
    let fill = b.number(x.dtype, true, wild);
    let tensor = match kind {
        0 => x.tensor.pad_reflect(written, before.dim, after.dim),
        1 => x.tensor.pad_edge(written, before.dim, after.dim),
        _ => x.tensor.pad(written, before.dim, after.dim, fill.operand()),
    };
    let padded = x.moved(tensor, |x, run| {
        let (first, last) = (before.at[run] as isize, size.at[run] as isize - 1);
        let length = before.at[run] + size.at[run] + after.at[run];
        map_lines(x, axis, length, |_, line| {
            let element = |at: isize| match kind {
                0 => line[(last - (last - at.abs()).abs()) as usize],
                1 => line[at.clamp(0, last) as usize],
                _ => *usize::try_from(at)
                    .ok()
                    .and_then(|at| line.get(at))
                    .unwrap_or(&fill),
            };
            (-first..length as isize - first).map(element).collect()
        })
    });
    b.fits(&padded.shape(), 3).then_some(padded)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Write {
    Scatter,
    Add,
    Slice,
}

/// Replaces or adds to a random part of `x`.
pub(super) fn write_into<'g>(b: &mut Builder<'g>, x: &Value<'g>, kind: Write) -> Option<Value<'g>> {
    let (axis, written) = b.axis(x.rank())?;
    let size = x.shape()[axis];
    if kind == Write::Slice {
        let is_part = |other: &Value<'g>| {
            let mut shape = other.shape();
            shape.get_mut(axis).is_some_and(|own| {
                let own = std::mem::replace(own, size);
                own.at.iter().zip(size.at).all(|(&own, size)| own <= size)
            }) && (other.dtype, shape) == (x.dtype, x.shape())
        };
        let values = match b.dice.rng.u32(..4) {
            0 => b.earlier(is_part)?,
            // A part of the tensor itself, which must be read before it is overwritten.
            1 => {
                let [start, end] = [(); 2].map(|()| b.dice.rng.usize(..=size.least()));
                x.slice((axis, written), start.min(end), start.max(end).into(), 1)
            }
            _ => {
                let mut shape = x.shape();
                let at = each_run(|_| b.dice.size(size.least()).min(size.least()));
                shape[axis] = b.extent_at(at);
                b.leaf(x.dtype, &shape)
            }
        };
        let room = each_run(|run| size.at[run] - values.shape()[axis].at[run]);
        let at = each_run(|_| {
            b.dice
                .rng
                .usize(..=room.into_iter().fold(usize::MAX, usize::min))
        });
        return Some(x.with_slice((axis, written), b.extent_at(at), &values));
    }
    let indices = any_indices(b, size, Value::is_certain);
    let region = region(x, axis, &indices);
    b.fits(&region, 2).then_some(())?;
    let values = match b.dice.one_in(5) {
        true => x.gather((axis, written), &self::indices(b, size, &indices.shape())),
        false => b.within(x.dtype, &region),
    };
    let adds = kind == Write::Add && x.dtype != DataType::Bool;
    Some(x.scatter((axis, written), &indices, &values, adds))
}

pub(super) fn scatter<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=5);
    write_into(b, &x, Write::Scatter)
}

pub(super) fn scatter_add<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(NUMBERS, 1..=5);
    write_into(b, &x, Write::Add)
}

pub(super) fn with_slice<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=5);
    write_into(b, &x, Write::Slice)
}

impl<'g> Value<'g> {
    pub(super) fn gather(&self, (axis, written): Axis, indices: &Self) -> Self {
        let shape = region(self, axis, indices);
        self.moved(self.tensor.gather(written, indices.tensor), |table, run| {
            let indices = &indices.host[run].values;
            let found = map_lines(table, axis, indices.len(), |_, line| {
                let find = |&index: &Cell| look_up(line, index, self.dtype);
                indices.iter().map(find).collect()
            });
            Host {
                dims: sizes(&shape, run),
                values: found.values,
            }
        })
    }

    pub(super) fn with_slice(
        &self,
        (axis, written): Axis,
        start: Extent<'g>,
        values: &Self,
    ) -> Self {
        let tensor = self.tensor.with_slice(written, start.dim, values.tensor);
        self.moved(tensor, |whole, run| {
            let parts = lines_of(&values.host[run], axis);
            map_lines(whole, axis, whole.dims[axis], |number, line| {
                let (mut line, part) = (line.to_vec(), &parts[number]);
                line[start.at[run]..][..part.len()].copy_from_slice(part);
                line
            })
        })
    }

    /// `scatter`, which with `adds` combines by adding. The indices must be certain.
    pub(super) fn scatter(
        &self,
        (axis, written): Axis,
        indices: &Self,
        values: &Self,
        adds: bool,
    ) -> Self {
        let tensor = match adds {
            true => self
                .tensor
                .scatter_with(written, indices.tensor, values.tensor, Combine::Add),
            false => self.tensor.scatter(written, indices.tensor, values.tensor),
        };
        let region = region(self, axis, indices);
        self.moved(tensor, |whole, run| {
            let indices = &indices.host[run].values;
            let mut values = values.host[run].expand(&sizes(&region, run));
            values.dims.clone_from(&whole.dims);
            values.dims[axis] = indices.len();
            let values = lines_of(&values, axis);
            map_lines(whole, axis, whole.dims[axis], |number, line| {
                let mut arriving = vec![Vec::new(); line.len()];
                for (index, &value) in indices.iter().zip(&values[number]) {
                    let index = usize::try_from(index.whole().expect("a certain index"));
                    if let Some(terms) = index.ok().and_then(|index| arriving.get_mut(index)) {
                        terms.push(value);
                    }
                }
                let outcome = |(&old, terms): (&Cell, Vec<Cell>)| match terms.last() {
                    None => old,
                    Some(_) if adds => added(old, &terms, self.dtype),
                    Some(&last) => last,
                };
                line.iter().zip(arriving).map(outcome).collect()
            })
        })
    }
}

fn added(old: Cell, terms: &[Cell], dtype: DataType) -> Cell {
    let mut sum = RunningSum::new(dtype);
    terms.iter().for_each(|&term| sum.add(term));
    if dtype.is_float() {
        return Cell::Float(old.span().plus(sum.total().span())).cast(dtype);
    }
    sum.add(old);
    sum.total()
}
