//! Checks that the stages of a kernel for small matrix products fit together.

use super::{Verdict, check, kernels};
use crate::fuse::body::Expr;
use crate::fuse::product_launch::{Part, Products, Stage};
use crate::id::{BufferId, Id};
use crate::plan::kernel::ScheduledKernel;
use crate::plan::products::{ScheduledProducts, Spread};
use crate::size::Size;
use crate::symbols::Symbols;

type Scheduled = Products<ScheduledKernel>;

pub(super) fn check_kernel(kernel: &ScheduledProducts, symbols: &Symbols) -> Verdict {
    let products = &kernel.products;
    for stage in products.stages() {
        kernels::check_kernel(&stage.kernel, symbols)?;
        check_buffers(stage, products)?;
    }
    let (input, body) = (&products.input, &products.input.kernel.body);
    let length = body.count(&body.inner);
    check!(
        &body.count(&body.outer) * &length == (products.rows * products.depth).into()
            && (body.inner.is_empty() || length == products.depth.into())
            && body.stores.len() == 1
            && (input.buffers.entries())
                .all(|(id, own)| own.is_none() == (id == body.stores[0].buffer)),
        "has an input that is not {} rows of {}",
        products.rows,
        products.depth
    );
    let stored = |part: &'_ Part<ScheduledKernel>| {
        let stores = part.epilogue.kernel.body.stores.iter();
        stores
            .map(|store| part.epilogue.buffers[store.buffer])
            .collect::<Vec<_>>()
    };
    let results = (products.read_count..products.buffers.len()).map(|id| Some(BufferId::new(id)));
    check!(
        products.read_count <= products.buffers.len()
            && products.parts.iter().flat_map(stored).eq(results),
        "does not store each of its results once"
    );
    for part in &products.parts {
        check_part(part, products)?;
        // Otherwise a group would do fewer units than it is counted for.
        let (units, columns) = (kernel.units_per_group(part), part.units.columns.len());
        let is_even = match &kernel.spread {
            Spread::Teams(teams) => {
                teams.columns.is_multiple_of(teams.tile_columns(part))
                    && teams.tile_columns(part).is_multiple_of(columns)
                    && teams.team * teams.teams <= teams.group_size
                    && products.depth.is_multiple_of(teams.slice)
            }
            Spread::Alone(_) => units.is_multiple_of(part.epilogue.kernel.lanes),
        };
        check!(units > 0 && is_even, "cannot share its columns out evenly");
    }
    Ok(())
}

fn check_buffers(stage: &Stage<ScheduledKernel>, products: &Scheduled) -> Verdict {
    let body = &stage.kernel.body;
    let first_written = body.buffers.len() - body.stores.len();
    let agrees = |(id, own): (BufferId, &Option<BufferId>)| {
        own.is_none_or(|own| {
            products.buffers.get(own) == Some(&body.buffers[id])
                && (own.position() < products.read_count) == (id.position() < first_written)
                && products
                    .weights()
                    .all(|weights| weights.elements.buffer != own)
        })
    };
    check!(
        stage.buffers.len() == body.buffers.len() && stage.buffers.entries().all(agrees),
        "gives a stage a buffer of another type, or of another use"
    );
    Ok(())
}

fn check_part(part: &Part<ScheduledKernel>, products: &Scheduled) -> Verdict {
    let Part {
        weights,
        epilogue,
        units,
    } = part;
    for weights in weights {
        check!(
            weights.suit_vectors(products.depth)
                && weights.per_word() == part.per_word()
                && weights.matrices().all(|matrix| {
                    matrix.buffer.position() < products.read_count
                        && products.buffers[matrix.buffer] == matrix.dtype
                }),
            "has weights that it cannot load"
        );
    }
    // Each variable is `row * row_extent + position`, so rows and units must make up its range.
    let body = &epilogue.kernel.body;
    let rows_of = |&var: &_| body.extents[var].divide(&units.row_extent(var).max(1).into());
    let rows: Option<Vec<Size>> = body.outer.iter().map(rows_of).collect();
    check!(
        body.inner.is_empty()
            && rows.is_some_and(|rows| Size::product(&rows) == products.rows.into())
            && units.count()
                == body
                    .outer
                    .iter()
                    .map(|&var| units.extent(var))
                    .product::<usize>()
            && (epilogue.kernel.vector)
                .is_none_or(|var| units.extent(var).is_multiple_of(epilogue.kernel.lanes)),
        "has units that do not make up its epilogue"
    );
    for (id, value) in body.values.entries() {
        let is_product =
            matches!(value.expr, Expr::Load { buffer, .. } if epilogue.buffers[buffer].is_none());
        let columns = units
            .loads
            .iter()
            .find(|(own, _)| *own == id)
            .map(|(_, columns)| columns);
        check!(
            is_product == columns.is_some()
                && columns
                    .into_iter()
                    .flatten()
                    .flatten()
                    .all(|&column| column < units.columns.len()),
            "has no column for v{id}"
        );
    }
    check!(
        units
            .columns
            .iter()
            .all(|column| column.weights < weights.len()),
        "has a column of no product"
    );
    Ok(())
}
