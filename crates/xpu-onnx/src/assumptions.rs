//! What a traced graph assumes about a run, and the check that finds its symbols' values.

use std::collections::HashMap;
use std::sync::Arc;

use xpu_codegen::{DataType, Formula, MAX_ELEMENTS};

use crate::error::Result;
use crate::held::{Holdings, Place};
use crate::program::Slot;

/// No symbol is larger, and no expression of them that shape arithmetic gives. That leaves room to
/// subtract two within the limit of a graph's sizes.
pub(crate) const MAX_SYMBOLIC: usize = MAX_ELEMENTS / 4;

pub(crate) type SymbolValues = HashMap<Arc<str>, usize>;

/// A number that no polynomial gives, such as `floor(h * 0.3)`, as a function of the symbols.
pub(crate) type Derivation = Arc<dyn Fn(&SymbolValues) -> Option<i64> + Send + Sync>;

pub(crate) fn evaluate(formula: &Formula, symbols: &SymbolValues) -> Option<i64> {
    formula.evaluate(|name| symbols.get(name).copied())
}

/// What a size or an element must be. A graph's symbols are never negative.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pattern {
    Fixed(i64),
    Symbol(Arc<str>),
    MinusSymbol(Arc<str>),
}

impl Pattern {
    /// Whether it fits. A symbol that has no value yet takes this one.
    fn bind(&self, number: i64, symbols: &mut SymbolValues) -> bool {
        let (name, value) = match self {
            Self::Fixed(own) => return *own == number,
            Self::Symbol(name) => (name, number),
            Self::MinusSymbol(name) => (name, number.saturating_neg()),
        };
        let value = usize::try_from(value)
            .ok()
            .filter(|&own| own <= MAX_SYMBOLIC);
        value.is_some_and(|value| *symbols.entry(name.clone()).or_insert(value) == value)
    }
}

/// What is assumed of one held tensor.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub place: Place,
    pub dtype: DataType,
    pub shape: Vec<Pattern>,
    /// If the host used them.
    pub elements: Option<Vec<Pattern>>,
    /// The graph's name for it, if the device uses its elements.
    pub input: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sign {
    Zero,
    NotZero,
    NotNegative,
}

#[derive(Default)]
pub(crate) struct Assumptions {
    pub sequences: Vec<(Slot, usize)>,
    pub bindings: Vec<Binding>,
    /// Each may use those before it.
    pub derived: Vec<(Pattern, Derivation)>,
    pub guards: Vec<(Formula, Sign)>,
}

impl Assumptions {
    /// The values of the symbols, if everything holds.
    pub(crate) fn check(&self, held: &dyn Holdings) -> Result<Option<SymbolValues>> {
        let mut symbols = SymbolValues::new();
        let has_length = |&(slot, length)| held.sequence_length(slot) == Some(length);
        if !self.sequences.iter().all(has_length) {
            return Ok(None);
        }
        for binding in &self.bindings {
            let Ok(form) = held.form(binding.place) else {
                return Ok(None);
            };
            let mut sizes = binding.shape.iter().zip(&form.shape);
            if (form.dtype, form.shape.len()) != (binding.dtype, binding.shape.len())
                || !sizes.all(|(own, &size)| own.bind(size as i64, &mut symbols))
            {
                return Ok(None);
            }
            if let Some(patterns) = &binding.elements {
                let is_as_long = form.shape.iter().product::<usize>() == patterns.len();
                let numbers = is_as_long.then(|| held.numbers(binding.place));
                let Some(numbers) = numbers.transpose()?.flatten() else {
                    return Ok(None);
                };
                let mut elements = patterns.iter().zip(numbers);
                if !elements.all(|(own, number)| own.bind(number, &mut symbols)) {
                    return Ok(None);
                }
            }
        }
        let derives = |(pattern, derive): &(Pattern, Derivation)| {
            derive(&symbols).is_some_and(|number| pattern.bind(number, &mut symbols))
        };
        let fits = self.derived.iter().all(derives)
            && self.guards.iter().all(|(formula, sign)| {
                evaluate(formula, &symbols).is_some_and(|number| match sign {
                    Sign::Zero => number == 0,
                    Sign::NotZero => number != 0,
                    Sign::NotNegative => number >= 0,
                })
            });
        Ok(fits.then_some(symbols))
    }
}
