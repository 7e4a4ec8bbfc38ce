//! Borrows scratch tensors from the arenas that they are packed into.

use std::ops::Range;

use smallvec::SmallVec;
use xpu_core::{View, ViewMut};

use super::resident::missing;
use crate::error::Result;
use crate::id::{IdVec, ScratchId};
use crate::plan::packing::{Home, Region};
use crate::plan::steps::Place;

/// The arenas during one step. It cuts out the tensors that it writes, and reads from the rest.
pub(super) struct Arenas<'a> {
    pieces: SmallVec<[Piece<'a>; 4]>,
    regions: &'a IdVec<ScratchId, Region>,
}

struct Piece<'a> {
    home: Home,
    start: usize,
    bytes: ViewMut<'a, u8>,
}

impl<'a> Arenas<'a> {
    pub(super) fn new(
        arenas: impl Iterator<Item = (Home, ViewMut<'a, u8>)>,
        regions: &'a IdVec<ScratchId, Region>,
    ) -> Self {
        let whole = |(home, bytes)| Piece {
            home,
            start: 0,
            bytes,
        };
        Self {
            pieces: arenas.map(whole).collect(),
            regions,
        }
    }

    /// The position of the piece that holds the tensor, and the tensor's bytes within it.
    fn find(&self, tensor: ScratchId) -> Result<(usize, Range<usize>)> {
        let Region { home, bytes } = &self.regions[tensor];
        let within = |(position, piece): (usize, &Piece<'_>)| {
            let start = bytes.start.checked_sub(piece.start)?;
            let end = start + bytes.len();
            (piece.home == *home && end <= piece.bytes.len()).then_some((position, start..end))
        };
        let found = self.pieces.iter().enumerate().find_map(within);
        found.ok_or_else(|| missing(Place::Scratch(tensor)))
    }

    pub(super) fn cut_out(&mut self, tensor: ScratchId) -> Result<ViewMut<'a, u8>> {
        let (position, range) = self.find(tensor)?;
        let Piece { home, start, bytes } = self.pieces.swap_remove(position);
        let (bytes, after) = bytes.into_split(range.end)?;
        let (before, tensor) = bytes.into_split(range.start)?;
        for (start, bytes) in [(start, before), (start + range.end, after)] {
            self.pieces.push(Piece { home, start, bytes });
        }
        Ok(tensor)
    }

    pub(super) fn view(&self, tensor: ScratchId) -> Result<View<'_, u8>> {
        let (position, range) = self.find(tensor)?;
        Ok(self.pieces[position].bytes.slice(range)?)
    }
}
