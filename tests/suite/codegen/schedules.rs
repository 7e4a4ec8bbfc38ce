//! The ways in which a GPU's schedule shares rows and widens accesses, on shapes that get each.

use anyhow::{Context, ensure};
use xpu_codegen::DataType::{self, Bf16, F16, F32};
use xpu_codegen::{
    Device, DeviceTensor, Dim, Element, Graph, Inputs, PoolOptions, Schedule, Tensor, bf16, f16,
};
use xpu_tests::{Case, Result, cases};

use crate::support::{close, emitters, fetch, random};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        teams_of_every_size_join_every_type.costly(),
        many_wide_sums_fit_in_local_memory.costly(),
        a_team_agrees_on_the_sign_of_a_zero,
        rows_that_start_anywhere_are_read_in_vectors.costly(),
        a_long_softmax_runs_in_pieces.costly().large(),
        a_group_norm_is_one_launch_or_two.costly().large(),
        windows_are_read_in_chunks.costly(),
        a_transpose_moves_blocks.costly().large(),
        short_last_axes_are_joined_into_vectors.large(),
        few_columns_get_large_teams.large(),
        a_wide_table_does_not_narrow_the_vectors,
    ]
}

/// Seeded values that every float type holds exactly.
fn exact(len: usize, seed: u64) -> Vec<f32> {
    let sixteenths = |x: f32| (x * 48.0).round() / 16.0;
    random(len, seed).into_iter().map(sixteenths).collect()
}

/// One graph of one input, whose result is compared as `f32`.
struct Problem<'a> {
    dtype: DataType,
    shape: &'a [usize],
    /// Whether the last axis is a symbol.
    is_symbolic: bool,
    x: &'a [f32],
}

impl<'a> Problem<'a> {
    fn new(dtype: DataType, shape: &'a [usize], x: &'a [f32]) -> Self {
        Self {
            dtype,
            shape,
            is_symbolic: false,
            x,
        }
    }

    /// Runs `formula` under the GPU's schedule in each language, and gives the plan's listing.
    fn check(
        &self,
        device: &Device,
        formula: impl for<'g> Fn(Tensor<'g>) -> Tensor<'g>,
        check: impl Fn(&[f32]) -> Result<()>,
    ) -> Result<String> {
        let (graph, stream, last) = (Graph::new(), device.current_stream()?, self.shape.len() - 1);
        let mut dims: Vec<Dim<'_>> = self.shape.iter().map(|&size| size.into()).collect();
        let mut inputs = Inputs::new();
        if self.is_symbolic {
            dims[last] = graph.symbol("n");
            inputs = inputs.symbol("n", self.shape[last]);
        }
        let y = formula(graph.input("x", self.dtype, dims));
        graph.output("y", y);
        let x = match self.dtype {
            F16 => self.upload(device, f16::from_f32)?,
            Bf16 => self.upload(device, bf16::from_f32)?,
            _ => self.upload(device, |x| x)?,
        };
        let (inputs, mut listing) = (inputs.device_tensor("x", &x), String::new());
        for options in emitters(device) {
            let compiled = graph.compile_with(device, &options.schedule(Schedule::Gpu))?;
            let mut outputs = compiled.run(&stream, &inputs)?;
            let got = match y.data_type() {
                F16 => Vec::from_iter(fetch(&mut outputs, "y")?.into_iter().map(f16::to_f32)),
                Bf16 => Vec::from_iter(fetch(&mut outputs, "y")?.into_iter().map(bf16::to_f32)),
                _ => fetch(&mut outputs, "y")?,
            };
            listing = compiled.explain().to_string();
            check(&got).with_context(|| format!("{} {:?}:\n{listing}", self.dtype, self.shape))?;
        }
        Ok(listing)
    }

    fn upload<T: Element>(&self, device: &Device, narrow: fn(f32) -> T) -> Result<DeviceTensor> {
        let elements: Vec<T> = self.x.iter().copied().map(narrow).collect();
        Ok(DeviceTensor::from_slice(
            &device.current_stream()?,
            &elements,
            self.shape,
        )?)
    }
}

fn largest(row: &[f32]) -> f32 {
    row.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

fn log_softmax(row: &[f32]) -> impl Iterator<Item = f32> {
    let max = f64::from(largest(row));
    let sum: f64 = row.iter().map(|&x| (f64::from(x) - max).exp()).sum();
    row.iter()
        .map(move |&x| (f64::from(x) - max - sum.ln()) as f32)
}

/// A team of 1,024 would join these through 48 KiB, and a device may have 32.
fn many_wide_sums_fit_in_local_memory(device: &Device) -> Result<()> {
    const LENGTH: usize = 8200;
    let x = Vec::from_iter((0..LENGTH).map(|at| (at % 7) as f32));
    let total: f32 = (1..=6)
        .flat_map(|limit| x.iter().map(move |x| x.min(limit as f32)))
        .sum();
    fn six(x: Tensor<'_>) -> Tensor<'_> {
        let sum = |limit| x.minimum(limit).cast(DataType::I64).sum(1);
        (sum(1.0) + sum(2.0) + sum(3.0) + sum(4.0) + sum(5.0) + sum(6.0)).cast(F32)
    }
    Problem::new(F32, &[1, LENGTH], &x).check(device, six, |y| close(y, &[total], 0.0))?;
    Ok(())
}

fn teams_of_every_size_join_every_type(device: &Device) -> Result<()> {
    // Within a sub-group, across a few, and across more than one has lanes.
    for (rows, length) in [(5, 49), (3, 768), (1, 20_008)] {
        let (shape, x) = ([rows, length], exact(rows * length, 1));
        let of_row = |row: &[f32]| {
            let max = largest(row);
            let position = row.iter().take_while(|&&x| x < max).count();
            let sixteenths: f32 = row.iter().map(|x| x * 16.0).sum();
            [sixteenths / 16.0, position as f32, sixteenths]
        };
        let expected: Vec<f32> = x.chunks(length).flat_map(of_row).collect();
        fn three(x: Tensor<'_>) -> Tensor<'_> {
            // These sums need both halves of 64 bits.
            let wide = ((x.cast(F32) * 16.0).cast(DataType::I64) << 30).sum(1) >> 30;
            let parts = [x.cast(F32).sum(1), x.argmax(1), wide];
            let [sum, position, wide] = parts.map(|part| part.cast(F32).unsqueeze(1));
            sum.pad(1, 0, 2, 0.0) + position.pad(1, 1, 1, 0.0) + wide.pad(1, 2, 0, 0.0)
        }
        Problem::new(Bf16, &shape, &x).check(device, three, |y| close(y, &expected, 0.0))?;
    }
    Ok(())
}

/// The largest of 0 and -0 may be either, but must be the same for the whole row.
fn a_team_agrees_on_the_sign_of_a_zero(device: &Device) -> Result<()> {
    let x: Vec<f32> = random(512, 2).into_iter().map(|x| x * 0.0).collect();
    let is_even = |y: &[f32]| {
        ensure!(y[0].is_infinite(), "1 / 0 is {}", y[0]);
        close(y, &[y[0]; 512], 0.0)
    };
    let problem = Problem::new(F32, &[1, 512], &x);
    problem
        .check(device, |x| (x + 1.0) / x.max_keepdim(1), is_even)
        .map(drop)
}

fn rows_that_start_anywhere_are_read_in_vectors(device: &Device) -> Result<()> {
    // Nine rows of an odd length start at every place in a vector. The shortest have no whole one.
    let cases = [
        (F16, 2051, false),
        (F32, 2051, false),
        (Bf16, 3, true),
        (Bf16, 13, true),
        (Bf16, 1029, true),
    ];
    for (dtype, length, is_symbolic) in cases {
        let (shape, x) = ([9, length], exact(9 * length, 3));
        let centred = |row: &[f32]| {
            let (max, sum): (_, f32) = (largest(row), row.iter().sum());
            Vec::from_iter(row.iter().map(|x| x - max + sum))
        };
        let expected: Vec<f32> = x.chunks(length).flat_map(centred).collect();
        fn formula(x: Tensor<'_>) -> Tensor<'_> {
            let wide = x.cast(F32);
            (wide - wide.max_keepdim(1) + wide.sum_keepdim(1)).cast(x.data_type())
        }
        let rounded = |y: f32| match dtype {
            F16 => f16::from_f32(y).to_f32(),
            Bf16 => bf16::from_f32(y).to_f32(),
            _ => y,
        };
        let expected: Vec<f32> = expected.into_iter().map(rounded).collect();
        let problem = Problem {
            is_symbolic,
            ..Problem::new(dtype, &shape, &x)
        };
        let listing = problem.check(device, formula, |y| close(y, &expected, 0.0))?;
        ensure!(listing.contains("and a remainder"), "{listing}");
    }
    Ok(())
}

fn a_long_softmax_runs_in_pieces(device: &Device) -> Result<()> {
    for (length, launches) in [(128_256, 2), (100_277, 3)] {
        let (shape, mut x) = ([5, length], exact(5 * length, 4));
        // Whole pieces that are masked, a row that is, a peak in the last piece, and a NaN.
        x[length..2 * length - 100].fill(f32::NEG_INFINITY);
        x[2 * length..3 * length].fill(f32::NEG_INFINITY);
        (x[4 * length - 1], x[4 * length + 9000]) = (64.0, f32::NAN);
        let logs: Vec<f32> = x.chunks(length).flat_map(log_softmax).collect();
        let problem = Problem::new(Bf16, &shape, &x);
        let listing = problem.check(
            device,
            |x| x.cast(F32).log_softmax(1),
            |y| close(y, &logs, 1e-5),
        )?;
        ensure!(listing.matches("launch ").count() == launches, "{listing}");
        let is_right = |y: &[f32]| close(&Vec::from_iter(y.iter().map(|y| y.ln())), &logs, 1e-5);
        problem.check(device, |x| x.cast(F32).softmax(1), is_right)?;
    }
    Ok(())
}

fn a_group_norm_is_one_launch_or_two(device: &Device) -> Result<()> {
    for (side, launches) in [(7, 1), (32, 1), (160, 2)] {
        let (shape, length) = ([2, 6, side, side], 3 * side * side);
        // The pieces' means differ, and are all far larger than the spread.
        let drifting = |(position, x): (usize, f32)| 1e4 + x + position as f32 / length as f32;
        let x: Vec<f32> = random(4 * length, 5)
            .into_iter()
            .enumerate()
            .map(drifting)
            .collect();
        let normalise = |group: &[f32]| {
            let mean = group.iter().map(|&x| f64::from(x)).sum::<f64>() / length as f64;
            let deviations = || group.iter().map(|&x| f64::from(x) - mean);
            let variance = deviations().map(|x| x * x).sum::<f64>() / length as f64;
            Vec::from_iter(deviations().map(|x| (x / (variance + 1e-5).sqrt()) as f32))
        };
        let plus_first_image = |(position, y): (usize, f32)| y + (x[position % (2 * length)] - 1e4);
        let normalised = x.chunks(length).flat_map(normalise);
        let expected: Vec<f32> = normalised.enumerate().map(plus_first_image).collect();
        let listing = Problem::new(F32, &shape, &x).check(
            device,
            |x| {
                x.reshape([2, 2, length])
                    .layer_norm(1.0, 0.0, 1e-5)
                    .reshape(shape)
                    + (x.slice(0, 0, 1) - 1e4)
            },
            |y| close(y, &expected, 1e-5),
        )?;
        ensure!(listing.matches("launch ").count() == launches, "{listing}");
    }
    Ok(())
}

fn windows_are_read_in_chunks(device: &Device) -> Result<()> {
    let cases = [
        (F16, 3, 2, 1, 32),
        (Bf16, 2, 2, 0, 24),
        (F32, 3, 1, 1, 12),
        (F16, 3, 3, 0, 24),
    ];
    for (dtype, window, stride, padding, width) in cases {
        let (shape, x) = ([1, 2, 6, width], exact(12 * width, 6));
        let covered = |size: usize| {
            let starts = (0..=size + 2 * padding - window).step_by(stride);
            starts
                .map(move |start| start.saturating_sub(padding)..size.min(start + window - padding))
        };
        let mut expected = Vec::new();
        for (plane, rows) in x
            .chunks(6 * width)
            .flat_map(|plane| covered(6).map(move |rows| (plane, rows)))
        {
            for columns in covered(width) {
                let maxima = rows
                    .clone()
                    .map(|row| largest(&plane[row * width..][columns.clone()]));
                expected.push(largest(&Vec::from_iter(maxima)));
            }
        }
        let options = PoolOptions::new([window; 2])
            .stride([stride; 2])
            .padding([padding; 2]);
        let problem = Problem::new(dtype, &shape, &x);
        let listing = problem.check(
            device,
            |x| x.max_pool(&options),
            |y| close(y, &expected, 0.0),
        )?;
        ensure!(listing.contains("vectors of"), "{listing}");
    }
    // The last chunk of a tensor of 31 would run past its end.
    for length in [31, 32] {
        let x = exact(length, 7);
        let expected: Vec<f32> = x.iter().copied().step_by(2).collect();
        Problem::new(F16, &[length], &x).check(
            device,
            |x| x.slice_step(0, 0, length, 2),
            |y| close(y, &expected, 0.0),
        )?;
    }
    Ok(())
}

fn a_transpose_moves_blocks(device: &Device) -> Result<()> {
    // Sides that tiles divide, and each side odd. They are large enough to fill a large GPU.
    let cases = [
        (F16, 1032, 4112),
        (F32, 1032, 1040),
        (Bf16, 197, 8192),
        (Bf16, 8192, 196),
        (F16, 256, 49),
    ];
    for (dtype, rows, columns) in cases {
        let x = exact(rows * columns, 8);
        let transposed = (0..x.len()).map(|at| x[at % rows * columns + at / rows]);
        let expected: Vec<f32> = transposed.collect();
        let listing = Problem::new(dtype, &[rows, columns], &x).check(
            device,
            |x| x.transpose(0, 1),
            |y| close(y, &expected, 0.0),
        )?;
        ensure!(
            listing.contains("rows of") == (columns % 2 == 0),
            "{listing}"
        );
    }
    Ok(())
}

fn short_last_axes_are_joined_into_vectors(device: &Device) -> Result<()> {
    // A value for each channel of 7 x 7 pixels, and one for each column, so that three loops join.
    let (shape, x) = ([3, 8192, 7, 7], exact(3 * 8192 * 49, 11));
    let sum = |at: usize| x[at] + x[at / 49 * 49] + x[at % 7];
    let expected: Vec<f32> = (0..x.len()).map(sum).collect();
    fn plus_firsts(x: Tensor<'_>) -> Tensor<'_> {
        let first_rows = x.slice(2, 0, 1);
        x + first_rows.slice(3, 0, 1) + first_rows.slice(0, 0, 1).slice(1, 0, 1)
    }
    let listing =
        Problem::new(F16, &shape, &x).check(device, plus_firsts, |y| close(y, &expected, 0.0))?;
    ensure!(listing.contains("vectors of 8"), "{listing}");

    // Three planes become the channels of each pixel.
    let plane = x.len() / 3;
    let expected: Vec<f32> = (0..x.len()).map(|at| x[at % 3 * plane + at / 3]).collect();
    let listing = Problem::new(F32, &shape, &x).check(
        device,
        |x| x.permute([1, 2, 3, 0]),
        |y| close(y, &expected, 0.0),
    )?;
    ensure!(listing.contains("vectors of 4"), "{listing}");
    Ok(())
}

fn few_columns_get_large_teams(device: &Device) -> Result<()> {
    let (shape, x) = ([2051, 40], exact(2051 * 40, 12));
    let expected: Vec<f32> = (0..40)
        .map(|column| x[column..].iter().step_by(40).sum())
        .collect();
    let problem = Problem::new(Bf16, &shape, &x);
    problem
        .check(device, |x| x.cast(F32).sum(0), |y| close(y, &expected, 0.0))
        .map(drop)
}

fn a_wide_table_does_not_narrow_the_vectors(device: &Device) -> Result<()> {
    let (x, table) = (exact(3 * 24, 9), exact(24, 10));
    let (graph, stream) = (Graph::new(), device.current_stream()?);
    let sum = graph.input("x", F16, [3, 24]).cast(F32) + graph.constant(&table, [24]);
    graph.output("y", sum.cast(F16));
    let expected: Vec<f32> = x
        .iter()
        .zip(table.iter().cycle())
        .map(|(x, own)| x + own)
        .collect();
    let x = Problem::new(F16, &[3, 24], &x).upload(device, f16::from_f32)?;
    for options in emitters(device) {
        let compiled = graph.compile_with(device, &options.schedule(Schedule::Gpu))?;
        let listing = compiled.explain().to_string();
        ensure!(listing.contains("vectors of 8"), "{listing}");
        let y = fetch(
            &mut compiled.run(&stream, &Inputs::new().device_tensor("x", &x))?,
            "y",
        )?;
        close(
            &Vec::from_iter(y.into_iter().map(f16::to_f32)),
            &expected,
            0.0,
        )?;
    }
    Ok(())
}
