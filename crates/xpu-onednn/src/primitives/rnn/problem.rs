//! A recurrent layer's descriptors and settings, and the rules that they obey.

use super::kinds::{Cell, Direction};
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::desc::float_bits::FloatBits;
use crate::desc::ops::EltwiseOp;
use crate::error::{Error, Result, ensure};
use crate::kernels::gemm::check_floats;
use crate::runtime::args::Arg;

/// Kernels count steps, sequences and hidden units in 32 bits.
const MAX_EXTENT: usize = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RnnProblem {
    pub cell: Cell,
    pub direction: Direction,
    pub src: MemoryDesc,
    pub weights: MemoryDesc,
    pub recurrent_weights: MemoryDesc,
    pub dst: MemoryDesc,
    pub bias: Option<MemoryDesc>,
    pub recurrent_bias: Option<MemoryDesc>,
    pub peepholes: Option<MemoryDesc>,
    pub initial_hidden: Option<MemoryDesc>,
    pub initial_cell: Option<MemoryDesc>,
    pub final_hidden: Option<MemoryDesc>,
    pub final_cell: Option<MemoryDesc>,
    pub lengths: Option<MemoryDesc>,
    pub clip: FloatBits,
    pub activations: Vec<EltwiseOp>,
    pub forced_implementation: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Extents {
    pub steps: usize,
    pub directions: usize,
    pub batch: usize,
    pub inputs: usize,
    pub hidden: usize,
    /// The rows of one direction's weights: `gates * hidden`.
    pub rows: usize,
}

/// Checks that a float tensor has `dims`, which `axes` names, and makes it row-major if it is `any`.
fn shaped(arg: Arg, desc: &MemoryDesc, axes: &str, dims: &[usize]) -> Result<MemoryDesc> {
    check_floats([(arg, desc)])?;
    ensure!(
        desc.dims() == dims,
        "{arg} is {desc}, but must be [{axes}], which is {dims:?}"
    );
    desc.or_tag("abx")
}

impl RnnProblem {
    /// `src` and `recurrent_weights` must have three axes.
    pub(super) fn extents(&self) -> Extents {
        let (src, hidden) = (self.src.dims(), self.recurrent_weights.dims()[2]);
        Extents {
            steps: src[0],
            directions: self.direction.count(),
            batch: src[1],
            inputs: src[2],
            hidden,
            rows: hidden.saturating_mul(self.cell.gates()),
        }
    }

    pub(super) fn checked(&self) -> Result<Self> {
        ensure!(
            self.src.rank() == 3 && self.recurrent_weights.rank() == 3,
            "src ({}) must be [steps, batch, inputs], and recurrent_weights ({}) \
             [directions, gates * hidden, hidden]",
            self.src,
            self.recurrent_weights
        );
        self.check_settings()?;
        let Extents {
            steps,
            directions,
            batch,
            inputs,
            hidden,
            rows,
        } = self.extents();
        if steps.max(batch).max(hidden) > MAX_EXTENT {
            return Err(Error::unsupported(
                "the steps, the batch and the hidden size can each be at most 2^30",
            ));
        }
        let optional = |arg, desc: &Option<MemoryDesc>, axes, dims: &[usize]| {
            (desc.as_ref().map(|desc| shaped(arg, desc, axes, dims))).transpose()
        };
        let bias =
            |arg, desc| optional(arg, desc, "directions, gates * hidden", &[directions, rows]);
        let state = |arg, desc| {
            optional(
                arg,
                desc,
                "directions, batch, hidden",
                &[directions, batch, hidden],
            )
        };
        let lengths = |desc: &MemoryDesc| {
            ensure!(
                desc.dims() == [batch] && desc.data_type() == DataType::I32,
                "lengths is {desc}, but must be s32 and [batch], which is [{batch}]"
            );
            desc.or_tag("a")
        };
        Ok(Self {
            src: shaped(
                Arg::Src(0),
                &self.src,
                "steps, batch, inputs",
                &[steps, batch, inputs],
            )?,
            recurrent_weights: shaped(
                Arg::RecurrentWeights,
                &self.recurrent_weights,
                "directions, gates * hidden, hidden",
                &[directions, rows, hidden],
            )?,
            weights: shaped(
                Arg::Weights,
                &self.weights,
                "directions, gates * hidden, inputs",
                &[directions, rows, inputs],
            )?,
            dst: shaped(
                Arg::Dst,
                &self.dst,
                "steps, directions, batch, hidden",
                &[steps, directions, batch, hidden],
            )?,
            bias: bias(Arg::Bias, &self.bias)?,
            recurrent_bias: bias(Arg::RecurrentBias, &self.recurrent_bias)?,
            peepholes: optional(
                Arg::Peepholes,
                &self.peepholes,
                "directions, 3 * hidden",
                &[directions, 3 * hidden],
            )?,
            initial_hidden: state(Arg::InitialHidden, &self.initial_hidden)?,
            initial_cell: state(Arg::InitialCell, &self.initial_cell)?,
            final_hidden: state(Arg::FinalHidden, &self.final_hidden)?,
            final_cell: state(Arg::FinalCell, &self.final_cell)?,
            lengths: self.lengths.as_ref().map(lengths).transpose()?,
            ..self.clone()
        })
    }

    fn check_settings(&self) -> Result<()> {
        let (cell, clip) = (self.cell, self.clip.get());
        for (arg, desc) in [
            (Arg::Peepholes, &self.peepholes),
            (Arg::InitialCell, &self.initial_cell),
            (Arg::FinalCell, &self.final_cell),
        ] {
            ensure!(
                desc.is_none() || cell == Cell::Lstm,
                "only an LSTM has {arg}, and the cell is {cell:?}"
            );
        }
        ensure!(clip >= 0.0, "the clip is {clip}, but must be 0 or more");
        let (wanted, given) = (cell.activations().len(), self.activations.len());
        ensure!(
            given == wanted,
            "the cell {cell:?} has {wanted} activations, not {given}"
        );
        self.activations.iter().try_for_each(|op| op.check())
    }
}
