//! The header of a GGUF file: its metadata, and where its tensors lie.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use model_files::damaged;
use serde_json::{Map, Value};

use super::blocks::BlockType;
use super::settings::Settings;
use super::stored::{Encoding, Stored};
use xpu_codegen::DataType;

/// Where tensors start, unless the metadata says otherwise.
const ALIGNMENT: usize = 32;

/// The settings, items of lists and tensors in a header. The largest vocabularies need a quarter.
const MOST_ITEMS: u64 = 1 << 22;

/// How deep lists may nest.
const DEEPEST: usize = 8;

/// The metadata, and the tensors under their names in the file.
pub(super) fn read(path: &Path) -> Result<(Settings, Vec<(String, Stored)>)> {
    let cannot_read = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(cannot_read)?;
    let total = file.metadata().with_context(cannot_read)?.len();
    let mut reader = Reader {
        file: BufReader::new(file),
        items_left: MOST_ITEMS,
    };
    let magic = reader.bytes().map_err(|error| damaged(path, error))?;
    ensure!(
        magic == *b"GGUF",
        "{} is not a GGUF file; for safetensors, name the model's folder",
        path.display()
    );
    let version = reader.u32().map_err(|error| damaged(path, error))?;
    ensure!(
        matches!(version, 2 | 3),
        "{} has version {version} of GGUF; only 2 and 3, in little-endian, are supported",
        path.display()
    );
    let (metadata, mut entries) = reader.header().map_err(|error| damaged(path, error))?;
    let metadata = Settings::new(path, metadata);
    let alignment = metadata.optional_size("general.alignment")?;
    let alignment = alignment.unwrap_or(ALIGNMENT) as u64;
    // The specification asks for the first, and llama.cpp for the second.
    if !alignment.is_multiple_of(8) && !alignment.is_power_of_two() {
        return Err(damaged(path, format!("its alignment is {alignment}")));
    }
    let start = reader.file.stream_position()?.next_multiple_of(alignment);

    // Only padding lies between tensors, as llama.cpp requires too. So a damaged offset, type or
    // shape shows as a gap or an overlap.
    entries.sort_by_key(|entry| entry.offset);
    let (mut tensors, mut offset) = (Vec::new(), 0);
    for entry in entries {
        let stored = Stored {
            label: format!("{} in {}", entry.name, path.display()),
            encoding: encoding(entry.kind).map_err(|kind| {
                anyhow::anyhow!(
                    "{} in {} has {kind}, which is not supported; this program runs {SUPPORTED}",
                    entry.name,
                    path.display()
                )
            })?,
            shape: entry.shape,
            path: path.to_owned(),
            start: start.saturating_add(entry.offset),
            interleaved_head: None,
        };
        let end = stored.end().map_err(|error| damaged(path, error))?;
        if end > total {
            let cause = format!("it has {total} bytes, and {} ends at {end}", entry.name);
            return Err(damaged(path, cause));
        }
        if entry.offset != offset {
            let (name, own) = (entry.name, entry.offset);
            let cause =
                format!("{name} has the offset {own}, but what is before it ends at {offset}");
            return Err(damaged(path, cause));
        }
        offset = (end - start).next_multiple_of(alignment);
        tensors.push((entry.name, stored));
    }
    Ok((metadata, tensors))
}

const SUPPORTED: &str = "F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K";

/// The type that a file means by `number`, or else what to call it.
fn encoding(number: u32) -> Result<Encoding, String> {
    Ok(match number {
        0 => Encoding::Float(DataType::F32),
        1 => Encoding::Float(DataType::F16),
        30 => Encoding::Float(DataType::Bf16),
        2 => Encoding::Blocks(BlockType::Q4_0),
        3 => Encoding::Blocks(BlockType::Q4_1),
        6 => Encoding::Blocks(BlockType::Q5_0),
        7 => Encoding::Blocks(BlockType::Q5_1),
        8 => Encoding::Blocks(BlockType::Q8_0),
        12 => Encoding::Blocks(BlockType::Q4_K),
        13 => Encoding::Blocks(BlockType::Q5_K),
        14 => Encoding::Blocks(BlockType::Q6_K),
        10 => return Err("the type Q2_K".into()),
        11 => return Err("the type Q3_K".into()),
        16..=23 | 29 => return Err(format!("an IQ type (number {number})")),
        _ => return Err(format!("the type number {number}")),
    })
}

/// JSON would make NaN and the infinities null, and so absent. As text, they are an error to read.
fn float(number: f64) -> Value {
    match number.is_finite() {
        true => number.into(),
        false => number.to_string().into(),
    }
}

/// A tensor as the header lists it.
struct Entry {
    name: String,
    shape: Vec<usize>,
    kind: u32,
    offset: u64,
}

struct Reader {
    file: BufReader<File>,
    items_left: u64,
}

impl Reader {
    fn header(&mut self) -> Result<(Map<String, Value>, Vec<Entry>)> {
        let (tensors, settings) = (self.count()?, self.count()?);
        let mut metadata = Map::new();
        for _ in 0..settings {
            let (name, kind) = (self.string()?, self.u32()?);
            let value = self.value(kind, 0)?;
            // A setting that is only repeated does no harm.
            let agrees = metadata.get(&name).is_none_or(|earlier| *earlier == value);
            ensure!(agrees, "it has two values for {name}");
            metadata.insert(name, value);
        }
        let entries: Result<_> = (0..tensors).map(|_| self.entry()).collect();
        Ok((metadata, entries?))
    }

    fn entry(&mut self) -> Result<Entry> {
        let (name, rank) = (self.string()?, self.u32()?);
        ensure!(rank <= 4, "{name} has {rank} axes");
        let sizes = (0..rank).map(|_| Ok(usize::try_from(self.u64()?)?));
        let mut shape = sizes.collect::<Result<Vec<_>>>()?;
        // The file lists the innermost axis first.
        shape.reverse();
        Ok(Entry {
            name,
            shape,
            kind: self.u32()?,
            offset: self.u64()?,
        })
    }

    /// `depth` counts the lists around it.
    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        const ARRAY: u32 = 9;
        if kind != ARRAY {
            return self.scalar(kind);
        }
        ensure!(depth < DEEPEST, "its lists nest over {DEEPEST} deep");
        let (kind, count) = (self.u32()?, self.count()?);
        (0..count).map(|_| self.value(kind, depth + 1)).collect()
    }

    fn scalar(&mut self, kind: u32) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => float(f32::from_le_bytes(self.bytes()?).into()),
            7 => (self.bytes()? != [0]).into(),
            8 => self.string()?.into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => float(f64::from_le_bytes(self.bytes()?)),
            _ => bail!("its metadata has a value of type {kind}"),
        })
    }

    fn string(&mut self) -> Result<String> {
        /// Room for a whole `tokenizer.json`, which some files carry.
        const LONGEST: u64 = 100_000_000;
        let (length, mut bytes) = (self.u64()?, Vec::new());
        ensure!(length <= LONGEST, "a string claims {length} bytes");
        self.file.by_ref().take(length).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 == length, "it ends in its header");
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Any bytes make a number, so a damaged count would turn all the weights into a list in memory.
    fn count(&mut self) -> Result<u64> {
        let count = self.u64()?;
        ensure!(
            count <= self.items_left,
            "a list claims {count} items, and a header may have {MOST_ITEMS} in all"
        );
        self.items_left -= count;
        Ok(count)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        let result = self.file.read_exact(&mut bytes);
        result.context("it ends in its header").map(|()| bytes)
    }
}
