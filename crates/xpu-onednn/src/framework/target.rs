//! The device as an implementation sees it while planning: what it can do, how to build a kernel
//! for it, and which vector widths and work-group sizes to use.

use std::sync::LazyLock;

use xpu_core::{Device, DeviceType, Grid, Kernel};

use super::plan::Alignment;
use super::refusal::{Planned, require};
use crate::desc::data_type::DataType;
use crate::error::Result;
use crate::hardware::{Architecture, MatrixUnit, Processor, Shuffles};
use crate::runtime::engine::{Dispatch, Engine};
use crate::runtime::environment;
use crate::runtime::program::{Defines, ProgramCache, Source};

/// A CPU runs a work-group as a loop on one thread, so small groups spread best over its cores.
const CPU_GROUP_SIZE: usize = 8;

/// A driver that builds kernels but executes none fails every self-check, so it needs them off.
static SELF_CHECKS: LazyLock<bool> =
    LazyLock::new(|| environment::switch("XPU_SELF_CHECK").unwrap_or(true));

#[derive(Clone)]
pub(crate) struct Target {
    pub device: &'static Device,
    pub architecture: Architecture,
    pub dispatch: Dispatch,
    /// For `Plan::assume_aligned`. A problem is first planned for aligned memories. If an execution
    /// then passes a misaligned one, it is planned again for less alignment.
    pub aligned: Alignment,
    pub(super) engine: Engine,
    programs: &'static ProgramCache,
}

impl Target {
    pub(super) fn new(engine: &Engine, args_aligned_to: usize) -> Result<Self> {
        let (device, programs) = engine.device_and_programs()?;
        let dispatch = match engine.dispatch() {
            Dispatch::Auto if !*SELF_CHECKS => Dispatch::UncheckedXmx,
            Dispatch::EmulatedXmx { lanes, faulty } => Dispatch::Emulated {
                lanes,
                blocks: false,
                planted: faulty.then_some("DPAS"),
                self_check: *SELF_CHECKS,
            },
            chosen => chosen,
        };
        let processor = match dispatch {
            Dispatch::Gpu | Dispatch::EmulatedXmx { .. } | Dispatch::Emulated { .. } => {
                Processor::Gpu
            }
            Dispatch::Cpu => Processor::Cpu,
            Dispatch::Auto | Dispatch::General | Dispatch::UncheckedXmx => {
                Processor::of(device.properties())
            }
        };
        let mut architecture = Architecture::of(device.properties(), processor);
        if let Dispatch::Emulated { lanes, blocks, .. } = dispatch
            && architecture.local_block_io
            && device.properties().sub_group_sizes.contains(&lanes)
        {
            architecture = architecture.posing_as_xe(lanes as usize, blocks);
        }
        Ok(Self {
            device,
            architecture,
            dispatch,
            aligned: Alignment {
                bytes: architecture.gpu_vector_bytes,
                of_args: args_aligned_to,
            },
            engine: engine.clone(),
            programs,
        })
    }

    /// Whether to plan for many small work-items that cooperate, rather than a few wide ones.
    pub(crate) fn is_gpu(&self) -> bool {
        self.architecture.processor == Processor::Gpu
    }

    /// This target, except that `Dispatch::Cpu` is ignored on a real GPU. It is for kernels whose
    /// CPU form keeps whole tiles in private memory, of which a GPU's work-item has too little.
    pub(crate) fn never_cpu_on_gpu(&self) -> Self {
        let properties = self.device.properties();
        if properties.device_type != DeviceType::Gpu || self.is_gpu() {
            return self.clone();
        }
        Self {
            architecture: Architecture::of(properties, Processor::Gpu),
            dispatch: Dispatch::Gpu,
            ..self.clone()
        }
    }

    /// Whether kernels that have not run on their hardware must pass a self-check.
    pub(crate) fn runs_self_checks(&self) -> bool {
        !matches!(
            self.dispatch,
            Dispatch::UncheckedXmx
                | Dispatch::Emulated {
                    self_check: false,
                    ..
                }
        )
    }

    /// Asks for Intel's large register file, if it is `wanted` and the device really has it.
    pub(crate) fn with_large_registers(&self, defines: Defines, wanted: bool) -> Defines {
        let has_them = self
            .architecture
            .xe_thread
            .is_some_and(|thread| thread.large_registers)
            && !matches!(self.dispatch, Dispatch::Emulated { .. });
        defines.large_registers(wanted && has_them)
    }

    /// Builds `source` with `defines` unless this engine already has, and gives the named kernel.
    pub(crate) fn kernel(&self, source: &Source, name: &str, defines: &Defines) -> Result<Kernel> {
        self.programs.kernel(self.device, source, name, defines)
    }

    /// How many `f32` lanes `vec` has in a memory-bound kernel: as many as fill the widest load on
    /// a GPU, or a cache line on a CPU.
    pub(crate) fn width(&self) -> usize {
        const CACHE_LINE: usize = 64;
        let bytes = match self.architecture.processor {
            Processor::Gpu => self.architecture.gpu_vector_bytes,
            Processor::Cpu => CACHE_LINE,
        };
        bytes / size_of::<f32>()
    }

    /// The lanes for a kernel that reads and writes these types. On a GPU, twice as many elements of
    /// 16 bits fill the widest load.
    pub(crate) fn width_for(&self, data_types: [DataType; 2]) -> usize {
        let is_narrow = |data_type| matches!(data_type, DataType::F16 | DataType::Bf16);
        match self.is_gpu() && data_types.into_iter().all(is_narrow) {
            true => 2 * self.width(),
            false => self.width(),
        }
    }

    /// The defines that `cl/pairs.cl` expects, with those of `cl/types.cl`.
    pub(crate) fn pair_defines(&self, width: usize) -> Defines {
        // The conversions came with the tensor cores that take bf16.
        let has_them = self.is_gpu() && self.architecture.matrix_unit == Some(MatrixUnit::Mma);
        self.defines_for_width(width).flag("PTX_PAIRS", has_them)
    }

    /// The defines that `cl/types.cl` expects, for vectors of [`width`](Self::width) lanes.
    pub(crate) fn vector_defines(&self) -> Defines {
        self.defines_for_width(self.width())
    }

    /// The same, for vectors of `width` lanes.
    pub(crate) fn defines_for_width(&self, width: usize) -> Defines {
        Defines::new()
            .set("WIDTH", width)
            .flag("WIDE_ITEMS", !self.is_gpu())
    }

    /// Adds the defines that `cl/team.cl` expects: the largest work-group, and which sub-group
    /// shuffles the device has, if any.
    pub(crate) fn sub_group_defines(&self, defines: Defines) -> Defines {
        let defines = defines.set("MAX_GROUP", self.architecture.gpu_group_size);
        match self.architecture.shuffles {
            Some(ptx @ Shuffles::Ptx) => defines.set("SUB_GROUP", ptx.lanes()).flag("PTX", true),
            Some(intel @ Shuffles::Intel) => defines.set("SUB_GROUP", intel.lanes()),
            None => defines,
        }
    }

    /// The defines of a vector kernel that reduces. On a GPU they include `TEAMS`: several
    /// work-items share each reduction. On a CPU, each work-item does one alone.
    pub(crate) fn team_defines(&self) -> Defines {
        let defines = self.vector_defines();
        if self.is_gpu() {
            self.sub_group_defines(defines).flag("TEAMS", true)
        } else {
            defines
        }
    }

    /// The most work-items that can share one reduction, in a kernel that was built with
    /// [`team_defines`](Self::team_defines).
    pub(crate) fn largest_team(&self, kernel: &Kernel) -> Planned<usize> {
        let group = self.group_size(kernel);
        // A shuffle is undefined unless every lane of the sub-group takes part.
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
            CPU_GROUP_SIZE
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

    /// A grid for a kernel with a grid-stride loop (`FOR_EACH_ITEM`). Drivers may count work-items
    /// in 32 bits, so it has at most 2^30, and each takes several items if there are more.
    pub(crate) fn looping_grid(&self, kernel: &Kernel, items: usize) -> Grid {
        self.grid(kernel, items.min(1 << 30))
    }
}
