//! Turns a complete draft into a kernel body: orders its values, numbers its buffers and merges
//! its dimensions.

use std::collections::HashMap;

use super::body::{Body, Expr, Store, Value};
use super::draft::{Draft, Slot};
use super::group::{Group, GroupWork};
use crate::id::{BufferId, IdVec, NodeId, ValueId};
use crate::index::{Atom, Index, Var};
use crate::lower::node::Nodes;
use crate::size::Size;

pub(super) fn finish(mut draft: Draft, nodes: &Nodes, setup: bool) -> Group {
    let outer = draft
        .extents
        .ids()
        .filter(|var| !draft.inner.contains(var))
        .collect();
    let (extents, inner) = (draft.extents, draft.inner);
    let mut body = Body {
        extents,
        outer,
        inner,
        buffers: IdVec::new(),
        values: IdVec::new(),
        stores: Vec::new(),
    };
    // A draft grows from its result towards its inputs, so its stores and nodes are in reverse order.
    draft.stores.reverse();
    draft.fused.reverse();
    let numbers = order_values(&mut body, draft.slots, &draft.stores);

    // A load that is the same for a whole row is moved out of the loop over the row, so it runs
    // even if the row is empty. The tensor that it reads may then be empty too: `x[.., 0]` has
    // nothing to read when `x` has no columns. So such a load gets a bounds check.
    let rows_may_be_empty = body.count(&body.inner).as_fixed().is_none();
    let varies = body.varies_in_row();
    let mut buffers: IdVec<BufferId, NodeId> = IdVec::new();
    for (value, varies) in body.values.iter_mut().zip(varies) {
        let Expr::Load { buffer, bound, .. } = &mut value.expr else {
            continue;
        };
        let node = draft.buffers[*buffer];
        if rows_may_be_empty && !varies {
            *bound = Some(nodes[node].elements());
        }
        *buffer = buffers.intern(node);
    }
    let reads: Vec<NodeId> = buffers.iter().copied().collect();
    let mut writes = Vec::new();
    for mut store in draft.stores {
        store
            .index
            .renumber(|slot| numbers[slot].unwrap_or_default());
        let node = draft.buffers[store.buffer];
        writes.push(node);
        body.stores.push(Store {
            buffer: buffers.push(node),
            value: numbers[store.value].unwrap_or_default(),
            ..store
        });
    }
    body.buffers = buffers.map(|&node| nodes[node].dtype);
    body.outer = merge(&body.outer.clone(), &mut body);
    body.inner = merge(&body.inner.clone(), &mut body);
    Group {
        work: GroupWork::Kernel(body),
        reads,
        overwrites: writes.iter().filter_map(|&id| nodes[id].base()).collect(),
        writes,
        fused: draft.fused,
        setup,
    }
}

/// Moves the values that the stores need into `body`, operands first, and returns their numbers.
fn order_values(
    body: &mut Body,
    mut slots: IdVec<ValueId, Slot>,
    stores: &[Store],
) -> IdVec<ValueId, Option<ValueId>> {
    let mut numbers = slots.map(|_| None);
    let mut numbered: HashMap<Value, ValueId> = HashMap::with_capacity(slots.len());
    let mut stack: Vec<ValueId> = stores.iter().rev().flat_map(Store::operands).collect();
    while let Some(&slot) = stack.last() {
        let operands = match &slots[slot] {
            Slot::Known(value) => value.expr.operands(),
            Slot::Same(other) => [*other][..].into(),
            Slot::Wanted => Default::default(),
        };
        if let Some(&operand) = operands.iter().find(|&&operand| numbers[operand].is_none()) {
            stack.push(operand);
            continue;
        }
        stack.pop();
        match std::mem::replace(&mut slots[slot], Slot::Wanted) {
            Slot::Known(mut value) => {
                value
                    .expr
                    .renumber(|slot| numbers[slot].unwrap_or_default());
                // Literals and loads repeat where they were wanted at different positions.
                let number = numbered
                    .entry(value)
                    .or_insert_with_key(|value| body.values.push(value.clone()));
                numbers[slot] = Some(*number);
            }
            Slot::Same(other) => numbers[slot] = numbers[other],
            Slot::Wanted => {}
        }
    }
    numbers
}

/// Collapses neighbouring loops that every index walks as one. If all indices have `8*i + j` with
/// `j < 8`, one variable replaces `i` and `j`, and the kernel needs no division to find them.
fn merge(vars: &[Var], body: &mut Body) -> Vec<Var> {
    let mut merged: Vec<Var> = Vec::new();
    for &var in vars {
        let extent = body.extents[var].clone();
        let joins = |slower: &mut Var| {
            body.indices_mut()
                .all(|index| index.joins(*slower, var, &extent))
        };
        if let Some(slower) = merged.pop_if(joins) {
            for index in body.indices_mut() {
                index.rewrite(&mut |index| drop_var(index, slower, var));
            }
            body.extents[var] = &body.extents[var] * &body.extents[slower];
            body.extents[slower] = Size::ONE;
        }
        merged.push(var);
    }
    merged
}

/// Removes `dropped` from an index, now that `heir` runs over both.
fn drop_var(index: &mut Index, dropped: Var, heir: Var) {
    index.terms.retain(|(atom, _)| *atom != Atom::Var(dropped));
    for (atom, _) in &mut index.terms {
        if let Atom::Data { vars, .. } = atom
            && vars.remove(dropped)
        {
            vars.insert(heir);
        }
    }
}
