//! `resize` and `grid_sample`, against their formulas in `f64`.

use anyhow::{Context, ensure};
use xpu_codegen::Coordinates::{
    AlignCorners, Asymmetric, Crop, HalfPixel, HalfPixelSymmetric, PytorchHalfPixel,
};
use xpu_codegen::DataType::{F16, F32, I32, I64};
use xpu_codegen::Interpolation::{Cubic, Linear, Nearest};
use xpu_codegen::Rounding::{Down, HalfDown, HalfUp, Up};
use xpu_codegen::{
    Border, Coordinates, Device, Dim, Graph, GridSampleOptions, Interpolation, ResizeOptions,
    Rounding, f16,
};
use xpu_tests::{Case, Result, cases};

use super::refusals::expect_refusals;
use crate::support::{close, fetch, random, run};

/// The weight of an element at this distance, with Keys's coefficient `a`.
fn weight(interpolation: Interpolation, a: f64, distance: f64) -> f64 {
    match (interpolation, distance.abs()) {
        (Linear, d @ ..1.0) => 1.0 - d,
        (Cubic, d @ ..1.0) => (a + 2.0) * d.powi(3) - (a + 3.0) * d * d + 1.0,
        (Cubic, d @ ..2.0) => a * (d.powi(3) - 5.0 * d * d + 8.0 * d - 4.0),
        _ => 0.0,
    }
}

#[derive(Clone, Copy, Debug)]
struct Resize {
    interpolation: Interpolation,
    coordinates: Coordinates,
    rounding: Rounding,
    scale: Option<f32>,
    /// With it, the cubic coefficient is -0.5.
    exclude_outside: bool,
    antialias: bool,
}

impl Resize {
    fn new(interpolation: Interpolation, coordinates: Coordinates) -> Self {
        Self {
            interpolation,
            coordinates,
            rounding: HalfDown,
            scale: None,
            exclude_outside: false,
            antialias: false,
        }
    }

    fn options(self) -> ResizeOptions {
        let mut options = ResizeOptions::new(self.interpolation)
            .coordinates(self.coordinates)
            .rounding(self.rounding)
            .antialias(self.antialias);
        if self.exclude_outside {
            options = options.exclude_outside(true).cubic_coefficient(-0.5);
        }
        self.scale.into_iter().fold(options, ResizeOptions::scale)
    }

    /// Each formula divides once, so a tie is exact.
    fn position(self, i: f64, size: f64, len: f64) -> f64 {
        // The scales here are whole tenths.
        let tenths = self.scale.map(|scale| f64::from(scale * 10.0).round());
        let unscaled = |i: f64| tenths.map_or(i * size / len, |tenths| i * 10.0 / tenths);
        match self.coordinates {
            PytorchHalfPixel | AlignCorners if len == 1.0 => 0.0,
            HalfPixelSymmetric => unscaled(i + 0.5 - len / 2.0) + size / 2.0 - 0.5,
            AlignCorners => i * (size - 1.0) / (len - 1.0),
            Asymmetric => unscaled(i),
            Crop { start, end, .. } => {
                let (start, end) = (
                    f64::from(start) * (size - 1.0),
                    f64::from(end) * (size - 1.0),
                );
                start
                    + if len == 1.0 {
                        (end - start) / 2.0
                    } else {
                        (end - start) * i / (len - 1.0)
                    }
            }
            _ => unscaled(i + 0.5) - 0.5,
        }
    }

    fn result(self, line: &[f32], i: usize, len: usize) -> f32 {
        let size = line.len() as f64;
        let position = self.position(i as f64, size, len as f64);
        let element = |at: f64| line[at.clamp(0.0, size - 1.0) as usize];
        if let Crop { outside, .. } = self.coordinates
            && !(0.0..=size - 1.0).contains(&position)
        {
            return outside;
        }
        if self.interpolation == Nearest {
            return element(match self.rounding {
                HalfDown => (position - 0.5).ceil(),
                HalfUp => (position + 0.5).floor(),
                Down => position.floor(),
                _ => position.ceil(),
            });
        }
        let scale = self.scale.map_or(len as f64 / size, f64::from);
        let narrowing = if self.antialias { scale.min(1.0) } else { 1.0 };
        let a = if self.exclude_outside { -0.5 } else { -0.75 };
        let (mut sum, mut weights) = (0.0, 0.0);
        for at in (-100..100).map(f64::from) {
            if !self.exclude_outside || (0.0..size).contains(&at) {
                let weight = weight(self.interpolation, a, (at - position) * narrowing);
                (sum, weights) = (sum + weight * f64::from(element(at)), weights + weight);
            }
        }
        if weights == 0.0 {
            0.0
        } else {
            (sum / weights) as f32
        }
    }
}

/// Resizes the middle axis of `[2, size, 3]` in all these ways, for each pair of a size and a length.
/// What is the same in all pairs is fixed, and the rest symbolic.
fn check_resizing(device: &Device, ways: &[Resize], pairs: &[[usize; 2]]) -> Result<()> {
    const NAMES: [&str; 2] = ["size", "len"];
    let varies = |which: &usize| pairs.iter().any(|pair| pair[*which] != pairs[0][*which]);
    let graph = Graph::new();
    let [size, len] = [0, 1].map(|which| match varies(&which) {
        true => graph.symbol(NAMES[which]),
        false => Dim::from(pairs[0][which]),
    });
    let x = graph.input("x", F32, (2, size, 3));
    for way in ways {
        graph.output(&format!("{way:?}"), x.resize(-2, len, &way.options()));
    }
    let compiled = graph.compile(device)?;
    for &pair @ [size, len] in pairs {
        let x = random(6 * size, 7);
        let symbols: Vec<_> = (0..2)
            .filter(varies)
            .map(|which| (NAMES[which], pair[which]))
            .collect();
        let mut outputs = run(&compiled, &symbols, &[("x", &x)])?;
        for way in ways {
            let result = |at: usize| {
                let line: Vec<f32> = (0..size)
                    .map(|j| x[(at / (3 * len) * size + j) * 3 + at % 3])
                    .collect();
                way.result(&line, at / 3 % len, len)
            };
            let expected: Vec<f32> = (0..6 * len).map(result).collect();
            let tolerance = if way.interpolation == Nearest {
                0.0
            } else {
                4e-6
            };
            close(
                &fetch(&mut outputs, &format!("{way:?}"))?,
                &expected,
                tolerance,
            )
            .with_context(|| format!("{size} to {len} with {way:?}"))?;
        }
    }
    Ok(())
}

const CROP: Coordinates = Crop {
    start: 1.25,
    end: 0.0,
    outside: 9.0,
};
const COORDINATES: [Coordinates; 6] = [
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    CROP,
];
const PAIRS: [[usize; 2]; 8] = [
    [4, 6],
    [6, 4],
    [14, 3],
    [3, 21],
    [5, 5],
    [1, 3],
    [5, 1],
    [2, 0],
];

fn nearest_neighbours_break_ties_exactly(device: &Device) -> Result<()> {
    let roundings = |coordinates| {
        [HalfDown, HalfUp, Down, Up].map(|rounding| Resize {
            rounding,
            ..Resize::new(Nearest, coordinates)
        })
    };
    let ways = COORDINATES.map(roundings).concat();
    check_resizing(device, &ways, &PAIRS)?;
    // Some of these are views.
    check_resizing(device, &ways, &[[3, 6]])?;
    check_resizing(device, &ways, &[[2, 6]])
}

fn lines_and_cubics_at_all_coordinates(device: &Device) -> Result<()> {
    let mut ways = Vec::new();
    for interpolation in [Linear, Cubic] {
        ways.extend(COORDINATES.map(|coordinates| Resize::new(interpolation, coordinates)));
        ways.push(Resize {
            exclude_outside: true,
            ..Resize::new(interpolation, HalfPixel)
        });
    }
    check_resizing(device, &ways, &PAIRS)
}

fn a_given_scale_moves_the_positions(device: &Device) -> Result<()> {
    let mut ways = Vec::new();
    for (interpolation, scale) in [(Nearest, 0.6), (Linear, 2.0), (Cubic, 0.6)] {
        let way = |coordinates| Resize {
            scale: Some(scale),
            ..Resize::new(interpolation, coordinates)
        };
        ways.extend([HalfPixel, HalfPixelSymmetric, Asymmetric].map(way));
    }
    check_resizing(device, &ways, &[[4, 2], [11, 6], [3, 7]])
}

fn antialiasing_widens_the_filter(device: &Device) -> Result<()> {
    let smooth = |interpolation, exclude_outside, scale| Resize {
        antialias: true,
        exclude_outside,
        scale,
        ..Resize::new(interpolation, HalfPixel)
    };
    let ways = [smooth(Linear, false, None), smooth(Cubic, true, None)];
    check_resizing(device, &ways, &[[17, 5]])?;
    check_resizing(device, &ways, &[[40, 4], [7, 4], [4, 4], [2, 4]])?;
    let ways = [
        smooth(Linear, true, Some(0.3)),
        smooth(Cubic, false, Some(0.3)),
    ];
    check_resizing(device, &ways, &[[10, 3], [18, 5]])
}

fn whole_upsampling_is_a_view(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (height, width) = (graph.symbol("height"), graph.symbol("width"));
    let x = graph.input("x", F32, (height, width)).cast(I64);
    let options = ResizeOptions::new(Nearest);
    graph.output(
        "y",
        x.resize(0, 2 * height, &options)
            .resize(1, 3 * width, &options.scale(3.0)),
    );
    ensure!(!graph.to_string().contains("gather"), "{graph}");
    let symbols = [("height", 1), ("width", 2)];
    let mut outputs = run(&graph.compile(device)?, &symbols, &[("x", &[4.0, 7.0])])?;
    ensure!(fetch::<i64>(&mut outputs, "y")? == [4, 4, 4, 7, 7, 7, 4, 4, 4, 7, 7, 7]);
    Ok(())
}

fn halves_are_rounded_once(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", F32, [16]).cast(F16);
    let options = ResizeOptions::new(Cubic);
    graph.output("halves", x.resize(0, 50, &options));
    graph.output("singles", x.cast(F32).resize(0, 50, &options));
    let mut outputs = run(&graph.compile(device)?, &[], &[("x", &random(16, 2))])?;
    let rounded = fetch::<f32>(&mut outputs, "singles")?
        .into_iter()
        .map(f16::from_f32);
    ensure!(rounded.eq(fetch::<f16>(&mut outputs, "halves")?));
    Ok(())
}

type Sampling = (Interpolation, Border, bool);

/// The value of `x`, of these `sizes`, at a point whose last coordinate is that of the first axis.
fn sample(
    x: &[f32],
    sizes: &[usize],
    point: &[f32],
    way @ (interpolation, border, aligned): Sampling,
) -> f64 {
    let (Some((&size, inner)), Some((&coordinate, point))) =
        (sizes.split_first(), point.split_last())
    else {
        return x[0].into();
    };
    let (last, margin) = (size as f64 - 1.0, if aligned { 0.0 } else { 0.5 });
    let position = (f64::from(coordinate) + 1.0) / 2.0 * (last + 2.0 * margin) - margin;
    let value = |mut at: f64| {
        while border == Border::Reflect && size > 1 && !(0.0..=last).contains(&at) {
            let mirror = if at < 0.0 { -margin } else { last + margin };
            at = 2.0 * mirror - at;
        }
        match border == Border::Zeros && !(0.0..=last).contains(&at) {
            true => 0.0,
            false => sample(
                &x[at.clamp(0.0, last) as usize * x.len() / size..][..x.len() / size],
                inner,
                point,
                way,
            ),
        }
    };
    if interpolation == Nearest {
        return value(position.round_ties_even());
    }
    let neighbours = (-1..=2).map(|step| position.floor() + f64::from(step));
    neighbours
        .map(|at| weight(interpolation, -0.75, at - position) * value(at))
        .sum()
}

/// Samples two images of two channels in all these ways, for each of the spatial `shapes`.
fn check_sampling(device: &Device, ways: &[Sampling], shapes: &[&[usize]]) -> Result<()> {
    const POINTS: usize = 24;
    let names = &["depth", "height", "width"][..shapes[0].len()];
    let graph = Graph::new();
    let spatial = names.iter().map(|name| graph.symbol(name));
    let x = graph.input(
        "x",
        F32,
        [Dim::from(2); 2]
            .into_iter()
            .chain(spatial)
            .collect::<Vec<_>>(),
    );
    let grid = graph.input("grid", F32, [2, 3, POINTS / 3, names.len()]);
    for way @ &(interpolation, border, aligned) in ways {
        let options = GridSampleOptions::new(interpolation)
            .border(border)
            .align_corners(aligned);
        graph.output(&format!("{way:?}"), x.grid_sample(grid, &options));
    }
    let compiled = graph.compile(device)?;
    // Positions are exact in `f32`, and some are ties. Some lie far outside.
    let stretches = [5.0, 5.0, 30.0, 5.0, 5.0].into_iter().cycle();
    let grid = random(2 * POINTS * names.len(), 3)
        .into_iter()
        .zip(stretches);
    let grid: Vec<f32> = grid
        .map(|(x, stretch)| (x * stretch).round() / 8.0)
        .collect();
    for sizes in shapes {
        let x = random(4 * sizes.iter().product::<usize>(), 4);
        let symbols: Vec<_> = names.iter().copied().zip(sizes.iter().copied()).collect();
        let mut outputs = run(&compiled, &symbols, &[("x", &x), ("grid", &grid)])?;
        for &way in ways {
            let mut expected = Vec::new();
            for (plane, x) in x.chunks(x.len() / 4).enumerate() {
                let points = grid
                    .chunks(names.len())
                    .skip(plane / 2 * POINTS)
                    .take(POINTS);
                expected.extend(points.map(|point| sample(x, sizes, point, way) as f32));
            }
            close(&fetch(&mut outputs, &format!("{way:?}"))?, &expected, 4e-6)
                .with_context(|| format!("{sizes:?} with {way:?}"))?;
        }
    }
    Ok(())
}

fn grids_meet_every_border(device: &Device) -> Result<()> {
    let mut ways = Vec::new();
    for border in [Border::Zeros, Border::Edge, Border::Reflect] {
        for aligned in [false, true] {
            ways.extend(
                [Nearest, Linear, Cubic].map(|interpolation| (interpolation, border, aligned)),
            );
        }
    }
    check_sampling(device, &ways, &[&[5], &[4], &[1]])
}

fn grids_over_images_and_volumes(device: &Device) -> Result<()> {
    let ways = [
        (Nearest, Border::Edge, true),
        (Linear, Border::Zeros, false),
        (Cubic, Border::Reflect, false),
    ];
    check_sampling(device, &ways, &[&[3, 4], &[6, 1]])?;
    check_sampling(device, &ways, &[&[2, 3, 5]])
}

fn wild_coordinates_read_nothing_outside(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (x, grid) = (
        graph.input("x", F32, [1, 1, 2]),
        graph.input("grid", F32, [1, 4, 1]),
    );
    let linear = GridSampleOptions::new(Linear);
    graph.output("zeros", x.grid_sample(grid, &linear));
    graph.output("edge", x.grid_sample(grid, &linear.border(Border::Edge)));
    graph.output(
        "nearest",
        x.cast(I32)
            .grid_sample(grid, &GridSampleOptions::new(Nearest)),
    );
    let grid = [f32::NEG_INFINITY, 1e30, f32::INFINITY, f32::NAN];
    let mut outputs = run(
        &graph.compile(device)?,
        &[],
        &[("x", &[3.0, 5.0]), ("grid", &grid)],
    )?;
    close(
        &fetch(&mut outputs, "zeros")?,
        &[0.0, 0.0, 0.0, f32::NAN],
        0.0,
    )?;
    close(
        &fetch(&mut outputs, "edge")?,
        &[3.0, 5.0, 5.0, f32::NAN],
        0.0,
    )?;
    ensure!(fetch::<i32>(&mut outputs, "nearest")? == [0, 0, 0, 3]);
    Ok(())
}

fn misused_resampling_is_refused(_: &Device) -> Result<()> {
    expect_refusals(&[
        (
            |x| x.cast(I32).resize(0, 4, &ResizeOptions::new(Linear)),
            "resize: Linear interpolation needs a floating-point tensor",
        ),
        (
            |x| x.slice(0, 0, 0).resize(0, 4, &ResizeOptions::new(Nearest)),
            "resize: axis 0 is empty",
        ),
        (
            |x| x.resize(0, 1 << 30, &ResizeOptions::new(Nearest)),
            "resize: an axis has 1073741824 elements",
        ),
        (
            |x| x.resize(0, 4, &ResizeOptions::new(Cubic).scale(f32::NAN)),
            "resize: the scale NaN is not in",
        ),
        (
            |x| x.resize(0, 1, &ResizeOptions::new(Nearest).antialias(true)),
            "resize: antialiasing needs Linear or Cubic",
        ),
        (
            |x| x.grid_sample(x, &GridSampleOptions::new(Linear)),
            "grid_sample: needs [batch, channels] and 1 to 3",
        ),
        (
            |x| {
                x.unsqueeze(1)
                    .grid_sample(x, &GridSampleOptions::new(Linear))
            },
            "grid_sample: the grid is [2, 3], but for [2, 1, 3] it must be [2, .., 1]",
        ),
    ])?;
    let graph = Graph::new();
    let options = ResizeOptions::new(Linear).antialias(true);
    graph
        .input("x", F32, [9])
        .resize(0, graph.symbol("len"), &options);
    let error = graph
        .check()
        .err()
        .context("the filter has no width")?
        .to_string();
    ensure!(error.contains("needs a fixed length or a scale"), "{error}");
    Ok(())
}

pub(super) fn cases() -> Vec<Case> {
    cases![
        nearest_neighbours_break_ties_exactly
            .costly()
            .slow_to_simulate(),
        lines_and_cubics_at_all_coordinates
            .costly()
            .slow_to_simulate(),
        a_given_scale_moves_the_positions.slow_to_simulate(),
        antialiasing_widens_the_filter.slow_to_simulate(),
        whole_upsampling_is_a_view,
        halves_are_rounded_once,
        grids_meet_every_border,
        grids_over_images_and_volumes.costly().slow_to_simulate(),
        wild_coordinates_read_nothing_outside,
        misused_resampling_is_refused,
    ]
}
