//! Native binaries on disk, so that a program is compiled once.
//!
//! An entry is `kernels/v1/<key>.bin`: the magic bytes, the format version (`u32`), the key
//! (`u128`), the XXH3-128 of the binary (`u128`), all little-endian, and then the binary. Whatever
//! goes wrong here costs a rebuild and nothing more.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::error::Result;
use crate::settings;

const MAGIC: &[u8; 4] = b"XPUK";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 40;
const DEFAULT_MIB: u64 = 1024;
/// A temporary file this old was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(3600);

/// The folder for files that only save time: `XPU_CACHE_DIR`, or else `xpu` in the platform's cache
/// folder. It need not exist yet.
pub fn cache_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("XPU_CACHE_DIR").filter(|path| !path.is_empty());
    chosen
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("xpu")))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(u128);

impl Key {
    pub(super) fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = Xxh3::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.digest128())
    }

    fn header(self, binary: &[u8]) -> Vec<u8> {
        [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &self.0.to_le_bytes(),
            &xxh3_128(binary).to_le_bytes(),
        ]
        .concat()
    }
}

#[derive(Clone)]
pub(super) struct DiskCache {
    folder: PathBuf,
    limit: u64,
}

impl DiskCache {
    /// `None` if the cache is switched off, or has no folder.
    pub(super) fn from_environment() -> Result<Option<Self>> {
        let limit = settings::number("XPU_CACHE_SIZE_MB")?
            .unwrap_or(DEFAULT_MIB)
            .saturating_mul(1 << 20);
        Ok(cache_dir()
            .filter(|_| limit > 0)
            .map(|root| Self::new(root, limit)))
    }

    pub(super) fn new(root: PathBuf, limit: u64) -> Self {
        Self {
            folder: root.join("kernels").join(format!("v{VERSION}")),
            limit,
        }
    }

    pub(super) fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{:032x}.bin", key.0))
    }

    pub(super) fn load(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        let entry = fs::read(&path).ok()?;
        let whole = entry
            .split_at_checked(HEADER_BYTES)
            .filter(|(header, binary)| *header == key.header(binary));
        let Some((_, binary)) = whole else {
            tracing::warn!(path = %path.display(), "ignoring a damaged cache entry");
            return None;
        };
        // Eviction goes by this time. A read-only cache works without it.
        let _ = File::options()
            .append(true)
            .open(&path)
            .and_then(|file| file.set_modified(SystemTime::now()));
        Some(binary.to_vec())
    }

    pub(super) fn store(&self, key: Key, binary: &[u8]) {
        if let Err(error) = self.write(key, binary).and_then(|()| self.evict()) {
            tracing::warn!(folder = %self.folder.display(), %error, "could not write to the kernel cache");
        }
    }

    fn write(&self, key: Key, binary: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::Builder::new()
            .suffix(".tmp")
            .tempfile_in(&self.folder)?;
        file.write_all(&key.header(binary))?;
        file.write_all(binary)?;
        file.persist(self.path(key))?;
        Ok(())
    }

    /// Removes the entries that were used longest ago. Other processes may be doing the same.
    fn evict(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            let Ok(about) = file.metadata() else { continue };
            let (path, used) = (file.path(), about.modified()?);
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("bin") => entries.push((used, about.len(), path)),
                Some("tmp") if used.elapsed().is_ok_and(|age| age > ABANDONED) => {
                    _ = fs::remove_file(path)
                }
                _ => {}
            }
        }
        entries.sort_unstable_by(|a, b| b.cmp(a));
        let mut kept = 0;
        for (_, size, path) in entries {
            if kept + size <= self.limit {
                kept += size;
            } else {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}
