//! The `matmul` driver.

use anyhow::{Result, ensure};
use xpu_onednn::{Arg, Matmul};

use super::chain::Chain;
use crate::{
    algorithms::Binary,
    attributes::masked,
    bench::{Bench, Placement},
    distribution::summable,
    dnnl::operations,
    host,
    random::Dice,
    syntax::shape::{self, text},
};

pub(super) fn check(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (mut shapes, types) = (shape::shapes(&case.problem, 2..=3)?, case.float_types(2)?);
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
    let mut weights = bench.input(
        Arg::Weights,
        right,
        types[1],
        &bench.placement(1, "wtag", 0, "abx")?,
        1.0,
    )?;
    let bias_dims = masked(&dims, case.value("bia-mask", 2)?);
    let bias = case
        .bias_type(None)?
        .map(|data_type| bench.input(Arg::Bias, &bias_dims, data_type, &Placement::plain(), 2.0))
        .transpose()?;

    let (k, n) = (left[rank - 1], right[rank - 1]);
    bench.harden(&mut src, summable(k, 2.0), |i| i / k);
    bench.harden(&mut weights, summable(k, 2.0), |i| i % n);
    let relative = bench.bounds().dot(k, &types[..2]);
    let mut expected = host::products::matmul(&src.data, &weights.data, &dims, relative);
    bench.confirm(&expected, k, || {
        operations::matmul(&src.data, &weights.data, &dims)
    })?;
    let mut builder = Matmul::builder(&src.desc, &weights.desc, &dst.desc);
    if let Some(bias) = &bias {
        expected = Binary::ADD.after(expected, &bias.data)?;
        builder = builder.bias(&bias.desc);
    }
    if let Some(tiling) = case.get("tiling") {
        builder = builder.force_tiling(&tiling.to_lowercase());
    }
    let chain = Chain::new(bench, &mut dst, rank - 1, expected)?;
    let inputs: Vec<_> = [&src, &weights]
        .into_iter()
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
        // More than four rows and columns take the tiled kernels.
        [m, n] = dice.pick(&[[1, 1], [2, 1], [3, 8], [5, 8], [8, 5], [9, 17]]);
        k = dice.long_size(m.max(n));
        batch.clear();
    }
    let [left, right] = [(); 2].map(|()| dice.squashed(&batch));
    let batch = shape::broadcast(&left, &right).unwrap_or_default();
    let [left, right, dims] = [(left, [m, k]), (right, [k, n]), (batch, [m, n])]
        .map(|(batch, matrix)| [&batch[..], &matrix].concat());
    let rank = dims.len();
    let mut transposed = dice.shuffled_tag(rank, 0);
    transposed.order = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let [stag, wtag] = [(); 2].map(|()| {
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
    let (types, dtag, chain) = (dice.floats(3), dice.dtag(rank), Chain::random(dice, rank));
    let placement = dice.placement(&[&left, &right, &dims]);
    format!(
        "--dt={types} --stag={stag} --wtag={wtag} --dtag={dtag} {bias} {chain} {placement} {}:{}",
        text(&left),
        text(&right)
    )
}
