//! Symbolic sizes: which are equal, how they are shown, and how many there may be.

use xpu_codegen::{ConvOptions, DataType, Dim, ErrorKind, Graph, PoolOptions, Tensor, Wrapper};

use crate::graphs::graph;

fn symbols(graph: &Graph, count: usize) -> Vec<Dim<'_>> {
    (0..count).map(|i| graph.symbol(&format!("n{i}"))).collect()
}

fn sum<'g>(dims: &[Dim<'g>]) -> Dim<'g> {
    dims.iter().fold(Dim::from(0), |sum, &dim| sum + dim)
}

#[test]
fn equal_quotients_compare_equal() {
    let graph = Graph::new();
    let (h, w) = (graph.symbol("h"), graph.symbol("w"));
    let x = graph.input("x", DataType::F32, (1, 1, h));
    let pool = PoolOptions::new([2]);
    let filter = graph.input("filter", DataType::F32, [1, 1, 3]);
    let strided = ConvOptions::new().stride([2]).padding([1]);
    let every = |step: usize| -> Vec<Tensor<'_>> {
        let part = |start| x.slice_step(2, start, h, step);
        (0..step).map(part).collect()
    };
    for (got, expected) in [
        (x.max_pool(&pool).dim(2), h / 2),
        (x.max_pool(&pool).avg_pool(&pool).dim(2), h / 4),
        (x.max_pool(&PoolOptions::new([3])).dim(2), h / 3),
        (x.conv(filter, &strided).dim(2), (h + 1) / 2),
        (
            x.conv(filter, &strided).conv(filter, &strided).dim(2),
            (h + 3) / 4,
        ),
        (x.conv(filter, &strided).max_pool(&pool).dim(2), (h + 1) / 4),
        (graph.concat(&every(2), 2).dim(2), h),
        (graph.concat(&every(5), 2).dim(2), h),
        (h / 2 / 3, h / 3 / 2),
        ((2 * h + 1) / 4, h / 2),
        ((6 * h * w + 4 * w) / 4, 3 * h * w / 2 + w),
        ((h + 4 * w) / 2, h / 2 + 2 * w),
        ((h - w) / 2, (h + w) / 2 - w),
        ((h / 2 + w) / 3, (h + 2 * w) / 6),
        (w - w / 3, (2 * w + 2) / 3),
    ] {
        assert_eq!(got, expected);
    }
    assert_ne!(h / 2 * 2, h);
    assert_ne!(h / 2, (h + 1) / 2);
    assert_ne!(h / 2 + w / 2, (h + w) / 2);
    graph.check().unwrap();
}

#[test]
fn sizes_are_shown_as_they_would_be_written() {
    let graph = Graph::new();
    let (h, w) = (graph.symbol("h"), graph.symbol("w"));
    for (size, text) in [
        (h / 2, "h/2"),
        ((h + 2) / 3 + 1, "(h + 2)/3 + 1"),
        (h / 2 * 3, "3*(h/2)"),
        (h / 2 * w / 5, "(w*(h/2))/5"),
        (9 - h / 2, "-(h/2) + 9"),
    ] {
        assert_eq!(size.to_string(), text);
    }
    // Spelt out, this would double in length with each step.
    let nested = (0..200).fold(h, |size, _| (size * w + size * h) / 1_000_003);
    for size in [
        nested,
        sum(&symbols(&graph, 500)),
        graph.symbol(&"é".repeat(9999)),
    ] {
        let text = size.to_string();
        assert!(text.contains("...") && text.len() < 2000, "{text}");
    }
    graph.check().unwrap();
}

#[test]
fn no_text_has_a_name_that_the_user_did_not_write() {
    let graph = Graph::new();
    let (h, w) = (graph.symbol("h"), graph.symbol("w"));
    let x = graph.input("x", DataType::F32, (h / 2 * w / 3, w));
    let both = graph.concat(&[x.slice(0, h / 5, x.dim(0)), x * (w / 7)], 0);
    graph.output("y", both.reshape((w, both.dim(0))).transpose(0, 1));
    graph.output("total", both.sum(..));
    let explanation = format!("{:#}", graph.explain().unwrap());
    let _ = x.reshape([w]);
    let error = graph.check().unwrap_err();
    for text in [explanation, graph.to_string(), error.to_string()] {
        let mut words = text.split(|c: char| !c.is_alphanumeric());
        let is_internal = |word: &str| {
            word.strip_prefix('s')
                .is_some_and(|id| id.parse::<u32>().is_ok())
        };
        assert!(
            text.contains("(w*(h/2))/3") && !words.any(is_internal),
            "{text}"
        );
    }
}

/// The most parameters that one of the graph's kernels has.
fn most_arguments(graph: &Graph) -> usize {
    let source = graph.explain().unwrap().opencl_c();
    let parameters = |kernel: &str| kernel.split(')').next().unwrap().split(',').count();
    source
        .split("void k")
        .skip(1)
        .map(parameters)
        .max()
        .unwrap()
}

#[test]
fn any_number_of_symbols_fits_the_arguments_of_kernels() {
    let joined = graph(|g| {
        let part = |(i, &n)| g.input(&format!("x{i}"), DataType::F32, (g.symbol("rows"), n, 3));
        let parts: Vec<_> = symbols(g, 300).iter().enumerate().map(part).collect();
        g.concat(&parts, 1).softmax(1)
    });
    let shifted = graph(|g| {
        let x = g.input("x", DataType::F32, [g.symbol("len")]);
        let add = |sum, &n| sum + x.slice(0, n, n + 4) * (n / 3);
        symbols(g, 300).iter().fold(x.slice(0, 0, 4), add)
    });
    for graph in [joined, shifted] {
        assert!((20..=128).contains(&most_arguments(&graph)));
        let wrapper = Wrapper::new("model");
        for artifacts in [
            wrapper.rust(&graph),
            wrapper.cpp(&graph),
            wrapper.python(&graph),
        ] {
            assert!(artifacts.unwrap().files().count() > 1);
        }
    }
}

#[test]
fn operations_after_a_long_concatenation_still_fuse() {
    let launches = |after: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let graph = graph(|g| {
            let part = |(i, &n)| g.input(&format!("x{i}"), DataType::F32, (n, 8));
            let parts: Vec<_> = symbols(g, 200).iter().enumerate().map(part).collect();
            after(g.concat(&parts, 0))
        });
        graph.explain().unwrap().launch_count()
    };
    assert_eq!(launches(|x| x), launches(|x| (x * 2.0 + 1.0).softmax(1)));
}

#[test]
fn sizes_past_a_limit_are_refused_with_it() {
    let terms = graph(|g| g.input("x", DataType::F32, [sum(&symbols(g, 100)); 8]));
    let degree = graph(|g| g.arange((0..40).fold(g.symbol("n"), |n, _| n * n)));
    let arguments = graph(|g| {
        let symbols = symbols(g, 130);
        let (rows, columns) = (sum(&symbols[..129]), sum(&symbols[129..]));
        let x = g.input("x", DataType::F32, (g.symbol("planes"), rows, columns));
        let element = |i: usize| x.slice(0, 1, 2).slice(1, i, i + 1).slice(2, 0, 1);
        (1..130).fold(element(0), |sum, i| sum + element(i))
    });
    for (graph, limit) in [
        (terms, "250000 terms"),
        (degree, "64 symbols"),
        (arguments, "only 128"),
    ] {
        let error = graph.explain().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        assert!(error.to_string().contains(limit), "{error}");
    }
}
