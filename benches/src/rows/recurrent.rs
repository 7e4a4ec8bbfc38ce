//! Bidirectional LSTMs: one long sequence, as in speech synthesis, and a batch.

use anyhow::Result;
use serde_json::json;
use xpu_onednn::{Args, Cell, DataType, Direction, Memory, MemoryDesc, Rnn};

use crate::bench::Bench;
use crate::data::{Tensor, check, floats};
use crate::report::Work;

pub(super) fn all(bench: &mut Bench) {
    let (steps, wide) = if bench.is_cpu() {
        (16, 512)
    } else {
        (128, 1024)
    };
    for (name, sizes, data_type) in [
        ("lstm-1", [512, 1, 640, 256], DataType::F32),
        ("lstm-64", [steps, 64, wide, wide], DataType::Bf16),
    ] {
        bench.run(name, |bench| measure(bench, name, sizes, data_type));
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(&a, &b)| f64::from(a) * f64::from(b))
        .sum()
}

fn measure(bench: &mut Bench, name: &str, sizes: [usize; 4], data_type: DataType) -> Result<()> {
    let ([steps, batch, inputs, hidden], stream) = (sizes, bench.stream.clone());
    let random =
        |dims: [usize; 3]| Tensor::random(&stream, &MemoryDesc::contiguous(dims, data_type)?);
    let x = random([steps, batch, inputs])?;
    let (w, r) = (
        random([2, 4 * hidden, inputs])?,
        random([2, 4 * hidden, hidden])?,
    );
    let mut y = Memory::zeros(
        &stream,
        &MemoryDesc::contiguous([steps, 2, batch, hidden], data_type)?,
    )?;
    let lstm = Rnn::builder(
        Cell::Lstm,
        x.memory.desc(),
        w.memory.desc(),
        r.memory.desc(),
        y.desc(),
    )
    .direction(Direction::Both)
    .build(stream.engine())?;
    let execute = |y: &mut Memory<'_>| {
        let args = Args::new().src(&x.memory).weights(&w.memory);
        lstm.execute(&stream, args.recurrent_weights(&r.memory).dst(y))
    };
    execute(&mut y)?;

    // Such large weights amplify any difference from step to step. So the check follows one unit's
    // cell state, and takes the other units' hidden states from the device.
    let states = floats(&stream, &y)?;
    check(&stream, &y, |at| {
        let (direction, sequence, unit) = (at[1], at[2], at[3]);
        let (mut cell, mut result, mut before) = (0.0, 0.0, &[][..]);
        for taken in 0..=[at[0], steps - 1 - at[0]][direction] {
            let step = [taken, steps - 1 - taken][direction];
            let sums = [0, 1, 2, 3].map(|gate| {
                let row = (direction * 4 + gate) * hidden + unit;
                let input = &x.values()[(step * batch + sequence) * inputs..][..inputs];
                dot(input, &w.values()[row * inputs..]) + dot(before, &r.values()[row * hidden..])
            });
            let [input, forget, _, output] = sums.map(|sum| 1.0 / (1.0 + (-sum).exp()));
            cell = forget * cell + input * sums[2].tanh();
            result = output * cell.tanh();
            before = &states[((step * 2 + direction) * batch + sequence) * hidden..][..hidden];
        }
        result
    })?;

    let ours = bench.time(|| execute(&mut y))?;
    let arguments = json!({ "sizes": sizes, "dtype": data_type.to_string() });
    bench.compare(name, Work::MICROSECONDS, ours, "PyTorch", |bench| {
        bench.time_pytorch("lstm", arguments)
    });
    Ok(())
}
