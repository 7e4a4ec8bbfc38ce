use xpu_core::Device;
use xpu_onednn::{Arg, DataType, Engine, MemoryDesc, Reduction, ReductionOp};
use xpu_tests::{Case, Result, cases};

use crate::support::{check, desc, engines, indices, position, values};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        every_operation,
        any_axes_in_any_layout.slow_to_simulate(),
        nan_and_no_elements,
        long_sums_stay_accurate.costly().large()
    ]
}

fn reference(op: ReductionOp, x: &[f64]) -> f64 {
    let powers = |p: f32| x.iter().map(|x| x.abs().powf(p.into())).sum::<f64>();
    match op {
        ReductionOp::Sum => x.iter().sum(),
        ReductionOp::Mean => x.iter().sum::<f64>() / x.len() as f64,
        ReductionOp::Min => x.iter().copied().fold(f64::INFINITY, f64::min),
        ReductionOp::Max => x.iter().copied().fold(f64::NEG_INFINITY, f64::max),
        ReductionOp::Product => x.iter().product(),
        ReductionOp::NormLpMax { p, epsilon } => {
            powers(p).max(epsilon.into()).powf(1.0 / f64::from(p))
        }
        ReductionOp::NormLpSum { p, epsilon } => {
            (powers(p) + f64::from(epsilon)).powf(1.0 / f64::from(p))
        }
        ReductionOp::NormLpPowerPMax { p, epsilon } => powers(p).max(epsilon.into()),
        ReductionOp::NormLpPowerPSum { p, epsilon } => powers(p) + f64::from(epsilon),
        _ => f64::NAN,
    }
}

fn compare(
    engine: &Engine,
    op: ReductionOp,
    src: &MemoryDesc,
    dst: &MemoryDesc,
    x: &[f32],
) -> Result<()> {
    let mut groups = vec![Vec::new(); dst.element_count()];
    for (index, &value) in indices(src.dims()).zip(x) {
        groups[position(dst.dims(), &index)].push(value.into());
    }
    let expected: Vec<_> = groups.iter().map(|group| reference(op, group)).collect();
    let reduction = Reduction::builder(op, src, dst).build(engine)?;
    check(reduction, &[(Arg::Src(0), x)], &expected, 2e-6)
        .map_err(|error| error.context(format!("{op:?}")))
}

fn every_operation(device: &Device) -> Result<()> {
    use ReductionOp::*;
    let src = desc(&[5, 19], "ab");
    let norms = [
        NormLpMax {
            p: 2.0,
            epsilon: 30.0,
        },
        NormLpSum {
            p: 2.5,
            epsilon: 0.5,
        },
        NormLpPowerPMax {
            p: 1.0,
            epsilon: 10.0,
        },
        NormLpPowerPSum {
            p: 3.0,
            epsilon: 1.0,
        },
    ];
    for engine in engines(device) {
        for op in [Sum, Mean, Min, Max, Product].into_iter().chain(norms) {
            compare(&engine, op, &src, &desc(&[5, 1], "ab"), &values(&src, 1))?;
            compare(&engine, op, &src, &desc(&[1, 19], "ab"), &values(&src, 2))?;
        }
    }
    Ok(())
}

fn any_axes_in_any_layout(device: &Device) -> Result<()> {
    let whole = [3, 8, 2, 5];
    for engine in engines(device) {
        for (from, to) in [("abcd", "dcba"), ("aBcd4b", "aBcd8b"), ("Acdb2a", "abcd")] {
            for mask in [0b0000, 0b0001, 0b0010, 0b1000, 0b0101, 0b1010, 0b1111] {
                let kept: Vec<_> = (0..4)
                    .map(|axis| {
                        if mask >> axis & 1 == 1 {
                            1
                        } else {
                            whole[axis]
                        }
                    })
                    .collect();
                let src = desc(&whole, from);
                compare(
                    &engine,
                    ReductionOp::Sum,
                    &src,
                    &desc(&kept, to),
                    &values(&src, 3),
                )?;
            }
        }
        // Rows and columns that are long enough to be read in batches, and end in a partial one.
        let gapped = MemoryDesc::strided([9, 150], DataType::F32, [152, 1])?;
        for kept in [[9, 1], [1, 150]] {
            compare(
                &engine,
                ReductionOp::Sum,
                &gapped,
                &desc(&kept, "ab"),
                &values(&gapped, 5),
            )?;
        }
        // Few results of many elements take several passes.
        let (op, src) = (
            ReductionOp::NormLpSum {
                p: 2.0,
                epsilon: 1.0,
            },
            desc(&[600, 3], "ab"),
        );
        compare(&engine, op, &src, &desc(&[1, 3], "ab"), &values(&src, 4))?;
    }
    Ok(())
}

fn nan_and_no_elements(device: &Device) -> Result<()> {
    let (src, empty, dst) = (
        desc(&[2, 2], "ab"),
        desc(&[2, 0], "ab"),
        desc(&[2, 1], "ab"),
    );
    for engine in engines(device) {
        for op in [
            ReductionOp::Min,
            ReductionOp::Max,
            ReductionOp::Sum,
            ReductionOp::Product,
        ] {
            let reduction = Reduction::builder(op, &src, &dst).build(&engine)?;
            check(
                reduction,
                &[(Arg::Src(0), &[f32::NAN, 1.0, 1.0, f32::NAN])],
                &[f64::NAN; 2],
                0.0,
            )?;
            compare(
                &engine,
                op,
                &src,
                &dst,
                &[f32::INFINITY, 1.0, f32::NEG_INFINITY, 1.0],
            )?;
            compare(&engine, op, &empty, &dst, &[])?;
        }
    }
    Ok(())
}

fn long_sums_stay_accurate(device: &Device) -> Result<()> {
    let src = desc(&[2, 200_003], "ab");
    let x = vec![0.1; src.element_count()];
    for engine in engines(device) {
        compare(&engine, ReductionOp::Sum, &src, &desc(&[2, 1], "ab"), &x)?;
    }
    Ok(())
}
