//! Argsort and scan, the primitives that go along lines.

use std::cmp::Ordering;

use anyhow::{Context, ensure};
use xpu_core::{Device, DeviceType};
use xpu_onednn::DataType::{Bf16, F16, F32, I8, I32, U8};
use xpu_onednn::{
    Arg, Args, Argsort, DataType, Engine, Memory, MemoryDesc, Primitive, Scan, ScanOp,
};
use xpu_tests::{Case, Result, cases};

use crate::support::{Placement, desc, engines, refused, run, stream, typed, values};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        argsort_is_stable_in_every_type_and_layout,
        argsort_merges_runs,
        argsort_of_a_vocabulary.costly().large(),
        cumsum_in_every_layout.costly(),
        integers_are_exact,
        running_products_minima_and_maxima.costly(),
        a_long_cumsum_is_accurate_and_the_same_everywhere.large(),
        every_kernel_builds.builds_only(),
        mismatches_are_refused.builds_only(),
    ]
}

/// The row-major positions of each line along `axis`.
fn lines(dims: &[usize], axis: usize) -> impl Iterator<Item = Vec<usize>> {
    let (len, inner) = (dims[axis], dims[axis + 1..].iter().product::<usize>());
    let count = dims[..axis].iter().product::<usize>() * inner;
    (0..count).map(move |line| {
        let start = line / inner * len * inner + line % inner;
        (0..len).map(|at| start + at * inner).collect()
    })
}

fn nan_last(a: f32, b: f32) -> Ordering {
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// Sorts `x` both ways into `dst`, on each engine, and compares with the host's stable sort.
fn check_argsort(
    engines: &[Engine],
    (src, x): (&MemoryDesc, &[f32]),
    dst: &MemoryDesc,
    axis: usize,
) -> Result<()> {
    for descending in [false, true] {
        let mut expected = vec![0.0; dst.element_count()];
        for (from, to) in lines(src.dims(), axis).zip(lines(dst.dims(), axis)) {
            let mut order: Vec<usize> = (0..from.len()).collect();
            order.sort_by(|&a, &b| match descending {
                true => nan_last(x[from[b]], x[from[a]]),
                false => nan_last(x[from[a]], x[from[b]]),
            });
            (to.iter().zip(order)).for_each(|(&at, position)| expected[at] = position as f32);
        }
        let builder = Argsort::builder(src, dst, axis);
        let builder = if descending {
            builder.descending()
        } else {
            builder
        };
        for engine in engines {
            let primitive = builder.build(engine)?.into();
            let got = run(&primitive, &[(Arg::Src(0), x)])?;
            let wrong = got
                .iter()
                .zip(&expected)
                .position(|(got, wanted)| got != wanted);
            ensure!(
                wrong.is_none(),
                "result {wrong:?} is wrong in {primitive:?}"
            );
        }
    }
    Ok(())
}

/// Values that the type holds, with many ties, and for floats every special one.
fn awkward(desc: &MemoryDesc) -> Vec<f32> {
    let special = [
        f32::NAN,
        -0.0,
        f32::INFINITY,
        0.0,
        -f32::NAN,
        f32::NEG_INFINITY,
    ];
    let subnormal = if desc.data_type() == F32 { 1e-42 } else { 0.0 };
    let value = |(position, x): (usize, f32)| match (desc.data_type(), position % 5) {
        (U8, _) => x * 32.0 + 128.0,
        (I8 | I32, _) => x * 32.0,
        (_, 0) => special[position / 5 % special.len()],
        (_, 1) => x * subnormal,
        _ => x,
    };
    values(desc, 1).into_iter().enumerate().map(value).collect()
}

fn argsort_is_stable_in_every_type_and_layout(device: &Device) -> Result<()> {
    let problems = [
        (F32, [3, 37], ["ab", "ab"], 1, 37),
        (F16, [2, 70], ["ab", "ba"], 1, 5),
        (Bf16, [40, 3], ["ab", "ab"], 0, 35),
        (I32, [5, 9], ["aB4b", "Ab2a"], 1, 9),
        (I8, [1, 50], ["ab", "ab"], 1, 1),
        (U8, [2, 48], ["ba", "ab"], 1, 40),
        (F32, [4, 1], ["ab", "ab"], 1, 1),
        (F32, [4, 3], ["ab", "ab"], 1, 0),
    ];
    for (data_type, dims, [src_tag, dst_tag], axis, kept) in problems {
        let mut kept_dims = dims;
        kept_dims[axis] = kept;
        let (src, dst) = (
            typed(&dims, data_type, src_tag),
            typed(&kept_dims, I32, dst_tag),
        );
        check_argsort(&engines(device), (&src, &awkward(&src)), &dst, axis)?;
    }
    Ok(())
}

/// Just over one tile, so that Oclgrind sees a merge too.
fn argsort_merges_runs(device: &Device) -> Result<()> {
    let ([_, gpu, _], src) = (engines(device), desc(&[2_060], "a"));
    check_argsort(&[gpu], (&src, &awkward(&src)), &typed(&[30], I32, "a"), 0)
}

fn argsort_of_a_vocabulary(device: &Device) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(2);
    for (dims, kept) in [
        ([1, 151_936], 40),
        ([1, 49_153], 49_153),
        ([7, 40_001], 3_000),
        ([3_000, 5], 5),
    ] {
        let (src, dst) = (desc(&dims, "ab"), typed(&[dims[0], kept], I32, "ab"));
        let mut x = awkward(&src);
        x.iter_mut().step_by(2).for_each(|x| *x += random.f32());
        check_argsort(&engines(device)[1..], (&src, &x), &dst, 1)?;
    }
    Ok(())
}

/// The terms are sixteenths, so every sum is exact whatever the order. In the segmented problems, a
/// NaN must not reach the next segment.
fn cumsum_in_every_layout(device: &Device) -> Result<()> {
    let problems = [
        (F32, [3, 67], ["ab", "ab"], 1, None),
        (F16, [130, 2], ["ab", "ba"], 0, None),
        (Bf16, [5, 9], ["aB4b", "Ab2a"], 1, Some([5, 9])),
        (F32, [1, 4_200], ["ab", "ab"], 1, Some([1, 4_200])),
        (F32, [200, 3], ["ab", "ab"], 0, Some([200, 1])),
        (F32, [2, 1], ["ab", "ab"], 1, None),
    ];
    for (data_type, dims, [src_tag, dst_tag], axis, flag_dims) in problems {
        let (src, dst) = (typed(&dims, data_type, src_tag), desc(&dims, dst_tag));
        let mut x = values(&src, 3);
        let mut builder = Scan::builder(ScanOp::Sum, &src, &dst, axis);
        let mut flags = Vec::new();
        if let Some(flag_dims) = flag_dims {
            builder = builder.restarts(&typed(&flag_dims, U8, "ab"));
            let flag = |at| f32::from([3, 4, 7, 64, 150].contains(&at));
            flags = (0..flag_dims[0] * flag_dims[1]).map(flag).collect();
            x[1] = f32::NAN;
        }
        let mut expected = x.clone();
        for pair in lines(&dims, axis)
            .collect::<Vec<_>>()
            .iter()
            .flat_map(|line| line.windows(2))
        {
            if flags.is_empty() || flags[pair[1] * flags.len() / x.len()] == 0.0 {
                expected[pair[1]] += expected[pair[0]];
            }
        }
        let inputs = [(Arg::Src(0), &x[..]), (Arg::Restarts, &flags)];
        for engine in &engines(device)[1..] {
            let primitive = builder.build(engine)?.into();
            let placement = Placement {
                first_element: axis,
                in_place: src == dst,
                ..Placement::plain(device)
            };
            let got = placement.run(&primitive, &inputs[..1 + usize::from(flag_dims.is_some())])?;
            let differs = |(a, b): (&f32, &f32)| nan_last(*a, *b).is_ne();
            let wrong = got.iter().zip(&expected).position(differs);
            ensure!(
                wrong.is_none(),
                "result {wrong:?} is wrong in {primitive:?}"
            );
        }
    }
    Ok(())
}

fn run_exactly<T: xpu_onednn::Element>(primitive: impl Into<Primitive>, x: &[T]) -> Result<Vec<T>> {
    let primitive = primitive.into();
    let stream = stream(primitive.engine().device().context("a device")?)?;
    let src = Memory::from_slice(&stream, primitive.desc(Arg::Src(0)).context("src")?, x)?;
    let mut dst = Memory::zeros(&stream, primitive.dst_desc())?;
    primitive.execute(&stream, Args::new().src(&src).dst(&mut dst))?;
    Ok(dst.to_vec(&stream)?)
}

/// Neighbours that an `f32` would not tell apart, and sums that wrap.
fn integers_are_exact(device: &Device) -> Result<()> {
    let x: Vec<i32> = (0..70)
        .map(|at| (i32::MAX - at) * (1 - at % 3 / 2 * 2))
        .collect();
    let (desc, engine) = (typed(&[x.len()], I32, "a"), Engine::of(device));
    let mut order: Vec<i32> = (0..70).collect();
    order.sort_by_key(|&at| x[at as usize]);
    ensure!(run_exactly(Argsort::builder(&desc, &desc, 0).build(&engine)?, &x)? == order);
    let sum = |last: usize| x[..=last].iter().fold(0i32, |sum, &x| sum.wrapping_add(x));
    let sums: Vec<i32> = (0..x.len()).map(sum).collect();
    ensure!(
        run_exactly(
            Scan::builder(ScanOp::Sum, &desc, &desc, 0).build(&engine)?,
            &x
        )? == sums
    );
    Ok(())
}

/// Each line is 70 long, so that a total passes from one block to the next, and the second restarts.
fn running_products_minima_and_maxima(device: &Device) -> Result<()> {
    type Step = fn(i32, i32) -> i32;
    let steps: [(_, Step); 3] = [
        (ScanOp::Product, |a, b| a * b),
        (ScanOp::Min, i32::min),
        (ScanOp::Max, i32::max),
    ];
    let mut x = [-1; 140];
    for (at, value) in [
        (0, 2),
        (9, -3),
        (30, 5),
        (66, -7),
        (70, -2),
        (100, 3),
        (137, 4),
    ] {
        x[at] = value;
    }
    let mut flags = [0.0; 140];
    flags[105] = 1.0;
    for (op, step) in steps {
        let mut expected = x;
        for at in (1..x.len()).filter(|&at| at != 70 && flags[at] == 0.0) {
            expected[at] = step(expected[at - 1], x[at]);
        }
        for data_type in [F32, I32] {
            let src = typed(&[2, 70], data_type, "ab");
            let builder = Scan::builder(op, &src, &src, 1).restarts(&typed(&[2, 70], U8, "ab"));
            let primitive = builder.build(&Engine::of(device))?.into();
            let inputs = [
                (Arg::Src(0), &x.map(|x| x as f32)[..]),
                (Arg::Restarts, &flags),
            ];
            let got = Placement::plain(device).run(&primitive, &inputs)?;
            ensure!(got == expected.map(|x| x as f32), "{primitive:?}");
        }
    }
    Ok(())
}

/// The running sums of a block, in the order in which the primitive adds: four at a time.
fn add_block(mut sum: f32, block: &[f32], mut each: impl FnMut(f32)) -> f32 {
    for four in block.chunks(4) {
        let (before, mut own) = (sum, -0.0);
        for x in four {
            own += x;
            sum = before + own;
            each(sum);
        }
    }
    sum
}

/// Adding these one after another would be wrong by a percent.
fn a_long_cumsum_is_accurate_and_the_same_everywhere(device: &Device) -> Result<()> {
    let x = vec![0.1f32; (1 << 20) + 77];
    let mut levels = vec![x.clone()];
    while let Some(top) = levels.last().filter(|top| top.len() > 64) {
        levels.push(
            top.chunks(64)
                .map(|block| add_block(-0.0, block, drop))
                .collect(),
        );
    }
    let mut expected = Vec::new();
    for (block, own) in x.chunks(64).enumerate() {
        let before = (1..levels.len()).rev().fold(-0.0, |sum, level| {
            let end = block >> (6 * (level - 1));
            add_block(sum, &levels[level][end / 64 * 64..end], drop)
        });
        add_block(before, own, |sum| expected.push(sum));
    }
    let desc = desc(&[x.len()], "a");
    for engine in &engines(device)[1..] {
        let got = run_exactly(
            Scan::builder(ScanOp::Sum, &desc, &desc, 0).build(engine)?,
            &x,
        )?;
        ensure!(
            got == expected,
            "the order of additions differs on {engine}"
        );
        for (terms, got) in (1..).zip(got) {
            let exact = f64::from(terms) * f64::from(x[0]);
            let allowed = f64::from(terms.min(200)) * exact / f64::from(1 << 24);
            ensure!(
                (f64::from(got) - exact).abs() <= allowed,
                "{got} is not {exact}"
            );
        }
    }
    Ok(())
}

/// Each kernel is built and launched, and on Intel's GPUs needs no memory beside its registers.
fn every_kernel_builds(device: &Device) -> Result<()> {
    let (stream, engine) = (stream(device)?, Engine::of(device));
    let (floats, integers) = (desc(&[70], "a"), typed(&[70], I32, "a"));
    let sort = Argsort::builder(&floats, &integers, 0).build(&engine)?;
    let scans =
        [&floats, &integers].map(|desc| Scan::builder(ScanOp::Sum, desc, desc, 0).build(&engine));
    let segmented = Scan::builder(ScanOp::Sum, &floats, &floats, 0).restarts(&floats);
    segmented.build(&engine)?;
    let mut primitives = vec![Primitive::from(sort)];
    for scan in scans {
        primitives.push(scan?.into());
    }
    for primitive in primitives {
        let src = Memory::zeros(&stream, primitive.desc(Arg::Src(0)).context("src")?)?;
        let mut dst = Memory::zeros(&stream, primitive.dst_desc())?;
        primitive.execute(&stream, Args::new().src(&src).dst(&mut dst))?;
    }
    let is_intels_gpu = device.properties().device_type == DeviceType::Gpu
        && device.properties().name.starts_with("Intel");
    for (source, _, program) in engine.programs() {
        if is_intels_gpu && ["argsort_merge", "scan"].contains(&source) {
            for name in program.kernel_names() {
                let kernel = program.kernel(name)?;
                let used = [kernel.spill_memory(), kernel.private_memory()];
                ensure!(used == [Some(0); 2], "{name} spills and keeps {used:?}");
            }
        }
    }
    Ok(stream.synchronize()?)
}

fn mismatches_are_refused(device: &Device) -> Result<()> {
    let (engine, src) = (Engine::of(device), desc(&[2, 3], "ab"));
    let sort = |dst: MemoryDesc, axis| Argsort::builder(&src, &dst, axis).build(&engine);
    refused(sort(src.clone(), 1), "positions are s32")?;
    refused(sort(typed(&[2, 4], I32, "ab"), 1), "may only be shorter")?;
    refused(sort(typed(&[1, 3], I32, "ab"), 1), "may only be shorter")?;
    refused(sort(typed(&[2, 3], I32, "ab"), 2), "has no axis 2")?;
    let (long, packed) = (desc(&[1 << 31], "a"), typed(&[2, 4], DataType::U4, "ab"));
    refused(
        Scan::builder(ScanOp::Sum, &long, &long, 0).build(&engine),
        "at most",
    )?;
    refused(
        Scan::builder(ScanOp::Sum, &packed, &packed, 0).build(&engine),
        "4-bit",
    )?;
    let segmented = Scan::builder(ScanOp::Sum, &src, &src, 1).restarts(&desc(&[2, 2], "ab"));
    refused(segmented.build(&engine), "does not broadcast")
}
