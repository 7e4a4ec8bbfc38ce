//! How much scratch memory a graph is planned to need.

use xpu_codegen::{DataType, Dim, Graph, Tensor};

use crate::graphs::graph;

const MIB: usize = 1 << 20;

/// The bytes of scratch, with `rows` for the only symbol. Sizes must be linear in it.
pub(crate) fn scratch(graph: &Graph, rows: usize) -> usize {
    let text = graph.explain().unwrap().to_string();
    let Some((_, line)) = text.split_once("scratch: ") else {
        return 0;
    };
    let factor = |word: &str| word.parse().unwrap_or(rows);
    let terms = line.split_once(" bytes").unwrap().0.split(" + ");
    (terms.map(|term| term.split('*').map(factor).product::<usize>())).sum()
}

/// Checks the scratch of a graph on `count` products of 8 MiB each, all written before it.
#[track_caller]
fn assert_mib(
    count: usize,
    most: usize,
    write: impl for<'g> Fn(Vec<Tensor<'g>>) -> Vec<Tensor<'g>>,
) {
    for is_symbolic in [false, true] {
        let g = Graph::new();
        let rows: Dim<'_> = if is_symbolic {
            g.symbol("rows")
        } else {
            1024.into()
        };
        let x = g.input("x", DataType::F32, (rows, 16));
        let product = |i| x.matmul(g.input(&format!("w{i}"), DataType::F32, (16, 2048)));
        for (i, y) in write((0..count).map(product).collect())
            .into_iter()
            .enumerate()
        {
            g.output(&format!("y{i}"), y);
        }
        let mib = scratch(&g, 1024) / MIB;
        assert!(
            (8..=most).contains(&mib),
            "{mib} MiB:\n{}",
            g.explain().unwrap()
        );
    }
}

fn sum<'g>(terms: impl Iterator<Item = Tensor<'g>>) -> Tensor<'g> {
    terms.reduce(|sum, term| sum + term).unwrap()
}

#[test]
fn small_results_do_not_pin_large_temporaries() {
    let graph = graph(|g| {
        let x = g.input("x", DataType::F32, [64, 1024, 4]);
        let weights = |shape: [usize; 2]| g.input(&format!("{shape:?}"), DataType::F32, shape);
        let [w1, w2, w3] = [[4, 2048], [2048, 4], [4, 4]].map(weights);
        let branch = |i| x.slice(0, i, i + 1).matmul(w1).relu().matmul(w2).matmul(w3);
        g.concat(&(0..64).map(branch).collect::<Vec<_>>(), 0)
    });
    assert_eq!(scratch(&graph, 0) / MIB, 9);
}

#[test]
fn a_sum_of_many_products_keeps_three_alive() {
    assert_mib(32, 24, |terms| {
        vec![sum(terms.into_iter().map(Tensor::exp))]
    });
    for count in [6, 9, 31, 33, 34, 100] {
        assert_mib(count, 24, |terms| {
            vec![sum(terms.into_iter().rev().map(Tensor::exp))]
        });
    }
}

#[test]
fn so_do_other_ways_to_combine_them() {
    assert_mib(32, 24, |terms| vec![sum(terms.into_iter())]);
    assert_mib(32, 24, |terms| {
        vec![sum(terms.into_iter().map(|term| term.unsqueeze(0)))]
    });
    assert_mib(32, 24, |terms| {
        vec![sum(terms.into_iter().map(|term| term.softmax(1)))]
    });
    assert_mib(32, 24, |terms| {
        vec![terms.into_iter().reduce(Tensor::maximum).unwrap()]
    });
    // Where a kernel runs out of buffers, a condition of 2 MiB is stored too.
    assert_mib(32, 26, |terms| {
        vec![
            terms
                .into_iter()
                .reduce(|best, term| best.gt(0.0).select(best, term))
                .unwrap(),
        ]
    });
}

#[test]
fn so_does_a_reduction_over_a_stack_of_them() {
    let reductions: [for<'g> fn(Tensor<'g>) -> Tensor<'g>; 3] = [
        |stack| stack.sum(0),
        |stack| stack.mean_keepdim(0),
        |stack| stack.max(0),
    ];
    for reduce in reductions {
        let graph = graph(|g| {
            let x = g.input("x", DataType::F32, [1024, 16]);
            let weights = |i| g.input(&format!("w{i}"), DataType::F32, [16, 2048]);
            let layer = |i| x.matmul(weights(i)).exp().unsqueeze(0);
            reduce(g.concat(&(0..32).map(layer).collect::<Vec<_>>(), 0))
        });
        assert_eq!(scratch(&graph, 0), 24 * MIB);
    }
}

#[test]
fn one_large_term_does_not_keep_the_small_ones_alive() {
    for large in [0, 3, 31] {
        let graph = graph(|g| {
            let x = g.input("x", DataType::F32, [1024, 16]);
            sum((0..32).map(|i| {
                let columns = if i == large { 12 * 2048 } else { 2048 };
                let w = g.input(&format!("w{i}"), DataType::F32, [16, columns]);
                x.matmul(w).slice(1, 0, 2048).exp()
            }))
        });
        let mib = scratch(&graph, 0) / MIB;
        assert!((96..=96 + 16).contains(&mib), "{mib} MiB");
    }
}

#[test]
fn a_tree_of_sums_keeps_one_alive_for_each_level() {
    assert_mib(32, 56, |terms| {
        let mut level: Vec<_> = terms.into_iter().map(Tensor::exp).collect();
        while level.len() > 1 {
            level = level.chunks(2).map(|pair| pair[0] + pair[1]).collect();
        }
        level
    });
}

#[test]
fn a_product_is_freed_once_a_small_part_of_it_is_taken() {
    assert_mib(32, 8, |terms| {
        vec![sum(terms.into_iter().map(|term| term.max(1)))]
    });
    assert_mib(32, 8, |terms| {
        vec![sum(terms.into_iter().map(|term| term.slice(1, 0, 2).exp()))]
    });
}

#[test]
fn two_results_of_the_same_products_advance_together() {
    assert_mib(32, 40, |terms| {
        let largest = terms.iter().copied().reduce(Tensor::maximum).unwrap();
        vec![sum(terms.into_iter().map(Tensor::exp)), largest]
    });
}

#[test]
fn few_or_small_products_stay_in_one_kernel() {
    for (count, rows) in [(4, 4096), (16, 4)] {
        let graph = graph(|g| {
            let x = g.input("x", DataType::F32, [rows, 16]);
            sum((0..count).map(|i| {
                x.matmul(g.input(&format!("w{i}"), DataType::F32, [16, 512]))
                    .exp()
            }))
        });
        assert_eq!(graph.explain().unwrap().launch_count(), count + 1);
    }
}

#[test]
fn a_chain_of_views_is_never_copied() {
    let advances: [for<'g> fn(Tensor<'g>) -> Tensor<'g>; 3] = [
        |rest| rest.slice(0, 1, rest.dim(0)),
        |rest| {
            let turned = rest.transpose(0, 1).slice(1, 1, rest.dim(0));
            turned
                .expand((2, 6, rest.dim(0) - 1))
                .slice_step(0, 1, 2, 2)
                .squeeze(0)
                .transpose(0, 1)
        },
        |rest| {
            let len = rest.dim(0) * 6;
            let flat = rest.reshape([len]).slice(0, 1, len).reshape((1, len - 1));
            flat.slice(1, 5, len - 1).reshape((rest.dim(0) - 1, 6))
        },
    ];
    for (advance, is_symbolic) in advances.into_iter().flat_map(|f| [(f, false), (f, true)]) {
        let graph = graph(|g| {
            let len: Dim<'_> = if is_symbolic {
                g.symbol("len")
            } else {
                1000.into()
            };
            let mut rest = g.input("x", DataType::F32, (len, 6));
            let mut state = g.full(0.0, DataType::F32, [6]);
            for _ in 0..300 {
                state = (state + rest.slice(0, 0, 1)).tanh();
                rest = advance(rest);
            }
            state
        });
        // Only the state passes from one kernel to the next.
        let explanation = graph.explain().unwrap();
        assert!(
            explanation.launch_count() == 3 && scratch(&graph, 1000) <= 256,
            "{explanation}"
        );
    }
}
