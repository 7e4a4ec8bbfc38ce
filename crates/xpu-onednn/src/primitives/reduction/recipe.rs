//! Breaks a reduction into the three steps of `recipe.cl`: prepare each element, combine them, and
//! finish the total. For the L2 norm those are: square, add, and add epsilon and take the root.

use bytemuck::{Pod, Zeroable};

use super::op::ReductionOp;
use crate::cl::shrink_for_sum_of;
use crate::desc::float_bits::FloatBits;
use crate::desc::ops::BinaryOp;
use crate::error::{Result, ensure};

pub(super) const RECIPE: &str = include_str!("recipe.cl");

/// What is done to the total: nothing, divide it by the count, add epsilon, or take the larger of
/// it and epsilon. The discriminants are the values of the enum in `recipe.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Finish {
    Nothing,
    Divide,
    Add,
    Max,
}

/// A [`ReductionOp`] as its steps. Unlike that, it is `Eq` and `Hash`, so it can key the cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ReductionAlgorithm {
    name: &'static str,
    combine: BinaryOp,
    finish: Finish,
    /// Whether the `p`-th root is taken last.
    root: bool,
    /// `p` and `epsilon`, for an Lp norm.
    norm: Option<(FloatBits, FloatBits)>,
}

/// `Recipe` of `recipe.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Recipe {
    power: f32,
    combine: u32,
    finish: u32,
    finish_operand: f32,
    root: f32,
    shrink: f32,
}

impl From<ReductionOp> for ReductionAlgorithm {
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

impl ReductionAlgorithm {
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

    /// The kernel's argument, where each result combines `count` elements.
    pub(super) fn recipe(&self, count: usize) -> Recipe {
        let (p, epsilon) = self.p_and_epsilon();
        let shrink = match self.finish {
            Finish::Divide => shrink_for_sum_of(count as f32),
            Finish::Nothing | Finish::Add | Finish::Max => 1.0,
        };
        Recipe {
            power: p,
            combine: self.combine.code(),
            finish: self.finish as u32,
            finish_operand: match self.finish {
                Finish::Divide => count as f32 * shrink,
                Finish::Nothing | Finish::Add | Finish::Max => epsilon,
            },
            root: if self.root { p } else { 0.0 },
            shrink,
        }
    }

    pub(super) fn verbose(&self) -> String {
        let (p, epsilon) = self.p_and_epsilon();
        format!("alg:reduction_{} p:{p} eps:{epsilon}", self.name)
    }
}

impl Recipe {
    /// The recipes for two passes. The first prepares and combines, and leaves partial results. The
    /// second combines those and finishes. A partial result has at most `terms` elements.
    pub(super) fn split(self, terms: usize) -> (Self, Self) {
        let shrink = self.shrink.max(shrink_for_sum_of(terms as f32));
        (
            Self {
                finish: Finish::Nothing as u32,
                root: 0.0,
                shrink,
                ..self
            },
            Self {
                power: 0.0,
                shrink: self.shrink / shrink,
                ..self
            },
        )
    }
}
