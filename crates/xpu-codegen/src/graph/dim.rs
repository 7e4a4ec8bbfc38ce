//! Sizes of axes, and the ways to write shapes and lists of axes.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use super::recorder::{Edit, Recorder, SizeId};
use crate::error::{Error, Result};
use crate::size::Size;

/// The size of an axis: a number, or an expression of a graph's [symbols](crate::Graph::symbol).
///
/// Dimensions can be added, subtracted, multiplied, and divided by a number, rounding down. Two are
/// equal when they simplify to the same expression, as `(h - 2) / 2 + 1` and `h / 2` do. So a symbol
/// never broadcasts, even in a run where it is 1. A run in which a difference is negative is refused.
///
/// ```
/// # use xpu_codegen::{DataType, Graph};
/// let graph = Graph::new();
/// let (batch, tokens) = (graph.symbol("batch"), graph.symbol("tokens"));
/// let x = graph.input("x", DataType::F32, (batch, tokens, 64));
/// assert_eq!(x.reshape((batch * tokens, 64)).dim(0), tokens * batch);
/// ```
#[derive(Clone, Copy)]
pub struct Dim<'g>(Repr<'g>);

#[derive(Clone, Copy)]
enum Repr<'g> {
    Fixed(usize),
    Symbolic(&'g Recorder, SizeId),
    /// Arithmetic on plain numbers failed; the first operation to use the result reports it.
    Invalid,
}

impl<'g> Dim<'g> {
    pub(super) const INVALID: Self = Self(Repr::Invalid);

    pub(super) fn symbolic(self) -> Option<(&'g Recorder, SizeId)> {
        match self.0 {
            Repr::Symbolic(recorder, id) => Some((recorder, id)),
            Repr::Fixed(_) | Repr::Invalid => None,
        }
    }

    /// The size, if it depends on no symbol.
    pub fn fixed(self) -> Option<usize> {
        match self.0 {
            Repr::Fixed(size) => Some(size),
            _ => None,
        }
    }

    /// Records the size that `compute` gives.
    #[track_caller]
    pub(super) fn record(
        recorder: &'g Recorder,
        operation: &'static str,
        compute: impl FnOnce(&mut Edit<'_>) -> Result<Size>,
    ) -> Self {
        let repr = recorder.edit(operation, |edit| {
            let size = compute(edit)?;
            edit.check_size(&size)?;
            Ok(match size.as_fixed() {
                Some(fixed) => fixed.try_into().map_or(Repr::Invalid, Repr::Fixed),
                None => Repr::Symbolic(recorder, edit.intern(size)?),
            })
        });
        Self(repr.unwrap_or(Repr::Invalid))
    }

    pub(super) fn size(self, edit: &Edit<'_>) -> Result<Size> {
        match self.0 {
            Repr::Fixed(size) => edit.check_size(&size.into()).map(|()| size.into()),
            Repr::Symbolic(recorder, id) => {
                edit.check_owner(recorder)?;
                Ok(edit.state.sizes[id].clone())
            }
            Repr::Invalid => Err(Error::graph(
                "a dimension overflowed, went below zero or was divided by zero",
            )),
        }
    }

    #[track_caller]
    fn combine(
        self,
        other: Self,
        fixed: fn(usize, usize) -> Option<usize>,
        symbolic: impl FnOnce(&mut Edit<'_>, &Size, &Size) -> Result<Size>,
    ) -> Self {
        match (self.0, other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => {
                Self(fixed(a, b).map_or(Repr::Invalid, Repr::Fixed))
            }
            (Repr::Symbolic(recorder, _), _) | (_, Repr::Symbolic(recorder, _)) => {
                Self::record(recorder, "dimension", |edit| {
                    let (a, b) = (self.size(edit)?, other.size(edit)?);
                    symbolic(edit, &a, &b)
                })
            }
            _ => Self(Repr::Invalid),
        }
    }
}

impl From<usize> for Dim<'_> {
    fn from(size: usize) -> Self {
        Self(Repr::Fixed(size))
    }
}

impl PartialEq for Dim<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self.0, other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => a == b,
            (Repr::Symbolic(r, a), Repr::Symbolic(s, b)) => std::ptr::eq(r, s) && a == b,
            (Repr::Invalid, Repr::Invalid) => true,
            _ => false,
        }
    }
}

impl Eq for Dim<'_> {}

impl fmt::Display for Dim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.0 {
            Repr::Fixed(size) => size.to_string(),
            Repr::Symbolic(recorder, id) => recorder.show(id),
            Repr::Invalid => "invalid".into(),
        };
        f.pad(&text)
    }
}

impl fmt::Debug for Dim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn difference(edit: &mut Edit<'_>, a: &Size, b: &Size) -> Result<Size> {
    edit.require(b, a, |edit| {
        format!("{} is less than {}", edit.show(a), edit.show(b))
    })?;
    Ok(a - b)
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $fixed:ident $symbolic:expr;)*) => {$(
        impl<'g, D: Into<Dim<'g>>> $trait<D> for Dim<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: D) -> Self {
                self.combine(other.into(), usize::$fixed, $symbolic)
            }
        }

        impl<'g> $trait<Dim<'g>> for usize {
            type Output = Dim<'g>;

            #[track_caller]
            fn $method(self, other: Dim<'g>) -> Dim<'g> {
                Dim::from(self).$method(other)
            }
        }
    )*};
}
arithmetic! {
    Add add checked_add |_, a, b| Ok(a + b);
    Sub sub checked_sub difference;
    Mul mul checked_mul |edit, a, b| edit.product(a, b);
}

impl Div<usize> for Dim<'_> {
    type Output = Self;

    #[track_caller]
    fn div(self, divisor: usize) -> Self {
        self.combine(divisor.into(), usize::checked_div, |edit, size, _| {
            edit.quotient(size, divisor)
        })
    }
}

/// The sizes of a tensor's axes, outermost first.
///
/// Operations take anything that converts to it: an array, slice or `Vec` of `usize` or of
/// [`Dim`], a tuple that mixes the two, or `()` for a scalar.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape<'g>(Vec<Dim<'g>>);

impl Shape<'_> {
    pub(super) fn sizes(&self, edit: &Edit<'_>) -> Result<Vec<Size>> {
        let sizes = self
            .0
            .iter()
            .map(|dim| dim.size(edit))
            .collect::<Result<Vec<_>>>()?;
        edit.check_shape(&sizes)?;
        Ok(sizes)
    }
}

impl<'g, D: Into<Dim<'g>>> From<Vec<D>> for Shape<'g> {
    fn from(dims: Vec<D>) -> Self {
        Self(dims.into_iter().map(Into::into).collect())
    }
}

impl<'g, D: Into<Dim<'g>>, const N: usize> From<[D; N]> for Shape<'g> {
    fn from(dims: [D; N]) -> Self {
        Vec::from(dims).into()
    }
}

impl<'g, D: Into<Dim<'g>> + Copy> From<&[D]> for Shape<'g> {
    fn from(dims: &[D]) -> Self {
        dims.to_vec().into()
    }
}

macro_rules! tuples {
    ($(($($dim:ident $field:tt),*))*) => {$(
        impl<'g, $($dim: Into<Dim<'g>>),*> From<($($dim,)*)> for Shape<'g> {
            fn from(_dims: ($($dim,)*)) -> Self {
                Self(vec![$(_dims.$field.into()),*])
            }
        }
    )*};
}
tuples! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// Some of a tensor's axes: one `isize`, an array, slice or `Vec` of them, or `..` for all.
/// A negative axis counts from the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axes(Option<Vec<isize>>);

impl Axes {
    pub(super) fn resolve(&self, rank: usize) -> Result<Vec<usize>> {
        match &self.0 {
            Some(axes) => super::recorder::resolve_axes(axes, rank),
            None => Ok((0..rank).collect()),
        }
    }
}

impl From<std::ops::RangeFull> for Axes {
    fn from(_: std::ops::RangeFull) -> Self {
        Self(None)
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        [axis].into()
    }
}

impl From<Vec<isize>> for Axes {
    fn from(axes: Vec<isize>) -> Self {
        Self(Some(axes))
    }
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Self {
        axes.to_vec().into()
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        axes.to_vec().into()
    }
}
