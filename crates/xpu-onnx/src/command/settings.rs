//! The arguments that several commands share.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xpu_onnx::{DataType, Dimension, HostTensor, Model, Options};

use crate::npy;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Precision {
    #[value(alias = "float32", alias = "fp32")]
    F32,
    #[value(alias = "float16", alias = "fp16", alias = "half")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
}

#[derive(clap::Args)]
pub(crate) struct FloatType {
    /// Compute what the model has in f32 in this type, with reductions in f32
    #[arg(long, value_name = "T", ignore_case = true, default_value = "f32")]
    dtype: Precision,
}

impl FloatType {
    pub(crate) fn options(&self) -> Options {
        Options::new().float_type(match self.dtype {
            Precision::F32 => DataType::F32,
            Precision::F16 => DataType::F16,
            Precision::Bf16 => DataType::Bf16,
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Sizes {
    /// The size that a named dimension has in a run
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
    /// Compile for the sizes of --dim alone, whose kernels can be faster
    #[arg(long, requires = "dims")]
    fixed: bool,
}

impl Sizes {
    /// Fails on a name that no input of `model` has.
    pub(crate) fn check(&self, model: &Model) -> Result<()> {
        let declared = (model.inputs().iter()).flat_map(|port| port.shape().unwrap_or_default());
        let mut names: Vec<&str> = Vec::new();
        for dimension in declared {
            if let Dimension::Named(name) = dimension {
                names.push(name);
            }
        }
        names.sort_unstable();
        names.dedup();
        for (name, _) in &self.dims {
            ensure!(
                names.contains(&&name[..]),
                "no input has a dimension {name:?}; they have {names:?}"
            );
        }
        Ok(())
    }

    /// If a name is given twice, the last counts.
    pub(crate) fn get(&self, name: &str) -> Option<usize> {
        let found = self.dims.iter().rfind(|(own, _)| own == name);
        found.map(|&(_, size)| size)
    }

    /// Adds those that are fixed to `options`.
    pub(crate) fn fix(&self, options: Options) -> Options {
        let fixed = self.dims.iter().filter(|_| self.fixed);
        fixed.fold(options, |options, (name, size)| options.dim(name, *size))
    }

    /// Those that stay symbols.
    pub(crate) fn open(&self) -> Vec<(&str, usize)> {
        let open = self.dims.iter().filter(|_| !self.fixed);
        open.map(|(name, size)| (&name[..], *size)).collect()
    }
}

/// `NAME=N`. A dimension's name may itself have an `=`.
fn parse_dim(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("write it as NAME=N")?;
    let size = size
        .trim()
        .parse()
        .context("the size must be a whole number")?;
    Ok((name.trim().into(), size))
}

#[derive(clap::Args)]
pub(crate) struct InputFiles {
    /// An input's values, which are converted to its type. Several may follow one --input
    #[arg(long = "input", value_name = "NAME=FILE.npy", num_args = 1.., value_parser = parse_input)]
    files: Vec<(String, PathBuf)>,
}

impl InputFiles {
    pub(crate) fn read(&self, model: &Model) -> Result<Vec<(String, HostTensor)>> {
        let read = |(name, path): &(String, PathBuf)| {
            let port = model.inputs().iter().find(|port| port.name() == name);
            let tensor = npy::read(path, port.and_then(|port| port.data_type()))
                .with_context(|| format!("cannot read input {name:?} from {}", path.display()))?;
            Ok((name.clone(), tensor))
        };
        self.files.iter().map(read).collect()
    }
}

fn parse_input(text: &str) -> Result<(String, PathBuf)> {
    let (name, path) = (text.split_once('='))
        .context("write it as NAME=FILE.npy, and put the model before --input")?;
    Ok((name.trim().into(), path.trim().into()))
}
