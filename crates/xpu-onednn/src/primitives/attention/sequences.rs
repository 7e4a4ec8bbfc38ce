//! The lengths, the page table and the window, as the kernels get them.

use bytemuck::{Pod, Zeroable};

use super::heads::strides;
use super::kernel::plain;
use super::shapes::{AttentionProblem, Causal};
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::gemm::{Divisor, extent_as_u32};
use crate::runtime::args::Arg;

/// More keys than any sequence has, yet a position minus this does not overflow.
const NO_WINDOW: usize = 1 << 30;

/// `Sequences` of `sequence.cl`. Strides are in elements.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sequences {
    lengths_stride: u64,
    table_strides: [u64; 2],
    page_size: Divisor,
    pages: u32,
    has_lengths: u32,
    ends_at_length: u32,
    window: u32,
    pages_for_each: u32,
}

/// A kernel's `SEQUENCE_PARAMETERS`.
pub(super) struct SequenceArguments {
    pub lengths: Option<Tensor>,
    pub page_table: Option<Tensor>,
    pub values: Sequences,
}

impl SequenceArguments {
    pub(super) fn new(
        plan: &mut Plan,
        target: &Target,
        problem: &AttentionProblem,
    ) -> Planned<Self> {
        let lengths = plain(plan, target, Arg::Lengths, &problem.lengths)?;
        let page_table = plain(plan, target, Arg::PageTable, &problem.page_table)?;
        let [lengths_stride] = lengths.as_ref().map_or([0], |own| strides(&own.desc));
        let values = Sequences {
            lengths_stride,
            table_strides: page_table.as_ref().map_or([0; 2], |own| strides(&own.desc)),
            page_size: Divisor::new(problem.key.dims()[2])?,
            pages: extent_as_u32(problem.key.dims()[0])?,
            has_lengths: lengths.is_some().into(),
            ends_at_length: (problem.causal == Some(Causal::BottomRight)).into(),
            window: problem.window.unwrap_or(NO_WINDOW).min(NO_WINDOW) as u32,
            pages_for_each: extent_as_u32(problem.pages_for_each())?,
        };
        Ok(Self {
            lengths,
            page_table,
            values,
        })
    }

    pub(super) fn append_to(&self, launch: Launch) -> Launch {
        launch
            .read(&self.lengths)
            .read(&self.page_table)
            .value(self.values)
    }
}
