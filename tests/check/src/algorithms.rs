//! The eltwise and binary algorithms: their names, references and error bounds.

use std::f64::consts::{PI, SQRT_2};

use anyhow::{Context, Result};
use xpu_onednn::{BinaryOp, EltwiseOp};

use crate::{
    bounds::{U, UNDERFLOW},
    data::Tensor,
    dnnl::operations,
    expected::Expected,
    random::Dice,
    report::skip,
    syntax::shape,
};

/// benchdnn's relative tolerances.
const ALGEBRAIC: f32 = 4e-6;
const TRANSCENDENTAL: f32 = 4e-5;

/// Name, libdnnl's number, and relative tolerance. Version 2 has no `hardsigmoid`.
const ELTWISE: &[(&str, Option<i32>, f32)] = &[
    ("abs", Some(0x5f), 0.0),
    ("clip", Some(0xff), 0.0),
    ("clip_v2", Some(0x10), 0.0),
    ("elu", Some(0x3f), TRANSCENDENTAL),
    ("exp", Some(0xbf), ALGEBRAIC),
    ("gelu_erf", Some(0x30), TRANSCENDENTAL),
    ("gelu_tanh", Some(0xcf), TRANSCENDENTAL),
    ("hardsigmoid", None, ALGEBRAIC),
    ("hardswish", Some(0x70), ALGEBRAIC),
    ("linear", Some(0x7f), ALGEBRAIC),
    ("log", Some(0xef), TRANSCENDENTAL),
    ("logistic", Some(0xaf), ALGEBRAIC),
    ("mish", Some(0x60), TRANSCENDENTAL),
    ("pow", Some(0x20), ALGEBRAIC),
    ("relu", Some(0x1f), ALGEBRAIC),
    ("round", Some(0x40), 0.0),
    ("soft_relu", Some(0x9f), TRANSCENDENTAL),
    ("sqrt", Some(0x6f), 0.0),
    ("square", Some(0x4f), ALGEBRAIC),
    ("swish", Some(0xdf), TRANSCENDENTAL),
    ("tanh", Some(0x2f), TRANSCENDENTAL),
];

/// An eltwise algorithm with its parameters, as oneDNN 3 defines it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Eltwise {
    name: &'static str,
    number: Option<i32>,
    tolerance: f32,
    alpha: f32,
    beta: f32,
}

impl Eltwise {
    pub(crate) fn new(name: &str, alpha: f32, beta: f32) -> Result<Self> {
        // The `_dst` forms differ only going backward.
        let bare = name
            .trim_start_matches("eltwise_")
            .trim_end_matches("_use_dst_for_bwd")
            .trim_end_matches("_dst");
        let (bare, alpha, beta) = match bare {
            "gelu" => ("gelu_tanh", alpha, beta),
            "srelu" | "soft_relu" if alpha == 0.0 => ("soft_relu", 1.0, beta),
            "logsigmoid" => ("soft_relu", -1.0, beta),
            "brelu" | "bounded_relu" => ("clip", 0.0, alpha),
            _ => (bare, alpha, beta),
        };
        let entry = ELTWISE.iter().find(|entry| entry.0 == bare);
        let &(name, number, tolerance) =
            entry.with_context(|| format!("there is no algorithm `{name}`"))?;
        if name.starts_with("clip") && beta < alpha {
            return Err(skip("oneDNN refuses a clip whose bounds are reversed"));
        }
        Ok(Self {
            name,
            number,
            tolerance,
            alpha,
            beta,
        })
    }

    /// A name and parameters that suit it.
    pub(crate) fn random(dice: &mut Dice) -> (&'static str, f32, f32) {
        let name = dice.pick(ELTWISE).0;
        let (alpha, beta) = match name {
            "relu" | "elu" | "swish" => (dice.pick(&[0.0, 0.25, 1.0, -2.0]), 0.0),
            "soft_relu" => (dice.pick(&[1.0, -1.0, 2.5]), 0.0),
            "hardswish" | "hardsigmoid" => dice.pick(&[(1.0 / 6.0, 0.5), (-2.0, 3.0)]),
            "clip" | "clip_v2" | "linear" => {
                (dice.pick(&[-2.0, 0.0, 0.25]), dice.pick(&[0.25, 3.0]))
            }
            "pow" => (
                dice.pick(&[1.0, -0.5]),
                dice.pick(&[-1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0]),
            ),
            _ => (0.0, 0.0),
        };
        (name, alpha, beta)
    }

    pub(crate) fn op(&self) -> Result<EltwiseOp> {
        Ok(format!("{}:{}:{}", self.name, self.alpha, self.beta).parse()?)
    }

    /// Applies the algorithm to a result that already has an error.
    pub(crate) fn after(&self, input: Expected) -> Result<Expected> {
        // The ends of an interval say nothing of a pole between them.
        let has_pole = self.name == "pow" && self.beta < 0.0;
        let error = input.error.zip(&input.value, |error, x| {
            if has_pole && x.abs() < error {
                f32::INFINITY
            } else {
                error
            }
        });
        Expected { error, ..input }.then(|x| Ok(self.reference(x)))
    }

    /// libdnnl's form of the algorithm, if it has one with these parameters.
    pub(crate) fn in_libdnnl(&self) -> Option<impl Fn(&Tensor) -> Result<Tensor>> {
        let Self {
            name, alpha, beta, ..
        } = *self;
        // Version 2 has these two without parameters.
        let lacks_parameters = (name == "soft_relu" && alpha != 1.0)
            || (name == "hardswish" && (alpha, beta) != (1.0 / 6.0, 0.5));
        let number = self.number.filter(|_| !lacks_parameters)?;
        Some(move |src: &Tensor| operations::eltwise(number, src, alpha, beta))
    }

    fn in_f64(&self, x: f64) -> f64 {
        let (a, b) = (f64::from(self.alpha), f64::from(self.beta));
        let logistic = |x: f64| 1.0 / (1.0 + (-x).exp());
        let softplus = |x: f64| x.max(0.0) + (-x.abs()).exp().ln_1p();
        match self.name {
            "abs" => x.abs(),
            "clip" | "clip_v2" => x.clamp(a, b),
            "elu" if x < 0.0 => a * x.exp_m1(),
            "relu" if x < 0.0 && a == 0.0 => 0.0,
            "relu" if x < 0.0 => a * x,
            "elu" | "relu" => x,
            "exp" => x.exp(),
            "gelu_erf" => 0.5 * x * libm::erfc(-x / SQRT_2),
            "gelu_tanh" => x * logistic(2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))),
            "hardsigmoid" => (a * x + b).clamp(0.0, 1.0),
            "hardswish" => x * (a * x + b).clamp(0.0, 1.0),
            "linear" => a * x + b,
            "log" => x.ln(),
            "logistic" => logistic(x),
            "mish" => x * softplus(x).tanh(),
            "pow" => a * x.powf(b),
            "round" => x.round_ties_even(),
            "soft_relu" => softplus(a * x) / a,
            "sqrt" => x.sqrt(),
            "square" => x * x,
            "swish" => x * logistic(a * x),
            "tanh" => x.tanh(),
            other => unreachable!("`{other}` is in `ELTWISE`, but has no formula"),
        }
    }

    pub(crate) fn reference(&self, src: &Tensor) -> Expected {
        let (alpha, beta) = (f64::from(self.alpha), f64::from(self.beta));
        // Where terms cancel, the error goes with the terms and not with the result.
        let terms = |x: f64| match self.name {
            "linear" => (alpha * x).abs() + beta.abs(),
            "hardsigmoid" => ((alpha * x).abs() + beta.abs()).min(1.0 + 2.0 * beta.abs()),
            "hardswish" => ((alpha * x).abs() + beta.abs()).min(1.0 + 2.0 * beta.abs()) * x.abs(),
            "gelu_erf" | "gelu_tanh" => 2.0 * x.abs().min(16.0),
            _ => 0.0,
        };
        let result = |&x: &f32| {
            let (x, y) = (f64::from(x), self.in_f64(x.into()));
            let overflows = self.name == "pow" && x != 0.0 && x.powf(beta).abs() > f32::MAX.into();
            // oneDNN leaves open what becomes of NaN and infinities. xpu keeps NaN.
            match self.tolerance > 0.0 {
                _ if x.is_nan() => (x, 0.0),
                false => (f64::from(y as f32), 0.0),
                true if x.is_infinite() || overflows => (0.0, f64::INFINITY),
                true if y.is_infinite() => (y, 0.0),
                true => (
                    y,
                    f64::from(self.tolerance) * y.abs() + 4.0 * U * terms(x) + 16.0 * UNDERFLOW,
                ),
            }
        };
        Expected::from_f64(&src.dims, src.values.iter().map(result))
    }
}

/// In the order of libdnnl's numbers.
const BINARY: [(&str, BinaryOp); 12] = {
    use BinaryOp::*;
    [
        ("add", Add),
        ("mul", Mul),
        ("max", Max),
        ("min", Min),
        ("div", Div),
        ("sub", Sub),
        ("ge", Ge),
        ("gt", Gt),
        ("le", Le),
        ("lt", Lt),
        ("eq", Eq),
        ("ne", Ne),
    ]
};

/// A binary algorithm.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Binary(usize);

impl Binary {
    pub(crate) const ADD: Self = Self(0);
    pub(crate) const MUL: Self = Self(1);
    pub(crate) const DIV: Self = Self(4);

    pub(crate) fn named(name: &str) -> Option<Self> {
        BINARY
            .iter()
            .position(|entry| entry.0 == name.trim_start_matches("binary_"))
            .map(Self)
    }

    pub(crate) fn random(dice: &mut Dice) -> &'static str {
        dice.pick(&BINARY).0
    }

    pub(crate) fn op(self) -> BinaryOp {
        BINARY[self.0].1
    }

    pub(crate) fn reference(self, a: &Tensor, b: &Tensor) -> Result<Expected> {
        let dims = shape::broadcast(&a.dims, &b.dims)?;
        let mut value = operations::binary(0x1fff0 + self.0 as i32, a, b, &dims)?;
        if a.values.iter().any(|x| x.is_nan()) {
            // oneDNN leaves this open. xpu keeps NaN, and compares it as IEEE 754 does.
            let of_nan = match self.op() {
                BinaryOp::Ne => 1.0,
                BinaryOp::Ge | BinaryOp::Gt | BinaryOp::Le | BinaryOp::Lt | BinaryOp::Eq => 0.0,
                _ => f32::NAN,
            };
            value = value.zip(&a.expand(&dims), |y, x| if x.is_nan() { of_nan } else { y });
        }
        Ok(Expected::exact(value))
    }

    /// Applies the algorithm to a result that already has an error.
    pub(crate) fn after(self, input: Expected, operand: &Tensor) -> Result<Expected> {
        // The ends of an interval say nothing of an equality between them.
        let near = input
            .value
            .zip(&operand.expand(&input.value.dims), |a, b| (a - b).abs());
        let undecided = near.zip(&input.error, |distance, error| {
            error > 0.0 && distance <= error
        });
        let mut result = input.then(|x| self.reference(x, operand))?;
        if matches!(self.op(), BinaryOp::Eq | BinaryOp::Ne) {
            result.error = result.error.zip(
                &undecided,
                |error, undecided| if undecided { 1.0 } else { error },
            );
        }
        Ok(result)
    }
}
