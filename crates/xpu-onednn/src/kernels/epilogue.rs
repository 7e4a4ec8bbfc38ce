//! Post-ops inside another primitive's kernel: the host side of `cl/post_ops.cl`.

use std::fmt::Write;
use std::ops::Range;

use crate::desc::post_ops::{PostOp, PostOps};
use crate::desc::{Dims, MemoryDesc};
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::Defines;

enum Step {
    Eltwise([f32; 2]),
    Binary(Tensor, [u64; 3]),
    Sum(f32),
}

#[derive(Default)]
pub(crate) struct Epilogue {
    /// The body of the kernel's `POST_OPS` macro.
    chain: String,
    steps: Vec<Step>,
    reads_dst: bool,
}

impl Epilogue {
    /// Prepares a bias and a resolved chain for a kernel that knows a position as three coordinates.
    /// Each is a row-major index over one of `groups` of axes, which may be empty: batch, row and
    /// column, or image, channel and pixel.
    ///
    /// An operand that three strides cannot describe is first copied to scratch memory.
    pub(crate) fn new(
        plan: &mut Plan,
        target: &Target,
        bias: Option<&Tensor>,
        post_ops: &PostOps,
        dst: &MemoryDesc,
        groups: [Range<usize>; 3],
    ) -> Planned<Self> {
        let mut chain = String::new();
        let mut steps = Vec::new();
        if let Some(bias) = bias {
            chain = format!("BINARY(_bias, ADD, {})", bias.desc.data_type() as u32);
            let (bias, strides) = grouped(plan, target, bias, dst, &groups)?;
            steps.push(Step::Binary(bias, strides));
        }
        for (index, op) in post_ops.iter().enumerate() {
            // Writing to a `String` cannot fail.
            steps.push(match op {
                PostOp::Eltwise(op) => {
                    let _ = write!(chain, " ELTWISE({index}, {})", op.code());
                    let (_, alpha, beta) = op.parts();
                    Step::Eltwise([alpha, beta])
                }
                PostOp::Binary(op, desc) => {
                    let _ = write!(
                        chain,
                        " BINARY({index}, {}, {})",
                        *op as u32,
                        desc.data_type() as u32
                    );
                    let operand = Tensor::new(Arg::PostOp(index), desc);
                    let (operand, strides) = grouped(plan, target, &operand, dst, &groups)?;
                    Step::Binary(operand, strides)
                }
                PostOp::Sum(scale) => {
                    let _ = write!(chain, " SUM({index})");
                    Step::Sum(scale.get())
                }
            });
        }
        Ok(Self {
            chain,
            steps,
            reads_dst: post_ops.has_sum(),
        })
    }

    /// Adds the chain's operations and types. Its factors and strides are run-time values.
    pub(crate) fn define(&self, defines: Defines) -> Defines {
        defines
            .set("POST_OPS(ELTWISE, BINARY, SUM)", &self.chain)
            .flag("POST_OPS_READ_DST", self.reads_dst)
    }

    /// Appends the kernel's `POST_OP_PARAMETERS`.
    pub(crate) fn bind(&self, launch: Launch) -> Launch {
        self.steps.iter().fold(launch, |launch, step| match step {
            Step::Eltwise(factors) => launch.value(*factors),
            Step::Binary(operand, strides) => launch.read(operand).value(*strides),
            Step::Sum(scale) => launch.value(*scale),
        })
    }
}

/// `operand`, or a copy of it, with a stride for each group of `dst`'s axes.
fn grouped(
    plan: &mut Plan,
    target: &Target,
    operand: &Tensor,
    dst: &MemoryDesc,
    groups: &[Range<usize>; 3],
) -> Planned<(Tensor, [u64; 3])> {
    let spread = operand.desc.broadcast(dst.dims())?;
    if let [Some(i), Some(j), Some(k)] = groups.clone().map(|axes| spread.merged_stride(axes)) {
        return Ok((operand.clone(), [i as u64, j as u64, k as u64]));
    }
    let mut dims = Dims::from(operand.desc.dims());
    for axes in groups {
        if dims[axes.clone()].iter().any(|&dim| dim > 1) {
            dims[axes.clone()].copy_from_slice(&dst.dims()[axes.clone()]);
        }
    }
    // Each group of this copy is dense or constant, so the recursion ends.
    let dense = MemoryDesc::contiguous(dims, operand.desc.data_type())?;
    let copy = pointwise::staged(plan, target, operand, &dense)?;
    grouped(plan, target, &copy, dst, groups)
}
