//! Graphs that are refused, and large ones that are not.

use xpu_codegen::{
    AttentionOptions, ConvOptions, DataType, Dim, ErrorKind, Graph, MAX_OPERATIONS, PoolOptions,
    Quantized, QuantizedType, Tensor,
};

use crate::graphs::graph;

/// Checks that `$operation`, on a `[n, 3]` tensor, is refused with the message and its own line.
macro_rules! refused {
    ($(|$g:pat_param, $x:pat_param| $operation:expr => $message:literal;)*) => {$(
        let graph = Graph::new();
        let ($g, $x) = (&graph, graph.input("x", DataType::F32, (graph.symbol("n"), 3)));
        // Whatever follows a failure is harmless, and does not replace its error.
        graph.output("y", ($operation).exp().sum(7).reshape([graph.symbol("m") / 0]));
        let error = graph.explain().unwrap_err();
        assert_eq!(error.to_string().split(" (at ").next(), Some($message));
        assert_eq!(error.location().map(|at| at.file()), Some(file!()));
    )*};
}

#[test]
fn operations_that_do_not_fit_are_named() {
    let other = Graph::new();
    refused! {
        |_, x| x + x.transpose(0, 1) => "add: shapes [n, 3] and [3, n] do not broadcast";
        |_, x| x * x.cast(DataType::F16) => "mul: the operands are f32 and f16; cast one of them";
        |_, x| x.cast(DataType::I32).sqrt() => "sqrt: is not defined for i32; cast first";
        |_, x| x.scatter(0, x, x) => "scatter: the indices are f32, not integers";
        |g, x| x.scatter(1, g.arange(2), x) => "scatter: shape [n, 3] does not broadcast to [n, 2]";
        |_, x| x.with_slice(1, 1, x) => "with_slice: 1..4 is not a range within axis 1, of size 3";
        |g, _| g.state("x", DataType::F32, [1]) => "state: the name \"x\" is taken";
        |g, x| { g.update(x, x); x } => "update: the first tensor is not one that `Graph::state` gave";
        |g, x| { g.update(g.state("s", DataType::F32, [3]), x); x } => "update: state \"s\" has shape [3], not [n, 3]";
        |_, x| x.quantized_matmul(&Quantized::new(QuantizedType::I8, x, x)) => "quantized_matmul: the codes are f32, not bytes of u8";
        |_, x| x.quantized_matmul(&Quantized::new(QuantizedType::I4, x.cast(DataType::U8), x)) => "quantized_matmul: shapes [n, 3] and [n, 6] are not [.., m, k] and [n, k]";
        |_, x| Quantized::new(QuantizedType::U8, x.cast(DataType::U8), x.slice(1, 0, 2)).dequantize(DataType::F32) => "dequantize: codes of 8 bits in shape [n, 3] and scales of shape [n, 2] are not [n, bytes] and [n, groups], with groups dividing the columns";
        |_, x| x.cast(DataType::U8) + 256 => "add: u8 cannot hold 256";
        |_, x| x.cast(DataType::I64) * 0.5 => "mul: i64 cannot hold 0.5";
        |_, x| x.select(x, 0) => "select: the condition is f32, not bool";
        |_, x| x.reshape([6]) => "reshape: shapes [n, 3] and [6] differ in their number of elements";
        |_, x| x.permute([0, -2]) => "permute: axis 0 is named twice";
        |_, x| x.sum(isize::MIN) => "sum: axis -9223372036854775808 is out of range for 2 axes";
        |_, x| x.slice(1, 2, 4) => "slice: 2..4 is not a range within axis 1, of size 3";
        |_, x| x.slice_step(1, 0, 3, 0) => "slice: the step is 0";
        |_, x| x.slice(1, 0, 0).argmax(1) => "argmax: axis 1 is empty";
        |_, x| x.expand([2, 3]) => "expand: shape [n, 3] does not broadcast to [2, 3]";
        |_, x| x.gather(0, x) => "gather: the indices are f32, not integers";
        |_, x| x.matmul(x) => "matmul: shapes [n, 3] and [n, 3] are not [.., m, k] and [.., k, n]";
        |_, x| x.conv(x, &ConvOptions::new()) => "conv: needs [batch, channels] and 1 to 3 spatial axes, as many as the window [] has, not [n, 3]";
        |_, x| x.unsqueeze(0).max_pool(&PoolOptions::new([4])) => "max_pool: the window spans 4, but spatial axis 0 only 3 with padding";
        |_, x| x.unsqueeze(0).avg_pool(&PoolOptions::new([2]).stride([1, 1])) => "avg_pool: stride [1, 1] needs 1 values";
        |g, _| g.concat(&[], 0) => "concat: needs at least one tensor";
        |g, _| g.constant(&[1u8; 5], [2, 2]) => "constant: 5 elements do not make shape [2, 2]";
        |g, _| g.input("x", DataType::F32, ()) => "input: the name \"x\" is taken";
        |g, _| g.arange(Dim::from(1) - 2) => "arange: a dimension overflowed, went below zero or was divided by zero";
        |g, _| g.input("big", DataType::U8, [usize::MAX, 2]) => "input: a tensor has at most 281474976710656 elements";
        |g, _| g.input("deep", DataType::U8, [1; 9]) => "input: a tensor has at most 8 axes, not 9";
        |_, x| x + other.input("x", DataType::F32, [3]) => "add: an operand belongs to another graph";
    }
}

#[test]
fn an_error_has_the_line_of_its_operation() {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, [2, 3]);
    let (_, line) = (x.attention(x, x, &AttentionOptions::new()), line!());
    let error = graph.check().unwrap_err();
    assert_eq!(
        (error.kind(), error.location().unwrap().line()),
        (ErrorKind::InvalidGraph, line)
    );
    assert_eq!(format!("{error:?}"), error.to_string());
}

#[test]
fn a_graph_needs_an_output() {
    assert!(
        Graph::new()
            .explain()
            .unwrap_err()
            .to_string()
            .contains("no output")
    );
}

#[test]
fn a_graph_past_the_limit_is_refused_as_it_is_written() {
    let graph = graph(|g| (0..MAX_OPERATIONS).fold(g.input("x", DataType::F32, ()), |x, _| -x));
    assert_eq!(graph.check().unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn long_chains_need_little_stack() {
    type Link = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let links: [(usize, Link); 4] = [
        (10_000, |x| x.sin()),
        (3_000, |x| x - x.max_keepdim(-1)),
        (1_000, |x| x.reshape([4, 6]).transpose(0, 1)),
        (1_000, |x| {
            x.gather(0, x.slice(1, 0, 1).squeeze(1).cast(DataType::I32))
        }),
    ];
    let compile = move || {
        for (count, link) in links {
            let graph =
                graph(|g| (0..count).fold(g.input("x", DataType::F32, [6, 4]), |x, _| link(x)));
            let explanation = graph.explain().unwrap();
            assert!(
                explanation.launch_count() <= count / 2 && !explanation.spirv().unwrap().is_empty()
            );
        }
    };
    std::thread::Builder::new()
        .stack_size(256 << 10)
        .spawn(compile)
        .unwrap()
        .join()
        .unwrap();
}
