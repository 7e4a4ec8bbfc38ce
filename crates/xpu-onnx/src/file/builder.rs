//! Collects a program's instructions and slots.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use xpu_codegen::DataType;

use super::body::{Function, Setting};
use crate::error::{Error, Result, ensure, error, quoted};
use crate::program::{Attribute, Instruction, Node, Program, Slot};
use crate::weight::{Constant, Weight};

/// The most nodes of a model, with a function's counted once for each call.
pub(super) const MAX_NODES: usize = 200_000;
/// The most bytes that inlining may copy, since functions that call functions multiply.
const MAX_COPIED: usize = 256 << 20;

/// The names that a node can see.
pub(super) struct Scope<'a> {
    /// `None` for a function's optional input that its call leaves out.
    pub values: HashMap<&'a str, Option<Slot>>,
    pub outer: Option<&'a Scope<'a>>,
    pub opsets: &'a HashMap<String, i64>,
    /// The attributes of the call, inside a function.
    pub arguments: &'a HashMap<&'a str, Setting>,
    pub depth: usize,
}

impl Scope<'_> {
    pub(super) fn find(&self, name: &str) -> Result<Option<Slot>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        match scopes.find_map(|scope| scope.values.get(name)) {
            Some(&slot) => Ok(slot),
            None if name.is_empty() => Ok(None),
            None => Err(error!(
                InvalidModel,
                "nothing defines the value {}",
                quoted(name)
            )),
        }
    }
}

pub(super) struct Builder {
    pub program: Program,
    pub functions: HashMap<String, Rc<Function>>,
    /// The tensors whose types are not supported. They do no harm unless they are read.
    pub refused: Vec<(Slot, Error)>,
    nodes: usize,
    copied: usize,
}

impl Builder {
    pub(super) fn new(functions: HashMap<String, Rc<Function>>) -> Self {
        let mut program = Program::default();
        program.names.resize(Slot::READ_BACKS.end, "read".into());
        program.names[Slot::SEEDS.0] = "seeds".into();
        Self {
            program,
            functions,
            refused: Vec::new(),
            nodes: 0,
            copied: 0,
        }
    }

    /// Counts work towards the limits.
    pub(super) fn spend(&mut self, nodes: usize, bytes: usize) -> Result<()> {
        (self.nodes, self.copied) = (self.nodes + nodes, self.copied + bytes);
        ensure!(
            self.nodes <= MAX_NODES && self.copied <= MAX_COPIED,
            TooLarge,
            "with its functions inlined, it has over {MAX_NODES} nodes, or over {} MiB of names \
             and attributes",
            MAX_COPIED >> 20
        );
        Ok(())
    }

    pub(super) fn slot(&mut self, name: &str) -> Slot {
        self.program.names.push(name.chars().take(120).collect());
        Slot(self.program.names.len() - 1)
    }

    pub(super) fn weight(&mut self, name: &str, weight: Arc<Weight>) -> Slot {
        let slot = self.slot(name);
        self.program.weights.insert(slot, weight);
        slot
    }

    pub(super) fn constant(&mut self, name: &str, constant: &Constant) -> Slot {
        match constant {
            Ok(weight) => self.weight(name, weight.clone()),
            Err(refusal) => {
                let refusal = refusal.clone().within(format!("tensor {}", quoted(name)));
                let slot = self.slot(name);
                self.refused.push((slot, refusal));
                slot
            }
        }
    }

    pub(super) fn integers(&mut self, shape: &[usize], values: &[i64]) -> Slot {
        self.weight("", Weight::of(DataType::I64, shape, values))
    }

    /// The position that the next instruction will have.
    pub(super) fn here(&self) -> usize {
        self.program.instructions.len()
    }

    pub(super) fn push(&mut self, instruction: Instruction) -> usize {
        self.program.instructions.push(instruction);
        self.here() - 1
    }

    /// Adds a node that the file does not have, for the one named `name`, and gives its result.
    pub(super) fn helper(
        &mut self,
        name: &str,
        operator: &str,
        inputs: &[Slot],
        axis: Option<i64>,
    ) -> Slot {
        let result = self.slot(name);
        self.push(Instruction::Node(Node {
            name: name.into(),
            operator: operator.into(),
            opset: 18,
            inputs: inputs.iter().copied().map(Some).collect(),
            outputs: vec![Some(result)],
            attributes: Vec::from_iter(axis.map(|axis| ("axis".into(), Attribute::Int(axis)))),
        }));
        result
    }
}
