//! Generated kernels for matrix products of a few rows, and what they fuse.

use anyhow::{Context, ensure};
use xpu_codegen::{
    Compiled, DataType, Destinations, Device, Graph, Inputs, Quantized, QuantizedType, Tensor,
    bf16, f16,
};
use xpu_tests::{Case, Result, cases};

use crate::support::{both_ways, close, fetch, random, run};

#[derive(Clone, Copy, Debug)]
enum Format {
    Floats(DataType),
    /// With the length of a group, and whether there are zero points.
    Codes(QuantizedType, usize, bool),
}

/// Weights of `[columns, depth]` in a graph, and their exact values.
struct Linear<'g> {
    tensors: Result<Tensor<'g>, Quantized<'g>>,
    values: Vec<f32>,
}

fn rounded(values: Vec<f32>, dtype: DataType) -> Vec<f32> {
    let round = |value| match dtype {
        DataType::F16 => f16::from_f32(value).to_f32(),
        DataType::Bf16 => bf16::from_f32(value).to_f32(),
        _ => value,
    };
    values.into_iter().map(round).collect()
}

impl<'g> Linear<'g> {
    fn new(graph: &'g Graph, format: Format, [columns, depth]: [usize; 2], seed: u64) -> Self {
        let scaled = |len, factor: f32, dtype| {
            rounded(
                random(len, seed)
                    .iter()
                    .map(|value| value * factor)
                    .collect(),
                dtype,
            )
        };
        let (code_type, group, is_shifted) = match format {
            Format::Floats(dtype) => {
                let values = scaled(columns * depth, 0.1, dtype);
                let tensors = Ok(graph.constant(&values, [columns, depth]).cast(dtype));
                return Self { tensors, values };
            }
            Format::Codes(code_type, group, is_shifted) => (code_type, group, is_shifted),
        };
        let (bits, groups, mut rng) = (
            code_type.bits(),
            depth / group,
            fastrand::Rng::with_seed(seed),
        );
        let bytes: Vec<u8> = (0..columns * depth * bits / 8)
            .map(|_| rng.u8(..))
            .collect();
        let scales = scaled(columns * groups, 0.25 / (1 << bits) as f32, DataType::F16);
        let shifts: Vec<f32> = scales
            .iter()
            .map(|_| {
                if is_shifted {
                    rng.f32() * (1 << bits) as f32
                } else {
                    0.0
                }
            })
            .collect();
        let value = |position: usize| {
            let code = bytes[position * bits / 8] >> (position * bits % 8) << (8 - bits);
            let code = match code_type {
                QuantizedType::I4 | QuantizedType::I8 => f32::from(code as i8 >> (8 - bits)),
                _ => f32::from(code >> (8 - bits)),
            };
            scales[position / group] * (code - shifts[position / group])
        };
        let codes = graph.constant(&bytes, [columns, depth * bits / 8]);
        let mut weights = Quantized::new(
            code_type,
            codes,
            graph
                .constant(&scales, [columns, groups])
                .cast(DataType::F16),
        );
        if is_shifted {
            weights = weights.zero_points(graph.constant(&shifts, [columns, groups]));
        }
        Self {
            tensors: Err(weights),
            values: (0..columns * depth).map(value).collect(),
        }
    }

    fn apply(&self, x: Tensor<'g>) -> Tensor<'g> {
        match &self.tensors {
            Ok(floats) => x.matmul(floats.transpose(0, 1)),
            Err(codes) => x.quantized_matmul(codes),
        }
    }

    fn on_host(&self, x: &[f32], depth: usize) -> Vec<f32> {
        let dot = |row: &[f32], column: &[f32]| {
            row.iter()
                .zip(column)
                .map(|(&a, &b)| f64::from(a) * f64::from(b))
                .sum::<f64>() as f32
        };
        (x.chunks(depth).flat_map(|row| {
            self.values
                .chunks(depth)
                .map(move |column| dot(row, column))
        }))
        .collect()
    }
}

fn generated_products(compiled: &Compiled) -> usize {
    compiled.explain().to_string().matches("_matmul_").count()
}

/// Each problem is a format, and the rows, the depth and the columns.
fn match_the_host(device: &Device, problems: &[(Format, [usize; 3])]) -> Result<()> {
    let (graph, mut inputs, mut expected) = (Graph::new(), Vec::new(), Vec::new());
    for (seed, &(format, [rows, depth, columns])) in (0..).zip(problems) {
        let dtype = if let Format::Floats(dtype) = format {
            dtype
        } else {
            DataType::F32
        };
        let (name, linear) = (
            format!("{seed}"),
            Linear::new(&graph, format, [columns, depth], seed),
        );
        let x = graph.input(&name, DataType::F32, [rows, depth]);
        graph.output(&name, linear.apply(x.cast(dtype)).cast(DataType::F32));
        let x = rounded(random(rows * depth, 100 + seed), dtype);
        // The result is rounded to its own type, so half a step of that is all that may be lost.
        let tolerance = match dtype {
            DataType::Bf16 => 4e-3,
            DataType::F16 => 5e-4,
            _ => 2e-5,
        };
        expected.push((linear.on_host(&x, depth), tolerance));
        inputs.push((name, x));
    }
    let inputs: Vec<(&str, &[f32])> = inputs.iter().map(|(name, x)| (&name[..], &x[..])).collect();
    for compiled in both_ways(&graph, device)? {
        ensure!(
            generated_products(&compiled) == problems.len()
                && compiled.launch_count() == problems.len(),
            "{}",
            compiled.explain()
        );
        let mut outputs = run(&compiled, &[], &inputs)?;
        for (((name, _), (expected, tolerance)), problem) in
            inputs.iter().zip(&expected).zip(problems)
        {
            close(&fetch(&mut outputs, name)?, expected, *tolerance)
                .with_context(|| format!("{problem:?}"))?;
        }
    }
    Ok(())
}

fn short_products_match_the_host(device: &Device) -> Result<()> {
    match_the_host(
        device,
        &[
            (Format::Codes(QuantizedType::U4, 32, true), [1, 96, 5]),
            (Format::Floats(DataType::Bf16), [2, 32, 3]),
        ],
    )
}

/// One team of 130 fills only half of its group. Oclgrind reports it if the rest load input too.
fn spare_work_items_stay_inside_the_input(device: &Device) -> Result<()> {
    let format = Format::Codes(QuantizedType::I4, 32, false);
    match_the_host(device, &[(format, [1, 130 * 16, 2])])
}

fn every_format_matches_the_host(device: &Device) -> Result<()> {
    use QuantizedType::{I4, I8, U4, U8};
    match_the_host(
        device,
        &[
            (Format::Floats(DataType::F32), [1, 576, 70]),
            (Format::Floats(DataType::F16), [2, 160, 33]),
            (Format::Floats(DataType::Bf16), [1, 1056, 16]),
            (Format::Codes(I4, 32, false), [1, 4320, 130]),
            (Format::Codes(U4, 128, true), [2, 384, 48]),
            (Format::Codes(I8, 16, false), [2, 224, 1]),
            (Format::Codes(U8, 96, true), [1, 96, 64]),
        ],
    )
}

const WIDTH: usize = 64;
const HEAD: usize = 16;
const SLOTS: usize = 6;

/// A decoder layer of `tokens` tokens, but for attention itself.
fn layer([query, value, rest]: [Format; 3], interleaves: bool) -> Graph {
    let graph = Graph::new();
    let tokens = graph.symbol("tokens");
    let h = graph.input("h", DataType::F32, (tokens, WIDTH));
    let [cos, sin] =
        ["cos", "sin"].map(|name| graph.input(name, DataType::F32, (tokens, 1, HEAD / 2)));
    let linear = |format, shape, seed| Linear::new(&graph, format, shape, seed);
    let scale = graph.constant(&random(WIDTH, 1), [WIDTH]);
    let rotate = |x, heads: usize| {
        let (shape, axis) = if interleaves {
            ((tokens, heads, HEAD / 2, 2), 3)
        } else {
            ((tokens, heads, 2, HEAD / 2), 2)
        };
        let [a, b] = [0, 1].map(|half| {
            Tensor::reshape(x, shape)
                .slice(axis, half, half + 1)
                .squeeze(axis)
        });
        let halves = [a * cos - b * sin, a * sin + b * cos];
        match interleaves {
            true => graph
                .concat(&halves.map(|half| half.unsqueeze(3)), 3)
                .reshape((tokens, heads * HEAD)),
            false => graph.concat(&halves, 2).reshape((tokens, heads * HEAD)),
        }
    };
    let x = h.rms_norm(scale, 1e-5);
    let q = rotate(linear(query, [WIDTH, WIDTH], 2).apply(x) + scale, 4);
    let k = rotate(linear(query, [2 * HEAD, WIDTH], 3).apply(x), 2);
    let v = linear(value, [2 * HEAD, WIDTH], 4).apply(x);
    let [keys, values] =
        ["keys", "values"].map(|name| graph.state(name, DataType::F32, [SLOTS, 2 * HEAD]));
    graph.update(
        keys,
        keys.scatter(0, graph.input("slots", DataType::I32, [tokens]), k),
    );
    graph.update(values, values.with_slice(0, graph.symbol("past"), v));
    let h = h + linear(rest, [WIDTH, WIDTH], 5).apply(q);
    let x = h.rms_norm(scale, 1e-5);
    let gated =
        linear(rest, [96, WIDTH], 6).apply(x).silu() * linear(rest, [96, WIDTH], 7).apply(x);
    graph.output("y", h + linear(rest, [WIDTH, 96], 8).apply(gated));
    graph
}

/// The layer's result, then its keys and its values.
fn run_layer(
    compiled: &Compiled,
    tokens: usize,
    symbols: Inputs<'_>,
    offset: usize,
) -> Result<Vec<f32>> {
    let stream = compiled.device().current_stream()?;
    let upload = |len: usize, seed| stream.upload(&[vec![0.0; offset], random(len, seed)].concat());
    let (h, cos, sin) = (
        upload(tokens * WIDTH, 20)?,
        upload(tokens * HEAD / 2, 21)?,
        upload(tokens * HEAD / 2, 22)?,
    );
    let slots = stream.upload(&[4, -1, 0][..tokens])?;
    let (mut keys, mut values) = (
        stream.upload(&random(SLOTS * 2 * HEAD, 23))?,
        stream.zeros::<f32>(SLOTS * 2 * HEAD)?,
    );
    let inputs = (symbols
        .symbol("past", 2)
        .tensor("slots", &slots)
        .tensor("h", h.slice(offset..)?))
    .tensor("cos", cos.slice(offset..)?)
    .tensor("sin", sin.slice(offset..)?);
    let mut states = Destinations::new()
        .tensor("keys", &mut keys)
        .tensor("values", &mut values);
    let y = fetch(&mut compiled.run_into(&stream, &inputs, &mut states)?, "y")?;
    Ok([y, stream.download(&keys)?, stream.download(&values)?].concat())
}

/// With a symbolic count of tokens the library does the products, and is the reference.
fn check_layer(device: &Device, graph: &Graph, tokens: usize, offset: usize) -> Result<()> {
    let library = graph.compile(device)?;
    assert_eq!(generated_products(&library), 0);
    let expected = run_layer(&library, tokens, Inputs::new().symbol("tokens", tokens), 0)?;
    for compiled in both_ways(&graph.specialize(&[("tokens", tokens)])?, device)? {
        // Several tokens need one more launch, which finds slots that are named twice.
        let launches = 4 + usize::from(tokens > 1);
        ensure!(
            compiled.launch_count() == launches,
            "{}",
            compiled.explain()
        );
        close(
            &run_layer(&compiled, tokens, Inputs::new(), offset)?,
            &expected,
            1e-4,
        )?;
    }
    Ok(())
}

fn a_layer_is_one_launch_for_each_stage_of_products(device: &Device) -> Result<()> {
    let codes = |code_type| Format::Codes(code_type, 32, false);
    let formats = [
        codes(QuantizedType::I4),
        codes(QuantizedType::I8),
        codes(QuantizedType::I4),
    ];
    check_layer(device, &layer(formats, false), 1, 0)
}

fn a_batch_fuses_too_and_its_inputs_may_lie_anywhere(device: &Device) -> Result<()> {
    let floats = Format::Floats(DataType::F32);
    check_layer(
        device,
        &layer(
            [floats, Format::Codes(QuantizedType::U4, 32, true), floats],
            true,
        ),
        2,
        1,
    )
}

fn gathered_rows_dequantize_exactly(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let rows = graph.constant(&[2, 7, 0], [3]);
    let formats = [
        Format::Codes(QuantizedType::I4, 4, false),
        Format::Codes(QuantizedType::U8, 8, true),
    ];
    let tables = formats.map(|format| Linear::new(&graph, format, [3, 8], 1));
    let names = ["signed", "shifted"];
    for (name, table) in names.iter().zip(&tables) {
        let codes = table.tensors.err().context("the table is quantised")?;
        graph.output(name, codes.gather(rows).dequantize(DataType::F32));
    }
    let mut outputs = run(&graph.compile(device)?, &[], &[])?;
    for (name, Linear { values, .. }) in names.iter().zip(&tables) {
        assert_eq!(
            fetch::<f32>(&mut outputs, name)?,
            [&values[16..], &[0.0; 8], &values[..8]].concat()
        );
    }
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        short_products_match_the_host,
        spare_work_items_stay_inside_the_input,
        every_format_matches_the_host.costly().large(),
        a_layer_is_one_launch_for_each_stage_of_products.costly(),
        a_batch_fuses_too_and_its_inputs_may_lie_anywhere
            .costly()
            .large(),
        gathered_rows_dequantize_exactly,
    ]
}
