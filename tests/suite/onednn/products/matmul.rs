use anyhow::ensure;
use xpu_core::{Device, MemoryKind};
use xpu_onednn::DataType::{Bf16, F16, F32, I8};
use xpu_onednn::{Arg, DataType, Dispatch, Engine, Matmul, MemoryDesc, Primitive};
use xpu_tests::{Case, Result, cases};

use super::chain::{check_product, post_ops};
use super::cost::Cost;
use super::instructions::for_half_types;
use crate::support::{Placement, desc, engines, position, refused, typed, values};

pub(super) fn cases() -> Vec<Case> {
    cases![
        every_family_applies_bias_and_post_ops.costly(),
        transposes_and_half_types.costly().many_builds().large(),
        batches_broadcast_and_join_the_rows.many_builds(),
        any_layouts_and_mixed_types.many_builds().large(),
        few_rows_or_columns.costly().many_builds(),
        a_long_k_is_split.many_builds().large(),
        a_cpu_packs_as_many_columns_as_k_leaves_room_for
            .costly()
            .large(),
        large_tiles_and_their_edges.costly().many_builds().large(),
        without_k_the_result_is_the_bias,
        a_view_at_element_one_gives_the_same.costly().many_builds(),
        a_new_length_builds_no_program.large(),
        mismatches_are_named,
        more_than_2_to_the_29_rows_get_the_general_kernel,
    ]
}

fn more_than_2_to_the_29_rows_get_the_general_kernel(device: &Device) -> Result<()> {
    let rows = 500_000_000_000_000_000;
    let [src, weights, dst] = [[rows, 8], [8, 1], [rows, 1]].map(|dims| typed(&dims, F16, "ab"));
    for engine in engines(device) {
        let matmul = Matmul::builder(&src, &weights, &dst).build(&engine)?;
        ensure!(matmul.implementation() == "ocl:ref", "{matmul:?}");
    }
    Ok(())
}

/// Checks the product of the first two descriptors, and returns the implementation's name.
pub(super) fn check_matmul(
    engine: &Engine,
    descs: [&MemoryDesc; 3],
    bias_and_operand: Option<[&MemoryDesc; 2]>,
) -> Result<&'static str> {
    check_matmul_with_tiling(engine, descs, bias_and_operand, None)
}

pub(super) fn check_matmul_with_tiling(
    engine: &Engine,
    [src, weights, dst]: [&MemoryDesc; 3],
    bias_and_operand: Option<[&MemoryDesc; 2]>,
    tiling: Option<&str>,
) -> Result<&'static str> {
    let mut builder =
        Matmul::builder(src, weights, dst).post_ops(post_ops(bias_and_operand.map(|it| it[1])));
    if let Some(tiling) = tiling {
        builder = builder.force_tiling(tiling);
    }
    let matmul = bias_and_operand
        .into_iter()
        .fold(builder, |builder, [bias, _]| builder.bias(bias))
        .build(engine)?;
    let name = matmul.implementation();
    check_product(
        matmul.into(),
        bias_and_operand.map_or(&[], |it| it[0].dims()),
        |a, b, at| dot_product([(src, a), (weights, b)], at),
    )?;
    Ok(name)
}

/// The result at index `at`, from each factor's descriptor and row-major values.
pub(super) fn dot_product(
    [(src, a), (weights, b)]: [(&MemoryDesc, &[f32]); 2],
    at: &[usize],
) -> f64 {
    let row = src.rank() - 2;
    let ([m, k], n) = (
        [src.dims()[row], src.dims()[row + 1]],
        weights.dims()[row + 1],
    );
    let a_row = (position(&src.dims()[..row], at) * m + at[row]) * k;
    let b_column = position(&weights.dims()[..row], at) * k * n + at[row + 1];
    (0..k)
        .map(|i| f64::from(a[a_row + i] * b[b_column + i * n]))
        .sum()
}

fn plain(engine: &Engine, [m, n, k]: [usize; 3]) -> Result<&'static str> {
    check_matmul(
        engine,
        [
            &desc(&[m, k], "ab"),
            &desc(&[k, n], "ab"),
            &desc(&[m, n], "ab"),
        ],
        None,
    )
}

fn fast_engines(device: &Device) -> Vec<Engine> {
    engines(device)[1..].to_vec()
}

fn every_family_applies_bias_and_post_ops(device: &Device) -> Result<()> {
    let (src, weights, dst) = (
        desc(&[35, 19], "ab"),
        desc(&[19, 37], "ab"),
        desc(&[35, 37], "ab"),
    );
    for (engine, expected) in
        engines(device)
            .iter()
            .zip(["ocl:ref", "ocl:gemm:fma", "ocl:gemm:fma"])
    {
        let name = check_matmul(
            engine,
            [&src, &weights, &dst],
            Some([&desc(&[1, 37], "ab"), &desc(&[35, 1], "ab")]),
        )?;
        ensure!(name == expected, "{name} ran, not {expected}");
    }
    Ok(())
}

fn transposes_and_half_types(device: &Device) -> Result<()> {
    for engine in fast_engines(device) {
        for (data_type, [a, b, c]) in [(Bf16, ["ab", "ba", "ab"]), (F16, ["ba", "ab", "ba"])] {
            let [a, b, c] = [([72, 136], a), ([136, 40], b), ([72, 40], c)]
                .map(|(dims, tag)| typed(&dims, data_type, tag));
            let name = check_matmul(&engine, [&a, &b, &c], None)?;
            ensure!(name == for_half_types(&engine).gemm, "{name} ran");
        }
    }
    Ok(())
}

fn batches_broadcast_and_join_the_rows(device: &Device) -> Result<()> {
    for engine in engines(device) {
        for [a, b] in [[[2, 1], [1, 3]], [[2, 3], [1, 1]], [[2, 3], [2, 1]]] {
            // Heads that were permuted out of the rows.
            let dst = desc(&[2, 3, 9, 12], if b == [1, 1] { "abcd" } else { "acbd" });
            check_matmul(
                &engine,
                [
                    &desc(&[a[0], a[1], 9, 16], "abcd"),
                    &desc(&[b[0], b[1], 16, 12], "abcd"),
                    &dst,
                ],
                None,
            )?;
        }
    }
    Ok(())
}

fn any_layouts_and_mixed_types(device: &Device) -> Result<()> {
    let src = MemoryDesc::strided([2, 3, 9, 11], Bf16, [1300, 400, 40, 3])?;
    let (weights, dst) = (
        desc(&[2, 3, 11, 13], "abCD4c8d"),
        desc(&[2, 3, 9, 13], "aBdc2b"),
    );
    let (bias, operand) = (desc(&[2, 1, 9, 13], "abdc"), desc(&[1, 3, 1, 13], "abcD4d"));
    for engine in engines(device) {
        check_matmul(&engine, [&src, &weights, &dst], Some([&bias, &operand]))?;
    }
    Ok(())
}

fn few_rows_or_columns(device: &Device) -> Result<()> {
    for engine in fast_engines(device) {
        ensure!(plain(&engine, [1, 72, 40])? == "ocl:gemv");
        // On a GPU these are two tiles of rows.
        ensure!(plain(&engine, [7, 72, 40])? == "ocl:gemv");
        let (src, weights, dst) = (
            desc(&[21, 43], "ab"),
            desc(&[43, 3], "ab"),
            desc(&[21, 3], "ab"),
        );
        let name = check_matmul(
            &engine,
            [&src, &weights, &dst],
            Some([&desc(&[1, 3], "ab"), &dst]),
        )?;
        ensure!(name == "ocl:gemv");
    }
    Ok(())
}

/// Up to 2,304, the longer k is, the fewer columns are packed at once. A longer one gets the shared main loop.
fn a_cpu_packs_as_many_columns_as_k_leaves_room_for(device: &Device) -> Result<()> {
    let engine = Engine::of(device).with_dispatch(Dispatch::Cpu);
    for k in [700, 2304, 2312] {
        plain(&engine, [13, 264, k])?;
    }
    Ok(())
}

fn a_long_k_is_split(device: &Device) -> Result<()> {
    let engine = Engine::of(device).with_dispatch(Dispatch::Gpu);
    for m in [1, 9] {
        let (src, weights, dst) = (
            desc(&[m, 4000], "ab"),
            desc(&[4000, 12], "ab"),
            desc(&[m, 12], "ab"),
        );
        check_matmul(
            &engine,
            [&src, &weights, &dst],
            Some([&desc(&[1, 12], "ab"), &dst]),
        )?;
    }
    Ok(())
}

fn large_tiles_and_their_edges(device: &Device) -> Result<()> {
    for engine in fast_engines(device) {
        plain(&engine, [250, 376, 136])?;
    }
    Ok(())
}

fn without_k_the_result_is_the_bias(device: &Device) -> Result<()> {
    let (src, weights, dst) = (
        desc(&[70, 0], "ab"),
        desc(&[0, 40], "ab"),
        desc(&[70, 40], "ab"),
    );
    let engine = Engine::of(device);
    let matmul = Matmul::builder(&src, &weights, &dst)
        .bias(&desc(&[1, 40], "ab"))
        .build(&engine)?;
    check_product(matmul.into(), &[1, 40], |_, _, _| 0.0)?;
    plain(&engine, [70, 40, 0])?;
    plain(&engine, [0, 40, 8]).map(drop)
}

fn a_view_at_element_one_gives_the_same(device: &Device) -> Result<()> {
    at_element_one(device, F32, "ab")?;
    at_element_one(device, Bf16, "ba")
}

fn at_element_one(device: &Device, data_type: DataType, weights_tag: &str) -> Result<()> {
    let (src, weights, dst) = (
        typed(&[16, 16], data_type, "ab"),
        typed(&[16, 24], data_type, weights_tag),
        typed(&[16, 24], data_type, "ab"),
    );
    let (a, b) = (values(&src, 1), values(&weights, 2));
    let inputs = [(Arg::Src(0), &a[..]), (Arg::Weights, &b)];
    for engine in fast_engines(device) {
        let matmul: Primitive = Matmul::builder(&src, &weights, &dst).build(&engine)?.into();
        let aligned = Placement::plain(device).run(&matmul, &inputs)?;
        for &kind in device
            .memory_kinds()
            .iter()
            .filter(|&&kind| kind != MemoryKind::Host)
        {
            let moved = Placement {
                kind,
                first_element: 1,
                in_place: false,
            }
            .run(&matmul, &inputs)?;
            ensure!(
                moved == aligned,
                "{kind:?} memory gives another result at element 1"
            );
        }
    }
    Ok(())
}

fn a_new_length_builds_no_program(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    // No other test has this destination type, so these programs are this test's own.
    let ours = || {
        engine
            .programs()
            .iter()
            .filter(|(_, settings, _)| settings.contains("DST_TYPE 4\n"))
            .count()
    };
    let build = |m| {
        Matmul::builder(
            &desc(&[m, 32], "ab"),
            &desc(&[32, 32], "ab"),
            &typed(&[m, 32], I8, "ab"),
        )
        .build(&engine)
    };
    build(17)?;
    let before = ours();
    (18..32).try_for_each(|m| build(m).map(drop))?;
    ensure!(
        before > 0 && ours() == before,
        "{before} programs became {}",
        ours()
    );
    Ok(())
}

fn mismatches_are_named(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    let builder = |a: &[usize], b: &[usize], c: &[usize]| {
        Matmul::builder(&desc(a, "abx"), &desc(b, "abx"), &desc(c, "abx"))
    };
    refused(
        builder(&[2, 3], &[4, 5], &[2, 5]).build(&engine),
        "3 columns",
    )?;
    refused(
        builder(&[2, 3], &[3, 5], &[2, 4]).build(&engine),
        "the product is [2, 5]",
    )?;
    refused(
        builder(&[1, 2, 3], &[3, 5], &[2, 5]).build(&engine),
        "same rank",
    )?;
    refused(
        builder(&[2, 2, 3], &[3, 3, 5], &[3, 2, 5]).build(&engine),
        "batch axis 0",
    )?;
    refused(
        builder(&[2, 3], &[3, 5], &[2, 5])
            .bias(&desc(&[1, 2], "ab"))
            .build(&engine),
        "bias",
    )?;
    let square = |data_type| typed(&[2, 2], data_type, "ab");
    refused(
        Matmul::builder(&square(I8), &square(F32), &square(F32)).build(&engine),
        "must be f32, f16 or bf16",
    )
}
