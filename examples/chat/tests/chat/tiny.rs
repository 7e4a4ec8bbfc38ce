//! Tiny models with made-up weights, as a folder of shards and as a GGUF file.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use xpu_chat::{Checkpoint, Engine, Options, Sampling};
use xpu_codegen::{DataType, Device, bf16, f16};
use xpu_tests::{Result, profile};

use crate::gguf::{Gguf, Tensor};
use crate::vocabulary::{self, TEMPLATE, Vocabulary};

/// The four families, and a Llama whose GGUF file has every quantised type.
pub(crate) const ALL: [&str; 5] = ["llama", "mistral", "qwen2", "qwen3", "mixed"];

/// Each quantised type: its number, a block's weights and bytes, where its `f16` factors
/// lie, and about how many times the first of those a weight is.
const BLOCKS: [(u32, usize, usize, &[usize], f32); 8] = [
    (2, 32, 18, &[0], 5.0),         // Q4_0
    (3, 32, 20, &[0, 2], 5.0),      // Q4_1
    (6, 32, 22, &[0], 10.0),        // Q5_0
    (7, 32, 24, &[0, 2], 10.0),     // Q5_1
    (8, 32, 34, &[0], 75.0),        // Q8_0
    (12, 256, 144, &[0, 2], 250.0), // Q4_K
    (13, 256, 176, &[0, 2], 500.0), // Q5_K
    (14, 256, 210, &[208], 1400.0), // Q6_K
];

/// Settings that use every step of the sampler.
pub(crate) const SAMPLING: Sampling = Sampling {
    temperature: 1.0,
    top_k: 5,
    top_p: 0.9,
    seed: 1,
};

/// What a case needs that has many kernels of its own, all of which the library's suites test on
/// every driver.
pub(crate) const QUICK_BUILDS: &str = "a driver that builds quickly";

pub(crate) fn builds_quickly(_: &Device) -> bool {
    !matches!(profile().as_deref(), Some("pocl" | "ze-shim"))
}

/// Pages and chunks that are small enough for a short prompt to have several.
pub(crate) fn options(dtype: DataType) -> Options {
    Options {
        page_size: 16,
        chunk: 16,
        ..Options::new(dtype, 1024)
    }
}

pub(crate) fn prompt(length: i32, step: i32) -> Vec<i32> {
    (1..=length).map(|i| i * step % 500).collect()
}

/// The next `count` tokens of sequence 0 after `prompt`.
pub(crate) fn continuation(engine: &mut Engine, prompt: &[i32], count: usize) -> Result<Vec<i32>> {
    let mut tokens = Vec::new();
    engine.generate(0, prompt, count, |token| {
        tokens.push(token);
        Ok(true)
    })?;
    Ok(tokens)
}

pub(crate) struct Model {
    pub(crate) name: &'static str,
    /// Its `config.json`.
    pub(crate) config: Value,
}

/// A weight's names in `transformers` and in GGUF, and its shape.
type Named = (String, String, Vec<usize>);

impl Model {
    pub(crate) fn named(name: &'static str) -> Self {
        let mut config = json!({
            "model_type": name, "vocab_size": vocabulary::SIZE, "hidden_size": 64, "head_dim": 16,
            "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
            "num_key_value_heads": 2, "max_position_embeddings": 1024, "rms_norm_eps": 1e-3,
            "rope_theta": 500.0, "tie_word_embeddings": false, "eos_token_id": 2,
        });
        let own = match name {
            "llama" => json!({"rope_scaling": {
                "rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64,
                "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            }}),
            "mistral" => json!({"sliding_window": 7}),
            "qwen2" => json!({
                "tie_word_embeddings": true, "sliding_window": 7, "use_sliding_window": false,
                "rope_scaling": {"type": "linear", "factor": 2.0},
            }),
            "qwen3" => json!({"head_dim": 32, "tie_word_embeddings": true}),
            _ => json!({
                "model_type": "llama", "hidden_size": 256, "head_dim": 64, "intermediate_size": 256,
            }),
        };
        for (name, value) in own.as_object().unwrap() {
            config[name] = value.clone();
        }
        Self { name, config }
    }

    /// Loads its GGUF file.
    pub(crate) fn load(&self, devices: &[Device], options: &Options) -> Result<Engine> {
        let file = tempfile::NamedTempFile::new()?;
        self.gguf().write(file.path())?;
        Engine::load(&Checkpoint::open(file.path())?, devices, options, |_, _| {})
    }

    fn size(&self, name: &str) -> usize {
        self.config[name].as_u64().unwrap() as usize
    }

    fn weights(&self) -> Vec<Named> {
        let [width, wide, head] =
            ["hidden_size", "intermediate_size", "head_dim"].map(|n| self.size(n));
        let [queries, keys] =
            ["num_attention_heads", "num_key_value_heads"].map(|n| self.size(n) * head);
        let mut in_layer = vec![
            ("input_layernorm.weight", "attn_norm.weight", vec![width]),
            (
                "post_attention_layernorm.weight",
                "ffn_norm.weight",
                vec![width],
            ),
            (
                "self_attn.q_proj.weight",
                "attn_q.weight",
                vec![queries, width],
            ),
            (
                "self_attn.k_proj.weight",
                "attn_k.weight",
                vec![keys, width],
            ),
            (
                "self_attn.v_proj.weight",
                "attn_v.weight",
                vec![keys, width],
            ),
            (
                "self_attn.o_proj.weight",
                "attn_output.weight",
                vec![width, queries],
            ),
            ("mlp.gate_proj.weight", "ffn_gate.weight", vec![wide, width]),
            ("mlp.up_proj.weight", "ffn_up.weight", vec![wide, width]),
            ("mlp.down_proj.weight", "ffn_down.weight", vec![width, wide]),
        ];
        match self.name {
            "qwen2" => in_layer.extend([
                ("self_attn.q_proj.bias", "attn_q.bias", vec![queries]),
                ("self_attn.k_proj.bias", "attn_k.bias", vec![keys]),
                ("self_attn.v_proj.bias", "attn_v.bias", vec![keys]),
            ]),
            "qwen3" => in_layer.extend([
                ("self_attn.q_norm.weight", "attn_q_norm.weight", vec![head]),
                ("self_attn.k_norm.weight", "attn_k_norm.weight", vec![head]),
            ]),
            _ => {}
        }
        let table = vec![vocabulary::SIZE, width];
        let mut outside = vec![
            (
                "model.embed_tokens.weight",
                "token_embd.weight",
                table.clone(),
            ),
            ("model.norm.weight", "output_norm.weight", vec![width]),
        ];
        if self.config["tie_word_embeddings"] == false {
            outside.push(("lm_head.weight", "output.weight", table));
        }
        let mut all: Vec<Named> = outside
            .into_iter()
            .map(|(a, b, shape)| (a.into(), b.into(), shape))
            .collect();
        for layer in 0..self.size("num_hidden_layers") {
            for (a, b, shape) in &in_layer {
                let names = (
                    format!("model.layers.{layer}.{a}"),
                    format!("blk.{layer}.{b}"),
                );
                all.push((names.0, names.1, shape.clone()));
            }
        }
        all
    }

    /// Writes three shards, each of another float type, and all the files for text.
    pub(crate) fn write_folder(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let mut index = BTreeMap::new();
        for (shard, dtype) in [Dtype::F32, Dtype::F16, Dtype::BF16]
            .into_iter()
            .enumerate()
        {
            let file = format!("model-0000{}-of-00003.safetensors", shard + 1);
            let weights = self.weights().into_iter().skip(shard).step_by(3);
            let tensors: Vec<_> = weights
                .map(|(name, _, shape)| (float_bytes(&values(&name, &shape), dtype), name, shape))
                .collect();
            let mut views = Vec::new();
            for (bytes, name, shape) in &tensors {
                views.push((name, TensorView::new(dtype, shape.clone(), bytes)?));
                index.insert(name.clone(), file.clone());
            }
            safetensors::serialize_to_file(views, &None, &folder.join(file))?;
        }
        let tokenizer = json!({"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE});
        for (file, value) in [
            (
                "model.safetensors.index.json",
                json!({"metadata": {}, "weight_map": index}),
            ),
            ("config.json", self.config.clone()),
            ("tokenizer.json", Vocabulary::new("gpt-2").to_json()),
            ("tokenizer_config.json", tokenizer),
        ] {
            fs::write(folder.join(file), serde_json::to_string_pretty(&value)?)?;
        }
        Ok(())
    }

    /// The same model as llama.cpp would have it, except that `mixed` has random blocks.
    pub(crate) fn gguf(&self) -> Gguf {
        let family = if self.name.starts_with("qwen") {
            self.name
        } else {
            "llama"
        };
        let mut file = self.gguf_settings(family);
        Vocabulary::new("gpt-2").add_to(&mut file);
        let head = self.size("head_dim");
        let mut matrices = 0;
        for (name, gguf_name, shape) in self.weights() {
            let mut values = values(&name, &shape);
            if family == "llama" && (name.contains("q_proj") || name.contains("k_proj")) {
                let source = |row: usize| row / head * head + row % 2 * head / 2 + row % head / 2;
                let rows = (0..shape[0]).map(|row| &values[source(row) * shape[1]..][..shape[1]]);
                values = rows.collect::<Vec<_>>().concat();
            }
            matrices += shape.len() - 1;
            let types = [(0, Dtype::F32), (1, Dtype::F16), (30, Dtype::BF16)];
            let (kind, dtype) = types[matrices * (shape.len() - 1) % 3];
            let (kind, bytes) = match self.name {
                "mixed" if shape.len() == 2 => random_blocks(&name, &shape, block_type(matrices)),
                _ => (kind, float_bytes(&values, dtype)),
            };
            file.tensors
                .insert(gguf_name, Tensor { shape, kind, bytes });
        }
        file
    }

    fn gguf_settings(&self, family: &str) -> Gguf {
        let mut file = Gguf::default();
        file.set("general.architecture", family);
        let key = |name| format!("{family}.{name}");
        for (name, entry) in [
            ("block_count", "num_hidden_layers"),
            ("context_length", "max_position_embeddings"),
            ("embedding_length", "hidden_size"),
            ("feed_forward_length", "intermediate_size"),
            ("attention.head_count", "num_attention_heads"),
            ("attention.head_count_kv", "num_key_value_heads"),
            ("attention.key_length", "head_dim"),
            ("attention.value_length", "head_dim"),
            ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
            ("rope.freq_base", "rope_theta"),
        ] {
            file.set(&key(name), self.config[entry].clone());
        }
        match self.name {
            "mistral" => file.set(&key("attention.sliding_window"), 7),
            "qwen2" => {
                file.set(&key("rope.scaling.type"), "linear");
                file.set(&key("rope.scaling.factor"), 2.0);
            }
            "llama" => {
                let divisor = |pair| {
                    let turns = 64.0 / TAU / 500f64.powf(f64::from(pair) / 8.0);
                    let kept = ((turns - 1.0) / 3.0).clamp(0.0, 1.0);
                    (1.0 / (kept + (1.0 - kept) / 8.0)) as f32
                };
                let bytes = float_bytes(&(0..8).map(divisor).collect::<Vec<_>>(), Dtype::F32);
                let (shape, kind) = (vec![8], 0);
                file.tensors
                    .insert("rope_freqs.weight".into(), Tensor { shape, kind, bytes });
            }
            _ => {}
        }
        file
    }
}

/// Which of [`BLOCKS`] the `mixed` model's matrices have, counting from 1. Its embedding and head
/// come first. The layers then repeat in pairs, and each pair has every type.
fn block_type(matrix: usize) -> usize {
    match matrix {
        1 => 0,
        2 => 7,
        _ => (matrix - 3) % 14 % 8,
    }
}

/// Numbers that follow from a name, by a rule that no crate's next version can change.
fn numbers(name: &str) -> impl Iterator<Item = u8> + use<> {
    let step =
        |state: u64, byte: u8| (state + u64::from(byte)).wrapping_mul(0x5851_f42d_4c95_7f2d) | 1;
    let first = name.bytes().fold(1, step);
    let states = std::iter::successors(Some(first), move |&state| Some(step(state, 2)));
    states.map(|state| (state >> 56) as u8)
}

/// Values that all three float types hold exactly. A norm's scales are near 1.
fn values(name: &str, shape: &[usize]) -> Vec<f32> {
    let value = |byte: u8| match name.contains("norm") {
        true => 0.5 + f32::from(byte / 2) / 128.0,
        false => f32::from(byte.cast_signed()) / 512.0,
    };
    numbers(name)
        .take(shape.iter().product())
        .map(value)
        .collect()
}

fn float_bytes(values: &[f32], dtype: Dtype) -> Vec<u8> {
    let bytes = |&value: &f32| match dtype {
        Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
        Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    values.iter().flat_map(bytes).collect()
}

/// Random bits under factors that make weights of about 1/16. Q6_K's factors are subnormal. The first
/// block has a scale of zero, and the second the smallest above that, whatever their minima are.
fn random_blocks(name: &str, shape: &[usize], kind: usize) -> (u32, Vec<u8>) {
    let (number, weights, size, factors, spread) = BLOCKS[kind];
    let mut bytes: Vec<u8> = numbers(name)
        .take(shape[0] * shape[1] / weights * size)
        .collect();
    for (index, block) in bytes.chunks_mut(size).enumerate() {
        let scale = (0.5 + f32::from(block[factors[0]]) / 256.0) / 16.0 / spread;
        // The minimum centres the weights. The K types subtract theirs.
        let middle = if size > 20 && size != 144 { 15.5 } else { 7.5 };
        let minimum = scale * if weights == 256 { middle } else { -middle };
        let scale = [0.0, 6e-8].get(index).copied().unwrap_or(scale);
        for (&at, factor) in factors.iter().zip([scale, minimum]) {
            block[at..at + 2].copy_from_slice(&f16::from_f32(factor).to_le_bytes());
        }
    }
    (number, bytes)
}
