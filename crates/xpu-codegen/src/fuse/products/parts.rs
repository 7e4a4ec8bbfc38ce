//! Gives each small product to the kernel that uses it, which becomes its epilogue.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::SmallProducts;
use super::small::{MAX_SYMBOLS, SmallProduct};
use crate::fuse::body::Body;
use crate::fuse::group::{Group, GroupWork};
use crate::fuse::product_launch::Units;
use crate::id::{BufferId, Id, NodeId};
use crate::layout::Layout;

/// Leaves room among a launch's arguments for the weights, and for other parts.
const MAX_BUFFERS: usize = 16;
/// A product that more kernels read is stored without a look at them, which keeps the work linear.
const MAX_READERS: usize = 8;

/// A launch, while products are merged.
#[expect(
    clippy::large_enum_variant,
    reason = "most steps are of the large kind"
)]
pub(super) enum Step<'a> {
    Other(Group),
    /// They all have the same input.
    Parts(Vec<PartDraft<'a>>),
}

pub(super) struct PartDraft<'a> {
    pub products: Vec<(NodeId, &'a SmallProduct)>,
    pub body: Body,
    /// The tensor in each of the body's buffers. Those that it reads include the products.
    pub reads: Vec<NodeId>,
    pub writes: Vec<NodeId>,
    pub overwrites: Vec<NodeId>,
    pub units: Units,
}

impl PartDraft<'_> {
    pub(super) fn input(&self) -> &(NodeId, Layout) {
        &self.products[0].1.input
    }

    pub(super) fn computes(&self, id: NodeId) -> bool {
        self.products.iter().any(|&(own, _)| own == id)
    }

    /// What it needs in memory, but for the input.
    pub(super) fn other_reads(&self) -> impl Iterator<Item = NodeId> {
        let matrices = self
            .products
            .iter()
            .flat_map(|(_, product)| product.weights.matrices());
        let loaded = self.reads.iter().copied().filter(|&id| !self.computes(id));
        matrices.map(|matrix| matrix.buffer).chain(loaded)
    }
}

/// `results` are the nodes that must reach the caller's buffers.
pub(super) fn attach_epilogues<'a>(
    groups: Vec<Group>,
    small: &'a SmallProducts,
    results: &HashSet<NodeId>,
) -> Vec<Step<'a>> {
    let mut taken: Vec<Vec<NodeId>> = groups
        .iter()
        .map(|group| candidates(group, small))
        .collect();
    let mut readers: HashMap<NodeId, Vec<usize>> = HashMap::new();
    for (position, group) in groups.iter().enumerate() {
        for &read in group.reads.iter().filter(|&&id| small.contains(id)) {
            readers.entry(read).or_default().push(position);
        }
    }
    // A product stays out of memory if all its readers take it, and no column is computed twice.
    // One that must be stored after all changes what its readers do with their others.
    let mut stored: HashSet<NodeId> = HashSet::new();
    let mut waiting: BTreeSet<NodeId> = groups
        .iter()
        .flat_map(|group| &group.writes)
        .copied()
        .filter(|&id| small.contains(id))
        .collect();
    while let Some(id) = waiting.pop_last() {
        let readers = readers.get(&id).map_or(&[][..], Vec::as_slice);
        let columns = |&reader: &usize| {
            let position = taken[reader].iter().position(|&own| own == id)?;
            let units = units_of(&groups[reader], &taken[reader], small)?;
            Some(
                units.count()
                    * units
                        .columns
                        .iter()
                        .filter(|column| column.weights == position)
                        .count(),
            )
        };
        let few = Some(readers).filter(|readers| readers.len() <= MAX_READERS);
        let computed: Option<usize> = few.and_then(|readers| readers.iter().map(columns).sum());
        let is_absorbed = computed.is_some_and(|count| count <= small.0[&id].weights.columns);
        if (is_absorbed && !results.contains(&id)) || !stored.insert(id) {
            continue;
        }
        for &reader in readers {
            taken[reader].retain(|&own| own != id);
            waiting.extend(&taken[reader]);
        }
    }

    let mut steps = Vec::new();
    for (mut group, mut taken) in groups.into_iter().zip(taken) {
        if let [id] = group.writes[..]
            && small.contains(id)
        {
            if !stored.contains(&id) {
                continue;
            }
            let SmallProduct { rows, weights, .. } = &small.0[&id];
            let all = Layout::row_major(&[(rows * weights.columns).into()]);
            (group.work, group.reads, taken) = (
                GroupWork::Kernel(Body::copy(&all, weights.result)),
                vec![id],
                vec![id],
            );
        }
        let units = units_of(&group, &taken, small);
        steps.push(match (group.work, units) {
            (GroupWork::Kernel(body), Some(units)) => Step::Parts(vec![PartDraft {
                products: taken.iter().map(|&id| (id, &small.0[&id])).collect(),
                body,
                reads: group.reads,
                writes: group.writes,
                overwrites: group.overwrites,
                units,
            }]),
            (work, _) => Step::Other(Group { work, ..group }),
        });
    }
    steps
}

/// The products that the group might compute for itself: the last that it reads, and those like it.
fn candidates(group: &Group, small: &SmallProducts) -> Vec<NodeId> {
    let mut products: Vec<NodeId> = group
        .reads
        .iter()
        .copied()
        .filter(|&id| small.contains(id))
        .collect();
    if let Some(last) = products.iter().max().map(|id| &small.0[id]) {
        let is_alike = |other: &SmallProduct| {
            other.input == last.input && other.weights.per_word() == last.weights.per_word()
        };
        products.retain(|id| is_alike(&small.0[id]));
    }
    products
}

/// `None` if the group cannot be the epilogue of these products.
fn units_of(group: &Group, products: &[NodeId], small: &SmallProducts) -> Option<Units> {
    let (GroupWork::Kernel(body), first) = (&group.work, products.first()?) else {
        return None;
    };
    let buffer = |id: &NodeId| {
        let position = group.reads.iter().position(|own| own == id)?;
        Some((BufferId::new(position), small.0[id].weights.columns))
    };
    let buffers: Vec<_> = products.iter().map(buffer).collect::<Option<_>>()?;
    let fits = body.buffers.len() + 2 * products.len() <= MAX_BUFFERS
        && body.symbols().len() <= MAX_SYMBOLS;
    fits.then(|| Units::of(body, small.0[first].rows, &buffers))?
}
