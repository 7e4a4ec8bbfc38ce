//! The OpenCL C files that families and attention build their programs from.

pub(crate) const INTEGERS: &str = include_str!("cl/integers.cl");
/// What every kernel that reads factors in chunks needs, after [`INTEGERS`].
pub(crate) const LOADERS: &str = concat!(
    include_str!("cl/group.cl"),
    include_str!("cl/loaders.cl"),
    include_str!("cl/packets.cl")
);
/// Reads quantised weights on a CPU, after [`LOADERS`].
pub(super) const STRIPS: &str = include_str!("cl/packets_cpu.cl");
pub(super) const TRANSPOSE: &str = include_str!("cl/transpose_cpu.cl");
pub(crate) const ASYNC_COPY: &str = include_str!("cl/async_copy.cl");
pub(crate) const WINDOWS: &str = include_str!("cl/windows.cl");
/// Integer factors and their sums. It comes before [`OUTPUT`].
pub(crate) const ZERO_POINTS: &str = include_str!("cl/zero_points.cl");
pub(crate) const OUTPUT: &str = include_str!("cl/output.cl");

/// The start of the shared main loop. A family's own file follows it, and then a pipeline.
pub(crate) const TILE: &str = include_str!("cl/tile.cl");
/// Defines `multiply` for a GPU.
pub(crate) const GPU_PIPELINE: &str = concat!(
    include_str!("cl/cursor.cl"),
    include_str!("cl/async_copy.cl"),
    include_str!("cl/tile_copy.cl"),
    include_str!("cl/pipeline.cl")
);
/// Defines `multiply` for a CPU.
pub(crate) const CPU_PIPELINE: &str = concat!(
    include_str!("cl/cursor.cl"),
    include_str!("cl/packets_cpu.cl"),
    include_str!("cl/transpose_cpu.cl"),
    include_str!("cl/pipeline_cpu.cl")
);
/// Which tile a work-group has, after [`OUTPUT`].
pub(super) const SHARE: &str = include_str!("cl/share.cl");
/// The kernel `gemm`, around `multiply`.
pub(super) const KERNEL: &str = concat!(include_str!("cl/share.cl"), include_str!("cl/gemm.cl"));

/// A program of these files, after the headers that every GEMM kernel needs.
macro_rules! program {
    ($name:literal, $($file:expr),+) => {
        &$crate::runtime::program::Source {
            name: $name,
            files: &[
                $crate::cl::TYPES,
                $crate::cl::MATHS,
                $crate::cl::POST_OPS,
                $crate::cl::SUM,
                $crate::kernels::gemm::sources::INTEGERS,
                $($file),+
            ],
        }
    };
}
pub(crate) use program;

/// The program of a family that uses the shared main loop: its own file, and a pipeline.
macro_rules! program_on_shared_loop {
    ($name:literal, $family:expr, $pipeline:expr) => {{
        use $crate::kernels::gemm::sources::{KERNEL, LOADERS, OUTPUT, TILE, WINDOWS, program};
        program!(
            $name, LOADERS, TILE, WINDOWS, $family, $pipeline, OUTPUT, KERNEL
        )
    }};
}
pub(super) use program_on_shared_loop;
