//! Sorts and running sums, and random uses of them.

use xpu_codegen::DataType;

use super::{
    builder::{Builder, Extent, Host, NUMBERS, TYPES, Value},
    cell::{Cell, wrap},
    span::{Adder, Span, cumsum_error},
    views::map_lines,
};

/// The least and the greatest place that an element can have in ascending order.
fn grades(cell: Cell) -> [i128; 2] {
    const NAN: i128 = 1 << 64;
    let (low, high) = cell
        .order()
        .map_or((NAN, NAN), |(a, b)| (a.into(), b.into()));
    [low, if cell.can_be_nan() { NAN } else { high }]
}

/// For each element, the earliest and the latest key that it can be sorted by.
fn keys(line: &[Cell], descending: bool) -> Vec<[(i128, usize); 2]> {
    let of = |(position, &cell): (usize, &Cell)| {
        let [low, high] = grades(cell);
        if descending {
            [-high, -low]
        } else {
            [low, high]
        }
        .map(|grade| (grade, position))
    };
    line.iter().enumerate().map(of).collect()
}

fn sorted_ends(keys: &[[(i128, usize); 2]]) -> [Vec<(i128, usize)>; 2] {
    [0, 1].map(|end| {
        let mut sorted: Vec<_> = keys.iter().map(|key| key[end]).collect();
        sorted.sort_unstable();
        sorted
    })
}

/// The positions that can come to each place.
fn positions(line: &[Cell], descending: bool) -> Vec<Cell> {
    let keys = keys(line, descending);
    let [earliest, latest] = sorted_ends(&keys);
    let mut found: Vec<Option<Cell>> = vec![None; line.len()];
    let mut work = 0;
    for (position, key) in (0..).zip(&keys) {
        let surely_before = latest.partition_point(|other| *other < key[0]);
        let perhaps_up_to = earliest.partition_point(|other| *other <= key[1]);
        work += perhaps_up_to - surely_before;
        if work > 100 * line.len() {
            return vec![Cell::Int(0, line.len() as i64 - 1); line.len()];
        }
        for place in &mut found[surely_before..perhaps_up_to] {
            *place = Some(place.map_or(position.into(), |others| others.hull(position.into())));
        }
    }
    found.into_iter().flatten().collect()
}

/// The element at a place lies between the one that would be there if all were as early as they
/// can be, and the one if all were as late.
fn sorted(line: &[Cell], descending: bool) -> Vec<Cell> {
    let ends = sorted_ends(&keys(line, descending));
    let is_certain = ends[0] == ends[1];
    let [lows, highs] = if descending {
        [&ends[1], &ends[0]]
    } else {
        [&ends[0], &ends[1]]
    };
    let between = |(low, high): (&(i128, usize), &(i128, usize))| match (line[low.1], line[high.1])
    {
        (only, _) if is_certain => only,
        (Cell::Int(low, _), Cell::Int(_, high)) => Cell::Int(low, high),
        (low, _) if low.span().is_nan() => low,
        (low, high) => {
            let Span { high, nan, .. } = high.span();
            let (low, high) = (low.span().low, if nan { f64::INFINITY } else { high });
            Cell::Float(Span { low, high, nan }.either_zero())
        }
    };
    lows.iter().zip(highs).map(between).collect()
}

pub(super) fn sort<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    order(b, false)
}

pub(super) fn top_k<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    order(b, true)
}

fn order<'g>(b: &mut Builder<'g>, descending: bool) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 1..=6);
    let (axis, written) = b.axis(x.rank())?;
    let size = x.shape()[axis];
    let kept: Extent<'g> = match descending && !b.dice.one_in(4) {
        true => {
            let at = size.at.map(|_| b.dice.size(size.least()).min(size.least()));
            b.extent_at(at)
        }
        false => size,
    };
    let (values, order) = match descending {
        true => x.tensor.top_k(written, kept.dim),
        false => (x.tensor.sort(written), x.tensor.argsort(written)),
    };
    let first = |run: usize, of_line: fn(&[Cell], bool) -> Vec<Cell>| -> Host {
        map_lines(&x.host[run], axis, kept.at[run], |_, line| {
            of_line(line, descending)
        })
    };
    let values = x.moved(values, |_, run| first(run, sorted));
    let order = Value::new(order, DataType::I64, false, |run| first(run, positions));
    let (result, other) = if b.dice.rng.bool() {
        (values, order)
    } else {
        (order, values)
    };
    if b.dice.rng.bool() {
        b.keep(other);
    }
    Some(result)
}

/// Adds terms one by one, as `cumsum` is documented to.
#[derive(Clone)]
pub(super) enum RunningSum {
    Float(Adder),
    /// `None` once a term was uncertain.
    Int(Option<i64>, DataType),
}

impl RunningSum {
    pub(super) fn new(dtype: DataType) -> Self {
        match dtype.is_float() {
            true => Self::Float(Adder::new()),
            false => Self::Int(Some(0), dtype),
        }
    }

    pub(super) fn add(&mut self, term: Cell) {
        match self {
            Self::Float(adder) => adder.add(term.span()),
            Self::Int(sum, _) => *sum = sum.zip(term.whole()).map(|(a, b)| a.wrapping_add(b)),
        }
    }

    pub(super) fn total(&self) -> Cell {
        match *self {
            Self::Float(ref adder) => Cell::Float(adder.total(1.0, cumsum_error)),
            Self::Int(sum, dtype) => sum.map_or(Cell::any(dtype), |sum| wrap(sum, dtype).into()),
        }
    }
}

pub(super) fn cumsum<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(NUMBERS, 1..=6);
    let (axis, written) = b.axis(x.rank())?;
    let sums = |_, line: &[Cell]| {
        let mut sum = RunningSum::new(x.dtype);
        let add = |&term: &Cell| {
            sum.add(term);
            sum.total()
        };
        line.iter().map(add).collect()
    };
    Some(Value::new(
        x.tensor.cumsum(written),
        x.dtype,
        false,
        |run| map_lines(&x.host[run], axis, x.host[run].dims[axis], sums),
    ))
}
