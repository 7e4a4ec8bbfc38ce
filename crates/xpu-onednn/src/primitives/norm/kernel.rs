//! Plans `norm.cl`, on the row kernels.

use bytemuck::{Pod, Zeroable};

use super::problem::NormProblem;
use crate::cl;
use crate::desc::MemoryDesc;
use crate::framework::{Plan, Planned, Target, Tensor};
use crate::kernels::pointwise;
use crate::kernels::rows::{ROWS, RowKernel, RowMode, RowProblem, RowUse};
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "norm",
    files: &[
        cl::TYPES,
        cl::PAIRS,
        cl::LAYOUT,
        cl::LOOPS,
        cl::MATHS,
        cl::TEAM,
        cl::SUM,
        ROWS,
        include_str!("norm.cl"),
    ],
};

/// The struct of the same name in `norm.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ScaleOrShift {
    stride: u64,
    data_type: u32,
    present: u32,
}

impl ScaleOrShift {
    fn of(tensor: Option<&Tensor>) -> Self {
        tensor.map_or(Self::zeroed(), |tensor| Self {
            stride: tensor.desc.strides()[0] as u64,
            data_type: tensor.desc.data_type().code(),
            present: 1,
        })
    }
}

/// The fields of `norm.cl`'s `NormParams` that follow `rows`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NormSettings {
    scale: ScaleOrShift,
    shift: ScaleOrShift,
    epsilon: f32,
    inverse_length: f32,
}

impl RowProblem for NormProblem {
    fn plan(&self, target: &Target, mode: RowMode) -> Planned {
        let mut plan = Plan::new();
        let mut unblocked = |arg, desc: &Option<MemoryDesc>| {
            let tensor = desc.as_ref().map(|desc| Tensor::new(arg, desc));
            tensor
                .map(|tensor| pointwise::unblocked(&mut plan, target, &tensor))
                .transpose()
        };
        let (scale, shift) = (
            unblocked(Arg::Scale, &self.scale)?,
            unblocked(Arg::Shift, &self.shift)?,
        );
        let settings = NormSettings {
            scale: ScaleOrShift::of(scale.as_ref()),
            shift: ScaleOrShift::of(shift.as_ref()),
            epsilon: self.epsilon.get(),
            inverse_length: (self.length() as f64).recip() as f32,
        };
        // A build that knows that it has both a scale and a shift skips the tests for them. Only rows of
        // 16-bit elements are read fast enough for those to matter.
        let is_narrow =
            target.width_for([self.src.data_type(), self.dst.data_type()]) > target.width();
        let has_both = is_narrow && mode != RowMode::General && scale.is_some() && shift.is_some();
        let mut defines = (Defines::new().flag("CENTRED", self.centred)).flag("HAS_BOTH", has_both);
        if mode != RowMode::General {
            defines = defines
                .set("SCALE_TYPE", settings.scale.data_type)
                .set("SHIFT_TYPE", settings.shift.data_type);
        }
        let (src, dst, axis) = (&self.src, &self.dst, self.src.rank() - 1);
        let launch = RowKernel {
            source: &SOURCE,
            defines,
            settings,
            src,
            dst,
            axis,
            pieces: 1,
            row_use: RowUse::Norm,
            row_inputs: &[scale, shift],
        }
        .launch(&mut plan, target, mode)?;
        // SAFETY: the kernel reaches src and dst only through `rows.cl`, and reads the scale and
        // the shift, which are as long as a row, only where they are present.
        unsafe { plan.push(launch) };
        Ok(plan)
    }
}
