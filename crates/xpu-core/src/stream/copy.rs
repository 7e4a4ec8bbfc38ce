//! Copies between buffers.

use std::ops::RangeBounds;
use std::sync::Arc;

use super::handle::Stream;
use super::host::{CHUNK, check_lengths};
use super::recorder::{refuse_in_capture, transfer_label};
use super::submit::take_turn;
use crate::backend::{Command, Rows, Transfer};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::kinds::Access;
use crate::memory::{Allocation, AsView, AsViewMut, Region, resolve};
use crate::order::Turn;

/// A rectangle for [`Stream::copy_2d`], in elements. It starts at the start of each view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    rows: usize,
    columns: usize,
    src_pitch: usize,
    dst_pitch: usize,
}

impl Rect {
    /// Rows that follow each other directly, at both ends.
    pub fn new(rows: usize, columns: usize) -> Self {
        Self {
            rows,
            columns,
            src_pitch: columns,
            dst_pitch: columns,
        }
    }

    /// The elements from the start of one row of the source to the next.
    #[must_use]
    pub fn src_pitch(self, src_pitch: usize) -> Self {
        Self { src_pitch, ..self }
    }

    /// The elements from the start of one row of the destination to the next.
    #[must_use]
    pub fn dst_pitch(self, dst_pitch: usize) -> Self {
        Self { dst_pitch, ..self }
    }

    fn check(self, end: &str, pitch: usize, len: usize) -> Result<()> {
        let Self { rows, columns, .. } = self;
        if pitch < columns {
            return Err(Error::invalid(format!(
                "the {end}'s pitch of {pitch} is less than the {columns} columns"
            )));
        }
        let needed = if rows == 0 || columns == 0 {
            0
        } else {
            (rows - 1) as u128 * pitch as u128 + columns as u128
        };
        if needed > len as u128 {
            return Err(Error::invalid(format!(
                "{rows} rows of {columns} at a pitch of {pitch} need {needed} elements, and the {end} has {len}"
            )));
        }
        Ok(())
    }
}

impl Stream {
    /// Copies `src` into `dst`, whatever their kinds of memory.
    ///
    /// Either may be of another device or context. Unless this device can reach that memory, the
    /// data then passes through the host, on the current stream of that device, and the call blocks
    /// until it has been read.
    ///
    /// # Errors
    /// The lengths differ.
    pub fn copy<S, D>(&self, src: &S, dst: &mut D) -> Result<()>
    where
        S: AsView,
        D: AsViewMut<Elem = S::Elem>,
    {
        self.device.attempt("copy", || {
            let (src, dst) = (src.as_view(), dst.as_view_mut().into_view());
            check_lengths(src.len(), dst.len())?;
            if *src.device() == self.device && *dst.device() == self.device {
                self.copy_region(src.region, dst.region, None)
            } else {
                self.copy_across(src.region, dst.region)
            }
        })
    }

    /// Copies a rectangle from the start of `src` to the start of `dst`.
    ///
    /// ```
    /// use xpu_core::{Rect, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let image = stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
    /// let mut corner = stream.zeros(4)?;
    /// stream.copy_2d(&image.slice(4..)?, &mut corner, Rect::new(2, 2).src_pitch(3))?;
    /// assert_eq!(stream.download(&corner)?, [5, 6, 8, 9]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// A pitch is less than a row, the rectangle leaves a view, or a view is of another device.
    pub fn copy_2d<S, D>(&self, src: &S, dst: &mut D, rect: Rect) -> Result<()>
    where
        S: AsView,
        D: AsViewMut<Elem = S::Elem>,
    {
        self.device.attempt("copy a rectangle", || {
            let (src, dst) = (src.as_view(), dst.as_view_mut().into_view());
            rect.check("source", rect.src_pitch, src.len())?;
            rect.check("destination", rect.dst_pitch, dst.len())?;
            let (src, dst, size) = (src.region, dst.region, size_of::<S::Elem>());
            let uses = [(src, Access::Read), (dst, Access::Write)];
            if rect.rows == 0 || rect.columns == 0 || size == 0 {
                return self.check_devices(&uses);
            }
            let (count, width) = (rect.rows, rect.columns * size);
            if count == 1 || rect == Rect::new(rect.rows, rect.columns) {
                return self.copy_region(
                    src.part(0, count * width),
                    dst.part(0, count * width),
                    None,
                );
            }
            let rows = Rows {
                count,
                width,
                src_pitch: rect.src_pitch * size,
                dst_pitch: rect.dst_pitch * size,
            };
            // SAFETY: the rectangle was checked against both views.
            unsafe {
                self.transfer(
                    Transfer::CopyRows {
                        src: src.address(),
                        dst: dst.address(),
                        rows,
                    },
                    &uses,
                    None,
                    None,
                )
            }
        })
    }

    /// Copies the elements in `src` so that they start at `dst`, as [`slice::copy_within`] does. The
    /// two ranges may overlap.
    ///
    /// # Errors
    /// Either range leaves the view, or there is no memory for the temporary of an overlap.
    pub fn copy_within<D: AsViewMut>(
        &self,
        buffer: &mut D,
        src: impl RangeBounds<usize>,
        dst: usize,
    ) -> Result<()> {
        self.device.attempt("copy within a buffer", || {
            let view = buffer.as_view_mut().into_view();
            let range = resolve(src, view.len())?;
            let to = view.slice(dst..dst.saturating_add(range.len()))?.region;
            let from = view.slice(range)?.region;
            if from.offset.abs_diff(to.offset) >= from.bytes {
                return self.copy_region(from, to, None);
            }
            from.check_device(&self.device)?;
            let allocation = Allocation::new(
                &self.device,
                self.timeline(),
                from.allocation.kind,
                from.bytes,
            )?;
            let temporary = Region {
                allocation: &allocation,
                offset: 0,
                bytes: from.bytes,
            };
            let turn = take_turn(&[(to, Access::Write)]);
            let copied = self
                .copy_region(from, temporary, Some(&turn))
                .and_then(|()| self.copy_region(temporary, to, Some(&turn)));
            allocation.disown();
            copied
        })
    }

    /// The regions are of one length, and do not overlap.
    pub(super) fn copy_region(
        &self,
        src: Region<'_>,
        dst: Region<'_>,
        turn: Option<&Turn<'_>>,
    ) -> Result<()> {
        let uses = [(src, Access::Read), (dst, Access::Write)];
        if src.bytes == 0 {
            return self.check_devices(&uses);
        }
        // SAFETY: the copy covers exactly the two regions.
        unsafe {
            self.transfer(
                Transfer::Copy {
                    src: src.address(),
                    dst: dst.address(),
                    bytes: src.bytes,
                },
                &uses,
                None,
                turn,
            )
        }
    }

    fn reaches(&self, region: Region<'_>) -> Result<bool> {
        let Allocation {
            device: owner,
            kind,
            ..
        } = &**region.allocation;
        Ok(*owner == self.device
            || Arc::ptr_eq(&owner.0.context, &self.device.0.context)
                && self
                    .device
                    .runtime()?
                    .raw
                    .reaches(owner.identity().handle, *kind)?)
    }

    /// Events work throughout a context, so this is ordered like any use on another stream.
    fn copy_in_context(&self, src: Region<'_>, dst: Region<'_>) -> Result<()> {
        let copy = Transfer::Copy {
            src: src.address(),
            dst: dst.address(),
            bytes: src.bytes,
        };
        let mut submission =
            self.acquire_in_context(&[(src, Access::Read), (dst, Access::Write)], None)?;
        // SAFETY: the copy covers exactly the two regions, whose uses are recorded.
        unsafe {
            self.enqueue(&mut submission, Command::Transfer(copy), || {
                transfer_label(&copy)
            })
        }
    }

    fn copy_across(&self, src: Region<'_>, dst: Region<'_>) -> Result<()> {
        if src.bytes == 0 {
            return Ok(());
        }
        let stream_of = |device: &Device| {
            if *device == self.device {
                Ok(self.clone())
            } else {
                device.current_stream()
            }
        };
        let (from, to) = (
            stream_of(&src.allocation.device)?,
            stream_of(&dst.allocation.device)?,
        );
        [self, &from, &to]
            .iter()
            .try_for_each(|stream| refuse_in_capture(stream.id()))?;
        if self.reaches(src)? && self.reaches(dst)? {
            return self.copy_in_context(src, dst);
        }
        if from == to {
            to.device
                .attempt("copy", || to.copy_region(src, dst, None))?;
        } else {
            let turn = take_turn(&[(src, Access::Read), (dst, Access::Write)]);
            for offset in (0..src.bytes).step_by(CHUNK) {
                let bytes = CHUNK.min(src.bytes - offset);
                let upload = |data: &[u8]| {
                    to.device.attempt("upload", || {
                        to.write_region(data, dst.part(offset, bytes), Some(&turn))
                    })
                };
                from.device.attempt("download", || {
                    from.with_downloaded(src.part(offset, bytes), Some(&turn), upload)
                })??;
            }
        }
        if to == *self {
            Ok(())
        } else {
            self.wait(&to.barrier()?)
        }
    }
}
