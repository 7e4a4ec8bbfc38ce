//! `XPU_DUMP_DIR`: keeps what the driver's compiler made of each program, and says which of them
//! each launch runs.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::backend::{self, Source};
use crate::error::{Error, Result};

/// If the variable is set, writes the program's native binary and its source there, and gives the
/// binary's path.
pub(super) fn write(
    program: &dyn backend::Program,
    source: Source<'_>,
) -> Result<Option<Arc<Path>>> {
    let Some(folder) = std::env::var_os("XPU_DUMP_DIR").filter(|path| !path.is_empty()) else {
        return Ok(None);
    };
    let (folder, binary) = (PathBuf::from(folder), program.binary()?);
    let path = folder.join(format!("{:016x}.bin", xxh3_64(&binary)));
    let write_both = || {
        fs::create_dir_all(&folder)?;
        fs::write(&path, &binary)?;
        match source {
            Source::OpenClC(text) => fs::write(path.with_extension("cl"), text),
            Source::SpirV(module, _) => fs::write(path.with_extension("spv"), module),
            Source::Native(_) => Ok(()),
        }
    };
    write_both().map_err(|error| {
        let folder = folder.display();
        Error::invalid(format!("XPU_DUMP_DIR: cannot write to {folder}: {error}"))
    })?;
    Ok(Some(path.into()))
}

#[cold]
pub(super) fn print_launch(kernel: &str, binary: &Path) {
    // One write, so that the lines of two threads do not mix. `eprintln` panics on a closed pipe.
    let line = format!("xpu_dump,launch,{kernel},{}\n", binary.display());
    let _ = io::stderr().write_all(line.as_bytes());
}
