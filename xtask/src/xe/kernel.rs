//! Reads a kernel out of a native binary, through `ocloc disasm`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use yaml_rust2::{Yaml, YamlLoader};

use super::loops::{self, MainLoop};
use super::rows::Launch;
use crate::environment::Environment;
use crate::process::cannot_start;

/// The compiler lists this among the kernels of a program that has a symbol table.
const SYMBOL_TABLE: &str = "Intel_Symbol_Table_Void_Program";

pub(super) struct Kernel {
    pub name: String,
    pub binary: PathBuf,
    /// The rows that launch it.
    pub rows: Vec<String>,
    pub resources: Resources,
    pub main_loops: Vec<MainLoop>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Resources {
    pub simd: i64,
    pub registers: i64,
    /// Bytes for each hardware thread.
    pub spill: i64,
    /// Bytes for each hardware thread.
    pub private: i64,
    /// Bytes for each work-group, in arrays of fixed size.
    pub local: i64,
}

impl Kernel {
    pub(super) fn read(launch: Launch, environment: &Environment) -> Result<Self> {
        let metadata = metadata(&launch.binary, environment)?;
        Self::new(launch, &metadata)
    }

    /// Every kernel of a binary that `row` builds.
    pub(super) fn all_in(binary: &Path, row: &str, environment: &Environment) -> Result<Vec<Self>> {
        let metadata = metadata(binary, environment)?;
        let read = |entry: &Yaml| {
            let name = entry["name"].as_str().context("a kernel has no name")?;
            let launch = Launch {
                row: row.into(),
                kernel: name.into(),
                binary: binary.into(),
            };
            Self::new(launch, &metadata)
        };
        let is_kernel = |entry: &&Yaml| entry["name"].as_str() != Some(SYMBOL_TABLE);
        entries(&metadata).filter(is_kernel).map(read).collect()
    }

    fn new(launch: Launch, metadata: &[Yaml]) -> Result<Self> {
        let sections = launch.binary.with_extension("");
        let read = || -> Result<_> {
            let listing =
                fs::read_to_string(sections.join(format!(".text.{}.asm", launch.kernel)))?;
            // `ocloc` names it after the section, which hides it from `ls`.
            fs::write(
                sections.with_extension(format!("{}.asm", launch.kernel)),
                &listing,
            )?;
            let resources = Resources::parse(metadata, &launch.kernel)?;
            Ok((resources, loops::main_loops(&listing)?))
        };
        let (resources, main_loops) = read().with_context(|| {
            format!(
                "cannot read {} in {}",
                launch.kernel,
                launch.binary.display()
            )
        })?;
        Ok(Self {
            name: launch.kernel,
            binary: launch.binary,
            rows: vec![launch.row],
            resources,
            main_loops,
        })
    }

    /// The hash that its files are named after.
    pub(super) fn program(&self) -> String {
        self.binary
            .file_stem()
            .unwrap_or_default()
            .display()
            .to_string()
    }
}

/// The YAML of the `.ze_info` section. The other sections are left in a folder beside `binary`.
fn metadata(binary: &Path, environment: &Environment) -> Result<Vec<Yaml>> {
    let sections = binary.with_extension("");
    let read = || -> Result<_> {
        if !sections.exists() {
            disassemble(binary, &sections, environment)?;
        }
        let text = fs::read_to_string(sections.join(".ze_info"))?;
        Ok(YamlLoader::load_from_str(&text)?)
    };
    read().with_context(|| format!("cannot read {}", binary.display()))
}

/// One for each kernel.
fn entries(metadata: &[Yaml]) -> impl Iterator<Item = &Yaml> {
    (metadata.iter()).flat_map(|document| list(&document["kernels"]))
}

/// Writes each section of `binary` into `folder`, and the code as assembly.
fn disassemble(binary: &Path, folder: &Path, environment: &Environment) -> Result<()> {
    let mut ocloc = Command::new("ocloc");
    ocloc
        .args(["disasm", "-file"])
        .arg(binary)
        .arg("-dump")
        .arg(folder);
    let output = environment.apply(&mut ocloc).output();
    let output = output.with_context(|| cannot_start(&ocloc))?;
    let messages = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "`ocloc disasm` failed: {messages}");
    Ok(())
}

impl Resources {
    /// The metadata leaves out a size of 0.
    fn parse(metadata: &[Yaml], name: &str) -> Result<Self> {
        let kernel = entries(metadata)
            .find(|kernel| kernel["name"].as_str() == Some(name))
            .context("its metadata does not list it")?;
        let value = |key: &str| kernel["execution_env"][key].as_i64();
        let required = |key: &str| value(key).with_context(|| format!("its metadata has no {key}"));
        let spill = value("spill_size").unwrap_or(0);
        let mut private = value("private_size").unwrap_or(0);
        // The driver allocates these buffers, so one counts even if neither size explains it.
        if spill == 0 && private == 0 {
            let buffers = list(&kernel["per_thread_memory_buffers"]);
            private = buffers.filter_map(|buffer| buffer["size"].as_i64()).sum();
        }
        Ok(Self {
            simd: required("simd_size")?,
            registers: required("grf_count")?,
            spill,
            private,
            local: value("slm_size").unwrap_or(0),
        })
    }
}

fn list(node: &Yaml) -> impl Iterator<Item = &Yaml> {
    node.as_vec().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    const METADATA: &str = "
kernels:
  - name: tidy
    execution_env: {grf_count: 256, simd_size: 16, slm_size: 1024}
  - name: crowded
    execution_env: {grf_count: 128, simd_size: 8, spill_size: 32, private_size: 64}
    per_thread_memory_buffers: [{type: scratch, usage: single_space, size: 1024}]
  - name: unexplained
    execution_env: {grf_count: 128, simd_size: 32}
    per_thread_memory_buffers: [{type: global, usage: private_space, size: 512}]
  - name: renamed
    execution_env: {registers: 128, simd_size: 32}
";

    fn parse(name: &str) -> Result<Resources> {
        Resources::parse(&YamlLoader::load_from_str(METADATA)?, name)
    }

    #[test]
    fn each_kernel_has_its_own_sizes() {
        let sizes = |name| {
            let found = parse(name).unwrap();
            [
                found.simd,
                found.registers,
                found.spill,
                found.private,
                found.local,
            ]
        };
        assert_eq!(sizes("tidy"), [16, 256, 0, 0, 1024]);
        assert_eq!(sizes("crowded"), [8, 128, 32, 64, 0]);
        assert_eq!(sizes("unexplained"), [32, 128, 0, 512, 0]);
    }

    #[test]
    fn a_missing_kernel_or_key_is_an_error() {
        assert!(parse("absent").is_err());
        let error = parse("renamed").unwrap_err();
        assert_eq!(error.to_string(), "its metadata has no grf_count");
    }
}
