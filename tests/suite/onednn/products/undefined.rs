//! The emulation of Intel's built-ins notices each call that their specifications leave undefined.

use anyhow::ensure;
use xpu_core::{Device, Grid};
use xpu_tests::{Case, Result, can_emulate_xmx, cases};

use super::xmx::EMULATION;

pub(super) fn cases() -> Vec<Case> {
    cases![
        each_undefined_call_gives_nan
            .costly()
            .needs(EMULATION, can_emulate_xmx)
    ]
}

macro_rules! library_files {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("../../../../crates/xpu-onednn/src/", $file))),+)
    };
}

const BUILT_INS: &str = library_files!(
    "cl/prelude.cl",
    "cl/types.cl",
    "kernels/gemm/cl/group.cl",
    "kernels/gemm/cl/loaders.cl",
    "kernels/gemm/families/xmx/built_ins.cl",
    "kernels/gemm/families/xmx/emulation.cl"
);
const CALLS: &str = include_str!("undefined.cl");

/// Two sub-groups.
const GROUP_SIZE: usize = 32;

fn each_undefined_call_gives_nan(device: &Device) -> Result<()> {
    let labels = CALLS.split("case ").skip(1);
    let calls: Vec<_> = labels.filter_map(|rest| rest.split(':').next()).collect();
    ensure!(calls.len() > 20, "only {calls:?}");
    let source = format!(
        "#define EMULATE_XMX 1\n#define PLANTED NOTHING\n#define MATRIX_BF16 0\n\
         #define SIMD 16\n#define GROUP_SIZE {GROUP_SIZE}\n#define CHUNK 8\n\
         #define A_LOADER LOADER_F16\n#define B_LOADER LOADER_F16\n\
         {BUILT_INS}\nenum {{ {} }};\n{CALLS}",
        calls.join(", ")
    );
    let kernel = device.compile(&source)?.kernel("call")?;
    let stream = device.current_stream()?;
    let mut memory = stream.zeros::<u8>(4096)?;
    let mut undefined = stream.zeros::<i32>(GROUP_SIZE)?;
    for (which, call) in calls.into_iter().enumerate() {
        let grid = Grid::groups([1; 3], [GROUP_SIZE, 1, 1]);
        // SAFETY: the emulation reads and writes only inside a surface, and only in defined calls.
        unsafe { stream.launch(&kernel, grid, (&mut memory, &mut undefined, which as i32))? };
        let is_noticed = stream.download(&undefined)?.contains(&1);
        ensure!(is_noticed == (call != "DEFINED"), "{call}: {is_noticed}");
    }
    Ok(())
}
