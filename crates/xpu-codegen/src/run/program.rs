//! A plan's generated kernels, built on a device.

use std::sync::OnceLock;

use xpu_core::{BuildOptions, Device, Kernel};

use crate::emit::{self, Addressing, Emitter};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{IdVec, KernelId, ProductsId};
use crate::plan::steps::{Plan, Step, Work};

/// A plan's kernels, in its order.
#[derive(Debug, Default)]
pub(super) struct Kernels {
    pub fused: IdVec<KernelId, Kernel>,
    pub products: IdVec<ProductsId, Kernel>,
}

impl Kernels {
    /// Whether each can have the work-group that it was planned with. A kernel's own limit can be
    /// below the device's, and is known only once it is built.
    pub(super) fn fit(&self, plan: &Plan) -> bool {
        let mut steps = plan.setup.iter().chain(&plan.steps);
        steps.all(|step| self.shortfall(plan, step).is_none())
    }

    /// Refuses a run of the general program if that does not [`fit`](Self::fit). The plan's
    /// work-groups were chosen for the fast program, whose kernels may need fewer registers.
    pub(super) fn check_general_run(&self, plan: &Plan, device: &Device) -> Result<()> {
        let mut steps = plan.steps.iter();
        let Some([planned, limit]) = steps.find_map(|step| self.shortfall(plan, step)) else {
            return Ok(());
        };
        let message = format!(
            "a buffer that does not start on {} bytes, or a tensor of 2^31 elements or more, needs \
             the general kernels, but {device} allows one of them work-groups of only {limit}, not \
             {planned}; align the buffers, or make the tensors smaller",
            Addressing::FAST_ALIGNMENT
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// The step's planned work-group size and its kernel's limit, if the limit is lower.
    fn shortfall(&self, plan: &Plan, step: &Step) -> Option<[usize; 2]> {
        let (planned, built) = match &step.work {
            Work::Launch(own) => (
                plan.kernels[own.kernel].group_size(),
                &self.fused[own.kernel],
            ),
            Work::Products(own) => (
                plan.product_kernels[own.kernel].group_size(),
                &self.products[own.kernel],
            ),
            Work::Call(_) => return None,
        };
        let limit = built.max_work_group_size();
        (limit < planned).then_some([planned, limit])
    }
}

/// One program for each kind of [`Addressing`], built when a run first needs it.
#[derive(Debug)]
pub(super) struct LazyPrograms {
    pub device: Device,
    pub emitter: Emitter,
    built: [OnceLock<Kernels>; 2],
}

impl LazyPrograms {
    pub(super) fn new(device: &Device, emitter: Emitter) -> Self {
        Self {
            device: device.clone(),
            emitter,
            built: Default::default(),
        }
    }

    /// How many programs have been built.
    pub(super) fn count(&self) -> usize {
        self.built
            .iter()
            .filter_map(OnceLock::get)
            .filter(|kernels| !(kernels.fused.is_empty() && kernels.products.is_empty()))
            .count()
    }

    pub(super) fn kernels(&self, plan: &Plan, addressing: Addressing) -> Result<&Kernels> {
        let built = &self.built[usize::from(addressing == Addressing::General)];
        if let Some(kernels) = built.get() {
            return Ok(kernels);
        }
        let kernels = self.build(plan, addressing)?;
        Ok(built.get_or_init(|| kernels))
    }

    fn build(&self, plan: &Plan, addressing: Addressing) -> Result<Kernels> {
        let (all, options) = (plan.kernels.ids(), BuildOptions::new().exact_division());
        let program = match self.emitter {
            _ if plan.kernels.is_empty() && plan.product_kernels.is_empty() => {
                return Ok(Kernels::default());
            }
            Emitter::OpenClC => {
                // Otherwise PoCL prints a count of warnings, about wide vectors, on standard error.
                let options = options.flag("-w");
                self.device
                    .compile_with(&emit::opencl_c(plan, all, addressing), &options)?
            }
            Emitter::SpirV => {
                let words = emit::spirv(plan, all, addressing)?;
                // SAFETY: the emitter writes valid modules, which its tests check with spirv-tools.
                unsafe {
                    self.device
                        .load_spirv(bytemuck::cast_slice(&words), &options)?
                }
            }
        };
        let fused = (plan.kernels.entries()).map(|(id, own)| program.kernel(&own.name(id)));
        let products =
            (plan.product_kernels.entries()).map(|(id, own)| program.kernel(&own.name(id)));
        Ok(Kernels {
            fused: fused.collect::<Result<_, _>>()?,
            products: products.collect::<Result<_, _>>()?,
        })
    }
}
