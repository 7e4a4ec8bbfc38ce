//! Handles 16-bit floats two to a word.
//!
//! NVIDIA's compiler makes two accesses of a vector of eight `ushort`s, and one of four words. Its
//! GPUs also round two floats to a word in one instruction, where plain arithmetic takes twelve.

use super::builder::IrBuilder;
use super::ir::{InstId, IrOp, Scalar};
use crate::dtype::DataType;

impl IrBuilder {
    /// The first and the second of the two 16-bit floats in each word.
    pub(super) fn split_words(&mut self, words: InstId, dtype: DataType) -> [InstId; 2] {
        if dtype == DataType::Bf16 {
            return [(IrOp::ShiftLeft, 16), (IrOp::And, 0xffff_0000)].map(|(op, by)| {
                let bits = self.op_int(op, words, by);
                self.apply(IrOp::Bitcast, &[bits], Scalar::F32)
            });
        }
        [words, self.op_int(IrOp::ShiftRight, words, 16)].map(|half| {
            let half = self.resize(half, Scalar::U16);
            self.decode(half, dtype)
        })
    }

    /// The floats in `words`, as one vector in their order in memory.
    pub(super) fn unpack(&mut self, words: InstId, dtype: DataType) -> InstId {
        let halves = self.split_words(words, dtype);
        let lanes = 0..2 * self.ty(words).lanes;
        let all: Vec<InstId> = lanes
            .map(|lane| self.extract(halves[lane % 2], lane / 2))
            .collect();
        let floats = self.compose(&all);
        self.packed.insert((floats, dtype), words);
        floats
    }

    /// The words that store an even number of floats, which have been rounded to `dtype`.
    pub(super) fn pack(&mut self, floats: InstId, dtype: DataType) -> InstId {
        if let Some(&words) = self.packed.get(&(floats, dtype)) {
            return words;
        }
        let pairs = 0..self.ty(floats).lanes / 2;
        let halves = self.encode(floats, dtype);
        let word = |pair: usize| {
            let [low, high] = [0, 1].map(|half| {
                let half = self.extract(halves, 2 * pair + half);
                self.resize(half, Scalar::U32)
            });
            let high = self.op_int(IrOp::ShiftLeft, high, 16);
            self.op(IrOp::Or, low, high)
        };
        let words: Vec<InstId> = pairs.map(word).collect();
        self.compose(&words)
    }

    /// Rounds to `F16` or `Bf16` with PTX's instruction.
    pub(super) fn round_in_pairs(&mut self, floats: InstId, dtype: DataType) -> InstId {
        let op = if dtype == DataType::Bf16 {
            IrOp::PackBf16
        } else {
            IrOp::PackF16
        };
        let lanes = self.ty(floats).lanes;
        let word = |pair: usize| {
            let both = [0, 1].map(|half| self.extract(floats, 2 * pair + half));
            self.apply(op, &both, Scalar::U32)
        };
        let words: Vec<InstId> = (0..lanes.div_ceil(2)).map(word).collect();
        let words = self.compose(&words);
        match lanes {
            1 => self.split_words(words, dtype)[0],
            _ => self.unpack(words, dtype),
        }
    }
}
