//! Reductions, and random uses of them.

use xpu_codegen::DataType;

use super::{
    builder::{Axis, Builder, FLOATS, Host, NUMBERS, TYPES, Value},
    cell::{Cell, limits, wrap},
    span::{HUGE, ROUNDING, Span, TINY},
    views::permuted,
};

/// Reduces `axes` of `x` with `f`, keeping them at size 1.
pub(super) fn reduce(x: &Host, axes: &[usize], f: impl Fn(&[Cell]) -> Cell) -> Host {
    let kept = (0..x.dims.len()).filter(|axis| !axes.contains(axis));
    let rows = permuted(x, &kept.chain(axes.iter().copied()).collect::<Vec<_>>());
    let len: usize = axes.iter().map(|&axis| x.dims[axis]).product();
    let mut dims = x.dims.clone();
    axes.iter().for_each(|&axis| dims[axis] = 1);
    Host::from_fn(&dims, |row| f(&rows.values[row * len..][..len]))
}

fn without(mut x: Host, axes: &[usize]) -> Host {
    x.dims = (0..x.dims.len())
        .filter(|axis| !axes.contains(axis))
        .map(|axis| x.dims[axis])
        .collect();
    x
}

fn sum(row: &[Cell], dtype: DataType) -> Cell {
    if dtype.is_float() {
        return Cell::Float(Span::sum(row.iter().map(|cell| cell.span()), 1));
    }
    let add = |total: i64, cell: &Cell| match *cell {
        Cell::Int(low, high) if low == high => Some(total.wrapping_add(low)),
        _ => None,
    };
    row.iter()
        .try_fold(0, add)
        .map_or(Cell::any(dtype), |total| wrap(total, dtype).into())
}

fn product(row: &[Cell], dtype: DataType) -> Cell {
    if !dtype.is_float() {
        let multiply = |total: i64, cell: &Cell| Some(total.wrapping_mul(cell.whole()?));
        let total = row.iter().try_fold(1, multiply);
        return total.map_or(Cell::any(dtype), |total| wrap(total, dtype).into());
    }
    // In some order, the large factors all come first, and in another the small ones.
    let (mut exact, mut largest, mut smallest) = (Span::from(1.0), 1.0, 1.0);
    for factor in row.iter().map(|cell| cell.span()) {
        if factor.is_nan() {
            return Cell::Float(Span::NAN);
        }
        exact = exact.product(factor);
        largest *= factor.magnitude().max(1.0);
        if factor.magnitude() > 0.0 {
            let is_across_zero = factor.low < 0.0 && 0.0 < factor.high;
            let least = factor.low.abs().min(factor.high.abs());
            smallest *= if is_across_zero { 0.0 } else { least.min(1.0) };
        }
    }
    Cell::Float(match largest < HUGE / 2.0 && smallest > 2.0 * TINY {
        true => exact.widen(row.len() as f64 * ROUNDING, 0.0).single(),
        false => Span::ANY,
    })
}

pub(super) fn mean(sum: Span, count: usize) -> Span {
    sum.over(Cell::from(count as i64).span())
}

pub(super) fn extreme(row: impl IntoIterator<Item = Cell>, dtype: DataType, largest: bool) -> Cell {
    let (min, max) = limits(dtype);
    let start = match dtype.is_float() {
        true => Cell::from(if largest {
            f32::NEG_INFINITY
        } else {
            f32::INFINITY
        }),
        false => Cell::from(if largest { min } else { max }),
    };
    row.into_iter()
        .fold(start, |best, cell| best.extreme(cell, largest))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reduction {
    Sum,
    Product,
    Mean,
    Min,
    Max,
}

pub(super) fn reduction<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (op, types) = b.dice.pick(&[
        (Reduction::Sum, NUMBERS),
        (Reduction::Sum, NUMBERS),
        (Reduction::Product, NUMBERS),
        (Reduction::Mean, &FLOATS),
        (Reduction::Min, &TYPES),
        (Reduction::Max, &TYPES),
    ]);
    let x = b.operand(types, 1..=6);
    let mut axes: Vec<usize> = (0..x.rank()).filter(|_| b.dice.one_in(3)).collect();
    if axes.is_empty() && !b.dice.one_in(20) {
        axes.push(b.axis(x.rank())?.0);
    }
    Some(x.reduce(op, &axes, b.dice.rng.bool()))
}

/// The first and the last position that can win.
pub(super) fn winner(row: &[Cell], largest: bool) -> Cell {
    let flip = |(low, high): (i64, i64)| if largest { (low, high) } else { (!high, !low) };
    let orders: Vec<_> = row
        .iter()
        .map_while(|cell| cell.order().map(flip))
        .collect();
    let has_nan = orders.len() < row.len();
    let floor = orders.iter().map(|order| order.0).max().unwrap_or(0);
    let leader = orders
        .iter()
        .position(|order| order.0 == floor)
        .unwrap_or(0);
    let can_lead = |i: usize| orders[i].1 > floor || (orders[i].1 == floor && i <= leader);
    let candidates = (0..row.len().min(orders.len() + 1))
        .filter(|&i| row[i].can_be_nan() || (!has_nan && can_lead(i)));
    candidates
        .map(|i| Cell::from(i as i64))
        .reduce(Cell::hull)
        .expect("some element wins")
}

pub(super) fn position<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=6);
    let axis = b
        .axis(x.rank())
        .filter(|axis| x.shape()[axis.0].least() > 0)?;
    Some(x.position(axis, b.dice.rng.bool()))
}

impl Value<'_> {
    /// With `keep`, the reduced axes stay, at size 1.
    pub(super) fn reduce(&self, op: Reduction, axes: &[usize], keep: bool) -> Self {
        let written: Vec<isize> = axes.iter().rev().map(|&axis| axis as isize).collect();
        let tensor = match (op, keep) {
            (Reduction::Sum, false) => self.tensor.sum(written),
            (Reduction::Sum, true) => self.tensor.sum_keepdim(written),
            (Reduction::Product, false) => self.tensor.prod(written),
            (Reduction::Product, true) => self.tensor.prod_keepdim(written),
            (Reduction::Mean, false) => self.tensor.mean(written),
            (Reduction::Mean, true) => self.tensor.mean_keepdim(written),
            (Reduction::Min, false) => self.tensor.min(written),
            (Reduction::Min, true) => self.tensor.min_keepdim(written),
            (Reduction::Max, false) => self.tensor.max(written),
            (Reduction::Max, true) => self.tensor.max_keepdim(written),
        };
        let f = |row: &[Cell]| match op {
            Reduction::Sum => sum(row, self.dtype),
            Reduction::Product => product(row, self.dtype),
            Reduction::Mean => Cell::Float(mean(sum(row, self.dtype).span(), row.len())),
            Reduction::Min | Reduction::Max => {
                extreme(row.iter().copied(), self.dtype, op == Reduction::Max)
            }
        };
        // Over axes of size 1 a reduction does nothing, so an epilogue can pass through it.
        Self::new(tensor, self.dtype, self.unrounded, |run| {
            without(
                reduce(&self.host[run], axes, f),
                if keep { &[] } else { axes },
            )
        })
    }

    /// The position of the largest or the smallest element along an axis.
    pub(super) fn position(&self, (axis, written): Axis, largest: bool) -> Self {
        let tensor = if largest {
            self.tensor.argmax(written)
        } else {
            self.tensor.argmin(written)
        };
        Self::new(tensor, DataType::I64, false, |run| {
            let winners = reduce(&self.host[run], &[axis], |row| winner(row, largest));
            without(winners, &[axis])
        })
    }
}
