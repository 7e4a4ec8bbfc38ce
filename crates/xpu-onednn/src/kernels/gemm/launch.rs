//! From a product and a way to tile it, to launches.

use bytemuck::Zeroable;
use xpu_core::Grid;

use super::geometry::{Batch, Divisor, Geometry, Windows, narrow};
use super::operand::Factor;
use super::sources;
use super::tiling::{Product, Tiling};
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require};
use crate::kernels::epilogue::Epilogue;
use crate::runtime::program::Defines;

/// Where results go, and what happens to them first. Strides are in elements.
pub(crate) struct Output {
    pub dst: Tensor,
    pub row: usize,
    pub column: usize,
    /// For a convolution, whose rows are pixels: how many make an image, and the images' stride.
    pub images: Option<(usize, usize)>,
    /// Whether the epilogue takes this product's rows for its columns.
    pub transposed: bool,
    pub epilogue: Epilogue,
}

impl Output {
    /// The settings of `cl/output.cl` but for the vector width. `spatial` is 0 for a matmul.
    pub(crate) fn define(&self, defines: Defines, spatial: usize, vectors: bool) -> Defines {
        self.epilogue
            .define(defines)
            .data_type("DST_TYPE", self.dst.desc.data_type())
            .flag("DST_VECTORS", vectors)
            .flag("TRANSPOSED", self.transposed)
            .set("WINDOWS", if spatial == 0 { 0 } else { spatial.max(2) })
    }

    /// A geometry with the destination's fields and the extents set.
    pub(crate) fn geometry(&self, [m, n, k]: [usize; 3]) -> Planned<Geometry> {
        let (pixels, image) = self.images.unwrap_or((m, 0));
        Ok(Geometry {
            dst_row: self.row as u64,
            dst_column: self.column as u64,
            dst_image: image as u64,
            pixels: Divisor::new(pixels)?,
            m: narrow(m)?,
            n: narrow(n)?,
            k: narrow(k)?,
            batch: [Divisor::ONE; 2],
            splits: Divisor::ONE,
            ..Geometry::zeroed()
        })
    }
}

/// `dst = epilogue(a * b)`, for each batch.
pub(crate) struct Gemm {
    pub extents: [usize; 3],
    pub batch: Batch,
    pub a: Factor,
    pub b: Factor,
    /// Makes `a` the windows of a convolution's source, with this many spatial axes.
    pub windows: Option<(Windows, usize)>,
    pub output: Output,
}

/// How a product is cut into work-groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Schedule {
    pub tiling: Tiling,
    /// The rows and columns of a group: the tiling's, or fewer on a CPU.
    pub tile: [usize; 2],
    /// Groups that share a tile, each with a part of k. A second launch adds up their results.
    pub splits: usize,
}

impl Gemm {
    pub(super) fn input(&self) -> DataType {
        self.a.tensor.desc.data_type()
    }

    fn spatial(&self) -> usize {
        self.windows.map_or(0, |(_, spatial)| spatial)
    }

    fn geometry(
        &self,
        output: &Output,
        dst_batch: [u64; 3],
        schedule: &Schedule,
    ) -> Planned<Geometry> {
        Ok(Geometry {
            a_pitch: self.a.pitch as u64,
            b_pitch: self.b.pitch as u64,
            a_batch: self.batch.strides[0],
            b_batch: self.batch.strides[1],
            dst_batch,
            split_k: narrow(
                self.extents[2]
                    .div_ceil(schedule.splits)
                    .next_multiple_of(schedule.tiling.k),
            )?,
            tile_m: schedule.tile[0] as u32,
            tile_n: schedule.tile[1] as u32,
            batch: [
                Divisor::new(self.batch.sizes[0])?,
                Divisor::new(self.batch.sizes[1])?,
            ],
            splits: Divisor::new(schedule.splits)?,
            ..output.geometry(self.extents)?
        })
    }

    /// Appends the launches.
    ///
    /// # Safety
    /// The extents, pitches, windows and strides must stay inside their tensors, and give each
    /// result its own element. The factors must have chunks of the schedule's product. A skinny
    /// tiling needs `a` along k, no windows, and no more rows than it has.
    pub(super) unsafe fn append(
        &self,
        plan: &mut Plan,
        target: &Target,
        schedule: &Schedule,
    ) -> Planned<()> {
        let geometry = self.geometry(&self.output, self.batch.strides[2], schedule)?;
        if schedule.splits == 1 {
            let launch = self.multiply(plan, target, schedule, &self.output, geometry)?;
            // SAFETY: the caller's contract. The groups' tiles partition the results.
            unsafe { plan.push(launch) };
            return Ok(());
        }

        let ([m, n, _], batches, sizes) = (self.extents, self.batch.count(), self.batch.sizes);
        let results = narrow(batches * m * n)?;
        let partial = Output {
            dst: plan.scratch(&MemoryDesc::contiguous(
                [schedule.splits, batches, m, n],
                DataType::F32,
            )?),
            row: n,
            column: 1,
            images: None,
            transposed: false,
            epilogue: Epilogue::default(),
        };
        let dense = [1, sizes[0], sizes[0] * sizes[1]].map(|inner| (inner * m * n) as u64);
        let into_partial = Geometry {
            dst_split: results.into(),
            ..self.geometry(&partial, dense, schedule)?
        };
        let multiply = self.multiply(plan, target, schedule, &partial, into_partial)?;

        let defines = self
            .output
            .define(target.vector_defines(), self.spatial(), false);
        let kernel = target.kernel(sources::SUM_SPLITS, "sum_splits", &defines)?;
        let grid = target.grid(&kernel, batches * m * n.div_ceil(target.width()));
        let sum = Launch::new(kernel, grid)
            .read(&partial.dst)
            .write(&self.output.dst)
            .value(geometry);
        // SAFETY: as above. Every split writes all its results, zeros if it has no part of k.
        unsafe {
            plan.push(multiply);
            plan.push(self.output.epilogue.bind(sum.value(batches as u32)));
        }
        Ok(())
    }

    fn multiply(
        &self,
        plan: &mut Plan,
        target: &Target,
        schedule: &Schedule,
        output: &Output,
        geometry: Geometry,
    ) -> Planned<Launch> {
        let Schedule {
            tiling,
            tile,
            splits,
        } = *schedule;
        let tiles = self.extents[0].div_ceil(tile[0]) * self.extents[1].div_ceil(tile[1]);
        let groups = (tiles * self.batch.count()).saturating_mul(splits);
        require!(
            groups < (1 << 31) / tiling.group_size(),
            "it needs more than 2^31 work-items"
        );

        let tiled_gpu = !matches!(tiling.product, Product::Skinny { .. } | Product::Cpu { .. });
        let along_m = tiled_gpu && output.row == 1 && output.column > 1;
        let wide = tiling.product == Product::Mma && output.dst.desc.data_type() == self.input();
        let width = match tiling.product {
            Product::Cpu { .. } => 16,
            _ if along_m || !tiled_gpu => 1,
            _ if wide => 8,
            _ => 4,
        };
        let steps = [
            geometry.n.into(),
            geometry.dst_row,
            geometry.dst_image,
            geometry.dst_split,
        ];
        let vectors = tiled_gpu
            && output.column == 1
            && steps
                .iter()
                .chain(&geometry.dst_batch)
                .all(|step| step.is_multiple_of(width))
            && plan.assume_aligned(&output.dst, target.aligned);
        let defines = Defines::new()
            .set("WIDTH", width)
            .flag("WIDE_ITEMS", !target.is_gpu())
            .flag("A_ALONG_K", self.a.along_k)
            .flag("B_ALONG_K", self.b.along_k)
            .flag("DST_ALONG_M", along_m);
        let defines = output.define(defines, self.spatial(), vectors);
        let kernel = tiling.kernel(
            target,
            sources::gemm(tiling.product),
            "gemm",
            self.input(),
            defines,
        )?;

        let launch = Launch::new(
            kernel,
            Grid::groups([groups, 1, 1], [tiling.group_size(), 1, 1]),
        )
        .read(&self.a.tensor)
        .read(&self.b.tensor)
        .write(&output.dst)
        .value(geometry);
        let launch = match self.windows {
            Some((windows, _)) => launch.value(windows),
            None => launch,
        };
        Ok(output.epilogue.bind(launch))
    }
}
