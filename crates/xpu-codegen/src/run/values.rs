//! The values of a plan's symbols in one run.

use crate::error::{Error, Result};
use crate::graph::MAX_ELEMENTS;
use crate::id::{IdVec, SymbolId};
use crate::plan::steps::Plan;
use crate::size::Size;
use crate::symbols::Symbol;

/// A value for every symbol, checked against the plan's requirements.
#[derive(Debug)]
pub(super) struct SymbolValues(pub IdVec<SymbolId, i64>);

impl SymbolValues {
    /// For setup steps, which use no symbol.
    pub(super) const NONE: Self = Self(IdVec::new());

    /// Takes the values of the named symbols, in their order.
    pub(super) fn new(plan: &Plan, named: &[usize]) -> Result<Self> {
        let (mut values, mut named, mut given) = (IdVec::new(), named.iter(), Vec::new());
        for symbol in &plan.symbols.list {
            let value = match symbol {
                Symbol::Named(name) => named.next().and_then(|&value| {
                    given.push(format!("{} = {value}", name.escape_debug()));
                    i64::try_from(value).ok()
                }),
                Symbol::Quotient { numerator, divisor } => numerator
                    .evaluate(|id| values[id])
                    .map(|n| n.div_euclid(*divisor)),
            };
            values.push(value.unwrap_or(i64::MAX));
        }
        let given = given.join(", ");
        let too_large = || {
            Error::too_large(format!(
                "with {given}, a size is past {MAX_ELEMENTS} elements"
            ))
        };
        if values.iter().any(|&value| value > MAX_ELEMENTS as i64) {
            return Err(too_large());
        }
        for requirement in &plan.requirements {
            if requirement
                .non_negative
                .evaluate(|id| values[id])
                .ok_or_else(too_large)?
                < 0
            {
                let error = Error::input(format!("with {given}, {}", requirement.message));
                return Err(error.at(requirement.operation, requirement.location));
            }
        }
        let values = Self(values);
        let fits = |count| values.of(count).is_ok_and(|count| count <= MAX_ELEMENTS);
        if plan.counts.iter().all(fits) {
            Ok(values)
        } else {
            Err(too_large())
        }
    }

    pub(super) fn of(&self, size: &Size) -> Result<usize> {
        let value = size
            .evaluate(|id| self.0[id])
            .and_then(|value| value.try_into().ok());
        value.ok_or_else(|| Error::too_large("a size overflows with these symbol values"))
    }

    pub(super) fn of_all(&self, sizes: &[Size]) -> Result<Vec<usize>> {
        sizes.iter().map(|size| self.of(size)).collect()
    }
}
