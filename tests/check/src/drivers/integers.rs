//! Two integer factors and their zero points, for the `matmul` and `conv` drivers.

use anyhow::Result;
use xpu_onednn::Arg;

use crate::{
    attributes::{self, masked},
    bench::{Bench, Operand, Placement},
    data::{Tensor, Type},
    expected::Expected,
    random::Dice,
    report::skip,
};

/// Whether the first two `types` are 8-bit integers.
pub(super) fn are_factors(types: &[Type]) -> bool {
    (types[..2].iter()).all(|data_type| matches!(data_type, Type::U8 | Type::S8))
}

/// Makes every value of the 8-bit type `codes` about as likely, unless there is one `value`.
pub(super) fn fill_with_codes(
    bench: &mut Bench<'_>,
    operand: &mut Operand,
    codes: Type,
    value: Option<f32>,
) {
    bench.fill(operand, |_, x| {
        value.unwrap_or((codes.lowest() + 128.0 * (1.0 + x)).floor())
    });
}

/// The zero points of `--attr-zero-points`: the source's, and the weights'.
#[derive(Default)]
pub(super) struct ZeroPoints(pub(super) [Option<Operand>; 2]);

impl ZeroPoints {
    /// `per_oc` names the axis `channel`. `shape` gives a factor's zero points their dimensions, from
    /// its index and their mask, or `None` if xpu has no such zero points.
    fn new(
        bench: &mut Bench<'_>,
        types: &[Type],
        channel: usize,
        shape: impl Fn(usize, usize) -> Option<Vec<usize>>,
    ) -> Result<Self> {
        if bench.case.get("attr-scales").is_some() {
            return Err(skip("xpu scales an integer product with post-ops"));
        }
        let described = attributes::zero_points(bench.case.get("attr-zero-points"), channel)?;
        let mut operands = Self::default();
        for (index, arg) in [Arg::SrcZeroPoints, Arg::WeightsZeroPoints]
            .into_iter()
            .enumerate()
        {
            let Some(described) = &described[index] else {
                continue;
            };
            let dims = shape(index, described.mask)
                .ok_or_else(|| skip("xpu's zero points do not vary within a sum"))?;
            let mut operand =
                bench.operand(arg, &dims, described.data_type, &Placement::plain())?;
            let codes = if described.data_type == Type::S32 {
                types[index]
            } else {
                described.data_type
            };
            fill_with_codes(bench, &mut operand, codes, described.value);
            operands.0[index] = Some(operand);
        }
        Ok(operands)
    }

    /// For factors of these `shapes`.
    pub(super) fn of_matmul(
        bench: &mut Bench<'_>,
        types: &[Type],
        shapes: [&[usize]; 2],
    ) -> Result<Self> {
        let last = shapes[0].len() - 1;
        Self::new(bench, types, last, |index, mask| {
            Some(masked(shapes[index], mask)).filter(|dims| dims[last - index] == 1)
        })
    }

    pub(super) fn of_convolution(
        bench: &mut Bench<'_>,
        types: &[Type],
        outputs: usize,
    ) -> Result<Self> {
        Self::new(bench, types, 1, |index, mask| match (index, mask) {
            (_, 0) => Some(vec![1]),
            (1, 2) => Some(vec![outputs]),
            _ => None,
        })
    }

    /// Each factor less its zero points. A list of those runs along the factor's outermost axes.
    pub(super) fn subtracted_from(&self, factors: [&Tensor; 2]) -> [Tensor; 2] {
        [0, 1].map(|index| {
            let factor = factors[index];
            let Some(Operand { data: zeros, .. }) = &self.0[index] else {
                return factor.clone();
            };
            let zeros = match zeros.dims[..] {
                [count] => Tensor::from_fn(&factor.dims, |i| {
                    zeros.values[i / (factor.values.len() / count)]
                }),
                _ => zeros.expand(&factor.dims),
            };
            factor.zip(&zeros, |code, zero| code - zero)
        })
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.0.iter().flatten()
    }
}

/// Gives a builder the descriptors of [`ZeroPoints`].
macro_rules! with_zero_points {
    ($builder:expr, $zero_points:expr) => {{
        let (mut builder, [src, weights]) = ($builder, &$zero_points.0);
        if let Some(operand) = src {
            builder = builder.src_zero_points(&operand.desc);
        }
        if let Some(operand) = weights {
            builder = builder.weights_zero_points(&operand.desc);
        }
        builder
    }};
}
pub(super) use with_zero_points;

/// Allows the host's sums no error. They are rounded to `f32` once, as are the results that meet them.
pub(super) fn exact(sums: Expected) -> Result<Expected> {
    match sums
        .value
        .values
        .iter()
        .all(|sum| sum.abs() < 2f32.powi(31))
    {
        true => Ok(Expected::exact(sums.value)),
        false => Err(skip("a sum wraps, and the reference does not")),
    }
}

/// A value for `--dt` and an option for the zero points, whose masks are 0 or at most these.
pub(super) fn random(dice: &mut Dice, masks: [usize; 2]) -> String {
    let [src, weights] = [(); 2].map(|()| dice.pick(&["u8", "s8"]));
    let mut entries = Vec::new();
    for ((name, own), most) in [("src", src), ("wei", weights)].into_iter().zip(masks) {
        let (some, data_type) = (
            dice.rng.usize(..) & most,
            dice.pick(&[own, own, "u8", "s8", "s32"]),
        );
        match dice.pick(&[None, Some(0), Some(most), Some(some)]) {
            None => {}
            Some(0) => entries.push(format!("{name}:common:{}:{data_type}", dice.rng.u8(..128))),
            Some(mask) => entries.push(format!("{name}:{mask}:{data_type}")),
        }
    }
    let any = dice.any_type();
    let dst = dice.pick(&["s32", "s32", "f32", any]);
    format!(
        "{src}:{weights}:{dst} --attr-zero-points={}",
        entries.join("+")
    )
}
