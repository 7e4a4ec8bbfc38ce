//! States: random reads and writes of them, and their values at the end of a run.

use std::rc::Rc;

use xpu_codegen::DataType;

use super::{
    builder::{Builder, Extent, State, TYPES, Value},
    indexing::{Write, write_into},
    views::regroup,
};

/// The number of a state, which is sometimes a new one in the shape of another tensor.
fn any_state(b: &mut Builder<'_>) -> usize {
    if b.states.is_empty() || (b.states.len() < 4 && b.dice.one_in(3)) {
        let model = match b.dice.rng.choice(&b.states).filter(|_| b.dice.rng.bool()) {
            Some(twin) => twin.old.clone(),
            None => b.operand(&TYPES, 1..=4),
        };
        return b.state(model.dtype, &model.shape());
    }
    b.dice.rng.usize(..b.states.len())
}

/// Mostly the newest version of a state.
pub(super) fn any_version<'g>(b: &mut Builder<'g>, state: usize) -> Value<'g> {
    let State { old, versions, .. } = &b.states[state];
    let version = match b.dice.one_in(5) {
        true => versions.get(b.dice.rng.usize(..=versions.len())),
        false => versions.last(),
    };
    version.unwrap_or(old).clone()
}

pub(super) fn write<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let state = any_state(b);
    let base = any_version(b, state);
    let kind = b.dice.pick(&[
        Write::Scatter,
        Write::Scatter,
        Write::Add,
        Write::Slice,
        Write::Slice,
    ]);
    let written = if b.dice.one_in(4) {
        let regrouped = base.reshape(&regroup(b, &base.shape()));
        write_into(b, &regrouped, kind)?.reshape(&base.shape())
    } else {
        write_into(b, &base, kind)?
    };
    b.states[state].versions.push(written.clone());
    Some(written)
}

/// A new tensor of this type and shape. In a graph with states it is sometimes a state, or a version
/// of one, which a kernel must then read before another overwrites it.
pub(super) fn leaf_or_state<'g>(
    b: &mut Builder<'g>,
    dtype: DataType,
    shape: &[Extent<'g>],
) -> Value<'g> {
    if !b.dice.one_in(if b.states.is_empty() { 12 } else { 4 }) {
        return b.leaf(dtype, shape);
    }
    let state = find(b, dtype, shape).unwrap_or_else(|| b.state(dtype, shape));
    any_version(b, state)
}

/// The number of some state of this type and shape.
pub(super) fn find<'g>(
    b: &mut Builder<'g>,
    dtype: DataType,
    shape: &[Extent<'g>],
) -> Option<usize> {
    let suits =
        |&state: &usize| b.states[state].old.dtype == dtype && b.states[state].old.shape() == shape;
    let suitable: Vec<usize> = (0..b.states.len()).filter(suits).collect();
    b.dice.rng.choice(suitable)
}

/// Makes a value that may already have been overwritten the next operation's operand.
pub(super) fn read<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let state = any_state(b);
    Some(match b.dice.rng.bool() {
        true => b.states[state].old.clone(),
        false => any_version(b, state),
    })
}

/// Updates most states, and gives each one's name and last value. That is one of its versions, or
/// any tensor of its type and shape, such as another state's old value.
pub(super) fn update_all<'g>(b: &mut Builder<'g>, updates_none: bool) -> Vec<(String, Value<'g>)> {
    let mut ends = Vec::new();
    for state in 0..b.states.len() {
        let (name, old) = (b.states[state].name.clone(), b.states[state].old.clone());
        let is_like = |value: &Value<'g>| (value.dtype, value.shape()) == (old.dtype, old.shape());
        let twins: Vec<usize> = (0..b.states.len())
            .filter(|&other| other != state && is_like(&b.states[other].old))
            .collect();
        let new = match b.dice.rng.u32(..8) {
            _ if updates_none => None,
            0 => None,
            1 | 2 if !twins.is_empty() => {
                let twin = b.dice.pick(&twins);
                Some(any_version(b, twin))
            }
            choice if choice == 3 || b.states[state].versions.is_empty() => {
                let other =
                    b.earlier(|value| is_like(value) && !Rc::ptr_eq(&value.host, &old.host));
                // Or a change that does not depend on the rest of the graph.
                other.or_else(|| write_into(b, &old, Write::Scatter))
            }
            _ => Some(any_version(b, state)),
        };
        if let Some(new) = &new {
            b.graph.update(old.tensor, new.tensor);
            b.mark_read(new);
        }
        ends.push((name, new.unwrap_or(old)));
    }
    ends
}
