//! The `reduction` driver.

use anyhow::{Result, ensure};
use xpu_onednn::{Reduction, ReductionOp};

use crate::{
    bench::Bench,
    data::Tensor,
    distribution::{ANY_MAGNITUDE, summable},
    dnnl::operations,
    host,
    random::Dice,
    syntax::shape::{self, text},
};

/// In the order of libdnnl's numbers.
const NAMES: [&str; 9] = [
    "max",
    "min",
    "sum",
    "mul",
    "mean",
    "norm_lp_max",
    "norm_lp_sum",
    "norm_lp_power_p_max",
    "norm_lp_power_p_sum",
];

pub(super) fn check(bench: &mut Bench<'_>) -> Result<()> {
    use ReductionOp::*;
    let case = bench.case;
    let (shapes, types) = (shape::shapes(&case.problem, 2..=2)?, case.types(1)?);
    let (from, to) = (&shapes[0], &shapes[1]);
    ensure!(
        from.iter().zip(to).all(|(a, b)| a == b || *b == 1),
        "{} does not reduce to {}",
        text(from),
        text(to)
    );
    let name = case.word("alg", "sum");
    let Some(number) = NAMES
        .iter()
        .position(|&known| known == name.trim_start_matches("reduction_"))
    else {
        anyhow::bail!("there is no algorithm `{name}`");
    };
    let (p, epsilon) = (case.value("p", 1.0)?, case.value("eps", 0.0)?);
    let op = [
        Max,
        Min,
        Sum,
        Product,
        Mean,
        NormLpMax { p, epsilon },
        NormLpSum { p, epsilon },
        NormLpPowerPMax { p, epsilon },
        NormLpPowerPSum { p, epsilon },
    ][number];

    let mut src = bench.source(0, from, types[0], 1.0)?;
    let terms: usize = from
        .iter()
        .zip(to)
        .filter(|(a, b)| a != b)
        .map(|(a, _)| a)
        .product();
    let owners = Tensor::from_fn(to, |i| i).expand(from).values;
    let magnitudes = match op {
        Max | Min | Mean => ANY_MAGNITUDE,
        Sum => summable(terms, 1.0),
        _ => summable(terms, p),
    };
    bench.harden(&mut src, magnitudes, |i| owners[i]);
    if op == Product {
        // Factors this close to 1 or -1 keep the product in range, whatever `--data` is.
        let spread = (2.0 / (terms as f32).sqrt()).min(0.4);
        bench.fill(&mut src, |i, x| {
            (1.0 + spread * x)
                * if x.to_bits() >> 8 & 1 == i as u32 & 1 {
                    1.0
                } else {
                    -1.0
                }
        });
    }
    let dst = bench.destination(1, to, types[1])?;
    let primitive = Reduction::builder(op, &src.desc, &dst.desc).build(bench.engine())?;

    let expected = host::reductions::reduction(op, &src.data, &owners, to, terms, bench.bounds())?;
    // libdnnl has no reduction of one element or of none.
    if terms > 1 {
        let algorithm = 0x2fff2 + number as i32;
        bench.confirm(&expected, terms, || {
            operations::reduction(algorithm, &src.data, to, p, epsilon)
        })?;
    }
    bench.run(primitive, &[&src], &dst, &expected)
}

pub(super) fn random(dice: &mut Dice) -> String {
    let (from, axis) = dice.rows(5, false);
    let mut to = dice.squashed(&from);
    to[axis] = 1;
    let (name, p, epsilon) = (
        dice.pick(&NAMES),
        dice.pick(&[1.0, 2.0, 2.5]),
        dice.pick(&[0.0, 0.5]),
    );
    let (stag, dtag, placement) = (
        dice.tag(from.len()),
        dice.dtag(to.len()),
        dice.placement(&[&from, &to]),
    );
    let types = dice.floats(2);
    format!(
        "--alg={name} --p={p} --eps={epsilon} --dt={types} --stag={stag} --dtag={dtag} {placement} {}:{}",
        text(&from),
        text(&to)
    )
}
