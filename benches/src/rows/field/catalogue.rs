//! The rows: layers of published models, at batch sizes that they are served with.

use xpu_codegen::DataType::{self, Bf16, F16};

use super::layer::Activation::{self, Gelu, Relu, Silu};
use super::layer::{Attention, Conv, Layer, Linear};

/// The end of a row's name, the type of its tensors, and its work.
pub(super) type Entry = (&'static str, DataType, Layer);

const fn attention(
    batch: usize,
    heads: [usize; 2],
    [queries, keys]: [usize; 2],
    depth: usize,
) -> Attention {
    Attention {
        batch,
        heads,
        queries,
        keys,
        depth,
        causal: false,
    }
}

impl Attention {
    const fn causal(self) -> Self {
        Self {
            causal: true,
            ..self
        }
    }
}

const fn linear(rows: usize, inputs: usize, outputs: usize) -> Linear {
    Linear {
        rows,
        inputs,
        outputs,
        bias: false,
        activation: Activation::None,
        gated: false,
        residual: false,
    }
}

impl Linear {
    const fn bias(self) -> Self {
        Self { bias: true, ..self }
    }

    const fn then(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    const fn gated(self, activation: Activation) -> Self {
        Self {
            gated: true,
            activation,
            ..self
        }
    }

    const fn residual(self) -> Self {
        Self {
            residual: true,
            ..self
        }
    }
}

/// Padded so that a stride of 1 keeps the size.
const fn conv(dims: &'static [usize], outputs: usize, window: usize) -> Conv {
    Conv {
        dims,
        outputs,
        window,
        stride: 1,
        padding: window / 2,
        depthwise: false,
        activation: Activation::None,
        residual: false,
    }
}

const fn depthwise(dims: &'static [usize], window: usize) -> Conv {
    Conv {
        depthwise: true,
        ..conv(dims, dims[1], window)
    }
}

impl Conv {
    const fn strided(self, stride: usize, padding: usize) -> Self {
        Self {
            stride,
            padding,
            ..self
        }
    }

    const fn then(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    const fn residual(self) -> Self {
        Self {
            residual: true,
            ..self
        }
    }
}

/// A name is the class, the model and, where that has several such layers, which one.
#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    ("attention-llama8b-decode", Bf16, Layer::Attention(attention(8, [32, 8], [1, 8192], 128))),
    ("attention-qwen7b-decode", Bf16, Layer::Attention(attention(1, [28, 4], [1, 32768], 128))),
    ("attention-phi3-decode", Bf16, Layer::Attention(attention(4, [32, 32], [1, 4096], 96))),
    ("attention-llama8b-prefill", Bf16, Layer::Attention(attention(1, [32, 8], [2048, 2048], 128).causal())),
    ("attention-gpt2", F16, Layer::Attention(attention(8, [12, 12], [1024, 1024], 64).causal())),
    ("attention-vit", F16, Layer::Attention(attention(32, [12, 12], [197, 197], 64))),
    ("attention-whisper", F16, Layer::Attention(attention(2, [20, 20], [1500, 1500], 64))),
    ("attention-sd15", F16, Layer::Attention(attention(2, [8, 8], [4096, 4096], 40))),
    ("attention-sdxl-cross", F16, Layer::Attention(attention(2, [10, 10], [4096, 77], 64))),

    ("linear-llama8b-gate-1", Bf16, Layer::Linear(linear(1, 4096, 14336).gated(Silu))),
    ("linear-llama8b-down-8", Bf16, Layer::Linear(linear(8, 14336, 4096).residual())),
    ("linear-llama1b-head-16", Bf16, Layer::Linear(linear(16, 2048, 128_256))),
    ("linear-qwen7b-qkv-32", Bf16, Layer::Linear(linear(32, 3584, 4608).bias())),
    ("linear-llama8b-out-128", Bf16, Layer::Linear(linear(128, 4096, 4096).residual())),
    ("linear-qwen7b-gate-128", Bf16, Layer::Linear(linear(128, 3584, 18944).gated(Silu))),
    ("linear-llama8b-gate-2048", Bf16, Layer::Linear(linear(2048, 4096, 14336).gated(Silu))),
    ("linear-llama8b-down-2048", Bf16, Layer::Linear(linear(2048, 14336, 4096).residual())),
    ("linear-bert-up", F16, Layer::Linear(linear(4096, 768, 3072).bias().then(Gelu))),
    ("linear-vit-down", F16, Layer::Linear(linear(6304, 3072, 768).bias().residual())),
    ("linear-whisper-out", F16, Layer::Linear(linear(1500, 1280, 1280).bias().residual())),
    ("linear-sd15-gate", F16, Layer::Linear(linear(8192, 320, 1280).bias().gated(Gelu))),
    ("batched-bert-scores", F16, Layer::Batched { sizes: [96, 512, 512, 64] }),

    ("conv-resnet50-stem", F16, Layer::Conv(conv(&[32, 3, 224, 224], 64, 7).strided(2, 3).then(Relu))),
    ("conv-resnet50-3x3-56", F16, Layer::Conv(conv(&[32, 64, 56, 56], 64, 3).then(Relu))),
    ("conv-resnet50-3x3-14", F16, Layer::Conv(conv(&[32, 256, 14, 14], 256, 3).then(Relu))),
    ("conv-resnet50-1x1-28", F16, Layer::Conv(conv(&[32, 128, 28, 28], 512, 1).residual().then(Relu))),
    ("conv-sd15-3x3", F16, Layer::Conv(conv(&[2, 640, 32, 32], 640, 3).residual())),
    ("conv-whisper-1d", F16, Layer::Conv(conv(&[2, 1280, 3000], 1280, 3).strided(2, 1).then(Gelu))),
    ("conv-hifigan-1d", F16, Layer::Conv(conv(&[1, 128, 51200], 128, 7).residual())),
    ("depthwise-convnext-7x7", F16, Layer::Conv(depthwise(&[32, 192, 28, 28], 7))),
    ("depthwise-efficientnet-3x3", F16, Layer::Conv(depthwise(&[32, 144, 56, 56], 3).then(Silu))),

    ("softmax-llama8b-32", Bf16, Layer::Softmax { dims: [32, 128_256], log: false }),
    ("softmax-qwen7b-1", Bf16, Layer::Softmax { dims: [1, 152_064], log: false }),
    ("softmax-gpt2-log-1024", F16, Layer::Softmax { dims: [1024, 50257], log: true }),
    ("softmax-bert-scores", F16, Layer::Softmax { dims: [96 * 512, 512], log: false }),
    ("argmax-llama8b-64", Bf16, Layer::Argmax { dims: [64, 128_256] }),
    ("argmax-whisper-8", F16, Layer::Argmax { dims: [8, 51866] }),

    ("groupnorm-sd15", F16, Layer::GroupNorm { dims: [2, 320, 64, 64], groups: 32 }),
    ("groupnorm-sd15-vae", F16, Layer::GroupNorm { dims: [1, 256, 256, 256], groups: 32 }),
    ("layernorm-bert", F16, Layer::Norm { dims: [16384, 768], centered: true, residual: true }),
    ("layernorm-vit", F16, Layer::Norm { dims: [64 * 197, 768], centered: true, residual: false }),
    ("rmsnorm-llama8b", Bf16, Layer::Norm { dims: [2048, 4096], centered: false, residual: true }),
    ("rmsnorm-qwen3-heads", Bf16, Layer::Norm { dims: [2048 * 32, 128], centered: false, residual: false }),

    ("rotary-llama8b", Bf16, Layer::Rotary { dims: [32, 2048, 128] }),
    ("maxpool-resnet50", F16, Layer::MaxPool { dims: [32, 64, 112, 112], window: 3, padding: 1 }),
    ("maxpool-vgg16", F16, Layer::MaxPool { dims: [32, 256, 56, 56], window: 2, padding: 0 }),
    ("permute-bert-heads", F16, Layer::Permute { dims: [32, 512, 12, 64], order: [0, 2, 1, 3] }),
    ("permute-convnext", F16, Layer::Permute { dims: [32, 96, 56, 56], order: [0, 2, 3, 1] }),
    ("pointwise-llama8b-gate", Bf16, Layer::Gate { dims: [2048, 14336] }),
    ("pointwise-dit-modulate", F16, Layer::Modulate { dims: [32, 256, 1152] }),
    ("means-resnet50-pool", F16, Layer::RowMeans { dims: [128 * 2048, 49] }),
    ("sums-bert-bias-gradient", Bf16, Layer::ColumnSums { dims: [16384, 3072] }),
];
