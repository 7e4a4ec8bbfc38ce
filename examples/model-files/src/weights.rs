//! Reads a model's files, with errors that name them.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use bytemuck::Pod;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

/// The longest header that the safetensors format allows.
const MAX_HEADER: u64 = 100_000_000;

/// The bytes of a file.
///
/// # Errors
/// If it cannot be read.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The error for a file that does not parse.
pub fn damaged(path: &Path, cause: impl fmt::Display) -> anyhow::Error {
    anyhow!(
        "{} is cut off or damaged ({cause}); delete it and download it again",
        path.display()
    )
}

/// The tensors of a `model.safetensors`. Only its header is in memory.
pub struct Weights {
    path: PathBuf,
    metadata: Metadata,
    file: Arc<Mutex<File>>,
    /// Where the tensors begin in `file`.
    start: u64,
}

impl Weights {
    /// Opens the file in `folder`, and checks its header.
    ///
    /// # Errors
    /// If it is missing, cut off or damaged.
    pub fn load(folder: &Path) -> Result<Self> {
        Self::open(&folder.join("model.safetensors"))
    }

    /// Opens a file of any name, such as a shard.
    ///
    /// # Errors
    /// As [`load`](Self::load).
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (metadata, start) = read_header(&file).map_err(|error| damaged(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            metadata,
            file: Arc::new(Mutex::new(file)),
            start,
        })
    }

    /// The file that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names of its tensors, in no order.
    pub fn names(&self) -> Vec<String> {
        self.metadata.tensors().into_keys().collect()
    }

    /// Finds a tensor, without reading it.
    ///
    /// # Errors
    /// If there is none of that name.
    pub fn tensor(&self, name: &str) -> Result<StoredTensor> {
        let info = self.metadata.info(name);
        let info = info.with_context(|| format!("{} has no {name}", self.path.display()))?;
        Ok(StoredTensor {
            dtype: info.dtype,
            shape: info.shape.clone(),
            label: format!("{name} in {}", self.path.display()),
            file: self.file.clone(),
            start: self.start + info.data_offsets.0 as u64,
        })
    }
}

/// The header, and where it ends. The `safetensors` crate checks one only with the whole file in
/// memory, so this checks that the tensors fill the rest of the file, one after another.
fn read_header(mut file: &File) -> Result<(Metadata, u64)> {
    let mut length = [0; size_of::<u64>()];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_HEADER, "its header claims {length} bytes");
    let metadata: Metadata = serde_json::from_reader(io::BufReader::new(file.take(length)))?;
    let mut tensors: Vec<(String, &TensorInfo)> = metadata.tensors().into_iter().collect();
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    let mut end = 0;
    for (name, info) in tensors {
        let bytes = (info.shape.iter()).try_fold(info.dtype.size(), |n, &size| n.checked_mul(size));
        let (from, to) = info.data_offsets;
        ensure!(
            from == end && bytes.and_then(|bytes| from.checked_add(bytes)) == Some(to),
            "{name} has the wrong offsets"
        );
        end = to;
    }
    let (start, total) = (size_of::<u64>() as u64 + length, file.metadata()?.len());
    let expected = start.saturating_add(end as u64);
    ensure!(total == expected, "it has {total} bytes, not {expected}");
    Ok((metadata, start))
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

/// A tensor that is still in its file, which it keeps open.
#[derive(Debug)]
pub struct StoredTensor {
    /// The type of its elements.
    pub dtype: Dtype,
    /// The sizes of its axes.
    pub shape: Vec<usize>,
    label: String,
    file: Arc<Mutex<File>>,
    start: u64,
}

impl StoredTensor {
    /// Where it begins in its file.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Fills `elements`, which are of its type, with those from row-major position `start` on.
    ///
    /// # Errors
    /// If the file can no longer be read.
    pub fn read<T: Pod>(&self, start: usize, elements: &mut [T]) -> io::Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = self.start + (start * size_of::<T>()) as u64;
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.read_exact(bytemuck::cast_slice_mut(elements)))
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.label)))
    }
}
