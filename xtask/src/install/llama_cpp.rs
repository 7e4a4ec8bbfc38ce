//! llama.cpp, the peer of the chat example.
//!
//! Its programs are processes of their own, so they can run on the C library that they were built
//! for. Each gets a script that starts it with that library's dynamic linker.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{DEBIAN_LIBRARIES, debian};
use crate::process::Run;

pub(super) const PACKAGES: [&str; 2] = ["llama.cpp-tools", "llama.cpp-tools-extra"];
const PROGRAMS: [&str; 4] = ["bench", "perplexity", "quantize", "tokenize"];

/// Unpacks the packages, and puts the scripts in `folder/bin`.
pub(super) fn unpack(folder: &Path) -> Result<()> {
    let mut packages = BTreeSet::new();
    for package in PACKAGES {
        packages.extend(debian::with_dependencies("forky", package)?);
    }
    let packages: Vec<_> = packages.iter().map(String::as_str).collect();
    debian::unpack(folder, "forky", &packages)?;

    // ggml takes the best backend for the processor from those beside the running program, which
    // is the dynamic linker.
    let libraries = folder.join(DEBIAN_LIBRARIES);
    for backend in fs::read_dir(libraries.join("ggml/backends0"))? {
        let backend = backend?;
        fs::hard_link(backend.path(), libraries.join(backend.file_name()))?;
    }

    fs::create_dir(folder.join("bin"))?;
    for program in PROGRAMS {
        let path = folder.join(format!("bin/llama-{program}"));
        let script = format!(
            r#"#!/bin/sh
root="$(dirname "$0")/.."
lib="$root/{DEBIAN_LIBRARIES}"
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib:$lib/llama" "$root/usr/bin/llama-{program}" "$@"
"#
        );
        fs::write(&path, script)?;
        Command::new("chmod").arg("+x").arg(path).run()?;
    }
    Ok(())
}
