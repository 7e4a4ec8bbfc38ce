//! Gives each launch of products the kernel that makes its input, and numbers its buffers.

use std::collections::{HashMap, HashSet};

use super::parts::{PartDraft, Step};
use super::small::MAX_SYMBOLS;
use crate::fuse::body::Body;
use crate::fuse::facts::NodeFacts;
use crate::fuse::group::{Group, GroupWork};
use crate::fuse::product_launch::{Part, Products, Stage};
use crate::id::{BufferId, IdVec, NodeId};
use crate::index::{Atom, Index};
use crate::layout::Layout;
use crate::lower::node::Nodes;
use crate::size::Size;

/// Every work-group repeats the kernel that makes the input, so that must be a light one.
const MAX_INPUT_VALUES: usize = 48;
const MAX_INPUT_BUFFERS: usize = 8;

pub(super) fn groups(
    steps: Vec<Step<'_>>,
    nodes: &Nodes,
    facts: &IdVec<NodeId, NodeFacts>,
    results: &HashSet<NodeId>,
) -> Vec<Group> {
    // The depth of each tensor that is only ever the whole input of products.
    let mut depths: HashMap<NodeId, Option<usize>> = results.iter().map(|&id| (id, None)).collect();
    for step in &steps {
        match step {
            Step::Other(group) => depths.extend(
                group
                    .reads
                    .iter()
                    .chain(&group.overwrites)
                    .map(|&id| (id, None)),
            ),
            Step::Parts(parts) => {
                let ((id, layout), depth) = (parts[0].input(), parts[0].products[0].1.depth);
                let is_whole = *layout == Layout::row_major(&layout.dims)
                    && Size::product(&layout.dims) == nodes[*id].elements();
                let known = depths.entry(*id).or_insert(Some(depth));
                *known = known.filter(|&known| is_whole && known == depth);
                let others = parts
                    .iter()
                    .flat_map(|part| part.other_reads().chain(part.overwrites.iter().copied()));
                depths.extend(others.map(|id| (id, None)));
            }
        }
    }
    let (mut groups, mut inputs) = (Vec::new(), HashMap::new());
    for step in steps {
        match step {
            Step::Other(group) => match (&group.work, &group.writes[..]) {
                (GroupWork::Kernel(body), &[id])
                    if !group.setup
                        && group.overwrites.is_empty()
                        && group
                            .reads
                            .iter()
                            .all(|&read| facts[read].overwritten_by.is_none())
                        && (depths.get(&id).copied().flatten())
                            .is_some_and(|depth| can_be_input(body, depth)) =>
                {
                    inputs.insert(id, (body.clone(), group.reads));
                }
                _ => groups.push(group),
            },
            Step::Parts(parts) => {
                let (id, layout) = parts[0].input();
                let copy = || (Body::copy(layout, nodes[*id].dtype), vec![*id]);
                let input = inputs.get(id).cloned().unwrap_or_else(copy);
                groups.push(launch(input, parts, nodes));
            }
        }
    }
    groups
}

/// Whether the kernel is light, and its loops run through rows of `depth` in order.
fn can_be_input(body: &Body, depth: usize) -> bool {
    let vars = body.outer.iter().chain(&body.inner);
    let (indices, extents): (Vec<Index>, Vec<Size>) = vars
        .map(|&var| (Atom::Var(var).into(), body.extents[var].clone()))
        .unzip();
    body.values.len() <= MAX_INPUT_VALUES
        && body.buffers.len() <= MAX_INPUT_BUFFERS
        && body.symbols().len() <= MAX_SYMBOLS
        && (body.inner.is_empty() || body.count(&body.inner) == depth.into())
        && body.stores[0].index == Index::flatten(&indices, &extents)
}

fn launch(
    (input, input_reads): (Body, Vec<NodeId>),
    drafts: Vec<PartDraft<'_>>,
    nodes: &Nodes,
) -> Group {
    let mut buffers: IdVec<BufferId, NodeId> = IdVec::new();
    let mut own = input_reads
        .iter()
        .map(|&id| Some(buffers.intern(id)))
        .collect::<IdVec<_, _>>();
    own.push(None);
    let input = Stage {
        kernel: input,
        buffers: own,
    };
    let loaded = |draft: &PartDraft<'_>| {
        let reads = draft.reads.iter();
        reads
            .map(|&id| (!draft.computes(id)).then(|| buffers.intern(id)))
            .collect()
    };
    let mut epilogues: Vec<IdVec<BufferId, _>> = drafts.iter().map(loaded).collect();
    // Weights are loaded as words, so they get parameters of their own even if a stage reads them.
    let of_draft = |draft: &PartDraft<'_>| {
        let products = draft.products.iter();
        products
            .map(|(_, product)| product.weights.with_buffers(|id| buffers.push(id)))
            .collect()
    };
    let weights: Vec<Vec<_>> = drafts.iter().map(of_draft).collect();
    let reads: Vec<NodeId> = buffers.iter().copied().collect();
    for (draft, own) in drafts.iter().zip(&mut epilogues) {
        own.extend(draft.writes.iter().map(|&id| Some(buffers.push(id))));
    }
    let (rows, depth) = (drafts[0].products[0].1.rows, drafts[0].products[0].1.depth);
    let writes = drafts
        .iter()
        .flat_map(|draft| draft.writes.clone())
        .collect();
    let overwrites = drafts
        .iter()
        .flat_map(|draft| draft.overwrites.clone())
        .collect();
    let part = |((draft, buffers), weights): ((PartDraft<'_>, _), _)| Part {
        weights,
        epilogue: Stage {
            kernel: draft.body,
            buffers,
        },
        units: draft.units,
    };
    Group {
        work: GroupWork::Products(Products {
            rows,
            depth,
            input,
            parts: drafts
                .into_iter()
                .zip(epilogues)
                .zip(weights)
                .map(part)
                .collect(),
            buffers: buffers.map(|&id| nodes[id].dtype),
            read_count: reads.len(),
        }),
        reads,
        writes,
        overwrites,
        fused: Vec::new(),
        setup: false,
    }
}
