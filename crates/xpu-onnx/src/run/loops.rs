//! The host's part of a loop. A rehearsal goes through the body once.

use std::rc::Rc;

use xpu_codegen::{DataType, DeviceTensor};

use crate::elements;
use crate::error::{Result, ensure, error, quoted};
use crate::held::{Entry, Form, Frame, GUESS, Held, OnDevice, Origin};
use crate::port::{Dimension, Port};
use crate::program::{Instruction, LoopStep, Program, Slot};

/// Takes the step at `position`, and returns the position of the next instruction.
pub(super) fn take(
    step: &LoopStep,
    position: usize,
    program: &Program,
    frame: &mut Frame<'_>,
) -> Result<usize> {
    let is_rehearsal = frame.stream.is_none();
    match step {
        LoopStep::Start { counter, lists } => {
            set_counter(frame, *counter, 0);
            let empty = lists
                .iter()
                .map(|&list| (list, Entry::Sequence(Rc::default())));
            frame.entries.extend(empty);
        }
        LoopStep::Test { .. } if is_rehearsal => {}
        LoopStep::Test {
            counter,
            limit,
            condition,
            exit,
        } => {
            let read = |slot: Option<Slot>| slot.map(|own| number(own, program, frame)).transpose();
            let count = number(*counter, program, frame)?;
            if read(*limit)?.is_some_and(|limit| count >= limit) || read(*condition)? == Some(0) {
                return Ok(*exit);
            }
        }
        LoopStep::Repeat {
            counter,
            appended,
            test,
        } => {
            for &(item, list) in appended {
                let item = frame.tensor(item.into())?.clone();
                if let Some(Entry::Sequence(items)) = frame.entries.get_mut(&list) {
                    Rc::make_mut(items).push(item);
                }
            }
            set_counter(frame, *counter, number(*counter, program, frame)? + 1);
            return Ok(match program.instructions[*test] {
                Instruction::Loop(LoopStep::Test { exit, .. }) if is_rehearsal => exit,
                _ => *test,
            });
        }
        LoopStep::Stack { list, item, to } => {
            let Some(Entry::Sequence(items)) = frame.entries.remove(list) else {
                return Err(error!(InvalidModel, "a loop has no list to stack"));
            };
            let stack = stack(&items, item, frame)
                .map_err(|error| error.within(format!("scan output {}", quoted(&item.name))))?;
            frame.set(*to, stack);
        }
    }
    Ok(position + 1)
}

fn set_counter(frame: &mut Frame<'_>, counter: Slot, count: i64) {
    let origin = Origin::Host([Some(format!("pass{}", counter.0).into())].into());
    frame.set(counter, Held::of(DataType::I64, &[], origin, &[count]));
}

fn number(slot: Slot, program: &Program, frame: &Frame<'_>) -> Result<i64> {
    let (dtype, numbers) = match program.weights.get(&slot) {
        Some(weight) => (weight.dtype, Some(weight.numbers()?)),
        None => {
            let held = frame.tensor(slot.into())?;
            (held.form.dtype, held.numbers(frame.stream)?)
        }
    };
    match numbers.as_deref() {
        Some(&[number]) if !dtype.is_float() => Ok(number),
        _ => Err(error!(
            InvalidModel,
            "a loop's count or condition is not one integer or bool"
        )),
    }
}

fn stack<'a>(items: &[Rc<Held<'a>>], declared: &Port, frame: &Frame<'a>) -> Result<Rc<Held<'a>>> {
    let mut form = match (items.first(), declared.dtype) {
        (Some(first), _) => first.form.clone(),
        (None, Some(dtype)) => {
            let size = |own: &Dimension| {
                if let Dimension::Fixed(size) = own {
                    *size
                } else {
                    0
                }
            };
            let shape: Vec<usize> = declared.shape.iter().flatten().map(size).collect();
            Form {
                dtype,
                labels: vec![None; shape.len()].into(),
                shape,
                origin: Origin::Device,
            }
        }
        (None, None) => {
            return Err(error!(
                InvalidModel,
                "it is empty, and has no declared type"
            ));
        }
    };
    for Held { form: own, .. } in items.iter().map(|item| &**item) {
        ensure!(
            (own.dtype, &own.shape) == (form.dtype, &form.shape),
            "one pass gave {}{:?}, and another {}{:?}",
            form.dtype,
            form.shape,
            own.dtype,
            own.shape
        );
    }
    let each = elements::size_in_bytes(form.dtype, &form.shape)?;
    form.shape
        .insert(0, frame.stream.map_or(GUESS, |_| items.len()));
    form.labels = [&[Some("passes".into())], &form.labels[..]].concat().into();
    form.origin = Origin::Device;
    elements::size_in_bytes(form.dtype, &form.shape)?;
    let Some(stream) = frame.stream else {
        return Ok(Held::new(form, None, None));
    };
    let mut all = DeviceTensor::zeros(stream, form.dtype, &form.shape)?;
    for (position, item) in items.iter().enumerate() {
        let mut bytes = all.as_bytes_mut();
        let mut room = bytes.slice_mut(position * each..(position + 1) * each)?;
        stream.copy(&item.on_device(stream)?.as_bytes(), &mut room)?;
    }
    Ok(Held::new(form, None, Some(OnDevice::Owned(all))))
}
