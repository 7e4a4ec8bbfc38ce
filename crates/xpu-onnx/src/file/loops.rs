//! The instructions that every kind of loop is made of.

use super::builder::Builder;
use crate::error::Result;
use crate::port::Port;
use crate::program::{Instruction, LoopStep, Slot};

pub(super) struct Loop<'a> {
    pub name: &'a str,
    pub limit: Option<Slot>,
    /// The values that the first pass starts with.
    pub initial: &'a [Slot],
    /// Whether the first of those is a condition, which ends the loop once it is false.
    pub has_condition: bool,
    /// The further results of a pass, which are stacked.
    pub stacked: &'a [Port],
}

impl Builder {
    /// `pass` is given the counter and the carried values. It returns their next values, and one for
    /// each of `stacked`. So does this: the last values, and the stacks.
    pub(super) fn repeat(
        &mut self,
        shape: &Loop<'_>,
        pass: impl FnOnce(&mut Self, Slot, &[Slot]) -> Result<Vec<Slot>>,
    ) -> Result<Vec<Slot>> {
        let mut slots = |count| {
            (0..count)
                .map(|_| self.slot(shape.name))
                .collect::<Vec<_>>()
        };
        let pairs =
            |from: &[Slot], to: &[Slot]| from.iter().copied().zip(to.iter().copied()).collect();
        let (counter, carried) = (slots(1)[0], slots(shape.initial.len()));
        let [items, lists, stacks] = [(); 3].map(|()| slots(shape.stacked.len()));
        self.push(Instruction::Copy(pairs(shape.initial, &carried)));
        self.push(Instruction::Loop(LoopStep::Start {
            counter,
            lists: lists.clone(),
        }));
        // Filled in below, once the end is known.
        let test = self.push(Instruction::Jump(0));
        let results = pass(self, counter, &carried)?;
        self.push(Instruction::Copy(pairs(
            &results,
            &[&carried[..], &items].concat(),
        )));
        self.push(Instruction::Loop(LoopStep::Repeat {
            counter,
            appended: pairs(&items, &lists),
            test,
        }));
        self.program.instructions[test] = Instruction::Loop(LoopStep::Test {
            counter,
            limit: shape.limit,
            condition: carried.first().copied().filter(|_| shape.has_condition),
            exit: self.here(),
        });
        for ((&list, &to), item) in lists.iter().zip(&stacks).zip(shape.stacked) {
            let item = item.clone();
            self.push(Instruction::Loop(LoopStep::Stack { list, item, to }));
        }
        Ok([carried, stacks].concat())
    }
}
