//! The third stage: decides which tensors reach memory, and groups the operations into launches.
//!
//! One pass visits the nodes from the outputs back to the inputs. When it reaches a node, every
//! kernel that uses the node has already made a *demand*: which element it wants, as arithmetic on
//! its loop variables. The node is inlined into those kernels if it can be, which makes demands of
//! its operands. Otherwise it is stored: by the first of those kernels, or by a new one of its own.
//!
//! Small matrix [products] then take in the kernels around them, and the launches are [ordered](order) to save memory. If a kernel still keeps many large tensors
//! alive, the pass runs once more, with some [cuts] in that kernel.

pub(crate) mod body;
mod cuts;
mod draft;
mod epilogue;
mod facts;
mod finish;
pub(crate) mod group;
mod neighbours;
mod operands;
mod order;
pub(crate) mod product_launch;
pub(crate) mod products;
mod repeats;
mod row_shapes;
mod size_budget;
mod temporaries;

use std::collections::{BTreeMap, HashMap, HashSet};

use draft::{Demand, Draft};
use facts::NodeFacts;
use group::{Group, GroupWork};
use operands::Reader;
use products::SmallProducts;
use products::small::ProductLimits;
use repeats::Repeats;
use row_shapes::RowShapes;
use temporaries::Temporaries;

use crate::estimate::Estimator;
use crate::id::{IdVec, NodeId};
use crate::layout::Layout;
use crate::lower::node::{Call, Lowered, Nodes, Op};

/// The most elements of one costly tensor that a kernel computes for each element of its own.
/// Past that, it is cheaper to store the tensor and load them.
const MAX_POSITIONS: usize = 4;

/// A chain of more views than this is one that lowering could not compose. Every element that is
/// wanted of it is traced down all of it, so a view in it that many are wanted of is stored.
const MAX_VIEWS: usize = 8;
const MAX_TRACED: usize = 16;

/// The optional rewrites.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rewrites {
    /// Compute what depends on constants alone once, in setup steps.
    pub fold_constants: bool,
    /// Give post-ops and casts to the library calls that can do them.
    pub absorb_into_calls: bool,
    /// Generate kernels for matrix products of a few rows.
    pub generate_products: bool,
}

/// Names a launch, and sorts in an order that launches can run in: the setup first, and within each part
/// by the node that the launch was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    every_run: bool,
    root: NodeId,
}

impl Turn {
    /// Whether it comes before this update, if there is one.
    fn is_before(self, update: Option<NodeId>) -> bool {
        update.is_none_or(|update| self.root < update)
    }
}

/// The launches, in the order that they run.
pub(crate) fn fuse(
    lowered: &mut Lowered,
    rewrites: Rewrites,
    limits: &ProductLimits,
) -> Vec<Group> {
    let facts = facts::gather(lowered, rewrites.fold_constants);
    let limits = rewrites.generate_products.then_some(limits);
    if rewrites.absorb_into_calls {
        let small = SmallProducts::find(lowered, &facts, limits);
        epilogue::absorb(lowered, &facts, |id| small.contains(id));
    }
    // One that has absorbed a cast is now another node.
    let small = SmallProducts::find(lowered, &facts, limits);
    let tails = small.tails(lowered);
    let estimator = Estimator::new(&lowered.symbols);
    let attempt = |cuts: &HashSet<NodeId>| {
        let groups = group_nodes(lowered, &facts, rewrites, &(cuts | &tails));
        let groups = neighbours::join(small.merge(groups, lowered, &facts));
        let sizes = Temporaries::of(&groups, lowered, &estimator);
        (order::for_least_memory(groups, &sizes), sizes)
    };
    let ((whole, peak), sizes) = attempt(&HashSet::new());
    let cuts = cuts::find(&whole, &lowered.nodes, &sizes, &estimator);
    if cuts.is_empty() {
        return whole;
    }
    // Cuts cost launches and memory traffic, so they must save a third of the peak.
    let ((cut, lower_peak), _) = attempt(&cuts);
    if lower_peak <= peak - peak / 3 {
        cut
    } else {
        whole
    }
}

/// Each node in `cuts` is stored by a kernel of its own.
fn group_nodes(
    lowered: &Lowered,
    facts: &IdVec<NodeId, NodeFacts>,
    rewrites: Rewrites,
    cuts: &HashSet<NodeId>,
) -> Vec<Group> {
    let nodes = &lowered.nodes;
    let mut is_stored = facts.map(|facts| facts.precomputed);
    lowered.outputs.iter().for_each(|&id| is_stored[id] = true);
    let mut fuser = Fuser {
        nodes,
        rewrites,
        facts,
        cuts,
        repeats: Repeats::new(nodes, |id| is_stored[id]),
        row_shapes: RowShapes::new(nodes),
        demands: nodes.map(|_| BTreeMap::new()),
        needed_by: nodes.map(|_| None),
        extra_results: HashMap::new(),
        has_used_result: HashSet::new(),
        drafts: BTreeMap::new(),
        groups: BTreeMap::new(),
    };
    for (id, node) in nodes.entries() {
        if matches!(node.op, Op::ExtraResult(_)) {
            let results = fuser.extra_results.entry(node.operands[0]);
            results.or_default().push(id);
        }
    }
    let after_last_launch = Turn {
        every_run: true,
        root: nodes.next_id(),
    };
    for result in lowered.results().filter(|&id| !nodes[id].is_empty()) {
        fuser.needed_by[result] = Some(after_last_launch);
    }
    nodes.ids().rev().for_each(|id| fuser.visit(id));
    let mut groups = fuser.groups;
    for (turn, draft) in fuser.drafts {
        groups.insert(turn, finish::finish(draft, nodes, !turn.every_run));
    }
    groups.into_values().collect()
}

struct Fuser<'a> {
    nodes: &'a Nodes,
    rewrites: Rewrites,
    facts: &'a IdVec<NodeId, NodeFacts>,
    cuts: &'a HashSet<NodeId>,
    repeats: Repeats,
    row_shapes: RowShapes,
    /// For each node, the elements that each kernel wants of it.
    demands: IdVec<NodeId, BTreeMap<Turn, Vec<Demand>>>,
    /// For an output or an operand of a call, the first turn that needs it in memory.
    needed_by: IdVec<NodeId, Option<Turn>>,
    /// For a call with several results, the nodes of all but the first.
    extra_results: HashMap<NodeId, Vec<NodeId>>,
    /// The calls that must run for one of those, even if nothing uses their first result.
    has_used_result: HashSet<NodeId>,
    /// The generated kernels, which are still growing.
    drafts: BTreeMap<Turn, Draft>,
    /// The library calls.
    groups: BTreeMap<Turn, Group>,
}

impl Fuser<'_> {
    /// Decides where the node is computed, and meets every demand for it.
    fn visit(&mut self, id: NodeId) {
        let (node, mut demands) = (&self.nodes[id], std::mem::take(&mut self.demands[id]));
        let is_needed = self.needed_by[id].is_some();
        if demands.is_empty() && !is_needed && !self.has_used_result.contains(&id) {
            return;
        }
        let own = Turn {
            every_run: !self.facts[id].constant,
            root: id,
        };
        match &node.op {
            Op::Input(_) | Op::Constant(_) => {}
            Op::Call(call) => self.add_call(own, call),
            Op::Update(region) => {
                self.need(node.operands[0], own);
                self.drafts
                    .insert(own, Draft::updating(self.nodes, id, region));
                self.pass_on_demands(own);
            }
            Op::ExtraResult(_) => {
                self.has_used_result.insert(node.operands[0]);
            }
            Op::Fill(_)
            | Op::Size(_)
            | Op::Arange
            | Op::Pointwise(_)
            | Op::View(_)
            | Op::Concat { .. }
            | Op::Gather { .. }
            | Op::Reduce { .. } => {
                let is_stored = is_needed || !self.should_inline(id, &demands);
                self.repeats.pass_down(self.nodes, id, is_stored);
                if !is_stored {
                    for (&turn, demands) in &demands {
                        self.compute(turn, id, demands);
                    }
                    return;
                }
                self.store(own, &mut demands);
            }
        }
        // The node is in memory, so the kernels that still want it load it.
        for (turn, demands) in demands {
            let draft = self.drafts.entry(turn).or_default();
            for demand in &demands {
                draft.load(id, node, demand);
            }
        }
    }

    /// Whether every kernel that wants the node should compute it itself.
    fn should_inline(&self, id: NodeId, demands: &BTreeMap<Turn, Vec<Demand>>) -> bool {
        let (node, facts) = (&self.nodes[id], self.facts[id]);
        let has_one_user =
            demands.len() == 1 && demands.values().all(|own| own.len() <= MAX_POSITIONS);
        let may_repeat = match facts.views {
            0 => facts.is_cheap() && !matches!(node.op, Op::Reduce { .. }),
            1..=MAX_VIEWS => true,
            _ => demands.values().map(Vec::len).sum::<usize>() <= MAX_TRACED,
        };
        let belongs_in_setup = facts.precomputed && demands.keys().any(|turn| turn.every_run);
        (has_one_user || may_repeat)
            && !belongs_in_setup
            && !self.cuts.contains(&id)
            && demands.iter().all(|(turn, demands)| {
                let draft = &self.drafts[turn];
                let is_wasteful = |demand| self.repeats.is_wasteful(self.nodes, id, draft, demand);
                turn.is_before(facts.deadline)
                    && draft.can_compute(self.nodes, node, demands)
                    && !demands.iter().any(is_wasteful)
            })
    }

    /// Has a kernel compute and store the node `own.root`. That is the first kernel that wants it,
    /// if it can, and its demand is then met and removed. Otherwise it is a sibling, or a new
    /// kernel takes turn `own`.
    fn store(&mut self, own: Turn, demands: &mut BTreeMap<Turn, Vec<Demand>>) {
        let (id, node) = (own.root, &self.nodes[own.root]);
        let first = demands
            .first_entry()
            .filter(|first| self.user_can_store(*first.key(), own, first.get()));
        let user = first.map(|first| first.remove_entry());
        let storer = user.or_else(|| self.sibling_that_can_store(own, demands.keys().next()));
        let (turn, demand) = storer.unwrap_or_else(|| {
            let (draft, demand) = Draft::over(node, self.row_shapes.loops(self.nodes, id));
            self.drafts.insert(own, draft);
            (own, vec![demand])
        });
        let draft = self.drafts.entry(turn).or_default();
        draft.store(id, node, &demand[0]);
        self.compute(turn, id, &demand);
    }

    /// If the node `own.root` is a reduction, the kernel of a like one that already visits its
    /// operand, and a demand there. A sum and a sum of squares then take one pass.
    fn sibling_that_can_store(
        &mut self,
        own: Turn,
        first_user: Option<&Turn>,
    ) -> Option<(Turn, Vec<Demand>)> {
        let node = &self.nodes[own.root];
        let Op::Reduce { axes, .. } = &node.op else {
            return None;
        };
        let operand = node.operands[0];
        let &turn = self.demands[operand].keys().next()?;
        let sibling = &self.nodes[turn.root];
        let is_alike = matches!(&sibling.op, Op::Reduce { axes: theirs, .. } if theirs == axes)
            && self.nodes[sibling.operands[0]].shape == self.nodes[operand].shape;
        if !is_alike || first_user.is_some_and(|&user| user <= turn) {
            return None;
        }
        let demands = vec![self.drafts.get_mut(&turn)?.demand_beside_root(node)];
        self.user_can_store(turn, own, &demands)
            .then_some((turn, demands))
    }

    /// Whether the kernel at `user` can store the node `own.root`, in time for all who read it.
    fn user_can_store(&self, user: Turn, own: Turn, demands: &[Demand]) -> bool {
        let (node, draft) = (&self.nodes[own.root], &self.drafts[&user]);
        user.every_run == own.every_run
            && !self.cuts.contains(&own.root)
            && user.is_before(self.facts[own.root].deadline)
            && self.needed_by[own.root].is_none_or(|needed| user < needed)
            && matches!(demands, [only] if draft.can_store(node, &only.position))
            && draft.can_compute(self.nodes, node, demands)
    }

    /// Adds the node to the kernel at `turn`, and passes that kernel's demands on to its operands.
    fn compute(&mut self, turn: Turn, id: NodeId, demands: &[Demand]) {
        let draft = self.drafts.entry(turn).or_default();
        draft.fused.push(id);
        for demand in demands {
            draft.compute(self.nodes, id, demand);
        }
        self.pass_on_demands(turn);
    }

    /// Records that the launch at `turn` needs the node in memory.
    fn need(&mut self, id: NodeId, turn: Turn) {
        self.needed_by[id] = Some(self.needed_by[id].map_or(turn, |other| other.min(turn)));
    }

    fn pass_on_demands(&mut self, turn: Turn) {
        let draft = self.drafts.entry(turn).or_default();
        for (operand, demand) in draft.new_demands.drain(..) {
            self.demands[operand].entry(turn).or_default().push(demand);
        }
    }

    /// Makes the call a launch of its own, which needs its operands in memory.
    fn add_call(&mut self, turn: Turn, call: &Call) {
        let (mut reads, mut operands) = (Vec::new(), Vec::new());
        for (position, &operand) in self.nodes[turn.root].operands.iter().enumerate() {
            // The operands of post-ops come last, and are not in the signature.
            let role = call.roles.get(position);
            let spec = role.and_then(|&role| call.routine.signature().operand(role));
            let reader = Reader::of(spec, self.rewrites.absorb_into_calls);
            let is_intact = |id: NodeId| turn.is_before(self.facts[id].overwritten_by);
            let (read, layout) = operands::in_place(self.nodes, operand, reader, is_intact);
            self.need(read, turn);
            reads.push(read);
            operands.push(layout);
        }
        let mut writes = vec![turn.root];
        writes.extend(self.extra_results.remove(&turn.root).unwrap_or_default());
        let row_major = |&id: &NodeId| Layout::row_major(&self.nodes[id].shape);
        let mut results: Vec<Layout> = writes.iter().map(row_major).collect();
        // The node has the shape that is stored. The library is given the routine's own.
        if let Some([a, b]) = call.transposed {
            results[0].dims.swap(a, b);
            results[0].strides.swap(a, b);
        }
        let group = Group {
            work: GroupWork::Call {
                call: call.clone(),
                operands,
                results,
            },
            reads,
            writes,
            overwrites: Vec::new(),
            fused: Vec::new(),
            setup: !turn.every_run,
        };
        self.groups.insert(turn, group);
    }
}
