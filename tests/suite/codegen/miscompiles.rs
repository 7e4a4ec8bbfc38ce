//! Graphs whose kernels a driver's compiler gets wrong, unless they work around its fault.

use anyhow::ensure;
use xpu_codegen::{DataType, Device, Inputs, bf16};
use xpu_tests::{Case, Result, cases};

use crate::graphs::graph;
use crate::support::{both_ways, close, fetch, run};

fn a_division_with_the_constant_zero_is_done(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let x = g.input("x", DataType::F32, [3]);
        g.concat(&[x / 0.0, g.full(0.0, DataType::F32, [3]) / x], 0)
    });
    let mut outputs = run(&graph.compile(device)?, &[], &[("x", &[-2.0, 0.0, 3.0])])?;
    let expected = [
        f32::NEG_INFINITY,
        f32::NAN,
        f32::INFINITY,
        0.0,
        f32::NAN,
        0.0,
    ];
    close(&fetch(&mut outputs, "y")?, &expected, 0.0)
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_division_with_the_constant_zero_is_done,
        a_team_without_barriers_stores_its_row.costly().large(),
        a_sum_of_the_least_integer_wraps,
        a_long_row_of_two_repeated_elements_is_read_in_bounds.large(),
        a_sum_of_no_elements_reads_nothing,
    ]
}

/// The long norm's first kernel stores the row, and only picks out its first element. Intel's CPU
/// compiler runs none of it, but only if the short norm's kernel comes before it in the program.
fn a_team_without_barriers_stores_its_row(device: &Device) -> Result<()> {
    const LENGTH: usize = 1_000_001;
    let graph = graph(|g| {
        let x = g.input("x", DataType::Bf16, [1, 5]);
        let short = x.rms_norm(1.0, 0.0).sin();
        g.output("short", short);
        let row = short.slice(1, 0, 1).cos().expand([1, LENGTH]);
        g.output("row", row.cast(DataType::F32));
        row.layer_norm(1.0, 0.0, 1e-5).cast(DataType::F32)
    });
    let stream = device.current_stream()?;
    for compiled in both_ways(&graph, device)? {
        // Memory that is reused must not hold the right answer already.
        for (x, expected) in [(2.0, 1f32.sin().cos()), (f32::NAN, f32::NAN)] {
            let x = stream.upload(&[bf16::from_f32(x); 5])?;
            let mut outputs = compiled.run(&stream, &Inputs::new().tensor("x", &x))?;
            close(&fetch(&mut outputs, "row")?, &vec![expected; LENGTH], 1e-2)?;
            close(
                &fetch(&mut outputs, "y")?,
                &vec![expected * 0.0; LENGTH],
                0.0,
            )?;
        }
    }
    Ok(())
}

fn a_sum_of_the_least_integer_wraps(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        // The maximum of nothing is `i64::MIN`, which the kernel then has as a literal.
        let least = g.input("x", DataType::I64, (g.symbol("n"), 7, 0)).max(2);
        g.output("negated", -least);
        least.sum(0)
    });
    let stream = device.current_stream()?;
    let x = stream.upload::<i64>(&[])?;
    for compiled in both_ways(&graph, device)? {
        for n in [1, 2, 3, 34] {
            let inputs = Inputs::new().tensor("x", &x).symbol("n", n);
            let y = fetch::<i64>(&mut compiled.run(&stream, &inputs)?, "y")?;
            ensure!(
                y == [i64::MIN.wrapping_mul(n as i64); 7],
                "{n} terms: {y:?}"
            );
        }
    }
    Ok(())
}

/// Each lane's index is a remainder by 2. With AVX2, Intel's CPU compiler reads 32 GiB past `x`.
fn a_long_row_of_two_repeated_elements_is_read_in_bounds(device: &Device) -> Result<()> {
    const REPEATS: usize = 508_801;
    let graph = graph(|g| {
        let x = g.input("x", DataType::F32, [2, 1, 2]);
        x.expand([2, REPEATS, 2]).reshape([2, 2 * REPEATS]).max(1)
    });
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[("x", &[1.0, 2.0, 4.0, 3.0])])?;
        close(&fetch(&mut outputs, "y")?, &[2.0, 4.0], 0.0)?;
    }
    Ok(())
}

/// An empty buffer is a null pointer, and llvmpipe would run the loop's first load all the same.
fn a_sum_of_no_elements_reads_nothing(device: &Device) -> Result<()> {
    let graph = graph(|g| g.input("x", DataType::F32, [g.symbol("n")]).sum_keepdim(0));
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[("n", 0)], &[("x", &[])])?;
        close(&fetch(&mut outputs, "y")?, &[0.0], 0.0)?;
    }
    Ok(())
}
