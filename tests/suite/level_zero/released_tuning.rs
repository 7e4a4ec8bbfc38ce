//! The tuning results that release 0.1.0 wrote still decide which tiling runs.
//!
//! The file is named by a hash of the device and driver, and only the test driver has the same
//! hash on every machine. It also counts work-groups, which shows the size of the tiles.

use std::fs;

use anyhow::{Context, ensure};
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Args, DataType, Dispatch, Engine, Matmul, Memory, MemoryDesc, Stream};
use xpu_tests::Result;

use crate::child::{Scenario, scenarios};
use crate::shim;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released/0.1.0/cache");
const FILE: &str = "tuning/v1/565b4a444ff1da96.txt";

/// All that the hash depends on. Before API 1.5 the architecture would be that of the host's CPU.
/// Self-checks are off, because their launches would look like timing.
const DRIVER: &str = "ZE_SHIM_API=1.5 ZE_SHIM_FP64=1 ZE_SHIM_DEVICES=discrete \
                      ZE_SHIM_MAX_ALLOCATION= XPU_SELF_CHECK=0";

/// Every tiling cuts a result of this size into a different number of tiles. K is too short for
/// split-K, so each tile is one work-group.
const M: usize = 200;
const N: usize = 136;
const K: usize = 32;

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim the_stored_tilings_run(DRIVER),
        Helper tune(),
    ]
}

struct Problem {
    /// Its key in the file.
    class: &'static str,
    dispatch: Dispatch,
    data_type: DataType,
    /// The layouts of both factors.
    tags: [&'static str; 2],
    batches: usize,
}

const fn emulated_xmx(lanes: u32) -> Dispatch {
    Dispatch::EmulatedXmx {
        lanes,
        faulty: false,
    }
}

const PROBLEMS: [Problem; 4] = [
    Problem {
        class: "fma:f32:nn:1x256x256x32",
        dispatch: Dispatch::Auto,
        data_type: F32,
        tags: ["abc", "abc"],
        batches: 1,
    },
    Problem {
        class: "fma:bf16:tn:4x256x256x32",
        dispatch: Dispatch::Auto,
        data_type: Bf16,
        tags: ["acb", "abc"],
        batches: 3,
    },
    Problem {
        class: "xmx8:f16:nt:1x256x256x32",
        dispatch: emulated_xmx(8),
        data_type: F16,
        tags: ["abc", "acb"],
        batches: 1,
    },
    Problem {
        class: "xmx16:f16:nn:1x256x256x32",
        dispatch: emulated_xmx(16),
        data_type: F16,
        tags: ["abc", "abc"],
        batches: 1,
    },
];

impl Problem {
    /// How many work-groups it launches to build the matmul, and how many to run it.
    fn work_groups(&self) -> Result<[u64; 2]> {
        let device = Device::current()?;
        let stream = Stream::of(&device.current_stream()?);
        let zeros = |rows, columns, tag| {
            let desc = MemoryDesc::new([self.batches, rows, columns], self.data_type, tag)?;
            Memory::zeros(&stream, &desc)
        };
        let (src, weights) = (zeros(M, K, self.tags[0])?, zeros(K, N, self.tags[1])?);
        let mut dst = zeros(M, N, "abc")?;

        let at_first = shim::count("work_groups");
        let matmul = Matmul::builder(src.desc(), weights.desc(), dst.desc())
            .build(&Engine::of(&device).with_dispatch(self.dispatch))?;
        let once_built = shim::count("work_groups");
        let args = Args::new().src(&src).weights(&weights).dst(&mut dst);
        matmul.execute(&stream, args)?;
        stream.synchronize()?;
        let at_last = shim::count("work_groups");
        Ok([once_built - at_first, at_last - once_built])
    }

    /// The number of tiles for a line of `file` such as `CLASS fma:64x128x16`.
    fn stored_tiles(&self, file: &str) -> Option<u64> {
        let line = file.lines().find(|line| line.starts_with(self.class))?;
        let mut sizes = line.rsplit(':').next()?.split('x');
        let mut tiles = |extent: usize| Some(extent.div_ceil(sizes.next()?.parse().ok()?));
        Some((self.batches * tiles(M)? * tiles(N)?) as u64)
    }
}

fn the_stored_tilings_run() -> Result<()> {
    let stored = fs::read_to_string(format!("{STORED}/{FILE}"))?;
    let copy = xpu_core::cache_dir().context("no cache")?.join(FILE);
    fs::create_dir_all(copy.parent().context("no folder")?)?;
    fs::write(&copy, &stored)?;
    xpu_onednn::set_primitive_cache_capacity(0);

    let mut overrides_a_default = false;
    for problem in PROBLEMS {
        let class = problem.class;
        let tiles = problem.stored_tiles(&stored).context(class)?;
        xpu_onednn::set_autotune(false);
        let [_, by_default] = problem.work_groups()?;
        xpu_onednn::set_autotune(true);
        let [timed, tuned] = problem.work_groups()?;
        ensure!(timed == 0, "{class} was timed again, not read from {FILE}");
        ensure!(
            tuned == tiles,
            "{class} ran in {tuned} work-groups, but its stored tiling has {tiles}"
        );
        overrides_a_default |= tuned != by_default;
    }
    ensure!(
        overrides_a_default,
        "every stored tiling is also the default, so this shows nothing"
    );
    Ok(())
}

/// Writes a release's file into `XPU_CACHE_DIR`, as `tests/released/README.md` describes.
fn tune() -> Result<()> {
    xpu_onednn::set_autotune(true);
    (PROBLEMS.iter()).try_for_each(|problem| problem.work_groups().map(drop))
}
