//! Operators that are loops by nature. Each becomes three nodes, with its inputs and attributes:
//!
//! | Node | Further inputs | Outputs |
//! |-|-|-|
//! | `NAME` | | The most passes, whether to go on, and the first state |
//! | `NAME:step`, repeated | The counter and the state | Whether to go on, the next state, and a result to stack |
//! | `NAME:finish` | The last state and the stack | The operator's own |
//!
//! The last two also get the attribute `outputs`: how many the operator has.

use xpu_codegen::DataType;

use super::builder::Builder;
use super::loops::Loop;
use crate::error::Result;
use crate::port::Port;
use crate::program::{Attribute, Instruction, Node, Slot};

/// Each with the number of its inputs, and whether its steps give a result to stack.
const ITERATED: [(&str, usize, bool); 2] = [
    ("LinearAttention", 6, true),
    ("NonMaxSuppression", 5, false),
];

impl Builder {
    /// Adds the node, as a loop if it is one.
    pub(super) fn node(&mut self, node: Node) -> Result<()> {
        let found = ITERATED.iter().find(|(own, ..)| *own == node.operator);
        let Some(&(_, inputs, stacks)) = found.filter(|row| node.inputs.len() <= row.1) else {
            self.push(Instruction::Node(node));
            return Ok(());
        };
        let part = |suffix: &str, further: &[Slot], outputs: &[Option<Slot>]| {
            let mut part = node.clone();
            part.operator += suffix;
            let count = ("outputs".into(), Attribute::Int(node.outputs.len() as i64));
            part.attributes
                .extend((!suffix.is_empty()).then_some(count));
            part.inputs.resize(inputs, None);
            part.inputs.extend(further.iter().copied().map(Some));
            part.outputs = outputs.into();
            Instruction::Node(part)
        };
        let [limit, goes_on, state] = [(); 3].map(|()| self.slot(&node.name));
        self.push(part("", &[], &[limit, goes_on, state].map(Some)));
        let item = Port {
            name: node.name.clone(),
            dtype: Some(DataType::F32),
            shape: None,
        };
        let shape = Loop {
            name: &node.name,
            limit: Some(limit),
            initial: &[goes_on, state],
            has_condition: true,
            stacked: &[item][..usize::from(stacks)],
        };
        let results = self.repeat(&shape, |builder, counter, carried| {
            let count = carried.len() + shape.stacked.len();
            let results: Vec<Slot> = (0..count).map(|_| builder.slot(&node.name)).collect();
            let outputs: Vec<_> = results.iter().copied().map(Some).collect();
            builder.push(part(":step", &[counter, carried[1]], &outputs));
            Ok(results)
        })?;
        self.push(part(":finish", &results[1..], &node.outputs));
        Ok(())
    }
}
