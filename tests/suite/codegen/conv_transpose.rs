//! Transposed convolution in graphs, against its definition on the host.

use anyhow::ensure;
use xpu_codegen::{ConvTransposeOptions, DataType, Device, Graph};
use xpu_tests::{Case, Result, cases};

use crate::support::{close, fetch, random, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_line_of_any_length_is_upsampled,
        an_image_is_upsampled_along_both_axes,
        misfits_are_named,
    ]
}

/// A layer over one spatial axis.
#[derive(Clone, Copy)]
struct Line {
    groups: usize,
    /// The inputs and the outputs of one group.
    channels: [usize; 2],
    window: usize,
    stride: usize,
    dilation: usize,
    padding: [usize; 2],
    output_padding: usize,
}

impl Line {
    fn on_host(self, x: &[f32], weights: &[f32], bias: &[f32], length: usize) -> Vec<f32> {
        let ([inputs, outputs], [before, after]) = (self.channels, self.padding);
        let reach = |at: usize, tap: usize| at * self.stride + tap * self.dilation;
        let whole = reach(length - 1, self.window - 1) + 1 + self.output_padding;
        let mut lines = vec![vec![0.0; whole]; x.len() / length / inputs * outputs];
        for (line, values) in x.chunks(length).enumerate() {
            let filters = weights
                .chunks(self.window)
                .skip(line % (self.groups * inputs) * outputs);
            for (sums, filter) in lines[line / inputs * outputs..][..outputs]
                .iter_mut()
                .zip(filters)
            {
                for (at, value) in values.iter().enumerate() {
                    for (tap, weight) in filter.iter().enumerate() {
                        sums[reach(at, tap)] += value * weight;
                    }
                }
            }
        }
        let biased = lines.iter().zip(bias.iter().cycle());
        biased
            .flat_map(|(sums, bias)| {
                sums[before..whole - after]
                    .iter()
                    .map(move |sum| sum + bias)
            })
            .collect()
    }
}

fn a_line_of_any_length_is_upsampled(device: &Device) -> Result<()> {
    let vocoder = Line {
        groups: 1,
        channels: [8, 3],
        window: 8,
        stride: 4,
        dilation: 1,
        padding: [2, 2],
        output_padding: 0,
    };
    let depthwise = Line {
        groups: 5,
        channels: [1, 1],
        window: 3,
        stride: 2,
        padding: [1, 1],
        output_padding: 1,
        ..vocoder
    };
    let irregular = Line {
        groups: 2,
        channels: [3, 2],
        window: 3,
        dilation: 6,
        padding: [0, 3],
        output_padding: 5,
        ..vocoder
    };
    for layer in [vocoder, depthwise, irregular] {
        let [inputs, outputs] = layer.channels.map(|each| each * layer.groups);
        let shape = [inputs, layer.channels[1], layer.window];
        let (weights, bias) = (random(shape.iter().product(), 1), random(outputs, 2));
        let options = ConvTransposeOptions::new()
            .stride([layer.stride])
            .dilation([layer.dilation])
            .padding_ends([layer.padding[0]], [layer.padding[1]])
            .output_padding([layer.output_padding])
            .groups(layer.groups);
        let graph = Graph::new();
        let x = graph.input("x", DataType::F32, (2, inputs, graph.symbol("length")));
        let y = x.conv_transpose(graph.constant(&weights, shape), &options);
        graph.output("y", y + graph.constant(&bias, [outputs, 1]));
        let compiled = graph.compile(device)?;
        ensure!(compiled.launch_count() == 1, "{}", compiled.explain());
        for length in [1, 7] {
            let x = random(2 * inputs * length, 0);
            let y = fetch(
                &mut run(&compiled, &[("length", length)], &[("x", &x)])?,
                "y",
            )?;
            close(&y, &layer.on_host(&x, &weights, &bias, length), 1e-5)?;
        }
    }
    Ok(())
}

fn an_image_is_upsampled_along_both_axes(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, [1, 1, 2, 2]);
    let weights = graph.constant(&[1.0f32, 10.0, 100.0, 1000.0], [1, 1, 2, 2]);
    graph.output(
        "y",
        x.conv_transpose(weights, &ConvTransposeOptions::new().stride([2, 1])),
    );
    let mut outputs = run(
        &graph.compile(device)?,
        &[],
        &[("x", &[1.0, 2.0, 3.0, 4.0])],
    )?;
    let expected = [
        [1.0, 12.0, 20.0],
        [100.0, 1200.0, 2000.0],
        [3.0, 34.0, 40.0],
        [300.0, 3400.0, 4000.0],
    ];
    close(&fetch(&mut outputs, "y")?, expected.as_flattened(), 0.0)
}

fn misfits_are_named(_: &Device) -> Result<()> {
    let plain = ConvTransposeOptions::new;
    for (weights, options, words) in [
        (&[3, 2, 3][..], plain(), "do not fit input"),
        (&[4, 2, 3], plain().groups(3), "in 3 groups"),
        (&[4, 2, 3], plain().groups(0), "in 0 groups"),
        (&[4, 2], plain(), "spatial axes"),
        (&[4, 2, 3], plain().stride([0]), "stride 0"),
        (&[4, 2, 3], plain().output_padding([1, 1]), "output padding"),
        (&[4, 2, 3], plain().padding_ends([3], [4]), "leaves nothing"),
    ] {
        let graph = Graph::new();
        let x = graph.input("x", DataType::F32, [1, 4, 5]);
        graph.output(
            "y",
            x.conv_transpose(graph.input("w", DataType::F32, weights), &options),
        );
        let message = graph.check().err().map(|error| error.to_string());
        ensure!(
            message.as_ref().is_some_and(|text| text.contains(words)),
            "{message:?} lacks {words}"
        );
    }
    Ok(())
}
