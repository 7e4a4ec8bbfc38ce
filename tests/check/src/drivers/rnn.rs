//! The `rnn` driver.

use anyhow::{Context, Result, bail, ensure};
use xpu_onednn::{Arg, Cell, Direction, EltwiseOp, Rnn, RnnBuilder};

use crate::{
    bench::{Bench, Placement},
    data::{Tensor, Type},
    distribution::Distribution,
    dnnl::rnn::Layer,
    expected::Expected,
    random::Dice,
    report::skip,
    syntax::{case::Case, shape},
};

/// How far a result may be from libdnnl's, as a share of 1 + its magnitude. The weights are small
/// enough that an error fades from step to step.
const TOLERANCE: f32 = 4e-6;

/// The steps, the batch, the inputs and the hidden size.
fn sizes(case: &Case) -> Result<[usize; 4]> {
    let is_known = |key: &str| ["l", "t", "mb", "sic", "slc", "dhc", "dic"].contains(&key);
    let fields = shape::fields(&case.problem, is_known)
        .with_context(|| format!("cannot parse `{}`", case.problem))?;
    let hidden = *fields.get("sic").context("`sic` is missing")?;
    let field = |key: &str, default| fields.get(key).copied().unwrap_or(default);
    if field("l", 1) != 1 || field("dhc", hidden) != hidden || field("dic", hidden) != hidden {
        return Err(skip("xpu's rnn is one layer, with states of one size"));
    }
    let sizes = [
        field("t", 1),
        case.batch(field("mb", 2))?,
        field("slc", hidden),
        hidden,
    ];
    ensure!(!sizes.contains(&0), "a size is 0");
    Ok(sizes)
}

fn kinds(case: &Case) -> Result<(Cell, Direction)> {
    let cell = match case.word("alg", "vanilla_rnn").as_str() {
        "vanilla_rnn" => Cell::Plain,
        "vanilla_lstm" => Cell::Lstm,
        "vanilla_gru" => Cell::Gru,
        "lbr_gru" => Cell::GruLinearBeforeReset,
        "vanilla_augru" | "lbr_augru" => return Err(skip("xpu's GRU has no attention")),
        other => bail!("there is no algorithm `{other}`"),
    };
    let direction = match case.word("direction", "left2right").as_str() {
        "left2right" => Direction::Forward,
        "right2left" => Direction::Backward,
        "concat" => Direction::Both,
        "sum" => return Err(skip("xpu's rnn keeps the two directions apart")),
        other => bail!("there is no direction `{other}`"),
    };
    Ok((cell, direction))
}

pub(super) fn check(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    if bench.distribution != Distribution::Uniform {
        return Err(skip("a recurrence has no error bound on hard data"));
    }
    let ([steps, batch, inputs, hidden], (cell, direction)) = (sizes(case)?, kinds(case)?);
    let (activation, number) = match case.word("activation", "tanh").as_str() {
        "relu" => (EltwiseOp::Relu, 0x1f),
        "tanh" | "undef" => (EltwiseOp::Tanh, 0x2f),
        "logistic" => (EltwiseOp::Logistic, 0xaf),
        other => bail!("there is no activation `{other}`"),
    };
    let flags = case.word("flags", "bif").replace("none", "");
    ensure!(
        flags.chars().all(|flag| "bif".contains(flag)),
        "--flags={flags} is not made of B, I and F"
    );
    let (types, is_lstm) = (case.float_types(2)?, cell == Cell::Lstm);
    let (directions, rows) = (direction.count(), cell.gates() * hidden);

    let src = bench.source(0, &[steps, batch, inputs], types[0], 1.0)?;
    let placement = bench.placement(1, "wtag", 0, "abx")?;
    let mut weights = |arg, terms: usize| {
        let amplitude = 1.0 / (terms as f32).sqrt();
        bench.input(
            arg,
            &[directions, rows, terms],
            types[1],
            &placement,
            amplitude,
        )
    };
    let weights = [
        weights(Arg::Weights, inputs)?,
        weights(Arg::RecurrentWeights, hidden)?,
    ];
    let dst = bench.destination(2, &[steps, directions, batch, hidden], types[2])?;
    let mut builder = Rnn::builder(
        cell,
        &src.desc,
        &weights[0].desc,
        &weights[1].desc,
        &dst.desc,
    )
    .direction(direction);
    if cell == Cell::Plain {
        builder = builder.activations([activation]);
    }
    if let Some(name) = case.get("implementation") {
        builder = builder.force_implementation(name);
    }

    let (state, bias, plain) = (
        [directions, batch, hidden],
        [directions, rows],
        Placement::plain(),
    );
    let has = |flag| flags.contains(flag);
    let with_peepholes = is_lstm && case.value("with-peephole", false)?;
    let (mut optional, mut data) = (Vec::new(), Vec::new());
    type Setter = fn(RnnBuilder, &xpu_onednn::MemoryDesc) -> RnnBuilder;
    let settings: [(Arg, &[usize], bool, Setter); 5] = [
        (Arg::Bias, &bias, has('b'), RnnBuilder::bias),
        (
            Arg::RecurrentBias,
            &bias,
            has('b'),
            RnnBuilder::recurrent_bias,
        ),
        (
            Arg::Peepholes,
            &[directions, 3 * hidden],
            with_peepholes,
            RnnBuilder::peepholes,
        ),
        (
            Arg::InitialHidden,
            &state,
            has('i'),
            RnnBuilder::initial_hidden,
        ),
        (
            Arg::InitialCell,
            &state,
            has('i') && is_lstm,
            RnnBuilder::initial_cell,
        ),
    ];
    for (arg, dims, is_given, set) in settings {
        if !is_given {
            data.push(Tensor::from_fn(dims, |_| 0.0));
            continue;
        }
        let operand = bench.input(arg, dims, types[0], &plain, 1.0)?;
        builder = set(builder, &operand.desc);
        data.push(operand.data.clone());
        optional.push(operand);
    }
    let mut outputs = vec![dst];
    let finals: [(Arg, bool, Setter); 2] = [
        (Arg::FinalHidden, has('f'), RnnBuilder::final_hidden),
        (Arg::FinalCell, has('f') && is_lstm, RnnBuilder::final_cell),
    ];
    for (arg, _, set) in finals.into_iter().filter(|(_, is_wanted, _)| *is_wanted) {
        let operand = bench.operand(arg, &state, types[2], &plain)?;
        builder = set(builder, &operand.desc);
        outputs.push(operand);
    }

    let layer = Layer {
        cell,
        direction,
        activation: number,
        src: src.data.clone(),
        weights: weights.each_ref().map(|weights| weights.data.clone()),
        biases: [data[0].clone(), data[1].clone()],
        peepholes: data[2].clone(),
        initial: [data[3].clone(), data[4].clone()],
    };
    let rnn = builder.build(bench.engine())?;
    // Only the matmuls of the general implementation take a hidden state that has been rounded.
    let rounding = match (rnn.implementation(), types[1]) {
        ("ocl:ref", Type::F16) => 2f32.powi(-10),
        ("ocl:ref", Type::Bf16) => 2f32.powi(-7),
        _ => 0.0,
    };
    let expected = (layer.run()?)
        .map(|result| Expected::new(result, |x| (TOLERANCE + rounding) * (1.0 + x.abs())));
    let inputs = Vec::from_iter([&src].into_iter().chain(&weights).chain(&optional));
    bench.run_with_outputs(rnn, &inputs, &Vec::from_iter(outputs.iter().zip(&expected)))
}

pub(super) fn random(dice: &mut Dice) -> String {
    let limits = if dice.tiny {
        [3, 3, 9, 20]
    } else {
        [20, 20, 100, 300]
    };
    let [steps, batch, inputs, hidden] = limits.map(|limit| dice.size(limit));
    format!(
        "--data= --alg={} --direction={} --activation={} --with-peephole={} --flags={} --implementation={} \
         --dt={} --stag={} --wtag={} --dtag={} --offset={} t{steps}mb{batch}slc{inputs}sic{hidden}",
        dice.pick(&["VANILLA_RNN", "VANILLA_LSTM", "VANILLA_GRU", "LBR_GRU"]),
        dice.pick(&["left2right", "right2left", "concat"]),
        dice.pick(&["RELU", "TANH", "LOGISTIC"]),
        dice.rng.bool(),
        dice.pick(&["BIF", "BIF", "B", "I", "F", "none"]),
        dice.pick(&["", "ocl:sequence", "ocl:step", "ocl:ref"]),
        dice.floats(3),
        dice.tag(3),
        dice.tag(3),
        dice.dtag(4),
        dice.pick(&[0, 0, 1, 32]),
    )
}
