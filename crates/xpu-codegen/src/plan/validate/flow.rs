//! Follows what each buffer holds from step to step.

use std::collections::{HashMap, HashSet};

use super::{Verdict, check, tensor_in};
use crate::graph::node::Port;
use crate::id::NodeId;
use crate::plan::steps::{Place, Plan, Step, StoredTensor};
use crate::size::Size;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Once, when the graph is compiled.
    Setup,
    Run,
}

/// A plan's buffers, part of the way through it.
pub(super) struct Memory<'a> {
    plan: &'a Plan,
    /// The tensor that was last written to each buffer.
    holds: HashMap<Place, &'a StoredTensor>,
    written: HashSet<NodeId>,
    /// The tensors that any step of the run writes.
    made: HashSet<NodeId>,
    /// How many steps of the run have passed.
    step: usize,
}

impl<'a> Memory<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            holds: HashMap::new(),
            written: HashSet::new(),
            made: (plan.steps.iter().flat_map(|step| &step.makes))
                .map(|tensor| tensor.node)
                .collect(),
            step: 0,
        }
    }

    /// Checks that the step finds what it reads, and records what it writes.
    pub(super) fn run(&mut self, step: &'a Step, phase: Phase) -> Verdict {
        for place in step.reads() {
            tensor_in(&step.needs, place)?;
        }
        let writes = step.writes();
        check!(
            (writes.iter()).eq(step.makes.iter().map(|tensor| &tensor.place)),
            "writes {writes:?}, where its results do not belong"
        );
        for tensor in step.needs.iter().chain(&step.overwrites) {
            self.read(tensor, phase)?;
        }
        for base in &step.overwrites {
            let made = tensor_in(&step.makes, base.place)?;
            check!(
                (made.dtype, &made.elements) == (base.dtype, &base.elements),
                "updates {:?} to another type or size",
                base.place
            );
        }
        for (position, tensor) in step.makes.iter().enumerate() {
            // Work-items run in any order, and kernels declare their pointers `restrict`.
            let mut others = step.needs.iter().chain(&step.makes[..position]);
            check!(
                others.all(|other| other.place != tensor.place),
                "writes {:?} while it uses that buffer for another tensor",
                tensor.place
            );
            self.write(tensor, phase, step.updates(tensor.place))?;
        }
        for tensor in step.needs.iter().chain(&step.makes) {
            self.check_life(tensor.place)?;
        }
        self.step += usize::from(phase == Phase::Run);
        Ok(())
    }

    fn read(&self, tensor: &StoredTensor, phase: Phase) -> Verdict {
        let StoredTensor { node, place, .. } = *tensor;
        self.check_fit(tensor)?;
        match place {
            Place::Input(_) => {
                check!(phase == Phase::Run, "reads {place:?} before any run");
                // A state holds the tensor of its last update, or else one that no step writes.
                let held = self.holds.get(&place);
                check!(
                    held.map_or(!self.made.contains(&node), |held| *held == tensor),
                    "reads %{node} from {place:?}, which holds another version of it"
                );
            }
            Place::Constant(_) => {}
            Place::Output(_) | Place::Folded(_) | Place::Scratch(_) => {
                check!(
                    self.written.contains(&node),
                    "reads %{node} from {place:?} before it is written"
                );
                match self.holds.get(&place) {
                    Some(held) if held.node != node => check!(
                        false,
                        "reads %{node} from {place:?}, which was reused for %{} while still live",
                        held.node
                    ),
                    held => check!(
                        held == Some(&tensor),
                        "reads %{node} from {place:?}, but it was not written so"
                    ),
                }
            }
        }
        Ok(())
    }

    fn write(&mut self, tensor: &'a StoredTensor, phase: Phase, is_update: bool) -> Verdict {
        let StoredTensor { node, place, .. } = *tensor;
        self.check_fit(tensor)?;
        let is_first = self.holds.insert(place, tensor).is_none();
        let is_allowed = match place {
            Place::Input(id) => is_update && self.plan.states.contains(&id),
            Place::Constant(_) => false,
            Place::Folded(_) => phase == Phase::Setup && is_first,
            Place::Output(_) => phase == Phase::Run && (is_first || is_update),
            Place::Scratch(_) => phase == Phase::Run,
        };
        check!(is_allowed, "overwrites {place:?}");
        self.written.insert(node);
        Ok(())
    }

    /// Checks that the buffer exists, and has room for the tensor whatever the symbols are.
    fn check_fit(&self, tensor: &StoredTensor) -> Verdict {
        let (plan, bytes) = (self.plan, tensor.bytes());
        // A port is filled exactly: a smaller tensor would leave part of an output unwritten.
        let fills = |port: &Port| {
            port.dtype == tensor.dtype && Size::product(&*port.shape) == tensor.elements
        };
        let has_room = |room: &Size| bytes.is_at_most(room);
        let fits = match tensor.place {
            Place::Input(id) => plan.inputs.get(id).is_some_and(fills),
            Place::Output(id) => plan.outputs.get(id).is_some_and(fills),
            Place::Constant(id) => plan
                .constants
                .get(id)
                .is_some_and(|constant| has_room(&constant.size_in_bytes().into())),
            Place::Folded(id) => plan.folded.get(id).is_some_and(has_room),
            Place::Scratch(id) => (plan.scratch.get(id)).is_some_and(|own| has_room(&own.bytes)),
        };
        check!(
            fits,
            "has {} bytes of {} in {:?}, which they do not fit",
            plan.symbols.show(&bytes),
            tensor.dtype,
            tensor.place
        );
        Ok(())
    }

    /// Before and after a scratch tensor's life, its bytes may be another's.
    fn check_life(&self, place: Place) -> Verdict {
        if let Place::Scratch(id) = place {
            let life = self.plan.scratch[id].life;
            check!(
                (life.first..=life.last).contains(&self.step),
                "uses {place:?} outside its life"
            );
        }
        Ok(())
    }

    /// Outputs are allocated uninitialised, so the caller must not get one that nothing wrote.
    pub(super) fn check_outputs(&self) -> Verdict {
        for (id, port) in self.plan.outputs.entries() {
            check!(
                self.holds.contains_key(&Place::Output(id))
                    || port.shape.iter().any(|size| size.is(0)),
                "no step writes the output {:?}",
                port.name
            );
        }
        Ok(())
    }
}
