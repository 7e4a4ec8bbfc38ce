//! The operands of a primitive that works along one axis, as strided lines. A line is the elements
//! that differ only on that axis: a row of a matrix for axis 1, and a column for axis 0.

use crate::cl::{Loops, Nest};
use crate::desc::MemoryDesc;
use crate::error::{Result, ensure};
use crate::framework::{Plan, Planned, Target, Tensor, check_axis, suitable};
use crate::kernels::pointwise::{copy, staged};
use crate::runtime::args::Arg;

/// Kernels count lines, and positions in a line, in 32 bits.
const MAX_COUNT: usize = i32::MAX as usize;

/// Checks that `src` has the axis, and that kernels can count its lines.
pub(super) fn check_lines(src: &MemoryDesc, axis: usize) -> Result<()> {
    check_axis(axis, src)?;
    let length = src.dims()[axis];
    ensure!(
        length <= MAX_COUNT && src.element_count() / length.max(1) <= MAX_COUNT,
        "src is {src}: axis {axis}, and the other axes together, can have at most {MAX_COUNT} elements"
    );
    Ok(())
}

pub(super) struct Lines {
    pub dst: Tensor,
    pub inputs: Vec<Tensor>,
    /// Where each line starts in `dst`, and then in each input.
    pub starts: Loops,
    pub count: usize,
    axis: usize,
    /// The caller's destination, if `dst` is scratch memory that stands in for it.
    real_dst: Option<Tensor>,
}

impl Lines {
    /// If strides do not describe every operand, as with blocked layouts, this appends copies to
    /// row-major scratch memory. The inputs' dimensions are those of `dst`, except on the axis.
    pub(super) fn new(
        plan: &mut Plan,
        target: &Target,
        dst: &MemoryDesc,
        mut inputs: Vec<Tensor>,
        axis: usize,
    ) -> Planned<Self> {
        let starts = |dst: &Tensor, inputs: &[Tensor]| {
            let descs: Vec<_> = [dst].into_iter().chain(inputs).map(|t| &t.desc).collect();
            descs.iter().all(|desc| desc.is_plain()).then_some(())?;
            Nest::over(&descs, (0..dst.desc.rank()).filter(|&other| other != axis))?.loops()
        };
        let row_major = |desc: &MemoryDesc| MemoryDesc::contiguous(desc.dims(), desc.data_type());
        let (mut dst, mut real_dst) = (Tensor::new(Arg::Dst, dst), None);
        if starts(&dst, &inputs).is_none() {
            for input in &mut inputs {
                *input = staged(plan, target, input, &row_major(&input.desc)?)?;
            }
            let scratch = plan.scratch(&row_major(&dst.desc)?);
            real_dst = Some(std::mem::replace(&mut dst, scratch));
        }
        Ok(Self {
            starts: suitable(starts(&dst, &inputs), "there are too many lines")?,
            count: dst.desc.element_count() / dst.desc.dims()[axis],
            dst,
            inputs,
            axis,
            real_dst,
        })
    }

    pub(super) fn length(&self, tensor: &Tensor) -> usize {
        tensor.desc.dims()[self.axis]
    }

    /// The distance between the neighbours in a line.
    pub(super) fn stride(&self, tensor: &Tensor) -> u64 {
        tensor.desc.strides()[self.axis] as u64
    }

    /// Must follow the launches that write `dst`.
    pub(super) fn finish(self, mut plan: Plan, target: &Target) -> Planned {
        if let Some(real_dst) = &self.real_dst {
            copy(&mut plan, target, &self.dst, real_dst)?;
        }
        Ok(plan)
    }
}
