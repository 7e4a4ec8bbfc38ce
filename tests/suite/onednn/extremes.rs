//! Norms, means and softmax on rows that are very long, or near the limits of `f32`.

use xpu_core::Device;
use xpu_onednn::*;
use xpu_tests::{Case, Result, cases};

use crate::support::{check, check_constant, desc, engines};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        norms_of_any_magnitude,
        means_whose_sums_overflow.costly(),
        rows_of_twenty_million.costly().large(),
    ]
}

const SRC: Arg = Arg::Src(0);

fn norms_of_any_magnitude(device: &Device) -> Result<()> {
    // On a GPU, several rows of 6 share a sub-group, and a row of 1,200 needs more than one.
    for length in [6, 1200] {
        let sizes = [1.0, 1e20, f32::MAX, 1e-30, 3.0];
        let rows = desc(&[sizes.len(), length], "ab");
        let signs = || [1.0, -1.0].into_iter().cycle().take(length);
        let alternating: Vec<_> = sizes
            .iter()
            .flat_map(|size| signs().map(move |sign| sign * size))
            .collect();
        let normalised: Vec<_> = alternating.iter().map(|x| f64::from(x.signum())).collect();
        let constant: Vec<_> = sizes
            .iter()
            .flat_map(|&size| vec![0.7 * size; length])
            .collect();
        for engine in engines(device) {
            let layer = || LayerNorm::builder(&rows, &rows);
            check(
                layer().epsilon(0.0).build(&engine)?,
                &[(SRC, &alternating)],
                &normalised,
                1e-6,
            )?;
            check(
                layer().build(&engine)?,
                &[(SRC, &constant)],
                &vec![0.0; constant.len()],
                0.0,
            )?;
            let rms = RmsNorm::builder(&rows, &rows).epsilon(0.0).build(&engine)?;
            check(rms, &[(SRC, &alternating)], &normalised, 1e-6)?;
        }
    }
    Ok(())
}

fn means_whose_sums_overflow(device: &Device) -> Result<()> {
    let (line, one) = (desc(&[1, 2, 75], "abc"), desc(&[1, 2, 1], "abc"));
    for engine in engines(device) {
        for value in [f32::MAX, -1e37, 1e-37] {
            let mean = Reduction::builder(ReductionOp::Mean, &line, &one).build(&engine)?;
            check_constant(mean, &[(SRC, value)], value.into(), 1e-6)?;
            let average = Pooling::builder(PoolingOp::AverageIncludePadding, &line, &one, [75]);
            check_constant(average.build(&engine)?, &[(SRC, value)], value.into(), 1e-6)?;
        }
    }
    Ok(())
}

fn rows_of_twenty_million(device: &Device) -> Result<()> {
    const LENGTH: usize = 20_000_003;
    let engine = Engine::of(device);
    let (row, one) = (desc(&[1, 1, LENGTH], "abc"), desc(&[1, 1, 1], "abc"));
    for value in [0.1, 3e38] {
        let mean = Reduction::builder(ReductionOp::Mean, &row, &one).build(&engine)?;
        check_constant(mean, &[(SRC, value)], value.into(), 1e-6)?;
    }
    let average = Pooling::builder(PoolingOp::AverageIncludePadding, &row, &one, [LENGTH]);
    check_constant(average.build(&engine)?, &[(SRC, 0.1)], 0.1, 1e-6)?;
    check_constant(
        LayerNorm::builder(&row, &row).build(&engine)?,
        &[(SRC, 1.1e15)],
        0.0,
        0.0,
    )?;
    let softmax = Softmax::builder(&row, &row, 2).build(&engine)?;
    check_constant(softmax, &[(SRC, 3e38)], 1.0 / LENGTH as f64, 1e-6)
}
