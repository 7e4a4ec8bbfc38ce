//! Transposed convolution. Random problems are the conformance runner's job.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::{Arg, DataType, Deconvolution, DeconvolutionBuilder, Engine, Primitive};
use xpu_tests::{Case, Result, cases};

use crate::support::{
    desc, engines, indices, position, refused, run, second_handle, typed, values,
};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        every_tap_lands_where_it_should.costly().builds_only(),
        a_new_length_builds_no_kernel,
        misfits_are_named,
    ]
}

/// Input, kernel, stride, dilation, padding before, padding after and output padding.
type Axis = [usize; 7];

/// A layer on two images, with `[groups, outputs, inputs]` for its weights' channels.
fn layer(channels: [usize; 3], axes: &[Axis], [image, weights]: [&str; 2]) -> DeconvolutionBuilder {
    let each = |field: usize| axes.iter().map(|axis| axis[field]).collect::<Vec<_>>();
    let length = |&[i, k, s, d, before, after, extra]: &Axis| {
        (i - 1) * s + (k - 1) * (d + 1) + 1 + extra - before - after
    };
    let [groups, outputs, inputs] = channels;
    let src = desc(&[vec![2, groups * inputs], each(0)].concat(), image);
    let dst = desc(
        &[vec![2, groups * outputs], axes.iter().map(length).collect()].concat(),
        image,
    );
    Deconvolution::builder(
        &src,
        &desc(&[channels.into(), each(1)].concat(), weights),
        &dst,
    )
    .strides(each(2))
    .dilations(each(3))
    .padding(each(4), each(5))
    .output_padding(each(6))
}

/// The values are sixteenths, so these sums are exact in any order.
fn on_host(axes: &[Axis], [src, weights, dst]: [&[usize]; 3], x: &[f32], w: &[f32]) -> Vec<f32> {
    let mut y = vec![0.0; dst.iter().product()];
    for (from, value) in indices(src).zip(x) {
        let is_own = |(tap, _): &(Vec<usize>, &f32)| tap[0] * weights[2] + tap[2] == from[1];
        for (tap, weight) in indices(weights).zip(w).filter(is_own) {
            let place = |(axis, &[_, _, stride, dilation, before, ..]): (usize, &Axis)| {
                let at = from[2 + axis] * stride + tap[3 + axis] * (dilation + 1);
                at.checked_sub(before).filter(|&at| at < dst[2 + axis])
            };
            let outer = [from[0], tap[0] * weights[1] + tap[1]].map(Some);
            let to: Option<Vec<_>> = outer
                .into_iter()
                .chain(axes.iter().enumerate().map(place))
                .collect();
            if let Some(to) = to {
                y[position(dst, &to)] += value * weight;
            }
        }
    }
    y
}

fn every_tap_lands_where_it_should(device: &Device) -> Result<()> {
    let problems: [(_, &[Axis], _); 5] = [
        // PyTorch's layouts.
        ([1, 5, 8], &[[5, 8, 4, 0, 2, 2, 0]], ["abc", "acbd"]),
        ([18, 1, 1], &[[4, 3, 2, 0, 1, 1, 1]], ["abc", "abcd"]),
        // A stride and a dilation with a common factor, and more output padding than a stride.
        ([2, 3, 2], &[[3, 5, 6, 3, 5, 0, 7]], ["abc", "abcd"]),
        (
            [2, 4, 3],
            &[[2, 2, 2, 0, 0, 0, 0], [3, 3, 3, 1, 1, 2, 0]],
            ["axb", "any"],
        ),
        (
            [1, 2, 3],
            &[
                [2, 2, 1, 0, 1, 0, 0],
                [2, 1, 2, 0, 0, 0, 1],
                [1, 3, 2, 0, 0, 1, 0],
            ],
            ["aBx4b", "any"],
        ),
    ];
    for (channels, axes, tags) in problems {
        for (index, engine) in engines(device).iter().enumerate() {
            let primitive = Primitive::from(layer(channels, axes, tags).build(engine)?);
            ensure!(
                (primitive.implementation() == "ocl:ref") == (index == 0),
                "{primitive:?}"
            );
            let [Some(src), Some(weights)] =
                [Arg::Src(0), Arg::Weights].map(|arg| primitive.desc(arg))
            else {
                anyhow::bail!("{primitive:?} lacks a factor");
            };
            if xpu_tests::executes() {
                let (x, w) = (values(src, 1), values(weights, 2));
                let y = run(&primitive, &[(Arg::Src(0), &x), (Arg::Weights, &w)])?;
                let dims = [src, weights, primitive.dst_desc()].map(|desc| desc.dims());
                ensure!(y == on_host(axes, dims, &x, &w), "{primitive:?} gave {y:?}");
            }
        }
    }
    Ok(())
}

fn a_new_length_builds_no_kernel(device: &Device) -> Result<()> {
    let engine = Engine::of(&second_handle(device)?);
    let programs_after = |length| -> Result<usize> {
        layer([1, 4, 8], &[[length, 4, 2, 0, 1, 1, 0]], ["abc", "acbd"]).build(&engine)?;
        Ok(engine.program_count())
    };
    ensure!(
        programs_after(21)? == programs_after(23)?,
        "a kernel was built"
    );
    Ok(())
}

fn misfits_are_named(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    let (src, weights) = (desc(&[1, 2, 4], "abc"), desc(&[3, 2, 3], "abc"));
    let to =
        |length| Deconvolution::builder(&src, &weights, &desc(&[1, 3, length], "abc")).strides([2]);
    to(9).build(&engine)?;
    to(10).build(&engine)?;
    let bytes = typed(&[1, 1, 1], DataType::U8, "abc");
    for (builder, words) in [
        (to(8), "must have 9 elements"),
        (to(11), "must have 9 elements"),
        (to(9).output_padding([1]), "must have 10 elements"),
        (to(9).output_padding([0, 0]), "the output padding"),
        (to(9).groups(2), "do not split into 2 groups"),
        (to(9).bias(&desc(&[2], "a")), "one value per output channel"),
        (
            Deconvolution::builder(&bytes, &bytes, &bytes),
            "must be f32, f16 or bf16",
        ),
    ] {
        refused(builder.build(&engine), words)?;
    }
    Ok(())
}
