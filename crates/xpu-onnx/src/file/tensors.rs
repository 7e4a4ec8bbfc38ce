//! Finds a tensor's bytes: in its message, or in an external file.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use prost::bytes::Bytes;
use xpu_codegen::DataType;

use super::proto::{self, TensorProto};
use crate::elements;
use crate::error::{Result, ensure, error, quoted};
use crate::weight::{Constant, OpenFile, Source, Weight};

/// A tensor of this many bytes is left in the model's file, and read again when it is needed.
const LEFT_IN_FILE: usize = 1024;
const EXTERNAL: i32 = 1;

/// The file that a model was read from.
pub(super) struct ModelFile {
    pub path: PathBuf,
    pub file: Arc<OpenFile>,
    /// Where its contents lie in memory while it is parsed.
    pub addresses: Range<usize>,
}

#[derive(Default)]
pub(super) struct Tensors {
    pub model: Option<ModelFile>,
    external: HashMap<PathBuf, Arc<OpenFile>>,
}

impl Tensors {
    /// A `TensorProto`'s name and contents.
    pub(super) fn read(&mut self, message: &Bytes) -> Result<(String, Constant)> {
        let mut tensor: TensorProto = proto::decode(message)?;
        let name = std::mem::take(&mut tensor.name);
        let constant = match elements::data_type(tensor.data_type.into()) {
            Ok(dtype) => {
                Ok(Arc::new((self.weight(dtype, tensor)).map_err(|error| {
                    error.within(format!("tensor {}", quoted(&name)))
                })?))
            }
            Err(unsupported) => Err(unsupported),
        };
        Ok((name, constant))
    }

    fn weight(&mut self, dtype: DataType, tensor: TensorProto) -> Result<Weight> {
        let shape = tensor.dims.iter().map(|&size| usize::try_from(size));
        let shape: Vec<usize> = (shape.collect::<Result<_, _>>())
            .map_err(|_| error!(InvalidModel, "a size of its shape is negative"))?;
        let needed = elements::size_in_bytes(dtype, &shape)?;
        let (source, present) = if tensor.data_location == EXTERNAL {
            self.external_source(&tensor, needed as u64)?
        } else {
            let bytes = embedded_bytes(dtype, tensor);
            let len = bytes.len() as u64;
            (self.embedded_source(bytes), len)
        };
        ensure!(
            present == needed as u64,
            "{dtype}{shape:?} takes {needed} bytes, but its data has {present}"
        );
        Ok(Weight {
            dtype,
            shape,
            source,
        })
    }

    /// No source may keep a file's whole contents in memory.
    fn embedded_source(&self, bytes: Bytes) -> Source {
        let address = bytes.as_ptr().addr();
        match &self.model {
            Some(model) if model.addresses.contains(&address) => match bytes.len() {
                ..LEFT_IN_FILE => Source::Memory(Bytes::copy_from_slice(&bytes)),
                _ => Source::File(model.file.clone(), (address - model.addresses.start) as u64),
            },
            _ => Source::Memory(bytes),
        }
    }

    /// The source, and how many bytes it has for this tensor.
    fn external_source(&mut self, tensor: &TensorProto, needed: u64) -> Result<(Source, u64)> {
        let entry = |key: &str| {
            let found = tensor.external_data.iter().find(|entry| entry.key == key);
            found.map(|entry| entry.value.as_str())
        };
        let number = |key: &str, default: u64| {
            entry(key).map_or(Ok(default), |text| {
                (text.parse())
                    .map_err(|_| error!(InvalidModel, "its {key} {} is no size", quoted(text)))
            })
        };
        let (offset, length) = (number("offset", 0)?, number("length", needed)?);
        let path = self.locate(entry("location").unwrap_or_default())?;
        let file = match self.external.get(&path) {
            Some(file) => file.clone(),
            None => OpenFile::open(&path)?,
        };
        self.external.insert(path, file.clone());
        let present = length.min(file.len.saturating_sub(offset));
        Ok((Source::File(file, offset), present))
    }

    /// The external file's path, which must not leave the model's folder.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let shown = quoted(location);
        let Some(model) = &self.model else {
            return Err(error!(
                InvalidInput,
                "its data is in the external file {shown}, so load the model from its path"
            ));
        };
        let resolve = |path: &Path| {
            (path.canonicalize())
                .map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()))
        };
        let leaves = || {
            error!(
                InvalidModel,
                "its external file {shown} is outside the model's folder"
            )
        };
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(stays) {
            return Err(leaves());
        }
        let folder = model.path.with_file_name(".");
        let path = resolve(&folder.join(location))?;
        // In a Hugging Face cache, the model and its data are both links into one folder of blobs.
        let beside_target = resolve(&model.path)?.with_file_name("");
        let is_inside = path.starts_with(resolve(&folder)?) || path.starts_with(beside_target);
        is_inside.then_some(path).ok_or_else(leaves)
    }
}

fn embedded_bytes(dtype: DataType, mut tensor: TensorProto) -> Bytes {
    let low_bytes = |number: i64| number.to_le_bytes().into_iter().take(dtype.size_in_bytes());
    match (tensor.raw_data, dtype) {
        (Some(bytes), _) if !bytes.is_empty() => bytes,
        (_, DataType::F32) if tensor.float_data.len() == 1 => tensor.float_data.remove(0),
        (_, DataType::F32) => tensor.float_data.concat().into(),
        (_, DataType::I64) => tensor.int64_data.into_iter().flat_map(low_bytes).collect(),
        (_, DataType::U32) => (tensor.uint64_data.into_iter())
            .flat_map(|number| low_bytes(number as i64))
            .collect(),
        _ => (tensor.int32_data.into_iter())
            .flat_map(|number| low_bytes(number.into()))
            .collect(),
    }
}
