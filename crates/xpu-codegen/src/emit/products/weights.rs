//! Loads the weights of one column, and multiplies them by the input.
//!
//! Weights are loaded as vectors of 32-bit *words*, each of which holds 1, 2, 4 or 8. Taking the
//! first weight of every word gives a vector of floats with no movement between lanes, and so does
//! each of the others. The input is arranged to match.

use xpu_onednn::hardware::Processor;

use crate::dtype::DataType;
use crate::emit::access::Addressing;
use crate::emit::builder::IrBuilder;
use crate::emit::elements::in_memory;
use crate::emit::ir::{Inst, InstId, IrOp, Math, Scalar, Type};
use crate::fuse::product_launch::{Matrix, Weights};
use crate::fuse::products::small::VECTOR_BYTES;
use crate::id::BufferId;
use crate::routine::QuantizedType;

#[derive(Clone, Copy)]
pub(super) struct ColumnReader<'a> {
    pub weights: &'a Weights,
    pub column: InstId,
    pub addressing: Addressing,
    pub processor: Processor,
}

/// A vector of words as floats.
pub(super) struct Unpacked {
    /// The weights, or their codes, at each position in a word.
    values: Vec<InstId>,
    scale: Option<InstId>,
    zero_point: Option<InstId>,
}

/// The elements of the input that a vector of words meets.
pub(super) struct Factors {
    /// Those for each position in a word.
    pub values: Vec<InstId>,
    /// Their sum, for the zero points.
    pub sum: InstId,
}

fn load(b: &mut IrBuilder, buffer: BufferId, index: InstId, ty: Type, aligned: bool) -> InstId {
    let (index, aligned) = (b.index_of_load(index), aligned || ty.lanes == 1);
    b.value(
        Inst::Load {
            buffer,
            index,
            aligned,
        },
        ty,
    )
}

impl ColumnReader<'_> {
    /// `lanes` words from this one on, then their scales and zero points, all as they lie in memory.
    pub(super) fn load(&self, b: &mut IrBuilder, word: InstId, lanes: usize) -> Vec<InstId> {
        let mut loaded = vec![self.load_words(b, word, lanes)];
        let Some(quantization) = &self.weights.quantization else {
            return loaded;
        };
        let lanes = (lanes * self.weights.per_word() / quantization.group).max(1);
        for matrix in self.weights.group_matrices() {
            let index = self.group_index(b, matrix, word);
            let ty = Type {
                scalar: in_memory(matrix.dtype),
                lanes,
            };
            loaded.push(load(b, matrix.buffer, index, ty, false));
        }
        loaded
    }

    fn word_index(&self, b: &mut IrBuilder, word: InstId) -> InstId {
        let Matrix {
            dtype,
            offset,
            stride,
            ..
        } = self.weights.elements;
        let index = b.scale_and_add(self.column, stride * dtype.size_in_bytes() / 4, word);
        b.op_int(IrOp::Add, index, offset * dtype.size_in_bytes() / 4)
    }

    fn group_index(&self, b: &mut IrBuilder, matrix: &Matrix, word: InstId) -> InstId {
        let elements = &self.weights.elements;
        let words = elements.length * elements.dtype.size_in_bytes() / 4;
        let group = b.op_int(IrOp::Div, word, words / matrix.length);
        let index = b.scale_and_add(self.column, matrix.stride, group);
        b.op_int(IrOp::Add, index, matrix.offset)
    }

    fn load_words(&self, b: &mut IrBuilder, word: InstId, lanes: usize) -> InstId {
        let Matrix { buffer, dtype, .. } = self.weights.elements;
        let (index, elements_in_word) = (self.word_index(b, word), 4 / dtype.size_in_bytes());
        let words = |lanes| Type {
            scalar: Scalar::U32,
            lanes,
        };
        if self.addressing == Addressing::Fast {
            return load(
                b,
                buffer,
                index,
                words(lanes),
                self.processor == Processor::Gpu,
            );
        }
        // The buffer need not start on a word, so it is read in its own type, a short vector at a time.
        let (index, piece) = (
            b.op_int(IrOp::Mul, index, elements_in_word),
            lanes.min(VECTOR_BYTES / 4),
        );
        let ty = Type {
            scalar: in_memory(dtype),
            lanes: piece * elements_in_word,
        };
        let mut all = Vec::new();
        for first in (0..lanes).step_by(piece) {
            let index = b.op_int(IrOp::Add, index, first * elements_in_word);
            let elements = load(b, buffer, index, ty, false);
            let vector = b.value(Inst::Op(IrOp::Bitcast, [elements][..].into()), words(piece));
            all.extend((0..piece).map(|lane| b.extract(vector, lane)));
        }
        b.compose(&all)
    }
}

impl Unpacked {
    /// `loaded` is what [`ColumnReader::load`] gave.
    pub(super) fn new(b: &mut IrBuilder, weights: &Weights, loaded: &[InstId]) -> Self {
        let (words, lanes) = (loaded[0], b.ty(loaded[0]).lanes);
        let mut of_groups = weights
            .group_matrices()
            .zip(&loaded[1..])
            .map(|(matrix, &raw)| {
                let values = b.decode(raw, matrix.dtype);
                let groups = b.ty(values).lanes;
                if groups == 1 {
                    return values;
                }
                let of_each_word: Vec<InstId> = (0..lanes)
                    .map(|lane| b.extract(values, lane * groups / lanes))
                    .collect();
                b.compose(&of_each_word)
            });
        let (scale, zero_point) = (of_groups.next(), of_groups.next());
        drop(of_groups);
        let values = match &weights.quantization {
            Some(quantization) => offset_codes(b, words, quantization.code_type),
            None => floats(b, words, weights.elements.dtype),
        };
        Self {
            values,
            scale,
            zero_point,
        }
    }

    /// `total`, plus these weights times the input, lane by lane.
    pub(super) fn add_to(
        &self,
        b: &mut IrBuilder,
        total: Option<InstId>,
        input: &Factors,
    ) -> InstId {
        let mut sum = b.op(IrOp::Mul, self.values[0], input.values[0]);
        for (&value, &factor) in self.values.iter().zip(&input.values).skip(1) {
            sum = fma(b, value, factor, sum);
        }
        // `scale * sum((code - zero_point) * x)` is `scale * (sum(code * x) - zero_point * sum(x))`.
        if let Some(zero_point) = self.zero_point {
            let shift = b.op(IrOp::Mul, zero_point, input.sum);
            sum = b.op(IrOp::Sub, sum, shift);
        }
        match (self.scale, total) {
            (Some(scale), Some(total)) => fma(b, sum, scale, total),
            (Some(scale), None) => b.op(IrOp::Mul, sum, scale),
            (None, Some(total)) => b.op(IrOp::Add, sum, total),
            (None, None) => sum,
        }
    }
}

pub(super) fn fma(b: &mut IrBuilder, x: InstId, y: InstId, sum: InstId) -> InstId {
    b.apply(IrOp::Math(Math::fma), &[x, y, sum], Scalar::F32)
}

pub(super) fn floats(b: &mut IrBuilder, words: InstId, dtype: DataType) -> Vec<InstId> {
    match dtype.size_in_bytes() {
        2 => b.split_words(words, dtype).into(),
        _ => vec![b.apply(IrOp::Bitcast, &[words], Scalar::F32)],
    }
}

/// Converts the codes exactly, and with no instruction for converting, which is slow on a GPU. A code
/// that lies `shift` bits up in the mantissa of 2^(23 - shift) makes that float larger by itself.
pub(super) fn offset_codes(
    b: &mut IrBuilder,
    words: InstId,
    code_type: QuantizedType,
) -> Vec<InstId> {
    let (bits, mut values) = (code_type.bits(), Vec::new());
    for half in [words, b.op_int(IrOp::ShiftRight, words, 16)] {
        for shift in (0..16).step_by(bits) {
            // The excess in the pattern flips the sign bit of a signed code.
            let base = ((1 << (23 - shift)) + code_type.excess()) as f32;
            let code = b.op_int(IrOp::And, half, ((1 << bits) - 1) << shift);
            let sum = b.op_int(IrOp::Xor, code, base.to_bits() as usize);
            let (sum, base) = (b.apply(IrOp::Bitcast, &[sum], Scalar::F32), b.float(base));
            values.push(b.op(IrOp::Sub, sum, base));
        }
    }
    values
}

impl Factors {
    pub(super) fn new(b: &mut IrBuilder, values: Vec<InstId>) -> Self {
        let sum = values[1..]
            .iter()
            .fold(values[0], |sum, &value| b.op(IrOp::Add, sum, value));
        Self { values, sum }
    }
}

/// Adds the upper half of a vector to its lower half, until `lanes` are left.
pub(super) fn fold(b: &mut IrBuilder, mut vector: InstId, lanes: usize) -> InstId {
    while b.ty(vector).lanes > lanes {
        let all: Vec<InstId> = (0..b.ty(vector).lanes)
            .map(|lane| b.extract(vector, lane))
            .collect();
        let (low, high) = all.split_at(all.len() / 2);
        let (low, high) = (b.compose(low), b.compose(high));
        vector = b.op(IrOp::Add, low, high);
    }
    vector
}
