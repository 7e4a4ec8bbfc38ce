use anyhow::ensure;
use half::{bf16, f16};
use xpu_core::Device;
use xpu_onednn::{Arg, Args, DataType, Dispatch, Element, Engine, Memory, Reorder};
use xpu_tests::{Case, Result, cases};

use crate::support::{check, desc, engines, refused, stream, typed, values, widen};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        between_layouts,
        transposes_whole_and_partial_tiles,
        rounds_and_saturates,
        a_copy_keeps_every_bit,
        scales_per_channel,
        packs_and_unpacks_four_bits,
    ]
}

fn between_layouts(device: &Device) -> Result<()> {
    let tags = ["nchw", "nhwc", "nChw8c", "nChw16c", "ABcd4b2a2b", "dCba3c"];
    for engine in engines(device) {
        for dims in [[2, 16, 3, 2], [3, 5, 2, 2]] {
            for (from, to) in tags.iter().zip(tags.iter().cycle().skip(1)) {
                let (src, dst) = (desc(&dims, from), desc(&dims, to));
                let x = values(&src, 1);
                check(
                    Reorder::builder(&src, &dst).build(&engine)?,
                    &[(Arg::Src(0), &x)],
                    &widen(&x),
                    0.0,
                )?;
            }
        }
    }
    Ok(())
}

fn transposes_whole_and_partial_tiles(device: &Device) -> Result<()> {
    for engine in &engines(device)[1..] {
        for dims in [[1, 68, 72], [2, 33, 67]] {
            let (src, dst) = (desc(&dims, "abc"), desc(&dims, "acb"));
            let x: Vec<f32> = (0..src.element_count()).map(|index| index as f32).collect();
            let reorder = Reorder::builder(&src, &dst).build(engine)?;
            ensure!(reorder.implementation() == "ocl:transpose", "{reorder:?}");
            check(reorder, &[(Arg::Src(0), &x)], &widen(&x), 0.0)?;
        }
    }
    Ok(())
}

fn convert<From: Element, To: Element>(
    engine: &Engine,
    device: &Device,
    data: &[From],
) -> Result<Vec<To>> {
    let stream = stream(device)?;
    let src = Memory::from_slice(&stream, &typed(&[data.len()], From::DATA_TYPE, "a"), data)?;
    let mut dst = Memory::zeros(&stream, &typed(&[data.len()], To::DATA_TYPE, "a"))?;
    let reorder = Reorder::builder(src.desc(), dst.desc()).build(engine)?;
    reorder.execute(&stream, Args::new().src(&src).dst(&mut dst))?;
    Ok(dst.to_vec(&stream)?)
}

fn rounds_and_saturates(device: &Device) -> Result<()> {
    // Ties of each type, and a NaN that rounding alone would turn into a zero. Twice, so that they
    // pass through both whole vectors and the tail.
    let ties = [
        0.5,
        1.5,
        -2.5,
        1.003_906_3,
        1.011_718_8,
        1.000_488_3,
        1.001_464_8,
    ];
    let ends = [
        127.5,
        -300.0,
        65_520.0,
        3e9,
        f32::MAX,
        f32::NEG_INFINITY,
        f32::from_bits(0x7fff_ffff),
    ];
    let x = [ties, ends, ties, ends].concat();
    let rounded = || x.iter().map(|x| x.round_ties_even());
    let same = |a: f32, b: f32| a == b || (a.is_nan() && b.is_nan());
    for engine in
        [Dispatch::General, Dispatch::Auto].map(|mode| Engine::of(device).with_dispatch(mode))
    {
        ensure!(
            convert::<_, i8>(&engine, device, &x)?
                .into_iter()
                .eq(rounded().map(|x| x as i8))
        );
        ensure!(
            convert::<_, u8>(&engine, device, &x)?
                .into_iter()
                .eq(rounded().map(|x| x as u8))
        );
        ensure!(
            convert::<_, i32>(&engine, device, &x)?
                .into_iter()
                .eq(rounded().map(|x| x as i32))
        );
        let halves = convert::<_, f16>(&engine, device, &x)?;
        ensure!(
            halves
                .iter()
                .zip(&x)
                .all(|(h, &x)| same(h.to_f32(), f16::from_f32(x).into())),
            "{halves:?}"
        );
        let brains = convert::<_, bf16>(&engine, device, &x)?;
        ensure!(
            brains
                .iter()
                .zip(&x)
                .all(|(b, &x)| same(b.to_f32(), bf16::from_f32(x).into())),
            "{brains:?}"
        );
    }
    let general = Engine::of(device).with_dispatch(Dispatch::General);
    ensure!(convert::<i8, u8>(&general, device, &[-128, 127])? == [0, 127]);
    ensure!(convert::<u8, i8>(&general, device, &[255, 7])? == [127, 7]);
    ensure!(convert::<i32, f32>(&general, device, &[i32::MIN, 5])? == [i32::MIN as f32, 5.0]);
    Ok(())
}

fn a_copy_keeps_every_bit(device: &Device) -> Result<()> {
    let integers = [i32::MAX, i32::MIN + 1, 16_777_217, 1, -1, 0x7f80_0001].repeat(3);
    let halves = [0x7c01, 0xffff, 0x0001, 0x8000]
        .repeat(5)
        .into_iter()
        .map(f16::from_bits)
        .collect::<Vec<_>>();
    for engine in
        [Dispatch::General, Dispatch::Auto].map(|mode| Engine::of(device).with_dispatch(mode))
    {
        ensure!(convert::<_, i32>(&engine, device, &integers)? == integers);
        let copied = convert::<_, f16>(&engine, device, &halves)?;
        ensure!(bytemuck::cast_slice::<_, u16>(&copied) == bytemuck::cast_slice::<_, u16>(&halves));
    }
    Ok(())
}

fn scales_per_channel(device: &Device) -> Result<()> {
    let (src, dst) = (desc(&[2, 2], "ab"), typed(&[2, 2], DataType::I8, "ba"));
    let (per_row, single) = (desc(&[2, 1], "ab"), desc(&[1, 1], "ab"));
    let x = (Arg::Src(0), &[1.0, -2.0, 3.0, 40.0][..]);
    let (up, down) = (
        (Arg::SrcScales, &[2.0, 10.0][..]),
        (Arg::DstScales, &[0.5][..]),
    );
    let engine = Engine::of(device).with_dispatch(Dispatch::General);
    let reorder = Reorder::builder(&src, &dst);
    check(
        reorder.clone().dst_scales(&single).build(&engine)?,
        &[x, down],
        &[2.0, -4.0, 6.0, 80.0],
        0.0,
    )?;
    let reorder = reorder.src_scales(&per_row);
    check(
        reorder.build(&engine)?,
        &[x, up],
        &[2.0, -4.0, 30.0, 127.0],
        0.0,
    )?;
    let both = reorder.dst_scales(&single).build(&Engine::of(device))?;
    check(both, &[x, up, down], &[4.0, -8.0, 60.0, 127.0], 0.0)
}

fn packs_and_unpacks_four_bits(device: &Device) -> Result<()> {
    let stream = stream(device)?;
    let floats = desc(&[2, 3], "ab");
    let values = [-9.0f32, -1.5, 2.5, 7.6, f32::NAN, 16.0];
    let src = Memory::from_slice(&stream, &floats, &values)?;
    for (data_type, bytes, codes) in [
        (
            DataType::I4,
            [0x78u8, 0x0e, 0x72],
            [-8.0f32, -2.0, 2.0, 7.0, 0.0, 7.0],
        ),
        (
            DataType::U4,
            [0x80, 0x00, 0xf2],
            [0.0, 0.0, 2.0, 8.0, 0.0, 15.0],
        ),
    ] {
        let columns = typed(&[2, 3], data_type, "ba");
        let mut packed = Memory::zeros(&stream, &columns)?;
        let pack = Reorder::builder(&floats, &columns).build(stream.engine())?;
        pack.execute(&stream, Args::new().src(&src).dst(&mut packed))?;
        assert_eq!(packed.to_vec::<u8>(&stream)?, bytes);

        let mut unpacked = Memory::zeros(&stream, &floats)?;
        let unpack = Reorder::builder(&columns, &floats).build(stream.engine())?;
        unpack.execute(&stream, Args::new().src(&packed).dst(&mut unpacked))?;
        assert_eq!(unpacked.to_vec::<f32>(&stream)?, codes);

        // Two rows of three would share a byte.
        let rows = Reorder::builder(&floats, &typed(&[2, 3], data_type, "ab"));
        refused(rows.build(stream.engine()), "whole bytes")?;
    }
    Ok(())
}
