//! Kernels that reduce each row of a tensor and then rewrite it: softmax and the normalisations.

use bytemuck::{Pod, Zeroable};

use crate::cl::{Layout, Loops, Nest, Shape};
use crate::desc::MemoryDesc;
use crate::framework::{Implementation, Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

pub(crate) const ROWS: &str = include_str!("rows.cl");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Registers,
    Streaming,
    General,
}

/// A problem that `rows.cl` serves.
pub(crate) trait RowProblem: Sized + 'static {
    const MODES: [Implementation<Self>; 3] = [
        Implementation {
            name: "ocl:registers",
            plan: |p, target| p.plan(target, Mode::Registers),
        },
        Implementation {
            name: "ocl:streaming",
            plan: |p, target| p.plan(target, Mode::Streaming),
        },
        Implementation {
            name: "ocl:ref",
            plan: |p, target| p.plan(target, Mode::General),
        },
    ];

    fn plan(&self, target: &Target, mode: Mode) -> Planned;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GeneralRows {
    outer: Shape,
    dst: Layout,
    src: Layout,
    length: u64,
}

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

/// A kernel's one value: `Rows`, then its own settings, a multiple of 8 bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Values<R, S> {
    rows: R,
    settings: S,
}

/// Kernels named like their source, whose parameters are src, dst, their [`Values`] and `vectors`.
pub(crate) struct RowKernel<'a, S> {
    pub source: &'a Source,
    pub defines: Defines,
    pub settings: S,
    pub src: &'a MemoryDesc,
    pub dst: &'a MemoryDesc,
    pub axis: usize,
    /// Plain inputs as long as a row.
    pub vectors: &'a [Option<Tensor>],
}

impl<S: Pod> RowKernel<'_, S> {
    /// A launch for `plan` that gives every row to one team, which touches nothing else of src and
    /// dst.
    pub(crate) fn launch(self, plan: &mut Plan, target: &Target, mode: Mode) -> Planned<Launch> {
        if mode == Mode::General {
            self.general(target)
        } else {
            self.strided(plan, target, mode)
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

    fn strided(self, plan: &mut Plan, target: &Target, mode: Mode) -> Planned<Launch> {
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
        if mode == Mode::Registers {
            require!(target.is_gpu(), "a CPU keeps the row in its cache");
            // The chunks that a work-item holds. Few variants mean few builds, and with 4 a group
            // of 256 already takes any row up to 4,096.
            let most = target.architecture.register_vectors;
            let held = [most / 4, most / 2, most]
                .into_iter()
                .find(|held| chunks <= held * target.architecture.gpu_group_size);
            let held = suitable(held, "a row does not fit in registers")?;
            defines = defines.set("HELD", held);
            team = chunks.div_ceil(held).next_power_of_two();
        }
        let in_vectors = |count: usize| count.is_multiple_of(target.width());
        let whole = target.is_gpu()
            && (row.strides[..2] == [1, 1] && in_vectors(row.size))
            && outer
                .levels()
                .iter()
                .all(|level| level.strides.into_iter().all(in_vectors))
            && self
                .vectors
                .iter()
                .flatten()
                .all(|vector| vector.desc.strides() == [1])
            && (self.tensors().iter().chain(self.vectors.iter().flatten()))
                .all(|tensor| plan.assume_aligned(tensor, target.aligned));
        let name = format!("{}{}", self.source.name, if whole { "_whole" } else { "" });
        let kernel = target.kernel(self.source, &name, &defines)?;
        let largest = target.largest_team(&kernel)?;
        require!(
            mode == Mode::Streaming || team <= largest,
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
        let launch = launch.read(&src).write(&dst).value(Values {
            rows,
            settings: self.settings,
        });
        self.vectors.iter().fold(launch, Launch::read)
    }
}
