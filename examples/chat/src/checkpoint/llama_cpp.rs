//! A model as llama.cpp keeps it, in one GGUF file.

use std::path::Path;

use anyhow::{Result, ensure};
use model_files::damaged;

use super::gguf;
use super::settings::Settings;
use super::stored::Tensors;
use crate::config::{Biases, Config, rotary_frequencies};

/// The parts of a tensor's name, and what `transformers` calls them.
const NAMES: [(&str, &str); 15] = [
    ("token_embd", "model.embed_tokens"),
    ("blk", "model.layers"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
];

/// The model's sizes, its tensors, and the metadata, which has its tokenizer.
pub(super) fn read(path: &Path) -> Result<(Config, Tensors, Settings)> {
    let (metadata, listed) = gguf::read(path)?;
    ensure!(
        metadata.optional("split.count")?.unwrap_or(0) <= 1,
        "{} is one part of a split model; join the parts with `llama-gguf-split --merge`",
        path.display()
    );
    let family = metadata.get("general.architecture")?;
    if !matches!(family, "llama" | "qwen2" | "qwen3") {
        let supported = "llama (which includes Mistral), qwen2 and qwen3";
        return Err(metadata.unsupported("general.architecture", supported));
    }
    let mut tensors = Tensors::new();
    for (name, tensor) in listed {
        if tensors.insert(rename(&name), tensor).is_some() {
            return Err(damaged(path, format!("it has {name} twice")));
        }
    }
    let config = config(&metadata, family, &mut tensors)?;
    if family == "llama" {
        for (name, tensor) in &mut tensors {
            let is_rotated = name.contains("q_proj") || name.contains("k_proj");
            tensor.interleaved_head = is_rotated.then_some(config.head_size);
        }
    }
    Ok((config, tensors, metadata))
}

fn rename(name: &str) -> String {
    let translate = |part| NAMES.iter().find(|n| n.0 == part).map_or(part, |n| n.1);
    name.split('.').map(translate).collect::<Vec<_>>().join(".")
}

fn config(metadata: &Settings, family: &str, tensors: &mut Tensors) -> Result<Config> {
    let key = |name: &str| format!("{family}.{name}");
    let size = |name| metadata.size(&key(name));
    let optional_size = |name| metadata.optional_size(&key(name));
    if metadata.optional(&key("expert_count"))?.unwrap_or(0) > 0 {
        return Err(metadata.unsupported(&key("expert_count"), "no mixture of experts"));
    }
    if metadata.optional(&key("attention.causal"))? == Some(false) {
        return Err(metadata.unsupported(&key("attention.causal"), "causal attention"));
    }
    let (width, heads) = (size("embedding_length")?, size("attention.head_count")?);
    let base = metadata.optional(&key("rope.freq_base"))?;
    let head_size = optional_size("attention.key_length")?.unwrap_or(width / heads);
    let rotated = optional_size("rope.dimension_count")?.unwrap_or(head_size);
    let mut frequencies = rotary_frequencies(base.unwrap_or(10_000.0), rotated);
    let divisors = frequency_divisors(metadata, family, tensors, frequencies.len())?;
    for (frequency, divisor) in frequencies.iter_mut().zip(divisors) {
        *frequency /= divisor;
    }
    let magnitude = key("rope.scaling.attn_factor");
    if metadata.optional(&magnitude)?.unwrap_or(1.0f32) != 1.0 {
        return Err(metadata.unsupported(&magnitude, "rotations that keep a vector's length"));
    }
    // A window of 0 is none. Qwen's sizes name one even where it is switched off.
    let window = metadata.optional(&key("attention.sliding_window"))?;
    let window = window.filter(|&keys| keys > 0 && family == "llama");

    let has = |name: &str| tensors.contains_key(&format!("model.layers.0.{name}"));
    let embedding = tensors.get("model.embed_tokens.weight");
    Ok(Config {
        vocabulary: embedding.map_or(0, |table| table.rows()),
        width,
        mlp_width: size("feed_forward_length")?,
        heads,
        kv_heads: optional_size("attention.head_count_kv")?.unwrap_or(heads),
        head_size,
        windows: vec![window; size("block_count")?],
        frequencies,
        norm_epsilon: metadata.get(&key("attention.layer_norm_rms_epsilon"))?,
        max_context: metadata.get(&key("context_length"))?,
        biases: Biases {
            qkv: has("self_attn.q_proj.bias"),
            output: has("self_attn.o_proj.bias"),
            mlp: has("mlp.up_proj.bias"),
        },
        head_norms: family == "qwen3",
        tied: !tensors.contains_key("lm_head.weight"),
    })
}

/// How much each pair's rotation is slowed. Llama 3's scaling comes as a tensor, which this takes.
fn frequency_divisors(
    metadata: &Settings,
    family: &str,
    tensors: &mut Tensors,
    pairs: usize,
) -> Result<Vec<f32>> {
    let key = |name: &str| format!("{family}.rope.{name}");
    let factor: Option<f32> = metadata.optional(&key("scaling.factor"))?;
    let factor = factor.or(metadata.optional(&key("scale_linear"))?);
    let factor = match metadata.optional(&key("scaling.type"))? {
        Some("none") => 1.0,
        None | Some("linear") => factor.filter(|&factor| factor != 0.0).unwrap_or(1.0),
        Some(_) => {
            let supported = "the plain, linear and llama3 rotary embeddings";
            return Err(metadata.unsupported(&key("scaling.type"), supported));
        }
    };
    let Some(tensor) = tensors.remove("rope_freqs.weight") else {
        return Ok(vec![factor; pairs]);
    };
    tensor.check_shape(&[pairs])?;
    Ok(tensor.floats()?.iter().map(|each| each * factor).collect())
}
