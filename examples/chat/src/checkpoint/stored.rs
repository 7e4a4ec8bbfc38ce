//! A tensor in a file, and its way to a device, a piece at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, pod_collect_to_vec};
use xpu_codegen::half::slice::HalfFloatSliceExt;
use xpu_codegen::{Buffer, DataType, Stream, bf16, f16};

use super::blocks::BlockType;
use crate::weights::{Format, Weight, float_bytes, lasting_zeros};

/// About how many weights are on the host at once.
const PIECE: usize = 1 << 20;

/// A model's tensors, under their names in `transformers`.
pub(super) type Tensors = BTreeMap<String, Stored>;

/// How a file spells a tensor's elements.
#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    Float(DataType),
    Blocks(BlockType),
}

/// A tensor that is still in its file.
#[derive(Debug)]
pub(super) struct Stored {
    /// Its name and its file's, for errors.
    pub(super) label: String,
    pub(super) encoding: Encoding,
    pub(super) shape: Vec<usize>,
    pub(super) path: PathBuf,
    pub(super) start: u64,
    /// The rows of a head, if the file alternates between its two halves: 0, h, 1, h + 1, ...
    pub(super) interleaved_head: Option<usize>,
}

impl Stored {
    pub(super) fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// Where it ends in its file.
    pub(super) fn end(&self) -> Result<u64> {
        let (weights, bytes) = self.block();
        let is_whole = (self.shape.last()).is_some_and(|row| row.is_multiple_of(weights));
        let end = || {
            let count = (self.shape.iter()).try_fold(1usize, |n, &size| n.checked_mul(size))?;
            (self.start).checked_add((count / weights).checked_mul(bytes)? as u64)
        };
        let end = end().filter(|_| is_whole);
        end.with_context(|| format!("{} cannot have shape {:?}", self.label, self.shape))
    }

    pub(super) fn check_shape(&self, shape: &[usize]) -> Result<()> {
        ensure!(
            self.shape == shape,
            "{} has shape {:?}, but the model's settings call for {shape:?}",
            self.label,
            self.shape
        );
        ensure!(!shape.contains(&0), "{} is empty", self.label);
        ensure!(
            shape.len() == 2 || matches!(self.encoding, Encoding::Float(_)),
            "{} is quantised, which is supported only for matrices",
            self.label
        );
        Ok(())
    }

    /// Its form on a device that computes in `dtype`.
    pub(super) fn format(&self, dtype: DataType) -> Format {
        match self.encoding {
            Encoding::Float(_) => Format::Float(dtype),
            Encoding::Blocks(blocks) => Format::Quantized(blocks.codes(), blocks.group()),
        }
    }

    /// All the elements of a small tensor of floats.
    pub(super) fn floats(&self) -> Result<Vec<f32>> {
        let mut floats = Vec::new();
        self.for_each_piece(|bytes, _| {
            if let Encoding::Float(stored) = self.encoding {
                floats.extend(widen(bytes, stored));
            }
            Ok(())
        })?;
        Ok(floats)
    }

    /// Copies it to a device, and tells `progress` of the bytes that each piece takes there.
    pub(super) fn upload(
        &self,
        stream: &Stream,
        dtype: DataType,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Weight> {
        let format = self.format(dtype);
        let zeros = format
            .parts(&self.shape)
            .into_iter()
            .map(|n| lasting_zeros(stream, n));
        let mut parts: Vec<Buffer<u8>> = zeros.collect::<Result<_, _>>()?;
        self.for_each_piece(|bytes, first_row| {
            let mut write = |pieces: &[&[u8]]| -> Result<()> {
                for (part, piece) in parts.iter_mut().zip(pieces) {
                    let start = part.len() / self.rows() * first_row;
                    stream.write(piece, &mut part.slice_mut(start..start + piece.len())?)?;
                    progress(piece.len());
                }
                Ok(())
            };
            match self.encoding {
                Encoding::Float(stored) if stored == dtype => write(&[bytes]),
                Encoding::Float(stored) => write(&[&float_bytes(&widen(bytes, stored), dtype)]),
                Encoding::Blocks(blocks) => {
                    let rows = blocks.repack(bytes);
                    ensure!(
                        rows.scales.iter().all(|scale| scale.is_finite()),
                        "{} has a scale that is NaN or beyond f16, so the file is probably damaged",
                        self.label
                    );
                    let (scales, zero_points) = (&rows.scales, &rows.zero_points);
                    write(&[&rows.codes, cast_slice(scales), cast_slice(zero_points)])
                }
            }
        })?;
        Weight::new(format, &self.shape, parts)
    }

    /// Gives `take` the bytes of some whole rows, in the model's order, and the first one's number.
    fn for_each_piece(&self, mut take: impl FnMut(&[u8], usize) -> Result<()>) -> Result<()> {
        let cannot_read = || format!("cannot read {}", self.label);
        let mut file = File::open(&self.path).with_context(cannot_read)?;
        file.seek(SeekFrom::Start(self.start))?;
        let (columns, (weights, bytes)) = (self.shape[1..].iter().product::<usize>(), self.block());
        let row_bytes = columns / weights * bytes;
        let head = self.interleaved_head.unwrap_or(1);
        let step = PIECE.div_ceil(columns).next_multiple_of(head);
        let mut piece = Vec::new();
        for first_row in (0..self.rows()).step_by(step) {
            piece.resize(step.min(self.rows() - first_row) * row_bytes, 0);
            file.read_exact(&mut piece).with_context(cannot_read)?;
            if head > 1 {
                piece = even_rows_first(&piece, row_bytes, head);
            }
            take(&piece, first_row)?;
        }
        Ok(())
    }

    /// How many weights are stored together, and in how many bytes.
    fn block(&self) -> (usize, usize) {
        match self.encoding {
            Encoding::Float(dtype) => (1, dtype.size_in_bytes()),
            Encoding::Blocks(blocks) => blocks.block(),
        }
    }
}

/// Puts each head's even rows before its odd ones.
fn even_rows_first(bytes: &[u8], row_bytes: usize, head_rows: usize) -> Vec<u8> {
    let mut rows = Vec::new();
    for head in bytes.chunks(head_rows * row_bytes) {
        rows.extend(head.chunks(row_bytes).step_by(2));
        rows.extend(head.chunks(row_bytes).skip(1).step_by(2));
    }
    rows.concat()
}

fn widen(bytes: &[u8], stored: DataType) -> Vec<f32> {
    match stored {
        DataType::F16 => pod_collect_to_vec::<u8, f16>(bytes).to_f32_vec(),
        DataType::Bf16 => pod_collect_to_vec::<u8, bf16>(bytes).to_f32_vec(),
        _ => pod_collect_to_vec(bytes),
    }
}
