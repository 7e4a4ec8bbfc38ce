//! Which pages of the KV cache each sequence has.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use crate::model::CacheShape;

#[derive(Debug, Default)]
struct Sequence {
    length: usize,
    pages: Vec<i32>,
}

/// Sequences are numbered by the caller. One that was never named is empty.
#[derive(Debug)]
pub(super) struct Pages {
    shape: CacheShape,
    /// The most tokens in one sequence.
    context: usize,
    free: Vec<i32>,
    sequences: HashMap<usize, Sequence>,
}

impl Pages {
    pub(super) fn new(shape: CacheShape, context: usize) -> Self {
        Self {
            shape,
            context,
            free: (0..shape.pages as i32).rev().collect(),
            sequences: HashMap::new(),
        }
    }

    pub(super) fn length(&self, sequence: usize) -> usize {
        self.sequences.get(&sequence).map_or(0, |s| s.length)
    }

    /// Frees the pages of every sequence.
    pub(super) fn clear(&mut self) {
        *self = Self::new(self.shape, self.context);
    }

    /// Fails unless all these sequences can have these lengths at once.
    pub(super) fn check_room(&self, lengths: &[(usize, usize)]) -> Result<()> {
        let pages = |length: usize| length.div_ceil(self.shape.page_size);
        let mut wanted = 0;
        for &(sequence, length) in lengths {
            ensure!(
                length <= self.context,
                "the context is full: {length} tokens do not fit in {}; --context sets its size",
                self.context
            );
            wanted += pages(length).saturating_sub(pages(self.length(sequence)));
        }
        ensure!(
            wanted <= self.free.len(),
            "the context is full: {wanted} more pages of {} tokens are needed, and {} are free",
            self.shape.page_size,
            self.free.len()
        );
        Ok(())
    }

    /// Takes or frees pages, and says whether the sequence's pages changed.
    pub(super) fn set_length(&mut self, sequence: usize, length: usize) -> Result<bool> {
        self.check_room(&[(sequence, length)])?;
        let entry = self.sequences.entry(sequence).or_default();
        let (had, needs) = (entry.pages.len(), length.div_ceil(self.shape.page_size));
        if needs > had {
            let rest = self.free.len() - (needs - had);
            entry.pages.extend(self.free.drain(rest..).rev());
        } else {
            self.free.extend(entry.pages.drain(needs..).rev());
        }
        entry.length = length;
        if length == 0 {
            // A server may never use this number again.
            self.sequences.remove(&sequence);
        }
        Ok(needs != had)
    }

    /// The sequence's row of the page table. Attention reads no entry past its length.
    pub(super) fn table(&self, sequence: usize) -> Vec<i32> {
        let pages = self.sequences.get(&sequence).map(|s| s.pages.clone());
        let mut row = pages.unwrap_or_default();
        row.resize(self.shape.pages, -1);
        row
    }
}
