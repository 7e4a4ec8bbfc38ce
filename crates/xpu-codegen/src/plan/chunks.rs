//! Finds loads whose elements can be picked out of aligned vectors.
//!
//! Eight lanes of `x[2*i + 1]` would take eight loads of one element. They all lie in two aligned
//! *chunks* of eight, which `x[2*i]` lies in too, so a pool's window or a transposed block costs a
//! few wide loads. A chunk is read whole, so its buffer must end on one.

use super::kernel::ScheduledKernel;
use crate::id::BufferId;
use crate::index::{Atom, Index, Lanes, Var};
use crate::size::Size;

/// With lanes further apart than this, most of a chunk would be read for nothing.
const MAX_STRIDE: i64 = 4;

/// A load in which lane `l` reads `l * stride + first` elements past the start of a chunk.
#[derive(Debug)]
pub(crate) struct Chunks {
    /// The elements in a chunk.
    pub width: usize,
    stride: i64,
    first: i64,
    start: Index,
    /// If the lanes move within one part of a concatenation: its size, and where it starts.
    part: Option<(Size, Index)>,
}

impl Chunks {
    /// `known` gives the variables that are constants in this copy of an unrolled loop.
    pub(crate) fn of(
        kernel: &ScheduledKernel,
        buffer: BufferId,
        index: &Index,
        known: impl Fn(Var) -> Option<i64>,
    ) -> Option<Self> {
        if kernel.ragged.is_some() {
            return None;
        }
        let is_vector = |atom: &Atom| kernel.vector.is_some_and(|var| *atom == Atom::Var(var));
        let moves = |atom: &Atom| kernel.across_lanes(&atom.clone().into()) != Lanes::Uniform;
        let nested = (index.terms.iter())
            .position(|(atom, _)| matches!(atom, Atom::Within(..)) && moves(atom));
        let (mut start, mut part) = (index.clone(), None);
        if let Some(position) = nested {
            let (Atom::Within(inside, size), factor) = start.terms.remove(position) else {
                return None;
            };
            if !factor.is(1) || start.terms.iter().any(|(atom, _)| moves(atom)) {
                return None;
            }
            part = Some((size, std::mem::replace(&mut start, (*inside).clone())));
        }

        let stride = kernel
            .vector
            .map_or(Some(0), |var| start.stride(var).as_fixed())?;
        let mut first = start.offset.constant();
        start.offset = &start.offset - &Size::fixed(first);
        // How many neighbouring elements the unrolled copies read between them.
        let mut shared = 1;
        for (atom, factor) in std::mem::take(&mut start.terms) {
            match atom {
                _ if is_vector(&atom) => {}
                Atom::Var(own)
                    if let (Some(value), Some(factor)) = (known(own), factor.as_fixed()) =>
                {
                    first = first.checked_add(value.checked_mul(factor)?)?;
                    if factor == 1 {
                        shared = kernel.body.extents[own].as_fixed()?.max(shared);
                    }
                    continue;
                }
                _ if moves(&atom) => return None,
                _ => {}
            }
            start.terms.push((atom, factor));
        }

        let is_aligned = |index: &Index, width: usize| {
            let step = |(atom, factor): &(Atom, Size)| match is_vector(atom) {
                true => factor * &kernel.lanes.into(),
                false => factor.clone(),
            };
            index.offset.is_multiple_of(width)
                && index
                    .terms
                    .iter()
                    .all(|term| step(term).is_multiple_of(width))
        };
        let suits = |&width: &usize| {
            ((1..=MAX_STRIDE.min(width as i64 / 2)).contains(&stride) || width as i64 <= shared)
                && is_aligned(&start, width)
                && (part.as_ref()).is_none_or(|(size, from)| {
                    size.is_multiple_of(width) && is_aligned(from, width)
                })
        };
        let widest = *kernel.chunk_limits.get(buffer)?;
        let width = (1..=widest.ilog2()).rev().map(|log| 1 << log).find(suits)?;
        Some(Self {
            width,
            stride,
            first,
            start,
            part,
        })
    }

    /// Where the chunk that holds this lane's element starts, and the element's place in it.
    ///
    /// A chunk is wholly inside a part of a concatenation or wholly outside. One outside is replaced
    /// with the part's first, whose elements are as unused as those that were asked for.
    pub(crate) fn locate(&self, lane: usize) -> (Index, usize) {
        let element = self.first + lane as i64 * self.stride;
        let place = element.rem_euclid(self.width as i64);
        let mut index = self.start.clone();
        index.offset = &index.offset + &Size::fixed(element - place);
        if let Some((size, from)) = &self.part {
            index = Atom::Within(index.into(), size.clone()).into();
            index.add_scaled(from, &Size::ONE);
        }
        (index, place as usize)
    }
}

/// Whether each load along the row is one access for all lanes, or can be read in chunks once the
/// row is unrolled, and each store along it is an aligned vector. Without vectors, one load in
/// chunks is a gain.
pub(super) fn has_wide_accesses(kernel: &ScheduledKernel) -> bool {
    let body = &kernel.body;
    let known = |var| body.inner.contains(&var).then_some(0);
    let has_chunks = |(buffer, index)| Chunks::of(kernel, buffer, index, known).is_some();
    let mut along_row = body.accesses().filter(|(_, index)| body.uses_inner(index));
    if kernel.vector.is_none() {
        return along_row.any(has_chunks);
    }
    along_row.all(|access| match kernel.across_lanes(access.1) {
        Lanes::Uniform | Lanes::Consecutive { aligned: true } => true,
        Lanes::Consecutive { .. } | Lanes::Scattered => has_chunks(access),
    })
}
