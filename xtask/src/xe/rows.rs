//! Runs the benchmark's rows and the examples themselves, and learns which kernels they launch.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use model_files::stand_in;
use serde_json::Value;
use tempfile::TempDir;

use crate::environment::Environment;
use crate::paths;
use crate::process::{Build, Run, cannot_start, cargo};

const BENCHMARK: &str = "xpu-bench";
/// What `XPU_DUMP_DIR` makes each launch print, before the kernel's name and its binary.
const LAUNCH: &str = "xpu_dump,launch,";

#[derive(Debug, PartialEq)]
pub(super) struct Launch {
    pub row: String,
    pub kernel: String,
    pub binary: PathBuf,
}

pub(super) struct Rows {
    benchmark: PathBuf,
    benchmark_rows: Vec<String>,
    examples: Vec<Example>,
    /// Written when the first example needs them.
    models: OnceLock<Result<TempDir>>,
}

struct Example {
    row: String,
    program: PathBuf,
    /// Its folder among the stand-in models.
    model: Option<&'static str>,
    data_type: Option<&'static str>,
}

/// Builds the benchmark and the examples.
pub(super) fn build() -> Result<Build> {
    let targets: String = (example_targets()?.iter())
        .map(|(kind, name)| format!(" --{kind} {name}"))
        .collect();
    Build::run(&format!(
        "--quiet --workspace --all-features --bin {BENCHMARK}{targets}"
    ))
}

/// The kind and name of each program in `examples`, and of each crate's examples.
fn example_targets() -> Result<Vec<(String, String)>> {
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets = packages.flat_map(|package| package["targets"].as_array().into_iter().flatten());
    let example = |target: &Value| {
        let (kind, source) = (target["kind"][0].as_str()?, target["src_path"].as_str()?);
        let is_in = |folder| Path::new(source).starts_with(paths::root().join(folder));
        let name = target["name"].as_str()?;
        let is_example =
            (kind == "example" && is_in("crates")) || (kind == "bin" && is_in("examples"));
        // The chat programs need a downloaded model. The `llama` rows run their kernels on random ones.
        // The speech example also reads sizes back, which takes a driver that executes. `--onnx` builds
        // its model.
        let needs_download = name.starts_with("xpu-chat") || name == "xpu-speak";
        (is_example && !needs_download).then(|| (kind.into(), name.into()))
    };
    Ok(targets.filter_map(example).collect())
}

impl Rows {
    pub(super) fn list(build: &Build, environment: &Environment) -> Result<Self> {
        let benchmark = build.path(BENCHMARK)?.to_owned();
        let mut list = Command::new(&benchmark);
        let (names, _) = output_of(environment.apply(list.args(["--dry-run", "--list"])))?;
        let mut examples = Vec::new();
        for (_, name) in example_targets()? {
            let (model, data_types): (_, &[_]) = match name.as_str() {
                "xpu-embed" => (Some("mini-lm"), &[Some("f32"), Some("f16"), Some("bf16")]),
                "xpu-resnet" => (Some("resnet18"), &[None]),
                _ => (None, &[None]),
            };
            for &data_type in data_types {
                let parts = [
                    Some("example"),
                    Some(name.trim_start_matches("xpu-")),
                    data_type,
                ];
                examples.push(Example {
                    row: Vec::from_iter(parts.into_iter().flatten()).join("-"),
                    program: build.path(&name)?.to_owned(),
                    model,
                    data_type,
                });
            }
        }
        Ok(Self {
            benchmark,
            benchmark_rows: names.lines().map(str::to_owned).collect(),
            examples,
            models: OnceLock::new(),
        })
    }

    pub(super) fn names(&self) -> Vec<&str> {
        let examples = self.examples.iter().map(|example| &example.row);
        let names = self.benchmark_rows.iter().chain(examples);
        names.map(String::as_str).collect()
    }

    /// Runs the rows that are `wanted`. `environment` must set `XPU_DUMP_DIR`.
    pub(super) fn run(
        &self,
        environment: &Environment,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Launch>> {
        let mut found = Vec::new();
        let rows = self.benchmark_rows.iter().filter(|row| wanted(row));
        let terms: Vec<_> = rows.map(|row| format!("={row}")).collect();
        if !terms.is_empty() {
            let mut command = Command::new(&self.benchmark);
            let (_, log) = output_of(environment.apply(command.arg("--dry-run").args(terms)))?;
            found.extend(launches(&log, BENCHMARK, &self.benchmark_rows)?);
        }
        for example in self.examples.iter().filter(|example| wanted(&example.row)) {
            let mut command = Command::new(&example.program);
            if let Some(model) = example.model {
                command.arg("--model").arg(self.models()?.join(model));
            }
            if let Some(data_type) = example.data_type {
                command.args(["--dtype", data_type]);
            }
            // An example that has no stand-in for its model must fail, not download it.
            let no_models = tempfile::tempdir()?;
            command
                .env("HF_HUB_OFFLINE", "1")
                .env("HF_HUB_CACHE", no_models.path());
            let (_, log) = output_of(environment.apply(&mut command))?;
            found.extend(launches(&log, &example.row, &[])?);
        }
        Ok(found)
    }

    fn models(&self) -> Result<&Path> {
        let write = || {
            let models = tempfile::tempdir()?;
            let folder = |name| {
                let path = models.path().join(name);
                std::fs::create_dir(&path).map(|()| path)
            };
            stand_in::write_mini_lm(&folder("mini-lm")?, |_, count| vec![0.0; count])?;
            stand_in::write_resnet18(&folder("resnet18")?, |_, count| vec![0.0; count])?;
            Ok(models)
        };
        let models = self.models.get_or_init(write).as_ref();
        models
            .map(TempDir::path)
            .map_err(|error| anyhow!("{error:#}"))
    }
}

/// What the program prints on standard output and on standard error.
pub(super) fn output_of(command: &mut Command) -> Result<(String, String)> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| cannot_start(command))?;
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    let messages = log.lines().filter(|line| !line.starts_with(LAUNCH));
    ensure!(
        output.status.success(),
        "`{}` failed ({}):\n{}",
        command.get_program().display(),
        output.status,
        messages.collect::<Vec<_>>().join("\n")
    );
    Ok((String::from_utf8(output.stdout)?, log))
}

/// The launches in `log`. They are `row`'s, until the benchmark announces one of `rows`.
fn launches<'a>(log: &'a str, mut row: &'a str, rows: &[String]) -> Result<Vec<Launch>> {
    let mut launches = Vec::new();
    for line in log.lines() {
        if let Some(name) = line.strip_suffix("...")
            && rows.iter().any(|known| known == name)
        {
            row = name;
        } else if let Some(launch) = line.strip_prefix(LAUNCH) {
            let (kernel, binary) =
                (launch.split_once(',')).with_context(|| format!("cannot read `{line}`"))?;
            launches.push(Launch {
                row: row.to_owned(),
                kernel: kernel.to_owned(),
                binary: binary.into(),
            });
        }
    }
    Ok(launches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_belongs_to_the_row_that_was_announced_last() {
        let log = "a GPU\nconv...\nxpu_dump,launch,pad,/a,b/1.bin\nwaiting...\n\
                   xpu_dump,launch,gemm,/2.bin\ngemv...\nxpu_dump,launch,gemv,/3.bin\n";
        let found = launches(log, "none", &["conv".into(), "gemv".into()]).unwrap();
        let launch = |row: &str, kernel: &str, binary: &str| Launch {
            row: row.into(),
            kernel: kernel.into(),
            binary: binary.into(),
        };
        let expected = [
            launch("conv", "pad", "/a,b/1.bin"),
            launch("conv", "gemm", "/2.bin"),
            launch("gemv", "gemv", "/3.bin"),
        ];
        assert_eq!(found, expected);
    }
}
