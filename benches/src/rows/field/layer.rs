//! The kinds of layer in the suite. `peers/layers.py` has a function for each, with these fields.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Activation {
    None,
    Relu,
    Gelu,
    Silu,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Attention {
    pub batch: usize,
    /// Of the queries, and of the keys and values.
    pub heads: [usize; 2],
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub causal: bool,
}

/// `activation(x w^T + bias)`, times a second such product if `gated`, plus a residual.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Linear {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub bias: bool,
    pub activation: Activation,
    pub gated: bool,
    pub residual: bool,
}

/// `activation(conv(x) + bias + residual)`, with channels first in the input and the result.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Conv {
    /// The batch, the channels, and one or two spatial axes.
    pub dims: &'static [usize],
    pub outputs: usize,
    pub window: usize,
    pub stride: usize,
    pub padding: usize,
    pub depthwise: bool,
    pub activation: Activation,
    pub residual: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Layer {
    Attention(Attention),
    Linear(Linear),
    Conv(Conv),
    /// `[batch, m, k]` times the transpose of `[batch, n, k]`. The sizes are batch, m, n and k.
    Batched {
        sizes: [usize; 4],
    },
    Softmax {
        dims: [usize; 2],
        log: bool,
    },
    Argmax {
        dims: [usize; 2],
    },
    /// Of NCHW, with a scale and a shift for each channel, and then SiLU.
    GroupNorm {
        dims: [usize; 4],
        groups: usize,
    },
    /// A layer norm if `centered`, else an RMS norm, perhaps of a sum with a residual.
    Norm {
        dims: [usize; 2],
        centered: bool,
        residual: bool,
    },
    /// Of `[heads, tokens, depth]`. Each element pairs with that half a depth away.
    Rotary {
        dims: [usize; 3],
    },
    /// Of NCHW, with a square window and a stride of 2.
    MaxPool {
        dims: [usize; 4],
        window: usize,
        padding: usize,
    },
    Permute {
        dims: [usize; 4],
        order: [usize; 4],
    },
    /// `silu(gate) * up`.
    Gate {
        dims: [usize; 2],
    },
    /// `x * (1 + scale) + shift` of `[batch, tokens, width]`, with one row of each for an example.
    Modulate {
        dims: [usize; 3],
    },
    RowMeans {
        dims: [usize; 2],
    },
    ColumnSums {
        dims: [usize; 2],
    },
}
