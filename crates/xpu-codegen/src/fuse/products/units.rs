//! Works out which columns of its products each element of an epilogue needs.

use crate::fuse::body::Body;
use crate::fuse::product_launch::{Column, Units};
use crate::id::{BufferId, ValueId};
use crate::index::{Atom, Extents, Index, Var};
use crate::size::Size;

const MAX_COLUMNS: usize = 4;

/// A load of a product: its value, and the column that it takes in row 0.
type Load = (ValueId, Column);

impl Units {
    /// `products` are the buffers of `body` that hold products of `rows` rows, each with its number
    /// of columns. `None` unless each row of the body reads only the same row of those.
    pub(super) fn of(body: &Body, rows: usize, products: &[(BufferId, usize)]) -> Option<Self> {
        let extents = within_a_row(body, rows)?;
        let mut loads: Vec<Load> = Vec::new();
        for (id, buffer, index, bound) in body.loads() {
            let Some(weights) = products.iter().position(|(own, _)| *own == buffer) else {
                continue;
            };
            let is_plain = bound.is_none() && body.values[id].expr.operands().is_empty();
            if !is_plain || !keeps_to_its_row(index, body, &extents, products[weights].1) {
                return None;
            }
            let index = index.clone();
            loads.push((id, Column { weights, index }));
        }
        let halves = (body.outer.iter()).filter(|&&var| extents[var].is_multiple_of(2));
        let choices = [None].into_iter().chain(halves.copied().map(Some));
        choices
            .map(|halved| Self::cut(extents.clone(), halved, &loads))
            .filter(|units| {
                units.columns.len().is_power_of_two() && units.columns.len() <= MAX_COLUMNS
            })
            .min_by_key(|units| units.count() * units.columns.len())
    }

    fn cut(mut extents: Extents, halved: Option<Var>, loads: &[Load]) -> Self {
        if let Some(var) = halved {
            extents[var] = extents[var].div_rem(2).0;
        }
        let (mut columns, mut found) = (Vec::new(), Vec::new());
        for (value, load) in loads {
            let mut positions = [None; 2];
            for (half, position) in positions
                .iter_mut()
                .enumerate()
                .take(1 + usize::from(halved.is_some()))
            {
                let shift = halved.map(|var| (var, &extents[var] * &half.into()));
                let Some(index) = simplified(&load.index, shift.as_ref(), &extents) else {
                    continue;
                };
                let column = Column { index, ..*load };
                *position = columns.iter().position(|own| *own == column).or_else(|| {
                    columns.push(column);
                    Some(columns.len() - 1)
                });
            }
            found.push((*value, positions));
        }
        Self {
            extents,
            halved,
            columns,
            loads: found,
        }
    }
}

/// The range of each variable within one row, if the slowest ones count the rows.
fn within_a_row(body: &Body, mut rows: usize) -> Option<Extents> {
    let mut extents = body.extents.clone();
    for &var in &body.outer {
        let extent = extents[var].as_fixed().filter(|&extent| extent > 0)? as usize;
        let taken = rows.min(extent);
        if !extent.is_multiple_of(taken) || !rows.is_multiple_of(taken) {
            return None;
        }
        (extents[var], rows) = ((extent / taken).into(), rows / taken);
    }
    (rows == 1 && body.inner.is_empty()).then_some(extents)
}

/// Whether the index is `row * columns`, plus a column that is the same in every row.
fn keeps_to_its_row(index: &Index, body: &Body, extents: &Extents, columns: usize) -> bool {
    let (mut step, mut keeps) = (Size::from(columns), true);
    for &var in body
        .outer
        .iter()
        .rev()
        .filter(|&&var| extents[var] != body.extents[var])
    {
        let is_nested = |(atom, _): &(Atom, Size)| {
            *atom != Atom::Var(var) && Index::from(atom.clone()).vars().contains(var)
        };
        keeps &= &index.stride(var) * &extents[var] == step && !index.terms.iter().any(is_nested);
        step = &step * &body.extents[var].divide(&extents[var]).unwrap_or_default();
    }
    keeps && index.is_within(&columns.into(), extents) == Some(true)
}

/// The index with `shift` added to one variable, and without what these extents make needless.
/// `None` if it lies in a part of a concatenation that is then never chosen.
fn simplified(index: &Index, shift: Option<&(Var, Size)>, extents: &Extents) -> Option<Index> {
    let mut sum = Index::from(index.offset.clone());
    for (atom, coefficient) in &index.terms {
        let inner = |index| simplified(index, shift, extents);
        let term = match atom {
            Atom::Var(var) => {
                let mut term = if extents[*var].is(1) {
                    Index::default()
                } else {
                    atom.clone().into()
                };
                term.offset = shift
                    .filter(|(own, _)| own == var)
                    .map_or(Size::ZERO, |(_, by)| by.clone());
                term
            }
            Atom::Within(index, size) => {
                let index = inner(index)?;
                match index.is_within(size, extents) {
                    Some(true) => index,
                    Some(false) => return None,
                    None => Atom::Within(index.into(), size.clone()).into(),
                }
            }
            Atom::Div(index, size) => Atom::Div(inner(index)?.into(), size.clone()).into(),
            Atom::Mod(index, size) => Atom::Mod(inner(index)?.into(), size.clone()).into(),
            Atom::Data { .. } => atom.clone().into(),
        };
        sum.add_scaled(&term, coefficient);
    }
    Some(sum)
}
