//! Graphs that are tested both with and without a device.

use xpu_codegen::{DataType, Graph, PoolOptions, Tensor};

pub(crate) fn graph(write: impl for<'g> FnOnce(&'g Graph) -> Tensor<'g>) -> Graph {
    let graph = Graph::new();
    graph.output("y", write(&graph));
    graph
}

fn rows<'g>(graph: &'g Graph, name: &str, width: usize) -> Tensor<'g> {
    graph.input(name, DataType::F32, (graph.symbol("rows"), width))
}

fn vector<'g>(graph: &'g Graph, name: &str, width: usize) -> Tensor<'g> {
    graph.input(name, DataType::F32, [width])
}

pub(crate) fn softmax(width: usize) -> Graph {
    graph(|g| {
        let x = rows(g, "x", width);
        let e = (x - x.max_keepdim(-1)).exp();
        e / e.sum_keepdim(-1)
    })
}

pub(crate) fn layer_norm(width: usize) -> Graph {
    graph(|g| {
        let x = rows(g, "x", width);
        let d = x - x.mean_keepdim(-1);
        d / (d.square().mean_keepdim(-1) + 1e-5).sqrt() * vector(g, "scale", width)
            + vector(g, "shift", width)
    })
}

/// Gives the sum too, as the next layer's residual.
pub(crate) fn rms_norm_with_residual(width: usize) -> Graph {
    graph(|g| {
        let h = rows(g, "x", width) + rows(g, "residual", width);
        g.output("h", h);
        h * (h.square().mean_keepdim(-1) + 1e-6).rsqrt() * vector(g, "scale", width)
    })
}

/// Rows of two heads, whose angles are computed in the graph.
pub(crate) fn rotary_embedding(width: usize) -> Graph {
    graph(|g| {
        let (tokens, depth) = (g.symbol("rows"), width / 2);
        let x = rows(g, "x", width).reshape((tokens, 2, depth));
        let frequencies = (g.arange(depth / 2).cast(DataType::F32) * -0.25).exp();
        let angles = g.arange(tokens).cast(DataType::F32).reshape((tokens, 1, 1)) * frequencies;
        let (a, b) = (x.slice(-1, 0, depth / 2), x.slice(-1, depth / 2, depth));
        g.concat(
            &[
                a * angles.cos() - b * angles.sin(),
                b * angles.cos() + a * angles.sin(),
            ],
            -1,
        )
    })
}

pub(crate) fn bias_gelu(width: usize) -> Graph {
    graph(|g| {
        let x = rows(g, "x", width) + vector(g, "shift", width);
        0.5 * x * (1.0 + (x * std::f32::consts::FRAC_1_SQRT_2).erf())
    })
}

/// Every operation on every type that it takes, and every kind of access and schedule.
pub(crate) fn everything() -> Graph {
    use DataType::{Bf16, Bool, F16, F32, I8, I32, I64, U8, U32};
    const TYPES: [DataType; 9] = [F32, F16, Bf16, I8, I32, I64, U8, U32, Bool];
    graph(|g| {
        let n = g.symbol("n");
        for dtype in TYPES {
            let x = g.input(&dtype.to_string(), dtype, (n, 64));
            let y = x.slice(1, 1, 33);
            let mut z = x.slice_step(1, 0, 64, 2);
            z = (z.lt(y) ^ z.le(y) | z.eq(y) & !z.ne(y)).select(z.minimum(y), z.maximum(y));
            z = TYPES
                .iter()
                .fold(z, |z, &other| z.cast(other).cast(dtype).maximum(z));
            if dtype != Bool {
                z = (-(z + y) * y / (z - y) % y).abs().relu();
                z = (z.bitcast(U32) + 1).bitcast(dtype);
            }
            if dtype.is_integer() {
                z = (z << y) ^ (z >> y) ^ (z >> 3);
            }
            z = match dtype.is_float() {
                true => z
                    .floor()
                    .ceil()
                    .round()
                    .sqrt()
                    .rsqrt()
                    .exp()
                    .log()
                    .sin()
                    .cos()
                    .tanh()
                    .erf()
                    .sigmoid()
                    .silu()
                    .gelu()
                    .gelu_tanh()
                    .pow(y),
                false => !(z & y) ^ (z | y),
            };
            g.output(&format!("pointwise {dtype}"), z);
        }
        let x = g.input("x", F32, (n, 1000));
        let indices = g.input("indices", I32, [8]);
        g.output("ragged", -g.input("flat", F16, [n]));
        let flags = g.input("flags", Bool, [7]);
        g.output("either", flags | flags.reshape([7]));
        g.output("rows", x.argmax(1));
        g.output("columns", x.cast(Bf16).mean(0));
        g.output(
            "gather",
            g.concat(&[x, x.gather(0, indices)], 0).gather(1, indices),
        );
        g.output(
            "pool",
            x.reshape((n, 10, 10, 10))
                .avg_pool(&PoolOptions::new([3, 3]).padding([1, 1])),
        );
        x.transpose(0, 1).log_softmax(-1)
    })
}
