//! Functions of one element: their names, their parameters and their codes in kernels.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use crate::desc::float_bits::FloatBits;
use crate::error::{Error, Result, ensure};

/// A function of one element `x`: oneDNN's forward eltwise algorithms. NaN in gives NaN out.
///
/// It parses from benchdnn's `NAME[:ALPHA[:BETA]]`, where a missing number is 0.
///
/// ```
/// use xpu_onednn::EltwiseOp;
///
/// assert_eq!("clip:0:6".parse::<EltwiseOp>()?, EltwiseOp::Clip { min: 0.0, max: 6.0 });
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's formula explains its fields")]
pub enum EltwiseOp {
    /// `max(x, 0)`
    Relu,
    /// `x` if positive, else `alpha * x`
    LeakyRelu { alpha: f32 },
    /// `tanh(x)`
    Tanh,
    /// `x` if positive, else `alpha * (exp(x) - 1)`
    Elu { alpha: f32 },
    /// `x * x`
    Square,
    /// `|x|`
    Abs,
    /// `sqrt(x)`
    Sqrt,
    /// `alpha * x + beta`
    Linear { alpha: f32, beta: f32 },
    /// `ln(1 + exp(alpha * x)) / alpha`: softplus at 1, log-sigmoid at -1
    SoftRelu { alpha: f32 },
    /// `1 / (1 + exp(-x))`
    Logistic,
    /// `exp(x)`
    Exp,
    /// GELU by its `tanh` approximation
    GeluTanh,
    /// GELU: `x * (1 + erf(x / sqrt(2))) / 2`
    GeluErf,
    /// `x / (1 + exp(-alpha * x))`: SiLU at 1
    Swish { alpha: f32 },
    /// `ln(x)`
    Log,
    /// `x`, limited to `min..=max`
    Clip { min: f32, max: f32 },
    /// `alpha * x.powf(beta)`
    Pow { alpha: f32, beta: f32 },
    /// The nearest integer, ties to even
    Round,
    /// `x * tanh(ln(1 + exp(x)))`
    Mish,
    /// `alpha * x + beta`, limited to `0..=1`
    HardSigmoid { alpha: f32, beta: f32 },
    /// `x` times its hard sigmoid
    HardSwish { alpha: f32, beta: f32 },
}

impl EltwiseOp {
    /// Every operation, with these parameters where it takes any.
    pub(crate) fn all(alpha: f32, beta: f32) -> [Self; 21] {
        use EltwiseOp::*;
        [
            Relu,
            LeakyRelu { alpha },
            Tanh,
            Elu { alpha },
            Square,
            Abs,
            Sqrt,
            Linear { alpha, beta },
            SoftRelu { alpha },
            Logistic,
            Exp,
            GeluTanh,
            GeluErf,
            Swish { alpha },
            Log,
            Clip {
                min: alpha,
                max: beta,
            },
            Pow { alpha, beta },
            Round,
            Mish,
            HardSigmoid { alpha, beta },
            HardSwish { alpha, beta },
        ]
    }

    /// oneDNN's name for the algorithm (without `eltwise_`), its alpha and its beta.
    pub(crate) fn parts(self) -> (&'static str, f32, f32) {
        match self {
            Self::Relu => ("relu", 0.0, 0.0),
            Self::LeakyRelu { alpha } => ("relu", alpha, 0.0),
            Self::Tanh => ("tanh", 0.0, 0.0),
            Self::Elu { alpha } => ("elu", alpha, 0.0),
            Self::Square => ("square", 0.0, 0.0),
            Self::Abs => ("abs", 0.0, 0.0),
            Self::Sqrt => ("sqrt", 0.0, 0.0),
            Self::Linear { alpha, beta } => ("linear", alpha, beta),
            Self::SoftRelu { alpha } => ("soft_relu", alpha, 0.0),
            Self::Logistic => ("logistic", 0.0, 0.0),
            Self::Exp => ("exp", 0.0, 0.0),
            Self::GeluTanh => ("gelu_tanh", 0.0, 0.0),
            Self::GeluErf => ("gelu_erf", 0.0, 0.0),
            Self::Swish { alpha } => ("swish", alpha, 0.0),
            Self::Log => ("log", 0.0, 0.0),
            Self::Clip { min, max } => ("clip", min, max),
            Self::Pow { alpha, beta } => ("pow", alpha, beta),
            Self::Round => ("round", 0.0, 0.0),
            Self::Mish => ("mish", 0.0, 0.0),
            Self::HardSigmoid { alpha, beta } => ("hardsigmoid", alpha, beta),
            Self::HardSwish { alpha, beta } => ("hardswish", alpha, beta),
        }
    }

    /// The number that stands for this operation in kernels: its value in the enum of
    /// `cl/maths.cl`. A new one also needs a case in `eltwise` there, and a place in [`Self::all`].
    pub(crate) fn code(self) -> u32 {
        match self {
            Self::Relu => 0,
            Self::LeakyRelu { .. } => 1,
            Self::Tanh => 2,
            Self::Elu { .. } => 3,
            Self::Square => 4,
            Self::Abs => 5,
            Self::Sqrt => 6,
            Self::Linear { .. } => 7,
            Self::SoftRelu { .. } => 8,
            Self::Logistic => 9,
            Self::Exp => 10,
            Self::GeluTanh => 11,
            Self::GeluErf => 12,
            Self::Swish { .. } => 13,
            Self::Log => 14,
            Self::Clip { .. } => 15,
            Self::Pow { .. } => 16,
            Self::Round => 17,
            Self::Mish => 18,
            Self::HardSigmoid { .. } => 19,
            Self::HardSwish { .. } => 20,
        }
    }

    /// Refuses parameters for which the function is not defined.
    pub(crate) fn check(self) -> Result<()> {
        let (name, alpha, beta) = self.parts();
        ensure!(
            !alpha.is_nan() && !beta.is_nan(),
            "{name} has a NaN parameter"
        );
        match self {
            Self::Clip { min, max } => {
                ensure!(
                    min <= max,
                    "clip's minimum {min} is above its maximum {max}"
                );
            }
            Self::SoftRelu { alpha } => {
                ensure!(alpha != 0.0, "soft_relu divides by alpha, which is 0");
            }
            Self::Relu
            | Self::LeakyRelu { .. }
            | Self::Tanh
            | Self::Elu { .. }
            | Self::Square
            | Self::Abs
            | Self::Sqrt
            | Self::Linear { .. }
            | Self::Logistic
            | Self::Exp
            | Self::GeluTanh
            | Self::GeluErf
            | Self::Swish { .. }
            | Self::Log
            | Self::Pow { .. }
            | Self::Round
            | Self::Mish
            | Self::HardSigmoid { .. }
            | Self::HardSwish { .. } => {}
        }
        Ok(())
    }

    /// What `Eq` and `Hash` compare. They cannot be derived, because the parameters are floats.
    fn key(&self) -> (std::mem::Discriminant<Self>, FloatBits, FloatBits) {
        let (_, alpha, beta) = self.parts();
        (std::mem::discriminant(self), alpha.into(), beta.into())
    }
}

impl PartialEq for EltwiseOp {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for EltwiseOp {}

impl Hash for EltwiseOp {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for EltwiseOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (name, 0.0, 0.0) => write!(f, "eltwise_{name}"),
            (name, alpha, 0.0) => write!(f, "eltwise_{name}:{alpha}"),
            (name, alpha, beta) => write!(f, "eltwise_{name}:{alpha}:{beta}"),
        }
    }
}

impl FromStr for EltwiseOp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| Error::invalid(format!("eltwise operation {text:?}: {why}"));
        let lower = text.to_ascii_lowercase();
        let mut fields = lower.splitn(3, ':').map(str::trim);
        let name = fields
            .next()
            .unwrap_or_default()
            .trim_start_matches("eltwise_");
        // benchdnn's `relu_dst` and `clip_v2` differ from `relu` and `clip` only in the backward
        // pass, which this crate does not have.
        let name = name.trim_end_matches("_dst").trim_end_matches("_v2");
        let mut number = || {
            let parsed = fields.next().map_or(Ok(0.0), str::parse::<f32>);
            parsed.map_err(|_| refuse("expected NAME[:ALPHA[:BETA]]"))
        };
        let (alpha, beta) = (number()?, number()?);
        match Self::all(alpha, beta)
            .into_iter()
            .find(|op| op.parts().0 == name)
        {
            Some(Self::Relu) if alpha != 0.0 => Ok(Self::LeakyRelu { alpha }),
            Some(op) => Ok(op),
            None => Err(refuse("no algorithm has that name")),
        }
    }
}
