//! The `matmul` driver.

use anyhow::{Result, ensure};
use xpu_onednn::{Arg, Matmul};

use super::{
    chain::Chain,
    integers::{self, ZeroPoints, with_zero_points},
    quantized::{self, Quantized},
};
use crate::{
    algorithms::Binary,
    attributes::masked,
    bench::{Bench, Operand, Placement},
    data::Type,
    distribution::summable,
    dnnl::operations,
    host,
    random::Dice,
    report::skip,
    syntax::shape::{self, text},
};

enum Weights {
    Float(Box<Operand>),
    Quantized(Box<Quantized>),
    /// For an integer source.
    Integer(Box<Operand>),
}

impl Weights {
    /// `types` are the source's and the weights'.
    fn new(bench: &mut Bench<'_>, dims: &[usize], types: [Type; 2]) -> Result<Self> {
        if integers::are_factors(&types) {
            let placement = bench.placement(1, "wtag", 0, "abx")?;
            let mut codes = bench.operand(Arg::Weights, dims, types[1], &placement)?;
            integers::fill_with_codes(bench, &mut codes, types[1], None);
            return Ok(Self::Integer(codes.into()));
        }
        if !types[1].is_float() {
            return Ok(Self::Quantized(Quantized::new(bench, dims, types)?.into()));
        }
        if bench
            .case
            .get("attr-scales")
            .or(bench.case.get("attr-zero-points"))
            .is_some()
        {
            return Err(skip("xpu scales only integer weights"));
        }
        let placement = bench.placement(1, "wtag", 0, "abx")?;
        Ok(Self::Float(
            bench
                .input(Arg::Weights, dims, types[1], &placement, 1.0)?
                .into(),
        ))
    }
}

pub(super) fn check(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (mut shapes, types) = (shape::shapes(&case.problem, 2..=3)?, case.types(2)?);
    let is_float = types[0].is_float() && types[2].is_float() && types[1] != Type::S32;
    if !is_float && !integers::are_factors(&types) {
        return Err(skip("xpu computes this in floating point only"));
    }
    let rank = shapes[0].len();
    ensure!(
        rank >= 2 && shapes[0][rank - 1] == shapes[1][rank - 2],
        "the shapes are not [..x]MxK:[..x]KxN"
    );
    // benchdnn's matmul has no --mb. Here it caps the first batch dimension.
    for shape in shapes.iter_mut().filter(|_| rank > 2) {
        shape[0] = shape[0].min(case.batch(shape[0])?);
    }
    let (left, right) = (&shapes[0], &shapes[1]);
    let dims = [
        shape::broadcast(&left[..rank - 2], &right[..rank - 2])?,
        vec![left[rank - 2], right[rank - 1]],
    ]
    .concat();
    ensure!(
        shapes.get(2).is_none_or(|stated| *stated == dims),
        "the result's shape is {}",
        text(&dims)
    );

    let mut dst = bench.destination(2, &dims, types[2])?;
    let mut src = bench.source(0, left, types[0], 1.0)?;
    let mut weights = Weights::new(bench, right, [types[0], types[1]])?;
    let bias_dims = masked(&dims, case.value("bia-mask", 2)?);
    let bias = case
        .bias_type(None)?
        .map(|data_type| bench.input(Arg::Bias, &bias_dims, data_type, &Placement::plain(), 2.0))
        .transpose()?;

    let k = left[rank - 1];
    bench.harden(&mut src, summable(k, 2.0), |i| i / k);
    let mut zero_points = ZeroPoints::default();
    let (mut expected, mut builder, weights) = match &mut weights {
        Weights::Float(weights) => {
            bench.harden(weights, summable(k, 2.0), |i| i % right[rank - 1]);
            let relative = bench.bounds().dot(k, &types[..2]);
            let expected = host::products::matmul(&src.data, &weights.data, &dims, relative);
            bench.confirm(&expected, k, || {
                operations::matmul(&src.data, &weights.data, &dims)
            })?;
            (
                expected,
                Matmul::builder(&src.desc, &weights.desc, &dst.desc),
                vec![&**weights],
            )
        }
        Weights::Integer(weights) => {
            integers::fill_with_codes(bench, &mut src, types[0], None);
            zero_points = ZeroPoints::of_matmul(bench, &types, [left, right])?;
            let [a, b] = zero_points.subtracted_from([&src.data, &weights.data]);
            let expected = integers::exact(host::products::matmul(&a, &b, &dims, 0.0))?;
            bench.confirm(&expected, k, || operations::matmul(&a, &b, &dims))?;
            let builder = Matmul::builder(&src.desc, &weights.desc, &dst.desc);
            (
                expected,
                with_zero_points!(builder, zero_points),
                vec![&**weights],
            )
        }
        Weights::Quantized(weights) => {
            let builder = Matmul::builder(&src.desc, &weights.codes.desc, &dst.desc);
            (
                weights.product(bench, &src, &dims),
                weights.describe(builder),
                weights.operands(),
            )
        }
    };
    if let Some(bias) = &bias {
        expected = Binary::ADD.after(expected, &bias.data)?;
        builder = builder.bias(&bias.desc);
    }
    if let Some(tiling) = case.get("tiling") {
        builder = builder.force_tiling(&tiling.to_lowercase());
    }
    let chain = Chain::new(bench, &mut dst, rank - 1, expected)?;
    let inputs: Vec<_> = [&src]
        .into_iter()
        .chain(weights)
        .chain(zero_points.operands())
        .chain(&bias)
        .chain(&chain.operands)
        .collect();
    bench.run(
        builder
            .post_ops(chain.post_ops.clone())
            .build(bench.engine())?,
        &inputs,
        &dst,
        &chain.expected,
    )
}

pub(super) fn random(dice: &mut Dice) -> String {
    let limit = if dice.tiny { 12 } else { dice.pick(&[40, 300]) };
    let [mut m, mut n, mut k] =
        [limit, limit, 4 * limit].map(|limit| if dice.one_in(60) { 0 } else { dice.size(limit) });
    let mut batch: Vec<usize> = (0..dice.pick(&[0, 0, 0, 1, 1, 2, 3]))
        .map(|_| dice.size(3))
        .collect();
    if dice.long {
        // More than eight rows and columns take the tiled kernels.
        [m, n] = dice.pick(&[[1, 1], [2, 1], [3, 8], [5, 8], [9, 9], [9, 17]]);
        k = dice.long_size(m.max(n));
        batch.clear();
    }
    let mut quantization = None;
    if !dice.long && dice.one_in(3) {
        let (codes, length, options) = quantized::random(dice, batch.len() + 2, 4 * limit);
        (k, quantization) = (length, Some((codes, options)));
    }
    let [left, right] = [(); 2].map(|()| dice.squashed(&batch));
    let batch = shape::broadcast(&left, &right).unwrap_or_default();
    let [left, right, dims] = [(left, [m, k]), (right, [k, n]), (batch, [m, n])]
        .map(|(batch, matrix)| [&batch[..], &matrix].concat());
    let rank = dims.len();
    let mut transposed = dice.shuffled_tag(rank, 0);
    transposed.order = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let [stag, mut wtag] = [(); 2].map(|()| {
        if dice.one_in(3) {
            transposed.text()
        } else {
            dice.tag(rank)
        }
    });
    let mask = if dice.rng.bool() {
        1 << (rank - 1)
    } else {
        dice.rng.usize(..1 << rank)
    };
    let bias = if dice.rng.bool() {
        format!("--bia-dt={} --bia-mask={mask}", dice.float())
    } else {
        String::new()
    };
    let (mut types, dtag, chain) = (dice.floats(3), dice.dtag(rank), Chain::random(dice, rank));
    if let Some((codes, options)) = quantization {
        types = format!("{}:{codes}:{} {options}", dice.float(), dice.float());
        if !dice.one_in(3) {
            wtag = transposed.text();
        }
    }
    let placement = dice.placement(&[&left, &right, &dims]);
    if !dice.long && !types.contains("--attr") && dice.one_in(3) {
        let batch = (1 << (rank - 2)) - 1;
        types = integers::random(dice, [batch | 1 << (rank - 2), batch | 1 << (rank - 1)]);
    }
    format!(
        "--dt={types} --stag={stag} --wtag={wtag} --dtag={dtag} {bias} {chain} {placement} {}:{}",
        text(&left),
        text(&right)
    )
}
