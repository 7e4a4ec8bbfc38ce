//! The other memory-bound primitives, and awkward shapes, beside a copy of as many bytes.

use anyhow::Result;
use xpu_onednn::{
    Arg, Args, Binary, BinaryOp, DataType, Eltwise, EltwiseOp, LayerNorm, Memory, MemoryDesc,
    Pooling, PoolingOp, Primitive, Reduction, ReductionOp, Reorder, Softmax,
};

use crate::bench::Bench;
use crate::data::{Tensor, check};
use crate::report::Work;

pub(super) fn all(bench: &mut Bench) {
    use DataType::{Bf16, F32};
    for (columns, data_type) in [(128, F32), (4095, F32), (4096, Bf16), (50_257, F32)] {
        on_matrix(bench, "softmax", columns, data_type, softmax);
    }
    for (columns, data_type) in [(384, F32), (384, Bf16), (8192, F32)] {
        on_matrix(bench, "lnorm", columns, data_type, layer_norm);
    }
    on_matrix(bench, "transpose", 4095, F32, transpose);
    on_matrix(bench, "silu", 4096, F32, silu);
    on_matrix(bench, "add-row", 4096, F32, add_row);
    on_matrix(bench, "row-means", 4096, F32, |bench, x| means(bench, x, 1));
    on_matrix(bench, "column-means", 4096, F32, |bench, x| {
        means(bench, x, 0)
    });
    for tag in ["nchw", "nhwc"] {
        let name = format!("bandwidth-maxpool-{tag}");
        bench.run(&name, |bench| {
            let measured = max_pool(bench, tag)?;
            report(bench, &name, measured);
            Ok(())
        });
    }
}

/// Bytes moved, and seconds.
pub(super) type Measured = (usize, f64);

fn report(bench: &mut Bench, name: &str, (bytes, ours): Measured) {
    bench.compare(name, Work::Bytes(bytes), ours, "copy", |bench| {
        bench.time_copy(bytes)
    });
}

fn on_matrix(
    bench: &mut Bench,
    operation: &str,
    columns: usize,
    data_type: DataType,
    body: fn(&Bench, &Tensor) -> Result<Measured>,
) {
    let name = format!("bandwidth-{operation}-{columns}-{data_type}");
    bench.run(&name, |bench| {
        let elements = if bench.is_cpu() { 1 << 23 } else { 1 << 26 };
        let desc = MemoryDesc::contiguous([elements / columns, columns], data_type)?;
        let measured = body(bench, &Tensor::random(&bench.stream, &desc)?)?;
        report(bench, &name, measured);
        Ok(())
    });
}

/// Checks the primitive against `expected`, and times it.
pub(super) fn measure(
    bench: &Bench,
    primitive: impl Into<Primitive>,
    inputs: &[(Arg, &Tensor)],
    expected: impl Fn(&[usize]) -> f64 + Sync,
) -> Result<Measured> {
    let primitive = primitive.into();
    let mut dst = Memory::zeros(&bench.stream, primitive.dst_desc())?;
    let execute = |dst: &mut Memory<'_>| {
        let args = inputs.iter().fold(Args::new(), |args, (arg, input)| {
            args.input(*arg, &input.memory)
        });
        primitive.execute(&bench.stream, args.dst(dst))
    };
    execute(&mut dst)?;
    check(&bench.stream, &dst, expected)?;
    let bytes = inputs[0].1.memory.desc().size_in_bytes() + dst.desc().size_in_bytes();
    Ok((bytes, bench.time(|| execute(&mut dst))?))
}

/// The line of a matrix through `at`, along `axis`.
fn line(x: &Tensor, at: &[usize], axis: usize) -> Vec<f64> {
    let element = |step| {
        x.at(&if axis == 0 {
            [step, at[1]]
        } else {
            [at[0], step]
        })
    };
    (0..x.memory.desc().dims()[axis]).map(element).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub(super) fn softmax(bench: &Bench, x: &Tensor) -> Result<Measured> {
    let desc = x.memory.desc();
    let softmax = Softmax::builder(desc, desc, 1).build(bench.stream.engine())?;
    measure(bench, softmax, &[(Arg::Src(0), x)], |at| {
        x.at(at).exp() / line(x, at, 1).into_iter().map(f64::exp).sum::<f64>()
    })
}

pub(super) fn layer_norm(bench: &Bench, x: &Tensor) -> Result<Measured> {
    let desc = x.memory.desc();
    let vector = MemoryDesc::contiguous([desc.dims()[1]], desc.data_type())?;
    let (scale, shift) = (
        Tensor::random(&bench.stream, &vector)?,
        Tensor::random(&bench.stream, &vector)?,
    );
    let norm = LayerNorm::builder(desc, desc)
        .epsilon(1e-5)
        .scale(&vector)
        .shift(&vector);
    let inputs = [(Arg::Src(0), x), (Arg::Scale, &scale), (Arg::Shift, &shift)];
    measure(bench, norm.build(bench.stream.engine())?, &inputs, |at| {
        let row = line(x, at, 1);
        let centre = mean(&row);
        let squares: Vec<_> = row.iter().map(|value| (value - centre).powi(2)).collect();
        (x.at(at) - centre) / (mean(&squares) + 1e-5).sqrt() * scale.at(&at[1..])
            + shift.at(&at[1..])
    })
}

pub(super) fn transpose(bench: &Bench, x: &Tensor) -> Result<Measured> {
    let desc = x.memory.desc();
    let reorder = Reorder::builder(desc, &MemoryDesc::new(desc.dims(), desc.data_type(), "ba")?);
    measure(
        bench,
        reorder.build(bench.stream.engine())?,
        &[(Arg::Src(0), x)],
        |at| x.at(at),
    )
}

fn silu(bench: &Bench, x: &Tensor) -> Result<Measured> {
    let desc = x.memory.desc();
    let silu = Eltwise::builder(EltwiseOp::Swish { alpha: 1.0 }, desc, desc)
        .build(bench.stream.engine())?;
    measure(bench, silu, &[(Arg::Src(0), x)], |at| {
        x.at(at) / (1.0 + (-x.at(at)).exp())
    })
}

fn add_row(bench: &Bench, x: &Tensor) -> Result<Measured> {
    let desc = x.memory.desc();
    let row = Tensor::random(
        &bench.stream,
        &MemoryDesc::contiguous([1, desc.dims()[1]], desc.data_type())?,
    )?;
    let add = Binary::builder(BinaryOp::Add, desc, row.memory.desc(), desc)
        .build(bench.stream.engine())?;
    measure(bench, add, &[(Arg::Src(0), x), (Arg::Src(1), &row)], |at| {
        x.at(at) + row.at(&[0, at[1]])
    })
}

fn means(bench: &Bench, x: &Tensor, axis: usize) -> Result<Measured> {
    let desc = x.memory.desc();
    let mut dims = desc.dims().to_vec();
    dims[axis] = 1;
    let reduction = Reduction::builder(
        ReductionOp::Mean,
        desc,
        &MemoryDesc::any(dims, desc.data_type())?,
    );
    measure(
        bench,
        reduction.build(bench.stream.engine())?,
        &[(Arg::Src(0), x)],
        |at| mean(&line(x, at, axis)),
    )
}

/// The pooling layer of ResNet.
fn max_pool(bench: &Bench, tag: &str) -> Result<Measured> {
    let batch = if bench.is_cpu() { 8 } else { 64 };
    let x = Tensor::random(
        &bench.stream,
        &MemoryDesc::new([batch, 64, 112, 112], DataType::F32, tag)?,
    )?;
    let dst = MemoryDesc::any([batch, 64, 56, 56], DataType::F32)?;
    let pooling = Pooling::builder(PoolingOp::Max, x.memory.desc(), &dst, [3, 3])
        .strides([2, 2])
        .padding([1, 1], [1, 1]);
    measure(
        bench,
        pooling.build(bench.stream.engine())?,
        &[(Arg::Src(0), &x)],
        |at| {
            let window = |centre: usize| (2 * centre).saturating_sub(1)..2 * centre + 2;
            let places =
                window(at[2]).flat_map(|h| window(at[3]).map(move |w| [at[0], at[1], h, w]));
            places.map(|place| x.at(&place)).fold(f64::MIN, f64::max)
        },
    )
}
