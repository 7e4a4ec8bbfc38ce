//! Post-op chains, which the reference applies one operation after another.

use anyhow::Result;
use xpu_onednn::{Arg, PostOps};

use crate::{
    algorithms::{Binary, Eltwise},
    attributes::{self, PostOp, masked},
    bench::{Bench, Operand, Placement},
    expected::{Expected, ROUNDOFF},
    random::Dice,
};

pub(super) struct Chain {
    pub(super) post_ops: PostOps,
    pub(super) operands: Vec<Operand>,
    pub(super) expected: Expected,
}

impl Chain {
    /// The chain of `--attr-post-ops` after a result of `expected`. A sum gives `dst` data.
    pub(super) fn new(
        bench: &mut Bench<'_>,
        dst: &mut Operand,
        channel: usize,
        mut expected: Expected,
    ) -> Result<Self> {
        let (mut post_ops, mut operands) = (PostOps::new(), Vec::new());
        for (index, post_op) in attributes::post_ops(bench.case.get("attr-post-ops"), channel)?
            .into_iter()
            .enumerate()
        {
            match post_op {
                PostOp::Sum { scale } => {
                    if dst.data.values.is_empty() {
                        bench.fill(dst, |_, x| 2.0 * x);
                    }
                    let term = dst.data.map(|x| scale * x);
                    expected = Binary::ADD.after(expected, &term)?;
                    // The product may or may not be rounded before it is added.
                    let size = expected.value.zip(&term, |sum, term| {
                        if sum.is_finite() {
                            sum.abs() + term.abs()
                        } else {
                            0.0
                        }
                    });
                    expected.error = expected
                        .error
                        .zip(&size, |error, size| error + 2.0 * ROUNDOFF * size);
                    post_ops = post_ops.sum(scale);
                }
                PostOp::Eltwise(algorithm) => {
                    expected = algorithm.after(expected)?;
                    post_ops = post_ops.eltwise(algorithm.op()?);
                }
                PostOp::Binary {
                    algorithm,
                    data_type,
                    mask,
                    tag,
                } => {
                    let dims = masked(&dst.data.dims, mask);
                    let operand = bench.input(
                        Arg::PostOp(index),
                        &dims,
                        data_type,
                        &Placement::Tag(tag),
                        2.0,
                    )?;
                    expected = algorithm.after(expected, &operand.data)?;
                    post_ops = post_ops.binary(algorithm.op(), &operand.desc);
                    operands.push(operand);
                }
            }
        }
        Ok(Self {
            post_ops,
            operands,
            expected,
        })
    }

    /// An `--attr-post-ops` option for a destination of `rank`.
    pub(super) fn random(dice: &mut Dice, rank: usize) -> String {
        let length = dice.pick(&[0, 0, 1, 1, 2, 4]);
        let link = |_| match dice.rng.u32(..5) {
            0 => format!("sum:{}", dice.pick(&[1.0, -0.5])),
            1 | 2 => {
                let (name, alpha, beta) = Eltwise::random(dice);
                format!("{name}:{alpha}:{beta}")
            }
            _ => {
                let name = if dice.rng.bool() {
                    "add"
                } else {
                    Binary::random(dice)
                };
                let mask = dice.rng.usize(..1 << rank).to_string();
                format!(
                    "{name}:{}:{}:{}",
                    dice.float(),
                    dice.pick(&["per_oc", "per_tensor", &mask]),
                    dice.tag(rank)
                )
            }
        };
        format!(
            "--attr-post-ops={}",
            (0..length).map(link).collect::<Vec<_>>().join("+")
        )
    }
}
