//! A model's constant tensors. The large ones stay in their file until a device needs them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use prost::bytes::Bytes;
use xpu_codegen::{DataType, DeviceTensor, Stream};

use crate::elements;
use crate::error::{Error, Result, ensure, error};

/// The most bytes of a weight that the host holds while it uploads.
const PIECE: usize = 4 << 20;

/// A file that stays open, so that renaming or deleting it does no harm.
#[derive(Debug)]
pub(crate) struct OpenFile {
    path: PathBuf,
    file: Mutex<File>,
    pub len: u64,
    modified: Option<SystemTime>,
}

impl OpenFile {
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        let failed = |cause| error!(Io, "cannot read {}: {cause}", path.display());
        // Opening a pipe would wait for a writer.
        let is_file = path.metadata().map_err(failed)?.is_file();
        ensure!(is_file, Io, "{} is not a file", path.display());
        let file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        Ok(Arc::new(Self {
            path: path.into(),
            file: Mutex::new(file),
            len: metadata.len(),
            modified: metadata.modified().ok(),
        }))
    }

    pub(crate) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let mut read = || {
            let now = file.metadata()?;
            if (now.len(), now.modified().ok()) != (self.len, self.modified) {
                return Err(io::Error::other("it has changed since it was loaded"));
            }
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(bytes)
        };
        read().map_err(|cause| error!(Io, "cannot read {}: {cause}", self.path.display()))
    }
}

#[derive(Debug)]
pub(crate) enum Source {
    Memory(Bytes),
    File(Arc<OpenFile>, u64),
}

/// An initializer, or a tensor in an attribute. Its source has all the bytes of its shape.
#[derive(Debug)]
pub(crate) struct Weight {
    pub dtype: DataType,
    pub shape: Vec<usize>,
    pub source: Source,
}

impl Weight {
    /// From numbers as [`elements::decode`] gives them.
    pub(crate) fn of(dtype: DataType, shape: &[usize], numbers: &[i64]) -> Arc<Self> {
        Arc::new(Self {
            dtype,
            shape: shape.into(),
            source: Source::Memory(elements::encode(dtype, numbers).into()),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn size_in_bytes(&self) -> usize {
        self.len() * self.dtype.size_in_bytes()
    }

    fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        match &self.source {
            Source::Memory(all) => bytes.copy_from_slice(&all[start..start + bytes.len()]),
            Source::File(file, offset) => file.read(offset + start as u64, bytes)?,
        }
        Ok(())
    }

    pub(crate) fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size_in_bytes()];
        self.read(0, &mut bytes).map(|()| bytes)
    }

    pub(crate) fn numbers(&self) -> Result<Vec<i64>> {
        Ok(elements::decode(self.dtype, &self.bytes()?))
    }

    pub(crate) fn upload(&self, stream: &Stream) -> Result<DeviceTensor> {
        let total = self.size_in_bytes();
        // No caller sees a weight, so it is of the kind that adds least to a launch.
        let mut bytes = stream.zeros_in::<u8>(stream.device().quickest_memory_kind(), total)?;
        let mut room = vec![0; total.min(PIECE)];
        for start in (0..total).step_by(PIECE) {
            let piece = &mut room[..PIECE.min(total - start)];
            self.read(start, piece)?;
            // Each queued piece holds staging memory, so a slow bus would let them all pile up.
            stream.synchronize()?;
            stream.write(piece, &mut bytes.slice_mut(start..start + piece.len())?)?;
        }
        Ok(DeviceTensor::from_bytes(bytes, self.dtype, &self.shape)?)
    }
}

/// A tensor that may be of a type that this crate lacks. That stops compiling, but not loading.
pub(crate) type Constant = std::result::Result<Arc<Weight>, Error>;
