//! Quantised weights for the `matmul` driver.

use anyhow::{Result, ensure};
use xpu_onednn::{Arg, MatmulBuilder};

use crate::{
    attributes::{self, Grouped, masked},
    bench::{Bench, Operand, Placement},
    data::{Tensor, Type},
    distribution::summable,
    expected::Expected,
    host::{self, quantized::Weights},
    random::Dice,
    report::skip,
};

/// The operands that make quantised weights.
pub(super) struct Quantized {
    pub(super) codes: Operand,
    scales: Operand,
    zero_points: Option<Operand>,
}

impl Quantized {
    /// Random weights for a source of type `src`, as `--attr-scales` and `--attr-zero-points` describe
    /// them. The second part of `--wtag`, if it has one, lays out the scales and the zero points.
    pub(super) fn new(
        bench: &mut Bench<'_>,
        dims: &[usize],
        [src, code_type]: [Type; 2],
    ) -> Result<Self> {
        let (case, rank) = (bench.case, dims.len());
        let scales = attributes::of_weights(case.get("attr-scales"), rank, Type::F32)?;
        let scales = scales.ok_or_else(|| skip("xpu's integer weights need --attr-scales"))?;
        let zero_points = attributes::of_weights(case.get("attr-zero-points"), rank, Type::S32)?;

        let placement = bench.placement(1, "wtag", 0, "abx")?;
        let mut codes = bench.operand(Arg::Weights, dims, code_type, &placement)?;
        // Every code of the type is about as likely.
        let half = 2f32.powi(code_type.bits() as i32 - 1);
        let middle = code_type.lowest() + half;
        bench.fill(&mut codes, |_, x| (middle + x * half).floor());

        let mut scale_operand = grouped(bench, Arg::WeightsScales, dims, &scales)?;
        bench.fill(&mut scale_operand, |_, x| scales.value.unwrap_or(x / half));
        if scales.value.is_none() {
            // A weight must stay finite in the source's type, to which it may be rounded.
            let range = summable(dims[rank - 2], 2.0);
            let largest = range.end().min(-src.lowest()) / (4.0 * half);
            let columns = scale_operand.data.dims[rank - 1].max(1);
            bench.harden(&mut scale_operand, *range.start()..=largest, |i| {
                i % columns
            });
        }
        let zero_points = zero_points.map(|described| -> Result<Operand> {
            let mut operand = grouped(bench, Arg::WeightsZeroPoints, dims, &described)?;
            bench.fill(&mut operand, |_, x| {
                described.value.unwrap_or(middle + x * half)
            });
            Ok(operand)
        });
        Ok(Self {
            codes,
            scales: scale_operand,
            zero_points: zero_points.transpose()?,
        })
    }

    pub(super) fn describe(&self, builder: MatmulBuilder) -> MatmulBuilder {
        let builder = builder.weights_scales(&self.scales.desc);
        match &self.zero_points {
            Some(zero_points) => builder.weights_zero_points(&zero_points.desc),
            None => builder,
        }
    }

    pub(super) fn operands(&self) -> Vec<&Operand> {
        let always = [&self.codes, &self.scales];
        always.into_iter().chain(&self.zero_points).collect()
    }

    /// The product, of shape `dims`, of `src` and these weights.
    pub(super) fn product(&self, bench: &Bench<'_>, src: &Operand, dims: &[usize]) -> Expected {
        let none = Tensor::from_fn(&vec![1; dims.len()], |_| 0.0);
        let weights = Weights {
            codes: &self.codes.data,
            scales: &self.scales.data,
            zero_points: self.zero_points.as_ref().map_or(&none, |it| &it.data),
        };
        host::quantized::matmul((&src.data, src.data_type), &weights, dims, bench.bounds())
    }
}

fn grouped(bench: &Bench<'_>, arg: Arg, weights: &[usize], described: &Grouped) -> Result<Operand> {
    let (mut dims, k_axis) = (masked(weights, described.mask), weights.len() - 2);
    if described.mask >> k_axis & 1 == 1 {
        ensure!(
            dims[k_axis].is_multiple_of(described.group),
            "the group of {arg} does not divide K"
        );
        dims[k_axis] /= described.group;
    }
    let tag = bench.case.part("wtag", 1)?.unwrap_or("abx");
    bench.operand(arg, &dims, described.data_type, &Placement::Tag(tag.into()))
}

/// A type of codes, a K of about `limit` at most, and the options that describe the groups.
pub(super) fn random(dice: &mut Dice, rank: usize, limit: usize) -> (&'static str, usize, String) {
    // One problem in five has groups that only the general kernel takes.
    let group = match dice.one_in(5) {
        true => dice.size(9),
        false => dice.pick(&[16, 32, 32, 48, 64, 128]),
    };
    let step = if group % 32 == 16 { 2 * group } else { group };
    let k = step * dice.size((limit / step).max(1));
    let option = |dice: &mut Dice, name: &str, data_type: &str| {
        let any_mask = dice.rng.usize(..1 << rank);
        let mask = dice
            .pick(&[(1 << rank) - 1, 3 << (rank - 2), any_mask])
            .max(1);
        format!("--attr-{name}=wei:{mask}:{data_type}:{group}x1")
    };
    let scale_type = dice.float();
    let mut options = option(dice, "scales", scale_type);
    if dice.rng.bool() {
        let data_type = dice.pick(&["f32", "f16", "bf16", "s32", "s8", "u8", "s4", "u4"]);
        options = format!("{options} {}", option(dice, "zero-points", data_type));
    }
    (dice.pick(&["s4", "u4", "s8", "u8"]), k, options)
}
