//! Index arithmetic over a kernel's loop variables, kept in a simplified form.
//!
//! These expressions are trees, and the functions on them recurse. Fusion keeps them shallow by
//! storing a tensor whose indices would grow past a fixed [weight](Index::weight).

use std::sync::Arc;

use crate::id::{IdVec, ValueId, ids};
use crate::size::{Size, row_major_strides};
use crate::symbols::Symbols;

/// The most atoms in the indices of one element. Each view of a view can multiply their number.
pub(crate) const MAX_INDEX_WEIGHT: usize = 160;

ids! {
    /// One of a kernel's loop variables.
    pub(crate) struct Var(u8);
}

/// The trip count of each loop variable, which runs over `0..extent`.
pub(crate) type Extents = IdVec<Var, Size>;

/// A set of loop variables, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct VarSet(u32);

impl VarSet {
    pub(crate) fn contains(self, var: Var) -> bool {
        self.0 & 1 << var.0 != 0
    }

    pub(crate) fn insert(&mut self, var: Var) {
        self.0 |= 1 << var.0;
    }

    /// Whether `var` was there.
    pub(crate) fn remove(&mut self, var: Var) -> bool {
        let was_there = self.contains(var);
        self.0 &= !(1 << var.0);
        was_there
    }

    /// In ascending order.
    pub(crate) fn iter(self) -> impl Iterator<Item = Var> {
        let end = u32::BITS - self.0.leading_zeros();
        (0..end as u8)
            .map(Var)
            .filter(move |&var| self.contains(var))
    }
}

impl FromIterator<Var> for VarSet {
    fn from_iter<I: IntoIterator<Item = Var>>(vars: I) -> Self {
        let mut set = Self::default();
        vars.into_iter().for_each(|var| set.insert(var));
        set
    }
}

/// A part of an index that is not a sum or a multiple. No atom is ever negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Atom {
    Var(Var),
    Div(Arc<Index>, Size),
    Mod(Arc<Index>, Size),
    /// The index if it is in `0..size`, else 0: a position in one part of a concatenation. This is
    /// the only nested index that may be negative.
    Within(Arc<Index>, Size),
    /// One of the kernel's values if it is in `0..size`, else 0: a gather's index. `vars` are the
    /// variables that the value depends on.
    Data {
        value: ValueId,
        vars: VarSet,
        size: Size,
    },
}

/// `offset + sum(atom * coefficient)`, such as `i0*384 + i1`. No coefficient is negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Index {
    /// Sorted by atom.
    pub terms: Vec<(Atom, Size)>,
    pub offset: Size,
}

/// How an index changes across the lanes of a vector. In the first lane, the vectorised variable is
/// a multiple of the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lanes {
    /// The same in every lane: a broadcast.
    Uniform,
    /// Up by one a lane; `aligned` if it starts at a multiple of the width.
    Consecutive { aligned: bool },
    /// Anything else, which takes an access for each lane.
    Scattered,
}

impl Atom {
    fn operand(&self) -> Option<&Index> {
        match self {
            Self::Div(index, _) | Self::Mod(index, _) | Self::Within(index, _) => Some(index),
            Self::Var(_) | Self::Data { .. } => None,
        }
    }

    /// A value that it never exceeds.
    fn highest(&self, extents: &Extents) -> Size {
        match self {
            Self::Var(var) => &extents[*var] - &Size::ONE,
            Self::Mod(_, size) | Self::Within(_, size) | Self::Data { size, .. } => {
                size - &Size::ONE
            }
            Self::Div(index, divisor) => {
                let max = index.highest(extents);
                match (max.as_fixed(), divisor.as_fixed()) {
                    (Some(max), Some(divisor)) => Size::fixed(max / divisor),
                    _ => (&max + &Size::ONE)
                        .divide(divisor)
                        .map_or(max, |count| &count - &Size::ONE),
                }
            }
        }
    }

    fn lanes(&self, var: Var, width: usize) -> Lanes {
        const ALIGNED: Lanes = Lanes::Consecutive { aligned: true };
        match self {
            Self::Var(own) if *own == var => ALIGNED,
            Self::Data { vars, .. } if vars.contains(var) => Lanes::Scattered,
            Self::Var(_) | Self::Data { .. } => Lanes::Uniform,
            Self::Div(index, size) | Self::Mod(index, size) | Self::Within(index, size) => {
                match index.lanes(var, width) {
                    Lanes::Uniform => Lanes::Uniform,
                    // A vector never straddles a multiple of `size`: lanes 8 to 11, with a size of 8,
                    // share the quotient 1 and have the remainders 0 to 3.
                    ALIGNED if size.is_multiple_of(width) => {
                        if matches!(self, Self::Div(..)) {
                            Lanes::Uniform
                        } else {
                            ALIGNED
                        }
                    }
                    Lanes::Consecutive { .. } | Lanes::Scattered => Lanes::Scattered,
                }
            }
        }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self {
            terms: vec![(atom, Size::ONE)],
            offset: Size::ZERO,
        }
    }
}

impl From<Size> for Index {
    fn from(offset: Size) -> Self {
        Self {
            terms: Vec::new(),
            offset,
        }
    }
}

impl Index {
    /// The indices that loop over all of `shape`: a new variable in `extents` for each axis, or 0
    /// for an axis of size 1.
    pub(crate) fn over(shape: &[Size], extents: &mut Extents) -> Vec<Self> {
        let index = |size: &Size| {
            if size.is(1) {
                return Self::default();
            }
            Atom::Var(extents.push(size.clone())).into()
        };
        shape.iter().map(index).collect()
    }

    /// Adds `other * factor`.
    pub(crate) fn add_scaled(&mut self, other: &Self, factor: &Size) {
        self.offset = &self.offset + &(&other.offset * factor);
        for (atom, coefficient) in &other.terms {
            let coefficient = coefficient * factor;
            match self.terms.binary_search_by(|(own, _)| own.cmp(atom)) {
                Ok(at) => self.terms[at].1 = &self.terms[at].1 + &coefficient,
                Err(at) => self.terms.insert(at, (atom.clone(), coefficient)),
            }
        }
    }

    /// An [affine](Self::is_affine) index, with these indices in place of its variables.
    pub(crate) fn substitute(&self, values: &IdVec<Var, &Self>) -> Self {
        let mut index = Self::from(self.offset.clone());
        for var in self.vars().iter() {
            index.add_scaled(values[var], &self.stride(var));
        }
        index
    }

    /// The row-major position of `indices` in `shape`.
    pub(crate) fn flatten(indices: &[Self], shape: &[Size]) -> Self {
        let mut flat = Self::default();
        for (index, stride) in indices.iter().zip(row_major_strides(shape)) {
            flat.add_scaled(index, &stride);
        }
        while flat.rejoin() {}
        flat
    }

    /// Rewrites one `x / d * d + x % d` as `x`, if there is one.
    fn rejoin(&mut self) -> bool {
        let pair = self
            .terms
            .iter()
            .enumerate()
            .find_map(|(low, (atom, factor))| {
                let Atom::Mod(index, divisor) = atom else {
                    return None;
                };
                let quotient = (Atom::Div(index.clone(), divisor.clone()), factor * divisor);
                let high = self.terms.iter().position(|term| *term == quotient)?;
                Some((low, high, index.clone(), factor.clone()))
            });
        let Some((low, high, index, factor)) = pair else {
            return false;
        };
        self.terms.remove(low.max(high));
        self.terms.remove(low.min(high));
        self.add_scaled(&index, &factor);
        true
    }

    /// The indices in `shape` of a row-major position.
    pub(crate) fn unflatten(mut self, shape: &[Size], extents: &Extents) -> Vec<Self> {
        let mut indices = vec![Self::default(); shape.len()];
        let mut axes = (0..shape.len()).filter(|&axis| !shape[axis].is(1));
        let Some(outermost) = axes.next() else {
            return indices;
        };
        for axis in axes.rev() {
            (self, indices[axis]) = self.div_mod(&shape[axis], extents);
        }
        indices[outermost] = self;
        indices
    }

    /// Quotient and remainder, with as little real division as can be proved right: `i*8 + j` by 8
    /// gives `i` and `j`, if `j < 8`.
    fn div_mod(self, divisor: &Size, extents: &Extents) -> (Self, Self) {
        let (mut quotient, mut rest) = (Self::default(), Self::default());
        for (atom, coefficient) in self.terms {
            match coefficient.divide(divisor) {
                Some(multiple) => quotient.terms.push((atom, multiple)),
                None => rest.terms.push((atom, coefficient)),
            }
        }
        (quotient.offset, rest.offset) = match (self.offset.as_fixed(), divisor.as_fixed()) {
            (Some(offset), Some(divisor)) => {
                (Size::fixed(offset / divisor), Size::fixed(offset % divisor))
            }
            _ => self
                .offset
                .divide(divisor)
                .map_or((Size::ZERO, self.offset), |all| (all, Size::ZERO)),
        };
        if rest == Self::default() || rest.is_below(divisor, extents) {
            return (quotient, rest);
        }
        let rest = Arc::new(rest);
        quotient.add_scaled(&Atom::Div(rest.clone(), divisor.clone()).into(), &Size::ONE);
        (quotient, Atom::Mod(rest, divisor.clone()).into())
    }

    fn highest(&self, extents: &Extents) -> Size {
        let terms = self
            .terms
            .iter()
            .map(|(atom, coefficient)| &atom.highest(extents) * coefficient);
        terms.fold(self.offset.clone(), |sum, term| &sum + &term)
    }

    fn is_below(&self, limit: &Size, extents: &Extents) -> bool {
        (&self.highest(extents) + &Size::ONE).is_at_most(limit)
    }

    /// Whether the index is always in `0..size`, or never. `None` if it varies or is not known.
    pub(crate) fn is_within(&self, size: &Size, extents: &Extents) -> Option<bool> {
        if Size::ZERO.is_at_most(&self.offset) && self.is_below(size, extents) {
            return Some(true);
        }
        (size.is_at_most(&self.offset) || self.is_below(&Size::ZERO, extents)).then_some(false)
    }

    /// Calls `visit` on every atom, nested ones too.
    pub(crate) fn visit(&self, visit: &mut impl FnMut(&Atom)) {
        for (atom, _) in &self.terms {
            visit(atom);
            atom.operand()
                .into_iter()
                .for_each(|index| index.visit(visit));
        }
    }

    /// Applies `edit` to this index and to every one nested in it.
    pub(crate) fn rewrite(&mut self, edit: &mut impl FnMut(&mut Self)) {
        for (atom, _) in &mut self.terms {
            if let Atom::Div(index, _) | Atom::Mod(index, _) | Atom::Within(index, _) = atom {
                Arc::make_mut(index).rewrite(edit);
            }
        }
        edit(self);
    }

    /// Gives the kernel's values that it depends on new numbers.
    pub(crate) fn renumber(&mut self, number: impl Fn(ValueId) -> ValueId) {
        self.rewrite(&mut |index| {
            for (atom, _) in &mut index.terms {
                if let Atom::Data { value, .. } = atom {
                    *value = number(*value);
                }
            }
        });
    }

    /// The number of atoms, nested ones too: a measure of the index's cost.
    pub(crate) fn weight(&self) -> usize {
        let mut weight = 0;
        self.visit(&mut |_| weight += 1);
        weight
    }

    pub(crate) fn vars(&self) -> VarSet {
        let mut set = VarSet::default();
        self.visit(&mut |atom| match atom {
            Atom::Var(var) => set.insert(*var),
            Atom::Data { vars, .. } => set.0 |= vars.0,
            Atom::Div(..) | Atom::Mod(..) | Atom::Within(..) => {}
        });
        set
    }

    /// What `var` is multiplied by, outside any nested index.
    pub(crate) fn stride(&self, var: Var) -> Size {
        let term = self.terms.iter().find(|(atom, _)| *atom == Atom::Var(var));
        term.map_or(Size::ZERO, |(_, coefficient)| coefficient.clone())
    }

    /// Whether it has only variables times strides, as a memory descriptor can say.
    pub(crate) fn is_affine(&self) -> bool {
        self.terms
            .iter()
            .all(|(atom, _)| matches!(atom, Atom::Var(_)))
    }

    /// Whether the index takes each value in `0..count` exactly once as its variables run.
    pub(crate) fn covers(&self, count: &Size, extents: &Extents) -> bool {
        let mut left: Vec<_> = self.terms.iter().collect();
        let mut covered = Size::ONE;
        while let Some(next) = left.iter().position(|(_, stride)| *stride == covered) {
            let (Atom::Var(var), _) = left.swap_remove(next) else {
                return false;
            };
            covered = &covered * &extents[*var];
        }
        left.is_empty() && self.offset.is(0) && covered == *count
    }

    /// Whether `outer` and `inner` only ever appear as `outer * inner_extent + inner`, so that their
    /// two loops can become one.
    pub(crate) fn joins(&self, outer: Var, inner: Var, inner_extent: &Size) -> bool {
        let mut nested = self.terms.iter().filter_map(|(atom, _)| atom.operand());
        self.stride(outer) == &self.stride(inner) * inner_extent
            && nested.all(|index| index.joins(outer, inner, inner_extent))
    }

    /// How the index changes when `var` runs over the `width` lanes of a vector.
    pub(crate) fn lanes(&self, var: Var, width: usize) -> Lanes {
        let (mut consecutive, mut aligned) = (false, self.offset.is_multiple_of(width));
        for (atom, coefficient) in &self.terms {
            match atom.lanes(var, width) {
                Lanes::Uniform => aligned &= coefficient.is_multiple_of(width),
                Lanes::Consecutive { .. } if coefficient.is(1) && !consecutive => {
                    consecutive = true
                }
                Lanes::Consecutive { .. } | Lanes::Scattered => return Lanes::Scattered,
            }
        }
        if consecutive {
            Lanes::Consecutive { aligned }
        } else {
            Lanes::Uniform
        }
    }

    /// The index for people, with the user's names for symbols.
    pub(crate) fn show(&self, symbols: &Symbols) -> String {
        let factor = |size: &Size| match symbols.show(size) {
            text if text.contains([' ', '*', '/']) => format!("({text})"),
            text => text,
        };
        let term = |(atom, coefficient): &(Atom, Size)| {
            let atom = match atom {
                Atom::Var(var) => format!("i{var}"),
                Atom::Div(index, size) => format!("({})/{}", index.show(symbols), factor(size)),
                Atom::Mod(index, size) => format!("({})%{}", index.show(symbols), factor(size)),
                Atom::Within(index, size) => {
                    format!("within({}, {})", index.show(symbols), symbols.show(size))
                }
                Atom::Data { value, size, .. } => {
                    format!("within(v{value}, {})", symbols.show(size))
                }
            };
            if coefficient.is(1) {
                atom
            } else {
                format!("{atom}*{}", factor(coefficient))
            }
        };
        let has_offset = self.terms.is_empty() || !self.offset.is(0);
        let offset = has_offset.then(|| symbols.show(&self.offset));
        let parts: Vec<String> = self.terms.iter().map(term).chain(offset).collect();
        parts.join(" + ").replace("+ -", "- ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_an_axis_and_flattening_again_leaves_no_division() {
        let (mut symbols, mut extents) = (Symbols::default(), Extents::new());
        let n = symbols.named("n");
        let shape = [n.clone(), 384.into()];
        let flat = Index::flatten(&Index::over(&shape, &mut extents), &shape);
        let split = [n, 3.into(), 4.into(), 32.into()];
        let indices = flat.clone().unflatten(&split, &extents);
        assert_eq!(indices[0].show(&symbols), "i0");
        assert_eq!(indices[3].show(&symbols), "(i1)%32");
        assert_eq!(
            indices[3].lanes(Var(1), 8),
            Lanes::Consecutive { aligned: true }
        );
        assert_eq!(indices[2].lanes(Var(1), 8), Lanes::Uniform);
        assert_eq!(indices[3].lanes(Var(1), 64), Lanes::Scattered);
        assert_eq!(Index::flatten(&indices, &split), flat);
        assert!(flat.covers(&Size::product(&shape), &extents));
    }

    #[test]
    fn overlapping_windows_do_not_cover_a_tensor_of_as_many_elements() {
        let mut extents = Extents::new();
        let vars = Index::over(&[2.into(), 3.into()], &mut extents);
        let mut index = vars[1].clone();
        index.add_scaled(&vars[0], &2.into());
        assert!(!index.covers(&6.into(), &extents));
    }
}
