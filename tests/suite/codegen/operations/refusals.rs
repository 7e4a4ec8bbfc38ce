//! Checks that an operation that does not fit its operands is reported.

use anyhow::{Context, ensure};
use xpu_codegen::{DataType, Graph, Tensor};
use xpu_tests::Result;

/// What is done to an `F32` tensor of shape `[2, 3]`, and how the error starts.
pub(super) type Misuse = (for<'g> fn(Tensor<'g>) -> Tensor<'g>, &'static str);

/// Each error must also name a line of the caller's file.
#[track_caller]
pub(super) fn expect_refusals(misuses: &[Misuse]) -> Result<()> {
    let file = std::panic::Location::caller().file();
    for &(misuse, expected) in misuses {
        let graph = Graph::new();
        misuse(graph.input("x", DataType::F32, [2, 3]));
        let error = graph.check().err().context(expected)?.to_string();
        ensure!(
            error.starts_with(expected) && error.contains(file),
            "{error}"
        );
    }
    Ok(())
}
