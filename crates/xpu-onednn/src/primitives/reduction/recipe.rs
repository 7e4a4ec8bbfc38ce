use bytemuck::{Pod, Zeroable};

use crate::desc::float_bits::FloatBits;
use crate::desc::ops::BinaryOp;
use crate::error::{Result, ensure};

pub(super) const RECIPE: &str = include_str!("recipe.cl");

/// How a reduction combines elements. Any NaN makes the result NaN.
///
/// In the Lp norms, `s` is the sum of `|x|.powf(p)`, and `p` is at least 1.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's formula explains its fields")]
pub enum ReductionOp {
    /// The sum: 0 of no elements
    Sum,
    /// The mean: NaN of no elements
    Mean,
    /// The minimum: infinity of no elements
    Min,
    /// The maximum: minus infinity of no elements
    Max,
    /// The product: 1 of no elements
    Product,
    /// `max(s, epsilon).powf(1 / p)`
    NormLpMax { p: f32, epsilon: f32 },
    /// `(s + epsilon).powf(1 / p)`
    NormLpSum { p: f32, epsilon: f32 },
    /// `max(s, epsilon)`
    NormLpPowerPMax { p: f32, epsilon: f32 },
    /// `s + epsilon`
    NormLpPowerPSum { p: f32, epsilon: f32 },
}

// The discriminants are the codes of `recipe.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Finish {
    Nothing,
    Divide,
    Add,
    Max,
}

/// A [`ReductionOp`] taken apart, in a form that can key the cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Algorithm {
    name: &'static str,
    combine: BinaryOp,
    finish: Finish,
    root: bool,
    /// `p` and `epsilon`.
    norm: Option<(FloatBits, FloatBits)>,
}

/// `Recipe` of `recipe.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Recipe {
    power: f32,
    combine: u32,
    finish: u32,
    operand: f32,
    root: f32,
    unused: u32,
}

impl From<ReductionOp> for Algorithm {
    fn from(op: ReductionOp) -> Self {
        use ReductionOp::*;
        let plain = |name, combine, finish| Self {
            name,
            combine,
            finish,
            root: false,
            norm: None,
        };
        let norm = |name, finish, root, p: f32, epsilon: f32| Self {
            root,
            norm: Some((p.into(), epsilon.into())),
            ..plain(name, BinaryOp::Add, finish)
        };
        match op {
            Sum => plain("sum", BinaryOp::Add, Finish::Nothing),
            Mean => plain("mean", BinaryOp::Add, Finish::Divide),
            Min => plain("min", BinaryOp::Min, Finish::Nothing),
            Max => plain("max", BinaryOp::Max, Finish::Nothing),
            Product => plain("mul", BinaryOp::Mul, Finish::Nothing),
            NormLpMax { p, epsilon } => norm("norm_lp_max", Finish::Max, true, p, epsilon),
            NormLpSum { p, epsilon } => norm("norm_lp_sum", Finish::Add, true, p, epsilon),
            NormLpPowerPMax { p, epsilon } => {
                norm("norm_lp_power_p_max", Finish::Max, false, p, epsilon)
            }
            NormLpPowerPSum { p, epsilon } => {
                norm("norm_lp_power_p_sum", Finish::Add, false, p, epsilon)
            }
        }
    }
}

impl Algorithm {
    fn p_and_epsilon(&self) -> (f32, f32) {
        self.norm
            .map_or((0.0, 0.0), |(p, epsilon)| (p.get(), epsilon.get()))
    }

    pub(super) fn check(&self) -> Result<()> {
        let (p, epsilon) = self.p_and_epsilon();
        ensure!(
            self.norm.is_none() || (p.is_finite() && p >= 1.0),
            "p is {p}: it must be finite and at least 1"
        );
        ensure!(!epsilon.is_nan(), "epsilon is NaN");
        Ok(())
    }

    /// For results that each combine `count` elements.
    pub(super) fn recipe(&self, count: usize) -> Recipe {
        let (p, epsilon) = self.p_and_epsilon();
        Recipe {
            power: p,
            combine: self.combine as u32,
            finish: self.finish as u32,
            operand: if self.finish == Finish::Divide {
                count as f32
            } else {
                epsilon
            },
            root: if self.root { p } else { 0.0 },
            unused: 0,
        }
    }

    pub(super) fn verbose(&self) -> String {
        let (p, epsilon) = self.p_and_epsilon();
        format!("alg:reduction_{} p:{p} eps:{epsilon}", self.name)
    }
}

impl Recipe {
    /// The recipes of a pass that leaves partial results, and of the pass that combines those.
    pub(super) fn split(self) -> (Self, Self) {
        (
            Self {
                finish: Finish::Nothing as u32,
                root: 0.0,
                ..self
            },
            Self { power: 0.0, ..self },
        )
    }
}
