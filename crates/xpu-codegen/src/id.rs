//! Typed positions in the compiler's lists, so that using one list's position in another does not
//! compile.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::{fmt, slice, vec};

use crate::effort;

/// A position in one kind of list.
pub(crate) trait Id: Copy {
    fn new(position: usize) -> Self;
    fn position(self) -> usize;
}

/// Defines types that implement [`Id`]. They print as plain numbers. The graph's limits keep every
/// list far shorter than its id can count.
macro_rules! ids {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $visibility struct $name($number);

        impl $crate::id::Id for $name {
            fn new(position: usize) -> Self {
                debug_assert!(<$number>::try_from(position).is_ok());
                Self(position as $number)
            }

            fn position(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    )*};
}
pub(crate) use ids;

ids! {
    /// An operation as the user wrote it.
    pub(crate) struct GraphNodeId(u32);
    /// A primitive operation, after lowering.
    pub(crate) struct NodeId(u32);
    /// One of a graph's symbols, whose value is never negative.
    pub(crate) struct SymbolId(u32);

    /// One of a graph's inputs.
    pub(crate) struct InputId(u32);
    /// One of a graph's outputs.
    pub(crate) struct OutputId(u32);
    /// One of a graph's constants or weights.
    pub(crate) struct ConstantId(u32);
    /// A buffer that is computed once, from constants.
    pub(crate) struct FoldedId(u32);
    /// A tensor that a run stores for its later steps.
    pub(crate) struct ScratchId(u32);
    /// A buffer that those tensors are packed into.
    pub(crate) struct ArenaId(u32);

    /// One of a plan's generated kernels.
    pub(crate) struct KernelId(u32);
    /// One of a plan's kernels for small matrix products.
    pub(crate) struct ProductsId(u32);
    /// One of a kernel's buffer parameters.
    pub(crate) struct BufferId(u32);
    /// One of the values that a kernel's body computes.
    pub(crate) struct ValueId(u32);
}

/// A vector that is indexed by `I` and by nothing else.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct IdVec<I, T>(Vec<T>, PhantomData<I>);

impl<I: Id, T> IdVec<I, T> {
    pub(crate) const fn new() -> Self {
        Self(Vec::new(), PhantomData)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.position())
    }

    /// The id that the next [`push`](Self::push) returns.
    pub(crate) fn next_id(&self) -> I {
        I::new(self.len())
    }

    pub(crate) fn push(&mut self, item: T) -> I {
        let id = self.next_id();
        self.0.push(item);
        id
    }

    /// The id of the first item that equals `item`.
    pub(crate) fn find(&self, item: &T) -> Option<I>
    where
        T: PartialEq,
    {
        self.iter().position(|own| own == item).map(I::new)
    }

    /// The id of an equal item, which is pushed if there is none. It searches the whole vector.
    pub(crate) fn intern(&mut self, item: T) -> I
    where
        T: PartialEq,
    {
        self.find(&item).unwrap_or_else(|| self.push(item))
    }

    pub(crate) fn ids(&self) -> impl DoubleEndedIterator<Item = I> + Clone + use<I, T> {
        effort::count(self.len());
        (0..self.len()).map(I::new)
    }

    pub(crate) fn iter(&self) -> slice::Iter<'_, T> {
        effort::count(self.len());
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> slice::IterMut<'_, T> {
        effort::count(self.len());
        self.0.iter_mut()
    }

    /// Each item with its id.
    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + Clone {
        let entry = |(position, item)| (I::new(position), item);
        self.iter().enumerate().map(entry)
    }

    /// A vector with the same ids, such as a table of facts about this one's items.
    pub(crate) fn map<U>(&self, f: impl FnMut(&T) -> U) -> IdVec<I, U> {
        self.iter().map(f).collect()
    }
}

impl<I: Id, T> Default for IdVec<I, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<I, T: fmt::Debug> fmt::Debug for IdVec<I, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<I: Id, T> Index<I> for IdVec<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        effort::count(1);
        &self.0[id.position()]
    }
}

impl<I: Id, T> IndexMut<I> for IdVec<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        effort::count(1);
        &mut self.0[id.position()]
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<A: IntoIterator<Item = T>>(items: A) -> Self {
        Self(items.into_iter().collect(), PhantomData)
    }
}

impl<I, T> Extend<T> for IdVec<I, T> {
    fn extend<A: IntoIterator<Item = T>>(&mut self, items: A) {
        self.0.extend(items);
    }
}

impl<I, T> IntoIterator for IdVec<I, T> {
    type Item = T;
    type IntoIter = vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, I: Id, T> IntoIterator for &'a IdVec<I, T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
