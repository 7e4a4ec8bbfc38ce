//! Reductions, softmaxes and norms, and random uses of them.

use xpu_codegen::DataType;

use super::{
    builder::{Axis, Builder, FLOATS, Host, TYPES, Value},
    cell::{Cell, limits, wrap},
    span::{Span, TINY, ULP},
    views::permuted,
};

/// Reduces `axes` of `x` with `f`, keeping them at size 1.
fn reduce(x: &Host, axes: &[usize], f: impl Fn(&[Cell]) -> Cell) -> Host {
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

/// Replaces each row along `axis` with what `f` makes of it.
fn map_rows(x: &Host, axis: usize, f: impl Fn(&[Span]) -> Vec<Span>) -> Host {
    let mut order: Vec<usize> = (0..x.dims.len()).collect();
    order.swap(axis, x.dims.len() - 1);
    let rows = permuted(x, &order).map(Cell::span);
    let values = rows
        .values
        .chunks(x.dims[axis].max(1))
        .flat_map(f)
        .map(Cell::Float)
        .collect();
    permuted(
        &Host {
            dims: rows.dims,
            values,
        },
        &order,
    )
}

fn sum(row: &[Cell], dtype: DataType) -> Cell {
    if dtype.is_float() {
        return Cell::Float(Span::sum(row.iter().map(|cell| cell.span())));
    }
    let add = |total: i64, cell: &Cell| match *cell {
        Cell::Int(low, high) if low == high => Some(total.wrapping_add(low)),
        _ => None,
    };
    row.iter()
        .try_fold(0, add)
        .map_or(Cell::any(dtype), |total| wrap(total, dtype).into())
}

pub(super) fn mean(terms: impl IntoIterator<Item = Span>, count: usize) -> Span {
    Span::sum(terms).over((count as f64).into())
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
    Mean,
    Min,
    Max,
}

pub(super) fn reduction<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (op, types) = b.dice.pick(&[
        (Reduction::Sum, &TYPES[..7]),
        (Reduction::Sum, &TYPES[..7]),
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
fn winner(row: &[Cell], largest: bool) -> Cell {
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

pub(super) fn softmax_row(row: &[Span], log: bool) -> Vec<Span> {
    let max = extreme(row.iter().map(|&x| Cell::Float(x)), DataType::F32, true).span();
    // An online softmax subtracts the maximum in steps, and rounds each.
    let below = |x: &Span| x.minus(max).monotonic(|d| d.min(0.0)).widen(2.0 * ULP, 0.0);
    let exp = |x: &Span| below(x).call(f64::exp, 8.0);
    // The largest element adds 1.
    let total = Span::sum(row.iter().map(exp)).monotonic(|total| total.max(1.0 - 8.0 * ULP));
    let element = |x| match log {
        true => below(x).minus(total.call(f64::ln, 3.0)),
        false => exp(x).over(total).widen(ULP, TINY),
    };
    row.iter().map(element).collect()
}

pub(super) fn softmax<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&FLOATS, 1..=6);
    let ((axis, written), log) = (b.axis(x.rank())?, b.dice.one_in(3));
    let tensor = if log {
        x.tensor.log_softmax(written)
    } else {
        x.tensor.softmax(written)
    };
    Some(Value::new(tensor, x.dtype, false, |run| {
        map_rows(&x.host[run], axis, |row| softmax_row(row, log))
    }))
}

pub(super) fn norm<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&FLOATS, 1..=6);
    let [scale, shift] = [(); 2].map(|()| b.within(x.dtype, &x.shape()));
    let (centred, epsilon) = (b.dice.rng.bool(), b.dice.pick(&[1e-5f32, 0.25]));
    Some(x.norm(&scale, centred.then_some(&shift), epsilon))
}

impl Value<'_> {
    /// With `keep`, the reduced axes stay, at size 1.
    pub(super) fn reduce(&self, op: Reduction, axes: &[usize], keep: bool) -> Self {
        let written: Vec<isize> = axes.iter().rev().map(|&axis| axis as isize).collect();
        let tensor = match (op, keep) {
            (Reduction::Sum, false) => self.tensor.sum(written),
            (Reduction::Sum, true) => self.tensor.sum_keepdim(written),
            (Reduction::Mean, false) => self.tensor.mean(written),
            (Reduction::Mean, true) => self.tensor.mean_keepdim(written),
            (Reduction::Min, false) => self.tensor.min(written),
            (Reduction::Min, true) => self.tensor.min_keepdim(written),
            (Reduction::Max, false) => self.tensor.max(written),
            (Reduction::Max, true) => self.tensor.max_keepdim(written),
        };
        let f = |row: &[Cell]| match op {
            Reduction::Sum => sum(row, self.dtype),
            Reduction::Mean => Cell::Float(mean(row.iter().map(|cell| cell.span()), row.len())),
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

    /// A layer norm or, without `shift`, an RMS norm.
    pub(super) fn norm(&self, scale: &Self, shift: Option<&Self>, epsilon: f32) -> Self {
        let tensor = match shift {
            Some(shift) => self.tensor.layer_norm(scale.tensor, shift.tensor, epsilon),
            None => self.tensor.rms_norm(scale.tensor, epsilon),
        };
        let normalise = |row: &[Span]| {
            let centre = if shift.is_some() {
                mean(row.iter().copied(), row.len())
            } else {
                0.0.into()
            };
            let squares = row
                .iter()
                .map(|x| x.minus(centre).map(|d| (d * d).into()).single());
            let variance = mean(squares, row.len()).monotonic(|variance| variance.max(0.0));
            let factor = variance
                .plus(f64::from(epsilon).into())
                .call(|v| 1.0 / v.sqrt(), 4.0);
            row.iter().map(|x| x.minus(centre).times(factor)).collect()
        };
        Self::new(tensor, self.dtype, false, |run| {
            let y = map_rows(&self.host[run], self.rank() - 1, normalise);
            let y = y.zip(&scale.host[run].expand(&y.dims), |y, scale| {
                Cell::Float(y.span().times(scale.span()))
            });
            match shift {
                Some(shift) => y.zip(&shift.host[run].expand(&y.dims), |y, shift| {
                    Cell::Float(y.span().plus(shift.span()))
                }),
                None => y,
            }
        })
    }
}
