//! The `conv`, `deconv` and `pool` drivers.

use anyhow::{Result, bail};
use xpu_onednn::{Arg, Convolution, Deconvolution, Pooling, PoolingOp};

use super::{
    chain::Chain,
    integers::{self, ZeroPoints, with_zero_points},
};
use crate::{
    algorithms::Binary,
    attributes::masked,
    bench::{Bench, Operand, Placement},
    bounds::U,
    data::{Tensor, Type},
    distribution::{ANY_MAGNITUDE, summable},
    dnnl::operations,
    expected::Expected,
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

/// The operands that a convolution has, whether or not it is transposed.
struct Layer {
    window: Window,
    src: Operand,
    weights: Operand,
    bias: Option<Operand>,
    dst: Operand,
}

impl Layer {
    fn new(bench: &mut Bench<'_>, mut window: Window, types: &[Type]) -> Result<Self> {
        let case = bench.case;
        window.batch = case.batch(window.batch)?;
        if window.axes.iter().any(Axis::stops_early) {
            return Err(skip(
                "oneDNN refuses a convolution that leaves a whole stride unread",
            ));
        }
        let dst = bench.destination(2, &window.dst(), types[2])?;
        let placement = bench.placement(0, "stag", 0, "any")?;
        let mut src = bench.input(Arg::Src(0), &window.src(), types[0], &placement, 1.0)?;
        let placement = bench.placement(1, "wtag", 0, "any")?;
        let mut weights =
            bench.input(Arg::Weights, &window.weights(), types[1], &placement, 1.0)?;
        let bias_type =
            case.bias_type((case.word("dir", "fwd_b") == "fwd_b").then_some(Type::F32))?;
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
        Ok(Self {
            window,
            src,
            weights,
            bias,
            dst,
        })
    }

    /// The most terms in one result.
    fn terms(&self) -> usize {
        self.weights.data.values.len() / self.window.out_channels
    }

    /// Adds the bias and the post-ops to the `expected` sums.
    fn epilogue(&mut self, bench: &mut Bench<'_>, mut expected: Expected) -> Result<Chain> {
        if let Some(bias) = &self.bias {
            let per_channel = Tensor {
                dims: masked(&self.window.dst(), 0b10),
                values: bias.data.values.clone(),
            };
            expected = Binary::ADD.after(expected, &per_channel)?;
        }
        Chain::new(bench, &mut self.dst, 1, expected)
    }

    fn inputs<'a>(&'a self, chain: &'a Chain) -> Vec<&'a Operand> {
        let factors = [&self.src, &self.weights].into_iter();
        factors.chain(&self.bias).chain(&chain.operands).collect()
    }
}

/// The builder of either kind of convolution, with a layer's settings and a chain's post-ops.
macro_rules! builder_of {
    ($primitive:ident, $layer:expr, $chain:expr) => {{
        let builder = $primitive::builder(&$layer.src.desc, &$layer.weights.desc, &$layer.dst.desc);
        let builder = slide!(builder, $layer.window).post_ops($chain.post_ops.clone());
        match &$layer.bias {
            Some(bias) => builder.bias(&bias.desc),
            None => builder,
        }
    }};
}

pub(super) fn convolution(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (window, types) = (Window::convolution(&case.problem)?, case.types(2)?);
    let is_integer = integers::are_factors(&types);
    if !is_integer {
        case.float_types(2)?;
        if case.get("attr-zero-points").is_some() {
            return Err(skip("only integer factors have zero points"));
        }
    }
    let mut layer = Layer::new(bench, window, &types)?;
    let (terms, window) = (layer.terms(), &layer.window);
    let mut zero_points = ZeroPoints::default();
    let expected = if is_integer {
        integers::fill_with_codes(bench, &mut layer.src, types[0], None);
        integers::fill_with_codes(bench, &mut layer.weights, types[1], None);
        zero_points = ZeroPoints::of_convolution(bench, &types, window.out_channels)?;
        let [src, weights] = zero_points.subtracted_from([&layer.src.data, &layer.weights.data]);
        let expected = integers::exact(host::products::convolution(&src, &weights, window, 0.0))?;
        bench.confirm(&expected, terms, || {
            operations::convolution(&src, &weights, window)
        })?;
        expected
    } else {
        let (src, weights) = (&layer.src.data, &layer.weights.data);
        let relative = bench.bounds().dot(terms, &types[..2]);
        let expected = host::products::convolution(src, weights, window, relative);
        bench.confirm(&expected, terms, || {
            operations::convolution(src, weights, window)
        })?;
        expected
    };
    let chain = layer.epilogue(bench, expected)?;
    let mut builder = with_zero_points!(builder_of!(Convolution, layer, chain), zero_points);
    if let Some(tiling) = case.get("tiling") {
        builder = builder.force_tiling(&tiling.to_lowercase());
    }
    let mut inputs = layer.inputs(&chain);
    inputs.extend(zero_points.operands());
    bench.run(
        builder.build(bench.engine())?,
        &inputs,
        &layer.dst,
        &chain.expected,
    )
}

pub(super) fn deconvolution(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (window, types) = (Window::deconvolution(&case.problem)?, case.float_types(2)?);
    let mut layer = Layer::new(bench, window, &types)?;
    let (src, weights, window) = (&layer.src.data, &layer.weights.data, &layer.window);
    let inputs = window.in_channels / window.groups.unwrap_or(1);
    let relative = bench.bounds().dot(inputs, &types[..2]) + 4.0 * U;
    let expected = host::products::deconvolution(src, weights, window, relative);
    bench.confirm(&expected, layer.terms(), || {
        operations::convolution(src, weights, window)
    })?;
    let chain = layer.epilogue(bench, expected)?;
    let primitive = builder_of!(Deconvolution, layer, chain).build(bench.engine())?;
    bench.run(
        primitive,
        &layer.inputs(&chain),
        &layer.dst,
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

/// The spatial part of a transposed convolution, whose result may be up to a stride longer.
fn random_transposed_axes(dice: &mut Dice) -> String {
    let letters = dice.pick(&["w", "w", "hw", "hw", "dhw"]);
    let limit = if dice.tiny { [5, 3, 2] } else { [100, 12, 4] }[letters.len() - 1];
    let widest = if dice.tiny { [5, 3, 2] } else { [16, 5, 3] }[letters.len() - 1];
    let axis = |letter| {
        let (i, k, s) = (
            dice.size(limit),
            dice.size(widest),
            dice.size(widest.min(8)),
        );
        let d = dice.pick(&[0, 0, 0, 1, 2, 3]);
        let reach = (k - 1) * (d + 1) + 1;
        let whole = (i - 1) * s + reach;
        let before = dice.pick(&[0, reach / 2, reach - 1]);
        let after = dice.pick(&[0, before, reach / 4]).min(whole - before - 1);
        let any = dice.rng.usize(..s);
        let o = whole - before - after + dice.pick(&[0, any]);
        format!("i{letter}{i}o{letter}{o}k{letter}{k}s{letter}{s}p{letter}{before}d{letter}{d}")
    };
    letters.chars().map(axis).collect::<Vec<_>>().join("_")
}

/// The groups, the batch and the channels of a descriptor.
fn random_channels(dice: &mut Dice) -> String {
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
    format!(
        "{group}mb{}ic{ic}oc{oc}",
        dice.size(if dice.tiny { 2 } else { 3 })
    )
}

pub(super) fn random_deconvolution(dice: &mut Dice) -> String {
    let problem = format!("{}_{}", random_channels(dice), random_transposed_axes(dice));
    let (types, options) = random_options(dice, Window::deconvolution(&problem));
    format!("--dt={types} {options} {problem}")
}

pub(super) fn random_convolution(dice: &mut Dice) -> String {
    let problem = match dice.long.then(|| dice.rng.u32(..3)) {
        None => format!("{}_{}", random_channels(dice), random_axes(dice)),
        Some(0) => format!("mb1ic{}oc2_iw2kw1", dice.long_size(2)),
        Some(1) => format!("mb1ic8oc2_{}", long_axes(dice, 16)),
        Some(_) => format!("g2mb1ic2oc2_{}", long_axes(dice, 2)),
    };
    let (mut types, options) = random_options(dice, Window::convolution(&problem));
    if !dice.long && dice.one_in(4) {
        types = integers::random(dice, [0, 2]);
    }
    format!("--dt={types} {options} {problem}")
}

/// Float types for a convolution of either kind, and its other options.
fn random_options(dice: &mut Dice, window: Result<Window>) -> (String, String) {
    let shapes = window.map_or_else(|_| Default::default(), |w| [w.src(), w.weights(), w.dst()]);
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
    (
        types,
        format!("--stag={stag} --wtag={wtag} --dtag={dtag} --bia-dt={bias} {chain} {placement}"),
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
