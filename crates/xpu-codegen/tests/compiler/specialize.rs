//! Graphs with numbers put in place of their symbols.

use xpu_codegen::{DataType, Dim, ErrorKind, Graph, PoolOptions};

/// Uses its sizes in shapes, a quotient, a slice's start and a value. One that is `None` is a symbol.
fn pooled(batch: Option<usize>, height: Option<usize>) -> Graph {
    let graph = Graph::new();
    let size = |name, fixed: Option<usize>| fixed.map_or_else(|| graph.symbol(name), Dim::from);
    let (batch, height) = (size("batch", batch), size("height", height));
    let x = graph.input("x", DataType::F32, (batch, 3, height));
    let halved = x.max_pool(&PoolOptions::new([2]).stride([2]));
    let last = halved.slice(2, height / 2 - 4, height / 2);
    graph.output("y", last * graph.full(batch * height, DataType::F32, ()));
    graph
}

#[test]
fn the_copy_compiles_as_if_the_numbers_had_been_written() -> xpu_codegen::Result<()> {
    let plan = |graph: &Graph| graph.explain().map(|plan| plan.opencl_c());
    let symbolic = pooled(None, None);
    let some = symbolic.specialize(&[("height", 21)])?;
    assert_eq!(plan(&some)?, plan(&pooled(None, Some(21)))?);
    let all = some.specialize(&[("batch", 5)])?;
    assert_eq!(plan(&all)?, plan(&pooled(Some(5), Some(21)))?);
    assert_eq!(plan(&symbolic.specialize(&[])?)?, plan(&symbolic)?);
    assert_ne!(plan(&all)?, plan(&symbolic)?);
    Ok(())
}

#[test]
fn values_that_a_run_would_refuse_are_named() {
    let graph = pooled(None, None);
    let refusal = |symbols: &[(&str, usize)]| graph.specialize(symbols).unwrap_err();
    let too_short = refusal(&[("height", 7)]);
    assert!(too_short.to_string().contains("height/2 is less than 4"));
    assert_eq!(too_short.location().map(|at| at.file()), Some(file!()));
    for (symbols, message) in [
        (&[("width", 8)][..], "\"width\" is not a symbol"),
        (&[("batch", 1), ("batch", 1)], "\"batch\" is given twice"),
        (&[("batch", usize::MAX)], "\"batch\" is too large"),
    ] {
        assert!(refusal(symbols).to_string().starts_with(message));
    }
    let huge = refusal(&[("batch", 1 << 40), ("height", 1 << 40)]);
    assert_eq!(huge.kind(), ErrorKind::TooLarge);
}
