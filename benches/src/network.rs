//! ONNX files and their examples, which `export.py` writes when a row first needs them.

use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use xpu_onnx::HostTensor;

use crate::python::start_python;

const SCRIPT: &str = include_str!("../../crates/xpu-onnx/scripts/export.py");

/// A folder with `model.onnx`.
pub(crate) struct Network(PathBuf);

/// Where the networks are kept from run to run.
fn store() -> Result<PathBuf> {
    let chosen = env::var_os("XPU_BENCH_MODELS").filter(|path| !path.is_empty());
    (chosen.map(PathBuf::from))
        .or_else(|| Some(xpu_core::cache_dir()?.join("bench-models")))
        .context("there is no cache folder: set XPU_BENCH_MODELS")
}

impl Network {
    /// The network that `export.py` calls `name`, if it has been written.
    pub(crate) fn stored(name: &str) -> Option<Self> {
        let network = Self(store().ok()?.join(name));
        network.file().exists().then_some(network)
    }

    /// The same, or else what the script writes with these flags.
    pub(crate) fn get(name: &str, flags: &[&str]) -> Result<Self> {
        if let Some(network) = Self::stored(name) {
            return Ok(network);
        }
        let store = store()?;
        // An export that is cut short must leave nothing for the next run to find.
        let partial = fs::create_dir_all(&store).and_then(|()| tempfile::tempdir_in(&store));
        let partial = partial.with_context(|| format!("cannot write to {}", store.display()))?;
        eprintln!("  writing {name} into {}", store.display());
        let process = start_python(SCRIPT, |command| {
            let command = command.arg(partial.path()).arg(name).args(flags);
            command.stdout(Stdio::null()).stderr(Stdio::piped())
        })?;
        let output = process.wait_with_output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "export.py cannot write {name} ({}): {}",
            output.status,
            log.trim_end().lines().last().unwrap_or_default()
        );
        fs::rename(partial.path().join(name), store.join(name))?;
        Ok(Self(store.join(name)))
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.0.join("model.onnx")
    }

    /// The files of the examples' inputs or outputs, as `role` says.
    pub(crate) fn example_files(&self, role: &str) -> Result<Vec<PathBuf>> {
        let folder = self.0.join("benchmark_data");
        let files = (0..).map(|position| folder.join(format!("{role}_{position}.pb")));
        let files: Vec<_> = files.take_while(|file| file.exists()).collect();
        ensure!(
            !files.is_empty(),
            "{} has no {role}s: `export.py --benchmark` writes them",
            folder.display()
        );
        Ok(files)
    }

    /// Those tensors with their names, and the examples repeated to fill `batch`.
    pub(crate) fn examples(&self, role: &str, batch: usize) -> Result<Vec<(String, HostTensor)>> {
        let read = |file: &PathBuf| {
            let (name, examples) = HostTensor::from_onnx(fs::read(file)?)?;
            let (_, rest) = examples.shape().split_first().context("it has no batch")?;
            let (dtype, shape) = (examples.data_type(), [&[batch], rest].concat());
            let size = shape.iter().product::<usize>() * dtype.size_in_bytes();
            let bytes = examples.as_bytes().iter().copied().cycle().take(size);
            anyhow::Ok((
                name,
                HostTensor::from_bytes(bytes.collect(), dtype, &shape)?,
            ))
        };
        (self.example_files(role)?.iter())
            .map(|file| read(file).with_context(|| format!("cannot read {}", file.display())))
            .collect()
    }
}
