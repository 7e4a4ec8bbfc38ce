//! The fourth stage: schedules each kernel and gives each stored tensor a place.

mod arguments;
mod calls;
pub(crate) mod chunks;
mod explain;
mod flatten;
pub(crate) mod kernel;
mod memory;
pub(crate) mod packing;
mod pressure;
pub(crate) mod products;
pub(crate) mod schedule;
pub(crate) mod stacking;
pub(crate) mod steps;
pub(crate) mod teams;
mod tiles;
pub(crate) mod validate;
pub(crate) mod values;

use std::collections::{BTreeSet, HashMap};

use kernel::ScheduledKernel;
use memory::Placement;
use products::ScheduledProducts;
pub use schedule::Schedule;
use steps::{Launch, PlacedTensor, Plan, Step, StoredTensor, Work};
use xpu_onednn::hardware::{Architecture, Processor, Quirks};

use crate::error::Result;
use crate::fuse::body::{Body, Expr, Value};
use crate::fuse::group::{Group, GroupWork};
use crate::fuse::{Rewrites, fuse};
use crate::graph::Graph;
use crate::graph::node::Recording;
use crate::id::{BufferId, IdVec, KernelId, NodeId};
use crate::index::VarSet;
use crate::layout::Layout;
use crate::lower::lower;
use crate::lower::node::{Lowered, Node, Nodes};
use crate::rewrite::{self, rewrite};
use crate::size::Size;

/// What a plan is made for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub architecture: Architecture,
    pub quirks: Quirks,
    pub graph_rewrites: rewrite::Settings,
    pub rewrites: Rewrites,
}

impl Target {
    /// Any GPU with any driver, and every rewrite.
    pub(crate) const GPU: Self = Self {
        architecture: Architecture::ANY_GPU,
        quirks: Quirks::ALL,
        graph_rewrites: rewrite::Settings::DEFAULT,
        rewrites: Rewrites {
            fold_constants: true,
            absorb_into_calls: true,
            generate_products: true,
        },
    };
}

/// Runs every stage up to the plan, and validates that.
pub(crate) fn plan(graph: &Graph, target: Target) -> Result<Plan> {
    let plan = graph.read(|recording| {
        let limits = products::limits(&target.architecture);
        let machine = rewrite::Machine {
            small_rows: limits.max_rows,
            prefers_transposed_weights: target.architecture.processor == Processor::Cpu,
            f32_chunk: match target.architecture.processor {
                Processor::Gpu => target.architecture.gpu_vector_bytes / size_of::<f32>(),
                Processor::Cpu => 8,
            },
        };
        let recording = rewrite(recording, target.graph_rewrites, machine);
        tracing::trace!("rewritten graph:\n{recording}");
        let is_gpu = target.architecture.processor == Processor::Gpu;
        let gpu_group = is_gpu.then(|| teams::largest_group(&target.architecture));
        let mut lowered = lower(&recording, gpu_group);
        tracing::trace!("lowered graph:\n{lowered}");
        let groups = fuse(&mut lowered, target.rewrites, &limits);
        assemble(&recording, &lowered, groups, target)
    })?;
    arguments::check_count(&plan)?;
    validate::validate(&plan)?;
    Ok(plan)
}

fn assemble(recording: &Recording, lowered: &Lowered, groups: Vec<Group>, target: Target) -> Plan {
    let Placement {
        places,
        folded,
        scratch,
    } = Placement::assign(lowered, &groups);
    let (mut kernels, mut positions) = (IdVec::new(), HashMap::<ScheduledKernel, KernelId>::new());
    let (mut product_kernels, mut product_positions) = (IdVec::new(), HashMap::new());
    let mut symbols = lowered.symbols.clone();
    let (mut setup, mut steps) = (Vec::new(), Vec::new());
    for group in groups {
        let [reads, writes] =
            [&group.reads, &group.writes].map(|ids| ids.iter().map(|id| places[id]));
        let stored = |&node: &NodeId| StoredTensor {
            node,
            place: places[&node],
            dtype: lowered.nodes[node].dtype,
            elements: lowered.nodes[node].elements(),
        };
        let [needs, makes, overwrites] = [&group.reads, &group.writes, &group.overwrites]
            .map(|ids| ids.iter().map(stored).collect());
        let sources = group.reads.iter().map(|&id| &lowered.nodes[id]);
        let written = total(
            group
                .writes
                .iter()
                .map(|&id| bytes_written(&lowered.nodes, id)),
        );
        let (work, read) = match group.work {
            GroupWork::Kernel(body) => {
                let read = total(
                    body.buffers
                        .ids()
                        .zip(sources)
                        .map(|(buffer, node)| bytes_loaded(&body, buffer, node)),
                );
                let lengths = group.reads.iter().map(|&id| lowered.nodes[id].elements());
                let kernel = *positions
                    .entry(schedule::schedule(
                        body,
                        lengths,
                        &target.architecture,
                        &mut symbols,
                    ))
                    .or_insert_with_key(|kernel| kernels.push(kernel.clone()));
                (
                    Work::Launch(Launch {
                        kernel,
                        reads: reads.collect(),
                        writes: writes.collect(),
                    }),
                    read,
                )
            }
            GroupWork::Products(products) => {
                let read = total(sources.map(Node::bytes));
                let kernel = *product_positions
                    .entry(products::schedule(products, &target.architecture))
                    .or_insert_with_key(|kernel: &ScheduledProducts| {
                        product_kernels.push(kernel.clone())
                    });
                let (reads, writes) = (reads.collect(), writes.collect());
                (
                    Work::Products(Launch {
                        kernel,
                        reads,
                        writes,
                    }),
                    read,
                )
            }
            GroupWork::Call {
                call,
                operands,
                results,
            } => {
                let views = |ids: &[NodeId], layouts: Vec<Layout>| -> Vec<PlacedTensor> {
                    let view = |(id, layout): (&NodeId, Layout)| PlacedTensor {
                        place: places[id],
                        dtype: lowered.nodes[*id].dtype,
                        layout,
                    };
                    ids.iter().zip(layouts).map(view).collect()
                };
                let operands = views(&group.reads, operands);
                let read = total(operands.iter().map(bytes_viewed));
                let call = calls::bind(&call, operands, views(&group.writes, results));
                (Work::Call(call.into()), read)
            }
        };
        if group.setup { &mut setup } else { &mut steps }.push(Step {
            work,
            needs,
            makes,
            overwrites,
            read,
            written,
        });
    }
    let outputs = recording.outputs.map(|(port, _)| port.clone());
    let counts: BTreeSet<Size> = lowered.nodes.iter().map(Node::elements).collect();
    Plan {
        quirks: target.quirks,
        symbols,
        requirements: recording.requirements.clone(),
        counts: counts.into_iter().collect(),
        inputs: recording.inputs.clone(),
        states: recording.states.keys().copied().collect(),
        outputs,
        constants: recording.constants.clone(),
        folded,
        scratch,
        size_arguments: kernels.map(ScheduledKernel::size_arguments),
        kernels,
        product_kernels,
        setup,
        steps,
    }
}

fn total(sizes: impl Iterator<Item = Size>) -> Size {
    sizes.fold(Size::ZERO, |sum, size| &sum + &size)
}

fn bytes_written(nodes: &Nodes, id: NodeId) -> Size {
    match nodes[id].base() {
        Some(_) => nodes[nodes[id].operands[1]].bytes(),
        None => nodes[id].bytes(),
    }
}

/// The bytes of `node` that a kernel reads: all of it, unless its loads are known to reach less.
fn bytes_loaded(body: &Body, buffer: BufferId, node: &Node) -> Size {
    let loads = || {
        body.accesses()
            .filter(|&(own, _)| own == buffer)
            .map(|(_, index)| index)
    };
    let reach = |vars: VarSet| Size::product(vars.iter().map(|var| &body.extents[var]));
    let reached = total(loads().map(|index| reach(index.vars())));
    let gathers = |value: &Value| {
        matches!(value.expr, Expr::Load { buffer: own, .. } if own == buffer)
            && !value.expr.operands().is_empty()
    };
    let is_lookup = reached.as_fixed().is_none() && body.values.iter().any(gathers);
    match is_lookup || reached.is_at_most(&node.elements()) {
        true => &reached * &node.dtype.size_in_bytes().into(),
        false => node.bytes(),
    }
}

fn bytes_viewed(view: &PlacedTensor) -> Size {
    &view.layout.distinct_elements() * &view.dtype.size_in_bytes().into()
}
