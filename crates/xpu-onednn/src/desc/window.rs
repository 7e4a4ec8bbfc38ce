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
        ensure!(
            (3..=5).contains(&src.rank()) && dst.rank() == src.rank(),
            "src is {src} and dst is {dst}: both need a batch, channels, and the same 1 to 3 spatial axes"
        );
        let axes = src.rank() - 2;
        let setting = |name: &str, values: &[usize], least: usize| -> Result<Dims> {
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
        };
        let optional = |name: &str, values: &[usize], least: usize| match values {
            [] => Ok(Dims::from_elem(least, axes)),
            values => setting(name, values, least),
        };
        setting("the kernel", kernel, 1)?;
        let window = Self {
            strides: optional("the strides", &self.strides, 1)?,
            dilations: optional("the dilations", &self.dilations, 0)?,
            before: optional("the padding", &self.before, 0)?,
            after: optional("the padding", &self.after, 0)?,
        };
        let positions = |axis: usize| {
            let padded = src.dims()[2 + axis] + window.before[axis] + window.after[axis];
            let span = (kernel[axis] - 1) * (window.dilations[axis] + 1) + 1;
            padded
                .checked_sub(span)
                .map_or(0, |room| room / window.strides[axis] + 1)
        };
        let expected: Dims = (0..axes).map(positions).collect();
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

/// The builder methods of a primitive whose problem has a `window`.
macro_rules! window_settings {
    () => {
        /// The step along each spatial axis: 1 by default.
        pub fn strides(mut self, strides: impl AsRef<[usize]>) -> Self {
            self.0.window.strides = strides.as_ref().into();
            self
        }

        /// The gap between taps along each spatial axis, as in oneDNN: 0, the default, is dense.
        pub fn dilations(mut self, dilations: impl AsRef<[usize]>) -> Self {
            self.0.window.dilations = dilations.as_ref().into();
            self
        }

        /// The padding before and after each spatial axis: none by default.
        pub fn padding(mut self, before: impl AsRef<[usize]>, after: impl AsRef<[usize]>) -> Self {
            self.0.window.before = before.as_ref().into();
            self.0.window.after = after.as_ref().into();
            self
        }
    };
}
pub(crate) use window_settings;
