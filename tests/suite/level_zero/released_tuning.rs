//! The tuning results that each release wrote still decide which tiling runs.
//!
//! The file is named by a hash of the device and driver, and only the test driver has the same
//! hash on every machine. It also counts work-groups, which shows the size of the tiles.

use std::fs;

use anyhow::{Context, ensure};
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32, I8, U4};
use xpu_onednn::{Arg, Args, DataType, Dispatch, Engine, Matmul, Memory, MemoryDesc, Stream};
use xpu_tests::Result;

use crate::child::{Scenario, scenarios};
use crate::shim;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released");
const FILE: &str = "tuning/v1/565b4a444ff1da96.txt";

/// All that the hash depends on. Before API 1.5 the architecture would be that of the host's CPU.
/// Self-checks are off, because their launches would look like timing.
const DRIVER: &str = "ZE_SHIM_API=1.5 ZE_SHIM_FP64=1 ZE_SHIM_DEVICES=discrete \
                      ZE_SHIM_MAX_ALLOCATION= XPU_SELF_CHECK=0";

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim the_tilings_of_0_1_0_run(DRIVER),
        Shim the_tilings_of_0_1_1_run(DRIVER),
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
    /// M, N and K. K is too short for split-K, so each tile is one work-group.
    extents: [usize; 3],
    quantized: Option<Quantized>,
}

#[derive(Clone, Copy)]
struct Quantized {
    /// The type of the weights, and of any zero points.
    codes: DataType,
    group_size: usize,
    has_zero_points: bool,
}

const fn emulated_xmx(lanes: u32) -> Dispatch {
    Dispatch::EmulatedXmx {
        lanes,
        faulty: false,
    }
}

const PLAIN: Problem = Problem {
    class: "fma:f32:nn:1x256x256x32",
    dispatch: Dispatch::Auto,
    data_type: F32,
    tags: ["abc", "abc"],
    batches: 1,
    // Every tiling of release 0.1.0 cuts this into a different number of tiles.
    extents: [200, 136, 32],
    quantized: None,
};

const OF_0_1_0: [Problem; 4] = [
    PLAIN,
    Problem {
        class: "fma:bf16:tn:4x256x256x32",
        data_type: Bf16,
        tags: ["acb", "abc"],
        batches: 3,
        ..PLAIN
    },
    Problem {
        class: "xmx8:f16:nt:1x256x256x32",
        dispatch: emulated_xmx(8),
        data_type: F16,
        tags: ["abc", "acb"],
        ..PLAIN
    },
    Problem {
        class: "xmx16:f16:nn:1x256x256x32",
        dispatch: emulated_xmx(16),
        data_type: F16,
        ..PLAIN
    },
];

/// The first two classes are of the old form, but their stored tilings are new.
const OF_0_1_1: [Problem; 4] = [
    Problem {
        class: "fma:f32:nn:1x32x64x32",
        extents: [32, 64, 32],
        ..PLAIN
    },
    Problem {
        class: "xmx8:f16:nt:1x256x128x32",
        dispatch: emulated_xmx(8),
        data_type: F16,
        tags: ["abc", "acb"],
        extents: [256, 128, 32],
        ..PLAIN
    },
    Problem {
        class: "xmx2d:f16*u4/f16/u4:nt:1x128x128x64:g32",
        dispatch: Dispatch::Emulated {
            lanes: 16,
            blocks: true,
            planted: None,
            self_check: false,
        },
        data_type: F16,
        tags: ["abc", "acb"],
        extents: [72, 128, 64],
        quantized: Some(Quantized {
            codes: U4,
            group_size: 32,
            has_zero_points: true,
        }),
        ..PLAIN
    },
    Problem {
        class: "qgemv:f32*s8/f32:nt:1x4x32x128:g128",
        tags: ["abc", "acb"],
        extents: [4, 32, 128],
        quantized: Some(Quantized {
            codes: I8,
            group_size: 128,
            has_zero_points: false,
        }),
        ..PLAIN
    },
];

impl Problem {
    /// How many work-groups it launches to build the matmul, and how many to run it.
    fn work_groups(&self) -> Result<[u64; 2]> {
        let device = Device::current()?;
        let stream = Stream::of(&device.current_stream()?);
        let zeros = |[rows, columns]: [usize; 2], data_type, tag| {
            let desc = MemoryDesc::new([self.batches, rows, columns], data_type, tag)?;
            Memory::zeros(&stream, &desc)
        };
        let ([m, n, k], floats) = (self.extents, self.data_type);
        let codes = self.quantized.map_or(floats, |own| own.codes);
        let src = zeros([m, k], floats, self.tags[0])?;
        let weights = zeros([k, n], codes, self.tags[1])?;
        let mut dst = zeros([m, n], floats, "abc")?;
        let mut builder = Matmul::builder(src.desc(), weights.desc(), dst.desc());
        let mut inputs = vec![(Arg::Src(0), src), (Arg::Weights, weights)];
        if let Some(quantized) = self.quantized {
            let groups = [k / quantized.group_size, n];
            let scales = zeros(groups, floats, "acb")?;
            builder = builder.weights_scales(scales.desc());
            inputs.push((Arg::WeightsScales, scales));
            if quantized.has_zero_points {
                let zero_points = zeros(groups, codes, "acb")?;
                builder = builder.weights_zero_points(zero_points.desc());
                inputs.push((Arg::WeightsZeroPoints, zero_points));
            }
        }

        let at_first = shim::count("work_groups");
        let matmul = builder.build(&Engine::of(&device).with_dispatch(self.dispatch))?;
        let once_built = shim::count("work_groups");
        let args = (inputs.iter()).fold(Args::new(), |args, (arg, own)| args.input(*arg, own));
        matmul.execute(&stream, args.dst(&mut dst))?;
        stream.synchronize()?;
        let at_last = shim::count("work_groups");
        Ok([once_built - at_first, at_last - once_built])
    }

    /// The number of tiles for a line of `file` such as `CLASS fma:64x128x16`.
    fn stored_tiles(&self, file: &str) -> Option<u64> {
        let line = file
            .lines()
            .find(|line| line.split(' ').next() == Some(self.class))?;
        let mut sizes = line.rsplit(':').next()?.split('x');
        let mut tiles = |extent: usize| Some(extent.div_ceil(sizes.next()?.parse().ok()?));
        Some((self.batches * tiles(self.extents[0])? * tiles(self.extents[1])?) as u64)
    }
}

fn the_tilings_of_0_1_0_run() -> Result<()> {
    the_stored_tilings_run("0.1.0", &OF_0_1_0)
}

fn the_tilings_of_0_1_1_run() -> Result<()> {
    the_stored_tilings_run("0.1.1", &OF_0_1_1)
}

/// A class whose stored name is not among its tilings is timed again. So that it is not shows that
/// the name was understood, even where two tilings have tiles of one size.
fn the_stored_tilings_run(version: &str, problems: &[Problem]) -> Result<()> {
    let stored = fs::read_to_string(format!("{STORED}/{version}/cache/{FILE}"))?;
    let copy = xpu_core::cache_dir().context("no cache")?.join(FILE);
    fs::create_dir_all(copy.parent().context("no folder")?)?;
    fs::write(&copy, &stored)?;
    xpu_onednn::set_primitive_cache_capacity(0);

    let mut overrides_a_default = false;
    for problem in problems {
        let class = problem.class;
        let tiles = problem.stored_tiles(&stored).context(class)?;
        xpu_onednn::set_autotune(true);
        let [timed, tuned] = problem.work_groups()?;
        ensure!(timed == 0, "{class} was timed again, not read from {FILE}");
        ensure!(
            tuned == tiles,
            "{class} ran in {tuned} work-groups, but its stored tiling has {tiles}"
        );
        // One is enough, and each default is another kernel to build.
        if !overrides_a_default {
            xpu_onednn::set_autotune(false);
            let [_, by_default] = problem.work_groups()?;
            overrides_a_default = tuned != by_default;
        }
    }
    ensure!(
        overrides_a_default,
        "every stored tiling is also the default, so this shows nothing"
    );
    Ok(())
}

/// Writes the newest release's file into `XPU_CACHE_DIR`, as `tests/released/README.md` describes.
fn tune() -> Result<()> {
    xpu_onednn::set_autotune(true);
    (OF_0_1_1.iter()).try_for_each(|problem| problem.work_groups().map(drop))
}
