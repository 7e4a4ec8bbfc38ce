//! Softmax and the normalisations.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::hardware::{Architecture, Processor};
use xpu_onednn::{
    Arg, DataType, Dispatch, Engine, LayerNorm, MemoryDesc, Primitive, RmsNorm, Softmax,
};
use xpu_tests::{Case, Result, cases};

use crate::support::{
    Placement, check, desc, engines, indices, position, run, typed, values, widen,
};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        softmax_on_any_axis_and_layout,
        softmax_of_one_finite_value_is_one_hot,
        norms_on_any_layout,
        variance_survives_a_large_mean,
        sixteen_bit_storage.slow_to_simulate().costly(),
        only_a_row_that_fits_stays_in_registers
            .costly()
            .large()
            .builds_only(),
        long_rows.costly().large(),
        equal_rows_give_the_same_bits_wherever_they_start
            .costly()
            .large(),
        long_rows_that_climb_or_are_mostly_hidden.costly().large()
    ]
}

/// Applies `function` to each line along `axis`.
fn along(
    dims: &[usize],
    axis: usize,
    src: &[f32],
    function: impl Fn(&[f64]) -> Vec<f64>,
) -> Vec<f64> {
    let mut dst = vec![0.0; src.len()];
    let step: usize = dims[axis + 1..].iter().product();
    for index in indices(dims).filter(|index| index[axis] == 0) {
        let places = (position(dims, &index)..).step_by(step).take(dims[axis]);
        let line: Vec<f64> = places.clone().map(|place| src[place].into()).collect();
        places
            .zip(function(&line))
            .for_each(|(place, value)| dst[place] = value);
    }
    dst
}

fn log_softmax(line: &[f64]) -> Vec<f64> {
    let total: f64 = line.iter().map(|x| x.exp()).sum();
    line.iter().map(|x| x - total.ln()).collect()
}

fn normalised(line: &[f64], centred: bool) -> Vec<f64> {
    let count = line.len() as f64;
    let mean = if centred {
        line.iter().sum::<f64>() / count
    } else {
        0.0
    };
    let variance = line.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
    line.iter()
        .map(|x| (x - mean) / (variance + 1e-5).sqrt())
        .collect()
}

fn check_softmax(engine: &Engine, src: &MemoryDesc, dst: &MemoryDesc, axis: usize) -> Result<()> {
    let x = values(src, 1);
    let logs = along(src.dims(), axis, &x, log_softmax);
    let powers: Vec<_> = logs.iter().map(|log| log.exp()).collect();
    let softmax = Softmax::builder(src, dst, axis);
    check(softmax.build(engine)?, &[(Arg::Src(0), &x)], &powers, 3e-7)?;
    check(
        softmax.log().build(engine)?,
        &[(Arg::Src(0), &x)],
        &logs,
        1e-6,
    )
}

fn check_layer_norm(
    engine: &Engine,
    src: &MemoryDesc,
    dst: &MemoryDesc,
    factor: &MemoryDesc,
) -> Result<()> {
    let (x, scale, shift) = (values(src, 1), values(factor, 2), values(factor, 3));
    let expected = along(src.dims(), src.rank() - 1, &x, |line| {
        let terms = normalised(line, true).into_iter().zip(&scale).zip(&shift);
        terms
            .map(|((x, &scale), &shift)| x * f64::from(scale) + f64::from(shift))
            .collect()
    });
    let norm = LayerNorm::builder(src, dst)
        .scale(factor)
        .shift(factor)
        .build(engine)?;
    check(
        norm,
        &[
            (Arg::Src(0), &x),
            (Arg::Scale, &scale),
            (Arg::Shift, &shift),
        ],
        &expected,
        2e-6,
    )
}

fn softmax_on_any_axis_and_layout(device: &Device) -> Result<()> {
    let problems: [(&[usize], _, _, _); 8] = [
        (&[1], "a", "a", 0),
        (&[5, 64], "ab", "ab", 1),
        (&[3, 301], "ab", "ab", 1),
        (&[2, 1028], "ab", "ab", 1),
        (&[2, 19, 5], "abc", "acb", 1),
        (&[7, 2, 3], "cba", "abc", 0),
        (&[2, 16, 3], "aBc8b", "aBc8b", 2),
        (&[2, 19, 3], "aBc8b", "ABc2a4b", 1),
    ];
    for engine in engines(device) {
        for (dims, src, dst, axis) in problems {
            check_softmax(&engine, &desc(dims, src), &desc(dims, dst), axis)?;
        }
    }
    Ok(())
}

fn softmax_of_one_finite_value_is_one_hot(device: &Device) -> Result<()> {
    let rows = desc(&[4, 37], "ab");
    let mut x = vec![f32::NEG_INFINITY; 4 * 37];
    let mut expected = vec![0.0; 4 * 37];
    for (place, value) in [(0, 0.0), (37 + 36, 0.0), (74 + 17, 3e38)] {
        (x[place], expected[place]) = (value, 1.0);
    }
    // A NaN is not lost in the maximum.
    (x[111], x[120]) = (1.0, f32::NAN);
    expected[111..].fill(f64::NAN);
    for engine in engines(device) {
        check(
            Softmax::builder(&rows, &rows, 1).build(&engine)?,
            &[(Arg::Src(0), &x)],
            &expected,
            0.0,
        )?;
    }
    Ok(())
}

fn norms_on_any_layout(device: &Device) -> Result<()> {
    let problems: [(&[usize], _, _); 5] = [
        (&[15, 3], "ab", "ab"),
        (&[3, 2, 384], "bac", "abc"),
        (&[2, 1027], "ab", "ab"),
        (&[4, 20], "ba", "ab"),
        (&[3, 20], "aB8b", "Ab2a"),
    ];
    for engine in engines(device) {
        for (dims, src, dst) in problems {
            let (src, dst, last) = (desc(dims, src), desc(dims, dst), dims.len() - 1);
            let factor = MemoryDesc::strided([dims[last]], DataType::F32, [1 + dims[last] % 2])?;
            check_layer_norm(&engine, &src, &dst, &factor)?;
            let x = values(&src, 4);
            let expected = along(dims, last, &x, |line| normalised(line, false));
            check(
                RmsNorm::builder(&src, &dst).build(&engine)?,
                &[(Arg::Src(0), &x)],
                &expected,
                1e-6,
            )?;
        }
    }
    Ok(())
}

fn variance_survives_a_large_mean(device: &Device) -> Result<()> {
    let rows = desc(&[2, 301], "ab");
    let mut x: Vec<_> = values(&rows, 5).iter().map(|x| x + 100_000.0).collect();
    x[301..].fill(12_345.678);
    let expected = along(rows.dims(), 1, &x, |line| normalised(line, true));
    for engine in engines(device) {
        check(
            LayerNorm::builder(&rows, &rows).build(&engine)?,
            &[(Arg::Src(0), &x)],
            &expected,
            1e-5,
        )?;
    }
    Ok(())
}

fn sixteen_bit_storage(device: &Device) -> Result<()> {
    let engines = &engines(device)[1..];
    let shapes = [[3, 64], [3, 37], [2, 44], [2, 1032], [2, 1501]];
    for (engine, dims) in engines
        .iter()
        .flat_map(|own| shapes.map(|dims| (own, dims)))
    {
        let (half, brain) = (
            typed(&dims, DataType::F16, "ab"),
            typed(&dims, DataType::Bf16, "ab"),
        );
        check_softmax(engine, &half, &brain, 1)?;
        for factors in [DataType::Bf16, DataType::F32] {
            check_layer_norm(engine, &brain, &half, &typed(&dims[1..], factors, "a"))?;
        }
    }
    Ok(())
}

fn only_a_row_that_fits_stays_in_registers(device: &Device) -> Result<()> {
    let gpu = Engine::of(device).with_dispatch(Dispatch::Gpu);
    let thread = Architecture::of(device.properties(), Processor::Gpu).xe_thread;
    let longest = match thread.map(|thread| thread.lanes) {
        Some(8) => 4096,
        Some(_) => 8192,
        None => 16_384,
    };
    for (length, name) in [(longest, "ocl:registers"), (longest + 1, "ocl:streaming")] {
        let rows = desc(&[2, length], "ab");
        let chosen = Softmax::builder(&rows, &rows, 1)
            .build(&gpu)?
            .implementation();
        ensure!(chosen == name, "a row of {length} went to {chosen}");
    }
    Ok(())
}

fn long_rows(device: &Device) -> Result<()> {
    for length in [4096, 9001, 20_000, 28_672, 50_257] {
        let rows = desc(&[2, length], "ab");
        for engine in engines(device) {
            check_softmax(&engine, &rows, &rows, 1)?;
            if length != 9001 {
                check_layer_norm(&engine, &rows, &rows, &desc(&[length], "a"))?;
            }
        }
    }
    Ok(())
}

/// A GPU measures these in one pass, and cuts them into pieces if they are few.
fn long_rows_that_climb_or_are_mostly_hidden(device: &Device) -> Result<()> {
    let gpu = Engine::of(device).with_dispatch(Dispatch::Gpu);
    let rows: [fn(usize) -> f32; 4] = [
        |at| (at / 64) as f32 / 16.0,
        |at| {
            if at % 30_011 == 30_000 {
                1.5
            } else {
                f32::NEG_INFINITY
            }
        },
        |at| if at == 20_000 { f32::NAN } else { 0.0 },
        |_| f32::NEG_INFINITY,
    ];
    let cores = Architecture::of(device.properties(), Processor::Gpu).cores;
    let many = cores / 2 + 1;
    let types = [DataType::F32, DataType::F16];
    for (count, length) in [(1, 40_001), (1, 65_536), (many, 53_256)] {
        for &data_type in &types[..if count == 1 { 2 } else { 1 }] {
            let desc = typed(&[count, length], data_type, "ab");
            let builder = Softmax::builder(&desc, &desc, 1);
            let softmax = Primitive::from(builder.build(&gpu)?);
            let log = builder.log().build(&gpu)?;
            let launches = if 2 * count <= cores { 2 } else { 1 };
            ensure!(softmax.launch_count() == launches, "{softmax:?}");
            for row in &rows[..if count == 1 { rows.len() } else { 1 }] {
                let x: Vec<f32> = (0..count * length).map(|at| row(at % length)).collect();
                let logs = along(desc.dims(), 1, &x, log_softmax);
                check(log.clone(), &[(Arg::Src(0), &x)], &logs, 1e-6)?;
                if count == 1 {
                    let powers: Vec<_> = logs.iter().map(|log| log.exp()).collect();
                    check(softmax.clone(), &[(Arg::Src(0), &x)], &powers, 3e-7)?;
                }
            }
        }
    }
    Ok(())
}

fn equal_rows_give_the_same_bits_wherever_they_start(device: &Device) -> Result<()> {
    let gpu = Engine::of(device).with_dispatch(Dispatch::Gpu);
    let problems = [
        (1001, DataType::F32),
        (25_001, DataType::F32),
        (25_003, DataType::Bf16),
    ];
    for (length, data_type) in problems {
        let rows = typed(&[8, length], data_type, "ab");
        let row = values(&desc(&[length], "a"), 1);
        let (x, logs) = (row.repeat(8), log_softmax(&widen(&row)).repeat(8));
        let softmax = Primitive::from(Softmax::builder(&rows, &rows, 1).log().build(&gpu)?);
        let inputs = [(Arg::Src(0), &x[..])];
        check(softmax.clone(), &inputs, &logs, 1e-6)?;
        let aligned = run(&softmax, &inputs)?;
        ensure!(aligned.chunks(length).all(|own| own == &aligned[..length]));
        let placement = Placement {
            first_element: 1,
            ..Placement::plain(device)
        };
        ensure!(placement.run(&softmax, &inputs)? == aligned, "{softmax:?}");
    }
    Ok(())
}
