use xpu_core::Device;
use xpu_onednn::{Arg, DataType, Pooling, PoolingOp};
use xpu_tests::{Case, Result, cases};

use crate::support::{check, desc, engines, indices, position, typed, values};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        one_to_three_axes_in_any_layout,
        small_windows_in_every_float_type.costly().large(),
        a_maximum_keeps_nan_and_infinity
    ]
}

/// Input, kernel, stride, dilation, padding before and padding after.
type Axis = [usize; 6];
/// The channels, the spatial axes, and the layouts of src and dst.
type Problem<'a> = (usize, &'a [Axis], &'a str, &'a str);

/// The values under one window, without its padding.
fn window(axes: &[Axis], dims: &[usize], x: &[f32], at: &[usize]) -> Vec<f64> {
    let kernel: Vec<_> = axes.iter().map(|axis| axis[1]).collect();
    let value = |taps: Vec<usize>| {
        let mut index = at.to_vec();
        for (axis, &[input, _, stride, dilation, before, _]) in axes.iter().enumerate() {
            let padded = at[2 + axis] * stride + taps[axis] * (dilation + 1);
            index[2 + axis] = padded.checked_sub(before).filter(|&place| place < input)?;
        }
        Some(f64::from(x[position(dims, &index)]))
    };
    indices(&kernel).filter_map(value).collect()
}

fn one_to_three_axes_in_any_layout(device: &Device) -> Result<()> {
    let problems: [Problem<'_>; 6] = [
        // The first and last windows hold only padding.
        (3, &[[5, 3, 1, 0, 3, 3]], "abx", "abx"),
        (19, &[[5, 3, 2, 0, 1, 1], [6, 2, 1, 2, 2, 0]], "axb", "axb"),
        (
            17,
            &[[4, 2, 2, 0, 0, 1], [3, 3, 1, 0, 1, 1]],
            "aBx16b",
            "aBx16b",
        ),
        (
            2,
            &[[3, 2, 1, 0, 1, 0], [4, 2, 3, 1, 0, 2], [3, 3, 1, 0, 0, 0]],
            "abx",
            "axb",
        ),
        (
            16,
            &[[3, 3, 1, 0, 0, 0], [3, 3, 1, 0, 0, 0]],
            "aBx8b",
            "abx",
        ),
        (3, &[[7, 3, 2, 0, 1, 1]], "AbC2a4c", "aBc2b"),
    ];
    for problem in problems {
        check_every_op(device, DataType::F32, problem)?;
    }
    Ok(())
}

fn small_windows_in_every_float_type(device: &Device) -> Result<()> {
    let (overlapping, apart) = ([13, 3, 2, 0, 1, 1], [11, 2, 3, 0, 0, 2]);
    let problems: [(_, Problem<'_>); 4] = [
        (DataType::Bf16, (16, &[overlapping; 2], "axb", "axb")),
        (
            DataType::F16,
            (12, &[apart, [9, 3, 1, 1, 2, 2]], "axb", "axb"),
        ),
        (DataType::Bf16, (3, &[overlapping; 2], "abx", "abx")),
        (
            DataType::F32,
            (8, &[[6, 5, 1, 0, 2, 4], apart], "axb", "axb"),
        ),
    ];
    for (data_type, problem) in problems {
        check_every_op(device, data_type, problem)?;
    }
    Ok(())
}

fn check_every_op(device: &Device, data_type: DataType, problem: Problem<'_>) -> Result<()> {
    let (channels, axes, from, to) = problem;
    let ops = [
        PoolingOp::Max,
        PoolingOp::AverageIncludePadding,
        PoolingOp::AverageExcludePadding,
    ];
    let each = |field: usize| axes.iter().map(|axis| axis[field]).collect::<Vec<_>>();
    let outputs = axes
        .iter()
        .map(|[i, k, s, d, l, r]| (i + l + r - (k - 1) * (d + 1) - 1) / s + 1);
    let src = typed(&[vec![2, channels], each(0)].concat(), data_type, from);
    let dst = typed(
        &[vec![2, channels], outputs.collect()].concat(),
        data_type,
        to,
    );
    let x = values(&src, 1);
    for op in ops {
        let pooled = |at: Vec<usize>| {
            let inside = window(axes, src.dims(), &x, &at);
            let sum: f64 = inside.iter().sum();
            match op {
                PoolingOp::Max => inside.into_iter().fold(f32::MIN.into(), f64::max),
                PoolingOp::AverageIncludePadding => sum / each(1).iter().product::<usize>() as f64,
                _ => sum / inside.len().max(1) as f64,
            }
        };
        let expected: Vec<_> = indices(dst.dims()).map(pooled).collect();
        let pooling = Pooling::builder(op, &src, &dst, each(1))
            .strides(each(2))
            .dilations(each(3))
            .padding(each(4), each(5));
        for engine in engines(device) {
            check(
                pooling.build(&engine)?,
                &[(Arg::Src(0), &x)],
                &expected,
                3e-7,
            )?;
        }
    }
    Ok(())
}

fn a_maximum_keeps_nan_and_infinity(device: &Device) -> Result<()> {
    let x = [
        f32::NAN,
        1.0,
        1.0,
        f32::NAN,
        f32::NEG_INFINITY,
        f32::NEG_INFINITY,
    ];
    let pooling = Pooling::builder(
        PoolingOp::Max,
        &desc(&[1, 1, 6], "abc"),
        &desc(&[1, 1, 3], "abc"),
        [2],
    );
    for engine in engines(device) {
        let pooling = pooling.clone().strides([2]).build(&engine)?;
        check(
            pooling,
            &[(Arg::Src(0), &x)],
            &[f64::NAN, f64::NAN, f64::NEG_INFINITY],
            0.0,
        )?;
    }
    Ok(())
}
