//! Inverse and hyperbolic functions, signs, and conversion to and from integer codes.

use anyhow::ensure;
use xpu_codegen::DataType::{F16, F32, I8, I32, I64, U8, U32};
use xpu_codegen::{Device, Graph, Tensor, f16};
use xpu_tests::{Case, Result, cases};

use super::refusals::expect_refusals;
use crate::support::{both_ways, close, fetch, random, run};

/// Each with its name, its reference, and its documented error in ulp.
type Function = (
    &'static str,
    for<'g> fn(Tensor<'g>) -> Tensor<'g>,
    fn(f64) -> f64,
    f64,
);

const FUNCTIONS: [Function; 12] = [
    ("tan", |x| x.tan(), f64::tan, 5.0),
    ("asin", |x| x.asin(), f64::asin, 4.0),
    ("acos", |x| x.acos(), f64::acos, 4.0),
    ("atan", |x| x.atan(), f64::atan, 5.0),
    ("sinh", |x| x.sinh(), f64::sinh, 4.0),
    ("cosh", |x| x.cosh(), f64::cosh, 4.0),
    ("asinh", |x| x.asinh(), f64::asinh, 4.0),
    ("acosh", |x| x.acosh(), f64::acosh, 4.0),
    ("atanh", |x| x.atanh(), f64::atanh, 5.0),
    ("expm1", |x| x.expm1(), f64::exp_m1, 3.0),
    ("log1p", |x| x.log1p(), f64::ln_1p, 2.0),
    (
        "softplus",
        |x| x.softplus(),
        |x| if x > 700.0 { x } else { x.exp().ln_1p() },
        8.0,
    ),
];

/// Shuffled, so that a vector holds tiny, huge and special numbers side by side.
fn numbers_of_every_size() -> Vec<f32> {
    let special = [
        0.0,
        1.0,
        0.999_999_94,
        1.000_000_1,
        88.5,
        89.2,
        90.0,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let mut x: Vec<f32> = special.into_iter().flat_map(|x| [x, -x]).collect();
    x.extend(random(236, 1));
    x.extend(
        (-128..128)
            .zip(random(256, 2))
            .map(|(power, x)| x * 1.8f32.powi(power)),
    );
    fastrand::Rng::with_seed(3).shuffle(&mut x);
    x
}

fn functions_keep_their_accuracy(device: &Device) -> Result<()> {
    let x = numbers_of_every_size();
    let graph = Graph::new();
    let input = graph.input("x", F32, [x.len()]);
    for (name, function, ..) in FUNCTIONS {
        graph.output(name, function(input));
    }
    let mut wrong = Vec::new();
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[("x", &x)])?;
        for (name, _, reference, ulps) in FUNCTIONS {
            for (&x, got) in x.iter().zip(fetch::<f32>(&mut outputs, name)?) {
                let exact = reference(x.into());
                let allowed =
                    ulps * f64::from(f32::EPSILON) * exact.abs() + f64::from(f32::MIN_POSITIVE);
                let is_near = exact.is_finite() && (f64::from(got) - exact).abs() <= allowed;
                if !(is_near || got == exact as f32 || (got.is_nan() && exact.is_nan())) {
                    wrong.push(format!("{name}({x:e}) is {got:e}, not {exact:e}"));
                }
            }
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

fn signs_and_infinities(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", F32, [8]);
    graph.output("floats", x.sign());
    graph.output("longs", x.cast(I64).sign());
    graph.output("unsigned", x.cast(I32).cast(U32).sign());
    graph.output("halves", x.cast(F16).is_infinite());
    graph.output("integers", x.cast(I32).is_infinite());
    let x = [
        -0.0,
        0.25,
        -3.0,
        7e4,
        f32::NEG_INFINITY,
        f32::NAN,
        1e-30,
        5.0,
    ];
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[("x", &x)])?;
        let signs = fetch::<f32>(&mut outputs, "floats")?;
        close(
            &signs,
            &[0.0, 1.0, -1.0, 1.0, -1.0, f32::NAN, 1.0, 1.0],
            0.0,
        )?;
        ensure!(signs[0].is_sign_negative());
        ensure!(fetch::<i64>(&mut outputs, "longs")? == [0, 0, -1, 1, -1, 0, 0, 1]);
        ensure!(fetch::<u32>(&mut outputs, "unsigned")? == [0, 0, 1, 1, 1, 0, 0, 1]);
        ensure!(fetch::<u8>(&mut outputs, "halves")? == [0, 0, 0, 1, 1, 0, 0, 0]);
        ensure!(fetch::<u8>(&mut outputs, "integers")? == [0; 8]);
    }
    Ok(())
}

fn codes_round_to_even_and_saturate(device: &Device) -> Result<()> {
    let types: [(_, i64, [i64; 2]); 4] = [
        (U8, 129, [0, 255]),
        (I8, -128, [-128, 127]),
        (I32, 16_777_217, [i32::MIN.into(), i32::MAX.into()]),
        (U32, 4_000_000_001, [0, u32::MAX.into()]),
    ];
    let row = [
        1.0,
        3.0,
        5.0,
        -1.0,
        -3.0,
        0.7,
        509.0,
        -300.0,
        6e9,
        -6e9,
        f32::INFINITY,
        f32::NAN,
    ];
    let scales = [2.0f32, 0.3];
    let graph = Graph::new();
    let x = graph.input("x", F32, [graph.symbol("count")]);
    let scale = graph.input("scales", F32, [2, 1]);
    for (dtype, zero, _) in types {
        let zero = graph.full(zero, dtype, ());
        let codes = x.quantize(scale, zero);
        ensure!(codes.data_type() == dtype);
        graph.output(&format!("{dtype} codes"), codes.cast(I64));
        graph.output(&format!("{dtype} floats"), codes.dequantize(scale, zero));
        graph.output(
            &format!("{dtype} halves"),
            codes.dequantize(scale.cast(F16), zero),
        );
    }
    let inputs = [("x", &row[..]), ("scales", &scales)];
    let mut outputs = run(&graph.compile(device)?, &[("count", row.len())], &inputs)?;
    for (dtype, zero, [min, max]) in types {
        let (mut codes, mut floats, mut halves) = (Vec::new(), Vec::new(), Vec::new());
        for (scale, x) in scales.iter().flat_map(|&scale| row.map(|x| (scale, x))) {
            let code = ((x / scale).round_ties_even() as i64)
                .saturating_add(zero)
                .clamp(min, max);
            let steps = (code - zero) as f32;
            codes.push(code);
            floats.push(steps * scale);
            halves.push(f16::from_f32(steps * f16::from_f32(scale).to_f32()));
        }
        ensure!(
            fetch::<i64>(&mut outputs, &format!("{dtype} codes"))? == codes,
            "{dtype}"
        );
        ensure!(
            fetch::<f32>(&mut outputs, &format!("{dtype} floats"))? == floats,
            "{dtype}"
        );
        ensure!(
            fetch::<f16>(&mut outputs, &format!("{dtype} halves"))? == halves,
            "{dtype}"
        );
    }
    Ok(())
}

fn misused_functions_are_refused(_: &Device) -> Result<()> {
    expect_refusals(&[
        (|x| x.cast(I32).asin(), "asin: is not defined for i32"),
        (|x| x.is_nan().sign(), "sign: is not defined for bool"),
        (
            |x| x.quantize(x, x.cast(I64)),
            "quantize: the zero point is i64",
        ),
        (
            |x| x.quantize(x.sum(1), x.cast(U8)),
            "quantize: shapes [2, 3] and [2] do not",
        ),
        (
            |x| x.cast(I8).dequantize(x, x.cast(U8)),
            "dequantize: the operands are i8 and u8",
        ),
    ])
}

pub(super) fn cases() -> Vec<Case> {
    cases![
        functions_keep_their_accuracy,
        signs_and_infinities,
        codes_round_to_even_and_saturate,
        misused_functions_are_refused,
    ]
}
