//! The device, as an implementation sees it while planning.

use xpu_core::{Device, DeviceType, Grid, Kernel};

use super::refusal::{Planned, require};
use crate::error::Result;
use crate::hardware::{Architecture, Processor, Shuffles};
use crate::runtime::engine::{Dispatch, Engine};
use crate::runtime::program::{Defines, ProgramCache, Source};

pub(crate) struct Target {
    pub device: &'static Device,
    pub architecture: Architecture,
    pub dispatch: Dispatch,
    /// Whether the plan may call `Plan::assume_aligned`. If it does, and an execution then passes
    /// a memory that is not, the problem is planned once more with this false.
    pub aligned: bool,
    programs: &'static ProgramCache,
}

impl Target {
    pub(super) fn new(engine: &Engine, aligned: bool) -> Result<Self> {
        let (device, programs) = engine.parts()?;
        let dispatch = engine.dispatch();
        let processor = match dispatch {
            Dispatch::Gpu | Dispatch::EmulatedXmx { .. } => Processor::Gpu,
            Dispatch::Cpu => Processor::Cpu,
            Dispatch::Auto | Dispatch::General | Dispatch::UncheckedXmx => {
                Processor::of(device.properties())
            }
        };
        Ok(Self {
            device,
            architecture: Architecture::of(device.properties(), processor),
            dispatch,
            aligned,
            programs,
        })
    }

    /// Whether to plan for many small work-items that cooperate, rather than a few wide ones.
    pub(crate) fn is_gpu(&self) -> bool {
        self.architecture.processor == Processor::Gpu
    }

    /// This target, but never a CPU's on a real GPU: for kernels whose CPU form needs a large stack.
    pub(crate) fn never_cpu_on_gpu(&self) -> Self {
        let properties = self.device.properties();
        if properties.device_type != DeviceType::Gpu || self.is_gpu() {
            return Self { ..*self };
        }
        Self {
            architecture: Architecture::of(properties, Processor::Gpu),
            dispatch: Dispatch::Gpu,
            ..*self
        }
    }

    /// Builds `source` with `defines` unless this engine already has, and gives the named kernel.
    pub(crate) fn kernel(&self, source: &Source, name: &str, defines: &Defines) -> Result<Kernel> {
        self.programs.kernel(self.device, source, name, defines)
    }

    /// The lanes of `vec` in memory-bound kernels: 16 bytes on a GPU, a cache line on a CPU.
    pub(crate) fn width(&self) -> usize {
        const CACHE_LINE: usize = 64;
        let bytes = match self.architecture.processor {
            Processor::Gpu => self.architecture.gpu_vector_bytes,
            Processor::Cpu => CACHE_LINE,
        };
        bytes / size_of::<f32>()
    }

    /// Defines `WIDTH`, and `WIDE_ITEMS` where a work-item's own vectors fill the SIMD unit.
    pub(crate) fn vector_defines(&self) -> Defines {
        self.defines_for_width(self.width())
    }

    pub(crate) fn defines_for_width(&self, width: usize) -> Defines {
        Defines::new()
            .set("WIDTH", width)
            .flag("WIDE_ITEMS", !self.is_gpu())
    }

    /// Adds what `team.cl` needs to exchange values inside a sub-group, where the device can.
    pub(crate) fn sub_group_defines(&self, defines: Defines) -> Defines {
        match self.architecture.shuffles {
            Some(ptx @ Shuffles::Ptx) => defines.set("SUB_GROUP", ptx.lanes()).flag("PTX", true),
            Some(intel @ Shuffles::Intel) => defines.set("SUB_GROUP", intel.lanes()),
            None => defines,
        }
    }

    /// The settings of a vector kernel that, with `TEAMS`, shares a reduction among work-items.
    pub(crate) fn team_defines(&self) -> Defines {
        let defines = self.vector_defines();
        if self.is_gpu() {
            self.sub_group_defines(defines).flag("TEAMS", true)
        } else {
            defines
        }
    }

    /// The largest team of a kernel that was built with [`team_defines`](Self::team_defines).
    pub(crate) fn largest_team(&self, kernel: &Kernel) -> Planned<usize> {
        let group = self.group_size(kernel);
        // Exchanges between registers need every lane of a sub-group.
        require!(
            !self.is_gpu() || group >= self.architecture.coalesced_items,
            "work-groups are smaller than a sub-group"
        );
        Ok(if self.is_gpu() { group } else { 1 })
    }

    /// The work-group size for `kernel`: a power of two that does not depend on the problem, since
    /// some drivers compile again for each size.
    pub(crate) fn group_size(&self, kernel: &Kernel) -> usize {
        let wanted = if self.is_gpu() {
            self.architecture.gpu_group_size
        } else {
            8
        };
        let limit = kernel
            .max_work_group_size()
            .min(self.architecture.max_group_size);
        1 << limit.clamp(1, wanted).ilog2()
    }

    /// At least `items` work-items, in groups of [`group_size`](Self::group_size).
    pub(crate) fn grid(&self, kernel: &Kernel, items: usize) -> Grid {
        let group = self.group_size(kernel);
        Grid::groups([items.div_ceil(group), 1, 1], [group, 1, 1])
    }

    /// A grid for a kernel that loops by `FOR_EACH_ITEM`. It stays within every driver's 32-bit
    /// limit however many items there are.
    pub(crate) fn looping_grid(&self, kernel: &Kernel, items: usize) -> Grid {
        self.grid(kernel, items.min(1 << 30))
    }
}
