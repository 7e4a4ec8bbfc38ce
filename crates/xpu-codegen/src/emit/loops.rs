//! Writes a scheduled kernel in the IR: its parameters, and which work-item takes which row.

use xpu_onednn::hardware::{Processor, Quirks, Shuffles};

use super::access::{Accessor, Addressing, Point};
use super::builder::IrBuilder;
use super::elements::in_memory;
use super::ir::{BufferParam, Function, Inst, IrOp, Scalar};
use super::row::RowWriter;
use super::team::Team;
use crate::dtype::DataType;
use crate::fuse::body::{Expr, Value};
use crate::id::BufferId;
use crate::ops::Reduction;
use crate::plan::kernel::ScheduledKernel;

/// Without `takes_ptx`, the kernel does without any PTX that it was planned with.
pub(super) fn function(
    kernel: &ScheduledKernel,
    name: String,
    addressing: Addressing,
    quirks: Quirks,
    takes_ptx: bool,
) -> Function {
    let (body, access) = (&kernel.body, Accessor::new(kernel, addressing));
    // Each member finds a row's first element by itself. Other reductions join at a barrier.
    let joins = |value: &Value| matches!(value.expr, Expr::Reduce(op, _) if op != Reduction::First);
    let mut b = IrBuilder::new(quirks, kernel.team > 1 && body.values.iter().any(joins));
    b.has_ptx_floats = takes_ptx && kernel.has_ptx_floats;
    let shuffles = kernel.shuffles.map(|(kind, _)| kind);

    let buffer = |(id, &dtype): (BufferId, &DataType)| BufferParam {
        element: in_memory(dtype),
        written: body.stores.iter().any(|store| store.buffer == id),
        streamed: false,
    };
    b.function = Function {
        name,
        group_size: Some(kernel.group_size()).filter(|&size| !b.hides_group_size(size)),
        sub_group: kernel.sub_group,
        shuffles: shuffles.filter(|&kind| takes_ptx || kind != Shuffles::Ptx),
        vector_hint: match (kernel.processor, kernel.lanes) {
            (Processor::Cpu, lanes @ 2..) => Some(lanes),
            _ => b.hint_against_vectorising(kernel.group_size()),
        },
        buffers: body.buffers.entries().map(buffer).collect(),
        symbols: access.symbol_count(),
        ..Function::default()
    };
    let [group, local] = [Inst::GroupId, Inst::LocalId].map(|inst| {
        let id = b.value(inst, Scalar::U64);
        b.resize(id, access.index_type)
    });
    let zero = b.int_like(0, local);
    // Which of the group's items this work-item helps with, and its position in that item's team.
    let (slot, member) = match (kernel.team, kernel.items_per_group) {
        (1, _) => (local, zero),
        (_, 1) => (zero, b.member_of_group(local)),
        (_, items) if kernel.items_adjacent => (
            b.op_int(IrOp::Rem, local, items),
            b.op_int(IrOp::Div, local, items),
        ),
        (team, _) => (
            b.op_int(IrOp::Div, local, team),
            b.op_int(IrOp::Rem, local, team),
        ),
    };
    let first = b.op_int(IrOp::Mul, group, kernel.items_per_group);
    let (mut item, items) = (
        b.op(IrOp::Add, first, slot),
        access.size(&mut b, &kernel.items()),
    );
    let exists = (!kernel.items().is_multiple_of(kernel.items_per_group))
        .then(|| b.compare(IrOp::Lt, item, items));
    let mut store_if = Vec::new();
    // The last group may have more teams than there are rows left. Every work-item must reach the
    // barriers, so a spare team cannot return: it computes row 0 again, and stores nothing.
    let guard = match exists {
        Some(exists) if kernel.team > 1 => {
            item = b.select(exists, item, zero);
            store_if.push(exists);
            None
        }
        exists => exists.map(|exists| b.begin_if(exists)),
    };
    let mut row = Point {
        vars: body.extents.map(|_| zero),
        values: body.values.map(|_| zero),
    };
    access.locate(&mut b, &mut row, &body.outer, item);
    if body.inner.is_empty() {
        access.at(&mut b, row, |b, access, mut point| {
            body.values
                .ids()
                .for_each(|id| access.compute(b, &mut point, id));
            body.stores
                .iter()
                .for_each(|store| access.store(b, &point, store));
        });
    } else {
        let team = Team {
            kernel,
            local,
            member,
        };
        RowWriter::new(&mut b, access, team, row, store_if).write();
    }
    guard.into_iter().for_each(|guard| b.end(guard));
    b.function
}
