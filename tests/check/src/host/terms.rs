//! Sums, and the taps of a window.

use crate::{bounds::UNDERFLOW, syntax::shape::Window};

/// A sum, and the sum of its terms' magnitudes, which its bound is relative to.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    pub(super) total: f64,
    pub(super) magnitude: f64,
}

impl Sum {
    pub(super) fn add(&mut self, term: f64) {
        self.total += term;
        self.magnitude += term.abs();
    }

    pub(super) fn of(terms: impl Iterator<Item = f64>) -> Self {
        let mut sum = Self::default();
        terms.for_each(|term| sum.add(term));
        sum
    }

    /// The total, and the error that a `relative` bound allows it.
    pub(super) fn within(self, relative: f64, terms: usize) -> (f64, f64) {
        (
            self.total,
            relative * self.magnitude + terms as f64 * UNDERFLOW,
        )
    }

    /// The same for the total over `count`.
    pub(super) fn mean_within(self, relative: f64, count: usize) -> (f64, f64) {
        let [mean, size] = [self.total, self.magnitude].map(|sum| sum / count as f64);
        (mean, relative * size + count as f64 * UNDERFLOW)
    }
}

/// Calls `visit` for each tap of output pixel `pixel` that is inside the input, with the tap's
/// position in the kernel and in one channel of the input. All positions are row-major.
pub(super) fn for_each_tap(window: &Window, mut pixel: usize, mut visit: impl FnMut(usize, usize)) {
    // A missing axis has one tap, at 0.
    let mut axes = [(1, 1, 1, 0); 3];
    for (slot, axis) in axes.iter_mut().rev().zip(window.axes.iter().rev()) {
        let start = (pixel % axis.output * axis.stride) as isize - axis.before as isize;
        *slot = (axis.kernel, axis.input, axis.dilation + 1, start);
        pixel /= axis.output;
    }
    let along = |axis: usize, (outer_tap, outer_at): (usize, usize)| {
        let (kernel, input, step, start) = axes[axis];
        (0..kernel).filter_map(move |tap| {
            let at = (tap * step)
                .checked_add_signed(start)
                .filter(|&at| at < input)?;
            Some((outer_tap * kernel + tap, outer_at * input + at))
        })
    };
    along(0, (0, 0))
        .flat_map(|plane| along(1, plane))
        .flat_map(|line| along(2, line))
        .for_each(|(tap, at)| visit(tap, at));
}
