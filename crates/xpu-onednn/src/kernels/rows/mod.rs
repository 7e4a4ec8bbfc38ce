//! Plans kernels that reduce each row of a tensor and then rewrite it: softmax and the
//! normalisations. A row is the elements along one axis, which need not be the last.
//!
//! `rows.cl` does the indexing, so that each primitive writes its arithmetic once for every mode.

use bytemuck::{Pod, Zeroable};

use crate::cl::{Layout, Loops, Nest, Shape};
use crate::desc::MemoryDesc;
use crate::framework::{Implementation, Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::hardware::Shuffles;
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

pub(crate) const ROWS: &str = include_str!("rows.cl");

/// How a kernel reaches a row in each of its passes over it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowMode {
    /// Reads the row once, and keeps it in registers. For GPUs, and rows that fit.
    Registers,
    /// Reads the row again in every pass.
    Streaming,
    /// As `Streaming`, but one element at a time, in any layout.
    General,
}

/// A problem whose kernel is built on `rows.cl`. It gets an implementation for each mode.
pub(crate) trait RowProblem: Sized + 'static {
    const ROW_IMPLEMENTATIONS: [Implementation<Self>; 3] = [
        Implementation {
            name: "ocl:registers",
            plan: |p, target| p.plan(target, RowMode::Registers),
        },
        Implementation {
            name: "ocl:streaming",
            plan: |p, target| p.plan(target, RowMode::Streaming),
        },
        Implementation {
            name: "ocl:ref",
            plan: |p, target| p.plan(target, RowMode::General),
        },
    ];

    fn plan(&self, target: &Target, mode: RowMode) -> Planned;
}

/// Whether a work-item can keep `chunks` of its row. They may have a quarter of its registers,
/// since each also has an address, and a norm loads as much again of its scale and its shift.
fn has_registers_for(target: &Target, chunks: usize) -> bool {
    let architecture = &target.architecture;
    architecture.xe_thread.is_none_or(|thread| {
        // Without shuffles the compiler chooses the sub-group, and takes its smallest if it must.
        let sub_group = architecture.shuffles.map_or(thread.lanes, Shuffles::lanes);
        chunks * target.width() <= thread.floats_for_an_item(sub_group) / 4
    })
}

/// `Rows` of `rows.cl`, with `GENERAL`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GeneralRows {
    outer: Shape,
    dst: Layout,
    src: Layout,
    length: u64,
}

/// `Rows` of `rows.cl`, without `GENERAL`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StridedRows {
    outer: Loops,
    dst_stride: u64,
    src_stride: u64,
    length: u32,
    count: u32,
    team_log2: u32,
    unused: u32,
}

/// A kernel's struct argument: `Rows`, and then the primitive's own settings. Those must be a
/// multiple of 8 bytes, because the kernel's struct is padded to that and this one is not.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct RowParams<R, S> {
    rows: R,
    settings: S,
}

/// One primitive's use of `rows.cl`. Its kernel must have the same name as `source`, and take src,
/// dst, [`RowParams`] and then `row_inputs`.
pub(crate) struct RowKernel<'a, S> {
    pub source: &'a Source,
    pub defines: Defines,
    pub settings: S,
    pub src: &'a MemoryDesc,
    pub dst: &'a MemoryDesc,
    pub axis: usize,
    /// Further inputs that all rows share, such as a norm's scale: unblocked, and as long as a row.
    pub row_inputs: &'a [Option<Tensor>],
}

impl<S: Pod> RowKernel<'_, S> {
    /// The launch, for the caller to push onto `plan`. Each row goes to one team of work-items,
    /// which reads and writes only that row of src and dst.
    pub(crate) fn launch(self, plan: &mut Plan, target: &Target, mode: RowMode) -> Planned<Launch> {
        match mode {
            RowMode::General => self.general(target),
            RowMode::Registers | RowMode::Streaming => self.strided(plan, target, mode),
        }
    }

    fn general(self, target: &Target) -> Planned<Launch> {
        let mut order = self.dst.axis_order();
        order.retain(|axis| *axis != self.axis);
        order.push(self.axis);
        let (src, dst) = (self.src.permute(&order)?, self.dst.permute(&order)?);
        let (outer, length) = (&dst.dims()[..order.len() - 1], self.dst.dims()[self.axis]);
        let rows = GeneralRows {
            outer: Shape::new(outer),
            dst: Layout::of(&dst),
            src: Layout::of(&src),
            length: length as u64,
        };
        let defines = self.defines.clone().flag("GENERAL", true);
        let kernel = target.kernel(self.source, self.source.name, &defines)?;
        let grid = target.looping_grid(&kernel, outer.iter().product());
        Ok(self.bind(Launch::new(kernel, grid), rows))
    }

    fn strided(self, plan: &mut Plan, target: &Target, mode: RowMode) -> Planned<Launch> {
        let operands = [self.dst, self.src];
        let others = (0..self.dst.rank()).filter(|&axis| axis != self.axis);
        let outer = suitable(Nest::over(&operands, others), "a block is partly padding")?;
        let along = Nest::over(&operands, [self.axis]).filter(|nest| nest.levels().len() <= 1);
        let row = suitable(along, "the axis is blocked")?.take(0);
        let loops = suitable(outer.loops(), "too many axes do not merge")?;
        require!(row.size <= 1 << 30, "a row is longer than 2^30");
        let chunks = row.size.div_ceil(target.width());

        let mut defines = (self.defines.clone())
            .data_type("SRC_TYPE", self.src.data_type())
            .data_type("DST_TYPE", self.dst.data_type())
            .and(&target.team_defines());
        let mut team = chunks.next_power_of_two();
        if mode == RowMode::Registers {
            require!(target.is_gpu(), "a CPU keeps the row in its cache");
            // `held` is how many chunks each work-item keeps. Every value is another build, so
            // there are only three. The smallest covers most rows: 256 work-items x 4 chunks x 4
            // lanes are 4,096 elements.
            let most = target.architecture.register_vectors;
            let held = [most / 4, most / 2, most]
                .into_iter()
                .filter(|&held| has_registers_for(target, held))
                .find(|held| chunks <= held * target.architecture.gpu_group_size);
            let held = suitable(held, "a row does not fit in registers")?;
            defines = defines.set("HELD", held);
            team = chunks.div_ceil(held).next_power_of_two();
        }
        // If every row is contiguous, aligned and a multiple of the vector width, the `_whole`
        // kernel can skip the checks for partial and misaligned vectors.
        let in_vectors = |count: usize| count.is_multiple_of(target.width());
        let whole = target.is_gpu()
            && (row.strides[..2] == [1, 1] && in_vectors(row.size))
            && outer
                .levels()
                .iter()
                .all(|level| level.strides.into_iter().all(in_vectors))
            && self
                .row_inputs
                .iter()
                .flatten()
                .all(|vector| vector.desc.strides() == [1])
            && (self
                .tensors()
                .iter()
                .chain(self.row_inputs.iter().flatten()))
            .all(|tensor| plan.assume_aligned(tensor, target.aligned));
        let name = format!("{}{}", self.source.name, if whole { "_whole" } else { "" });
        let kernel = target.kernel(self.source, &name, &defines)?;
        let largest = target.largest_team(&kernel)?;
        require!(
            mode == RowMode::Streaming || team <= largest,
            "work-groups are smaller than {team}"
        );
        let team = team.min(largest);
        require!(
            outer.count() * team <= 1 << 31,
            "it needs more than 2^31 work-items"
        );

        let rows = StridedRows {
            outer: loops,
            dst_stride: row.strides[0] as u64,
            src_stride: row.strides[1] as u64,
            length: row.size as u32,
            count: outer.count() as u32,
            team_log2: team.ilog2(),
            unused: 0,
        };
        let grid = target.grid(&kernel, outer.count() * team);
        Ok(self.bind(Launch::new(kernel, grid), rows))
    }

    fn tensors(&self) -> [Tensor; 2] {
        [
            Tensor::new(Arg::Src(0), self.src),
            Tensor::new(Arg::Dst, self.dst),
        ]
    }

    fn bind(&self, launch: Launch, rows: impl Pod) -> Launch {
        let [src, dst] = self.tensors();
        let launch = launch.read(&src).write(&dst).value(RowParams {
            rows,
            settings: self.settings,
        });
        self.row_inputs.iter().fold(launch, Launch::read)
    }
}
