//! The values of a plan's symbols in one run.

use super::steps::Plan;
use crate::error::{Error, Result, shorten};
use crate::graph::MAX_ELEMENTS;
use crate::id::{IdVec, SymbolId};
use crate::size::Size;
use crate::symbols::Symbol;

/// The most symbols whose values a message lists.
const MAX_LISTED: usize = 8;

/// A value for every symbol, checked against the plan's requirements.
#[derive(Debug)]
pub(crate) struct SymbolValues(pub IdVec<SymbolId, i64>);

impl SymbolValues {
    /// For setup steps, which use no symbol.
    pub(crate) const NONE: Self = Self(IdVec::new());

    /// Takes the values of the named symbols, in their order.
    pub(crate) fn new(plan: &Plan, named: &[usize]) -> Result<Self> {
        let too_large = |size: &Size| {
            let given = describe(plan, named, size);
            Error::too_large(format!(
                "with {given}, a size is past {MAX_ELEMENTS} elements"
            ))
        };
        let (mut values, mut given) = (IdVec::new(), named.iter());
        for (id, symbol) in plan.symbols.list.entries() {
            let value = match symbol {
                Symbol::Named(_) => given.next().and_then(|&value| value.try_into().ok()),
                Symbol::Quotient { numerator, divisor } => numerator
                    .evaluate(|id| values[id])
                    .map(|n| n.div_euclid(*divisor)),
            };
            let value = value.filter(|&value| value <= MAX_ELEMENTS as i64);
            values.push(value.ok_or_else(|| too_large(&Size::symbol(id)))?);
        }
        for requirement in &plan.requirements {
            let size = &requirement.non_negative;
            if size
                .evaluate(|id| values[id])
                .ok_or_else(|| too_large(size))?
                < 0
            {
                let given = describe(plan, named, size);
                let error = Error::input(format!("with {given}, {}", requirement.message));
                return Err(error.at(requirement.operation, requirement.location));
            }
        }
        let values = Self(values);
        let fits = |count| values.of(count).is_ok_and(|count| count <= MAX_ELEMENTS);
        match plan.counts.iter().find(|count| !fits(count)) {
            Some(count) => Err(too_large(count)),
            None => Ok(values),
        }
    }

    pub(crate) fn signed(&self, size: &Size) -> Result<i64> {
        size.evaluate(|id| self.0[id]).ok_or_else(overflow)
    }

    pub(crate) fn of(&self, size: &Size) -> Result<usize> {
        self.signed(size)?.try_into().map_err(|_| overflow())
    }

    pub(crate) fn of_all(&self, sizes: &[Size]) -> Result<Vec<usize>> {
        sizes.iter().map(|size| self.of(size)).collect()
    }
}

fn overflow() -> Error {
    Error::too_large("a size overflows with these symbol values")
}

/// The values that were given, such as `h = 1, w = 8`. Of many, only those that `size` depends on.
fn describe(plan: &Plan, named: &[usize], size: &Size) -> String {
    let used = plan.symbols.used_by(size);
    let mut relevant = (plan.symbols.names().zip(named))
        .filter(|&((id, _), _)| used[id] || named.len() <= MAX_LISTED);
    let listed: Vec<String> = (relevant.by_ref().take(MAX_LISTED))
        .map(|((_, name), value)| format!("{} = {value}", shorten(name).escape_debug()))
        .collect();
    match relevant.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}
