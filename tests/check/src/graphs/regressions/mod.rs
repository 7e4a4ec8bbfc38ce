//! Random graphs that once found a fault, written out so that no change to the generator alters them.
//!
//! Each is kept whole, unused inputs included, since a fault in a driver's compiler can depend on
//! any kernel of the program. Its data is in the file of its name.

use anyhow::{Context, Result};
use xpu_codegen::DataType::{Bf16, Bool, F16, F32, I32, I64, U8};
use xpu_codegen::{Causal, Device, Graph, Stream};

use super::{
    attention::Options,
    builder::{Extent, Host, Value},
    pointwise::{
        ADD, CEIL, DIVIDE, EQUAL, GELU, GELU_TANH, LESS, MULTIPLY, NOT_EQUAL, Partner, RSQRT, SQRT,
        XOR,
    },
    reductions::Reduction::{Max, Mean, Min, Sum},
    trial::Trial,
    trial_file::Reader,
    windows::{Pooling, Sliding},
};
use crate::{report::Report, settings::Settings};

/// Writes the operations into the graph, and returns its outputs.
type Write = for<'g> fn(&'g Graph, &mut Reader<'g>, &Stream) -> Option<Vec<Value<'g>>>;

struct Regression {
    name: &'static str,
    data: &'static str,
    write: Write,
}

macro_rules! regressions {
    ($($name:ident),*) => {
        &[$(Regression {
            name: stringify!($name),
            data: include_str!(concat!(stringify!($name), ".txt")),
            write: $name,
        }),*]
    };
}

const ALL: &[Regression] = regressions![
    compiler_crash,
    gelu_tanh_of_minus_infinity,
    negation_across_a_barrier
];

impl Regression {
    fn trial<'g>(&self, graph: &'g Graph, stream: &Stream) -> Result<Trial<'g>> {
        let mut reader = Reader::new(graph, self.data);
        let outputs =
            (self.write)(graph, &mut reader, stream).context("shapes do not broadcast")?;
        Ok(reader.finish(outputs))
    }
}

pub(crate) fn run(
    device: &Device,
    settings: &Settings,
    log: &mut dyn FnMut(&str),
) -> Result<Report> {
    let stream = device.current_stream()?;
    let mut report = Report::default();
    for regression in ALL {
        let graph = Graph::new();
        let trial = regression.trial(&graph, &stream);
        let outcome = trial.and_then(|trial| trial.run(&stream, settings));
        log(&report.record(outcome.context(regression.name), "graphs regressions"));
    }
    Ok(report)
}

fn fixed<'g, const RANK: usize>(sizes: [usize; RANK]) -> [Extent<'g>; RANK] {
    sizes.map(Extent::from)
}

/// Crashed Intel's CPU compiler.
fn compiler_crash<'g>(
    graph: &'g Graph,
    data: &mut Reader<'g>,
    _: &Stream,
) -> Option<Vec<Value<'g>>> {
    let n = data.symbol();
    let copied = data
        .input(I64, &fixed([8]))
        .reduce(Max, &[], false)
        .cast(I64);

    let eights = Value::full(graph, 8.into(), F16, &fixed([8]));
    let eight = eights.reduce(Max, &[0], true).abs()?.cast(Bf16);
    let row = Value::concat(graph, &[&data.input(Bf16, &[n]), &eight, &eight], (0, 0));
    let normed = row.norm(&data.input(Bf16, &row.shape()), None, 1e-5);

    let volume = data.input(Bf16, &fixed([2, 1, 33, 1, 1]));
    let sliding = Sliding {
        window: vec![3, 1, 1],
        stride: vec![2, 3, 1],
        before: vec![1, 0, 0],
        after: vec![1, 0, 0],
        dilation: vec![2, 1, 1],
        ceil_mode: false,
    };
    let averaged = volume.pool(
        &sliding,
        Pooling::Mean {
            count_padding: false,
        },
    );
    let activated = eights.apply(GELU)?;
    let scaled = volume.calculate(MULTIPLY, &data.input(Bf16, &fixed([1, 1])))?;
    scaled.reshape(&fixed([11, 2, 3])).cast(F16);
    let counted = Value::arange(graph, 3.into());

    let roots = scaled.permute(&[0, 3, 2, 4, 1]).apply(RSQRT)?;
    let roots = roots.reduce(Max, &[1], true).permute(&[4, 1, 2, 3, 0]);
    let doubled = roots.calculate(ADD, &roots)?;
    let gathered = doubled.gather((2, 2), &data.input(I32, &fixed([4, 2])));
    Some(vec![
        copied, normed, averaged, activated, scaled, counted, roots, gathered,
    ])
}

/// One of the sums is minus infinity, where `gelu_tanh` multiplies infinity by zero.
fn gelu_tanh_of_minus_infinity<'g>(
    graph: &'g Graph,
    data: &mut Reader<'g>,
    stream: &Stream,
) -> Option<Vec<Value<'g>>> {
    let n = data.symbol();
    let shape = [n, 4.into(), 1.into()];
    let terms = data.input(F32, &[n, 4.into(), 3.into(), 1.into()]);
    let activated = terms.reduce(Sum, &[2], false).apply(GELU_TANH)?;
    let is_less = activated
        .reshape(&shape)
        .compare(LESS, &data.input(F32, &shape))?;
    let chosen = data.input(F16, &shape);
    let otherwise = Host::from_fn(&[], |_| (-1.086_914_f32).into());
    let otherwise = Value::constant(graph, Some(stream), F16, &otherwise);
    Some(vec![is_less.select(&chosen, &otherwise)?])
}

/// A negated row is both stored and reduced. Intel's CPU compiler kept one work-item's negation
/// for all of them across the reduction's barrier.
fn negation_across_a_barrier<'g>(
    graph: &'g Graph,
    data: &mut Reader<'g>,
    _: &Stream,
) -> Option<Vec<Value<'g>>> {
    let [_, n1, n2] = [(); 3].map(|()| data.symbol());
    let one = Extent::from(1);
    let bytes = data.input(U8, &fixed([1, 1, 1, 4, 1024]));
    let sums = bytes.reduce(Sum, &[3], true);
    let floats = bytes.cast(F32);
    let least = floats.minimum(&floats)?;
    data.input(U8, &fixed([2, 4]));
    let negated = least.neg()?;
    let filled = Value::full(graph, 1024.into(), I32, &negated.shape());
    let roots = negated.apply(SQRT)?;
    let means = roots.reduce(Mean, &[4], false);

    let first = data.input(F32, &[n1, one, one, 4.into()]);
    let queries = Value::concat(graph, &[&first, &means, &means, &means], (0, 0));
    let is_nan = queries.compare(NOT_EQUAL, &queries)?;
    let keys = data.input(F32, &queries.shape());
    let values = data.input(F32, &[queries.shape()[0], one, one, n2]);
    let mask = data.input(Bool, &[one; 4]);
    let attended = queries.attention(
        [&keys, &values],
        &Options {
            mask: Some(mask.clone()),
            causal: Some(Causal::TopLeft),
            scale: Some(0.25),
            ..Options::default()
        },
    );
    let inverse_roots = attended.apply(RSQRT)?;

    let cleared = mask.calculate(XOR, &mask)?;
    let all_set = cleared.reduce(Min, &[2], true);
    let ceilings = floats.reshape(&fixed([1, 1, 1, 4, 1024, 1])).apply(CEIL)?;
    let is_equal = attended.compare(EQUAL, &data.input(F32, &values.shape()))?;
    data.input(I64, &fixed([7]));
    let squeezed = means.reshape(&fixed([1, 1, 4]));
    let number = Partner::number(graph, 1.103_870_4.into(), F32);
    let divisors = number.value().calculate(ADD, &inverse_roots)?;
    let quotients = values.calculate(DIVIDE, &divisors)?;
    let positions = roots.position((3, 3), false);
    Some(vec![
        sums,
        negated,
        filled,
        is_nan,
        attended,
        inverse_roots,
        cleared,
        all_set,
        ceilings,
        is_equal,
        squeezed,
        quotients,
        positions,
    ])
}
