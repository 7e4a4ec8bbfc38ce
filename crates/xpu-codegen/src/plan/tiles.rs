//! Reorders a transposing kernel into tiles, so that its loads and its stores both use whole
//! cache lines.

use crate::fuse::body::Body;
use crate::index::{Atom, Lanes, Var};
use crate::size::Size;

/// A tile's rows, and the vectors in each. At one vector for a work-item, a tile is a work-group.
const ROWS: usize = 64;
const VECTORS: usize = 4;
/// A flatter tile would use too little of each cache line that its transposed loads touch.
const MIN_ROWS: usize = 8;

/// Tiles a kernel without reductions, if it transposes. Neighbouring work-items differ in the last
/// variable, so an access that is contiguous along another would use one element of each cache line.
pub(super) fn tile(body: &mut Body, lanes: usize) {
    let Some((&columns, others)) = body.outer.split_last() else {
        return;
    };
    let is_transposed = |var: &&Var| {
        body.accesses().any(|(_, index)| {
            matches!(
                (index.lanes(**var, 1), index.lanes(columns, 1)),
                (Lanes::Consecutive { .. }, Lanes::Scattered)
            )
        })
    };
    let Some(&rows) = others.iter().find(is_transposed) else {
        return;
    };
    let height = body.extents[rows].power_of_two_factor(ROWS);
    let width = body.extents[columns].power_of_two_factor(VECTORS * lanes);
    if height >= MIN_ROWS && width > 1 {
        body.outer.retain(|var| ![rows, columns].contains(var));
        let tiles = [split(body, rows, height), split(body, columns, width)];
        body.outer
            .extend(tiles.into_iter().flatten().chain([rows, columns]));
    }
}

/// Rewrites `var` as `block * size + var`, and returns the new variable unless there is one block.
fn split(body: &mut Body, var: Var, size: usize) -> Option<Var> {
    let size = Size::from(size);
    let blocks = body.extents[var]
        .divide(&size)
        .filter(|blocks| !blocks.is(1))?;
    let block = body.extents.push(blocks);
    for index in body.indices_mut() {
        index.rewrite(&mut |index| {
            for (atom, _) in &mut index.terms {
                if let Atom::Data { vars, .. } = atom
                    && vars.contains(var)
                {
                    vars.insert(block);
                }
            }
            let stride = &index.stride(var) * &size;
            if !stride.is(0) {
                index.add_scaled(&Atom::Var(block).into(), &stride);
            }
        });
    }
    body.extents[var] = size;
    Some(block)
}
