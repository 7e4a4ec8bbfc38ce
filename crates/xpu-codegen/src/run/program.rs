//! A plan's generated kernels, built on a device.

use std::sync::OnceLock;

use xpu_core::{BuildOptions, Device, Kernel};

use crate::emit::{self, Addressing, Emitter};
use crate::error::Result;
use crate::id::{IdVec, KernelId};
use crate::plan::steps::Plan;

/// One program for each kind of [`Addressing`], built when a run first needs it.
#[derive(Debug)]
pub(super) struct LazyPrograms {
    pub device: Device,
    pub emitter: Emitter,
    built: [OnceLock<IdVec<KernelId, Kernel>>; 2],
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
            .filter(|kernels| !kernels.is_empty())
            .count()
    }

    /// The plan's kernels, in its order.
    pub(super) fn kernels(
        &self,
        plan: &Plan,
        addressing: Addressing,
    ) -> Result<&IdVec<KernelId, Kernel>> {
        let built = &self.built[usize::from(addressing == Addressing::General)];
        if let Some(kernels) = built.get() {
            return Ok(kernels);
        }
        let kernels = self.build(plan, addressing)?;
        Ok(built.get_or_init(|| kernels))
    }

    fn build(&self, plan: &Plan, addressing: Addressing) -> Result<IdVec<KernelId, Kernel>> {
        let (all, options) = (plan.kernels.ids(), BuildOptions::new().exact_division());
        let program = match self.emitter {
            _ if plan.kernels.is_empty() => return Ok(IdVec::new()),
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
        let names = plan.kernels.entries().map(|(id, kernel)| kernel.name(id));
        names.map(|name| Ok(program.kernel(&name)?)).collect()
    }
}
