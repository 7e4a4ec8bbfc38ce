//! Sizes that may depend on symbols: polynomials with integer coefficients.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use num_integer::Integer;
use smallvec::SmallVec;

use crate::id::SymbolId;

/// The sizes of a tensor's axes.
pub(crate) type Sizes = Arc<[Size]>;

/// The most terms of a size, when it is multiplied out. Sums grow only as the graph does, but each
/// product of sums can square their number.
pub(crate) const MAX_TERMS: usize = 250_000;

type Factors = SmallVec<[SymbolId; 4]>;

/// A coefficient times a product of symbols.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term {
    /// Sorted, with a symbol repeated for each power.
    pub symbols: Factors,
    pub coefficient: i64,
}

impl Term {
    /// Highest degree first, as in `n*n + n + 1`. Long division needs an order in which the leading
    /// term of a product is the product of the leading terms.
    fn order(&self, other: &Self) -> Ordering {
        let degree = other.symbols.len().cmp(&self.symbols.len());
        degree.then_with(|| self.symbols.cmp(&other.symbols))
    }

    /// A key that sorts as [`order`](Self::order) does.
    fn key(self) -> (Reverse<usize>, Factors) {
        (Reverse(self.symbols.len()), self.symbols)
    }

    /// What is written before it in a sum.
    pub(crate) fn sign(&self, is_first: bool) -> &'static str {
        match (is_first, self.coefficient < 0) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        }
    }

    /// The coefficient without its sign, unless that is a factor of 1.
    pub(crate) fn written_number(&self) -> Option<String> {
        let magnitude = self.coefficient.unsigned_abs();
        (magnitude != 1 || self.symbols.is_empty()).then(|| magnitude.to_string())
    }

    fn times(mut self, other: &Self) -> Self {
        self.symbols.extend_from_slice(&other.symbols);
        self.symbols.sort_unstable();
        self.coefficient = self.coefficient.saturating_mul(other.coefficient);
        self
    }

    fn divide(&self, divisor: &Self) -> Option<Self> {
        let mut symbols = self.symbols.clone();
        for symbol in &divisor.symbols {
            symbols.remove(symbols.iter().position(|s| s == symbol)?);
        }
        let coefficient = self.coefficient.checked_div(divisor.coefficient)?;
        (self.coefficient % divisor.coefficient == 0).then_some(Self {
            symbols,
            coefficient,
        })
    }
}

/// A sum of terms in a canonical form, so that equal sizes compare equal.
///
/// It has no `Display`, since only [`Symbols`](crate::symbols::Symbols) knows the user's names.
///
/// Arithmetic saturates at the limits of `i64`. That never matters, since a graph refuses any size
/// past [`MAX_ELEMENTS`](crate::MAX_ELEMENTS).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Size {
    terms: Vec<Term>,
    constant: i64,
}

impl Size {
    pub(crate) const ZERO: Self = Self::fixed(0);
    pub(crate) const ONE: Self = Self::fixed(1);

    pub(crate) const fn fixed(constant: i64) -> Self {
        Self {
            terms: Vec::new(),
            constant,
        }
    }

    pub(crate) fn symbol(id: SymbolId) -> Self {
        Self::from_terms([Term {
            symbols: [id].into_iter().collect(),
            coefficient: 1,
        }])
    }

    pub(crate) fn from_terms(terms: impl IntoIterator<Item = Term>) -> Self {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_by(Term::order);
        terms.dedup_by(|next, kept| {
            let alike = next.symbols == kept.symbols;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        let constant = terms.pop_if(|term| term.symbols.is_empty());
        Self {
            terms,
            constant: constant.map_or(0, |term| term.coefficient),
        }
    }

    /// Every term whose coefficient is not zero, the constant last.
    pub(crate) fn terms(&self) -> impl Iterator<Item = Term> {
        let constant = Term {
            symbols: SmallVec::new(),
            coefficient: self.constant,
        };
        self.terms
            .iter()
            .cloned()
            .chain((self.constant != 0).then_some(constant))
    }

    pub(crate) fn term_count(&self) -> usize {
        self.terms.len() + usize::from(self.constant != 0)
    }

    /// The term without symbols.
    pub(crate) fn constant(&self) -> i64 {
        self.constant
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = SymbolId> {
        self.terms
            .iter()
            .flat_map(|term| term.symbols.iter().copied())
    }

    /// Unlike adding one size at a time, this does not copy the partial sums.
    pub(crate) fn sum<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::from_terms(sizes.into_iter().flat_map(Self::terms))
    }

    pub(crate) fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes
            .into_iter()
            .fold(Self::ONE, |product, size| &product * size)
    }

    /// The value, if it depends on no symbol.
    pub(crate) fn as_fixed(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The symbol, if it is one and nothing more.
    pub(crate) fn as_symbol(&self) -> Option<SymbolId> {
        match &self.terms[..] {
            [term] if (term.symbols.len(), term.coefficient, self.constant) == (1, 1, 0) => {
                Some(term.symbols[0])
            }
            _ => None,
        }
    }

    pub(crate) fn is(&self, value: i64) -> bool {
        self.as_fixed() == Some(value)
    }

    /// Whether `self <= other` whatever the symbols are. False also means "not known".
    pub(crate) fn is_at_most(&self, other: &Self) -> bool {
        (other - self).terms().all(|term| term.coefficient >= 0)
    }

    /// Whether `factor` divides this whatever the symbols are.
    pub(crate) fn is_multiple_of(&self, factor: usize) -> bool {
        self.terms()
            .all(|term| term.coefficient % factor as i64 == 0)
    }

    /// The largest power of two up to `limit` that divides this whatever the symbols are.
    pub(crate) fn power_of_two_factor(&self, limit: usize) -> usize {
        let powers = self.terms().map(|term| term.coefficient.trailing_zeros());
        1 << powers.fold(limit.ilog2(), u32::min)
    }

    /// `a - b + 1` gives `a + 1`.
    pub(crate) fn without_subtracted_symbols(&self) -> Self {
        let is_kept = |term: &Term| term.coefficient > 0 || term.symbols.is_empty();
        Self::from_terms(self.terms().filter(is_kept))
    }

    /// The greatest common divisor of `number` and the coefficients of the terms with symbols.
    pub(crate) fn common_factor(&self, number: i64) -> i64 {
        let magnitudes = self
            .terms
            .iter()
            .map(|term| term.coefficient.unsigned_abs());
        let common = magnitudes.fold(number.unsigned_abs(), |common, own| common.gcd(&own));
        common.try_into().unwrap_or(1)
    }

    /// Divides each coefficient by a positive number, rounding down, and gives the quotients and the
    /// remainders: `5*n - 1` by 2 gives `2*n - 1` and `n + 1`.
    pub(crate) fn div_rem(&self, divisor: i64) -> (Self, Self) {
        let each = |part: fn(i64, i64) -> i64| {
            Self::from_terms(self.terms().map(|term| Term {
                coefficient: part(term.coefficient, divisor),
                ..term
            }))
        };
        (each(i64::div_euclid), each(i64::rem_euclid))
    }

    /// The quotient, if the division is exact whatever the symbols are.
    pub(crate) fn divide(&self, divisor: &Self) -> Option<Self> {
        let leading = divisor.terms().next()?;
        if divisor.term_count() == 1 {
            let terms = self.terms().map(|term| term.divide(&leading));
            return terms.collect::<Option<Vec<_>>>().map(Self::from_terms);
        }
        // Long division. One that will fail can take exponential time to, so its work is bounded.
        let entry = |term: Term| (term.clone().key(), term.coefficient);
        let mut rest: BTreeMap<_, _> = self.terms().map(entry).collect();
        let mut quotient = Vec::new();
        while let Some(((_, symbols), coefficient)) = rest.pop_first() {
            if coefficient == 0 {
                continue;
            }
            if quotient.len() * divisor.term_count() > MAX_TERMS {
                return None;
            }
            let step = Term {
                symbols,
                coefficient,
            }
            .divide(&leading)?;
            for term in divisor.terms().skip(1) {
                let subtracted = term.coefficient.checked_mul(step.coefficient)?;
                let left = rest.entry(term.times(&step).key()).or_default();
                *left = left.checked_sub(subtracted)?;
            }
            quotient.push(step);
        }
        Some(Self::from_terms(quotient))
    }

    /// The value for the given values of all symbols, unless it overflows.
    pub(crate) fn evaluate(&self, value_of: impl Fn(SymbolId) -> i64) -> Option<i64> {
        self.terms.iter().try_fold(self.constant, |sum, term| {
            let mut factors = term.symbols.iter().map(|&id| value_of(id));
            sum.checked_add(factors.try_fold(term.coefficient, i64::checked_mul)?)
        })
    }

    /// Writes the size as arithmetic that C, Python and Rust all read.
    pub(crate) fn render(&self, name: impl Fn(SymbolId) -> String) -> String {
        let mut text = String::new();
        for term in self.terms() {
            text += term.sign(text.is_empty());
            let factors = term
                .written_number()
                .into_iter()
                .chain(term.symbols.iter().map(|&id| name(id)));
            text += &factors.collect::<Vec<_>>().join("*");
        }
        if text.is_empty() { "0".into() } else { text }
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        Self::fixed(value.try_into().unwrap_or(i64::MAX))
    }
}

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        match (self.as_fixed(), other.as_fixed()) {
            (Some(a), Some(b)) => Size::fixed(a.saturating_add(b)),
            _ => Size::from_terms(self.terms().chain(other.terms())),
        }
    }
}

impl Sub for &Size {
    type Output = Size;

    fn sub(self, other: Self) -> Size {
        self.add(&other.mul(&Size::fixed(-1)))
    }
}

impl Mul for &Size {
    type Output = Size;

    fn mul(self, other: Self) -> Size {
        if let (Some(a), Some(b)) = (self.as_fixed(), other.as_fixed()) {
            return Size::fixed(a.saturating_mul(b));
        }
        let times_all = |a: Term| other.terms().map(move |b| b.times(&a));
        Size::from_terms(self.terms().flat_map(times_all))
    }
}

/// The strides, in elements, of a row-major tensor.
pub(crate) fn row_major_strides(shape: &[Size]) -> Vec<Size> {
    (1..=shape.len())
        .map(|next| Size::product(&shape[next..]))
        .collect()
}

/// The symbols of all the sizes that `visit` passes to its argument, in ascending order.
pub(crate) fn symbols_of_sizes(visit: impl FnOnce(&mut dyn FnMut(&mut Size))) -> Vec<SymbolId> {
    let mut symbols = Vec::new();
    visit(&mut |size| symbols.extend(size.symbols()));
    symbols.sort_unstable();
    symbols.dedup();
    symbols
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::Id;

    #[test]
    fn equal_sizes_compare_equal_however_they_were_made() {
        let (a, b) = (
            Size::symbol(SymbolId::new(0)),
            Size::symbol(SymbolId::new(1)),
        );
        let square = &(&a + &b) * &(&a - &b);
        assert_eq!(square, &(&a * &a) - &(&b * &b));
        assert_eq!(square.render(|id| format!("s{id}")), "s0*s0 - s1*s1");
        assert_eq!(square.evaluate(|id| [5, 3][id.position()]), Some(16));
        assert_eq!(square.evaluate(|id| [i64::MAX, 3][id.position()]), None);
    }

    #[test]
    fn division_is_exact_or_refused() {
        let (a, b) = (
            Size::symbol(SymbolId::new(0)),
            Size::symbol(SymbolId::new(1)),
        );
        let (sum, twice) = (&a + &Size::ONE, &b * &Size::fixed(2));
        assert_eq!((&sum * &twice).divide(&sum), Some(twice.clone()));
        assert_eq!(twice.divide(&Size::fixed(4)), None);
        assert_eq!(sum.divide(&a), None);
        assert_eq!(a.divide(&Size::ZERO), None);
        assert_eq!((&(&a * &a) + &Size::ONE).divide(&sum), None);
    }

    #[test]
    fn long_sums_divide() {
        let symbols: Vec<Size> = (0..1000).map(SymbolId::new).map(Size::symbol).collect();
        let long = Size::sum(&symbols);
        for divisor in [Size::fixed(4), &symbols[7] - &Size::ONE] {
            let product = &long * &divisor;
            assert!(product.divide(&divisor) == Some(long.clone()));
            assert!(product.divide(&long) == Some(divisor));
        }
    }
}
