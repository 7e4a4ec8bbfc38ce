//! Resampling. Random problems are the conformance runner's job.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::ResamplingOp::{Linear, Nearest};
use xpu_onednn::{Arg, Engine, Resampling};
use xpu_tests::{Case, Result, cases};

use crate::support::{desc, engines, refused, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        cells_keep_their_outer_edges,
        an_element_of_no_weight_is_not_read,
        positions_in_a_long_axis_are_exact.large(),
        misfits_are_named,
    ]
}

fn cells_keep_their_outer_edges(device: &Device) -> Result<()> {
    let x = [0.0, 8.0, 16.0, 40.0];
    let problems: [(_, [usize; 2], &[f32]); 4] = [
        (Nearest, [1, 3], &[16.0, 40.0, 40.0]),
        (Nearest, [3, 2], &[0.0, 8.0, 16.0, 40.0, 16.0, 40.0]),
        (Linear, [1, 1], &[16.0]),
        (
            Linear,
            [2, 4],
            &[0.0, 2.0, 6.0, 8.0, 16.0, 22.0, 34.0, 40.0],
        ),
    ];
    for (op, [height, width], expected) in problems {
        for (engine, tag) in engines(device).iter().zip(["abcd", "acdb", "aBcd4b"]) {
            let (src, dst) = (
                desc(&[1, 1, 2, 2], tag),
                desc(&[1, 1, height, width], "any"),
            );
            let y = run(
                &Resampling::builder(op, &src, &dst).build(engine)?.into(),
                &[(Arg::Src(0), &x)],
            )?;
            ensure!(y == expected, "{op:?} gave {y:?}, not {expected:?}");
        }
    }
    Ok(())
}

fn an_element_of_no_weight_is_not_read(device: &Device) -> Result<()> {
    let (x, line) = ([-0.0, f32::INFINITY, 3.0], desc(&[1, 1, 3], "abc"));
    let same_size = Resampling::builder(Linear, &line, &line).build(&Engine::of(device))?;
    let y = run(&same_size.into(), &[(Arg::Src(0), &x)])?;
    ensure!(
        y.iter().map(|y| y.to_bits()).eq(x.map(f32::to_bits)),
        "{y:?}"
    );
    Ok(())
}

/// A position computed in `f32` would be off by up to a 64th of an element here.
fn positions_in_a_long_axis_are_exact(device: &Device) -> Result<()> {
    const LENGTH: usize = 200_001;
    let x: Vec<f32> = (0..LENGTH).map(|i| (i % 2) as f32).collect();
    let [src, dst] = [LENGTH, 3 * LENGTH].map(|length| desc(&[1, 1, length], "abc"));
    let tripled = Resampling::builder(Linear, &src, &dst).build(&Engine::of(device))?;
    let y = run(&tripled.into(), &[(Arg::Src(0), &x)])?;
    let thirds = [0.0, 1.0, 2.0, 3.0, 2.0, 1.0].iter().cycle();
    let wrong = (y[1..y.len() - 1].iter().zip(thirds))
        .position(|(y, thirds)| (y - thirds / 3.0).abs() > 1e-6);
    ensure!(wrong.is_none(), "element {wrong:?} is wrong");
    Ok(())
}

fn misfits_are_named(device: &Device) -> Result<()> {
    let problems: [(&[usize], &[usize], _); 5] = [
        (&[2, 3], &[2, 3], "spatial axes"),
        (&[1, 3, 4], &[1, 3, 4, 4], "spatial axes"),
        (&[1, 3, 4], &[1, 2, 4], "the same batch and channels"),
        (&[1, 3, 0], &[1, 3, 4], "no element"),
        (&[1, 1, 4], &[1, 1, 1 << 31], "at most 2147483647"),
    ];
    for (src, dst, words) in problems {
        let builder = Resampling::builder(Nearest, &desc(src, "abx"), &desc(dst, "abx"));
        refused(builder.build(&Engine::of(device)), words)?;
    }
    Ok(())
}
