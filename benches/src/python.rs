//! Starts the scripts that the binary embeds.

use std::process::{Child, Command};

use anyhow::{Context, Result};

/// Runs `script` in `$PYTHON` or `python3`. `prepare` adds its arguments and its streams.
pub(crate) fn start_python(
    script: &str,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<Child> {
    let python = std::env::var_os("PYTHON").unwrap_or("python3".into());
    let process = prepare(Command::new(&python).args(["-c", script])).spawn();
    process.with_context(|| {
        format!(
            "cannot run {}: set PYTHON to one that has PyTorch",
            python.display()
        )
    })
}
