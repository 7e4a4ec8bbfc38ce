//! Takes a run, or a rehearsal of one, from its first instruction to its last.

use std::sync::Arc;

use xpu_codegen::DataType;

use super::loops;
use super::segment::{Position, Segment};
use crate::assumptions::SymbolValues;
use crate::error::{Error, Result};
use crate::held::{Frame, Held, Origin};
use crate::program::{Instruction, Program, Slot};
use crate::trace::{Stop, Traced};

#[derive(Clone, Debug)]
pub(super) enum Progress {
    Complete,
    /// With the error that the guesses led to, if that is why.
    Stopped(Option<Error>),
}

/// `find` gives the segment for a position. `seeds` gives fresh ones for each segment. Only a
/// rehearsal stops short of the end.
pub(super) fn walk(
    program: &Program,
    frame: &mut Frame<'_>,
    seeds: impl Fn() -> [i64; 2],
    mut find: impl FnMut(Position, &Frame<'_>) -> Traced<(Arc<Segment>, SymbolValues)>,
) -> Result<Progress> {
    let mut at = Position::default();
    loop {
        if let Some(Instruction::Loop(step)) = program.instructions.get(at.instruction) {
            at.instruction = loops::take(step, at.instruction, program, frame)?;
            continue;
        }
        frame.set(
            Slot::SEEDS,
            Held::of(DataType::I64, &[2], Origin::Input, &seeds()),
        );
        let (segment, symbols) = match find(at, frame) {
            Ok(found) => found,
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Undecided(doubt)) => return Ok(Progress::Stopped(doubt)),
            Err(Stop::Cut) => return Ok(Progress::Stopped(None)),
        };
        segment.run(frame, &symbols)?;
        at = segment.next;
        if at.instruction == program.instructions.len() {
            return Ok(Progress::Complete);
        }
    }
}
