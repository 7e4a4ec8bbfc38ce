//! Divides sizes by numbers, rounding down.
//!
//! `h / 2` is no polynomial, so it becomes a symbol that each run works out. Sizes are compared as
//! polynomials, so equal quotients must get the same symbol. Each is first brought to a normal
//! form, by rules that hold for all integers, negative ones too:
//!
//! | Rule | Example |
//! |-|-|
//! | Cancel common factors | `(2*h + 1)/4` is `h/2` |
//! | Take out whole multiples | `(h - 2)/2` is `h/2 - 1` |
//! | Merge nested quotients | `((h + 1)/2 + 1)/2` is `(h + 3)/4` |
//! | Use the quotients that there are | Once there is `h/2`, `(h + 1)/2` is `h - h/2` |

use super::{Symbol, Symbols};
use crate::size::Size;

/// Nested quotients stay nested if merging them would make a number larger than this.
const MAX_MERGED: u64 = 1 << 48;
/// The largest divisor whose quotients are tested for making up a whole, which takes a look at each.
const MAX_INTERLEAVED: i64 = 64;

impl Symbols {
    /// `numerator / divisor` rounded down, for a positive divisor.
    pub(crate) fn quotient(&mut self, numerator: &Size, mut divisor: i64) -> Size {
        // The result is always `whole + rest / divisor`.
        let (mut whole, mut rest) = (Size::ZERO, numerator.clone());
        loop {
            let common = rest.common_factor(divisor);
            (rest, divisor) = (rest.div_rem(common).0, divisor / common);
            if divisor == 1 {
                return &whole + &rest;
            }
            // A coefficient of -1 is looked for first, since taking out multiples changes it.
            if let Some(merged) = self.merge_nested(&rest, divisor, -1) {
                (rest, divisor) = merged;
                continue;
            }
            let (multiples, remainder) = rest.div_rem(divisor);
            whole = &whole + &multiples;
            match self.merge_nested(&remainder, divisor, 1) {
                Some(merged) => (rest, divisor) = merged,
                None => return &whole + &self.intern_quotient(remainder, divisor),
            }
        }
    }

    /// If the numerator has a term `sign * (n/e)`, the same quotient without that term:
    /// `(n/e + r)/d` is `(n + e*r)/(e*d)`.
    fn merge_nested(&self, numerator: &Size, divisor: i64, sign: i64) -> Option<(Size, i64)> {
        let (id, inner, inner_divisor) = numerator.terms().find_map(|term| {
            let [id] = term.symbols[..] else { return None };
            match &self.list[id] {
                Symbol::Quotient { numerator, divisor } if term.coefficient == sign => {
                    Some((id, numerator, *divisor))
                }
                Symbol::Quotient { .. } | Symbol::Named(_) => None,
            }
        })?;
        let numbers = numerator.terms().map(|term| term.coefficient);
        let largest = numbers.chain([divisor]).map(i64::unsigned_abs).max()?;
        if largest > MAX_MERGED / inner_divisor.unsigned_abs() {
            return None;
        }
        let others = numerator - &(&Size::symbol(id) * &Size::fixed(sign));
        let inner = match sign {
            1 => inner.clone(),
            _ => opposite(inner, inner_divisor),
        };
        let merged = &inner + &(&others * &Size::fixed(inner_divisor));
        Some((merged, inner_divisor * divisor))
    }

    /// A quotient in normal form: a new symbol, unless known ones determine it.
    fn intern_quotient(&mut self, numerator: Size, divisor: i64) -> Size {
        let size = (self.known_quotient(numerator.clone(), divisor).cloned())
            .or_else(|| self.by_opposite(&numerator, divisor))
            .or_else(|| self.by_interleaving(&numerator, divisor));
        let symbol = Symbol::Quotient { numerator, divisor };
        match size {
            // Remembered, so that quotients that come later cannot change the answer.
            Some(size) => self.known.entry(symbol).or_insert(size).clone(),
            None => self.intern(symbol),
        }
    }

    fn known_quotient(&self, numerator: Size, divisor: i64) -> Option<&Size> {
        self.known.get(&Symbol::Quotient { numerator, divisor })
    }

    /// `(2*h + 2)/3` is `h - h/3`.
    fn by_opposite(&self, numerator: &Size, divisor: i64) -> Option<Size> {
        let (whole, rest) = opposite(numerator, divisor).div_rem(divisor);
        Some(&Size::ZERO - &(&whole + self.known_quotient(rest, divisor)?))
    }

    /// `h/3 + (h + 1)/3 + (h + 2)/3` is `h`, just as the three slices with a step of 3 make up their
    /// axis. So all but one of them determine the last.
    fn by_interleaving(&self, numerator: &Size, divisor: i64) -> Option<Size> {
        if divisor > MAX_INTERLEAVED {
            return None;
        }
        let own = numerator.constant();
        let total = numerator - &Size::fixed(own);
        let others = (0..divisor).filter(|&shift| shift != own);
        let others = others.map(|shift| self.known_quotient(&total + &Size::fixed(shift), divisor));
        Some(&total - &Size::sum(others.collect::<Option<Vec<_>>>()?))
    }
}

/// The numerator whose quotient is minus that of this one: `-(n/d)` is `(d - 1 - n)/d`.
fn opposite(numerator: &Size, divisor: i64) -> Size {
    &Size::fixed(divisor - 1) - numerator
}
