//! Whole numbers of either sign that depend on symbols, and their values outside a graph.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Mul, Neg, Sub};

use super::dim::Dim;
use super::recorder::{Edit, Recorder, SizeId};
use crate::error::Result;
use crate::id::SymbolId;
use crate::size::Size;
use crate::symbols::Symbol;

/// A number or an expression of a graph's symbols which, unlike a [`Dim`], may be negative. It suits
/// code that follows the shape arithmetic of another program, such as an importer.
///
/// Plain numbers wrap as `I64` tensors do. Beside a tensor it is an [`Operand`](crate::Operand). Once
/// its graph has failed, its value is unspecified.
///
/// ```
/// # use xpu_codegen::{Graph, Integer};
/// let graph = Graph::new();
/// let tokens = Integer::from(graph.symbol("tokens"));
/// let spare = -tokens + 512;
/// assert_eq!((spare + tokens).fixed(), Some(512));
/// assert!(spare.is_at_most(512) && !spare.is_at_most(0));
/// assert_eq!(spare.formula().evaluate(|_| Some(600)), Some(-88));
/// ```
#[derive(Clone, Copy)]
pub struct Integer<'g>(Repr<'g>);

#[derive(Clone, Copy)]
enum Repr<'g> {
    Fixed(i64),
    Symbolic(&'g Recorder, SizeId),
}

impl<'g> Integer<'g> {
    pub(super) fn symbolic(recorder: &'g Recorder, id: SizeId) -> Self {
        Self(Repr::Symbolic(recorder, id))
    }

    /// The number, if it depends on no symbol.
    pub fn fixed(self) -> Option<i64> {
        match self.0 {
            Repr::Fixed(value) => Some(value),
            Repr::Symbolic(..) => None,
        }
    }

    /// Whether `self <= other` whatever the symbols are. False also means that it is not known.
    pub fn is_at_most(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        match (self.0, other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => a <= b,
            (Repr::Symbolic(a, _), Repr::Symbolic(b, _)) if !std::ptr::eq(a, b) => false,
            _ => self.unchecked_size().is_at_most(&other.unchecked_size()),
        }
    }

    /// The quotient by a positive number, rounded down. `None` for another divisor. For a symbolic
    /// number, one above [`MAX_ELEMENTS`](crate::MAX_ELEMENTS) is an error of the graph.
    #[track_caller]
    pub fn div_floor(self, divisor: i64) -> Option<Self> {
        let positive = usize::try_from(divisor).ok().filter(|&size| size > 0)?;
        Some(
            self.combine(divisor.into(), i64::div_euclid, |edit, size, _| {
                edit.quotient(size, positive)
            }),
        )
    }

    /// The quotient, if `divisor` is a factor whatever the symbols are, as `2*n` is of `6*n*n`.
    #[track_caller]
    pub fn div_exact(self, divisor: impl Into<Self>) -> Option<Self> {
        let divisor = divisor.into();
        if let (Repr::Fixed(a), Repr::Fixed(b)) = (self.0, divisor.0) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        let quotient = self.unchecked_size().divide(&divisor.unchecked_size())?;
        Some(self.combine(divisor, |_, _| 0, |_, _, _| Ok(quotient)))
    }

    /// The number as a size. A run in which it is negative is refused.
    #[track_caller]
    pub fn to_dim(self) -> Dim<'g> {
        match self.0 {
            Repr::Fixed(value) => usize::try_from(value).map_or(Dim::INVALID, Dim::from),
            Repr::Symbolic(recorder, _) => Dim::record(recorder, "to_dim", |edit| {
                let size = self.size(edit)?;
                edit.require(&Size::ZERO, &size, |edit| {
                    format!("the size {} is negative", edit.show(&size))
                })?;
                Ok(size)
            }),
        }
    }

    /// The expression by itself, which outlives the graph.
    pub fn formula(self) -> Formula {
        let size = self.unchecked_size();
        let Repr::Symbolic(recorder, _) = self.0 else {
            let symbols = Vec::new();
            return Formula { symbols, size };
        };
        let all = &recorder.lock().recording.symbols;
        let is_used = all.used_by(&size);
        let used = all.list.entries().filter(|&(id, _)| is_used[id]);
        Formula {
            symbols: used.map(|(id, symbol)| (id, symbol.clone())).collect(),
            size,
        }
    }

    /// Without a check of whose symbols it has.
    fn unchecked_size(self) -> Size {
        match self.0 {
            Repr::Fixed(value) => Size::fixed(value),
            Repr::Symbolic(recorder, id) => recorder.lock().sizes[id].clone(),
        }
    }

    pub(super) fn size(self, edit: &Edit<'_>) -> Result<Size> {
        match self.0 {
            Repr::Fixed(value) => Ok(Size::fixed(value)),
            Repr::Symbolic(recorder, id) => {
                edit.check_owner(recorder)?;
                Ok(edit.state.sizes[id].clone())
            }
        }
    }

    #[track_caller]
    fn combine(
        self,
        other: Self,
        fixed: fn(i64, i64) -> i64,
        symbolic: impl FnOnce(&mut Edit<'_>, &Size, &Size) -> Result<Size>,
    ) -> Self {
        let recorder = match (self.0, other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => return fixed(a, b).into(),
            (Repr::Symbolic(recorder, _), _) | (_, Repr::Symbolic(recorder, _)) => recorder,
        };
        let repr = recorder.edit("integer", |edit| {
            let (a, b) = (self.size(edit)?, other.size(edit)?);
            let size = symbolic(edit, &a, &b)?;
            Ok(match size.as_fixed() {
                Some(value) => Repr::Fixed(value),
                None => Repr::Symbolic(recorder, edit.intern(size)?),
            })
        });
        Self(repr.unwrap_or(Repr::Fixed(0)))
    }

    fn identity(self) -> Result<i64, (*const Recorder, SizeId)> {
        match self.0 {
            Repr::Fixed(value) => Ok(value),
            Repr::Symbolic(recorder, id) => Err((recorder, id)),
        }
    }
}

impl From<i64> for Integer<'_> {
    fn from(value: i64) -> Self {
        Self(Repr::Fixed(value))
    }
}

/// The result of failed arithmetic gives -1, which [`to_dim`](Integer::to_dim) turns back into one.
impl<'g> From<Dim<'g>> for Integer<'g> {
    fn from(dim: Dim<'g>) -> Self {
        match dim.symbolic() {
            Some((recorder, id)) => Self::symbolic(recorder, id),
            None => (dim.fixed().and_then(|size| size.try_into().ok()))
                .unwrap_or(-1i64)
                .into(),
        }
    }
}

/// Two are equal when they simplify to the same expression.
impl PartialEq for Integer<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Integer<'_> {}

impl Hash for Integer<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for Integer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.0 {
            Repr::Fixed(value) => value.to_string(),
            Repr::Symbolic(recorder, id) => recorder.show(id),
        };
        f.pad(&text)
    }
}

impl fmt::Debug for Integer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! signed_arithmetic {
    ($($trait:ident $method:ident $fixed:ident $symbolic:expr;)*) => {$(
        impl<'g, I: Into<Integer<'g>>> $trait<I> for Integer<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: I) -> Self {
                self.combine(other.into(), i64::$fixed, $symbolic)
            }
        }
    )*};
}
signed_arithmetic! {
    Add add wrapping_add |_, a, b| Ok(a + b);
    Sub sub wrapping_sub |_, a, b| Ok(a - b);
    Mul mul wrapping_mul |edit, a, b| edit.product(a, b);
}

impl Neg for Integer<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self * -1
    }
}

/// An [`Integer`]'s expression, apart from its graph.
#[derive(Clone, Debug)]
pub struct Formula {
    /// Each comes after those that it uses.
    symbols: Vec<(SymbolId, Symbol)>,
    size: Size,
}

impl Formula {
    /// Its value, given that of each named symbol. `None` if one is missing, or on overflow.
    pub fn evaluate(&self, value_of: impl Fn(&str) -> Option<usize>) -> Option<i64> {
        let mut values = HashMap::with_capacity(self.symbols.len());
        for (id, symbol) in &self.symbols {
            let value = match symbol {
                Symbol::Named(name) => value_of(name)?.try_into().ok()?,
                Symbol::Quotient { numerator, divisor } => {
                    numerator.evaluate(|id| values[&id])?.div_euclid(*divisor)
                }
            };
            values.insert(*id, value);
        }
        self.size.evaluate(|id| values[&id])
    }
}
