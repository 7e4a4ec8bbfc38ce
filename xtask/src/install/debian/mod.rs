//! Debian packages of a chosen release, fetched and verified by apt and unpacked into a folder.
//! apt works on private state here, so this needs no root and leaves the system as it is.

mod archive;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail};

use super::folder;
use crate::paths;
use crate::process::Run;

/// Where Debian keeps libraries, below the root or an unpacked folder.
pub(crate) const DEBIAN_LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Unpacks `packages` of `release`, without their dependencies.
pub(super) fn unpack(into: &Path, release: &str, packages: &[&str]) -> Result<()> {
    archive::download_and_unpack(private_apt(&package_lists(release)?), packages, into)
}

/// `package` of `release` and all that it depends on, directly or not.
pub(super) fn with_dependencies(release: &str, package: &str) -> Result<Vec<String>> {
    let plan = private_apt(&package_lists(release)?)
        .args(["install", "--simulate", "--no-install-recommends", package])
        .read()?;
    let name = |line: &str| Some(line.strip_prefix("Inst ")?.split(' ').next()?.to_owned());
    Ok(plan.lines().filter_map(name).collect())
}

/// The version of `package` that was unpacked into `folder`.
pub(crate) fn version(folder: &Path, package: &str) -> Result<String> {
    let versions = fs::read_to_string(folder.join(archive::VERSIONS))?;
    versions
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .find(|(name, _)| name.split(':').next() == Some(package))
        .map(|(_, version)| version.to_owned())
        .with_context(|| format!("{} does not hold {package}", folder.display()))
}

/// The folder of apt's state, with the package lists of `release`.
fn package_lists(release: &str) -> Result<PathBuf> {
    let mirrors = archive::mirrors()?;
    // Mirrors drop superseded packages, so the lists are fetched anew on another day.
    let day = UNIX_EPOCH.elapsed()?.as_secs() / (24 * 60 * 60);
    let recipe = format!(
        "the package lists of {release} from {} (day {day})",
        mirrors.join(" or ")
    );
    let name = format!("lists-{release}");
    folder::ensure(&paths::tools(), &name, &recipe, |state| {
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::create_dir(state.join("empty"))?;
        fs::write(state.join("status"), "")?;
        fs::write(state.join("apt.conf"), include_str!("apt.conf"))?;
        let keyring = archive::keyring()?;
        // Other vendors call their suites `stable` or `bookworm` too. Only the signature tells
        // which source is Debian's, so each is tried in turn.
        for mirror in &mirrors {
            let options = format!("arch=amd64 target=Packages signed-by={}", keyring.display());
            let source = format!("deb [{options}] {mirror} {release} main\n");
            fs::write(state.join("sources.list"), source)?;
            match private_apt(state).args(["update", "--error-on=any"]).run() {
                Ok(()) => return Ok(()),
                Err(error) => eprintln!("xtask: no {release} from {mirror}: {error:#}"),
            }
        }
        bail!(
            "found no mirror with Debian's signed lists for {release}; apt says why above. If it \
             lacks a key, install the newest debian-archive-keyring. If the lists are expired or \
             missing, {}",
            archive::HOW_TO_NAME_A_MIRROR
        )
    })
}

/// An apt with the machine's proxies and credentials, but with its own sources, no pins and nothing
/// installed. If it saw a newer installed version of a package, it would try to download that one.
fn private_apt(state: &Path) -> Command {
    let mut command = Command::new("apt-get");
    command.arg("--config-file").arg(state.join("apt.conf"));
    for (option, name) in [
        ("Dir::State::Lists", "lists"),
        ("Dir::State::status", "status"),
        ("Dir::State::extended_states", "extended_states"),
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "empty"),
        ("Dir::Etc::Preferences", "preferences"),
        ("Dir::Etc::PreferencesParts", "empty"),
    ] {
        command.arg(format!("-o{option}={}", state.join(name).display()));
    }
    command
}
