//! What is fused, folded and shared.

use xpu_codegen::{AttentionOptions, ConvOptions, DataType, Graph, Tensor, f16};

use crate::graphs::{self, graph};

#[track_caller]
fn assert_launches(graph: &Graph, launches: usize) -> String {
    let explanation = graph.explain().unwrap();
    assert_eq!(explanation.launch_count(), launches, "{explanation:#}");
    explanation.to_string()
}

#[test]
fn hand_composed_layers_are_one_kernel_each() {
    use graphs::{bias_gelu, layer_norm, rms_norm_with_residual, rotary_embedding, softmax};
    for layer in [
        softmax,
        layer_norm,
        rms_norm_with_residual,
        rotary_embedding,
        bias_gelu,
    ] {
        for width in [12, 384, 4096, 50_000] {
            assert_launches(&layer(width), 1);
        }
    }
}

#[test]
fn built_in_reductions_are_one_kernel_along_any_axis() {
    for axis in 0..3 {
        for dtype in [DataType::F32, DataType::Bf16] {
            assert_launches(
                &graph(|g| g.input("x", dtype, (7, g.symbol("n"), 64)).softmax(axis)),
                1,
            );
            assert_launches(
                &graph(|g| g.input("x", dtype, (7, g.symbol("n"), 64)).argmax(axis)),
                1,
            );
        }
    }
}

#[test]
fn like_reductions_of_one_tensor_share_a_pass() {
    for (second_axis, launches) in [(1, 1), (0, 2)] {
        let graph = Graph::new();
        let x = graph.input("x", DataType::F32, [64, 64]);
        graph.output("sums", x.sum(second_axis));
        graph.output("squares", x.square().sum(1));
        assert_launches(&graph, launches);
    }
}

#[test]
fn a_norm_joins_the_kernel_after_its_reshape() {
    let group_norm = |side: usize| {
        graph(|g| {
            let x = g.input("x", DataType::F16, (g.symbol("batch"), 64, side, side));
            let groups = x
                .reshape((x.dim(0), 8, 8 * side * side))
                .layer_norm(1.0, 0.0, 1e-5);
            (groups.reshape(x.shape()) * g.input("scale", DataType::F16, [64, 1, 1])).silu()
        })
    };
    assert_launches(&group_norm(32), 1);
    // The statistics of each piece, and then the result.
    assert_launches(&group_norm(256), 2);
}

#[test]
fn a_gated_norm_moves_each_tensor_once() {
    let graph = graph(|g| {
        let [x, residual, gate] =
            ["x", "residual", "gate"].map(|name| g.input(name, DataType::F32, [16384, 4096]));
        (x + residual).rms_norm(g.input("scale", DataType::F32, [4096]), 1e-6) * gate.silu()
    });
    insta::assert_snapshot!(assert_launches(&graph, 1));
    // Four tensors, of which each of 256 work-items reads four vectors.
    assert_eq!(
        graph
            .explain()
            .unwrap()
            .opencl_c()
            .matches("*(global const float4 *)")
            .count(),
        16
    );
}

#[test]
fn constants_common_subexpressions_and_dead_code_leave_no_trace() {
    let plain = graph(|g| g.input("x", DataType::F32, [8, 8]).exp().square() + 6.0);
    let wasteful = graph(|g| {
        let x = g.input("x", DataType::F32, [8, 8]);
        let _dead = x.sin().sum(0);
        let six = g.full(2, DataType::I32, [8]).cast(DataType::F32) * 3.0;
        (x * 1.0).exp() * x.transpose(0, 1).transpose(0, 1).exp() + six
    });
    assert_eq!(
        wasteful.explain().unwrap().opencl_c(),
        plain.explain().unwrap().opencl_c()
    );
}

#[test]
fn a_long_reduction_to_few_results_is_split() {
    assert_launches(
        &graph(|g| g.input("x", DataType::F32, [4099, 4099]).sum(..)),
        2,
    );
    assert_launches(
        &graph(|g| g.input("x", DataType::F32, [g.symbol("n")]).max(..)),
        2,
    );
    assert_launches(
        &graph(|g| g.input("x", DataType::F32, [16384, 512]).mean(0)),
        2,
    );
}

#[test]
fn indices_are_wide_only_when_they_must_be() {
    let source = |len: usize| {
        graph(|g| !g.input("x", DataType::U8, [len]))
            .explain()
            .unwrap()
            .opencl_c()
    };
    assert!(source((1 << 31) - 1).contains("convert_uint((ulong)get_group_id(0))"));
    assert!(!source(1 << 31).contains("convert_uint((ulong)get_group_id(0))"));
}

#[test]
fn a_convolution_takes_its_bias_residual_and_activation() {
    let graph = graph(|g| {
        let x = g.input(
            "x",
            DataType::F32,
            (g.symbol("batch"), 8, g.symbol("height"), 9),
        );
        let y = x.conv(
            g.input("w", DataType::F32, [8, 4, 3, 3]),
            &ConvOptions::new().padding([1, 1]).groups(2),
        );
        (y + g.input("b", DataType::F32, [8, 1, 1]) + x).relu()
    });
    assert!(assert_launches(&graph, 1).contains("fuses bias add relu"));
}

#[test]
fn a_bias_stored_in_a_narrower_type_is_widened_once() {
    let graph = graph(|g| {
        let half = || g.constant(&[f16::ONE; 32], [32]).cast(DataType::F32);
        let x = g.input("x", DataType::F32, (g.symbol("rows"), 16));
        let product = x.matmul(g.input("w", DataType::F32, [16, 64]));
        (product + g.concat(&[half(), half()], 0)).gelu()
    });
    assert!(assert_launches(&graph, 1).contains("fuses bias gelu"));
}

#[test]
fn a_product_of_constants_takes_no_input_as_a_post_op() {
    let graph = graph(|g| {
        let [a, b] = [1.0f32, 2.0].map(|value| g.constant(&[value; 64], [8, 8]));
        a.matmul(b) + g.input("x", DataType::F32, [8, 8])
    });
    let plan = assert_launches(&graph, 1);
    assert!(
        !plan[plan.find("launch 0").unwrap()..].contains("matmul"),
        "{plan}"
    );
}

fn encoder(layers: usize) -> Graph {
    graph(|g| {
        let (batch, tokens) = (g.symbol("batch"), g.symbol("tokens"));
        let weight = |shape: &[usize]| {
            g.constant(&vec![0.0f32; shape.iter().product()], shape)
                .cast(DataType::Bf16)
        };
        let ids = g.input("ids", DataType::I32, (batch, tokens));
        let mask = g.input("mask", DataType::Bool, (batch, 1, 1, tokens));
        let norm = |x| Tensor::layer_norm(x, weight(&[64]), weight(&[64]), 1e-12);
        let linear =
            |x, from, to| Tensor::matmul(x, weight(&[to, from]).transpose(0, 1)) + weight(&[to]);
        let mut x =
            norm(weight(&[100, 64]).gather(0, ids) + weight(&[512, 64]).slice(0, 0, tokens));
        for _ in 0..layers {
            let packed = linear(x, 64, 192);
            let [q, k, v] = [0, 64, 128].map(|at| {
                packed
                    .slice(-1, at, at + 64)
                    .reshape((batch, tokens, 2, 32))
                    .transpose(1, 2)
            });
            let heads = q
                .attention(k, v, &AttentionOptions::new().mask(mask))
                .transpose(1, 2);
            x = norm(linear(heads.reshape((batch, tokens, 64)), 64, 64) + x);
            x = norm(linear(linear(x, 64, 256).gelu(), 256, 64) + x);
        }
        x
    })
}

#[test]
fn an_encoder_layer_is_seven_launches_and_adds_no_kernel_or_buffer() {
    let [two, six] = [2, 6].map(|layers| assert_launches(&encoder(layers), 2 + 7 * layers));
    let [few, many] =
        [2, 6].map(|layers| encoder(layers).explain().unwrap().generated_kernel_count());
    assert_eq!(few, many);
    let scratch = |text: &str| {
        text.lines()
            .filter(|line| line.starts_with("scratch"))
            .count()
    };
    assert_eq!(scratch(&two), scratch(&six));
    let launches = assert_launches(&encoder(1), 9);
    insta::assert_snapshot!(launches[launches.find("launch 0").unwrap()..]);
}

#[test]
fn a_transpose_is_tiled() {
    let explanation = graph(|g| g.input("x", DataType::F32, [512, 256]).transpose(0, 1))
        .explain()
        .unwrap();
    let listing = format!("{explanation:#}");
    assert!(
        listing.contains("for i2 < 4, i3 < 32, i4 < 16, i1 < 16\nreduce i0 < 4"),
        "{listing}"
    );
}
