//! A graph's symbols, and the conditions that their values must meet.

use std::panic::Location;

use crate::error::{Error, Result};
use crate::id::{IdVec, SymbolId};
use crate::size::Size;

/// Each symbol may become a kernel argument. With a kernel's buffers, these fit the 1,024 bytes of
/// arguments that every device takes.
pub(crate) const MAX_SYMBOLS: usize = 48;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Symbol {
    /// Given by the caller of each run.
    Named(String),
    /// `numerator / divisor` rounded down, where the numerator uses earlier symbols only.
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

#[derive(Clone, Debug, Default)]
pub(crate) struct Symbols {
    pub list: IdVec<SymbolId, Symbol>,
}

impl Symbols {
    /// The symbol as a size. It is added to the list unless it is there.
    pub(crate) fn intern(&mut self, symbol: Symbol) -> Result<Size> {
        if self.list.len() == MAX_SYMBOLS && self.list.find(&symbol).is_none() {
            return Err(Error::too_large(format!(
                "a graph has at most {MAX_SYMBOLS} symbols, counting inexact quotients of them"
            )));
        }
        Ok(Size::symbol(self.list.intern(symbol)))
    }

    /// `numerator / divisor` rounded down, for a numerator that is not negative. `(2*n + 1) / 2` is
    /// `n`; `n / 2` is no polynomial, and becomes a symbol that each run works out.
    pub(crate) fn quotient(&mut self, numerator: &Size, divisor: i64) -> Result<Size> {
        let constant = numerator.terms().find(|term| term.symbols.is_empty());
        let rest = constant.map_or(0, |term| term.coefficient.rem_euclid(divisor));
        match (numerator - &Size::fixed(rest)).divide(&Size::fixed(divisor)) {
            Some(exact) => Ok(exact),
            None => self.intern(Symbol::Quotient {
                numerator: numerator.clone(),
                divisor,
            }),
        }
    }

    /// A size as the user would write it.
    pub(crate) fn show(&self, size: &Size) -> String {
        size.render(|id| match &self.list[id] {
            Symbol::Named(name) => name.escape_debug().to_string(),
            // Spelling out quotients of quotients could take exponential space.
            Symbol::Quotient { numerator, .. }
                if numerator.symbols().any(|id| !self.is_named(id)) =>
            {
                format!("s{id}")
            }
            Symbol::Quotient { numerator, divisor } => {
                format!("(({})/{divisor})", self.show(numerator))
            }
        })
    }

    fn is_named(&self, id: SymbolId) -> bool {
        matches!(self.list[id], Symbol::Named(_))
    }

    pub(crate) fn show_shape(&self, shape: &[Size]) -> String {
        let sizes: Vec<String> = shape.iter().map(|size| self.show(size)).collect();
        format!("[{}]", sizes.join(", "))
    }
}
