//! `If`, `Loop` and `Scan`, as jumps.

use std::rc::Rc;

use xpu_codegen::DataType;

use super::body::Body;
use super::builder::Builder;
use super::loops::Loop;
use crate::error::{Result, ensure, error, quoted};
use crate::port::{Dimension, Port};
use crate::program::{Attribute, Instruction, Node, Slot};
use crate::weight::Weight;

/// Adds a graph's instructions, given its inputs, and returns its outputs.
pub(super) type Inline<'a> = dyn Fn(&mut Builder, &Body, &[Slot]) -> Result<Vec<Slot>> + 'a;

/// A node with graphs among its attributes.
pub(super) struct Control<'a> {
    pub node: &'a Node,
    pub graphs: &'a [(&'a str, Rc<Body>)],
    pub inline: &'a Inline<'a>,
}

impl Control<'_> {
    fn graph(&self, name: &str) -> Result<&Body> {
        let found = self.graphs.iter().find(|(own, _)| *own == name);
        (found.map(|(_, body)| &**body)).ok_or_else(|| error!(InvalidModel, "it has no {name}"))
    }

    fn inputs_from(&self, first: usize) -> Result<Vec<Slot>> {
        let inputs = self.node.inputs.iter().skip(first).copied();
        (inputs.collect::<Option<_>>()).ok_or_else(|| error!(InvalidModel, "an input is missing"))
    }

    /// One value of an attribute that has one for each scanned tensor. The default is 0.
    fn setting(&self, name: &str, position: usize) -> i64 {
        match self.node.attribute(name) {
            Some(Attribute::Ints(values)) => values.get(position).copied().unwrap_or(0),
            _ => 0,
        }
    }

    /// Notes the attributes, besides graphs, that `is_known` does not accept.
    fn check(&self, builder: &mut Builder, is_known: fn(&str, &Attribute) -> bool) {
        let node = self.node;
        for (name, _) in node
            .attributes
            .iter()
            .filter(|(name, own)| !is_known(name, own))
        {
            let refusal = error!(
                Unsupported,
                "{node}: attribute {} is not supported",
                quoted(name)
            );
            builder.program.refusals.push(refusal);
        }
    }

    pub(super) fn branch(&self, builder: &mut Builder) -> Result<Vec<Slot>> {
        self.check(builder, |_, _| false);
        let [condition] = self.inputs_from(0)?[..] else {
            return Err(error!(InvalidModel, "it takes one input"));
        };
        let name = &self.node.name;
        let results: Vec<Slot> = self
            .node
            .outputs
            .iter()
            .map(|_| builder.slot(name))
            .collect();
        // Each arm starts with a jump, which is filled in once its target is known.
        let mut arm = |graph| {
            let jump = builder.push(Instruction::Jump(0));
            let own = (self.inline)(builder, self.graph(graph)?, &[])?;
            let (given, wanted) = (own.len(), results.len());
            ensure!(
                given == wanted,
                "its {graph} has {given} outputs, not {wanted}"
            );
            builder.push(Instruction::Copy(
                own.into_iter().zip(results.clone()).collect(),
            ));
            Ok::<_, crate::error::Error>(jump)
        };
        let (branch, skip) = (arm("then_branch")?, arm("else_branch")?);
        builder.program.instructions[branch] = Instruction::Branch {
            name: name.clone(),
            condition,
            otherwise: skip + 1,
        };
        builder.program.instructions[skip] = Instruction::Jump(builder.here());
        Ok(results)
    }

    pub(super) fn repeat(&self, builder: &mut Builder) -> Result<Vec<Slot>> {
        self.check(builder, |_, _| false);
        let [limit, condition] = [0, 1].map(|at| self.node.inputs.get(at).copied().flatten());
        ensure!(
            limit.is_some() || condition.is_some(),
            "it has neither a count nor a condition, so it would never end"
        );
        let always = builder.weight("", Weight::of(DataType::Bool, &[], &[1]));
        let initial = [vec![condition.unwrap_or(always)], self.inputs_from(2)?].concat();
        let body = self.graph("body")?;
        let shape = Loop {
            name: &self.node.name,
            limit,
            initial: &initial,
            has_condition: condition.is_some(),
            stacked: (body.outputs.get(initial.len()..))
                .ok_or_else(|| error!(InvalidModel, "its body has too few outputs"))?,
        };
        let mut results = builder.repeat(&shape, |builder, counter, carried| {
            (self.inline)(builder, body, &[&[counter], carried].concat())
        })?;
        results.remove(0);
        Ok(results)
    }

    pub(super) fn scan(&self, builder: &mut Builder) -> Result<Vec<Slot>> {
        if self.node.opset < 9 {
            let refusal = error!(
                Unsupported,
                "{}: the form of opset 8 is not supported", self.node
            );
            builder.program.refusals.push(refusal);
            return Ok(self.node.outputs.iter().map(|_| builder.slot("")).collect());
        }
        self.check(builder, |name, value| match name {
            "scan_input_axes"
            | "scan_input_directions"
            | "scan_output_axes"
            | "scan_output_directions" => matches!(value, Attribute::Ints(_)),
            _ => name == "num_scan_inputs",
        });
        let (name, body, inputs) = (&self.node.name, self.graph("body")?, self.inputs_from(0)?);
        let scanned = match self.node.attribute("num_scan_inputs") {
            Some(&Attribute::Int(count)) if (1..=inputs.len() as i64).contains(&count) => count,
            _ => {
                return Err(error!(
                    InvalidModel,
                    "num_scan_inputs does not fit its inputs"
                ));
            }
        };
        let (initial, scanned) = inputs.split_at(inputs.len() - scanned as usize);
        let steps = (0..).zip(scanned).fold(None, |steps, (position, &tensor)| {
            let inputs: Vec<Slot> = [tensor].into_iter().chain(steps).collect();
            let axis = self.setting("scan_input_axes", position);
            Some(builder.helper(name, "Scan:length", &inputs, Some(axis)))
        });
        let stacked = (body.outputs.get(initial.len()..))
            .ok_or_else(|| error!(InvalidModel, "its body has too few outputs"))?;
        // Unless the body declares the shapes of its items, only a pass can tell them. So an empty
        // scan then makes one over zeros, and keeps nothing else of it.
        let unless_empty = steps.filter(|_| !stacked.iter().all(is_fully_declared));
        let at_least_one = unless_empty.map(|steps| {
            let one = builder.integers(&[], &[1]);
            builder.helper(name, "Max", &[steps, one], None)
        });
        let shape = Loop {
            name,
            limit: at_least_one.or(steps),
            initial,
            has_condition: false,
            stacked,
        };
        let mut results = builder.repeat(&shape, |builder, counter, carried| {
            let mut given = carried.to_vec();
            for (position, &tensor) in scanned.iter().enumerate() {
                let mut index = counter;
                if self.setting("scan_input_directions", position) != 0 {
                    let last = builder.integers(&[], &[-1]);
                    index = builder.helper(name, "Sub", &[last, counter], None);
                }
                let axis = self.setting("scan_input_axes", position);
                given.push(builder.helper(name, "Scan:item", &[tensor, index], Some(axis)));
            }
            (self.inline)(builder, body, &given)
        })?;
        if let Some(steps) = unless_empty {
            for (position, result) in results.iter_mut().enumerate() {
                let mut inputs = vec![steps, *result];
                inputs.extend(initial.get(position));
                *result = builder.helper(name, "Scan:result", &inputs, None);
            }
        }
        for (position, stack) in results[initial.len()..].iter_mut().enumerate() {
            if self.setting("scan_output_directions", position) != 0 {
                let [back, end, first] = [-1, i64::MIN, 0].map(|n| builder.integers(&[1], &[n]));
                *stack = builder.helper(name, "Slice", &[*stack, back, end, first, back], None);
            }
            let axis = self.setting("scan_output_axes", position);
            if axis != 0 {
                *stack = builder.helper(name, "Scan:move", &[*stack], Some(axis));
            }
        }
        Ok(results)
    }
}

fn is_fully_declared(port: &Port) -> bool {
    let is_fixed = |size: &Dimension| matches!(size, Dimension::Fixed(_));
    port.dtype.is_some() && (port.shape.as_ref()).is_some_and(|own| own.iter().all(is_fixed))
}
