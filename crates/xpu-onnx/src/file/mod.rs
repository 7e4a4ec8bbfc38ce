//! Reads an ONNX file into a [`Program`], checking its structure and the limits.

mod body;
mod builder;
mod control;
mod graphs;
mod iterated;
mod loops;
mod order;
mod proto;
mod tensors;

use std::path::Path;

use prost::bytes::Bytes;

use self::proto::ModelProto;
use self::tensors::{ModelFile, Tensors};
use crate::error::{Result, ensure};
use crate::host_tensor::HostTensor;
use crate::program::Program;
use crate::weight::OpenFile;

/// Protobuf's own limit. Larger models keep their weights in external files.
const MAX_FILE: u64 = 2 << 30;

pub(crate) struct Contents {
    pub program: Program,
    pub metadata: Vec<(String, String)>,
}

pub(crate) fn read_path(path: &Path) -> Result<Contents> {
    let file = OpenFile::open(path)?;
    let read = || {
        check_size(file.len)?;
        let mut bytes = vec![0; file.len as usize];
        file.read(0, &mut bytes)?;
        let start = bytes.as_ptr().addr();
        let mut tensors = Tensors::default();
        tensors.model = Some(ModelFile {
            path: path.into(),
            file: file.clone(),
            addresses: start..start + bytes.len(),
        });
        read(&bytes.into(), tensors)
    };
    read().map_err(|error| error.within(format!("cannot load {}", path.display())))
}

pub(crate) fn read_bytes(bytes: &Bytes) -> Result<Contents> {
    check_size(bytes.len() as u64)
        .and_then(|()| read(bytes, Tensors::default()))
        .map_err(|error| error.within("cannot load the model"))
}

fn check_size(len: u64) -> Result<()> {
    ensure!(
        len <= MAX_FILE,
        TooLarge,
        "it has {len} bytes, but ONNX allows 2 GiB, with further weights as external data"
    );
    Ok(())
}

fn read(bytes: &Bytes, tensors: Tensors) -> Result<Contents> {
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer, not the model; run `git lfs pull`"
    );
    let model: ModelProto = proto::decode(bytes)?;
    let program = graphs::program(&model, tensors)?;
    let entries = model.metadata_props.into_iter();
    let metadata = entries.map(|entry| (entry.key, entry.value)).collect();
    Ok(Contents { program, metadata })
}

impl HostTensor {
    /// Decodes a `TensorProto`, such as the `.pb` files of ONNX's tests, and gives its name too.
    ///
    /// # Errors
    ///
    /// It is damaged, has external data, or is of a type that is not supported.
    pub fn from_onnx(message: Vec<u8>) -> Result<(String, Self)> {
        let (name, weight) = Tensors::default().read(&message.into())?;
        let weight = weight?;
        let tensor = Self::from_bytes(weight.bytes()?, weight.dtype, &weight.shape)?;
        Ok((name, tensor))
    }
}
