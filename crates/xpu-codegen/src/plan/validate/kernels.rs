//! Checks each kernel by itself, and that each step writes every element of its results once.

use super::{Verdict, check, tensor_in};
use crate::dtype::DataType;
use crate::fuse::body::{Body, Expr};
use crate::fuse::product_launch::Products;
use crate::id::{BufferId, Id, IdVec, ProductsId};
use crate::index::{Extents, Index, Var, VarSet};
use crate::layout::Layout;
use crate::plan::kernel::ScheduledKernel;
use crate::plan::steps::{Launch, Plan, PlannedCall, Step, StoredTensor, Work};
use crate::symbols::Symbols;

/// Checks what the emitters take for granted.
pub(super) fn check_kernel(kernel: &ScheduledKernel, symbols: &Symbols) -> Verdict {
    let body = &kernel.body;
    let vars = || body.outer.iter().chain(&body.inner).copied();
    let looped: VarSet = vars().collect();
    check!(
        vars().all(|var| body.extents.get(var).is_some())
            && looped.iter().count() == vars().count(),
        "loops over a variable twice, or over one that it does not have"
    );
    let check_index = |index: &Index| {
        check!(
            index.vars().iter().all(|var| looped.contains(var)),
            "has the index {}, with a variable that it does not loop over",
            index.show(symbols)
        );
        Ok(())
    };
    let first_written = body.buffers.len().saturating_sub(body.stores.len());
    for (id, value) in body.values.entries() {
        check!(
            value.expr.operands().iter().all(|&operand| operand < id),
            "computes v{id} before its operands"
        );
        value.expr.index().map_or(Ok(()), check_index)?;
        if let Expr::Load { buffer, .. } = value.expr {
            check!(
                buffer.position() < first_written && body.buffers[buffer] == value.dtype,
                "loads v{id} from b{buffer}, which is not a source of {}",
                value.dtype
            );
        }
    }
    let varies = body.varies_in_row();
    for (position, store) in body.stores.iter().enumerate() {
        let stored = body.values.get(store.value).map(|value| &value.dtype);
        check!(
            store.buffer.position() == first_written + position
                && stored.is_some()
                && stored == body.buffers.get(store.buffer),
            "stores v{} in b{}, which is not its result {position} or has another type",
            store.value,
            store.buffer
        );
        check_index(&store.index)?;
        check!(
            store
                .operands()
                .iter()
                .all(|&id| body.values.get(id).is_some()),
            "stores in b{} at a position that it does not compute",
            store.buffer
        );
        // An index that ignores a variable would give an element several writers.
        let used = store.index.vars();
        let all_used =
            |vars: &[Var]| (vars.iter()).all(|&var| used.contains(var) || body.extents[var].is(1));
        let once_a_row = !body.uses_inner(&store.index) && !varies[store.value];
        check!(
            all_used(&body.outer) && (once_a_row || all_used(&body.inner)),
            "stores several values in each element of b{}",
            store.buffer
        );
    }
    check_schedule(kernel)
}

/// Checks that the work-items together visit each value of the variables, and none beyond.
fn check_schedule(kernel: &ScheduledKernel) -> Verdict {
    let body = &kernel.body;
    let lanes_fit = match kernel.vector {
        None => kernel.lanes == 1,
        // Only a ragged kernel tests whether a vector is whole.
        Some(var) => {
            [body.outer.last(), body.inner.last()].contains(&Some(&var))
                && (kernel.ragged.is_some() || body.extents[var].is_multiple_of(kernel.lanes))
        }
    };
    check!(
        lanes_fit,
        "has vectors of {}, which run past the end of their axis",
        kernel.lanes
    );
    check!(
        kernel.team.is_power_of_two() && kernel.items_per_group > 0,
        "has an empty work-group, or a team that is not a power of two"
    );
    let row = kernel.steps(&body.inner);
    check!(
        (kernel.resident).is_none_or(|vectors| row.is_at_most(&(vectors * kernel.team).into())),
        "keeps only part of a row in registers"
    );
    let is_anchored = |anchor: &Index| match body.inner[..] {
        [var] => kernel.vector == Some(var) && anchor.is_affine() && anchor.stride(var).is(1),
        _ => false,
    };
    check!(
        kernel.anchor.is_none()
            || (kernel.resident.is_none() && kernel.anchor_index().is_some_and(is_anchored)),
        "aligns its vectors to an access that does not run along its row"
    );
    check!(
        kernel.batch == 1
            || (kernel.batch > 1 && (kernel.ragged.is_none() || kernel.anchor.is_some())),
        "loads batches of vectors, of which the last may be partial"
    );
    check!(
        kernel.shuffles.is_none_or(
            |(_, width)| !kernel.items_adjacent && kernel.group_size().is_multiple_of(width)
        ),
        "shuffles among work-items that are not one team's, or not a whole sub-group"
    );
    Ok(())
}

/// Checks that a step's tensors are what its kernel or its routine takes them for.
pub(super) fn check_arguments(plan: &Plan, step: &Step) -> Verdict {
    match &step.work {
        Work::Launch(launch) => match plan.kernels.get(launch.kernel) {
            Some(kernel) => check_launch(kernel, launch, step, &plan.symbols),
            None => Err(format!("launches the missing kernel {}", launch.kernel)),
        },
        Work::Products(launch) => match plan.product_kernels.get(launch.kernel) {
            Some(kernel) => check_products(&kernel.products, launch, step, &plan.symbols),
            None => Err(format!(
                "launches the missing product kernel {}",
                launch.kernel
            )),
        },
        Work::Call(call) => check_call(call, step, &plan.symbols),
    }
}

fn check_call(call: &PlannedCall, step: &Step, symbols: &Symbols) -> Verdict {
    let signature = call.routine.signature();
    let (name, results) = (signature.name, signature.results.len());
    for spec in signature.operands.iter().filter(|spec| !spec.optional) {
        check!(
            call.arguments.get(spec.role).is_some(),
            "calls {name} without its {}",
            spec.role
        );
    }
    check!(
        call.writes().count() == results,
        "does not give {name} a buffer for each of its {results} results"
    );
    for view in call.reads() {
        check_type(view.dtype, tensor_in(&step.needs, view.place)?)?;
    }
    for (view, tensor) in call.writes().zip(&step.makes) {
        check_type(view.dtype, tensor)?;
        let (index, extents) = as_index(&view.layout);
        check_coverage(&index, &extents, tensor, symbols)?;
    }
    Ok(())
}

fn check_launch(
    kernel: &ScheduledKernel,
    launch: &Launch,
    step: &Step,
    symbols: &Symbols,
) -> Verdict {
    let body = &kernel.body;
    check_buffers(&body.buffers, body.stores.len(), launch, step)?;
    // A chunk is aligned and holds an element that is in range, so it is in range too if this holds.
    for (&place, &limit) in launch.reads.iter().zip(&kernel.chunk_limits) {
        check!(
            tensor_in(&step.needs, place)?
                .elements
                .is_multiple_of(limit),
            "reads {place:?} in chunks of {limit}, which run past its end"
        );
    }
    check_stores(body, step.makes.iter(), step, symbols)
}

fn check_products(
    products: &Products<ScheduledKernel>,
    launch: &Launch<ProductsId>,
    step: &Step,
    symbols: &Symbols,
) -> Verdict {
    check_buffers(
        &products.buffers,
        products.buffers.len() - products.read_count,
        launch,
        step,
    )?;
    // The epilogues store the launch's results in order, as the kernel's own check has made sure.
    let mut results = step.makes.iter();
    (products.parts.iter())
        .try_for_each(|part| check_stores(&part.epilogue.kernel.body, &mut results, step, symbols))
}

fn check_buffers<K>(
    buffers: &IdVec<BufferId, DataType>,
    written: usize,
    launch: &Launch<K>,
    step: &Step,
) -> Verdict {
    check!(
        launch.writes.len() == written && launch.reads.len() + written == buffers.len(),
        "gives its kernel the wrong number of buffers"
    );
    let sources = (launch.reads.iter()).map(|&place| tensor_in(&step.needs, place));
    let mut tensors = sources.chain(step.makes.iter().map(Ok)).zip(buffers);
    tensors.try_for_each(|(tensor, &dtype)| check_type(dtype, tensor?))
}

fn check_stores<'a>(
    body: &Body,
    results: impl Iterator<Item = &'a StoredTensor>,
    step: &Step,
    symbols: &Symbols,
) -> Verdict {
    // An update leaves gaps. That it stays inside its tensor is checked with the loads.
    let mut stores = body.stores.iter().zip(results);
    stores.try_for_each(|(store, tensor)| match step.updates(tensor.place) {
        true => Ok(()),
        false => check_coverage(&store.index, &body.extents, tensor, symbols),
    })
}

fn check_type(dtype: DataType, tensor: &StoredTensor) -> Verdict {
    check!(
        dtype == tensor.dtype,
        "takes the {} in {:?} for {dtype}",
        tensor.dtype,
        tensor.place
    );
    Ok(())
}

/// A store must stay inside its tensor, and also fill it, since buffers start uninitialised.
fn check_coverage(
    index: &Index,
    extents: &Extents,
    tensor: &StoredTensor,
    symbols: &Symbols,
) -> Verdict {
    check!(
        index.covers(&tensor.elements, extents),
        "stores at {}, which is out of range or leaves gaps in the {} elements of {:?}",
        index.show(symbols),
        symbols.show(&tensor.elements),
        tensor.place
    );
    Ok(())
}

/// The position of a view's elements, as a kernel that looped over its axes would compute it.
fn as_index(layout: &Layout) -> (Index, Extents) {
    let (mut index, mut extents) = (Index::from(layout.offset.clone()), Extents::new());
    let axes = Index::over(&layout.dims, &mut extents);
    for (axis, stride) in axes.iter().zip(&layout.strides) {
        index.add_scaled(axis, stride);
    }
    (index, extents)
}
