//! Models with the real ones' shapes and made-up weights. They run the same kernels, and need no
//! download.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

/// The length of all-MiniLM-L6-v2's embeddings.
pub const MINI_LM_WIDTH: usize = 384;
/// The size of its vocabulary.
pub const MINI_LM_WORDS: usize = 30522;

type Shapes = Vec<(String, Vec<usize>)>;

/// Writes the three files of all-MiniLM-L6-v2. `values` makes a tensor's elements from its name and
/// their count. The tokenizer makes one unknown token of each word.
///
/// # Errors
/// If a file cannot be written, or `values` gives another count.
pub fn write_mini_lm(folder: &Path, values: impl Fn(&str, usize) -> Vec<f32>) -> Result<()> {
    const WIDTH: usize = MINI_LM_WIDTH;
    const WIDE: usize = 1536;
    const LAYERS: usize = 6;
    const POSITIONS: usize = 512;

    let mut shapes = Shapes::new();
    for (table, rows) in [
        ("word", MINI_LM_WORDS),
        ("position", POSITIONS),
        ("token_type", 2),
    ] {
        let name = format!("embeddings.{table}_embeddings.weight");
        shapes.push((name, vec![rows, WIDTH]));
    }
    add_with_bias(&mut shapes, "embeddings.LayerNorm", &[WIDTH]);
    for layer in 0..LAYERS {
        let mut add = |name: &str, shape: &[usize]| {
            add_with_bias(&mut shapes, &format!("encoder.layer.{layer}.{name}"), shape);
        };
        for name in ["self.query", "self.key", "self.value", "output.dense"] {
            add(&format!("attention.{name}"), &[WIDTH, WIDTH]);
        }
        add("attention.output.LayerNorm", &[WIDTH]);
        add("intermediate.dense", &[WIDE, WIDTH]);
        add("output.dense", &[WIDTH, WIDE]);
        add("output.LayerNorm", &[WIDTH]);
    }
    write_weights(folder, shapes, values)?;

    let config = json!({
        "model_type": "bert", "hidden_act": "gelu", "hidden_size": WIDTH, "num_hidden_layers": LAYERS,
        "num_attention_heads": 12, "max_position_embeddings": POSITIONS, "layer_norm_eps": 1e-12,
    });
    write_json(&folder.join("config.json"), &config)?;
    let tokenizer = json!({
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"type": "WordLevel", "unk_token": "[UNK]", "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2}},
    });
    write_json(&folder.join("tokenizer.json"), &tokenizer)
}

/// Writes the weights of ResNet-18. `values` is as in [`write_mini_lm`].
///
/// # Errors
/// As [`write_mini_lm`].
pub fn write_resnet18(folder: &Path, values: impl Fn(&str, usize) -> Vec<f32>) -> Result<()> {
    let mut shapes = Shapes::new();
    let mut add = |convolution: &str, norm: &str, [outputs, inputs, side]: [usize; 3]| {
        let shape = vec![outputs, inputs, side, side];
        shapes.push((format!("{convolution}.weight"), shape));
        for part in ["weight", "bias", "running_mean", "running_var"] {
            shapes.push((format!("{norm}.{part}"), vec![outputs]));
        }
    };
    let mut channels = 64;
    add("conv1", "bn1", [channels, 3, 7]);
    for (stage, outputs) in [(1, 64), (2, 128), (3, 256), (4, 512)] {
        for block in 0..2 {
            let name = |part| format!("layer{stage}.{block}.{part}");
            add(&name("conv1"), &name("bn1"), [outputs, channels, 3]);
            add(&name("conv2"), &name("bn2"), [outputs, outputs, 3]);
            if outputs != channels {
                let shortcut = [outputs, channels, 1];
                add(&name("downsample.0"), &name("downsample.1"), shortcut);
            }
            channels = outputs;
        }
    }
    add_with_bias(&mut shapes, "fc", &[1000, channels]);
    write_weights(folder, shapes, values)
}

fn add_with_bias(shapes: &mut Shapes, layer: &str, shape: &[usize]) {
    shapes.push((format!("{layer}.weight"), shape.into()));
    shapes.push((format!("{layer}.bias"), shape[..1].into()));
}

fn write_weights(
    folder: &Path,
    shapes: Shapes,
    values: impl Fn(&str, usize) -> Vec<f32>,
) -> Result<()> {
    let tensors: Vec<_> = (shapes.iter())
        .map(|(name, shape)| values(name, shape.iter().product()))
        .collect();
    let mut views = Vec::new();
    for ((name, shape), elements) in shapes.into_iter().zip(&tensors) {
        let bytes = bytemuck::cast_slice(elements);
        views.push((name, TensorView::new(Dtype::F32, shape, bytes)?));
    }
    let path = folder.join("model.safetensors");
    safetensors::serialize_to_file(views, &None, &path)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn write_json(path: &Path, value: &Value) -> Result<()> {
    fs::write(path, value.to_string()).with_context(|| format!("cannot write {}", path.display()))
}
