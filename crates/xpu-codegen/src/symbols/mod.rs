//! A graph's symbols, and the conditions that their values must meet.

mod quotient;
mod show;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::panic::Location;

use crate::id::{IdVec, SymbolId};
use crate::size::Size;

/// A variable of the polynomials that sizes are. Its value is never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Symbol {
    /// Given by the caller of each run.
    Named(String),
    /// `numerator / divisor` rounded down. The numerator uses earlier symbols only, and its
    /// coefficients are in `0..divisor`.
    Quotient { numerator: Size, divisor: i64 },
}

/// A condition that only a run's symbol values can decide: `tokens <= 512` is kept as the size
/// `512 - tokens`, which must not be negative.
#[derive(Clone, Debug)]
pub(crate) struct Requirement {
    pub non_negative: Size,
    /// The error if it is negative.
    pub message: String,
    /// The user's call that needs the condition, and its line.
    pub operation: &'static str,
    pub location: &'static Location<'static>,
}

/// There may be any number, since a kernel is given only what it uses.
#[derive(Clone, Debug, Default)]
pub(crate) struct Symbols {
    pub list: IdVec<SymbolId, Symbol>,
    /// The size of everything that was asked for. That is its entry in `list`, unless it is a
    /// quotient that earlier ones determine.
    known: HashMap<Symbol, Size>,
}

impl Symbols {
    /// The symbol of this name, which is added unless it is there.
    pub(crate) fn named(&mut self, name: &str) -> Size {
        self.intern(Symbol::Named(name.into()))
    }

    fn intern(&mut self, symbol: Symbol) -> Size {
        let add = |symbol: &Symbol| Size::symbol(self.list.push(symbol.clone()));
        self.known.entry(symbol).or_insert_with_key(add).clone()
    }

    /// The symbols that a run gives.
    pub(crate) fn names(&self) -> impl Iterator<Item = (SymbolId, &str)> {
        self.list.entries().filter_map(|(id, symbol)| match symbol {
            Symbol::Named(name) => Some((id, name.as_str())),
            Symbol::Quotient { .. } => None,
        })
    }

    /// For each symbol, whether `size` depends on it, directly or through a quotient.
    pub(crate) fn used_by(&self, size: &Size) -> IdVec<SymbolId, bool> {
        let mut used = self.list.map(|_| false);
        size.symbols().for_each(|id| used[id] = true);
        for (id, symbol) in self.list.entries().rev() {
            if let (true, Symbol::Quotient { numerator, .. }) = (used[id], symbol) {
                numerator.symbols().for_each(|id| used[id] = true);
            }
        }
        used
    }
}
