//! The `eltwise` and `binary` drivers.

use anyhow::{Context, Result};
use xpu_onednn::{Arg, BinaryOp, Select};

use crate::{
    algorithms::{Binary, Eltwise},
    bench::{Bench, Placement},
    data::{Tensor, Type},
    distribution::{ANY_MAGNITUDE, Distribution},
    expected::Expected,
    random::Dice,
    syntax::shape::{self, text},
};

pub(super) fn eltwise(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (dims, types) = (case.batched_shape()?, case.types(1)?);
    let algorithm = Eltwise::new(
        &case.word("alg", "relu"),
        case.value("alpha", 0.0)?,
        case.value("beta", 0.0)?,
    )?;
    let mut src = bench.source(0, &dims, types[0], 4.0)?;
    if types[0].is_float() {
        // Around 0 series take over, and far out exponentials saturate.
        bench.fill(&mut src, |i, x| {
            x * [4.0, 4.0, 20.0, 4.0, 1.0 / 256.0, 4.0, 80.0][i % 7]
        });
    }
    bench.harden(&mut src, ANY_MAGNITUDE, |i| i);
    let dst = bench.destination(1, &dims, types[1])?;
    let primitive = xpu_onednn::Eltwise::builder(algorithm.op()?, &src.desc, &dst.desc)
        .build(bench.engine())?;
    let expected = algorithm.reference(&src.data);
    if let Some(libdnnl) = algorithm.in_libdnnl() {
        bench.confirm(&expected, 1, || libdnnl(&src.data))?;
    }
    bench.run(primitive, &[&src], &dst, &expected)
}

pub(super) fn random_eltwise(dice: &mut Dice) -> String {
    let (name, alpha, beta) = Eltwise::random(dice);
    let dims = dice.dims(1..=5);
    format!(
        "--alg={name} --alpha={alpha} --beta={beta} {} {}",
        dice.unary(&dims),
        text(&dims)
    )
}

pub(super) fn binary(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (shapes, types) = (shape::shapes(&case.problem, 2..=3)?, case.types(2)?);
    let (dims, name) = (
        shape::broadcast(&shapes[0], &shapes[1])?,
        case.word("alg", "add"),
    );
    let mut a = bench.source(0, &shapes[0], types[0], 4.0)?;
    let mut b = bench.source(1, &shapes[1], types[1], 4.0)?;
    for source in [&mut a, &mut b] {
        bench.harden(source, ANY_MAGNITUDE, |i| i);
    }
    if bench.distribution == Distribution::Whole && shapes[0] == dims {
        a.data = a.data.zip(&b.data.expand(&dims), |quotient, divisor| {
            types[0].round(quotient * divisor)
        });
    }
    let dst = bench.destination(2, &dims, types[2])?;
    if name.ends_with("select") {
        let condition = shapes.get(2).unwrap_or(&dims);
        let mut condition =
            bench.operand(Arg::Condition, condition, Type::S8, &Placement::plain())?;
        bench.fill(&mut condition, |_, x| x * 1.4);
        let primitive =
            Select::builder(&condition.desc, &a.desc, &b.desc, &dst.desc).build(bench.engine())?;
        let [choice, first, second] =
            [&condition, &a, &b].map(|operand| operand.data.expand(&dims).values);
        let value = Tensor::from_fn(&dims, |i| {
            if choice[i] != 0.0 {
                first[i]
            } else {
                second[i]
            }
        });
        return bench.run(
            primitive,
            &[&a, &b, &condition],
            &dst,
            &Expected::exact(value),
        );
    }
    let algorithm =
        Binary::named(&name).with_context(|| format!("there is no algorithm `{name}`"))?;
    if algorithm.op() == BinaryOp::Div && !types[2].is_float() {
        // oneDNN leaves open what an integer makes of NaN.
        b.data = b.data.map(|x| if x == 0.0 { 1.0 } else { x });
    }
    let primitive = xpu_onednn::Binary::builder(algorithm.op(), &a.desc, &b.desc, &dst.desc)
        .build(bench.engine())?;
    bench.run(
        primitive,
        &[&a, &b],
        &dst,
        &algorithm.reference(&a.data, &b.data)?,
    )
}

pub(super) fn random_binary(dice: &mut Dice) -> String {
    let name = if dice.one_in(8) {
        "select"
    } else {
        Binary::random(dice)
    };
    let dims = dice.dims(1..=5);
    let (second, tag) = (dice.squashed(&dims), dice.tag(dims.len()));
    let other = if dice.rng.bool() {
        tag.clone()
    } else {
        dice.tag(dims.len())
    };
    let options = format!("--alg={name} --stag={tag}:{other}");
    if dice.one_in(4) {
        return format!(
            "{options} --dt={} --inplace=true {}:{}",
            dice.float(),
            text(&dims),
            text(&second)
        );
    }
    let first = if dice.one_in(4) {
        dice.squashed(&dims)
    } else {
        dims
    };
    let dims = shape::broadcast(&first, &second).unwrap_or_default();
    let types = if dice.one_in(5) {
        [(); 3].map(|()| dice.any_type()).join(":")
    } else {
        dice.floats(3)
    };
    let (dtag, placement) = (
        dice.dtag(dims.len()),
        dice.placement(&[&first, &second, &dims]),
    );
    format!(
        "{options} --dt={types} --dtag={dtag} {placement} {}:{}",
        text(&first),
        text(&second)
    )
}
