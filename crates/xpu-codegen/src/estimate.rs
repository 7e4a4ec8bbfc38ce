//! Guesses at symbolic sizes, for choices that affect memory and speed but never a result.

use crate::id::{IdVec, SymbolId};
use crate::size::Size;
use crate::symbols::{Symbol, Symbols};

/// What a named symbol is taken to be.
const TYPICAL_SYMBOL: i64 = 1024;
/// Past any device's memory, and low enough that a sum over a whole graph cannot overflow.
const LARGEST: i64 = 1 << 42;

pub(crate) struct Estimator(IdVec<SymbolId, i64>);

impl Estimator {
    pub(crate) fn new(symbols: &Symbols) -> Self {
        let mut estimator = Self(IdVec::new());
        for symbol in &symbols.list {
            let value = match symbol {
                Symbol::Named(_) => TYPICAL_SYMBOL,
                Symbol::Quotient { numerator, divisor } => estimator.of(numerator) as i64 / divisor,
            };
            estimator.0.push(value);
        }
        estimator
    }

    /// At least 1, although a size such as `512 - tokens` is negative for the typical value.
    pub(crate) fn of(&self, size: &Size) -> u64 {
        let value = size.evaluate(|id| self.0[id]).unwrap_or(LARGEST);
        value.clamp(1, LARGEST) as u64
    }
}
