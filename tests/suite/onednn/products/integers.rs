//! Integer products, where the conformance runner cannot follow: it holds values as `f32`.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::DataType::{F32, I8, I32, U8};
use xpu_onednn::{
    Args, Convolution, DataType, Engine, Matmul, Memory, MemoryDesc, Primitive, Stream,
};
use xpu_tests::{Case, Result, cases};

use crate::support::{desc, engines, refused, second_handle, stream, typed};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        sums_keep_every_bit_and_wrap.costly().builds_only(),
        a_new_size_builds_no_kernel,
        misfits_are_named,
    ]
}

fn upload(stream: &Stream, desc: &MemoryDesc, values: &[i32]) -> Result<Memory<'static>> {
    let (unsigned, signed): (Vec<_>, Vec<_>) = values.iter().map(|&x| (x as u8, x as i8)).unzip();
    Ok(match desc.data_type() {
        U8 => Memory::from_slice(stream, desc, &unsigned)?,
        I8 => Memory::from_slice(stream, desc, &signed)?,
        _ => Memory::from_slice(stream, desc, values)?,
    })
}

/// `[M, K]` times `[K, N]`, as a matmul and as a convolution whose window is one element.
fn sums_keep_every_bit_and_wrap(device: &Device) -> Result<()> {
    const M: usize = 3;
    const N: usize = 5;
    const K: usize = 301;
    let stream = stream(device)?;
    let mut rng = fastrand::Rng::with_seed(1);
    let a: Vec<i32> = (0..M * K).map(|_| rng.i32(250..256)).collect();
    let b: Vec<i32> = (0..K * N).map(|_| rng.i32(-128..-120)).collect();
    // The first take each term to its limit, and the sums past 2^24. The second make the sums wrap.
    let zero_points: [([DataType; 2], i32, [i32; N]); 2] = [
        ([I8, U8], -128, [255, 254, 0, 129, 255]),
        (
            [I32, I32],
            123_456_789,
            [i32::MIN, i32::MAX, -77_777, 0, 16_777_217],
        ),
    ];
    for ([a_type, b_type], a_zero, b_zeros) in zero_points {
        let term = |i: usize, k: usize| {
            (a[i / N * K + k].wrapping_sub(a_zero))
                .wrapping_mul(b[k * N + i % N].wrapping_sub(b_zeros[i % N]))
        };
        let sum = |i| (0..K).map(|k| term(i, k)).fold(0, i32::wrapping_add);
        let expected: Vec<i32> = (0..M * N).map(sum).collect();
        for (engine, is_matmul) in engines(device)
            .iter()
            .flat_map(|engine| [(engine, true), (engine, false)])
        {
            let layouts: [(&[usize], _); 5] = match is_matmul {
                true => [
                    (&[M, K], "ab"),
                    (&[K, N], "ab"),
                    (&[M, N], "ab"),
                    (&[1, 1], "ab"),
                    (&[1, N], "ab"),
                ],
                false => [
                    (&[1, K, M], "acb"),
                    (&[N, K, 1], "cba"),
                    (&[1, N, M], "acb"),
                    (&[1], "a"),
                    (&[N], "a"),
                ],
            };
            let types = [U8, I8, I32, a_type, b_type];
            let [src, weights, dst, src_zero, weights_zero] =
                std::array::from_fn(|i| typed(layouts[i].0, types[i], layouts[i].1));
            let primitive: Primitive = match is_matmul {
                true => Matmul::builder(&src, &weights, &dst)
                    .src_zero_points(&src_zero)
                    .weights_zero_points(&weights_zero)
                    .build(engine)?
                    .into(),
                false => Convolution::builder(&src, &weights, &dst)
                    .src_zero_points(&src_zero)
                    .weights_zero_points(&weights_zero)
                    .build(engine)?
                    .into(),
            };
            let is_general = engine.dispatch() == xpu_onednn::Dispatch::General;
            let name = if is_general { "ocl:ref" } else { "ocl:integer" };
            ensure!(primitive.implementation() == name, "{primitive:?}");

            let (src, weights) = (upload(&stream, &src, &a)?, upload(&stream, &weights, &b)?);
            let src_zero = upload(&stream, &src_zero, &[a_zero])?;
            let weights_zero = upload(&stream, &weights_zero, &b_zeros)?;
            let mut dst = Memory::zeros(&stream, &dst)?;
            let args = Args::new().src(&src).src_zero_points(&src_zero);
            let args = args.weights(&weights).weights_zero_points(&weights_zero);
            primitive.execute(&stream, args.dst(&mut dst))?;
            let sums = dst.to_vec::<i32>(&stream)?;
            ensure!(
                sums == expected || !xpu_tests::executes(),
                "{primitive:?} gave {sums:?}, not {expected:?}"
            );
        }
    }
    Ok(())
}

fn a_new_size_builds_no_kernel(device: &Device) -> Result<()> {
    let engine = Engine::of(&second_handle(device)?);
    for [m, n, k] in [[1, 1536, 384], [77, 384, 1536]] {
        let [src, weights, dst] = [([m, k], U8), ([k, n], I8), ([m, n], I32)]
            .map(|(dims, data_type)| typed(&dims, data_type, "ab"));
        let primitive = Primitive::from(Matmul::builder(&src, &weights, &dst).build(&engine)?);
        ensure!(
            primitive.launch_count() == 1 && engine.program_count() == 1,
            "{primitive:?}"
        );
    }
    Ok(())
}

fn misfits_are_named(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    let matrix = |dims: [usize; 2], data_type| typed(&dims, data_type, "ab");
    let matmul = |src, weights| {
        Matmul::builder(
            &matrix([2, 3], src),
            &matrix([3, 4], weights),
            &matrix([2, 4], I32),
        )
    };
    for (builder, words) in [
        (matmul(U8, F32), "unless src and weights are both u8 or s8"),
        (matmul(I32, I8), "unless src and weights are both u8 or s8"),
        (
            matmul(U8, I8).weights_scales(&desc(&[1, 4], "ab")),
            "with a post-op",
        ),
        (
            matmul(F32, F32).src_zero_points(&matrix([1, 1], U8)),
            "only an integer source",
        ),
        (
            matmul(U8, I8).src_zero_points(&matrix([1, 1], F32)),
            "must be u8, s8 or s32",
        ),
        (
            matmul(U8, I8).src_zero_points(&matrix([1, 3], U8)),
            "src_zero_points",
        ),
        (
            matmul(U8, I8).weights_zero_points(&matrix([3, 4], I8)),
            "weights_zero_points",
        ),
    ] {
        refused(builder.build(&engine), words)?;
    }
    let cube = |data_type| typed(&[2, 2, 1], data_type, "abc");
    let convolution = |src, weights| Convolution::builder(&cube(src), &cube(weights), &cube(I32));
    for (builder, words) in [
        (
            convolution(F32, I8),
            "unless src and weights are both u8 or s8",
        ),
        (
            convolution(F32, F32).weights_zero_points(&typed(&[1], U8, "a")),
            "only integer factors",
        ),
        (
            convolution(U8, I8).src_zero_points(&typed(&[2], U8, "a")),
            "src_zero_points",
        ),
        (
            convolution(U8, I8).weights_zero_points(&typed(&[3], I8, "a")),
            "weights_zero_points",
        ),
    ] {
        refused(builder.build(&engine), words)?;
    }
    Ok(())
}
