//! Builds ONNX models without running them, and reads every kernel that the driver made.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::kernel::Kernel;
use super::rows::output_of;
use crate::environment::Environment;
use crate::process::Build;

const COMMAND: &str = "xpu-onnx";

#[derive(clap::Args)]
pub(super) struct Models {
    /// Read the kernels of these ONNX models instead
    #[arg(long = "onnx", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    /// The size of a named dimension that they have; guessed if it is not given
    #[arg(long = "dim", value_name = "NAME=N", requires = "files")]
    dims: Vec<String>,
    /// Compute what they have in f32 in this type
    #[arg(long, value_name = "T", requires = "files")]
    dtype: Option<String>,
}

/// Builds the command. The features are those of the other builds, whose libraries it then shares.
pub(super) fn build() -> Result<Build> {
    Build::run(&format!(
        "--quiet --workspace --all-features --bin {COMMAND}"
    ))
}

impl Models {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// What each file is called in the tables.
    pub(super) fn rows(&self) -> Vec<String> {
        let names = self.files.iter().map(|file| file.display().to_string());
        names.collect()
    }

    /// The kernels of the files that are `wanted`. Each file's binaries get a folder in `folder`.
    pub(super) fn kernels(
        &self,
        build: &Build,
        folder: &Path,
        mut environment: Environment,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Kernel>> {
        let mut kernels = Vec::new();
        for (position, (file, row)) in self.files.iter().zip(self.rows()).enumerate() {
            if !wanted(&row) {
                continue;
            }
            let dumps = folder.join(position.to_string());
            fs::create_dir_all(&dumps)?;
            environment.set("XPU_DUMP_DIR", &dumps);
            let mut command = Command::new(build.path(COMMAND)?);
            command.arg("build").arg(file);
            command.args(self.dims.iter().flat_map(|dim| ["--dim", dim]));
            command.args(self.dtype.iter().flat_map(|dtype| ["--dtype", dtype]));
            output_of(environment.apply(&mut command))?;

            let files = fs::read_dir(&dumps)?.map(|entry| Ok(entry?.path()));
            let mut binaries: Vec<PathBuf> = files.collect::<Result<_>>()?;
            binaries.retain(|path| path.extension().is_some_and(|own| own == "bin"));
            binaries.sort();
            ensure!(!binaries.is_empty(), "{row} builds no kernel");
            for binary in binaries {
                kernels.extend(Kernel::all_in(&binary, &row, &environment)?);
            }
        }
        Ok(kernels)
    }
}
