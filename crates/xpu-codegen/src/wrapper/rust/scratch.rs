//! Support code that is copied only into Rust wrappers that use scratch memory.

use std::ops::Range;

use xpu_core::{AsViewMut, Buffer, Stream, View, ViewMut};

use super::support::{Error, convert, overflow};

const ALIGNMENT: usize = 128;

/// The arena that a tensor is in, and its bytes there.
type Region = (usize, Range<usize>);

/// A run's scratch tensors. Those that are never alive together may share bytes.
pub(super) struct Scratch {
    /// One buffer, unless it would be larger than the device can allocate.
    arenas: Vec<Buffer<u8>>,
    regions: Vec<Region>,
}

impl Scratch {
    /// A row is a tensor, its bytes, and the tensors of earlier rows that it must lie above.
    ///
    /// # Safety
    ///
    /// No byte is read before it is written.
    pub(super) unsafe fn stack(stream: &Stream, rows: &[&[i64]]) -> Result<Self, Error> {
        let limit = stream.device().properties().max_allocation;
        let (mut regions, mut sizes) = (vec![(0, 0..0); rows.len()], Vec::new());
        for row in rows {
            let (tensor, bytes) = (row[0] as usize, convert::<_, usize>(row[1])?);
            let below = row[2..].iter().map(|&below| &regions[below as usize]);
            let tops = below.map(|(arena, bytes): &Region| (*arena, bytes.end));
            let (mut arena, top) = tops.max().unwrap_or((0, 0));
            let mut start = top.next_multiple_of(ALIGNMENT);
            if start > 0 && start.saturating_add(bytes) as u64 > limit {
                (arena, start) = (arena + 1, 0);
            }
            let end = start.checked_add(bytes).ok_or_else(overflow)?;
            sizes.resize(sizes.len().max(arena + 1), 0);
            sizes[arena] = end.max(sizes[arena]);
            regions[tensor] = (arena, start..end);
        }
        // SAFETY: the caller's promise.
        let allocate = |bytes| unsafe { stream.uninit(bytes) };
        let arenas = sizes.into_iter().map(allocate).collect::<Result<_, _>>()?;
        Ok(Self { arenas, regions })
    }

    pub(super) fn view(&self, tensor: usize) -> Result<View<'_, u8>, Error> {
        let (arena, bytes) = self.regions[tensor].clone();
        Ok(self.arenas[arena].slice(bytes)?)
    }

    pub(super) fn pieces(&mut self) -> Pieces<'_> {
        let whole = self.arenas.iter_mut().map(Buffer::as_view_mut).enumerate();
        Pieces {
            pieces: whole.map(|(arena, view)| (arena, 0, view)).collect(),
            regions: &self.regions,
        }
    }
}

/// The arenas, cut up so that a primitive can borrow its result mutably and its operands beside it.
pub(super) struct Pieces<'a> {
    /// Each with its arena and its start there.
    pieces: Vec<(usize, usize, ViewMut<'a, u8>)>,
    regions: &'a [Region],
}

impl<'a> Pieces<'a> {
    /// The piece that holds the tensor, and its bytes there.
    fn find(&self, tensor: usize) -> Result<Region, Error> {
        let (arena, bytes) = &self.regions[tensor];
        let holds = |(own, start, view): &(usize, usize, ViewMut<'_, u8>)| {
            own == arena && *start <= bytes.start && bytes.end <= start + view.len()
        };
        let taken = || Error::InvalidInput("a step's scratch tensors overlap".into());
        let piece = self.pieces.iter().position(holds).ok_or_else(taken)?;
        let start = self.pieces[piece].1;
        Ok((piece, bytes.start - start..bytes.end - start))
    }

    pub(super) fn take(&mut self, tensor: usize) -> Result<ViewMut<'a, u8>, Error> {
        let (piece, bytes) = self.find(tensor)?;
        let (arena, start, view) = self.pieces.swap_remove(piece);
        let (view, after) = view.into_split(bytes.end)?;
        let (before, taken) = view.into_split(bytes.start)?;
        (self.pieces).extend([(arena, start, before), (arena, start + bytes.end, after)]);
        Ok(taken)
    }

    pub(super) fn view(&self, tensor: usize) -> Result<View<'_, u8>, Error> {
        let (piece, bytes) = self.find(tensor)?;
        Ok(self.pieces[piece].2.slice(bytes)?)
    }
}
