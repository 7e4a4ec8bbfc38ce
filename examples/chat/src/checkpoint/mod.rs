//! A model's files, in either of the two usual formats.

mod blocks;
mod gguf;
mod llama_cpp;
pub(crate) mod settings;
mod stored;
pub(crate) mod transformers;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xpu_codegen::{DataType, Stream};

use self::settings::Settings;
use self::stored::{Stored, Tensors};
use crate::config::{Config, Parameter};
use crate::weights::{Format, Source, Weight};

/// A folder from `transformers`, or a GGUF file. The weights stay on disk until they are uploaded.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) path: PathBuf,
    /// That of a GGUF file, which holds its tokenizer.
    #[cfg_attr(not(feature = "text"), expect(dead_code))]
    pub(crate) metadata: Option<Settings>,
    config: Config,
    tensors: Tensors,
}

impl Checkpoint {
    /// Reads the model's settings, and checks that its tensors are those that they call for.
    ///
    /// # Errors
    /// If a file is missing, cut off or damaged, or has an architecture, a setting or a type that
    /// is not supported.
    pub fn open(path: &Path) -> Result<Self> {
        let (config, tensors, metadata) = if path.is_dir() {
            let (config, tensors) = transformers::read(path)?;
            (config, tensors, None)
        } else {
            let (config, tensors, metadata) = llama_cpp::read(path)?;
            (config, tensors, Some(metadata))
        };
        let checkpoint = Self {
            path: path.to_owned(),
            metadata,
            config,
            tensors,
        };
        checkpoint.check()?;
        Ok(checkpoint)
    }

    fn check(&self) -> Result<()> {
        let settings = self.config.check();
        settings.with_context(|| format!("cannot run {}", self.path.display()))?;
        // However many layers the settings claim, one of these already lacks a tensor.
        let layers = self.config.layers().min(self.tensors.len());
        let parameters = self.config.parameters(0..layers);
        for parameter in &parameters {
            self.stored(parameter)?.check_shape(&parameter.shape)?;
        }
        // A tensor that is left over belongs to a computation that this program would leave out.
        let used: BTreeSet<_> = parameters.iter().map(|parameter| &parameter.name).collect();
        if let Some((_, tensor)) = self.tensors.iter().find(|(name, _)| !used.contains(name)) {
            bail!(
                "{} has no place in the model that its settings describe",
                tensor.label
            );
        }
        Ok(())
    }

    fn stored(&self, parameter: &Parameter) -> Result<&Stored> {
        let tensor = self.tensors.get(&parameter.name);
        tensor.with_context(|| format!("{} has no {}", self.path.display(), parameter.name))
    }
}

impl Source for Checkpoint {
    fn config(&self) -> &Config {
        &self.config
    }

    fn format(&self, parameter: &Parameter, dtype: DataType) -> Result<Format> {
        Ok(self.stored(parameter)?.format(dtype))
    }

    fn upload(
        &self,
        parameter: &Parameter,
        dtype: DataType,
        stream: &Stream,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Weight> {
        self.stored(parameter)?.upload(stream, dtype, progress)
    }
}
