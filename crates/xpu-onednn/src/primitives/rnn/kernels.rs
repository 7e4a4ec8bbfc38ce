//! The host's side of `rnn.cl` and `cell.cl`: their defines and their structs.

use bytemuck::{Pod, Zeroable};
use xpu_core::Kernel;

use super::kinds::Direction;
use super::problem::RnnProblem;
use crate::cl;
use crate::error::Result;
use crate::framework::{Launch, Target, Tensor};
use crate::runtime::program::Source;

const SOURCE: Source = Source {
    name: "rnn",
    files: &[
        cl::TYPES,
        cl::MATHS,
        include_str!("cell.cl"),
        include_str!("rnn.cl"),
    ],
};

/// The hidden units that one work-item computes.
pub(super) fn width(target: &Target) -> usize {
    if target.is_gpu() { 1 } else { target.width() }
}

/// All the kernels are in one program, so that a size which changes the method needs no new build.
pub(super) fn kernel(problem: &RnnProblem, target: &Target, name: &str) -> Result<Kernel> {
    let mut defines = (target.defines_for_width(width(target)))
        .set("MAX_GROUP", target.architecture.gpu_group_size)
        .set("CELL", problem.cell.name().to_uppercase())
        .set("GATES", problem.cell.gates())
        .set("PHASES", problem.cell.phases().len())
        .data_type("WEIGHTS_TYPE", problem.recurrent_weights.data_type())
        .data_type("DST_TYPE", problem.dst.data_type())
        .flag("LENGTHS", problem.lengths.is_some());
    for (index, op) in problem.activations.iter().enumerate() {
        defines = defines.set(&format!("ACTIVATION_{index}"), op.code());
    }
    for (name, desc) in [
        ("BIAS_TYPE", &problem.recurrent_bias),
        ("PEEPHOLES_TYPE", &problem.peepholes),
    ] {
        if let Some(desc) = desc {
            defines = defines.data_type(name, desc.data_type());
        }
    }
    target.kernel(&SOURCE, name, &defines)
}

/// The strides of a tensor with `N` axes and no blocks, or zeros for none.
fn strides<const N: usize>(tensor: Option<&Tensor>) -> [u64; N] {
    std::array::from_fn(|axis| tensor.map_or(0, |tensor| tensor.desc.strides()[axis] as u64))
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Strided {
    strides: [u64; 3],
    data_type: i64,
}

impl Strided {
    pub(super) fn of(tensor: Option<&Tensor>) -> Self {
        Self {
            strides: strides(tensor),
            data_type: tensor.map_or(-1, |tensor| tensor.desc.data_type().code().into()),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct StartParams {
    pub hidden_state: Strided,
    pub cell_state: Strided,
    pub batch: u64,
    pub hidden: u64,
    pub elements: u64,
    pub factor_type: i64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PackParams {
    pub weights: Strided,
    pub hidden: u32,
    pub block_items: u32,
    pub blocks: u32,
    pub items: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RnnParams {
    pub dst: [u64; 4],
    pub bias: [u64; 2],
    pub peepholes: [u64; 2],
    pub lengths_stride: [u64; 1],
    pub factor_copies: u64,
    pub steps: u32,
    pub directions: u32,
    pub batch: u32,
    pub hidden: u32,
    pub first_backward: u32,
    pub phase: u32,
    pub rounds: u32,
    pub block_items: u32,
    pub group_blocks: u32,
    pub clip: f32,
    pub alpha: [f32; 3],
    pub beta: [f32; 3],
}

/// The tensors of `CELL_PARAMETERS`. None has blocks.
pub(super) struct CellTensors {
    pub projected: Tensor,
    pub bias: Option<Tensor>,
    pub peepholes: Option<Tensor>,
    pub lengths: Option<Tensor>,
    pub states: Tensor,
    pub factors: Tensor,
    pub dst: Tensor,
}

impl CellTensors {
    /// Appends every parameter of `recur` or `apply_gates` but the first.
    pub(super) fn bind(&self, launch: Launch, params: RnnParams) -> Launch {
        (launch
            .read(&self.projected)
            .read(&self.bias)
            .read(&self.peepholes)
            .read(&self.lengths))
        .write(&self.states)
        .write(&self.factors)
        .write(&self.dst)
        .value(params)
        .iteration()
    }

    /// For a launch that runs one phase.
    pub(super) fn params(&self, problem: &RnnProblem, phase: usize) -> RnnParams {
        let sizes = problem.extents();
        let parts = |index: usize| {
            problem
                .activations
                .get(index)
                .map_or(("", 0.0, 0.0), |op| op.parts())
        };
        let factors = &self.factors.desc;
        RnnParams {
            dst: strides(Some(&self.dst)),
            bias: strides(self.bias.as_ref()),
            peepholes: strides(self.peepholes.as_ref()),
            lengths_stride: strides(self.lengths.as_ref()),
            factor_copies: ((factors.dims()[0] - 1) * factors.strides()[0]) as u64,
            steps: sizes.steps as u32,
            directions: sizes.directions as u32,
            batch: sizes.batch as u32,
            hidden: sizes.hidden as u32,
            first_backward: (problem.direction != Direction::Backward).into(),
            phase: phase as u32,
            rounds: 1,
            block_items: 1,
            group_blocks: 1,
            clip: problem.clip.get(),
            alpha: std::array::from_fn(|index| parts(index).1),
            beta: std::array::from_fn(|index| parts(index).2),
        }
    }
}
