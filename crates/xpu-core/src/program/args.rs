//! The arguments of a launch.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::backend::{Address, Argument, Arguments};
use crate::kinds::Access;
use crate::memory::{AsView, AsViewMut, Buffer, Region, View, ViewMut};

mod sealed {
    pub trait Sealed {}
    pub trait SealedList {}
}

/// Local memory for a `local` pointer parameter, shared within each work-group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local(usize);

impl Local {
    /// Room for `len` elements.
    pub fn new<T: Pod>(len: usize) -> Self {
        Self(len.saturating_mul(size_of::<T>()))
    }
}

/// One argument of a kernel: a [`Pod`] value, [`Local`] memory, or a buffer or view. A shared borrow
/// declares that the kernel only reads the memory, and a mutable one that it may write.
pub trait KernelArg<'a>: sealed::Sealed {
    #[doc(hidden)]
    fn push_to(self, list: &mut ArgList<'a>);
}

/// All arguments of a launch: a tuple of up to 16 [`KernelArg`]s, or an `&`[`ArgList`].
pub trait KernelArgs: sealed::SealedList {
    #[doc(hidden)]
    fn with_list<R>(self, run: impl FnOnce(&ArgList<'_>) -> R) -> R;
}

/// Arguments whose number or types are known only at run time. Up to 32 stay off the heap.
///
/// ```
/// use xpu_core::{ArgList, Grid, Stream};
///
/// let stream = Stream::current()?;
/// let source = "kernel void set(global int *x, int to) { *x = to; }";
/// let set = stream.device().compile(source)?.kernel("set")?;
/// let mut x = stream.zeros::<i32>(1)?;
/// let mut args = ArgList::new();
/// args.push(&mut x).push(7);
/// // SAFETY: the arguments match the kernel's, and one work-item writes one element.
/// unsafe { stream.launch(&set, Grid::exact([1, 1, 1]), &args)? };
/// drop(args);
/// assert_eq!(stream.download(&x)?, [7]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ArgList<'a> {
    pub(crate) arguments: Arguments,
    /// These borrow for `'a`, so read them only through [`Self::uses`]. Naming `'a` in a `SmallVec`
    /// would make the list invariant: a function that takes one could not push its own locals.
    erased_uses: SmallVec<[(Region<'static>, Access); 12]>,
    borrows: PhantomData<Region<'a>>,
}

impl<'a> ArgList<'a> {
    /// No arguments.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next argument.
    #[inline]
    pub fn push(&mut self, argument: impl KernelArg<'a>) -> &mut Self {
        argument.push_to(self);
        self
    }

    /// Adds a value whose size is known only at run time.
    pub fn push_bytes(&mut self, value: &[u8]) -> &mut Self {
        self.arguments.push(Argument::Value(value));
        self
    }

    /// Adds **two** arguments, `global void *base, ulong byte_offset`, whose sum is the view.
    ///
    /// Unlike a plain view, this works at any offset of a `cl_mem`. The access is declared rather
    /// than borrowed, so one buffer can be both the source and the destination of a kernel.
    #[inline]
    pub fn push_based<T: Pod>(&mut self, view: View<'a, T>, access: Access) -> &mut Self {
        let address = view.region.address();
        let offset = if address.is_pointer() || view.region.bytes == 0 {
            0
        } else {
            address.offset
        };
        self.push_memory(
            view.region,
            Address {
                offset: address.offset - offset,
                ..address
            },
            access,
        );
        self.push(offset as u64)
    }

    #[inline]
    fn push_memory(&mut self, region: Region<'a>, address: Address, access: Access) {
        self.arguments.push(if region.bytes == 0 {
            Argument::Null
        } else {
            Argument::Memory(address)
        });
        // SAFETY: only the lifetime changes, and `uses` gives the region back with its own.
        let region = unsafe { std::mem::transmute::<Region<'a>, Region<'static>>(region) };
        self.erased_uses.push((region, access));
    }

    /// The memory among the arguments.
    #[inline]
    pub(crate) fn uses(&self) -> &[(Region<'a>, Access)] {
        &self.erased_uses
    }
}

impl fmt::Debug for ArgList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.arguments.iter()).finish()
    }
}

impl<T: Pod> sealed::Sealed for T {}

impl<'a, T: Pod> KernelArg<'a> for T {
    #[inline]
    fn push_to(self, list: &mut ArgList<'a>) {
        list.arguments
            .push(Argument::Value(bytemuck::bytes_of(&self)));
    }
}

impl sealed::Sealed for Local {}

impl<'a> KernelArg<'a> for Local {
    fn push_to(self, list: &mut ArgList<'a>) {
        list.arguments.push(Argument::Local(self.0));
    }
}

macro_rules! memory_arguments {
    ($($memory:ty: $access:ident, $view:expr;)*) => {$(
        impl<'a, T: Pod> sealed::Sealed for $memory {}

        impl<'a, T: Pod> KernelArg<'a> for $memory {
            #[inline]
            fn push_to(self, list: &mut ArgList<'a>) {
                let view: fn(Self) -> View<'a, T> = $view;
                let region = view(self).region;
                list.push_memory(region, region.address(), Access::$access);
            }
        }
    )*};
}

memory_arguments! {
    View<'a, T>: Read, |view| view;
    &'a View<'_, T>: Read, |view| view.as_view();
    &'a ViewMut<'_, T>: Read, |view| view.as_view();
    &'a Buffer<T>: Read, |buffer| buffer.as_view();
    ViewMut<'a, T>: Write, |view| view.into_view();
    &'a mut ViewMut<'_, T>: Write, |view| view.as_view_mut().into_view();
    &'a mut Buffer<T>: Write, |buffer| buffer.as_view_mut().into_view();
}

impl sealed::SealedList for &ArgList<'_> {}

impl KernelArgs for &ArgList<'_> {
    #[inline]
    fn with_list<R>(self, run: impl FnOnce(&ArgList<'_>) -> R) -> R {
        run(self)
    }
}

impl sealed::SealedList for () {}

impl KernelArgs for () {
    fn with_list<R>(self, run: impl FnOnce(&ArgList<'_>) -> R) -> R {
        run(&ArgList::new())
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> sealed::SealedList for ($first, $($rest,)*) {}

        impl<'a, $first: KernelArg<'a>, $($rest: KernelArg<'a>),*> KernelArgs for ($first, $($rest,)*) {
            #[inline]
            #[allow(non_snake_case)]
            fn with_list<R>(self, run: impl FnOnce(&ArgList<'_>) -> R) -> R {
                let ($first, $($rest,)*) = self;
                let mut list = ArgList::new();
                list.push($first)$(.push($rest))*;
                run(&list)
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
