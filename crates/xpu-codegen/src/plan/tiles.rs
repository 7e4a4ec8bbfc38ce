//! Reorders a transposing kernel into tiles, so that its loads and its stores both use whole
//! cache lines.

use xpu_onednn::hardware::{Architecture, Processor};

use super::chunks::has_wide_accesses;
use super::kernel::{ScheduledKernel, estimate};
use super::teams;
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
///
/// Gives the variable of a tile's rows.
pub(super) fn tile(kernel: &mut ScheduledKernel) -> Option<Var> {
    let body = &mut kernel.body;
    let (&columns, others) = body.outer.split_last()?;
    let is_transposed = |var: &&Var| {
        body.accesses().any(|(_, index)| {
            matches!(
                (index.lanes(**var, 1), index.lanes(columns, 1)),
                (Lanes::Consecutive { .. }, Lanes::Scattered)
            )
        })
    };
    let rows = *others.iter().find(is_transposed)?;
    let height = body.extents[rows].power_of_two_factor(ROWS);
    let width = body.extents[columns].power_of_two_factor(VECTORS * kernel.lanes);
    let is_gpu = kernel.processor == Processor::Gpu;
    let (splits_rows, splits_columns) = (
        height >= MIN_ROWS,
        width >= if is_gpu { MIN_ROWS } else { 2 },
    );
    // On a GPU, an axis that no tile divides, such as 7 x 7 pixels, is one tile's whole side.
    let is_worth_it = match is_gpu {
        true => estimate(&body.extents[rows]) >= MIN_ROWS,
        false => splits_rows && splits_columns,
    };
    if !is_worth_it {
        return None;
    }
    body.outer.retain(|var| ![rows, columns].contains(var));
    let tiles = [
        splits_rows.then(|| split(body, rows, height)).flatten(),
        splits_columns
            .then(|| split(body, columns, width))
            .flatten(),
    ];
    body.outer
        .extend(tiles.into_iter().flatten().chain([rows, columns]));
    Some(rows)
}

/// A tiled kernel for a GPU, with several of a tile's `rows` for each work-item. That then
/// transposes a block in its registers, and both loads and stores are vectors.
pub(super) fn with_blocks(
    kernel: &ScheduledKernel,
    rows: Var,
    architecture: &Architecture,
) -> Option<ScheduledKernel> {
    let position = kernel.body.outer.iter().position(|&var| var == rows)?;
    let widest = kernel.chunk_limits.iter().copied().max()?;
    // Without vectors a warp's loads are all far apart, so each takes two chunks: a whole sector.
    let chunks = if kernel.vector.is_none() { 2 } else { 1 };
    let most = kernel.body.extents[rows].power_of_two_factor(chunks * widest.min(MIN_ROWS));
    (1..=most.ilog2()).rev().find_map(|log| {
        let mut blocked = kernel.clone();
        let block = split(&mut blocked.body, rows, 1 << log);
        blocked.body.outer.splice(position..=position, block);
        blocked.body.inner = vec![rows];
        teams::share_rows(&mut blocked, architecture);
        let is_busy =
            teams::fills_device(estimate(&blocked.items()).saturating_mul(4), architecture);
        (is_busy && blocked.resident.is_some() && has_wide_accesses(&blocked)).then_some(blocked)
    })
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
