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
        let sections = launch.binary.with_extension("");
        let read = || -> Result<_> {
            if !sections.exists() {
                disassemble(&launch.binary, &sections, environment)?;
            }
            let metadata = fs::read_to_string(sections.join(".ze_info"))?;
            let listing =
                fs::read_to_string(sections.join(format!(".text.{}.asm", launch.kernel)))?;
            // `ocloc` names it after the section, which hides it from `ls`.
            fs::write(
                sections.with_extension(format!("{}.asm", launch.kernel)),
                &listing,
            )?;
            let resources = Resources::parse(&metadata, &launch.kernel)?;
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
    /// From the YAML of the `.ze_info` section, which leaves out a size of 0.
    fn parse(metadata: &str, name: &str) -> Result<Self> {
        let documents = YamlLoader::load_from_str(metadata)?;
        let kernel = (documents.iter())
            .flat_map(|document| list(&document["kernels"]))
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

    #[test]
    fn each_kernel_has_its_own_sizes() {
        let sizes = |name| {
            let found = Resources::parse(METADATA, name).unwrap();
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
        assert!(Resources::parse(METADATA, "absent").is_err());
        let error = Resources::parse(METADATA, "renamed").unwrap_err();
        assert_eq!(error.to_string(), "its metadata has no grf_count");
    }
}
