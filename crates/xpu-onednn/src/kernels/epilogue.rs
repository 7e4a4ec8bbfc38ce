//! Fuses a bias and post-ops into the end of another primitive's kernel. This is the host's side of
//! `cl/post_ops.cl`.

use std::fmt::Write;
use std::ops::Range;

use crate::desc::post_ops::{PostOp, PostOps};
use crate::desc::{Dims, MemoryDesc};
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::Defines;

/// What the kernel is passed for one post-op.
enum StepArguments {
    /// Alpha and beta.
    Eltwise([f32; 2]),
    /// The operand, its stride along each of the three coordinates, and its name in the chain.
    Binary(Tensor, [u64; 3], String),
    /// The scale.
    Sum(f32),
}

#[derive(Default)]
pub(crate) struct Epilogue {
    /// The body of the kernel's `POST_OPS` macro.
    chain: String,
    steps: Vec<StepArguments>,
    reads_dst: bool,
}

impl Epilogue {
    /// Prepares `bias`, and then the resolved `post_ops`.
    ///
    /// The kernel locates a result by three coordinates, and `groups` says which axes of `dst` each
    /// one flattens. `[0..1, 1..2, 2..4]` is a 2D convolution's image, channel and pixel. A group
    /// may be empty, as a single matmul's batch is.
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
            chain = format!("BINARY(_bias, ADD, {})", bias.desc.data_type().code());
            let (bias, strides) = with_group_strides(plan, target, bias, dst, &groups)?;
            steps.push(StepArguments::Binary(bias, strides, "_bias".to_owned()));
        }
        for (index, op) in post_ops.iter().enumerate() {
            // Writing to a `String` cannot fail.
            steps.push(match op {
                PostOp::Eltwise(op) => {
                    let _ = write!(chain, " ELTWISE({index}, {})", op.code());
                    let (_, alpha, beta) = op.parts();
                    StepArguments::Eltwise([alpha, beta])
                }
                PostOp::Binary(op, desc) => {
                    let _ = write!(
                        chain,
                        " BINARY({index}, {}, {})",
                        op.code(),
                        desc.data_type().code()
                    );
                    let operand = Tensor::new(Arg::PostOp(index), desc);
                    let (operand, strides) =
                        with_group_strides(plan, target, &operand, dst, &groups)?;
                    StepArguments::Binary(operand, strides, index.to_string())
                }
                PostOp::Sum(scale) => {
                    let _ = write!(chain, " SUM({index})");
                    StepArguments::Sum(scale.get())
                }
            });
        }
        Ok(Self {
            chain,
            steps,
            reads_dst: post_ops.has_sum(),
        })
    }

    /// Adds the defines that `cl/post_ops.cl` expects. Only operations and types are compiled in,
    /// so a new alpha, scale or stride needs no new build.
    pub(crate) fn define(&self, defines: Defines) -> Defines {
        defines
            .set("POST_OPS(ELTWISE, BINARY, SUM)", &self.chain)
            .flag("POST_OPS_READ_DST", self.reads_dst)
    }

    /// For a kernel whose vectors of `width` results run along the coordinate `axis`, and start at
    /// multiples of that: defines `ACCESS_OF` and each operand's name as the way to load its part.
    pub(crate) fn define_accesses(
        &self,
        plan: &mut Plan,
        target: &Target,
        axis: usize,
        width: usize,
        mut defines: Defines,
    ) -> Defines {
        for step in &self.steps {
            let StepArguments::Binary(operand, strides, name) = step else {
                continue;
            };
            let keeps_alignment =
                |other: usize| other == axis || strides[other].is_multiple_of(width as u64);
            let access = match strides[axis] {
                0 => "SAME_ELEMENT",
                1 if operand.desc.data_type().is_float()
                    && (0..3).all(keeps_alignment)
                    && plan.assume_aligned(operand, target.aligned) =>
                {
                    "ALIGNED_VECTOR"
                }
                _ => "ANY_STRIDE",
            };
            defines = defines.set(&format!("ACCESS_OF{name}"), access);
        }
        defines
    }

    /// Roughly how many times as long a result takes with these steps as with a bias alone.
    pub(crate) fn effort(&self) -> f64 {
        let extra = |step: &StepArguments| match step {
            StepArguments::Binary(_, [_, (1..), (1..)], _) | StepArguments::Sum(_) => 0.6,
            StepArguments::Binary(..) | StepArguments::Eltwise(_) => 0.1,
        };
        0.9 + self.steps.iter().map(extra).sum::<f64>()
    }

    /// Appends the kernel's `POST_OP_PARAMETERS`.
    pub(crate) fn bind(&self, launch: Launch) -> Launch {
        self.steps.iter().fold(launch, |launch, step| match step {
            StepArguments::Eltwise(factors) => launch.value(*factors),
            StepArguments::Binary(operand, strides, _) => launch.read(operand).value(*strides),
            StepArguments::Sum(scale) => launch.value(*scale),
        })
    }
}

/// `operand`, with one stride for each group of `dst`'s axes. If it has none for some group,
/// because it is blocked or broadcast along only part of the group, this gives a dense copy
/// instead.
pub(super) fn with_group_strides(
    plan: &mut Plan,
    target: &Target,
    operand: &Tensor,
    dst: &MemoryDesc,
    groups: &[Range<usize>; 3],
) -> Planned<(Tensor, [u64; 3])> {
    let broadcast = operand.desc.broadcast(dst.dims())?;
    if let [Some(i), Some(j), Some(k)] = groups.clone().map(|axes| broadcast.merged_stride(axes)) {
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
    with_group_strides(plan, target, &copy, dst, groups)
}
