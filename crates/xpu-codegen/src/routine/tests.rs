//! Two routines that exist only here, to take mixed types, several results and everything that a
//! signature can ask for through every stage. They run on the current device.

use half::f16;
use xpu_onednn::{Args, Memory, Primitive, Reduction, ReductionOp, Stream};

use super::*;
use crate::DataType::{self, Bf16, F16, F32, I32, U8};
use crate::{Device, Element, ErrorKind, Graph, Inputs, Outputs, Tensor, Wrapper};

/// A matmul whose factors and result each have their own type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MixedMatmul;

impl MixedMatmul {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "mixed_matmul",
        operands: &[
            OperandSpec {
                casts_from: &[F16, F32],
                ..OperandSpec::new(Arg::Src(0), TypeRule::FLOAT)
            },
            OperandSpec {
                needs_row_major: true,
                ..OperandSpec::new(Arg::Weights, TypeRule::FLOAT)
            },
        ],
        results: &[TypeRule::FLOAT],
        absorbs: Absorbs {
            casts_to: &[F16, F32],
            ..Absorbs::gemm_epilogue(BiasAxis::Columns)
        },
        empty_operand_gives_zeros: true,
        has_torch_function: false,
    };
}

impl Definition for MixedMatmul {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        Matmul.create(descs, engine)
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        Matmul.rust_source(variables)
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}

/// Gives a product in `f32`, and the sum of each row of an unrelated integer matrix in `i32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProductAndTotals;

const COUNTS: Arg = Arg::Src(1);

impl ProductAndTotals {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "product_and_totals",
        operands: &[
            OperandSpec::new(Arg::Src(0), TypeRule::FLOAT),
            OperandSpec::new(Arg::Weights, TypeRule::FLOAT),
            OperandSpec::new(COUNTS, TypeRule::OneOf(&[I32, U8])),
        ],
        results: &[TypeRule::OneOf(&[F32]), TypeRule::OneOf(&[I32])],
        absorbs: Absorbs::NOTHING,
        empty_operand_gives_zeros: false,
        has_torch_function: false,
    };
}

#[derive(Debug)]
struct TwoPrimitives {
    product: Primitive,
    totals: Reduction,
}

impl Executable for TwoPrimitives {
    fn execute(
        &self,
        stream: &Stream,
        operands: &[(Arg, Memory<'_>)],
        results: &mut [Memory<'_>],
    ) -> Result<()> {
        Executable::execute(&self.product, stream, &operands[..2], &mut results[..1])?;
        let args = Args::new().src(&operands[2].1).dst(&mut results[1]);
        Ok(self.totals.execute(stream, args)?)
    }
}

impl Definition for ProductAndTotals {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let (src, weights) = (&descs[Arg::Src(0)], &descs[Arg::Weights]);
        let product = xpu_onednn::Matmul::builder(src, weights, &descs.results[0]);
        let totals = Reduction::builder(ReductionOp::Sum, &descs[COUNTS], &descs.results[1]);
        Ok(Box::new(TwoPrimitives {
            product: product.build(engine)?.into(),
            totals: totals.build(engine)?,
        }))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut factors = variables.clone();
        factors.operands.truncate(2);
        let (counts, result) = (&variables[COUNTS], &variables.results[1]);
        let totals = RustPrimitive {
            builder: format!(
                "dnn::Reduction::builder(dnn::ReductionOp::Sum, {counts}.desc(), {result}.desc())"
            ),
            settings: Vec::new(),
            args: format!(".src(&{counts}).dst(&mut {result})"),
        };
        let mut primitives = Matmul.rust_source(&factors);
        primitives.push(totals);
        primitives
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}

fn mixed_matmul<'g>(x: Tensor<'g>, w: Tensor<'g>, dtype: DataType) -> Tensor<'g> {
    let result = (dtype, [x.dim(0), w.dim(1)].into());
    x.call(Routine::MixedMatmul(MixedMatmul), &[Some(w)], [result])[0]
}

pub(crate) fn product_and_totals<'g>(
    x: Tensor<'g>,
    w: Tensor<'g>,
    counts: Tensor<'g>,
) -> [Tensor<'g>; 2] {
    let results = [
        (F32, [x.dim(0), w.dim(1)].into()),
        (I32, (counts.dim(0), 1).into()),
    ];
    let routine = Routine::ProductAndTotals(ProductAndTotals);
    x.call(routine, &[Some(w), Some(counts)], results)
}

/// The input `x` of `f16` is `[[1, 2], [3, 4]]`, or as many of those rows as the run asks for.
fn x(graph: &Graph) -> Tensor<'_> {
    graph.input("x", F16, (graph.symbol("rows"), 2))
}

/// `x` times this is `[[21, 42], [43, 86]]`.
fn weights(graph: &Graph) -> Tensor<'_> {
    graph.constant(&[1.0f32, 2.0, 10.0, 20.0], [2, 2])
}

/// The totals are `[300, 7]`, and the first does not fit the type of the counts.
fn counts(graph: &Graph) -> Tensor<'_> {
    graph.constant(&[200u8, 100, 3, 4], [2, 2])
}

fn run(graph: &Graph, rows: usize) -> Outputs {
    let device = Device::current().unwrap();
    let stream = device.current_stream().unwrap();
    let x = [1.0, 2.0, 3.0, 4.0].map(f16::from_f32);
    let x = stream.upload(&x[..2 * rows]).unwrap();
    let inputs = Inputs::new().symbol("rows", rows).tensor("x", &x);
    graph
        .compile(&device)
        .unwrap()
        .run(&stream, &inputs)
        .unwrap()
}

fn fetch<T: Element>(outputs: &mut Outputs, name: &str) -> Vec<T> {
    let stream = Device::current().unwrap().current_stream().unwrap();
    stream.download(&outputs.take(name).unwrap()).unwrap()
}

/// The first line of each step of the explanation, without its label.
fn steps(graph: &Graph, kind: &str) -> Vec<String> {
    let text = graph.explain().unwrap().to_string();
    let lines = text.lines().filter(|line| line.starts_with(kind));
    lines
        .map(|line| line.split_once(": ").unwrap().1.into())
        .collect()
}

#[test]
fn each_operand_is_read_in_its_own_type_and_at_its_own_offset() {
    let graph = Graph::new();
    let w = graph.constant(&[0.0f32, 0.0, 1.0, 2.0, 10.0, 20.0], [3, 2]);
    let x = x(&graph);
    let x = x.slice(0, 1, x.dim(0));
    graph.output("y", mixed_matmul(x, w.slice(0, 1, 3), Bf16));
    assert_eq!(graph.explain().unwrap().generated_kernel_count(), 0);
    let y: Vec<half::bf16> = fetch(&mut run(&graph, 2), "y");
    assert_eq!(y, [43.0, 86.0].map(half::bf16::from_f32));
}

#[test]
fn casts_a_bias_and_post_ops_join_the_call() {
    let graph = Graph::new();
    let y = mixed_matmul(x(&graph).cast(F32), weights(&graph), F16).cast(F32);
    let bias = graph.constant(&[-30.0f32, 0.25], [2]);
    graph.output("y", (y + bias).relu() * 1024.0);
    assert_eq!(
        steps(&graph, "launch"),
        ["mixed_matmul, f16[rows, 2] x f32[2, 2] -> f32[rows, 2]"]
    );
    // The last is past the range of `f16`.
    let y: Vec<f32> = fetch(&mut run(&graph, 2), "y");
    assert_eq!(y, [0.0, 43264.0, 13312.0, 88320.0]);
}

#[test]
fn a_cast_that_rounds_is_not_skipped() {
    let rounded_result = Graph::new();
    let w = weights(&rounded_result) * 1.0001;
    let y = mixed_matmul(x(&rounded_result), w, F32);
    rounded_result.output("y", y.cast(F16).cast(F32));

    let rounded_operand = Graph::new();
    let wide = x(&rounded_operand).cast(F32) * 1.0001;
    let y = mixed_matmul(wide.cast(F16), weights(&rounded_operand), F32);
    rounded_operand.output("y", y);

    for graph in [rounded_result, rounded_operand] {
        let y: Vec<f32> = fetch(&mut run(&graph, 2), "y");
        assert_eq!(y, [21.0, 42.0, 43.0, 86.0]);
    }
}

#[test]
fn an_operand_that_must_be_row_major_is_copied() {
    let graph = Graph::new();
    let y = mixed_matmul(x(&graph), weights(&graph).transpose(0, 1), F32);
    graph.output("y", y);
    assert_eq!(steps(&graph, "setup").len(), 1);
    let y: Vec<f32> = fetch(&mut run(&graph, 2), "y");
    assert_eq!(y, [5.0, 50.0, 11.0, 110.0]);
}

#[test]
fn two_results_are_outputs_of_one_launch() {
    let graph = Graph::new();
    let [product, totals] = product_and_totals(x(&graph), weights(&graph), counts(&graph));
    graph.output("product", product);
    graph.output("totals", totals);
    assert_eq!(
        steps(&graph, "launch"),
        ["product_and_totals, f16[rows, 2] x f32[2, 2] x u8[2, 2] -> f32[rows, 2], i32[2, 1]"]
    );
    // With no rows the first result is empty, and the second must still be written.
    for rows in [2, 0] {
        let mut outputs = run(&graph, rows);
        let product: Vec<f32> = fetch(&mut outputs, "product");
        assert_eq!(product, [21.0, 42.0, 43.0, 86.0][..2 * rows]);
        assert_eq!(fetch::<i32>(&mut outputs, "totals"), [300, 7]);
    }
}

#[test]
fn two_results_stay_apart_in_scratch_memory_and_feed_kernels_and_calls() {
    let graph = Graph::new();
    let (x, w, counts) = (x(&graph), weights(&graph), counts(&graph));
    let [first, totals] = product_and_totals(x, w, counts);
    let [second, same_totals] = product_and_totals(first, w, totals);
    // The same call again is shared.
    let [_, again] = product_and_totals(x, w, counts);
    graph.output("y", second + (same_totals + again).cast(F32).reshape([2]));
    assert_eq!(steps(&graph, "launch").len(), 3);
    let y: Vec<f32> = fetch(&mut run(&graph, 2), "y");
    assert_eq!(
        y,
        [441.0 + 600.0, 882.0 + 14.0, 903.0 + 600.0, 1806.0 + 14.0]
    );
}

#[test]
fn either_result_may_go_unused() {
    for (used, expected) in [(0, &[-21, -42, -43, -86][..]), (1, &[-300, -7])] {
        let graph = Graph::new();
        let results = product_and_totals(x(&graph), weights(&graph), counts(&graph));
        graph.output("y", -results[used].cast(I32));
        assert_eq!(fetch::<i32>(&mut run(&graph, 2), "y"), expected);
    }
}

#[test]
fn a_call_on_constants_runs_once_unless_a_result_is_an_output() {
    for is_output in [false, true] {
        let graph = Graph::new();
        let [_, totals] = product_and_totals(weights(&graph), weights(&graph), counts(&graph));
        graph.output("y", x(&graph).cast(I32) + totals.reshape([2]));
        if is_output {
            graph.output("totals", totals);
        }
        let kind = if is_output { "launch" } else { "setup" };
        assert!(steps(&graph, kind)[0].starts_with("product_and_totals"));
        assert_eq!(fetch::<i32>(&mut run(&graph, 2), "y"), [301, 9, 303, 11]);
    }
}

#[test]
fn an_operand_and_a_result_that_are_always_empty_leave_the_other_result() {
    let graph = Graph::new();
    let no_columns = weights(&graph).slice(1, 0, 0);
    let [product, totals] = product_and_totals(x(&graph), no_columns, counts(&graph));
    graph.output("product", product);
    graph.output("totals", totals);
    let mut outputs = run(&graph, 2);
    assert!(fetch::<f32>(&mut outputs, "product").is_empty());
    assert_eq!(fetch::<i32>(&mut outputs, "totals"), [300, 7]);
}

#[test]
fn a_type_outside_the_signature_is_refused_by_role() {
    let graph = Graph::new();
    let _ = product_and_totals(x(&graph), weights(&graph), weights(&graph));
    let message = graph.check().unwrap_err().to_string();
    let expected = "product_and_totals: src_1 must be i32 or u8, not f32";
    assert!(message.starts_with(expected), "{message}");
}

#[test]
fn the_rust_wrapper_binds_every_tensor_and_the_others_decline() {
    let graph = Graph::new();
    let [product, totals] = product_and_totals(x(&graph), weights(&graph), counts(&graph));
    graph.output("product", product);
    graph.output("totals", totals);
    let wrapper = Wrapper::new("two");
    let artifacts = wrapper.rust(&graph).unwrap();
    let source = str::from_utf8(artifacts.files().last().unwrap().1).unwrap();
    let lines = source.lines().map(str::trim);
    let call: Vec<&str> = lines
        .skip_while(|line| !line.ends_with("!= 0i64 {"))
        .take_while(|line| *line != "}")
        .collect();
    insta::assert_snapshot!("two_results_in_rust", call.join("\n"));

    for error in [wrapper.cpp(&graph), wrapper.python(&graph)].map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("product_and_totals"), "{error}");
    }
}
