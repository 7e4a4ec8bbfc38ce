//! A model as one flat list of instructions, with functions inlined and jumps for control flow.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, quoted};
use crate::port::Port;
use crate::weight::{Constant, Weight};

/// The place of one value. Names in a file are local to a graph or a function, but slots are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Slot(pub usize);

impl Slot {
    /// Two `I64` seeds that change whenever they are read: one that differs from model to model,
    /// and a plain count.
    pub(crate) const SEEDS: Self = Self(0);
    /// The slots after that hold what the current node has asked to have read back.
    pub(crate) const READ_BACKS: Range<usize> = 1..8;
}

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Constant),
    /// One that no supported operator takes, such as a sparse tensor.
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// Its own name, or else that of its first output.
    pub name: String,
    /// With its domain, unless that is the standard one: `Add`, `com.microsoft.Attention`.
    pub operator: String,
    /// The version of that domain.
    pub opset: i64,
    /// `None` where an optional one is left out.
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub attributes: Vec<(String, Attribute)>,
}

impl Node {
    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        let found = self.attributes.iter().find(|(own, _)| own == name);
        found.map(|(_, value)| value)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator: String = self.operator.escape_debug().take(120).collect();
        write!(f, "{operator} node {}", quoted(&self.name))
    }
}

#[derive(Debug)]
pub(crate) enum Instruction {
    Node(Node),
    /// Gives each second slot the value that its first had before any of them changed.
    Copy(Vec<(Slot, Slot)>),
    /// Goes on if the condition is true, and else jumps.
    Branch {
        name: String,
        condition: Slot,
        otherwise: usize,
    },
    Jump(usize),
    Loop(LoopStep),
}

/// What the host does for a loop, between the graphs that it runs.
#[derive(Debug)]
pub(crate) enum LoopStep {
    /// Sets the counter to 0, and empties the lists of scan outputs.
    Start { counter: Slot, lists: Vec<Slot> },
    /// Jumps to `exit` once the counter reaches the limit, or the condition is false.
    Test {
        counter: Slot,
        limit: Option<Slot>,
        condition: Option<Slot>,
        exit: usize,
    },
    /// Appends each first slot to the list in its second, counts, and jumps back to the test.
    Repeat {
        counter: Slot,
        appended: Vec<(Slot, Slot)>,
        test: usize,
    },
    /// Joins a list along a new first axis. `item` gives the type and shape if the list is empty.
    Stack { list: Slot, item: Port, to: Slot },
}

impl Instruction {
    pub(crate) fn reads(&self) -> Vec<Slot> {
        match self {
            Self::Node(node) => node.inputs.iter().flatten().copied().collect(),
            Self::Copy(pairs) => pairs.iter().map(|&(from, _)| from).collect(),
            Self::Branch { condition, .. } => vec![*condition],
            Self::Jump(_) | Self::Loop(LoopStep::Start { .. }) => Vec::new(),
            Self::Loop(LoopStep::Test {
                counter,
                limit,
                condition,
                ..
            }) => [Some(*counter), *limit, *condition]
                .into_iter()
                .flatten()
                .collect(),
            Self::Loop(LoopStep::Repeat { appended, .. }) => appended
                .iter()
                .flat_map(|&pair| <[_; 2]>::from(pair))
                .collect(),
            Self::Loop(LoopStep::Stack { list, .. }) => vec![*list],
        }
    }

    pub(crate) fn writes(&self) -> Vec<Slot> {
        match self {
            Self::Node(node) => node.outputs.iter().flatten().copied().collect(),
            Self::Copy(pairs) => pairs.iter().map(|&(_, to)| to).collect(),
            Self::Loop(LoopStep::Start { counter, lists }) => [&[*counter], &lists[..]].concat(),
            Self::Loop(LoopStep::Stack { to, .. }) => vec![*to],
            Self::Branch { .. } | Self::Jump(_) => Vec::new(),
            Self::Loop(LoopStep::Test { .. } | LoopStep::Repeat { .. }) => Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub instructions: Vec<Instruction>,
    /// Each slot's name in the file.
    pub names: Vec<String>,
    pub weights: HashMap<Slot, Arc<Weight>>,
    pub inputs: Vec<Port>,
    pub input_slots: Vec<Slot>,
    pub outputs: Vec<Port>,
    pub output_slots: Vec<Slot>,
    /// For each slot, the position of the last instruction that may need it.
    pub last_uses: Vec<usize>,
    /// What is not supported among the tensors, the ports and the control flow.
    pub refusals: Vec<Error>,
    /// How many nodes each operator has, with functions counted by what they hold.
    pub operators: BTreeMap<String, usize>,
}

impl Program {
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.instructions.iter().filter_map(|own| match own {
            Instruction::Node(node) => Some(node),
            _ => None,
        })
    }

    /// Whether the instruction at `position`, or one that runs after it, may read the slot.
    pub(crate) fn is_needed(&self, slot: Slot, position: usize) -> bool {
        self.last_uses[slot.0] >= position
    }

    /// Works out [`last_uses`](Self::last_uses). What a loop takes from before it lasts to its end.
    pub(crate) fn find_last_uses(&mut self) {
        let mut first_writes = vec![None; self.names.len()];
        self.last_uses = vec![0; self.names.len()];
        let mut open_loops: Vec<Range<usize>> = Vec::new();
        for (position, instruction) in self.instructions.iter().enumerate() {
            open_loops.retain(|open| open.contains(&position));
            if let Instruction::Loop(LoopStep::Test { exit, .. }) = instruction {
                open_loops.push(position..*exit);
            }
            for Slot(slot) in instruction.reads() {
                let is_after = |open: &&Range<usize>| first_writes[slot] < Some(open.start);
                let outermost = open_loops.iter().find(is_after);
                let until = outermost.map_or(position, |open| open.end - 1);
                self.last_uses[slot] = self.last_uses[slot].max(until);
            }
            for Slot(slot) in instruction.writes() {
                first_writes[slot].get_or_insert(position);
            }
        }
        for slot in &self.output_slots {
            self.last_uses[slot.0] = usize::MAX;
        }
    }
}
