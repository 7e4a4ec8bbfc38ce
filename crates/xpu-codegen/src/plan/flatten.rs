//! Gives vectors to a kernel whose last axis is too short or too odd for them.
//!
//! The result of `x * scale`, with a scale for each channel of 7 x 7 pixels, is one run in memory.
//! So one variable can run over channels and pixels together, and the data moves in whole vectors.
//! Each lane then divides by 49 to find its scale.

use crate::fuse::body::Body;
use crate::index::{Atom, Index, Lanes, Var};
use crate::size::Size;

/// An axis up to this long may be read across memory. The lanes then follow only that many streams,
/// such as an image's three planes.
const MAX_STREAMS: i64 = 8;

/// `body`, which has no reductions, with as many of its last loops joined as it takes to make the
/// last a multiple of `lanes`.
pub(super) fn flattened(body: &Body, lanes: usize) -> Option<Body> {
    let (mut body, &last) = (body.clone(), body.outer.last()?);
    let is_short = body.extents[last].as_fixed()? <= MAX_STREAMS;
    let is_strided = |index: &Index| index.is_affine() && index.lanes(last, 1) == Lanes::Scattered;
    if !is_short && body.accesses().any(|(_, index)| is_strided(index)) {
        return None;
    }
    while !body.extents[last].is_multiple_of(lanes) {
        let slower = body.outer.remove(body.outer.len().checked_sub(2)?);
        let extent = Size::fixed(body.extents[last].as_fixed().filter(|&extent| extent > 0)?);
        let stays_a_run = |index: &Index| index.is_affine() && index.joins(slower, last, &extent);
        if !body.stores.iter().all(|store| stays_a_run(&store.index)) {
            return None;
        }
        for index in body.indices_mut() {
            index.rewrite(&mut |index| join(index, [slower, last], &extent));
        }
        body.extents[last] = &extent * &body.extents[slower];
        body.extents[slower] = Size::ONE;
    }
    Some(body)
}

/// Rewrites one level of an index for a `last` that now runs over `slower` too.
fn join(index: &mut Index, [slower, last]: [Var; 2], extent: &Size) {
    for (atom, _) in &mut index.terms {
        if let Atom::Data { vars, .. } = atom
            && vars.remove(slower)
        {
            vars.insert(last);
        }
    }
    let strides = [slower, last].map(|var| index.stride(var));
    index.terms.retain(|(atom, _)| *atom != Atom::Var(slower));
    if strides[0] == &strides[1] * extent {
        return;
    }
    index.terms.retain(|(atom, _)| *atom != Atom::Var(last));
    let whole = || Index::from(Atom::Var(last)).into();
    let parts = [
        Atom::Div(whole(), extent.clone()),
        Atom::Mod(whole(), extent.clone()),
    ];
    for (part, stride) in parts
        .into_iter()
        .zip(strides)
        .filter(|(_, stride)| !stride.is(0))
    {
        index.add_scaled(&part.into(), &stride);
    }
}
