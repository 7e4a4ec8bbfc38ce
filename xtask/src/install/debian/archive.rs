//! How this machine reaches Debian's archive: a mirror, and the keys that verify it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::install::folder;
use crate::paths;
use crate::process::Run;

pub(super) const HOW_TO_NAME_A_MIRROR: &str = "set XPU_DEBIAN_MIRROR to an address from Debian's \
    list of mirrors: the URL of the folder that holds `dists` and `pool`";

/// The file that has each unpacked package, a tab and its version, on a line.
pub(super) const VERSIONS: &str = "versions";

const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

/// What a Debian system's own sources may call its release.
const DEBIAN_SUITES: [&str; 9] = [
    "bookworm",
    "trixie",
    "forky",
    "sid",
    "oldoldstable",
    "oldstable",
    "stable",
    "testing",
    "unstable",
];

/// The mirror that the user names, or else each of apt's sources that may be Debian's.
pub(super) fn mirrors() -> Result<Vec<String>> {
    if let Ok(mirror) = env::var("XPU_DEBIAN_MIRROR")
        && !mirror.is_empty()
    {
        return Ok(vec![mirror]);
    }
    let sources = Command::new("apt-get")
        .args(["indextargets", "--no-release-info"])
        .args(["--format", "$(REPO_URI) $(RELEASE)"])
        .args(["Identifier: Packages", "Component: main"])
        .read()
        .context("this needs a system with apt, such as Debian or Ubuntu")?;
    mirrors_among(&sources)
}

/// `sources` has a URL and a suite on each line, once for each architecture.
fn mirrors_among(sources: &str) -> Result<Vec<String>> {
    let mut mirrors = Vec::new();
    for (url, suite) in sources.lines().filter_map(|line| line.split_once(' ')) {
        if DEBIAN_SUITES.contains(&suite) && !mirrors.iter().any(|known| known == url) {
            mirrors.push(url.to_owned());
        }
    }
    ensure!(
        !mirrors.is_empty(),
        "this is made of Debian's packages, and apt's sources name no Debian mirror; \
         {HOW_TO_NAME_A_MIRROR}"
    );
    Ok(mirrors)
}

/// Debian's public keys. Ubuntu does not install them, but has them in its own signed archive.
pub(super) fn keyring() -> Result<PathBuf> {
    let installed = Path::new("/").join(KEYRING);
    if installed.exists() {
        return Ok(installed);
    }
    let package = "debian-archive-keyring";
    let recipe = format!("{package} from this system's archive");
    let folder = folder::ensure(&paths::tools(), package, &recipe, |folder| {
        download_and_unpack(Command::new("apt-get"), &[package], folder).context(
            "run `apt-get update` as root, or install that package (Ubuntu has it in `universe`)",
        )
    })?;
    Ok(folder.join(KEYRING))
}

/// `apt` checks each file against the hash in its signed lists. The versions go to [`VERSIONS`].
pub(super) fn download_and_unpack(mut apt: Command, packages: &[&str], into: &Path) -> Result<()> {
    let downloads = into.join("downloads");
    fs::create_dir(&downloads)?;
    apt.arg("download")
        .args(packages)
        .current_dir(&downloads)
        .run()?;
    let mut versions = String::new();
    for entry in fs::read_dir(&downloads)? {
        let file = entry?.path();
        versions += &Command::new("dpkg-deb").arg("--show").arg(&file).read()?;
        Command::new("dpkg-deb")
            .arg("--extract")
            .args([&file, into])
            .run()?;
    }
    fs::write(into.join(VERSIONS), versions)?;
    Ok(fs::remove_dir_all(downloads)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_source_that_may_be_debians_is_tried_once() {
        let sources = "file:/security/ trixie-security\nfile:/browser/ stable\n\
                       file:/debian/ trixie\nfile:/debian/ trixie\nfile:/debian/ trixie-updates\n";
        assert_eq!(
            mirrors_among(sources).unwrap(),
            ["file:/browser/", "file:/debian/"]
        );
    }

    #[test]
    fn a_system_without_a_debian_mirror_is_told_the_setting() {
        let error = mirrors_among("file:/ubuntu/ noble\nfile:/ubuntu/ noble-updates\n");
        assert!(error.unwrap_err().to_string().contains("XPU_DEBIAN_MIRROR"));
    }
}
