//! That nothing is stored or computed many times over because it is broadcast.

use xpu_codegen::DataType::{Bool, F16, F32, I32};
use xpu_codegen::{AttentionOptions, ConvOptions, Dim, Graph, PoolOptions, Tensor};

use crate::graphs::graph;
use crate::memory::scratch;

/// The graph with a fixed size, and with a symbol in its place.
fn both(size: usize, write: impl for<'g> Fn(&'g Graph, Dim<'g>) -> Tensor<'g>) -> [Graph; 2] {
    [
        graph(|g| write(g, size.into())),
        graph(|g| write(g, g.symbol("n"))),
    ]
}

#[track_caller]
fn assert_launches(launches: usize, write: impl for<'g> Fn(&'g Graph, Dim<'g>) -> Tensor<'g>) {
    for graph in both(512, write) {
        let explanation = graph.explain().unwrap();
        assert_eq!(explanation.launch_count(), launches, "{explanation}");
    }
}

#[test]
fn weights_are_prepared_before_they_are_expanded() {
    let preparations: [for<'g> fn(&'g Graph, Tensor<'g>) -> Tensor<'g>; 10] = [
        |_, w| w.cast(F16).cast(F32),
        |_, w| (w * 2.0).exp().transpose(-1, -2),
        |_, w| w.slice_step(-1, 0, 16, 2),
        |_, w| w.softmax(-1),
        |_, w| w.layer_norm(2.0, 1.0, 1e-5),
        |_, w| w - w.mean_keepdim(-2),
        |_, w| w.matmul(w),
        |_, w| {
            w.unsqueeze(1)
                .max_pool(&PoolOptions::new([1, 2]))
                .squeeze(1)
        },
        |g, w| g.concat(&[w, -w], -1),
        |g, w| w.gather(-1, g.input("indices", I32, [16])),
    ];
    for prepare in preparations {
        let [plain, expanded] = [false, true].map(|is_expanded| {
            both(1024, |g, batch| {
                let w = g.input("w", F32, [1, 16, 16]);
                let w = if is_expanded {
                    w.expand((batch, 16, 16))
                } else {
                    w
                };
                g.input("x", F32, (batch, 3, 16)).matmul(prepare(g, w))
            })
        });
        for (plain, expanded) in plain.iter().zip(&expanded) {
            assert!(scratch(expanded, 1024) <= 4 * 16 * 32);
            assert_eq!(
                plain.explain().unwrap().to_string(),
                expanded.explain().unwrap().to_string()
            );
        }
    }
}

#[test]
fn an_expanded_mask_is_converted_once() {
    let graphs = both(8, |g, heads| {
        let x = g.input("x", F32, (1, heads, 256, 64));
        let mask = g
            .input("mask", Bool, [256, 256])
            .expand((1, heads, 256, 256));
        x.attention(x, x, &AttentionOptions::new().mask(mask))
    });
    graphs
        .iter()
        .for_each(|graph| assert_eq!(scratch(graph, 8), 4 * 256 * 256));
}

#[test]
fn a_call_computes_one_of_its_equal_rows_or_images() {
    let calls: [for<'g> fn(Tensor<'g>, Tensor<'g>, Dim<'g>) -> Tensor<'g>; 6] = [
        |x, w, n| x.slice(2, 0, 1).expand((1, 8, n, 8)).matmul(w),
        |x, w, n| w.matmul(x.slice(3, 0, 1).expand((1, 8, 8, n))),
        |x, w, n| x.expand((n, 8, 8, 8)).conv(w, &ConvOptions::new()),
        |x, _, n| {
            let x = x.expand((n, 8, 8, 8));
            x.attention(x, x, &AttentionOptions::new())
        },
        |x, _, n| {
            let x = x.slice(1, 0, 1).expand((1, n, 8, 8));
            x.attention(x, x, &AttentionOptions::new())
        },
        |x, _, n| {
            let query = x.slice(2, 0, 1).expand((1, 8, n, 8));
            query.attention(x, x, &AttentionOptions::new())
        },
    ];
    for call in calls {
        for graph in both(1024, |g, n| {
            let (x, w) = (
                g.input("x", F32, [1, 8, 8, 8]),
                g.input("w", F32, [1, 8, 8, 8]),
            );
            call(x, w, n).sin()
        }) {
            assert!(
                (4..=2 * 4 * 512).contains(&scratch(&graph, 1024)),
                "{graph}"
            );
        }
    }
}

#[test]
fn repeated_key_heads_are_left_to_the_library() {
    for heads_first in [true, false] {
        assert_launches(1, |g, tokens| {
            let [key, value] = ["key", "value"].map(|name| match heads_first {
                true => (g
                    .input(name, F32, (2, 3, 1, tokens, 8))
                    .expand((2, 3, 4, tokens, 8)))
                .reshape((2, 12, tokens, 8)),
                false => (g
                    .input(name, F32, (2, tokens, 3, 1, 8))
                    .expand((2, tokens, 3, 4, 8)))
                .reshape((2, tokens, 12, 8))
                .transpose(1, 2),
            });
            (g.input("query", F32, (2, 12, tokens, 8))).attention(
                key,
                value,
                &AttentionOptions::new(),
            )
        });
    }
}

#[test]
fn a_costly_operand_under_a_broadcast_is_computed_once() {
    let users: [for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>; 6] = [
        |x, w| (x.silu() * w).sum(-1),
        |x, w| x.silu() * w,
        |x, w| (x.expand((w.dim(0), 256)).silu() * w).max(-1),
        |x, w| (x.silu() * 2.0 + x.cos()) * w,
        |x, w| (w + x.silu()).softmax(-1),
        |x, w| w.slice(1, 0, 1).silu() * x,
    ];
    for user in users {
        for graph in both(512, |g, rows| {
            user(g.input("x", F32, [256]), g.input("w", F32, (rows, 256)))
        }) {
            let text = graph.explain().unwrap().to_string();
            let (first, second) = text.split_once("launch 1").expect(&text);
            assert!(
                first.contains("silu") && !second.contains("silu") && !second.contains("launch 2"),
                "{text}"
            );
        }
    }
}

#[test]
fn so_is_one_that_a_split_reduction_reads() {
    for graph in both(4096, |g, columns| {
        let w = g.input("w", F32, (512, columns));
        (g.input("x", F32, [columns]).silu() * w).sum(..)
    }) {
        let text = graph.explain().unwrap().to_string();
        assert!(text.contains("fuses silu\n"), "{text}");
    }
}

#[test]
fn so_is_a_small_table_or_what_overlapping_windows_read() {
    let users: [for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>; 3] = [
        |x, w| x.silu().gather(0, w.cast(I32)),
        |_, w| pool(w.silu(), PoolOptions::new([5, 5]).stride([1, 1])),
        |_, w| {
            pool(
                w.silu(),
                PoolOptions::new([3, 3]).stride([1, 1]).padding([1, 1]),
            )
        },
    ];
    for user in users {
        for graph in both(512, |g, rows| {
            user(g.input("x", F32, [256]), g.input("w", F32, (rows, 256)))
        }) {
            let text = graph.explain().unwrap().to_string();
            let (first, second) = text.split_once("launch 1").expect(&text);
            assert!(first.contains("silu") && !second.contains("silu"), "{text}");
        }
    }
}

fn pool(image: Tensor<'_>, options: PoolOptions) -> Tensor<'_> {
    image.unsqueeze(0).unsqueeze(0).max_pool(&options)
}

#[test]
fn only_the_part_that_is_repeated_is_stored() {
    type User = for<'g> fn(&'g Graph, Tensor<'g>) -> Tensor<'g>;
    let users: [(usize, User); 5] = [
        (256, |_, w| w.exp().slice(0, w.dim(0) - 1, w.dim(0)) * w),
        (0, |_, w| w.exp().slice(0, 0, 1).slice(1, 0, 1) * w),
        (0, |g, w| w.exp().gather(0, g.input("ids", I32, [600]))),
        (0, |g, w| {
            let table = g.input("table", F32, [30_000, 256]);
            table.exp().gather(0, g.input("ids", I32, [w.dim(0)]))
        }),
        (0, |_, w| {
            pool(w.exp(), PoolOptions::new([3, 3]).stride([2, 2]))
        }),
    ];
    for (elements, user) in users {
        for graph in both(512, |g, rows| user(g, g.input("w", F32, (rows, 256)))) {
            assert_eq!(scratch(&graph, 512), 4 * elements, "{graph}");
        }
    }
}

#[test]
fn what_is_cheap_or_computed_once_a_row_stays_fused() {
    let users: [for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>; 6] = [
        |x, w| ((x * 2.0 + 1.0).relu() * w).sum(-1),
        |x, w| w * x.slice(0, 0, 1).exp(),
        |_, w| (w * w.slice(1, 0, 1).exp()).sum(-1),
        |_, w| w.log_softmax(-1),
        |x, w| w.layer_norm(x, x, 1e-5),
        |_, w| w * (w.square().sum_keepdim(-1).sqrt() + 1.0).log(),
    ];
    for user in users {
        assert_launches(1, |g, rows| {
            user(g.input("x", F32, [256]), g.input("w", F32, (rows, 256)))
        });
        assert_launches(1, |g, columns| {
            user(
                g.input("x", F32, [columns]),
                g.input("w", F32, (4096, columns)),
            )
        });
    }
    let small = graph(|g| g.input("x", F32, [16]).silu() * g.input("w", F32, [16, 16]));
    assert_eq!(small.explain().unwrap().launch_count(), 1);
}
