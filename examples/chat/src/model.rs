//! A decoder of the Llama, Mistral, Qwen2 or Qwen3 family, written as a graph.
//!
//! One run takes some new tokens of each sequence in a batch, adds their keys and values to a paged
//! KV cache, and scores what may come next. Lengths and pages are data, so the same graph reads a
//! prompt and decodes at every position.

use std::ops::Range;

use xpu_codegen::DataType::{F32, I32};
use xpu_codegen::{AttentionOptions, Causal, DataType, Dim, Graph, Tensor};

use crate::config::Config;
use crate::weights::{Matrix, Weights};

/// The KV cache is a pool of pages. Each page has a slot for each of `page_size` tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CacheShape {
    pub(crate) pages: usize,
    pub(crate) page_size: usize,
}

/// The graph of `layers`: all of them, unless several devices share the model.
///
/// | Name | Is | Shape | Holds |
/// |-|-|-|-|
/// | `x` | Input | `[batch, tokens]` | Token ids. A short row is padded at its start. |
/// | `counts` | Input | `[batch, 1]` | How many ids of each row are not padding |
/// | `page_table` | Input | `[batch, pages]` | Each sequence's pages, in order |
/// | `lengths` | State | `[batch, 1]` | How many tokens of each sequence the cache holds |
/// | `keys.N`, `values.N` | State | `[slots, kv_heads, head_size]` | Layer N's cache |
/// | `y` | Output | `[batch, scored, vocabulary]` | The logits after each row's last tokens |
///
/// From one device to the next, `y` and `x` are `[batch, tokens, width]` instead.
pub(crate) fn graph(
    config: &Config,
    weights: &Weights,
    layers: Range<usize>,
    dtype: DataType,
    cache: CacheShape,
) -> Graph {
    let graph = Graph::new();
    let [batch, tokens, scored] = ["batch", "tokens", "scored"].map(|name| graph.symbol(name));
    let model = Decoder {
        graph: &graph,
        config,
        weights,
        cache,
        places: Places::new(&graph, (batch, tokens), config, dtype, cache),
    };

    let mut x = match layers.start {
        0 => model.embed(graph.input("x", I32, (batch, tokens)), dtype),
        _ => graph.input("x", dtype, (batch, tokens, config.width)),
    };
    for layer in layers.clone() {
        x = x + model.attention(layer, x);
        x = x + model.mlp(layer, x);
    }
    if layers.end == config.layers() {
        let last = model.norm("model.norm", x.slice(1, tokens - scored, tokens));
        x = model.linear(config.head(), last).cast(F32);
    }
    graph.output("y", x);
    graph
}

/// Where the new tokens stand, in their sequences and in the cache. All layers share it.
struct Places<'g> {
    lengths: Tensor<'g>,
    page_table: Tensor<'g>,
    slots: Tensor<'g>,
    cos: Tensor<'g>,
    sin: Tensor<'g>,
}

impl<'g> Places<'g> {
    fn new(
        graph: &'g Graph,
        (batch, tokens): (Dim<'g>, Dim<'g>),
        config: &Config,
        dtype: DataType,
        cache: CacheShape,
    ) -> Self {
        let counts = graph.input("counts", I32, (batch, 1));
        let page_table = graph.input("page_table", I32, (batch, cache.pages));

        // The graph does its own counting, so decoding uploads nothing from token to token.
        let cached = graph.state("lengths", I32, (batch, 1));
        let lengths = cached + counts;
        graph.update(cached, lengths);
        let from_end = graph.full(tokens, I32, [1]) - graph.arange(tokens).cast(I32);
        let positions = lengths - from_end;

        let page_size = cache.page_size as i64;
        let page = page_table.take_along_axis(1, positions / page_size);
        // Padding gets a slot that does not exist, and a scatter writes nothing there.
        let is_token = from_end.le(counts);
        let slots = is_token.select(page * page_size + positions % page_size, -1);

        let frequencies = graph.constant(&config.frequencies, [config.head_size / 2]);
        let angles = positions.cast(F32).reshape((batch, tokens, 1, 1)) * frequencies;
        Self {
            lengths: lengths.squeeze(1),
            page_table,
            slots: slots.reshape([batch * tokens]),
            cos: angles.cos().cast(dtype),
            sin: angles.sin().cast(dtype),
        }
    }
}

struct Decoder<'g> {
    graph: &'g Graph,
    config: &'g Config,
    weights: &'g Weights,
    cache: CacheShape,
    places: Places<'g>,
}

impl<'g> Decoder<'g> {
    fn embed(&self, ids: Tensor<'g>, dtype: DataType) -> Tensor<'g> {
        match self.weights.matrix(self.graph, "model.embed_tokens") {
            Matrix::Float(table) => table.gather(0, ids),
            Matrix::Quantized(table) => table.gather(ids).dequantize(dtype),
        }
    }

    fn attention(&self, layer: usize, x: Tensor<'g>) -> Tensor<'g> {
        let (config, batch, tokens) = (self.config, x.dim(0), x.dim(1));
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let x = self.norm(&name("input_layernorm"), x);
        let project = |part, heads: usize| {
            let y = self.linear(&name(part), x);
            y.reshape((batch, tokens, heads, config.head_size))
        };
        let mut q = project("self_attn.q_proj", config.heads);
        let mut k = project("self_attn.k_proj", config.kv_heads);
        let v = project("self_attn.v_proj", config.kv_heads);
        let values = self.remember(&format!("values.{layer}"), v);
        if config.head_norms {
            q = self.norm(&name("self_attn.q_norm"), q);
            k = self.norm(&name("self_attn.k_norm"), k);
        }
        let queries = self.rotate(q).transpose(1, 2);
        let keys = self.remember(&format!("keys.{layer}"), self.rotate(k));

        let mut options = AttentionOptions::new()
            .causal(Causal::BottomRight)
            .lengths(self.places.lengths)
            .page_table(self.places.page_table);
        if let Some(keys) = config.windows[layer] {
            options = options.window(keys);
        }
        let heads = queries.attention(keys, values, &options).transpose(1, 2);
        let joined = heads.reshape((batch, tokens, config.heads * config.head_size));
        self.linear(&name("self_attn.o_proj"), joined)
    }

    /// The rotary embedding. Each element of a head's first half makes a point with its partner in
    /// the second, and the point turns by an angle that grows with the token's position.
    fn rotate(&self, x: Tensor<'g>) -> Tensor<'g> {
        let (half, cos, sin) = (self.config.head_size / 2, self.places.cos, self.places.sin);
        let (a, b) = (x.slice(-1, 0, half), x.slice(-1, half, 2 * half));
        let turned = [a * cos - b * sin, a * sin + b * cos];
        self.graph.concat(&turned, -1)
    }

    /// Writes the new tokens' keys or values into their cache, in place. Returns the whole cache as
    /// attention takes it: `[pages, kv_heads, page_size, head_size]`.
    fn remember(&self, name: &str, new: Tensor<'g>) -> Tensor<'g> {
        let CacheShape { pages, page_size } = self.cache;
        let (slots, heads, size) = (self.places.slots, new.dim(2), new.dim(3));
        let shape = (pages * page_size, heads, size);
        let cache = self.graph.state(name, new.data_type(), shape);
        let written = cache.scatter(0, slots, new.reshape((slots.dim(0), heads, size)));
        self.graph.update(cache, written);
        let paged = written.reshape((pages, page_size, heads, size));
        paged.transpose(1, 2)
    }

    fn mlp(&self, layer: usize, x: Tensor<'g>) -> Tensor<'g> {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let x = self.norm(&name("post_attention_layernorm"), x);
        let gate = self.linear(&name("mlp.gate_proj"), x).silu();
        let up = self.linear(&name("mlp.up_proj"), x);
        self.linear(&name("mlp.down_proj"), gate * up)
    }

    fn linear(&self, name: &str, x: Tensor<'g>) -> Tensor<'g> {
        let y = match self.weights.matrix(self.graph, name) {
            Matrix::Float(weights) => x.matmul(weights.transpose(0, 1)),
            Matrix::Quantized(weights) => x.quantized_matmul(&weights),
        };
        self.weights.bias(self.graph, name).map_or(y, |b| y + b)
    }

    fn norm(&self, name: &str, x: Tensor<'g>) -> Tensor<'g> {
        let scale = self.weights.scale(self.graph, name);
        x.rms_norm(scale, self.config.norm_epsilon)
    }
}
