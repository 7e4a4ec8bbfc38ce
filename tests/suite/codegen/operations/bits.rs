//! `I8` and `U32`, shifts and bitcasts.

use anyhow::ensure;
use xpu_codegen::half::{bf16, f16};
use xpu_codegen::{DataType, Device, Graph, Inputs, Tensor};
use xpu_tests::{Case, Result, cases};

use crate::support::{both_ways, fetch};

/// A row of the table: an operation of the graph, and the same on the host as an `i64`.
type Operation<T> = (
    for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
    fn(T, T) -> i64,
);

/// Checks the operations on every pair of the values, from buffers and with a literal on the right.
macro_rules! integer_cases {
    ($($name:ident: $rust:ty, $dtype:ident, $values:expr;)*) => {$(
        fn $name(device: &Device) -> Result<()> {
            fn count(b: $rust) -> u32 {
                u32::try_from(b).unwrap_or(u32::MAX)
            }
            let operations: [Operation<$rust>; 9] = [
                (|a, b| a << b, |a, b| a.unbounded_shl(count(b)).into()),
                (|a, b| a >> b, |a, b| a.unbounded_shr(count(b)).into()),
                (|a, b| a / b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b).into() }),
                (|a, b| a % b, |a, b| if b == 0 { 0 } else { a.wrapping_rem(b).into() }),
                (|a, b| -a * !b, |a, b| a.wrapping_neg().wrapping_mul(!b).into()),
                (|a, b| a.abs().maximum(b), |a, b| {
                    (i128::from(a).unsigned_abs() as $rust).max(b).into()
                }),
                (|a, b| a.le(b), |a, b| (a <= b).into()),
                (|a, _| a.cast(DataType::F32), |a, _| a as f32 as i64),
                (|a, _| (a.cast(DataType::F32) * 1.5 - 9.0).cast(a.data_type()), |a, _| {
                    ((a as f32 * 1.5 - 9.0) as $rust).into()
                }),
            ];
            let values: [$rust; 8] = $values;
            let a: Vec<$rust> = values.iter().flat_map(|&a| [a; 8]).collect();
            let b = values.repeat(8);
            let graph = Graph::new();
            let [x, y] = ["a", "b"].map(|name| graph.input(name, DataType::$dtype, [64]));
            let mut expected = Vec::new();
            for (operation, on_host) in operations {
                let all = a.iter().zip(&b).map(|(&a, &b)| on_host(a, b));
                expected.push((operation(x, y), all.collect::<Vec<_>>()));
            }
            for (operation, on_host) in &operations[..2] {
                for b in [values[2], values[7]] {
                    let all = a.iter().map(|&a| on_host(a, b));
                    let literal = graph.full(b, DataType::$dtype, [64]);
                    expected.push((operation(x, literal), all.collect()));
                }
            }
            for (position, (result, _)) in expected.iter().enumerate() {
                graph.output(&position.to_string(), result.cast(DataType::I64));
            }
            let stream = device.current_stream()?;
            let (a, b) = (stream.upload(&a)?, stream.upload(&b)?);
            for compiled in both_ways(&graph, device)? {
                let inputs = Inputs::new().tensor("a", &a).tensor("b", &b);
                let mut outputs = compiled.run(&stream, &inputs)?;
                for (position, (_, expected)) in expected.iter().enumerate() {
                    let got = fetch::<i64>(&mut outputs, &position.to_string())?;
                    ensure!(got == *expected, "result {position} is {got:?}, not {expected:?}");
                }
            }
            Ok(())
        }
    )*};
}
integer_cases! {
    signed_bytes: i8, I8, [0, 1, 7, 8, -1, -77, i8::MAX, i8::MIN];
    unsigned_words: u32, U32, [0, 1, 31, 32, 33, 1 << 31, 0x9e37_79b9, u32::MAX];
    signed_longs: i64, I64, [0, 1, 63, 64, -1, 1 << 32, i64::MAX, i64::MIN];
}

/// Bytes go through a chain of types and come back the same, and on the way are read as the host
/// reads them.
fn bitcasts_keep_every_byte(device: &Device) -> Result<()> {
    use DataType::{Bf16, F16, F32, I8, I32, I64, U8, U32};
    // With bit 6 of each byte clear, no float is a NaN.
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..3 * 16).map(|_| rng.u8(..) & !0x40).collect();
    let graph = Graph::new();
    let mut x = graph.input("x", U8, (3, graph.symbol("longs") * 8));
    graph.output("f16", x.bitcast(F16));
    graph.output("i64", x.bitcast(I8).bitcast(I64));
    for dtype in [F32, Bf16, F16, I64, I32, I8, U32, U8] {
        x = x.bitcast(dtype);
    }
    graph.output("same", x);
    let one = graph.full(0x3f80_0000, U32, [1]);
    graph.output("literal", one.bitcast(F32).bitcast(Bf16));
    let stream = device.current_stream()?;
    let x = stream.upload(&bytes)?;
    for compiled in both_ways(&graph, device)? {
        let inputs = Inputs::new().symbol("longs", 2).tensor("x", &x);
        let mut outputs = compiled.run(&stream, &inputs)?;
        ensure!(bytemuck::cast_slice::<f16, u8>(&fetch(&mut outputs, "f16")?) == bytes);
        ensure!(bytemuck::cast_slice::<i64, u8>(&fetch(&mut outputs, "i64")?) == bytes);
        ensure!(fetch::<u8>(&mut outputs, "same")? == bytes);
        ensure!(fetch::<bf16>(&mut outputs, "literal")? == [bf16::ZERO, bf16::ONE]);
    }
    Ok(())
}

pub(super) fn cases() -> Vec<Case> {
    cases![
        signed_bytes,
        unsigned_words,
        signed_longs,
        bitcasts_keep_every_byte
    ]
}
