//! The strides, dilations and padding of a convolution's or a pooling's window, which slides over
//! one to three spatial axes. A *tap* is one position in the window: a 3x3 window has nine.

use std::fmt::Write;

use crate::desc::{Dims, MemoryDesc};
use crate::error::{Result, ensure};

/// The largest window, stride, dilation or padding, so that a product of two fits in 64 bits.
const MAX_SETTING: usize = i32::MAX as usize;

/// A value per spatial axis for each setting. An empty list stands for the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub strides: Dims,
    /// The elements skipped between taps. 0 is dense, as in oneDNN; PyTorch calls that 1.
    pub dilations: Dims,
    /// The padding before the first element.
    pub before: Dims,
    /// The padding after the last.
    pub after: Dims,
}

impl Window {
    /// Fills in the defaults, and checks that `dst` has one element for each position of the
    /// window in `src`. `kernel` is its size along each spatial axis: those after the first two.
    pub(crate) fn resolve(
        &self,
        src: &MemoryDesc,
        dst: &MemoryDesc,
        kernel: &[usize],
    ) -> Result<Self> {
        let window = self.with_defaults(src, dst, kernel)?;
        let expected: Dims = (0..kernel.len())
            .map(|axis| window.positions(axis, src.dims()[2 + axis], kernel))
            .collect();
        ensure!(
            dst.dims()[2..] == *expected,
            "dst is {dst}, but its spatial axes must be {expected:?}: the positions in src {src} of \
             a kernel {kernel:?} with strides {:?}, dilations {:?}, and padding {:?} and {:?}",
            window.strides,
            window.dilations,
            window.before,
            window.after
        );
        Ok(window)
    }

    /// [`resolve`](Self::resolve) for a transposed convolution, whose window slides over `dst`. The
    /// last `output_padding` elements of each axis of `dst` do not count.
    pub(crate) fn resolve_transposed(
        &self,
        src: &MemoryDesc,
        dst: &MemoryDesc,
        kernel: &[usize],
        output_padding: &[usize],
    ) -> Result<Self> {
        let window = self.with_defaults(src, dst, kernel)?;
        let extra = optional_setting("the output padding", output_padding, 0, kernel.len())?;
        for (axis, (&input, &output)) in src.dims()[2..].iter().zip(&dst.dims()[2..]).enumerate() {
            let (stride, span) = (window.strides[axis], window.span(axis, kernel));
            let cut = window.before[axis] + window.after[axis];
            let least = (input as i128 - 1) * stride as i128 + (span + extra[axis]) as i128;
            let least = least - cut as i128;
            ensure!(
                (least..least + stride as i128).contains(&(output as i128)),
                "dst is {dst}, but its spatial axis {axis} must have {least} elements, or less than \
                 a stride more: src is {src}, the window spans {span}, the stride is {stride}, the \
                 padding {cut} and the output padding {}",
                extra[axis]
            );
        }
        Ok(window)
    }

    /// From the window's first tap to its last, both included.
    fn span(&self, axis: usize, kernel: &[usize]) -> usize {
        (kernel[axis] - 1) * (self.dilations[axis] + 1) + 1
    }

    /// How many places the window has along an axis of `size` elements.
    fn positions(&self, axis: usize, size: usize, kernel: &[usize]) -> usize {
        (size + self.before[axis] + self.after[axis])
            .checked_sub(self.span(axis, kernel))
            .map_or(0, |room| room / self.strides[axis] + 1)
    }

    /// Checks the ranks and each setting's range, and fills in the defaults.
    fn with_defaults(&self, src: &MemoryDesc, dst: &MemoryDesc, kernel: &[usize]) -> Result<Self> {
        ensure!(
            (3..=5).contains(&src.rank()) && dst.rank() == src.rank(),
            "src is {src} and dst is {dst}: both need a batch, channels, and the same 1 to 3 spatial axes"
        );
        let axes = src.rank() - 2;
        setting("the kernel", kernel, 1, axes)?;
        Ok(Self {
            strides: optional_setting("the strides", &self.strides, 1, axes)?,
            dilations: optional_setting("the dilations", &self.dilations, 0, axes)?,
            before: optional_setting("the padding", &self.before, 0, axes)?,
            after: optional_setting("the padding", &self.after, 0, axes)?,
        })
    }

    /// The spatial part of a benchdnn problem: `_ih8oh8kh3sh1dh0ph1_iw...`.
    pub(crate) fn verbose(&self, src: &MemoryDesc, dst: &MemoryDesc, kernel: &[usize]) -> String {
        let mut text = String::new();
        for (axis, letter) in "dhw"[3 - kernel.len()..].chars().enumerate() {
            let lists = [
                &src.dims()[2..],
                &dst.dims()[2..],
                kernel,
                &self.strides,
                &self.dilations,
                &self.before,
            ];
            text.push('_');
            for (name, values) in "ioksdp".chars().zip(lists) {
                // Writing to a `String` cannot fail.
                let _ = write!(text, "{name}{letter}{}", values[axis]);
            }
        }
        text
    }
}

/// Checks that a setting has a value of at least `least` for each of the spatial `axes`.
fn setting(name: &str, values: &[usize], least: usize, axes: usize) -> Result<Dims> {
    ensure!(
        values.len() == axes,
        "{name} {values:?} must have a value for each of {axes} spatial axes"
    );
    let in_range = values
        .iter()
        .all(|value| (least..=MAX_SETTING).contains(value));
    ensure!(
        in_range,
        "{name} {values:?} must be from {least} to {MAX_SETTING}"
    );
    Ok(values.into())
}

/// The same for a setting that is `least` by default.
fn optional_setting(name: &str, values: &[usize], least: usize, axes: usize) -> Result<Dims> {
    match values {
        [] => Ok(Dims::from_elem(least, axes)),
        values => setting(name, values, least, axes),
    }
}

/// The builder methods of a primitive whose problem has a `window`, itself or in the named field.
macro_rules! window_settings {
    ($($field:ident)?) => {
        /// The step along each spatial axis: 1 by default.
        pub fn strides(mut self, strides: impl AsRef<[usize]>) -> Self {
            self.0 $(.$field)? .window.strides = strides.as_ref().into();
            self
        }

        /// The gap between taps along each spatial axis, as in oneDNN: 0, the default, is dense.
        pub fn dilations(mut self, dilations: impl AsRef<[usize]>) -> Self {
            self.0 $(.$field)? .window.dilations = dilations.as_ref().into();
            self
        }

        /// The padding before and after each spatial axis: none by default.
        pub fn padding(mut self, before: impl AsRef<[usize]>, after: impl AsRef<[usize]>) -> Self {
            self.0 $(.$field)? .window.before = before.as_ref().into();
            self.0 $(.$field)? .window.after = after.as_ref().into();
            self
        }
    };
}
pub(crate) use window_settings;
