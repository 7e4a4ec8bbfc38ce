use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Arg, Convolution, DataType, Dispatch, Engine, MemoryDesc};
use xpu_tests::{Case, Result, cases};

use super::chain::{check_product, post_ops};
use super::cost::Cost;
use super::instructions::for_half_types;
use crate::support::{desc, engines, indices, refused, run, typed};

pub(super) fn cases() -> Vec<Case> {
    cases![
        every_family_applies_bias_and_post_ops.costly(),
        one_and_three_axes_in_any_layouts
            .costly()
            .many_builds()
            .large(),
        depthwise_in_both_layouts.many_builds(),
        depthwise_windows_slide_along_runs.costly().many_builds(),
        depthwise_skips_the_padding_under_an_infinite_weight,
        an_empty_source_gives_the_bias,
        any_means_channels_last,
        mismatches_are_named,
        channels_beyond_32_bits_get_the_general_kernel,
    ]
}

fn channels_beyond_32_bits_get_the_general_kernel(device: &Device) -> Result<()> {
    let src = desc(&[1, 72, 1], "acb");
    let weights = MemoryDesc::strided([9, 1 << 29, 8, 1], F32, [0, 0, 1, 1])?;
    let dst = typed(&[1, 9 << 29, 1], F16, "acb");
    for engine in engines(device) {
        let convolution = Convolution::builder(&src, &weights, &dst)
            .groups(9)
            .build(&engine)?;
        ensure!(convolution.implementation() == "ocl:ref", "{convolution:?}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(super) struct Layer<'a> {
    /// Of the source, the weights and the destination.
    pub data_types: [DataType; 3],
    pub groups: usize,
    /// Per group.
    pub channels: [usize; 2],
    /// Input, kernel, stride, dilation, padding before and after.
    pub axes: &'a [[usize; 6]],
    /// The weights get an axis of groups if their tag has one.
    pub tags: [&'static str; 3],
    pub post_ops: bool,
    pub tiling: Option<&'a str>,
}

pub(super) const LAYER: Layer = Layer {
    data_types: [F32; 3],
    groups: 2,
    channels: [3, 5],
    axes: &[[6, 3, 2, 0, 1, 1], [5, 2, 1, 1, 0, 3]],
    tags: ["nhwc", "goihw", "nhwc"],
    post_ops: true,
    tiling: None,
};

impl Layer<'_> {
    /// Returns the implementation's name.
    pub(super) fn check(self, engine: &Engine) -> Result<&'static str> {
        let Self {
            groups,
            channels: [inputs, outputs],
            axes,
            tags,
            ..
        } = self;
        let setting = |index: usize| axes.iter().map(|axis| axis[index]).collect::<Vec<_>>();
        let sizes = axes.iter().map(|[i, k, s, d, before, after]| {
            (i + before + after - (k - 1) * (d + 1) - 1) / s + 1
        });
        let src = [vec![2, groups * inputs], setting(0)].concat();
        let dst: Vec<_> = [2, groups * outputs].into_iter().chain(sizes).collect();
        let filter = [vec![inputs], setting(1)].concat();
        let filters = if tags[1].starts_with('g') {
            vec![groups, outputs]
        } else {
            vec![groups * outputs]
        };
        let weights = [filters, filter.clone()].concat();

        let [src_desc, weights, dst_desc] = [(&src, 0), (&weights, 1), (&dst, 2)]
            .map(|(dims, i)| typed(dims, self.data_types[i], tags[i]));
        let mut builder = Convolution::builder(&src_desc, &weights, &dst_desc)
            .groups(groups)
            .strides(setting(2))
            .dilations(setting(3))
            .padding(setting(4), setting(5));
        if self.post_ops {
            builder = builder
                .bias(&desc(&dst[1..2], "a"))
                .post_ops(post_ops(Some(&desc(&dst, "abx"))));
        }
        if let Some(tiling) = self.tiling {
            builder = builder.force_tiling(tiling);
        }
        let convolution = builder.build(engine)?;
        let (name, taps) = (
            convolution.implementation(),
            indices(&filter[1..]).collect::<Vec<_>>(),
        );
        let pixels: usize = src[2..].iter().product();
        check_product(convolution.into(), &[1, dst[1]], |x, w, at| {
            let first_input = (at[0] * groups + at[1] / outputs) * inputs;
            // The sum over the input channels at one tap, or `None` in the padding.
            let term = |(number, tap): (usize, &Vec<usize>)| {
                let mut pixel = 0;
                for (axis, &[size, _, stride, dilation, before, _]) in axes.iter().enumerate() {
                    let padded = at[2 + axis] * stride + tap[axis] * (dilation + 1);
                    pixel = pixel * size + padded.checked_sub(before).filter(|&at| at < size)?;
                }
                let product = |input| {
                    let weight = w[(at[1] * inputs + input) * taps.len() + number];
                    f64::from(x[(first_input + input) * pixels + pixel] * weight)
                };
                Some((0..inputs).map(product).sum::<f64>())
            };
            taps.iter().enumerate().filter_map(term).sum()
        })?;
        Ok(name)
    }
}

fn every_family_applies_bias_and_post_ops(device: &Device) -> Result<()> {
    for (engine, expected) in
        engines(device)
            .iter()
            .zip(["ocl:ref", "ocl:gemm:fma", "ocl:gemm:fma"])
    {
        let name = LAYER.check(engine)?;
        ensure!(name == expected, "{name} ran, not {expected}");
    }
    Ok(())
}

fn one_and_three_axes_in_any_layouts(device: &Device) -> Result<()> {
    let line = Layer {
        channels: [8, 3],
        axes: &[[9, 3, 1, 0, 4, 0]],
        tags: ["nCw8c", "oiw", "nCw8c"],
        ..LAYER
    };
    let volume = Layer {
        data_types: [Bf16; 3],
        groups: 1,
        channels: [8, 16],
        axes: &[[4, 2, 1, 1, 1, 1], [3, 3, 2, 0, 1, 1], [5, 2, 2, 0, 0, 1]],
        tags: ["ncdhw", "any", "ncdhw"],
        post_ops: false,
        tiling: None,
    };
    for engine in engines(device) {
        line.check(&engine)?;
        let name = volume.check(&engine)?;
        let is_general = engine.dispatch() == Dispatch::General;
        ensure!(
            is_general || name == for_half_types(&engine).gemm,
            "{name} ran"
        );
    }
    Ok(())
}

fn depthwise_in_both_layouts(device: &Device) -> Result<()> {
    for engine in &engines(device)[1..] {
        for tags in [["nhwc", "any", "nhwc"], ["nchw", "goihw", "nchw"]] {
            ensure!(
                Layer {
                    groups: 19,
                    channels: [1, 1],
                    tags,
                    ..LAYER
                }
                .check(engine)?
                    == "ocl:depthwise"
            );
        }
    }
    Ok(())
}

fn depthwise_windows_slide_along_runs(device: &Device) -> Result<()> {
    let (last, first) = (["axb", "any", "axb"], ["abx", "abx", "abx"]);
    let (wide, strided) = ([9, 7, 1, 0, 3, 3], [11, 3, 2, 0, 1, 0]);
    let layers: [(_, usize, &[[usize; 6]], _); 10] = [
        ([Bf16; 3], 16, &[wide, wide], last),
        ([F16; 3], 24, &[strided, strided], ["axb", "abx", "axb"]),
        ([F16, F32, F32], 8, &[[5, 3, 1, 0, 1, 1]; 2], last),
        (
            [F32; 3],
            12,
            &[[4, 2, 1, 0, 0, 0], wide],
            ["axb", "any", "abx"],
        ),
        ([Bf16; 3], 3, &[wide, wide], first),
        ([F32; 3], 2, &[strided, [8, 3, 1, 1, 5, 2]], first),
        // One axis, as in a causal convolution. Only the first has whole vectors of results.
        ([Bf16; 3], 3, &[[44, 15, 1, 0, 14, 0]], first),
        ([F16; 3], 3, &[[45, 4, 1, 0, 3, 0]], first),
        ([F32; 3], 4, &[[40, 11, 3, 1, 4, 9]], last),
        ([F32; 3], 4, &[[3, 2, 1, 0, 1, 0]; 3], last),
    ];
    for engine in &engines(device)[1..] {
        for (data_types, groups, axes, tags) in layers {
            let layer = Layer {
                data_types,
                groups,
                channels: [1, 1],
                axes,
                tags,
                ..LAYER
            };
            ensure!(layer.check(engine)? == "ocl:depthwise");
        }
    }
    Ok(())
}

/// In one channel the first weight is infinite, and in another the last is NaN. Both lie over the
/// padding at one end, where the result is the sum of the other two.
fn depthwise_skips_the_padding_under_an_infinite_weight(device: &Device) -> Result<()> {
    const CHANNELS: usize = 16;
    const WIDTH: usize = 12;
    let mut weights = [1.0; CHANNELS * 3];
    (weights[5 * 3], weights[10 * 3 + 2]) = (f32::INFINITY, f32::NAN);
    let result = |at: usize| {
        let taps = (0..3).filter(|tap| (1..=WIDTH).contains(&(at % WIDTH + tap)));
        taps.map(|tap| weights[at / WIDTH * 3 + tap]).sum::<f32>()
    };
    let ones = [1.0; CHANNELS * WIDTH];
    let inputs = [(Arg::Src(0), &ones[..]), (Arg::Weights, &weights)];
    let line = desc(&[1, CHANNELS, WIDTH], "acb");
    let builder = Convolution::builder(&line, &desc(&[CHANNELS, 1, 3], "abc"), &line)
        .groups(CHANNELS)
        .padding([1], [1]);
    for engine in &engines(device)[1..] {
        let convolution = builder.build(engine)?;
        ensure!(convolution.implementation() == "ocl:depthwise");
        for (at, got) in run(&convolution.into(), &inputs)?.into_iter().enumerate() {
            let expected = result(at);
            ensure!(
                got == expected || got.is_nan() && expected.is_nan(),
                "result {at} is {got}, not {expected}, on {engine}"
            );
        }
    }
    Ok(())
}

fn an_empty_source_gives_the_bias(device: &Device) -> Result<()> {
    Layer {
        channels: [0, 5],
        ..LAYER
    }
    .check(&Engine::of(device))
    .map(drop)
}

fn any_means_channels_last(device: &Device) -> Result<()> {
    let (image, weights) = ([1, 8, 3, 3], [8, 8, 1, 1]);
    let any = desc(&image, "any");
    let convolution =
        Convolution::builder(&any, &desc(&weights, "any"), &any).build(&Engine::of(device))?;
    ensure!(convolution.desc(Arg::Src(0)) == Some(&desc(&image, "nhwc")));
    ensure!(convolution.desc(Arg::Weights) == Some(&desc(&weights, "hwio")));
    ensure!(convolution.dst_desc() == &desc(&image, "nhwc"));
    Ok(())
}

fn mismatches_are_named(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    let builder = |weights: &[usize], dst: &[usize]| {
        Convolution::builder(
            &desc(&[1, 4, 5], "abx"),
            &desc(weights, "abx"),
            &desc(dst, "abx"),
        )
    };
    refused(
        builder(&[6, 4, 3], &[1, 6, 5]).build(&engine),
        "spatial axes must be [3]",
    )?;
    refused(
        builder(&[6, 2, 3], &[1, 6, 3]).build(&engine),
        "need [6, 4, 3]",
    )?;
    refused(builder(&[6, 4], &[1, 6, 3]).build(&engine), "spatial")?;
    refused(
        builder(&[6, 4, 3], &[2, 6, 3]).build(&engine),
        "batches differ",
    )?;
    refused(
        builder(&[6, 1, 3], &[1, 6, 3]).groups(4).build(&engine),
        "4 groups",
    )?;
    refused(
        builder(&[6, 4, 3], &[1, 6, 3]).groups(0).build(&engine),
        "0 groups",
    )?;
    refused(
        builder(&[2, 3, 2, 3], &[1, 6, 3]).groups(1).build(&engine),
        "need [1, 6, 4, 3]",
    )?;
    refused(
        builder(&[6, 4, 3], &[1, 6, 3])
            .bias(&desc(&[4], "a"))
            .build(&engine),
        "must be [6]",
    )
}
