//! Writes GGUF files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;
use xpu_tests::Result;

pub(crate) struct Tensor {
    /// Row-major, which is the reverse of the file's order.
    pub(crate) shape: Vec<usize>,
    /// GGUF's number for its type.
    pub(crate) kind: u32,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Gguf {
    pub(crate) metadata: BTreeMap<String, Value>,
    pub(crate) tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    pub(crate) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.metadata.insert(name.into(), value.into());
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let (mut header, mut data) = (b"GGUF\x03\0\0\0".to_vec(), Vec::new());
        header.extend(
            [self.tensors.len(), self.metadata.len()]
                .map(count)
                .concat(),
        );
        for (name, value) in &self.metadata {
            let (kind, bytes) = encode(value);
            header.extend([string(name), kind.to_le_bytes().into(), bytes].concat());
        }
        for (name, tensor) in &self.tensors {
            header.extend(string(name));
            header.extend((tensor.shape.len() as u32).to_le_bytes());
            header.extend(tensor.shape.iter().rev().flat_map(|&size| count(size)));
            header.extend(tensor.kind.to_le_bytes());
            header.extend(count(data.len()));
            data.extend(&tensor.bytes);
            data.resize(data.len().next_multiple_of(32), 0);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        Ok(fs::write(path, [header, data].concat())?)
    }
}

/// The number of a value's type, and its bytes. Whole numbers are signed only in a list.
fn encode(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, string(text)),
        Value::Array(items) => {
            let kind = Some(encode(&items[0]).0).filter(|&kind| kind != 4);
            let mut bytes = [&kind.unwrap_or(5).to_le_bytes()[..], &count(items.len())].concat();
            bytes.extend(items.iter().flat_map(|item| encode(item).1));
            (9, bytes)
        }
        _ => match value.as_u64() {
            Some(whole) => (4, (whole as u32).to_le_bytes().into()),
            None => (6, (value.as_f64().unwrap() as f32).to_le_bytes().into()),
        },
    }
}

fn string(text: &str) -> Vec<u8> {
    [&count(text.len()), text.as_bytes()].concat()
}

fn count(count: usize) -> [u8; 8] {
    (count as u64).to_le_bytes()
}
