//! From a product and its schedule to launches.

use xpu_core::Grid;

use super::family::{Variant, Vet};
use super::geometry::{Geometry, extent_as_u32};
use super::product::{Destination, Gemm};
use super::runs;
use super::schedule::Schedule;
use super::sources::{self, program};
use super::surface::Surface;
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target, require};
use crate::runtime::program::Source;

const SUM_SPLITS: &Source = program!(
    "sum_splits",
    sources::OUTPUT,
    include_str!("cl/sum_splits.cl")
);

/// A product, and everything that has been decided about how to run it.
pub(super) struct Scheduled<'a> {
    pub gemm: &'a Gemm,
    pub variant: &'static dyn Variant,
    pub schedule: Schedule,
    pub vet: Vet<'a>,
}

impl Scheduled<'_> {
    /// Appends the launches: one, or two with split-K if the variant does not merge its splits.
    ///
    /// # Safety
    /// The extents, pitches, windows and strides must stay inside their tensors, and give each
    /// result its own element. The variant must support the device and the factors, which must be
    /// readable in its chunks and have passed its `check_factors` for this plan. The schedule must be
    /// one that its kernel can run on them.
    pub(super) unsafe fn append(&self, plan: &mut Plan, target: &Target) -> Planned<()> {
        let Self { gemm, schedule, .. } = self;
        if let Some(launch) = (self.variant).own_launch(plan, target, gemm, *schedule, self.vet) {
            // SAFETY: the caller's contract and the variant's.
            unsafe { plan.push(launch?) };
            return Ok(());
        }
        let geometry = schedule.geometry(gemm, &gemm.dst, gemm.batch.strides[2])?;
        if schedule.splits == 1 {
            let launch = self.multiply(plan, target, &gemm.dst, geometry)?;
            // SAFETY: the caller's contract and the variant's. The tiles partition the results.
            unsafe { plan.push(launch) };
            return Ok(());
        }

        let ([m, n, _], batches, sizes) = (gemm.extents, gemm.batch.count(), gemm.batch.sizes);
        let results = extent_as_u32(batches * m * n)?;
        let partial = MemoryDesc::contiguous([schedule.splits, batches, m, n], DataType::F32)?;
        let partial = Destination::row_major(plan.scratch(&partial), n);
        let dense = [1, sizes[0], sizes[0] * sizes[1]].map(|inner| (inner * m * n) as u64);
        let into_partial = Geometry {
            dst_split: results.into(),
            ..schedule.geometry(gemm, &partial, dense)?
        };
        let multiply = self.multiply(plan, target, &partial, into_partial)?;

        let defines = gemm
            .dst
            .define(target.vector_defines(), gemm.spatial_axes(), false);
        let kernel = target.kernel(SUM_SPLITS, "sum_splits", &defines)?;
        let grid = target.grid(&kernel, batches * m * n.div_ceil(target.width()));
        let sum = Launch::new(kernel, grid)
            .read(&partial.tensor)
            .write(&gemm.dst.tensor)
            .value(geometry);
        // SAFETY: as above. Every split writes all its results, zeros if it has no part of k.
        unsafe {
            plan.push(multiply);
            plan.push(gemm.dst.epilogue.bind(sum));
        }
        Ok(())
    }

    /// The launch of the variant's kernel. `dst` is the product's, or the partial sums of split-K.
    fn multiply(
        &self,
        plan: &mut Plan,
        target: &Target,
        dst: &Destination,
        geometry: Geometry,
    ) -> Planned<Launch> {
        let Self {
            gemm,
            variant,
            schedule: Schedule { tiling, splits, .. },
            vet,
        } = *self;
        let group_size = variant.group_size(&tiling);
        let groups = geometry.shares as usize;
        require!(
            groups < (1 << 31) / group_size,
            "it needs more than 2^31 work-items"
        );

        let stores = variant.stores(dst, gemm.loaders());
        let aligned_vectors = stores.aligned_vectors
            && geometry.has_whole_vectors(stores.width, false)
            && plan.assume_aligned(&dst.tensor, target.aligned);
        let defines = target
            .defines_for_width(stores.width)
            .flag("A_ALONG_K", gemm.a.along_k)
            .flag("B_ALONG_K", gemm.b.along_k)
            .flag("DST_ALONG_M", stores.along_m);
        let mut defines = dst.define(defines, gemm.spatial_axes(), aligned_vectors);
        let mut in_blocks = false;
        if stores.blocks {
            let results = Surface {
                tensor: &dst.tensor,
                width: gemm.extents[1],
                height: gemm.extents[0],
                pitch: geometry.dst_row,
                starts: &[&geometry.dst_batch[..], &[geometry.dst_split]].concat(),
            };
            in_blocks = dst.column_stride == 1 && results.check(plan, target).is_ok();
            defines = defines.flag("DST_BLOCKS", in_blocks);
        }
        vet(aligned_vectors || in_blocks)?;
        let limit = variant.plain_sum_limit(&tiling, splits);
        let defines = runs::define(defines, gemm.extents[2], limit);
        let large = variant.needs_large_registers(&tiling, gemm.loaders(), gemm.extents[2] > limit);
        let defines = target.with_large_registers(defines, large);
        let kernel = variant.kernel(
            target,
            (variant.source(&tiling), "gemm"),
            &tiling,
            gemm.loaders(),
            defines,
        )?;

        let launch = Launch::new(kernel, Grid::groups([groups, 1, 1], [group_size, 1, 1]))
            .read(&gemm.a.tensor)
            .read(&gemm.b.tensor)
            .write(&dst.tensor)
            .value(geometry);
        let launch = match gemm.windows {
            Some((windows, _)) => launch.value(windows),
            None => launch,
        };
        let launch = match &gemm.scaling {
            Some(scaling) => scaling.bind(launch),
            None => launch,
        };
        Ok(dst.epilogue.bind(launch))
    }
}
