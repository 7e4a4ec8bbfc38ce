//! Uneven padding, ceil mode, and the positions of maxima.

use anyhow::{Context, ensure};
use xpu_codegen::DataType::{F32, I8};
use xpu_codegen::{ConvOptions, Device, Dim, Graph, PoolOptions};
use xpu_tests::{Case, Result, cases};

use crate::support::{both_ways, close, fetch, random, run};

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug)]
struct Axis {
    window: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    after: usize,
}

impl Axis {
    fn new([window, stride, dilation, before, after]: [usize; 5]) -> Self {
        Self {
            window,
            stride,
            dilation,
            before,
            after,
        }
    }

    /// For each window in ceil mode, its positions on the axis or in the padding. Those before the
    /// axis are negative.
    fn windows(self, size: usize) -> Vec<Vec<isize>> {
        let (span, padded) = (
            (self.window - 1) * self.dilation + 1,
            self.before + size + self.after,
        );
        let steps = ((padded as f64 - span as f64) / self.stride as f64).ceil();
        let mut starts: Vec<usize> = (0..(steps + 1.0) as usize)
            .map(|step| step * self.stride)
            .collect();
        starts.pop_if(|last| *last >= self.before + size);
        let window = |start: usize| {
            let seen = (start..padded.min(start + span)).step_by(self.dilation);
            seen.map(|at| at as isize - self.before as isize).collect()
        };
        starts.into_iter().map(window).collect()
    }
}

fn ceil_mode(axes: &[Axis]) -> PoolOptions {
    let each = |setting: fn(&Axis) -> usize| axes.iter().map(setting).collect::<Vec<_>>();
    PoolOptions::new(each(|axis| axis.window))
        .stride(each(|axis| axis.stride))
        .dilation(each(|axis| axis.dilation))
        .padding_ends(each(|axis| axis.before), each(|axis| axis.after))
        .ceil_mode(true)
}

fn ceil_mode_counts_its_windows(_: &Device) -> Result<()> {
    for code in 0..4 * 4 * 2 * 3 * 5 * 7 {
        let mut rest = code;
        let [window, stride, dilation, before, after, size] = [4, 4, 2, 3, 5, 7].map(|choices| {
            let choice = rest % choices;
            rest /= choices;
            choice
        });
        let (axis, size) = (
            Axis::new([window + 1, stride + 1, dilation + 1, before, after]),
            size + 1,
        );
        let graph = Graph::new();
        let pooled = graph
            .input("x", F32, [1, 1, size])
            .max_pool(&ceil_mode(&[axis]));
        let count = Some(axis.windows(size).len()).filter(|&count| count > 0);
        ensure!(
            pooled.dim(2).fixed() == count,
            "{axis:?} over {size} gives {pooled:?}"
        );
    }
    Ok(())
}

/// What the four poolings of `pools_in_ceil_mode` give for one window.
fn pooled(
    plane: &[f32],
    [height, width]: [usize; 2],
    rows: &[isize],
    columns: &[isize],
) -> [f32; 4] {
    let inside = |positions: &[isize], size: usize| -> Vec<usize> {
        let positions = positions.iter().filter_map(|&at| usize::try_from(at).ok());
        positions.filter(|&at| at < size).collect()
    };
    let (mut best, mut position, mut sum, mut count) = (-128.0, -1.0, 0.0, 0.0);
    for row in inside(rows, height) {
        for at in inside(columns, width)
            .iter()
            .map(|column| row * width + column)
        {
            if position < 0.0 || plane[at] > best {
                (best, position) = (plane[at], at as f32);
            }
            (sum, count) = (sum + plane[at], count + 1.0);
        }
    }
    [
        best,
        position,
        sum / (rows.len() * columns.len()) as f32,
        sum / count,
    ]
}

/// Many elements equal each other and the padding of `I8`, so positions have ties to break.
fn pools_in_ceil_mode(device: &Device) -> Result<()> {
    const NAMES: [&str; 4] = ["max", "positions", "with padding", "without"];
    for (settings, is_fixed) in [
        ([[3, 2, 1, 1, 0], [2, 3, 2, 0, 1]], false),
        ([[2, 2, 1, 0, 0], [2, 1, 1, 2, 3]], false),
        ([[3, 3, 1, 1, 1], [3, 2, 1, 0, 0]], true),
    ] {
        let axes = settings.map(Axis::new);
        let options = ceil_mode(&axes);
        let sizes: &[[usize; 2]] = if is_fixed {
            &[[5, 6]]
        } else {
            &[[5, 6], [2, 8], [6, 1]]
        };
        let graph = Graph::new();
        let [height, width] = match is_fixed {
            true => sizes[0].map(Dim::from),
            false => ["height", "width"].map(|name| graph.symbol(name)),
        };
        let x = graph.input("x", F32, (2, 2, height, width));
        let results = [
            x.cast(I8).max_pool(&options),
            x.cast(I8).max_pool_indices(&options),
            x.avg_pool(&options),
            x.avg_pool(&options.clone().count_padding(false)),
        ];
        for (name, result) in NAMES.into_iter().zip(results) {
            graph.output(name, result.cast(F32));
        }
        for compiled in both_ways(&graph, device)? {
            for &[height, width] in sizes {
                let x: Vec<f32> = random(4 * height * width, 1)
                    .iter()
                    .map(|x| x.round().max(0.0) * 100.0 % 197.0 - 128.0)
                    .collect();
                let symbols = [("height", height), ("width", width)];
                let mut outputs = run(
                    &compiled,
                    if is_fixed { &[] } else { &symbols },
                    &[("x", &x)],
                )?;
                let mut expected = Vec::new();
                for plane in x.chunks(height * width) {
                    for rows in axes[0].windows(height) {
                        let columns = axes[1].windows(width).into_iter();
                        expected.extend(
                            columns.map(|columns| pooled(plane, [height, width], &rows, &columns)),
                        );
                    }
                }
                for (which, name) in NAMES.into_iter().enumerate() {
                    let expected: Vec<f32> = expected.iter().map(|all| all[which]).collect();
                    close(&fetch(&mut outputs, name)?, &expected, f32::EPSILON)
                        .with_context(|| format!("{name} of {height} by {width} with {axes:?}"))?;
                }
            }
        }
    }
    Ok(())
}

fn the_first_nan_is_the_maximum(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let options = PoolOptions::new([3]).padding_ends([1], [0]);
    graph.output(
        "at",
        graph.input("x", F32, [1, 1, 8]).max_pool_indices(&options),
    );
    let (nan, least) = (f32::NAN, f32::NEG_INFINITY);
    let x = [least, least, 9.0, nan, nan, -0.0, 0.0, -1.0];
    let mut outputs = run(&graph.compile(device)?, &[], &[("x", &x)])?;
    ensure!(fetch::<i64>(&mut outputs, "at")? == [0, 3, 5]);
    Ok(())
}

fn a_convolution_pads_its_ends_differently(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", F32, (1, 1, 2, graph.symbol("width")));
    let weights = graph.constant(&[1.0f32, 10.0, 100.0, 1000.0], [1, 1, 2, 2]);
    let options = ConvOptions::new()
        .stride([1, 2])
        .padding_ends([1, 0], [0, 1]);
    graph.output("y", x.conv(weights, &options));
    let x = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let mut outputs = run(&graph.compile(device)?, &[("width", 3)], &[("x", &x)])?;
    close(
        &fetch(&mut outputs, "y")?,
        &[2100.0, 300.0, 5421.0, 603.0],
        0.0,
    )
}

pub(super) fn cases() -> Vec<Case> {
    cases![
        ceil_mode_counts_its_windows,
        pools_in_ceil_mode.slow_to_simulate().costly(),
        the_first_nan_is_the_maximum,
        a_convolution_pads_its_ends_differently,
    ]
}
