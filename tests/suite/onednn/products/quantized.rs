//! Matmul on quantised weights. The data is so coarse that no weight or sum is rounded, so every
//! result must be exact.

use anyhow::{Context, ensure};
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32, I4, I8, I32, U4, U8};
use xpu_onednn::{
    Arg, Args, DataType, Dispatch, Eltwise, EltwiseOp, Engine, Matmul, MatmulBuilder, Memory,
    MemoryDesc,
};
use xpu_tests::{Case, Result, cases};

use super::chain::{check_product_of, post_ops};
use super::cost::Cost;
use super::instructions::for_half_types;
use super::matmul::dot_product;
use crate::support::{desc, engines, indices, position, refused, stream, typed};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        every_family_applies_bias_and_post_ops.costly(),
        every_format.costly().many_builds().large(),
        batches_and_repeated_scales.costly().many_builds(),
        other_layouts_and_groups.slow_to_simulate().many_builds(),
        a_part_of_the_weights,
        no_float_matrix_is_made.large(),
        any_becomes_the_fast_layout,
        mismatches_are_named,
    ]
}

/// The types of the codes, the scales and any zero points, and the group.
#[derive(Clone, Copy, Debug)]
pub(super) struct Format(pub DataType, pub DataType, pub Option<DataType>, pub usize);

/// As GGUF's types of these names are stored.
pub(super) const Q4_0: Format = Format(I4, F16, None, 32);
pub(super) const Q4_1: Format = Format(U4, F16, Some(F32), 32);
pub(super) const Q6_K: Format = Format(I8, F32, None, 16);

#[derive(Clone)]
pub(super) struct Layer {
    pub src: MemoryDesc,
    pub codes: MemoryDesc,
    pub scales: MemoryDesc,
    pub zero_points: Option<MemoryDesc>,
    pub dst: MemoryDesc,
    pub post_ops: bool,
}

impl Layer {
    /// In the fast layout, with an `f32` result.
    pub(super) fn new([m, n, k]: [usize; 3], src: DataType, format: Format) -> Self {
        let Format(codes, scales, zero_points, group) = format;
        let grouped = |data_type| typed(&[k / group, n], data_type, "ba");
        Self {
            src: typed(&[m, k], src, "ab"),
            codes: typed(&[k, n], codes, "ba"),
            scales: grouped(scales),
            zero_points: zero_points.map(grouped),
            dst: desc(&[m, n], "ab"),
            post_ops: false,
        }
    }

    pub(super) fn builder(&self) -> MatmulBuilder {
        let builder = Matmul::builder(&self.src, &self.codes, &self.dst);
        let builder = builder.weights_scales(&self.scales);
        (self.zero_points.iter()).fold(builder, MatmulBuilder::weights_zero_points)
    }

    /// Checks the product, and returns the implementation's name.
    pub(super) fn check(&self, engine: &Engine, tiling: Option<&str>) -> Result<&'static str> {
        let mut builder = tiling
            .into_iter()
            .fold(self.builder(), |b, name| b.force_tiling(name));
        let bias = desc(&[1, self.dst.dims()[1]], "ab");
        if self.post_ops {
            let operand = desc(&[self.dst.dims()[0], 1], "ab");
            builder = builder.bias(&bias).post_ops(post_ops(Some(&operand)));
        }
        let matmul = builder.build(engine)?;
        let name = matmul.implementation();

        let mut random = fastrand::Rng::with_seed(6);
        let mut draw = |desc: &MemoryDesc, choices: &[f32]| -> Vec<f32> {
            let choose = |_| choices[random.usize(..choices.len())];
            (0..desc.element_count()).map(choose).collect()
        };
        let codes = draw(&self.codes, &every_value(self.codes.data_type()));
        let scales = draw(&self.scales, &[0.25, 0.5, 1.0, -0.25, -1.0]);
        let zero_points = self.zero_points.as_ref().map(|desc| {
            // An 8-bit code minus a fraction would need more bits than bf16 has.
            let takes_fractions = self.codes.data_type().size_in_bits() == 4;
            let choices: &[f32] = match desc.data_type() {
                F32 | F16 | Bf16 if takes_fractions => &[-2.5, 0.0, 7.5, 9.0],
                U4 | U8 => &[0.0, 3.0, 8.0, 15.0],
                _ => &[-1.0, 0.0, 2.0, 7.0],
            };
            (desc, draw(desc, choices))
        });
        let weight = |(index, code): (Vec<usize>, &f32)| {
            let of = |desc, values: &[f32]| values[self.group_of(desc, &index)];
            let zero_point = (zero_points.as_ref()).map_or(0.0, |(desc, values)| of(desc, values));
            of(&self.scales, &scales) * (code - zero_point)
        };
        let weights: Vec<_> = indices(self.codes.dims()).zip(&codes).map(weight).collect();

        let mut stored = vec![(Arg::Weights, &codes[..]), (Arg::WeightsScales, &scales)];
        stored
            .extend((zero_points.iter()).map(|(_, values)| (Arg::WeightsZeroPoints, &values[..])));
        check_product_of(matmul.into(), &stored, bias.dims(), |src, at| {
            dot_product([(&self.src, src), (&self.codes, &weights)], at)
        })?;
        Ok(name)
    }

    /// The position in `grouped` that serves the weight at `index`.
    fn group_of(&self, grouped: &MemoryDesc, index: &[usize]) -> usize {
        let (mut index, k_axis) = (index.to_vec(), index.len() - 2);
        index[k_axis] /= self.codes.dims()[k_axis] / grouped.dims()[k_axis];
        position(grouped.dims(), &index)
    }

    fn runs_as(&self, engine: &Engine, expected: &str) -> Result<()> {
        let name = self.check(engine, None)?;
        ensure!(name == expected, "{name} ran, not {expected}");
        Ok(())
    }
}

fn every_value(codes: DataType) -> Vec<f32> {
    let count = 1i16 << codes.size_in_bits();
    let lowest = if matches!(codes, I4 | I8) {
        -count / 2
    } else {
        0
    };
    (lowest..lowest + count).map(f32::from).collect()
}

fn every_family_applies_bias_and_post_ops(device: &Device) -> Result<()> {
    let layer = |m| Layer {
        post_ops: true,
        ..Layer::new([m, 19, 96], F32, Q4_1)
    };
    let [general, fast @ ..] = &engines(device);
    layer(3).runs_as(general, "ocl:ref")?;
    for engine in fast {
        layer(3).runs_as(engine, "ocl:gemv")?;
        layer(35).runs_as(engine, "ocl:gemm:fma")?;
    }
    Ok(())
}

/// Tiled kernels share their dequantising with those for few rows, so only some formats get both.
fn every_format(device: &Device) -> Result<()> {
    let [general, fast @ ..] = &engines(device);
    for (src, format, rows) in [
        (Bf16, Q4_0, &[1, 70][..]),
        (F16, Q6_K, &[1, 70]),
        (F16, Format(U4, F32, Some(U4), 16), &[1, 70]),
        (Bf16, Format(I4, Bf16, Some(I4), 48), &[1]),
        (Bf16, Format(U8, F16, Some(I32), 64), &[1]),
        (F16, Format(I8, F16, Some(I8), 192), &[1]),
    ] {
        let check = || {
            Layer::new([2, 5, 576], src, format).runs_as(general, "ocl:ref")?;
            for (engine, &m) in fast.iter().flat_map(|it| std::iter::repeat(it).zip(rows)) {
                let name = Layer::new([m, 37, 576], src, format).check(engine, None)?;
                let is_expected =
                    name == for_half_types(engine).gemm || m == 1 && name == "ocl:gemv";
                ensure!(is_expected, "{name} ran for {m} rows");
            }
            Ok(())
        };
        check().with_context(|| format!("{src} times {format:?}"))?;
    }
    Ok(())
}

fn batches_and_repeated_scales(device: &Device) -> Result<()> {
    let Format(codes, scales, ..) = Q4_1;
    // The dimensions of the weights, the scales and the zero points.
    for [weights, scale_dims, zero_point_dims] in [
        [[3, 64, 10], [3, 2, 10], [3, 2, 10]],
        [[3, 64, 10], [1, 2, 10], [3, 1, 1]],
        [[3, 64, 10], [3, 1, 10], [1, 2, 1]],
        // The batches share their weights, and so become rows.
        [[1, 64, 10], [1, 1, 1], [1, 1, 10]],
    ] {
        for m in [2, 34] {
            let layer = Layer {
                src: desc(&[3, m, 64], "abc"),
                codes: typed(&weights, codes, "acb"),
                scales: typed(&scale_dims, scales, "abc"),
                zero_points: Some(desc(&zero_point_dims, "acb")),
                dst: desc(&[3, m, 10], "abc"),
                post_ops: false,
            };
            for (index, engine) in engines(device).iter().enumerate() {
                let name = layer.check(engine, None)?;
                ensure!((name == "ocl:ref") == (index == 0), "{name} ran");
            }
        }
    }
    Ok(())
}

fn other_layouts_and_groups(device: &Device) -> Result<()> {
    let (engine, fast) = (Engine::of(device), Layer::new([4, 21, 64], F32, Q4_1));
    for tag in ["ab", "AB8a4b"] {
        let layer = Layer {
            src: desc(&[4, 64], "ba"),
            codes: typed(&[64, 22], U4, tag),
            scales: typed(&[2, 22], F16, tag),
            ..Layer::new([4, 22, 64], F32, Q4_1)
        };
        layer.runs_as(&engine, "ocl:gemv")?;
    }
    let two_groups = Layer {
        zero_points: Some(desc(&[4, 21], "ba")),
        ..fast
    };
    let [short_groups, odd_k] = [(64, 8), (45, 5)]
        .map(|(k, group)| Layer::new([4, 21, k], F32, Format(I4, F16, Some(U4), group)));
    for layer in [two_groups, short_groups, odd_k] {
        layer.runs_as(&engine, "ocl:ref")?;
    }
    Ok(())
}

/// Each view starts inside its memory, at an offset that counts half bytes for the codes.
fn a_part_of_the_weights(device: &Device) -> Result<()> {
    let (whole, part) = (
        Layer::new([3, 30, 128], F32, Q4_1),
        Layer::new([3, 19, 64], F32, Q4_1),
    );
    let grouped = |desc: &MemoryDesc| desc.sub_view([2, 19], [1, 5]);
    let layer = Layer {
        codes: whole.codes.sub_view([64, 19], [32, 5])?,
        scales: grouped(&whole.scales)?,
        zero_points: whole.zero_points.as_ref().map(grouped).transpose()?,
        post_ops: true,
        ..part
    };
    layer.runs_as(&Engine::of(device), "ocl:gemv")?;
    refused(whole.codes.sub_view([64, 19], [1, 5]), "middle of a byte")
}

fn no_float_matrix_is_made(device: &Device) -> Result<()> {
    // A handle of its own counts no other test's memory.
    let device = &crate::support::second_handle(device)?;
    let stream = stream(device)?;
    for m in [1, 64] {
        let layer = Layer::new([m, 1024, 512], F32, Q4_0);
        let matmul = layer.builder().build(stream.engine())?;
        let zeros = |desc| Memory::zeros(&stream, desc);
        let (src, codes, scales) = (
            zeros(&layer.src)?,
            zeros(&layer.codes)?,
            zeros(&layer.scales)?,
        );
        let mut dst = zeros(&layer.dst)?;
        device.reset_peak_stats();
        let before = device.memory_stats().allocated.current;
        let args = Args::new()
            .src(&src)
            .weights(&codes)
            .weights_scales(&scales);
        matmul.execute(&stream, args.dst(&mut dst))?;
        let scratch = device.memory_stats().allocated.peak - before;
        // Split-K may take a few copies of the result.
        let most = 8 * layer.dst.size_in_bytes();
        ensure!(scratch <= most, "{m} rows took {scratch} bytes");
    }
    Ok(())
}

fn any_becomes_the_fast_layout(device: &Device) -> Result<()> {
    let fast = Layer::new([2, 3, 64], F32, Q4_1);
    let any = |desc: &MemoryDesc| typed(desc.dims(), desc.data_type(), "any");
    let open = Layer {
        codes: any(&fast.codes),
        scales: any(&fast.scales),
        zero_points: fast.zero_points.as_ref().map(any),
        ..fast.clone()
    };
    let matmul = (open.builder()).build(&Engine::of(device).with_dispatch(Dispatch::General))?;
    ensure!(matmul.desc(Arg::Weights) == Some(&fast.codes));
    ensure!(matmul.desc(Arg::WeightsScales) == Some(&fast.scales));
    ensure!(matmul.desc(Arg::WeightsZeroPoints) == fast.zero_points.as_ref());
    Ok(())
}

fn mismatches_are_named(device: &Device) -> Result<()> {
    let (engine, layer) = (Engine::of(device), Layer::new([2, 6, 64], F32, Q4_0));
    let Layer {
        src,
        codes,
        scales,
        dst,
        ..
    } = &layer;
    let with_scales = |scales| layer.builder().weights_scales(&scales);
    let floats = desc(&[64, 6], "ab");
    for (builder, words) in [
        (Matmul::builder(src, codes, dst), "and have scales"),
        (
            Matmul::builder(src, &floats, dst).weights_scales(scales),
            "with scales must be u4",
        ),
        (
            Matmul::builder(src, &floats, dst).weights_zero_points(scales),
            "but no scales",
        ),
        (
            with_scales(typed(&[2, 6], I8, "ba")),
            "must be f32, f16 or bf16",
        ),
        (
            with_scales(desc(&[3, 6], "ba")),
            "do not divide the 64 rows",
        ),
        (
            with_scales(desc(&[0, 6], "ba")),
            "do not divide the 64 rows",
        ),
        (with_scales(desc(&[2, 3], "ba")), "1 or 6 along axis 1"),
        (with_scales(desc(&[6], "a")), "same rank"),
        (
            layer.builder().weights_zero_points(&desc(&[5, 6], "ba")),
            "weights_zero_points",
        ),
        (layer.builder().bias(&typed(&[1, 6], U4, "ab")), "4-bit"),
        (
            Matmul::builder(src, codes, &typed(&[2, 6], I4, "ab")).weights_scales(scales),
            "4-bit",
        ),
    ] {
        refused(builder.build(&engine), words)?;
    }
    refused(
        Eltwise::builder(EltwiseOp::Relu, codes, &floats).build(&engine),
        "4-bit",
    )?;
    refused(
        Memory::from_host_slice(codes, &[0u8; 384]),
        "192 bytes, not 384",
    )
}
