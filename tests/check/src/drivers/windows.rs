//! The `conv` and `pool` drivers.

use anyhow::{Result, bail};
use xpu_onednn::{Arg, Convolution, Pooling, PoolingOp};

use super::chain::Chain;
use crate::{
    algorithms::Binary,
    attributes::masked,
    bench::{Bench, Placement},
    data::{Tensor, Type},
    distribution::{ANY_MAGNITUDE, summable},
    dnnl::operations,
    host,
    random::Dice,
    report::skip,
    syntax::shape::{Axis, Window},
};

/// Gives a builder the window's settings. xpu needs no negative padding to leave input unread.
macro_rules! slide {
    ($builder:expr, $window:expr) => {
        $builder
            .strides($window.each(|axis| axis.stride))
            .dilations($window.each(|axis| axis.dilation))
            .padding(
                $window.each(|axis| axis.before),
                $window.each(|axis| axis.after.max(0) as usize),
            )
    };
}

pub(super) fn convolution(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (mut window, types) = (Window::convolution(&case.problem)?, case.float_types(2)?);
    window.batch = case.batch(window.batch)?;
    if window.axes.iter().any(Axis::stops_early) {
        return Err(skip(
            "oneDNN refuses a convolution that leaves a whole stride unread",
        ));
    }
    let mut dst = bench.destination(2, &window.dst(), types[2])?;
    let mut src = bench.input(
        Arg::Src(0),
        &window.src(),
        types[0],
        &bench.placement(0, "stag", 0, "any")?,
        1.0,
    )?;
    let mut weights = bench.input(
        Arg::Weights,
        &window.weights(),
        types[1],
        &bench.placement(1, "wtag", 0, "any")?,
        1.0,
    )?;
    let bias_type = case.bias_type((case.word("dir", "fwd_b") == "fwd_b").then_some(Type::F32))?;
    let bias = bias_type
        .map(|data_type| {
            bench.input(
                Arg::Bias,
                &[window.out_channels],
                data_type,
                &Placement::plain(),
                2.0,
            )
        })
        .transpose()?;

    let terms = weights.data.values.len() / window.out_channels;
    let image: usize = src.data.dims[1..].iter().product();
    bench.harden(&mut src, summable(terms, 2.0), |i| i / image);
    bench.harden(&mut weights, summable(terms, 2.0), |i| i / terms);
    let relative = bench.bounds().dot(terms, &types[..2]);
    let mut expected = host::products::convolution(&src.data, &weights.data, &window, relative);
    bench.confirm(&expected, terms, || {
        operations::convolution(&src.data, &weights.data, &window)
    })?;
    let mut builder = slide!(
        Convolution::builder(&src.desc, &weights.desc, &dst.desc),
        window
    );
    if let Some(bias) = &bias {
        let per_channel = Tensor {
            dims: masked(&window.dst(), 0b10),
            values: bias.data.values.clone(),
        };
        expected = Binary::ADD.after(expected, &per_channel)?;
        builder = builder.bias(&bias.desc);
    }
    if let Some(tiling) = case.get("tiling") {
        builder = builder.force_tiling(&tiling.to_lowercase());
    }
    let chain = Chain::new(bench, &mut dst, 1, expected)?;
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

/// The spatial part of a descriptor, with any padding from too little to more than the kernel.
fn random_axes(dice: &mut Dice) -> String {
    let letters = dice.pick(&["w", "hw", "hw", "dhw"]);
    let limit = if dice.tiny { [9, 4, 2] } else { [200, 30, 8] }[letters.len() - 1];
    let pointwise = dice.one_in(5);
    let axis = |letter| {
        let k = if pointwise {
            1
        } else {
            dice.size(if dice.tiny { 3 } else { 5 })
        };
        let (s, d) = (dice.pick(&[1, 1, 1, 2, 3]), dice.pick(&[0, 0, 0, 1, 2]));
        let reach = (k - 1) * (d + 1) + 1;
        let [before, after] = [(); 2].map(|()| {
            dice.pick(&[
                0,
                0,
                reach / 2,
                reach / 2,
                reach / 2,
                reach / 2,
                reach - 1,
                reach,
            ])
        });
        let i = dice.size(limit).max(reach.saturating_sub(before + after));
        let fields = [
            ('i', i),
            ('o', (i + before + after - reach) / s + 1),
            ('k', k),
            ('s', s),
            ('p', before),
            ('d', d),
        ];
        fields
            .map(|(kind, value)| format!("{kind}{letter}{value}"))
            .concat()
    };
    letters.chars().map(axis).collect::<Vec<_>>().join("_")
}

/// The spatial part of a descriptor whose few windows have millions of taps, in `planes` planes.
fn long_axes(dice: &mut Dice, planes: usize) -> String {
    let letters = dice.pick(&["w", "hw", "dhw"]);
    let side = (dice.long_size(planes) as f64).powf(1.0 / letters.len() as f64) as usize;
    let axis = |letter| {
        format!(
            "i{letter}{}k{letter}{side}",
            side + usize::from(letter == 'w')
        )
    };
    letters.chars().map(axis).collect::<Vec<_>>().join("_")
}

pub(super) fn random_convolution(dice: &mut Dice) -> String {
    let limit = if dice.tiny { 4 } else { 70 };
    let (groups, each) = dice.pick(&[
        (0, limit),
        (0, limit),
        (1, limit),
        (3, limit / 2),
        (limit / 2, 1),
        (limit / 4, 2),
    ]);
    let [ic, oc] = [(); 2].map(|()| groups.max(1) * dice.size(each));
    let group = if groups > 0 {
        format!("g{groups}")
    } else {
        String::new()
    };
    let problem = match dice.long.then(|| dice.rng.u32(..3)) {
        None => format!(
            "{group}mb{}ic{ic}oc{oc}_{}",
            dice.size(if dice.tiny { 2 } else { 3 }),
            random_axes(dice)
        ),
        Some(0) => format!("mb1ic{}oc2_iw2kw1", dice.long_size(2)),
        Some(1) => format!("mb1ic8oc2_{}", long_axes(dice, 16)),
        Some(_) => format!("g2mb1ic2oc2_{}", long_axes(dice, 2)),
    };
    let shapes = Window::convolution(&problem)
        .map_or_else(|_| Default::default(), |w| [w.src(), w.weights(), w.dst()]);
    let [stag, wtag, dtag] = shapes.each_ref().map(|dims| dice.dtag(dims.len()));
    let (types, bias) = (
        dice.floats(3),
        if dice.rng.bool() {
            dice.float()
        } else {
            "undef"
        },
    );
    let (chain, placement) = (
        Chain::random(dice, shapes[0].len()),
        dice.placement(&shapes.each_ref().map(Vec::as_slice)),
    );
    format!(
        "--dt={types} --stag={stag} --wtag={wtag} --dtag={dtag} --bia-dt={bias} {chain} {placement} {problem}"
    )
}

pub(super) fn pooling(bench: &mut Bench<'_>) -> Result<()> {
    const MAX: i32 = 0x1ff;
    const WITH_PADDING: i32 = 0x2ff;
    const WITHOUT_PADDING: i32 = 0x3ff;
    let case = bench.case;
    let (mut window, types) = (Window::pooling(&case.problem)?, case.types(1)?);
    window.batch = case.batch(window.batch)?;
    let op = match case.word("alg", "max").trim_start_matches("pooling_") {
        "max" => PoolingOp::Max,
        "avg_p" | "avg_include_padding" => PoolingOp::AverageIncludePadding,
        "avg_np" | "avg_exclude_padding" => PoolingOp::AverageExcludePadding,
        other => bail!("there is no algorithm `{other}`"),
    };
    let dst = bench.destination(1, &window.dst(), types[1])?;
    let mut src = bench.source(0, &window.src(), types[0], 1.0)?;
    let plane: usize = src.data.dims[2..].iter().product();
    bench.harden(&mut src, ANY_MAGNITUDE, |i| i / plane);
    if window.axes.iter().any(Axis::stops_early) {
        // xpu pools every window that fits, so it gets a view without the last one.
        let spatial = window.each(|axis| axis.input - usize::from(axis.stops_early()));
        let dims = [&src.data.dims[..2], &spatial].concat();
        src.desc = src.desc.sub_view(&dims, vec![0; dims.len()])?;
    }
    let kernel = window.each(|axis| axis.kernel);
    let primitive = slide!(Pooling::builder(op, &src.desc, &dst.desc, &kernel), window)
        .build(bench.engine())?;

    let pool = |algorithm, src: &Tensor| operations::pooling(algorithm, src, &window);
    let libdnnl = || {
        Ok(match op {
            PoolingOp::Max => pool(MAX, &src.data)?.map(|x| x.max(types[0].lowest())),
            PoolingOp::AverageIncludePadding => pool(WITH_PADDING, &src.data)?,
            // libdnnl refuses to leave padding out where that may leave nothing.
            _ if window.axes.iter().any(Axis::can_miss_input) => {
                let share = pool(WITH_PADDING, &src.data.map(|_| 1.0))?;
                pool(WITH_PADDING, &src.data)?.zip(&share, |mean, share| {
                    if share > 0.0 { mean / share } else { 0.0 }
                })
            }
            _ => pool(WITHOUT_PADDING, &src.data)?,
        })
    };
    let expected =
        host::reductions::pooling(op, &src.data, &window, types[0].lowest(), bench.bounds());
    bench.confirm(&expected, kernel.iter().product(), libdnnl)?;
    bench.run(primitive, &[&src], &dst, &expected)
}

pub(super) fn random_pooling(dice: &mut Dice) -> String {
    let (batch, channels) = (dice.size(3), dice.size(if dice.tiny { 4 } else { 40 }));
    let problem = match dice.long {
        true => format!("mb1ic2_{}", long_axes(dice, 2)),
        false => format!("mb{batch}ic{channels}_{}", random_axes(dice)),
    };
    let [src, dst] =
        Window::pooling(&problem).map_or_else(|_| Default::default(), |w| [w.src(), w.dst()]);
    let (name, types) = (dice.pick(&["max", "avg_p", "avg_np"]), dice.floats(2));
    let (stag, dtag, placement) = (
        dice.tag(src.len()),
        dice.dtag(dst.len()),
        dice.placement(&[&src, &dst]),
    );
    format!("--alg={name} --dt={types} --stag={stag} --dtag={dtag} {placement} {problem}")
}
