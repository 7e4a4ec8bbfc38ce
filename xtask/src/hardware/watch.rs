//! Runs a program that may crash or hang.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::findings::Verdict;
use crate::process::{cannot_start, wait_within};

/// A process that is stuck inside a driver of the kernel may never die, so it is left after this.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

enum Ending {
    Exited(ExitStatus),
    Hung,
    NotStarted,
}

pub(super) struct Watched {
    ending: Ending,
    pub(super) output: String,
    pub(super) errors: String,
}

impl Watched {
    pub(super) fn succeeded(&self) -> bool {
        matches!(self.ending, Ending::Exited(status) if status.success())
    }

    pub(super) fn into_verdict(self) -> Verdict {
        let text = format!("{}\n{}", self.output.trim(), self.errors.trim());
        match self.ending {
            Ending::Exited(status) if status.success() => Verdict::Passed,
            Ending::Exited(status) if status.code().is_none() => Verdict::Crashed {
                how: status.to_string(),
                text,
            },
            Ending::Exited(_) | Ending::NotStarted => Verdict::Failed(text),
            Ending::Hung => Verdict::Hung(text),
        }
    }
}

/// Runs `command` for at most `limit`, with its streams in `name.out` and `name.err` of `logs`.
/// They are files, since a pipe stays open for as long as any descendant lives.
pub(super) fn watch(
    command: &mut Command,
    logs: &Path,
    name: &str,
    limit: Duration,
) -> Result<Watched> {
    let [output, errors] = ["out", "err"].map(|stream| logs.join(format!("{name}.{stream}")));
    let create = |path: &Path| {
        File::create(path).with_context(|| format!("cannot write {}", path.display()))
    };
    command
        .stdin(Stdio::null())
        .stdout(create(&output)?)
        .stderr(create(&errors)?);
    let ending = match command.spawn() {
        Ok(mut child) => match wait_within(&mut child, limit)? {
            Some(status) => Ending::Exited(status),
            None => {
                kill_with_descendants(&mut child);
                wait_within(&mut child, TIME_TO_DIE)?;
                Ending::Hung
            }
        },
        Err(error) => {
            fs::write(&errors, format!("{}: {error}", cannot_start(command)))?;
            Ending::NotStarted
        }
    };
    let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Watched {
        ending,
        output: read(&output)?,
        errors: read(&errors)?,
    })
}

/// Some cases start processes, which would keep the device busy. A process group would be simpler
/// to kill, but Ctrl-C would not reach it.
fn kill_with_descendants(child: &mut Child) {
    #[cfg(unix)]
    for id in descendants(child.id()) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(id as libc::pid_t, libc::SIGKILL) };
    }
    // If it has just ended by itself, so much the better.
    let _ = child.kill();
}

/// None where there is no `/proc`.
#[cfg(unix)]
fn descendants(ancestor: u32) -> Vec<u32> {
    let with_parent = |entry: fs::DirEntry| -> Option<(u32, u32)> {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Some((id, parent.trim().parse().ok()?))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut others: Vec<_> = entries.filter_map(with_parent).collect();
    let mut family = vec![ancestor];
    while let Some(at) = others.iter().position(|(_, it)| family.contains(it)) {
        family.push(others.swap_remove(at).0);
    }
    family.split_off(1)
}
