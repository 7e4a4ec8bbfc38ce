//! Finds where to cut a kernel that keeps many large temporaries alive.
//!
//! One kernel for a sum of 32 products needs all 32 in memory. If each partial sum is stored, three
//! tensors are enough: the sum so far, one product, and the next sum.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::group::Group;
use super::temporaries::Temporaries;
use crate::estimate::Estimator;
use crate::id::NodeId;
use crate::lower::node::Nodes;

/// A kernel is left whole if its temporaries are at most this many times their [usual size](usual).
const MAX_HELD: u64 = 4;
/// Or if they take fewer bytes than this, which are not worth more launches.
const MIN_BYTES: u64 = 1 << 20;

/// The nodes that should get kernels of their own.
pub(super) fn find(
    groups: &[Group],
    nodes: &Nodes,
    sizes: &Temporaries,
    estimator: &Estimator,
) -> HashSet<NodeId> {
    let roots: HashSet<NodeId> = (groups.iter())
        .filter_map(|group| group.fused.last().copied())
        .collect();
    // For each kernel that feeds a cut one, the usual size of that one's temporaries.
    let (mut cuts, mut feeding) = (HashSet::new(), HashMap::new());
    for group in groups.iter().rev() {
        let Some(root) = group.fused.last() else {
            continue;
        };
        let held = || (group.reads.iter().chain(&group.writes)).filter(|&&id| sizes.bytes(id) > 0);
        let total = sizes.total(held());
        let usual = usual(held().map(|&id| sizes.bytes(id)).collect(), total);
        let is_small = total < MIN_BYTES && held().all(|&id| nodes[id].fixed_elements().is_some());
        // A long sum fills several kernels. One that feeds a cut one is cut too, whatever it holds.
        let inherited = feeding.get(root).copied();
        if (total <= MAX_HELD * usual || is_small) && inherited.is_none() {
            continue;
        }
        let usual = usual.max(inherited.unwrap_or(0));
        for &read in group.reads.iter().filter(|id| roots.contains(id)) {
            cuts.insert(read);
            feeding.insert(read, usual);
        }
        let cutter = Cutter {
            nodes,
            estimator,
            usual,
            stored: held().copied().collect(),
            holds: held().map(|&id| (id, Holding::itself(id))).collect(),
        };
        cuts.extend(cutter.cut(&group.fused));
    }
    cuts
}

/// The size that two thirds of the `total` bytes come in, or more. The largest will not do: one
/// large term would hide thirty small ones that together take more.
fn usual(mut sizes: Vec<u64>, total: u64) -> u64 {
    sizes.sort_unstable();
    let mut smaller = 0;
    let passes_a_third = |&size: &u64| {
        smaller += size;
        smaller > total / 3
    };
    sizes.into_iter().find(passes_a_third).unwrap_or(0)
}

/// What must stay in memory for as long as a node has not been computed.
#[derive(Clone)]
struct Holding {
    tensors: BTreeSet<NodeId>,
    /// The smallest node whose storing would free them all: `sum` in `x.sum_keepdim(1).expand(..)`.
    narrowest: NodeId,
}

impl Holding {
    fn itself(id: NodeId) -> Self {
        Self {
            tensors: [id].into(),
            narrowest: id,
        }
    }
}

struct Cutter<'a> {
    nodes: &'a Nodes,
    estimator: &'a Estimator,
    /// The usual size of the kernel's temporaries. To free less than that would gain little.
    usual: u64,
    stored: HashSet<NodeId>,
    holds: HashMap<NodeId, Holding>,
}

impl Cutter<'_> {
    /// `fused` is sorted, and so has operands before their users.
    fn cut(mut self, fused: &[NodeId]) -> Vec<NodeId> {
        let (mut cuts, mut position) = (Vec::new(), 0);
        while let Some(&id) = fused.get(position) {
            let mut operands = self.nodes[id].operands.to_vec();
            operands.retain(|operand| self.holds.contains_key(operand));
            let paying = operands
                .iter()
                .filter(|&&own| self.pays_to_cut(own, &operands));
            match paying.map(|own| self.holds[own].narrowest).min() {
                Some(cut) => {
                    cuts.push(cut);
                    self.stored.insert(cut);
                    // Whatever follows from the cut holds less now.
                    position = fused.partition_point(|&id| id < cut);
                }
                None => {
                    self.record(id, &operands);
                    position += 1;
                }
            }
        }
        cuts
    }

    fn bytes(&self, id: NodeId) -> u64 {
        self.estimator.of(&self.nodes[id].bytes())
    }

    /// Works out what a node holds, from those of its operands that hold anything.
    fn record(&mut self, id: NodeId, operands: &[NodeId]) {
        if self.stored.contains(&id) {
            self.holds.insert(id, Holding::itself(id));
            return;
        }
        let holdings = || operands.iter().map(|operand| &self.holds[operand]);
        let narrowest = match holdings().collect::<Vec<_>>()[..] {
            [] => return,
            [only] if self.bytes(only.narrowest) < self.bytes(id) => only.narrowest,
            _ => id,
        };
        let tensors = holdings().flat_map(|own| &own.tensors).copied().collect();
        self.holds.insert(id, Holding { tensors, narrowest });
    }

    /// An operand waits while the tensors of the others are computed. It is stored for that time if
    /// it is a third smaller than what they do not need as well.
    fn pays_to_cut(&self, operand: NodeId, all: &[NodeId]) -> bool {
        let Holding { tensors, narrowest } = &self.holds[&operand];
        let is_awaited = |other: &NodeId| !self.holds[other].tensors.is_subset(tensors);
        // A later operand that holds no more, as in `best.gt(0).select(best, next)`, is taken to
        // follow from the cut.
        let keepers = || (all.iter()).filter(|&other| is_awaited(other) || other < narrowest);
        let is_freed =
            |id: &&NodeId| !keepers().any(|other| self.holds[other].tensors.contains(id));
        let freed: u64 = tensors
            .iter()
            .filter(is_freed)
            .map(|&id| self.bytes(id))
            .sum();
        all.iter().any(is_awaited)
            && !self.stored.contains(narrowest)
            && freed >= self.usual
            && 2 * freed >= 3 * self.bytes(*narrowest)
    }
}
