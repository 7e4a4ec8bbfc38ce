//! The reductions that a user can ask for.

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
