//! The `softmax` and `lnorm` drivers.

use anyhow::{Result, bail, ensure};
use xpu_onednn::{Arg, LayerNorm, Primitive, RmsNorm, Softmax};

use crate::{
    bench::{Bench, Operand, Placement},
    data::{Tensor, Type, strides},
    distribution::ANY_MAGNITUDE,
    dnnl::operations,
    host::reductions,
    random::Dice,
    report::skip,
    syntax::shape::text,
};

pub(super) fn softmax(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (dims, types) = (case.batched_shape()?, case.float_types(1)?);
    let axis = case.value("axis", usize::from(dims.len() > 1))?;
    ensure!(
        axis < dims.len(),
        "--axis={axis} is not an axis of {}",
        text(&dims)
    );
    let log = match case.word("alg", "softmax").as_str() {
        "softmax" | "softmax_accurate" => false,
        "logsoftmax" | "softmax_log" => true,
        "softmax_inf_as_zero" => return Err(skip("xpu's softmax has no such form")),
        other => bail!("there is no algorithm `{other}`"),
    };
    let (len, inner) = (dims[axis], strides(&dims)[axis]);
    let mut src = bench.source(0, &dims, types[0], 1.0)?;
    // Unless the maximum is subtracted, the shifted rows overflow and underflow.
    let shift = |i: usize| [0.0, 120.0, 0.0, -120.0][(i / inner / len + i % inner) % 4];
    bench.fill(&mut src, |i, x| 6.0 * x + shift(i));
    bench.harden(&mut src, ANY_MAGNITUDE, reductions::row_of(&dims, axis));
    let dst = bench.destination(1, &dims, types[1])?;
    let builder = Softmax::builder(&src.desc, &dst.desc, axis);
    let primitive = if log { builder.log() } else { builder }.build(bench.engine())?;

    let expected = reductions::softmax(&src.data, axis, log, bench.bounds());
    bench.confirm(&expected, len, || operations::softmax(&src.data, axis, log))?;
    bench.run(primitive, &[&src], &dst, &expected)
}

pub(super) fn random_softmax(dice: &mut Dice) -> String {
    let (dims, axis) = dice.rows(5, false);
    format!(
        "--alg={} --axis={axis} {} {}",
        dice.pick(&["softmax", "logsoftmax"]),
        dice.unary(&dims),
        text(&dims)
    )
}

pub(super) fn norm(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (dims, types) = (case.batched_shape()?, case.float_types(1)?);
    let flags = case.word("flags", "").replace("none", "");
    ensure!(
        flags.chars().all(|flag| "gchsm".contains(flag)),
        "--flags={flags} is not made of G, C, H and M"
    );
    if flags.contains('g') {
        return Err(skip("xpu's norms compute their own statistics"));
    }
    let (len, centred) = (dims[dims.len() - 1], !flags.contains('m'));
    let mut src = bench.source(0, &dims, types[0], 1.0)?;
    // A variance taken from the mean of squares loses the rows that lie far from zero.
    let far = if types[0] == Type::F32 { 256.0 } else { 32.0 };
    bench.fill(&mut src, |i, x| {
        [x, x + far, x / 64.0, 8.0 * x - 3.0][i / len % 4]
    });
    bench.harden(&mut src, ANY_MAGNITUDE, |i| i / len);
    let epsilon = case.value("eps", 1e-5)?;
    let dst = bench.destination(1, &dims, types[1])?;
    let data_type = case.get("ss-dt").unwrap_or("f32").parse()?;
    let mut vector = |arg, flag| {
        flags
            .contains([flag, 's'])
            .then(|| bench.input(arg, &[len], data_type, &Placement::plain(), 2.0))
            .transpose()
    };
    let (scale, shift) = (vector(Arg::Scale, 'c')?, vector(Arg::Shift, 'h')?);

    macro_rules! build {
        ($kind:ident) => {{
            let builder = $kind::builder(&src.desc, &dst.desc).epsilon(epsilon);
            let builder = scale
                .iter()
                .fold(builder, |builder, scale| builder.scale(&scale.desc));
            let builder = shift
                .iter()
                .fold(builder, |builder, shift| builder.shift(&shift.desc));
            Primitive::from(builder.build(bench.engine())?)
        }};
    }
    let primitive = if centred {
        build!(LayerNorm)
    } else {
        build!(RmsNorm)
    };
    let or = |vector: &Option<Operand>, x| {
        vector
            .as_ref()
            .map_or(Tensor::from_fn(&[len], |_| x), |v| v.data.clone())
    };
    let (times, plus) = (or(&scale, 1.0), or(&shift, 0.0));
    let expected = reductions::norm(&src.data, [&times, &plus], centred, epsilon, bench.bounds());
    // libdnnl 2 has no RMS norm, and its rounded mean shifts the rows that lie far from zero. So it
    // gets rows that start at 0, which changes no layer norm.
    if centred {
        let rows = [src.data.values.len() / len.max(1), len];
        let moved = |i: usize| src.data.values[i] - src.data.values[i - i % len];
        bench.confirm(&expected, len, || {
            operations::layer_norm(&Tensor::from_fn(&rows, moved), &times, &plus, epsilon)
        })?;
    }
    let inputs: Vec<_> = [&src].into_iter().chain(&scale).chain(&shift).collect();
    bench.run(primitive, &inputs, &dst, &expected)
}

pub(super) fn random_norm(dice: &mut Dice) -> String {
    let (dims, _) = dice.rows(4, true);
    let epsilon = dice.pick(&["", "", "1e-12", "1e-38"]);
    let flags = dice.pick(&["", "C", "H", "CH", "CH", "M", "MC", "MCH"]);
    format!(
        "--flags={flags} --eps={epsilon} --ss-dt={} {} {}",
        dice.float(),
        dice.unary(&dims),
        text(&dims)
    )
}
