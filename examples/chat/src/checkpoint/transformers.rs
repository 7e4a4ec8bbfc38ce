//! A model as `transformers` keeps it: a folder with `config.json` and safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::f32::consts::TAU;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use model_files::{Dtype, Weights};
use xpu_codegen::DataType;

use super::settings::Settings;
use super::stored::{Encoding, Stored, Tensors};
use crate::config::{Biases, Config, rotary_frequencies};

/// The file with all the weights.
pub(crate) const SINGLE_FILE: &str = "model.safetensors";
/// Where there is none, the file that lists the shards.
pub(crate) const INDEX: &str = "model.safetensors.index.json";

pub(super) fn read(folder: &Path) -> Result<(Config, Tensors)> {
    let config = config(folder)?;
    let mut tensors = Tensors::new();
    for file in weight_files(folder)? {
        let path = folder.join(file);
        let weights = Weights::open(&path)?;
        for name in weights.names() {
            // Older checkpoints store what follows from the settings.
            if name.ends_with("inv_freq") || (config.tied && name == "lm_head.weight") {
                continue;
            }
            let (tensor, label) = (
                weights.tensor(&name)?,
                format!("{name} in {}", path.display()),
            );
            let dtype = match tensor.dtype {
                Dtype::F32 => DataType::F32,
                Dtype::F16 => DataType::F16,
                Dtype::BF16 => DataType::Bf16,
                other => bail!(
                    "{label} has the type {other:?}, which is not supported; this program runs \
                     F32, F16 and BF16, and quantised weights from GGUF"
                ),
            };
            let stored = Stored {
                label,
                encoding: Encoding::Float(dtype),
                start: tensor.start(),
                shape: tensor.shape,
                path: path.clone(),
                interleaved_head: None,
            };
            tensors.insert(name, stored);
        }
    }
    Ok((config, tensors))
}

/// The names of the safetensors files in `folder`.
pub(crate) fn weight_files(folder: &Path) -> Result<BTreeSet<String>> {
    if folder.join(SINGLE_FILE).exists() || !folder.join(INDEX).exists() {
        return Ok([SINGLE_FILE.into()].into());
    }
    let index = Settings::read(&folder.join(INDEX))?;
    let files: BTreeMap<&str, String> = index.get("weight_map")?;
    for file in files.values() {
        ensure!(
            Path::new(file).file_name() == Some(file.as_ref()),
            "{} names {file}, which is not a file beside it",
            index.path().display()
        );
    }
    Ok(files.into_values().collect())
}

/// Reads `config.json`. Where an entry may be absent, the default is that of `transformers`.
pub(crate) fn config(folder: &Path) -> Result<Config> {
    let json = Settings::read(&folder.join("config.json"))?;
    let family = json.get("model_type")?;
    if !matches!(family, "llama" | "mistral" | "qwen2" | "qwen3") {
        let supported = "the architectures llama, mistral, qwen2 and qwen3";
        return Err(json.unsupported("model_type", supported));
    }
    if !matches!(json.optional("hidden_act")?, None | Some("silu" | "swish")) {
        return Err(json.unsupported("hidden_act", "silu"));
    }
    if let Some(quantization) = json.inner("quantization_config")? {
        return Err(quantization.unsupported("quant_method", "quantised weights from GGUF"));
    }
    let (width, heads) = (json.size("hidden_size")?, json.size("num_attention_heads")?);
    let usual_head_size = if family == "qwen3" {
        128
    } else {
        width / heads
    };
    let head_size = json.optional_size("head_dim")?.unwrap_or(usual_head_size);
    let attention_bias = json.flag("attention_bias")? && matches!(family, "llama" | "qwen3");
    Ok(Config {
        vocabulary: json.size("vocab_size")?,
        width,
        mlp_width: json.size("intermediate_size")?,
        heads,
        kv_heads: json.optional_size("num_key_value_heads")?.unwrap_or(heads),
        head_size,
        windows: windows(&json, family)?,
        frequencies: frequencies(&json, head_size)?,
        norm_epsilon: json.get("rms_norm_eps")?,
        max_context: json.get("max_position_embeddings")?,
        biases: Biases {
            qkv: attention_bias || family == "qwen2",
            output: attention_bias,
            mlp: json.flag("mlp_bias")? && family == "llama",
        },
        head_norms: family == "qwen3",
        tied: json.flag("tie_word_embeddings")?,
    })
}

fn windows(json: &Settings, family: &str) -> Result<Vec<Option<usize>>> {
    let layers = json.size("num_hidden_layers")?;
    let first_sliding = match family {
        "mistral" => 0,
        "qwen2" | "qwen3" if json.flag("use_sliding_window")? => {
            json.optional("max_window_layers")?.unwrap_or(28)
        }
        _ => return Ok(vec![None; layers]),
    };
    let default = (!json.mentions("sliding_window")).then_some(4096);
    let window = json.optional_size("sliding_window")?.or(default);
    let kinds: Option<Vec<&str>> = json.optional("layer_types")?;
    let of_layer = |layer| match kinds.as_ref().map(|kinds| kinds.get(layer).copied()) {
        None => Ok(window.filter(|_| layer >= first_sliding)),
        Some(Some("full_attention")) => Ok(None),
        Some(Some("sliding_attention")) => Ok(window),
        Some(_) => Err(json.unsupported("layer_types", "full_attention and sliding_attention")),
    };
    (0..layers).map(of_layer).collect()
}

fn frequencies(json: &Settings, head_size: usize) -> Result<Vec<f32>> {
    // Version 5 of `transformers` renamed this object, and moved the base into it.
    let rope = json
        .inner("rope_scaling")?
        .or(json.inner("rope_parameters")?);
    let in_either = |name| -> Result<Option<f32>> {
        let inner = rope.as_ref().map_or(Ok(None), |rope| rope.optional(name))?;
        Ok(inner.or(json.optional(name)?))
    };
    let rotated = head_size as f32 * in_either("partial_rotary_factor")?.unwrap_or(1.0);
    let base = in_either("rope_theta")?.unwrap_or(10_000.0);
    let plain = rotary_frequencies(base, head_size.min(rotated as usize));
    let Some(rope) = rope else {
        return Ok(plain);
    };
    let kind = if rope.mentions("rope_type") {
        "rope_type"
    } else {
        "type"
    };
    match rope.optional(kind)? {
        None | Some("default") => Ok(plain),
        Some("linear") => {
            let factor: f32 = rope.get("factor")?;
            Ok(plain.iter().map(|frequency| frequency / factor).collect())
        }
        Some("llama3") => scale_as_llama3(&plain, &rope),
        Some(_) => Err(rope.unsupported(kind, "the default, linear and llama3 rotary embeddings")),
    }
}

/// Slows the pairs that turn only a few times over the context of training, keeps those that turn
/// often, and blends in between.
fn scale_as_llama3(plain: &[f32], rope: &Settings) -> Result<Vec<f32>> {
    let number = |name| rope.get::<f32>(name);
    let (factor, context) = (
        number("factor")?,
        number("original_max_position_embeddings")?,
    );
    let (few, often) = (number("low_freq_factor")?, number("high_freq_factor")?);
    let scale = |&frequency: &f32| {
        let turns = context * frequency / TAU;
        let kept = ((turns - few) / (often - few)).clamp(0.0, 1.0);
        (1.0 - kept) * frequency / factor + kept * frequency
    };
    Ok(plain.iter().map(scale).collect())
}
