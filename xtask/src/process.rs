//! Running other programs.

use std::path::{Component, Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::paths;

/// `cargo` with the given space-separated arguments, in the checkout's root.
pub(crate) fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command
        .args(arguments.split_whitespace())
        .current_dir(paths::root());
    command
}

/// The ways in which xtask runs a program.
pub(crate) trait Run {
    /// Runs it to success. Its output goes to stderr, since stdout belongs to the user's command.
    fn run(&mut self) -> Result<()>;
    /// Runs it to success on the streams that it has, and kills it after `limit`.
    fn run_within(&mut self, limit: Duration) -> Result<()>;
    /// Runs it to success and returns its stdout.
    fn read(&mut self) -> Result<String>;
    /// Runs it on xtask's own streams and returns its exit status.
    fn hand_over(&mut self) -> Result<ExitCode>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .stdout(io::stderr())
            .status()
            .with_context(|| cannot_start(self))?;
        succeeded(self, status)
    }

    fn run_within(&mut self, limit: Duration) -> Result<()> {
        let mut child = self.spawn().with_context(|| cannot_start(self))?;
        if let Some(status) = wait_within(&mut child, limit)? {
            ensure!(status.success(), "{status}");
            return Ok(());
        }
        child.kill()?;
        child.wait()?;
        bail!("still running after {} s", limit.as_secs())
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| cannot_start(self))?;
        succeeded(self, output.status)?;
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Replaces xtask, so that signals reach the program and its own death shows.
    #[cfg(unix)]
    fn hand_over(&mut self) -> Result<ExitCode> {
        Err(std::os::unix::process::CommandExt::exec(self)).with_context(|| cannot_start(self))
    }

    #[cfg(not(unix))]
    fn hand_over(&mut self) -> Result<ExitCode> {
        std::process::exit(
            self.status()
                .with_context(|| cannot_start(self))?
                .code()
                .unwrap_or(1),
        )
    }
}

/// `None` if the process still runs after `limit`.
pub(crate) fn wait_within(child: &mut Child, limit: Duration) -> Result<Option<ExitStatus>> {
    let start = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || start.elapsed() > limit {
            return Ok(status);
        }
        thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn succeeded(command: &Command, status: ExitStatus) -> Result<()> {
    ensure!(
        status.success(),
        "`{}` failed ({status})",
        command.get_program().display()
    );
    Ok(())
}

/// One selection for every cargo command of CI, so that nothing compiles twice.
pub(crate) const EVERYTHING: &str = "--workspace --all-features --locked";

/// A program or C library that cargo built.
pub(crate) struct Artifact {
    /// The target's name.
    pub(crate) name: String,
    /// Whether it was built as a test.
    pub(crate) is_test: bool,
    /// The target's root source file.
    pub(crate) source: PathBuf,
    /// The folder of its package.
    pub(crate) package: PathBuf,
    pub(crate) path: PathBuf,
}

impl Artifact {
    /// Whether this is one of the suites, whose cases run on every device.
    pub(crate) fn is_suite(&self) -> bool {
        let suites = paths::root().join("tests/suite");
        self.is_test && self.source.starts_with(suites)
    }

    /// Whether this tests whole models: the demo's, the chat program's, or imported ones.
    pub(crate) fn is_model(&self) -> bool {
        let is_in = |folder| self.source.starts_with(paths::root().join(folder));
        let folders = [
            "examples/embed/tests",
            "examples/chat/tests",
            "examples/speak/tests",
            "crates/xpu-onnx/tests",
        ];
        self.is_test && folders.into_iter().any(is_in)
    }
}

/// What one `cargo build` made.
pub(crate) struct Build(pub(crate) Vec<Artifact>);

impl Build {
    pub(crate) fn run(arguments: &str) -> Result<Self> {
        let build = format!("build --message-format=json-render-diagnostics {arguments}");
        Ok(Self::from_messages(&cargo(&build).read()?))
    }

    /// From what cargo prints with `--message-format=json`.
    pub(crate) fn from_messages(messages: &str) -> Self {
        Self(messages.lines().filter_map(artifact).collect())
    }

    /// The program or library of this name.
    pub(crate) fn path(&self, name: &str) -> Result<&Path> {
        let found = self
            .0
            .iter()
            .find(|artifact| artifact.name == name && !artifact.is_test);
        Ok(&found
            .with_context(|| format!("cargo did not build {name}"))?
            .path)
    }
}

fn artifact(message: &str) -> Option<Artifact> {
    let message: Value = serde_json::from_str(message).ok()?;
    let target = &message["target"];
    let path = match message["executable"].as_str() {
        None if target["kind"][0] == "cdylib" => message["filenames"][0].as_str(),
        executable => executable,
    };
    Some(Artifact {
        name: target["name"].as_str()?.to_owned(),
        is_test: message["profile"]["test"].as_bool()?,
        source: without_parent_steps(target["src_path"].as_str()?.as_ref()),
        package: Path::new(message["manifest_path"].as_str()?)
            .parent()?
            .to_owned(),
        path: path?.into(),
    })
}

/// Cargo reports a target's path as its manifest spells it.
fn without_parent_steps(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component != Component::ParentDir || !plain.pop() {
            plain.push(component);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suite_of_another_package_is_found_where_it_lies() {
        let message = r#"{"manifest_path": "/x/tests/check/Cargo.toml", "executable": "/x/a",
            "target": {"name": "a", "src_path": "/x/tests/check/../suite/a/main.rs"},
            "profile": {"test": true}}"#;
        assert_eq!(
            artifact(message).unwrap().source,
            Path::new("/x/tests/suite/a/main.rs")
        );
    }
}
