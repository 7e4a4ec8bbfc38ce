//! Fills, with elements of any size at any offset.

use super::handle::Stream;
use super::submit::take_turn;
use crate::backend::{Pattern, Transfer};
use crate::error::Result;
use crate::kinds::Access;
use crate::memory::{AsViewMut, Region};

/// How much of an irregular fill is uploaded, before copies on the device double it.
const SEED_BYTES: usize = 64 << 10;

impl Stream {
    /// Sets every element of `dst` to `value`.
    ///
    /// # Errors
    /// `dst` is of another device.
    pub fn fill<D: AsViewMut>(&self, dst: &mut D, value: D::Elem) -> Result<()> {
        let dst = dst.as_view_mut().into_view().region;
        self.device
            .attempt("fill", || self.fill_region(dst, bytemuck::bytes_of(&value)))
    }

    fn fill_region(&self, dst: Region<'_>, element: &[u8]) -> Result<()> {
        if dst.bytes == 0 {
            return dst.check_device(&self.device);
        }
        let longest = self
            .device
            .runtime()?
            .raw
            .max_fill_pattern()
            .min(dst.address().alignment());
        if let Some(pattern) =
            Pattern::of(element).filter(|pattern| pattern.bytes().len() <= longest)
        {
            // Drivers fill faster with a longer pattern.
            let pattern = pattern.widened(longest.min(1 << dst.bytes.trailing_zeros()));
            let fill = Transfer::Fill {
                dst: dst.address(),
                pattern,
                bytes: dst.bytes,
            };
            // SAFETY: the fill covers exactly the region.
            return unsafe { self.transfer(fill, &[(dst, Access::Write)], None, None) };
        }

        let seed = element.repeat(dst.bytes.min(SEED_BYTES).div_ceil(element.len()));
        let turn = take_turn(&[(dst, Access::Write)]);
        self.write_region(&seed, dst.part(0, seed.len()), Some(&turn))?;
        let mut filled = seed.len();
        while filled < dst.bytes {
            let step = filled.min(dst.bytes - filled);
            self.copy_region(dst.part(0, step), dst.part(filled, step), Some(&turn))?;
            filled += step;
        }
        Ok(())
    }
}
