//! The one launch of `gemm.cl`.

use xpu_core::Grid;

use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target, require};
use crate::kernels::gemm::family::{Stores, Variant, Vet};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::schedule::Schedule;

/// The results that a lane stores at once, and the values in 16 bytes of a factor.
const VECTOR: usize = 8;
const MAP_BYTES: usize = 128;
/// What a tensor map can step over, in elements: with one stride, and with a coordinate that counts chunks.
const MAX_PITCH: u64 = 1 << 39;
const MAX_BATCH_START: u64 = (i32::MAX as u64 - 1) * VECTOR as u64;

/// The pitches of A and B for their tensor maps, or `None` if A must be gathered and neither has one.
fn mapped_pitches(gemm: &Gemm) -> Option<[u64; 2]> {
    let [m, n, k] = gemm.extents;
    // A factor of one line may have any pitch, but a map needs a valid one.
    let valid = |pitch, along_k, outer| match if along_k { outer } else { k } {
        1 => VECTOR as u64,
        _ => pitch,
    };
    Some([
        valid(gemm.pitch_of_a()?, gemm.a.along_k, m),
        valid(gemm.b.pitch as u64, gemm.b.along_k, n),
    ])
}

/// Refuses factors that a tensor map cannot describe.
pub(super) fn check_tensor_maps(gemm: &Gemm) -> Planned<()> {
    for (pitch, strides) in mapped_pitches(gemm)
        .into_iter()
        .flatten()
        .zip(gemm.batch.strides)
    {
        require!(
            (1..MAX_PITCH).contains(&pitch),
            "a factor's lines are broadcast, or too far apart"
        );
        let last = strides.iter().zip(gemm.batch.sizes);
        let last = last.map(|(stride, size)| stride * (size as u64 - 1));
        require!(
            last.sum::<u64>() <= MAX_BATCH_START,
            "a factor's batches span more than 32 GiB"
        );
    }
    Ok(())
}

/// Vectors along the destination's contiguous axis, if it has a type that `results.cl` can write so.
pub(super) fn stores(dst: &Destination, factors: Loader) -> Stores {
    Stores {
        width: VECTOR,
        aligned_vectors: [DataType::F32, factors.data_type()]
            .contains(&dst.tensor.desc.data_type()),
        along_m: dst.is_column_major(),
        blocks: false,
    }
}

pub(super) fn launch(
    variant: &'static dyn Variant,
    plan: &mut Plan,
    target: &Target,
    gemm: &Gemm,
    schedule: Schedule,
    vet: Vet<'_>,
) -> Planned<Launch> {
    let (Schedule { tiling, splits, .. }, dst) = (schedule, &gemm.dst);
    let mut geometry = schedule.geometry(gemm, dst, gemm.batch.strides[2])?;
    let pitches = mapped_pitches(gemm);
    if let Some(pitches) = pitches {
        [geometry.a_pitch, geometry.b_pitch] = pitches;
    }

    let stores = variant.stores(dst, gemm.loaders());
    let in_vectors = stores.aligned_vectors
        && geometry.has_whole_vectors(VECTOR, stores.along_m)
        && plan.assume_aligned(&dst.tensor, target.aligned);
    vet(in_vectors)?;
    let defines = target
        .defines_for_width(if in_vectors { stores.width } else { 1 })
        .flag("A_ALONG_K", gemm.a.along_k)
        .flag("B_ALONG_K", gemm.b.along_k)
        .flag("DST_ALONG_M", stores.along_m)
        .flag("GATHERS", pitches.is_none())
        .set("MAP_BYTES", MAP_BYTES)
        .flag("SPLIT_K", splits > 1);
    let mut defines = dst.define(defines, gemm.spatial_axes(), in_vectors);
    if in_vectors {
        let axis = dst.epilogue_axis(stores.along_m);
        defines = dst
            .epilogue
            .define_accesses(plan, target, axis, VECTOR, defines);
    }
    let program = (variant.source(&tiling), "gemm");
    let kernel = variant.kernel(target, program, &tiling, gemm.loaders(), defines)?;

    let shares = geometry.shares as usize;
    let groups = shares.min(target.architecture.cores);
    let grid = Grid::groups([groups, 1, 1], [variant.group_size(&tiling), 1, 1]);
    let mut launch = Launch::new(kernel, grid)
        .read(&gemm.a.tensor)
        .read(&gemm.b.tensor)
        .write(&dst.tensor)
        .value(geometry);
    launch = match gemm.windows.filter(|_| pitches.is_none()) {
        Some((windows, _)) => launch.value(windows),
        None => {
            let maps = MemoryDesc::contiguous([2 * groups + 1, MAP_BYTES], DataType::U8)?;
            launch.write(&plan.scratch(&maps))
        }
    };
    if splits > 1 {
        let partial = MemoryDesc::contiguous([shares, tiling.m, tiling.n], DataType::F32)?;
        // One for each warp of each tile.
        let counters = shares / splits * 4 * tiling.parts[0];
        launch = launch.write(&plan.scratch(&partial)).counters(counters);
    }
    Ok(dst.epilogue.bind(launch))
}
