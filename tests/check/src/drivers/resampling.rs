//! The `resampling` driver.

use anyhow::{Result, bail};
use xpu_onednn::{Resampling, ResamplingOp};

use super::chain::Chain;
use crate::{
    bench::Bench, distribution::summable, dnnl::operations, host, random::Dice, syntax::shape,
};

pub(super) fn check(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let ([mut from, mut to], types) = (shape::resized(&case.problem)?, case.types(1)?);
    from[0] = case.batch(from[0])?;
    to[0] = from[0];
    let op = match case
        .word("alg", "nearest")
        .trim_start_matches("resampling_")
    {
        "nearest" => ResamplingOp::Nearest,
        "linear" => ResamplingOp::Linear,
        other => bail!("there is no algorithm `{other}`"),
    };
    let is_linear = op == ResamplingOp::Linear;
    let mut dst = bench.destination(1, &to, types[1])?;
    let mut src = bench.source(0, &from, types[0], 1.0)?;
    let plane: usize = from[2..].iter().product();
    bench.harden(&mut src, summable(8, 1.0), |i| i / plane);

    let expected = host::resampling::resize(&src.data, &to, is_linear);
    // libdnnl finds positions in f32, so its error grows with an axis as that of a sum would.
    if from[2..]
        .iter()
        .chain(&to[2..])
        .all(|&length| length <= 256)
    {
        bench.confirm(&expected, 8, || {
            operations::resampling(is_linear, &src.data, &to)
        })?;
    }
    let chain = Chain::new(bench, &mut dst, 1, expected)?;
    let builder = Resampling::builder(op, &src.desc, &dst.desc).post_ops(chain.post_ops.clone());
    let inputs: Vec<_> = [&src].into_iter().chain(&chain.operands).collect();
    bench.run(
        builder.build(bench.engine())?,
        &inputs,
        &dst,
        &chain.expected,
    )
}

pub(super) fn random(dice: &mut Dice) -> String {
    let letters = dice.pick(&["w", "hw", "hw", "dhw"]);
    let limit = if dice.tiny { [9, 4, 3] } else { [120, 30, 8] }[letters.len() - 1];
    let (batch, channels) = (dice.size(3), dice.size(if dice.tiny { 5 } else { 40 }));
    let axis = |letter| {
        let (input, any) = (dice.size(limit), dice.size(limit));
        let output = dice.pick(&[input, 2 * input, input.div_ceil(2), any, any]);
        format!("_i{letter}{input}o{letter}{output}")
    };
    let problem = format!(
        "mb{batch}ic{channels}{}",
        letters.chars().map(axis).collect::<String>()
    );
    let [src, dst] = shape::resized(&problem).unwrap_or_default();
    let (name, rank) = (dice.pick(&["nearest", "linear"]), src.len());
    let types = match dice.one_in(4) {
        true => format!("{}:{}", dice.any_type(), dice.any_type()),
        false => dice.floats(2),
    };
    let (stag, dtag, chain) = (dice.tag(rank), dice.dtag(rank), Chain::random(dice, rank));
    let placement = dice.placement(&[&src, &dst]);
    format!("--alg={name} --dt={types} --stag={stag} --dtag={dtag} {chain} {placement} {problem}")
}
