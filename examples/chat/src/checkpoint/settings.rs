//! Named settings from a file, with errors that name both.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Wide enough for any model, and narrow enough that products of three sizes fit a `usize`.
const SIZES: RangeInclusive<usize> = 1..=1 << 20;

/// A JSON object, or the metadata of a GGUF file. An entry that is null counts as absent.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    path: PathBuf,
    entries: Map<String, Value>,
}

impl Settings {
    pub(crate) fn new(path: &Path, entries: Map<String, Value>) -> Self {
        let path = path.to_owned();
        Self { path, entries }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        match serde_json::from_str(&read_text(path)?) {
            Ok(entries) => Ok(Self::new(path, entries)),
            Err(error) if error.is_eof() => Err(model_files::damaged(path, error)),
            // Someone may have edited it, and would not want to download it again.
            Err(error) => bail!("{} is not a valid JSON object: {error}", path.display()),
        }
    }

    /// A file that does not exist has no settings.
    #[cfg(feature = "text")]
    pub(crate) fn read_if_present(path: &Path) -> Result<Self> {
        if path.exists() {
            Self::read(path)
        } else {
            Ok(Self::new(path, Map::new()))
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn optional<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let value = self.entries.get(name).unwrap_or(&Value::Null);
        Option::deserialize(value).with_context(|| format!("{name} in {}", self.path.display()))
    }

    pub(crate) fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| self.lacks(name))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    /// Whether the entry is there, even as null.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub(crate) fn optional_size(&self, name: &str) -> Result<Option<usize>> {
        let size = self.optional(name)?;
        ensure!(
            size.is_none_or(|size| SIZES.contains(&size)),
            "{name} in {} is not from {} to {}",
            self.path.display(),
            SIZES.start(),
            SIZES.end()
        );
        Ok(size)
    }

    pub(crate) fn size(&self, name: &str) -> Result<usize> {
        self.optional_size(name)?.ok_or_else(|| self.lacks(name))
    }

    /// The object of this name.
    pub(crate) fn inner(&self, name: &str) -> Result<Option<Self>> {
        let entries = self.optional(name)?;
        Ok(entries.map(|entries| Self::new(&self.path, entries)))
    }

    /// The error for an entry whose value this program cannot honour.
    pub(crate) fn unsupported(&self, name: &str, supported: &str) -> anyhow::Error {
        anyhow!(
            "{name} in {} is {}, which is not supported; this program runs {supported}",
            self.path.display(),
            self.entries.get(name).unwrap_or(&Value::Null)
        )
    }

    fn lacks(&self, name: &str) -> anyhow::Error {
        anyhow!("{} has no {name}", self.path.display())
    }
}

/// A UTF-8 file, without the byte order mark that some editors put first.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(model_files::read(path)?);
    let text = text.with_context(|| format!("{} is not UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
