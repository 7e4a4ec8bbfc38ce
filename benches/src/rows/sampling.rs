//! What choosing a token does to one row of logits: top-k, a sort, and a running sum.

use anyhow::Result;
use serde_json::json;
use xpu_codegen::{DataType, Graph, Inputs, Tensor};

use crate::bench::Bench;
use crate::data::{check_that, random};
use crate::report::Work;

/// The words in Qwen's vocabulary.
const WORDS: usize = 151_936;
const TOP: usize = 40;

/// An operation in a graph, the same on the host, and by how much they may differ.
struct Operation {
    name: &'static str,
    in_graph: for<'g> fn(Tensor<'g>) -> Tensor<'g>,
    on_host: fn(Vec<f32>) -> Vec<f32>,
    tolerance: f32,
}

fn sorted(mut logits: Vec<f32>) -> Vec<f32> {
    logits.sort_by(f32::total_cmp);
    logits
}

fn running_sums(terms: Vec<f32>) -> Vec<f32> {
    let mut sum = 0.0;
    let add = |term: f32| {
        sum += f64::from(term);
        sum as f32
    };
    terms.into_iter().map(add).collect()
}

const OPERATIONS: [Operation; 3] = [
    Operation {
        name: "topk",
        in_graph: |logits| logits.top_k(0, TOP).0,
        on_host: |logits| sorted(logits).into_iter().rev().take(TOP).collect(),
        tolerance: 0.0,
    },
    Operation {
        name: "sort",
        in_graph: |logits| logits.sort(0),
        on_host: sorted,
        tolerance: 0.0,
    },
    Operation {
        name: "cumsum",
        in_graph: |logits| logits.cumsum(0),
        on_host: running_sums,
        tolerance: 1e-2,
    },
];

pub(crate) fn all(bench: &mut Bench) {
    for operation in &OPERATIONS {
        bench.run(operation.name, |bench| measure(bench, operation));
    }
}

fn measure(bench: &mut Bench, operation: &Operation) -> Result<()> {
    let graph = Graph::new();
    let logits = graph.input("logits", DataType::F32, [WORDS]);
    graph.output("y", (operation.in_graph)(logits));
    let (compiled, stream) = (
        graph.compile(&bench.device)?,
        bench.stream.runtime().clone(),
    );
    let host = random(WORDS);
    let logits = stream.upload(&host)?;
    let inputs = Inputs::new().tensor("logits", &logits);
    let y = compiled.run(&stream, &inputs)?.take::<f32>("y")?;
    check_that(|| {
        let (got, expected) = (stream.download(&y)?, (operation.on_host)(host));
        let is_near = |(got, expected): (&f32, &f32)| (got - expected).abs() <= operation.tolerance;
        Ok(got.len() == expected.len() && got.iter().zip(&expected).all(is_near))
    })?;
    let ours = bench.time(|| compiled.run(&stream, &inputs))?;
    let arguments = json!({ "operation": operation.name, "words": WORDS, "top": TOP });
    bench.compare(
        operation.name,
        Work::MICROSECONDS,
        ours,
        "PyTorch",
        |bench| bench.time_pytorch("sampling", arguments),
    );
    Ok(())
}
