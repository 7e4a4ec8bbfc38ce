//! Sequences of tensors, inside a model. Each length gets a graph of its own.

use xpu_codegen::{DataType, Integer};

use super::operator::{Operator, value};
use super::slicing::parts;
use crate::error::{ensure, error};
use crate::trace::{Call, Source, Traced, Value};

/// The most tensors in a sequence.
const MAX_LENGTH: usize = 4096;

pub(super) const OPERATORS: &[Operator] = &[
    value("ConcatFromSequence", "axis new_axis", concat),
    value("SequenceAt", "", |n| {
        Ok(items(n)?[position(n, 1, 0)?].clone())
    }),
    value("SequenceConstruct", "", |n| sequence(n.values()?)),
    value("SequenceEmpty", "dtype", |_| sequence(Vec::new())),
    value("SequenceErase", "", erase),
    value("SequenceInsert", "", insert),
    value("SequenceLength", "", |n| {
        Ok(Value::scalar(DataType::I64, items(n)?.len() as i64))
    }),
    value("SplitToSequence", "axis keepdims", split),
];

fn check_length(length: usize) -> Traced<()> {
    ensure!(
        length <= MAX_LENGTH,
        TooLarge,
        "a sequence has at most {MAX_LENGTH} tensors, not {length}"
    );
    Ok(())
}

fn sequence(items: Vec<Value<'_>>) -> Traced<Value<'_>> {
    check_length(items.len()).map(|()| Value::sequence(items))
}

fn items<'a, 'g>(n: &'a Call<'g>) -> Traced<&'a [Value<'g>]> {
    match &n.any(0)?.source {
        Source::Sequence(items) => Ok(items),
        _ => Err(error!(InvalidModel, "input 0 is not a sequence").into()),
    }
}

/// The position that an input gives, or else the last. There are `spare` more than items.
fn position(n: &Call<'_>, input: usize, spare: i64) -> Traced<usize> {
    let length = items(n)?.len() as i64;
    let given = if n.has(input) {
        n.fix(n.integer(input)?)?
    } else {
        length + spare - 1
    };
    ensure!(
        (-length..length + spare).contains(&given),
        "a sequence of {length} has no position {given}"
    );
    Ok(if given < 0 { given + length } else { given } as usize)
}

fn insert<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let mut all = items(n)?.to_vec();
    all.insert(position(n, 2, 1)?, n.value(1)?.clone());
    sequence(all)
}

fn erase<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let mut all = items(n)?.to_vec();
    all.remove(position(n, 1, 0)?);
    sequence(all)
}

fn concat<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let mut all = items(n)?.to_vec();
    let rank = all
        .first()
        .ok_or_else(|| error!(InvalidModel, "the sequence is empty"))?
        .rank();
    let stacks = n.flag("new_axis", false)?;
    let axis = n.axis(0, rank + usize::from(stacks))?;
    for item in all.iter_mut().filter(|item| stacks && item.rank() == rank) {
        *item = n.reshaped(
            item,
            &[&item.shape[..axis], &[1.into()], &item.shape[axis..]].concat(),
        )?;
    }
    n.joined(&all, axis)
}

fn split<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let axis = n.axis(0, x.rank())?;
    if n.has(1) && n.value(1)?.rank() > 0 {
        return sequence(parts(n, x, axis, &n.integers(1)?)?);
    }
    let (size, each) = (
        Integer::from(x.shape[axis]),
        if n.has(1) { n.integer(1)? } else { 1.into() },
    );
    let length = n.fix_size(n.div_ceil(size, each)?)?;
    check_length(length)?;
    let mut sizes = vec![each; length];
    if let Some(last) = sizes.last_mut() {
        *last = size - each * (length as i64 - 1);
    }
    let mut all = parts(n, x, axis, &sizes)?;
    if !n.has(1) && !n.flag("keepdims", true)? {
        let shape = [&x.shape[..axis], &x.shape[axis + 1..]].concat();
        all = all
            .iter()
            .map(|item| n.reshaped(item, &shape))
            .collect::<Traced<_>>()?;
    }
    sequence(all)
}
