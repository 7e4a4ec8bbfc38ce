//! The tiled product of two 8-bit integer factors, whose sums are exact.

use xpu_core::Grid;

use super::geometry::{Batch, Divisor, Geometry, Windows, extent_as_u32};
use super::pipeline::define_smallest_sub_groups;
use super::product::Destination;
use super::sources::{OUTPUT, WINDOWS, ZERO_POINTS, program};
use super::zero_points::IntegerSums;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require};
use crate::runtime::program::Source;

const SOURCE: &Source = program!(
    "integer_product",
    include_str!("cl/group.cl"),
    WINDOWS,
    ZERO_POINTS,
    OUTPUT,
    include_str!("cl/integer_product.cl")
);

/// `dst = epilogue((a - its zero points) * (b - theirs))`, for each batch.
pub(crate) struct IntegerProduct {
    /// `[m, n, k]`: A is m by k, and B is k by n.
    pub extents: [usize; 3],
    pub batch: Batch,
    /// In [chunks](Self::chunk) along k.
    pub a: Tensor,
    /// In chunks along n.
    pub b: Tensor,
    /// The strides between A's rows, and between B's.
    pub pitches: [usize; 2],
    /// Makes `a` the windows of a convolution's source, with this many spatial axes.
    pub windows: Option<(Windows, usize)>,
    /// How many values of k are not padding: in all, or with windows, in each tap.
    pub depth: usize,
    pub sums: IntegerSums,
    pub dst: Destination,
}

/// The defines of `cl/integer_product.cl` that divide the work.
struct Tiles {
    /// A work-group's `[m, n, k]`.
    tile: [usize; 3],
    /// The rows of a register tile, and its vectors in each.
    block: [usize; 2],
    group_size: usize,
}

impl Tiles {
    fn of(target: &Target) -> Self {
        let (tile, block, group_size) = match (target.is_gpu(), IntegerProduct::chunk(target)) {
            (true, _) => ([32, 64, 32], [4, 1], 128),
            // AVX-512 has 32 registers, and narrower units 16.
            (false, 16) => ([96, 128, 64], [12, 2], 1),
            (false, _) => ([96, 128, 64], [6, 2], 1),
        };
        Self {
            tile,
            block,
            group_size,
        }
    }
}

impl IntegerProduct {
    /// How many neighbouring elements of a factor one load reads.
    pub(crate) fn chunk(target: &Target) -> usize {
        match target.is_gpu() {
            true => 4,
            false => target.architecture.cpu_lanes.max(8),
        }
    }

    /// Appends the launch.
    ///
    /// # Safety
    /// The extents, pitches, windows and strides must stay inside their tensors, and give each result
    /// its own element. Both factors must be readable in whole chunks, and `sums` must be for `dst`.
    pub(crate) unsafe fn append(&self, plan: &mut Plan, target: &Target) -> Planned<()> {
        let Self { batch, dst, .. } = self;
        let Tiles {
            tile,
            block,
            group_size,
        } = Tiles::of(target);
        let [m, n, k] = self.extents;
        require!(k > 0, "there is nothing to add up");
        require!(
            group_size <= target.architecture.max_group_size,
            "the device's work-groups are too small"
        );
        let geometry = Geometry {
            a_pitch: self.pitches[0] as u64,
            b_pitch: self.pitches[1] as u64,
            a_batch: batch.strides[0],
            b_batch: batch.strides[1],
            dst_batch: batch.strides[2],
            batch: [Divisor::new(batch.sizes[0])?, Divisor::new(batch.sizes[1])?],
            ..dst.geometry(self.extents)?
        };
        let groups = m.div_ceil(tile[0]) * n.div_ceil(tile[1]) * batch.count();
        require!(
            groups < (1 << 31) / group_size,
            "it needs more than 2^31 work-items"
        );

        let defines = target
            .defines_for_width(Self::chunk(target))
            .set("GROUP_SIZE", group_size)
            .set("TILE_M", tile[0])
            .set("TILE_N", tile[1])
            .set("TILE_K", tile[2])
            .set("BLOCK_M", block[0])
            .set("BLOCK_VECTORS", block[1])
            .flag("SMALL_TERMS", self.sums.has_small_terms())
            .data_type("A_TYPE", self.a.desc.data_type())
            .data_type("B_TYPE", self.b.desc.data_type());
        let defines = define_smallest_sub_groups(target, defines);
        let spatial_axes = self.windows.map_or(0, |(_, axes)| axes);
        let defines =
            IntegerSums::define(Some(&self.sums), dst.define(defines, spatial_axes, false));
        let kernel = target.kernel(SOURCE, "integer_product", &defines)?;
        require!(
            group_size <= kernel.max_work_group_size(),
            "the kernel's work-groups are too small"
        );

        let mut launch = Launch::new(kernel, Grid::groups([groups, 1, 1], [group_size, 1, 1]))
            .read(&self.a)
            .read(&self.b)
            .write(&dst.tensor)
            .value(geometry)
            .value(extent_as_u32(self.depth)?);
        if let Some((windows, _)) = self.windows {
            launch = launch.value(windows);
        }
        let launch = IntegerSums::bind(Some(&self.sums), launch);
        // SAFETY: the caller's contract. The tiles partition the results, and the kernel keeps every
        // coordinate that it loads by within the extents.
        unsafe { plan.push(dst.epilogue.bind(launch)) };
        Ok(())
    }
}
