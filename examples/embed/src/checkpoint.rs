//! A model's settings and weights, read from its folder.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use model_files::{Dtype, StoredTensor, Weights, damaged, read};
use serde::Deserialize;
use xpu_codegen::{Element, Graph, Tensor, bf16, f16};

/// The entries of `config.json` that the model needs.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The length of an embedding.
    pub hidden_size: usize,
    /// How many encoder layers there are.
    pub num_hidden_layers: usize,
    /// How many heads each layer's attention has.
    pub num_attention_heads: usize,
    /// The most tokens that a sentence can have.
    pub max_position_embeddings: usize,
    /// What the layer norms add to the variance.
    pub layer_norm_eps: f32,
    model_type: String,
    hidden_act: String,
}

/// `config.json` and `model.safetensors`, whose weights are `f32`, `f16` or `bf16`.
#[derive(Debug)]
pub struct Checkpoint {
    config: Config,
    weights: Weights,
}

impl Checkpoint {
    /// Reads the settings and the list of weights from `folder`.
    ///
    /// # Errors
    /// If either is missing, cut off or damaged, or the model is no BERT.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let config: Config =
            serde_json::from_slice(&read(&path)?).map_err(|error| damaged(&path, error))?;
        ensure!(
            config.model_type == "bert" && config.hidden_act == "gelu",
            "{} describes a {} model with {}, not a bert model with gelu",
            path.display(),
            config.model_type,
            config.hidden_act
        );
        let weights = Weights::load(folder)?;
        Ok(Self { config, weights })
    }

    /// The model's settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Adds the weight `name` to `graph`, in the type that it is stored in. Compiling the graph
    /// then reads it from the file a piece at a time, so the model is never in memory twice.
    pub(crate) fn constant<'g>(&self, graph: &'g Graph, name: &str) -> Result<Tensor<'g>> {
        let tensor = self.weights.tensor(name)?;
        Ok(match tensor.dtype {
            Dtype::F32 => lazy::<f32>(graph, tensor),
            Dtype::F16 => lazy::<f16>(graph, tensor),
            Dtype::BF16 => lazy::<bf16>(graph, tensor),
            other => bail!(
                "{name} in {} is {other:?}, not F32, F16 or BF16",
                self.weights.path().display()
            ),
        })
    }
}

fn lazy<T: Element>(graph: &Graph, tensor: StoredTensor) -> Tensor<'_> {
    graph.lazy_constant(tensor.shape.clone(), move |start, elements: &mut [T]| {
        tensor.read(start, elements)
    })
}
