//! Lets a small update in place ride along with the launch before it, if their rows are alike.
//!
//! A layer that normalises each head has one kernel for its queries and one that writes its keys to
//! the cache. Both are over in less time than a launch takes. As one kernel, row `r` does row `r` of
//! both, and the update stores nothing in the rows that it does not have.

use super::body::{Body, Expr, Store, Value};
use super::group::{Group, GroupWork};
use crate::id::{BufferId, Id, IdVec, NodeId, ValueId};
use crate::index::{Atom, Index, Var};
use crate::size::Size;

/// The update is computed in every row of the other kernel, so that must be small.
const MAX_ELEMENTS: usize = 1 << 16;
/// Limits for each of the two, which keep the whole within those of any fused kernel.
const MAX_VALUES: usize = 128;
const MAX_BUFFERS: usize = 16;
const MAX_REDUCTIONS: usize = 4;
const MAX_SYMBOLS: usize = 8;

pub(super) fn join(groups: Vec<Group>) -> Vec<Group> {
    let mut joined: Vec<Group> = Vec::new();
    for group in groups {
        match joined
            .last_mut()
            .and_then(|last| Some((both(last, &group)?, last)))
        {
            Some((both, last)) => *last = both,
            None => joined.push(group),
        }
    }
    joined
}

/// The body of a kernel that has reductions, and is small in every way.
fn small_rows(group: &Group) -> Option<&Body> {
    let GroupWork::Kernel(body) = &group.work else {
        return None;
    };
    let reductions = body
        .values
        .iter()
        .filter(|value| matches!(value.expr, Expr::Reduce(..)));
    let is_small = !group.setup
        && !body.inner.is_empty()
        && body
            .extents
            .iter()
            .all(|extent| extent.as_fixed() > Some(0))
        && Size::product(&body.extents).is_at_most(&MAX_ELEMENTS.into())
        && body.values.len() <= MAX_VALUES
        && body.buffers.len() <= MAX_BUFFERS
        && reductions.count() <= MAX_REDUCTIONS
        && body.symbols().len() <= MAX_SYMBOLS;
    is_small.then_some(body)
}

fn both(first: &Group, update: &Group) -> Option<Group> {
    if update.overwrites.len() != update.writes.len() {
        return None;
    }
    let (host, guest) = (small_rows(first)?, small_rows(update)?);
    let sizes = |body: &Body, vars: &[Var]| -> Vec<Size> {
        vars.iter().map(|&var| body.extents[var].clone()).collect()
    };
    let (rows, host_rows) = (guest.count(&guest.outer), host.count(&host.outer));
    let is_independent = (update.reads.iter().chain(&update.overwrites))
        .all(|id| !first.writes.contains(id))
        && update.overwrites.iter().all(|id| !first.reads.contains(id));
    if !is_independent
        || !rows.is_at_most(&host_rows)
        || sizes(host, &host.inner) != sizes(guest, &guest.inner)
    {
        return None;
    }

    let as_indices =
        |vars: &[Var]| -> Vec<Index> { vars.iter().map(|&var| Atom::Var(var).into()).collect() };
    let mut row = Index::flatten(&as_indices(&host.outer), &sizes(host, &host.outer));
    if rows != host_rows {
        row = Atom::Within(row.into(), rows).into();
    }
    let mut vars = guest.extents.map(|_| Index::default());
    let outer = row
        .clone()
        .unflatten(&sizes(guest, &guest.outer), &host.extents);
    for (&var, index) in
        (guest.outer.iter().zip(outer)).chain(guest.inner.iter().zip(as_indices(&host.inner)))
    {
        vars[var] = index;
    }

    let mut buffers: IdVec<BufferId, NodeId> = first.reads.iter().copied().collect();
    let mut guest_buffers: IdVec<BufferId, BufferId> =
        update.reads.iter().map(|&id| buffers.intern(id)).collect();
    let reads: Vec<NodeId> = buffers.iter().copied().collect();
    let mut host_buffers: IdVec<BufferId, BufferId> =
        buffers.ids().take(first.reads.len()).collect();
    host_buffers.extend(first.writes.iter().map(|&id| buffers.push(id)));
    guest_buffers.extend(update.writes.iter().map(|&id| buffers.push(id)));
    let mut body = Body {
        buffers: buffers.map(|_| host.buffers[BufferId::new(0)]),
        values: IdVec::new(),
        stores: Vec::new(),
        ..host.clone()
    };
    append(
        &mut body,
        host,
        &host_buffers,
        &host
            .extents
            .ids()
            .map(|var| Atom::Var(var).into())
            .collect(),
    );
    append(&mut body, guest, &guest_buffers, &vars);
    if !row.is_affine() {
        // With a coefficient of 0 this moves no store, but still stops it in the spare rows.
        for store in &mut body.stores[host.stores.len()..] {
            store.index.add_scaled(&row, &Size::ZERO);
        }
    }
    Some(Group {
        work: GroupWork::Kernel(body),
        reads,
        writes: [&first.writes[..], &update.writes].concat(),
        overwrites: [&first.overwrites[..], &update.overwrites].concat(),
        // Only the search for cuts reads this, and the kernel is too small to cut.
        fused: Vec::new(),
        setup: false,
    })
}

/// Adds the values and stores of `other`, with these in place of its buffers and its variables.
fn append(
    body: &mut Body,
    other: &Body,
    buffers: &IdVec<BufferId, BufferId>,
    vars: &IdVec<Var, Index>,
) {
    let start = body.values.len();
    let number = |id: ValueId| ValueId::new(start + id.position());
    for (id, &dtype) in other.buffers.entries() {
        body.buffers[buffers[id]] = dtype;
    }
    for value in &other.values {
        let mut expr = value.expr.clone();
        expr.renumber(number);
        if let Expr::Load { buffer, .. } = &mut expr {
            *buffer = buffers[*buffer];
        }
        if let Some(index) = expr.index_mut() {
            *index = substituted(index, vars);
        }
        body.values.push(Value { expr, ..*value });
    }
    for store in &other.stores {
        let mut index = substituted(&store.index, vars);
        index.renumber(number);
        body.stores.push(Store {
            buffer: buffers[store.buffer],
            index,
            value: number(store.value),
        });
    }
}

fn substituted(index: &Index, vars: &IdVec<Var, Index>) -> Index {
    let mut sum = Index::from(index.offset.clone());
    for (atom, coefficient) in &index.terms {
        let inner = |index: &Index| substituted(index, vars).into();
        let term = match atom.clone() {
            Atom::Var(var) => vars[var].clone(),
            Atom::Div(index, size) => Atom::Div(inner(&index), size).into(),
            Atom::Mod(index, size) => Atom::Mod(inner(&index), size).into(),
            Atom::Within(index, size) => Atom::Within(inner(&index), size).into(),
            Atom::Data {
                value,
                vars: used,
                size,
            } => {
                let vars = used
                    .iter()
                    .flat_map(|var| vars[var].vars().iter())
                    .collect();
                Atom::Data { value, vars, size }.into()
            }
        };
        sum.add_scaled(&term, coefficient);
    }
    sum
}
