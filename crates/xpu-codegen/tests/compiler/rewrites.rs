//! Which patterns are rewritten, which are not, and what a float type narrows.

use std::f32::consts::SQRT_2;

use xpu_codegen::DataType::{Bf16, F16, F32, I32};
use xpu_codegen::{AttentionOptions, CompileOptions, ErrorKind, Graph, Schedule, Tensor, Wrapper};

use crate::spelt_out::{
    self, Activation, Layer, WIDTH, attend, batch_norm, conv, graph_of, heads, linear, weights,
};

/// The launches of one run, without the steps that fold constants.
fn launches(graph: &Graph, options: &CompileOptions) -> Vec<String> {
    let listing = graph.explain_with(options).unwrap().to_string();
    let lines = listing.lines().filter(|line| line.starts_with("launch "));
    lines.map(String::from).collect()
}

fn rewritten(graph: &Graph) -> Vec<String> {
    launches(graph, &CompileOptions::new())
}

fn count(launches: &[String], word: &str) -> usize {
    launches.iter().filter(|line| line.contains(word)).count()
}

#[track_caller]
fn assert_unchanged(name: &str, graph: &Graph) {
    let [on, off] = [true, false].map(|rewrite| {
        let explanation = graph.explain_with(&CompileOptions::new().rewrite(rewrite));
        format!("{:#}", explanation.unwrap())
    });
    assert_eq!(on, off, "{name}");
}

/// For a graph with a convolution, whose weights are reordered by a `min` with themselves.
#[track_caller]
fn assert_same_arithmetic(name: &str, graph: &Graph) {
    let [on, off] = [true, false].map(|rewrite| {
        let explanation = graph.explain_with(&CompileOptions::new().rewrite(rewrite));
        let listing = explanation.unwrap().to_string().replace(" min", "");
        let steps = (listing.lines()).filter_map(|line| line.strip_prefix("    fuses "));
        steps.map(String::from).collect::<Vec<_>>()
    });
    assert!(!off.is_empty(), "{name}");
    assert_eq!(on, off, "{name}");
}

#[test]
fn attention_is_one_call() {
    for (name, layer, most) in spelt_out::ATTENTION {
        let graph = graph_of(layer);
        let fixed = graph.specialize(&[("batch", 3), ("tokens", 40)]).unwrap();
        for launches in [&graph, &fixed].map(rewritten) {
            assert_eq!(count(&launches, "attention"), 1, "{name}: {launches:#?}");
            assert!(launches.len() <= most, "{name}: {launches:#?}");
        }
        let as_written = launches(&graph, &CompileOptions::new().rewrite(false));
        assert_eq!(count(&as_written, "matmul"), 2, "{name}");
    }
}

#[test]
fn what_only_resembles_attention_is_kept() {
    fn shown<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
        graph.output("shown", x);
        x
    }
    fn flags(graph: &Graph) -> Tensor<'_> {
        graph.input("flags", I32, [graph.symbol("tokens")]).gt(0)
    }
    let layers: [(&str, Layer); 10] = [
        ("another axis", |_, x| attend(x, |s| s.softmax(2))),
        ("a log-softmax", |_, x| attend(x, |s| s.log_softmax(3))),
        ("used scores", |g, x| attend(x, |s| shown(g, s).softmax(3))),
        ("used weights", |g, x| attend(x, |s| shown(g, s.softmax(3)))),
        ("capped scores", |_, x| attend(x, |s| s.tanh().softmax(3))),
        ("transposed weights", |_, x| {
            attend(x, |s| s.softmax(3).transpose(2, 3))
        }),
        ("a select of a usual score", |g, x| {
            attend(x, |s| flags(g).select(s, -5.0).softmax(3))
        }),
        ("a modest select beside a mask", |g, x| {
            attend(x, |s| {
                (flags(g).select(s, -1e4) + x.slice(2, 0, 1).unsqueeze(1)).softmax(3)
            })
        }),
        ("another guard", |_, x| {
            attend(x, |s| {
                let weights = s.softmax(3);
                weights.is_nan().select(1.0, weights)
            })
        }),
        ("a scale that is an input", |g, x| {
            attend(x, |s| (s * g.input("scale", F32, ())).softmax(3))
        }),
    ];
    for (name, layer) in layers {
        assert_unchanged(name, &graph_of(layer));
    }
}

#[test]
fn pytorch_is_given_no_mask_of_another_type() {
    let graph = graph_of(spelt_out::attention_between_casts);
    assert_eq!(count(&rewritten(&graph), "attention"), 1);
    let calls_attention = |graph: &Graph| {
        let folder = tempfile::tempdir().unwrap();
        let artifacts = Wrapper::new("model").python(graph).unwrap();
        artifacts.write(folder.path()).unwrap();
        let source = std::fs::read_to_string(folder.path().join("model.py")).unwrap();
        source.matches("attention(").count()
    };
    assert!(calls_attention(&graph) < calls_attention(&graph_of(spelt_out::ATTENTION[1].1)));
}

#[test]
fn norms_are_the_fused_ones() {
    let listing = |layer| graph_of(layer).explain().unwrap().to_string();
    // Only the fused layer norm counts from a row's first element.
    for (name, layer) in spelt_out::LAYER_NORMS {
        assert!(listing(layer).contains("reduce_first"), "{name}");
        assert_eq!(rewritten(&graph_of(layer)).len(), 1, "{name}");
    }
    let fused = listing(|_, x| x.rms_norm(1.0, 1e-5));
    assert_eq!(listing(spelt_out::RMS_NORMS[0].1), fused);
    let fused = listing(|_, x| (x * 512.0).cast(F16).rms_norm(1.0, 1e-5).cast(F32));
    assert_eq!(listing(spelt_out::RMS_NORMS[1].1), fused);
    assert_eq!(listing(spelt_out::RMS_NORMS[2].1), fused);
}

#[test]
fn what_only_resembles_a_norm_is_kept() {
    let layers: [(&str, Layer); 7] = [
        ("another axis", |_, x| {
            x * (x.square().mean_keepdim(1) + 1e-5).rsqrt()
        }),
        ("a sum", |_, x| {
            x * (x.square().sum_keepdim(2) + 1e-5).rsqrt()
        }),
        ("another tensor", |_, x| {
            x.abs() * (x.square().mean_keepdim(2) + 1e-5).rsqrt()
        }),
        ("no square", |_, x| {
            x * ((x * x.abs()).mean_keepdim(2) + 1e-5).rsqrt()
        }),
        ("times the root", |_, x| {
            x * (x.square().mean_keepdim(2) + 1e-5).sqrt()
        }),
        ("epsilon outside", |_, x| {
            x / (x.square().mean_keepdim(2).sqrt() + 1e-5)
        }),
        ("means along the columns", |g, _| {
            let x = g.input("square", F32, [8, 8]);
            x * (x.square().mean(1) + 1e-5).rsqrt()
        }),
    ];
    for (name, layer) in layers {
        assert_unchanged(name, &graph_of(layer));
    }
    let off_centre = graph_of(|_, x| {
        let d = x - x.mean_keepdim(1);
        d * (d.square().mean_keepdim(2) + 1e-5).rsqrt()
    });
    assert!(
        !off_centre
            .explain()
            .unwrap()
            .to_string()
            .contains("reduce_first")
    );
}

#[test]
fn what_would_be_slower_or_overflow_is_kept() {
    let with = |dtype, shape: [usize; 3], layer: Activation| {
        graph_of(|g, _| layer(g.input("own", dtype, shape)))
    };
    let deep = with(F32, [1, 64, 512], |x| {
        x.matmul(x.transpose(1, 2)).softmax(-1).matmul(x)
    });
    assert_unchanged("deep attention", &deep);
    let scaled = with(F16, [1, 8, 64], |x| {
        x * (x.square().mean_keepdim(-1) + 0.01).rsqrt() / 1e-5
    });
    // As the norm's scale, 1e5 would be infinite.
    assert!(scaled.explain().unwrap().to_string().contains(" div\n"));
    let layers = graph_of(|g, x| {
        let w = weights(g, &[WIDTH, WIDTH], 1);
        x.matmul(w).softmax(-1).matmul(w)
    });
    assert_eq!(count(&rewritten(&layers), "attention"), 0);
}

#[test]
fn a_wrapper_can_keep_what_is_written() {
    let graph = graph_of(spelt_out::ATTENTION[0].1);
    for rewrite in [true, false] {
        let artifacts = Wrapper::new("model").rewrite(rewrite).rust(&graph).unwrap();
        let calls = |(_, bytes)| String::from_utf8_lossy(bytes).contains("Attention::builder");
        assert_eq!(artifacts.files().any(calls), rewrite);
    }
}

#[test]
fn a_narrow_softmax_rounds_once() {
    let of = |layer: Activation| graph_of(|g, _| layer(g.input("narrow", F16, [64, 64])));
    let pairs: [[Activation; 2]; 2] = [
        [
            |x| x.softmax(0),
            |x| {
                let powers = (x - x.max_keepdim(0)).exp();
                powers / powers.sum_keepdim(0)
            },
        ],
        [
            |x| x.log_softmax(1),
            |x| {
                let shifted = x - x.max_keepdim(1);
                shifted - shifted.exp().sum_keepdim(1).log()
            },
        ],
    ];
    for pair in pairs {
        let [fused, spelt] = pair.map(|layer| of(layer).explain().unwrap().opencl_c());
        assert_eq!(fused, spelt);
    }
    let crossed = of(|x| {
        let powers = (x - x.max_keepdim(0)).exp();
        powers / powers.sum_keepdim(1)
    });
    assert_unchanged("two axes", &crossed);
}

#[test]
fn attention_may_clear_the_rows_that_its_own_mask_hides() {
    for (is_own, calls) in [(true, 1), (false, 0)] {
        let graph = Graph::new();
        let x = graph.input("x", F32, [2, 2, 16, 16]);
        let [mask, other] = ["mask", "other"].map(|name| graph.input(name, F32, [16, 16]));
        let weights = (x.matmul(x.transpose(2, 3)) + mask).softmax(-1);
        let is_hidden = (if is_own { mask } else { other })
            .max_keepdim(-1)
            .eq(f32::NEG_INFINITY);
        graph.output("y", is_hidden.select(0.0, weights).matmul(x));
        assert_eq!(count(&rewritten(&graph), "attention"), calls);
    }
}

#[test]
fn gelu_is_a_post_op() {
    for (gelu, name) in spelt_out::GELUS {
        let direct = graph_of(|g, x| gelu(linear(g, x, 1)));
        let narrow = graph_of(|g, _| {
            let x = g.input("narrow", Bf16, [64, 64]);
            gelu(x.matmul(x))
        });
        let reshaped = graph_of(|g, x| {
            let rows = x.reshape((x.dim(0) * x.dim(1), WIDTH));
            gelu(linear(g, rows, 1).reshape(x.shape()))
        });
        for graph in [direct, narrow, reshaped] {
            let explanation = graph.explain().unwrap();
            let listing = explanation.to_string();
            let mut words = listing.split(|letter: char| !letter.is_alphabetic());
            assert!(words.any(|word| word == name), "{listing}");
            assert_eq!(explanation.launch_count(), 1, "{listing}");
        }
    }
}

#[test]
fn what_only_resembles_gelu_is_kept() {
    let activations: [(&str, Activation); 6] = [
        ("no half", |x| x * ((x / SQRT_2).erf() + 1.0)),
        ("a rough root", |x| x * ((x / 1.41).erf() + 1.0) * 0.5),
        ("another offset", |x| x * ((x / SQRT_2).erf() + 2.0) * 0.5),
        ("another operand", |x| {
            x * ((x.abs() / SQRT_2).erf() + 1.0) * 0.5
        }),
        ("no cube", |x| x * ((x * 0.797_884_6).tanh() + 1.0) * 0.5),
        ("a square", |x| {
            x * (((x + x * x * 0.044715) * 0.797_884_6).tanh() + 1.0) * 0.5
        }),
    ];
    for (name, activation) in activations {
        assert_unchanged(name, &graph_of(|_, x| activation(x)));
    }
}

#[test]
fn a_batch_norm_leaves_a_convolution_with_a_bias() {
    let by_hand = graph_of(|g, x| (conv(g, x, F32) + weights(g, &[WIDTH, 1], 1)).relu());
    for (name, layer) in spelt_out::BATCH_NORMS {
        assert_eq!(rewritten(&graph_of(layer)), rewritten(&by_hand), "{name}");
    }
    assert_same_arithmetic("in 16 bits", &graph_of(spelt_out::narrow_batch_norm));
}

#[test]
fn what_is_no_constant_of_each_channel_is_not_folded() {
    let layers: [(&str, Layer); 4] = [
        ("an input", |g, x| {
            conv(g, x, F32) / g.input("scale", F32, [WIDTH, 1])
        }),
        ("a divided constant", |g, x| {
            weights(g, &[WIDTH, 1], 1) / conv(g, x, F32)
        }),
        ("along another axis", |g, _| {
            conv(g, g.input("fixed", F32, [2, WIDTH, WIDTH]), F32) / weights(g, &[WIDTH], 1)
        }),
        ("a used result", |g, x| {
            let y = conv(g, x, F32);
            batch_norm(g, y) + y
        }),
    ];
    for (name, layer) in layers {
        assert_same_arithmetic(name, &graph_of(layer));
    }
}

fn encoder() -> Graph {
    graph_of(|g, x| spelt_out::encoder_layer(g, spelt_out::layer_norm(g, x)))
}

#[test]
fn an_exported_encoder_layer_is_seven_launches() {
    let launches = rewritten(&encoder());
    // The first norm and the mask are two more.
    assert_eq!(launches.len(), 9, "{launches:#?}");
    assert_eq!(count(&launches, "matmul"), 4, "{launches:#?}");
}

#[test]
fn siblings_stay_apart_where_joining_them_would_cost() {
    fn attend_with<'g>(x: Tensor<'g>, project: impl Fn(usize) -> Tensor<'g>) -> Tensor<'g> {
        let [q, k, v] = [1, 2, 3].map(|seed| heads(x.matmul(project(seed))));
        q.attention(k, v, &AttentionOptions::new())
    }
    let constant =
        graph_of(|g, x| attend_with(x, |seed| weights(g, &[WIDTH, WIDTH], seed).transpose(0, 1)));
    assert_eq!(rewritten(&constant).len(), 2);
    let one_row = constant.specialize(&[("batch", 1), ("tokens", 1)]).unwrap();
    assert_unchanged("one row", &one_row);
    let layers: [(&str, Layer); 4] = [
        ("post-ops", |g, x| linear(g, x, 1).silu() * linear(g, x, 2)),
        ("inputs", |g, x| {
            attend_with(x, |seed| g.input(&seed.to_string(), F32, [WIDTH, WIDTH]))
        }),
        ("weights with other users", |g, x| {
            let all = [0, 1, 2, 3].map(|seed| weights(g, &[WIDTH, WIDTH], seed));
            g.output("other", all.iter().fold(x, |x, &weights| x.matmul(weights)));
            attend_with(x, |seed| all[seed])
        }),
        ("outputs", |g, x| {
            g.output("other", linear(g, x, 1));
            linear(g, x, 2)
        }),
    ];
    for (name, layer) in layers {
        assert_unchanged(name, &graph_of(layer));
    }
}

#[test]
fn only_a_cpu_gets_a_transposed_copy_of_large_weights() {
    let folds = |layer: Layer, schedule| {
        let options = CompileOptions::new().schedule(schedule);
        let explanation = graph_of(layer).explain_with(&options).unwrap();
        assert_eq!(explanation.launch_count(), 1, "{explanation}");
        explanation.generated_kernel_count()
    };
    assert_eq!(folds(spelt_out::wide_layer, Schedule::Cpu), 1);
    assert_eq!(folds(spelt_out::wide_layer, Schedule::Gpu), 0);
    assert_eq!(folds(|g, x| linear(g, x, 1), Schedule::Cpu), 0);
}

#[test]
fn a_float_type_narrows_every_product_and_adds_no_launch() {
    for dtype in [F16, Bf16] {
        let narrow = launches(&encoder(), &CompileOptions::new().float_type(dtype));
        assert_eq!(narrow.len(), 9, "{narrow:#?}");
        assert_eq!(count(&narrow, &format!(", {dtype}")), 5, "{narrow:#?}");
    }
    let wide = launches(&encoder(), &CompileOptions::new().float_type(F32));
    assert_eq!(wide, rewritten(&encoder()));
}

#[test]
fn a_narrowed_factor_is_stored_once() {
    let graph = graph_of(|g, x| {
        let normed = spelt_out::layer_norm(g, x);
        linear(g, normed + x, 1) * linear(g, normed, 2)
    });
    let narrow = launches(&graph, &CompileOptions::new().float_type(F16));
    assert_eq!(narrow.len(), rewritten(&graph).len(), "{narrow:#?}");
}

#[test]
fn a_float_type_leaves_angles_and_states_alone() {
    let options = CompileOptions::new().float_type(F16);
    let angles = graph_of(|g, x| linear(g, x, 1).sin());
    let rotation = launches(&graph_of(spelt_out::rotation), &options);
    let products = ["matmul, f32", "matmul, f16"].map(|call| count(&rotation, call));
    assert_eq!(products, [1, 2], "{rotation:#?}");
    let cached = graph_of(|g, x| {
        let cache = g.state("cache", F32, (x.dim(0), 2, 64, WIDTH / 2));
        heads(linear(g, x, 1)).attention(cache, cache, &AttentionOptions::new())
    });
    assert_eq!(launches(&angles, &options), rewritten(&angles));
    assert_eq!(
        launches(&cached, &options).last().unwrap()[9..],
        rewritten(&cached).last().unwrap()[9..]
    );
}

#[test]
fn a_float_type_must_be_a_float() {
    let options = CompileOptions::new().float_type(I32);
    let error = encoder().explain_with(&options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("in i32"), "{error}");
}

#[test]
fn positions_are_never_negative() {
    let compares = |offset: i64, bound: i64| {
        let graph = Graph::new();
        let positions = (graph.arange(graph.symbol("tokens")) + offset).unsqueeze(1);
        let x = graph.input("x", F32, [8]);
        graph.output("y", positions.ge(bound).select(x, 0.0));
        graph.explain().unwrap().to_string().contains(" le ")
    };
    assert!(!compares(0, 0) && !compares(0, -3));
    assert!(compares(0, 1) && compares(-1, 0));
}
