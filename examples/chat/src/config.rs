//! The sizes of a model, and the weights that follow from them.

use std::ops::Range;

use anyhow::{Result, ensure};

/// What tells one model of the Llama, Mistral, Qwen2 and Qwen3 families from another.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// How many different tokens there are.
    pub vocabulary: usize,
    /// The length of a token's vector between layers.
    pub width: usize,
    /// The length of that vector inside a layer's MLP.
    pub mlp_width: usize,
    /// How many heads of queries a layer has.
    pub heads: usize,
    /// How many heads of keys and values they share.
    pub kv_heads: usize,
    /// The length of a head.
    pub head_size: usize,
    /// For each layer, how many keys a query sees, if not all before it.
    pub windows: Vec<Option<usize>>,
    /// The rotary embedding's angle from one position to the next, for each pair in a head.
    pub frequencies: Vec<f32>,
    /// What the norms add to the mean square.
    pub norm_epsilon: f32,
    /// The most tokens that the model was trained on at once.
    pub max_context: usize,
    /// Which linear layers have a bias.
    pub biases: Biases,
    /// Whether each head of queries and keys is normalised, as in Qwen3.
    pub head_norms: bool,
    /// Whether the embedding table also makes the logits.
    pub tied: bool,
}

/// Which of a layer's linear layers have a bias.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Biases {
    /// Those that make queries, keys and values, as in Qwen2.
    pub qkv: bool,
    /// The one after attention.
    pub output: bool,
    /// The MLP's three.
    pub mlp: bool,
}

/// A weight that a model needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Its name in `transformers`.
    pub name: String,
    /// `[outputs, inputs]` for a matrix.
    pub shape: Vec<usize>,
}

impl Config {
    /// The sizes of Llama-3-8B.
    pub fn llama_3_8b() -> Self {
        Self {
            vocabulary: 128_256,
            width: 4096,
            mlp_width: 14_336,
            heads: 32,
            kv_heads: 8,
            head_size: 128,
            windows: vec![None; 32],
            frequencies: rotary_frequencies(500_000.0, 128),
            norm_epsilon: 1e-5,
            max_context: 8192,
            biases: Biases::default(),
            head_norms: false,
            tied: false,
        }
    }

    /// The sizes of Llama-3.2-1B, without its scaling of the rotary embedding.
    pub fn llama_3_2_1b() -> Self {
        Self {
            width: 2048,
            mlp_width: 8192,
            head_size: 64,
            windows: vec![None; 16],
            frequencies: rotary_frequencies(500_000.0, 64),
            tied: true,
            ..Self::llama_3_8b()
        }
    }

    /// How many layers there are.
    pub fn layers(&self) -> usize {
        self.windows.len()
    }

    /// The matrix that makes the logits, without `.weight`.
    pub fn head(&self) -> &'static str {
        if self.tied {
            "model.embed_tokens"
        } else {
            "lm_head"
        }
    }

    /// The weights of these layers. The embedding goes with the model's first layer, and the head
    /// with its last.
    pub fn parameters(&self, layers: Range<usize>) -> Vec<Parameter> {
        let (width, wide, biases) = (self.width, self.mlp_width, self.biases);
        let [queries, keys] = [self.heads, self.kv_heads].map(|heads| heads * self.head_size);
        let mut parameters = Vec::new();
        let mut add = |name: &str, shape: &[usize], has_bias: bool| {
            let parameter = |kind, shape: &[usize]| Parameter {
                name: format!("{name}.{kind}"),
                shape: shape.into(),
            };
            parameters.push(parameter("weight", shape));
            parameters.extend(has_bias.then(|| parameter("bias", &shape[..1])));
        };
        let is_first = layers.start == 0;
        if is_first {
            add("model.embed_tokens", &[self.vocabulary, width], false);
        }
        for layer in layers.clone() {
            let mut add = |name: &str, shape: &[usize], has_bias| {
                add(&format!("model.layers.{layer}.{name}"), shape, has_bias);
            };
            add("input_layernorm", &[width], false);
            add("self_attn.q_proj", &[queries, width], biases.qkv);
            add("self_attn.k_proj", &[keys, width], biases.qkv);
            add("self_attn.v_proj", &[keys, width], biases.qkv);
            if self.head_norms {
                add("self_attn.q_norm", &[self.head_size], false);
                add("self_attn.k_norm", &[self.head_size], false);
            }
            add("self_attn.o_proj", &[width, queries], biases.output);
            add("post_attention_layernorm", &[width], false);
            add("mlp.gate_proj", &[wide, width], biases.mlp);
            add("mlp.up_proj", &[wide, width], biases.mlp);
            add("mlp.down_proj", &[width, wide], biases.mlp);
        }
        if layers.end == self.layers() {
            add("model.norm", &[width], false);
            if !(self.tied && is_first) {
                add(self.head(), &[self.vocabulary, width], false);
            }
        }
        parameters
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.heads.is_multiple_of(self.kv_heads),
            "{} heads cannot share {} heads of keys and values",
            self.heads,
            self.kv_heads
        );
        ensure!(
            2 * self.frequencies.len() == self.head_size,
            "rotating {} of a head's {} elements is not supported",
            2 * self.frequencies.len(),
            self.head_size
        );
        ensure!(
            self.frequencies.iter().all(|angle| angle.is_finite()),
            "the settings of the rotary embedding give no finite angles"
        );
        Ok(())
    }
}

/// The frequencies of the plain rotary embedding, which fall from 1 to nearly `1 / base`.
pub fn rotary_frequencies(base: f32, head_size: usize) -> Vec<f32> {
    (0..head_size / 2)
        .map(|pair| 1.0 / base.powf((2 * pair) as f32 / head_size as f32))
        .collect()
}
