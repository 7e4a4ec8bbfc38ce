//! Plans kernels that reduce each row of a tensor and then rewrite it: softmax and the
//! normalisations. A row is the elements along one axis, which need not be the last.
//!
//! `rows.cl` does the indexing, so that each primitive writes its arithmetic once for every mode.

mod share;

use bytemuck::{Pod, Zeroable};
use xpu_core::Grid;

pub(crate) use self::share::RowUse;
use self::share::Share;
use crate::cl::{Layout, Level, Loops, Nest, Shape};
use crate::desc::MemoryDesc;
use crate::framework::{Implementation, Launch, Plan, Planned, Target, Tensor, require, suitable};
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

/// `Form` of `rows.cl`, which describes each.
#[derive(Clone, Copy)]
enum Form {
    AnyStride,
    Whole,
    Interleaved,
    Shifted,
}

impl Form {
    /// Its name there, and what that of its kernel ends in.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::AnyStride => ("ANY_STRIDE", ""),
            Self::Whole => ("WHOLE", "_whole"),
            Self::Interleaved => ("INTERLEAVED", "_interleaved"),
            Self::Shifted => ("SHIFTED", ""),
        }
    }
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
    pieces_log2: u32,
    piece_length: u32,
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
    /// A power of two. With more than one, each piece of a streamed row goes to a team, as if it were
    /// a row. No piece may be empty, and there can be no `row_inputs`.
    pub pieces: usize,
    pub row_use: RowUse,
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
        let mut share = Share::new(target, mode, self.row_use, operands, row.size)?;
        share.large_group.take_if(|_| self.pieces > 1);
        let Share {
            width,
            held,
            large_group,
        } = share;
        let piece_length = row.size.div_ceil(self.pieces).next_multiple_of(width);
        let count = outer.count() * self.pieces;
        let team = (piece_length / width)
            .div_ceil(held.unwrap_or(1))
            .next_power_of_two();

        let mut defines = (self.defines.clone())
            .data_type("SRC_TYPE", self.src.data_type())
            .data_type("DST_TYPE", self.dst.data_type())
            .flag("IN_PIECES", self.pieces > 1)
            .set("HELD", held.unwrap_or(0))
            .and(&target.pair_defines(width));
        if target.is_gpu() {
            defines = (target.sub_group_defines(defines).flag("TEAMS", true))
                .set("SPREAD", target.architecture.coalesced_items);
        }
        if let Some(group) = large_group {
            defines = defines.set("LARGE_GROUP", group);
            if share.fills_a_core() {
                require!(team == group, "a row leaves part of its work-group idle");
                defines = defines.set("FULL_CHUNKS", share::full_chunks(row.size, group, width));
            }
        }
        let (form, mut suffix) = self
            .form(plan, target, (&outer, &row), &share, team)
            .names();
        if share.is_slow_to_build(target) {
            (defines, suffix) = (defines.set("ONLY_FORM", form), "");
        }
        let name = format!("{}{suffix}", self.source.name);
        let kernel = target.kernel(self.source, &name, &defines)?;
        let largest = target.largest_team(&kernel)?;
        require!(
            large_group.is_none_or(|group| group <= kernel.max_work_group_size()),
            "its work-group needs too many registers"
        );
        let largest = large_group.unwrap_or(largest);
        require!(
            mode == RowMode::Streaming || team <= largest,
            "work-groups are smaller than {team}"
        );
        let team = team.min(largest);
        require!(
            count * team <= 1 << 31,
            "it needs more than 2^31 work-items"
        );

        let rows = StridedRows {
            outer: loops,
            dst_stride: row.strides[0] as u64,
            src_stride: row.strides[1] as u64,
            length: row.size as u32,
            count: count as u32,
            team_log2: team.ilog2(),
            unused: 0,
            pieces_log2: self.pieces.ilog2(),
            piece_length: piece_length as u32,
        };
        let grid = match large_group {
            Some(group) => Grid::groups([(count * team).div_ceil(group), 1, 1], [group, 1, 1]),
            None => target.grid(&kernel, count * team),
        };
        Ok(self.bind(Launch::new(kernel, grid), rows))
    }

    fn form(
        &self,
        plan: &mut Plan,
        target: &Target,
        (outer, row): (&Nest, &Level),
        share: &Share,
        team: usize,
    ) -> Form {
        let row_inputs = || self.row_inputs.iter().flatten();
        let is_contiguous =
            row.strides[..2] == [1, 1] && row_inputs().all(|vector| vector.desc.strides() == [1]);
        if !target.is_gpu() || !is_contiguous {
            return Form::AnyStride;
        }
        let in_vectors = |count: usize| count.is_multiple_of(share.width);
        let tensors = self.tensors();
        let mut is_aligned = || {
            (tensors.iter().chain(row_inputs()))
                .all(|tensor| plan.assume_aligned(tensor, target.aligned))
        };
        let strides = || outer.levels().iter().map(|level| level.strides);
        let shift_alike = strides().all(|[dst, src, ..]| in_vectors(dst.abs_diff(src)));
        if in_vectors(row.size) && strides().flatten().all(in_vectors) && is_aligned() {
            Form::Whole
        } else if in_vectors(row.size) {
            Form::AnyStride
        } else if share.fills_a_core() && shift_alike && is_aligned() {
            Form::Shifted
        } else if !share.fills_a_core() && team >= target.architecture.coalesced_items {
            Form::Interleaved
        } else {
            Form::AnyStride
        }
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
