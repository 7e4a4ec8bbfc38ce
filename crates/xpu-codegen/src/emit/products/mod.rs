//! Writes a kernel for small matrix products in the IR: its input, its sums and its epilogues.

mod alone;
mod scalar;
mod shares;
mod stages;
mod teams;
mod weights;

use xpu_onednn::hardware::Quirks;

use super::access::Addressing;
use super::builder::IrBuilder;
use super::elements::in_memory;
use super::ir::{BufferParam, Function, Inst, Scalar};
use crate::dtype::DataType;
use crate::fuse::product_launch::Weights;
use crate::id::{BufferId, Id};
use crate::plan::products::{ScheduledProducts, Spread};
use stages::Stages;

pub(super) fn function(
    kernel: &ScheduledProducts,
    name: String,
    addressing: Addressing,
    quirks: Quirks,
) -> Function {
    let products = &kernel.products;
    let mut b = IrBuilder::new(quirks, matches!(kernel.spread, Spread::Teams(_)));
    let streams = addressing == Addressing::Fast
        && matches!(kernel.spread, Spread::Teams(teams) if teams.streams);
    let buffer = |(id, &dtype): (BufferId, &DataType)| {
        let holds_words = addressing == Addressing::Fast
            && products.weights().any(|own| own.elements.buffer == id);
        BufferParam {
            element: if holds_words {
                Scalar::U32
            } else {
                in_memory(dtype)
            },
            streamed: streams
                && products
                    .weights()
                    .flat_map(Weights::matrices)
                    .any(|own| own.buffer == id),
            written: id.position() >= products.read_count,
        }
    };
    let (sub_group, vector_hint) = match kernel.spread {
        Spread::Teams(teams) => (
            teams.sub_group,
            b.hint_against_vectorising(teams.group_size),
        ),
        Spread::Alone(alone) => (None, Some(alone.lanes)),
    };
    b.function = Function {
        name,
        group_size: Some(kernel.group_size()).filter(|&size| !b.hides_group_size(size)),
        sub_group,
        vector_hint,
        buffers: products.buffers.entries().map(buffer).collect(),
        symbols: kernel.symbols().len(),
        ..Function::default()
    };
    let stages = Stages::new(&mut b, kernel, addressing);
    match &kernel.spread {
        Spread::Teams(teams) => {
            let local = b.value(Inst::LocalId, Scalar::U64);
            let local = b.resize(local, b.ty(stages.zero).scalar);
            teams::write(&mut b, &stages, teams, local);
        }
        Spread::Alone(alone) => alone::write(&mut b, &stages, alone),
    }
    b.function
}
