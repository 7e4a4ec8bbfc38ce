//! GGUF's quantised types, and how each is repacked into the one form that the library multiplies.
//!
//! A file keeps a row as blocks, each with its own scales and its own order of bits. The library
//! takes plain codes, and beside them a scale and perhaps a zero point for each group of codes.

use std::array;

use xpu_codegen::{QuantizedType, f16};

/// A quantised type of GGUF, under its name there.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(non_camel_case_types)]
pub(crate) enum BlockType {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q4_K,
    Q5_K,
    Q6_K,
}

/// Rows in the library's form: a weight is `scale * (code - zero_point)`.
#[derive(Debug, Default)]
pub(crate) struct Repacked {
    pub(crate) codes: Vec<u8>,
    pub(crate) scales: Vec<f16>,
    pub(crate) zero_points: Vec<f16>,
}

impl BlockType {
    /// How many weights a block has, and how many bytes.
    pub(crate) fn block(self) -> (usize, usize) {
        match self {
            Self::Q4_0 => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::Q8_0 => (32, 34),
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
        }
    }

    /// The type of the repacked codes. The unsigned ones have zero points.
    pub(crate) fn codes(self) -> QuantizedType {
        match self {
            Self::Q4_0 => QuantizedType::I4,
            Self::Q4_1 | Self::Q4_K => QuantizedType::U4,
            Self::Q5_0 | Self::Q8_0 | Self::Q6_K => QuantizedType::I8,
            Self::Q5_1 | Self::Q5_K => QuantizedType::U8,
        }
    }

    /// How many codes share a scale.
    pub(crate) fn group(self) -> usize {
        if self == Self::Q6_K { 16 } else { 32 }
    }

    /// Repacks whole blocks. Scales and zero points are rounded to `f16`, which moves a weight by at
    /// most 2^-11 of its group's largest magnitude for each of the two.
    pub(crate) fn repack(self, bytes: &[u8]) -> Repacked {
        let mut out = Repacked::default();
        let is_nibbles = matches!(self.codes(), QuantizedType::I4 | QuantizedType::U4);
        for block in bytes.chunks_exact(self.block().1) {
            let float = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
            match self {
                Self::Q4_0 => {
                    let codes = nibbles(&block[2..]).map(|code| code.wrapping_sub(8));
                    out.push(&codes, float(0), is_nibbles);
                }
                Self::Q5_0 => {
                    let codes = five_bits(&block[2..]).map(|code| code.wrapping_sub(16));
                    out.push(&codes, float(0), is_nibbles);
                }
                Self::Q8_0 => out.push(&block[2..], float(0), is_nibbles),
                Self::Q4_1 => out.push_offset(nibbles(&block[4..]), float(0), float(2), is_nibbles),
                Self::Q5_1 => {
                    out.push_offset(five_bits(&block[4..]), float(0), float(2), is_nibbles);
                }
                Self::Q4_K | Self::Q5_K => {
                    // Only Q5_K has the 32 bytes of fifth bits, before the low four.
                    let (fifths, low) = block[16..].split_at(block.len() - 16 - 128);
                    for group in 0..8 {
                        let codes = array::from_fn(|i| {
                            let fifth = fifths.get(i).map_or(0, |bits| bits >> group & 1);
                            low[group / 2 * 32 + i] >> (group % 2 * 4) & 15 | fifth << 4
                        });
                        let [scale, minimum] = six_bit_factors(&block[4..16], group);
                        out.push_offset(codes, float(0) * scale, -float(2) * minimum, is_nibbles);
                    }
                }
                Self::Q6_K => {
                    for (group, factor) in block[192..208].iter().enumerate() {
                        let codes: [u8; 16] = array::from_fn(|i| six_bits(block, group * 16 + i));
                        let scale = float(208) * f32::from(factor.cast_signed());
                        out.push(&codes, scale, is_nibbles);
                    }
                }
            }
        }
        out
    }
}

impl Repacked {
    /// Adds a group whose weights are `scale * code`.
    fn push(&mut self, codes: &[u8], scale: f32, is_nibbles: bool) {
        if is_nibbles {
            let pairs = codes
                .chunks_exact(2)
                .map(|pair| pair[0] & 15 | pair[1] << 4);
            self.codes.extend(pairs);
        } else {
            self.codes.extend(codes);
        }
        // A scale that is subnormal in `f16` loses nothing: it is a whole multiple of an `f16`.
        self.scales.push(f16::from_f32(scale));
    }

    /// Adds a group whose weights are `scale * code + offset`.
    fn push_offset(&mut self, codes: [u8; 32], scale: f32, offset: f32, is_nibbles: bool) {
        let zero_point = f16::from_f32(-offset / f16::from_f32(scale).to_f32());
        if zero_point.is_finite() || !scale.is_finite() {
            self.push(&codes, scale, is_nibbles);
            self.zero_points.push(zero_point);
        } else {
            // The scale is zero, or under 2^-16 of the offset. Every weight is then the offset.
            self.push(&[1; 32], offset, is_nibbles);
            self.zero_points.push(f16::ZERO);
        }
    }
}

/// 32 codes from 16 bytes: first the low halves of all, then the high halves.
fn nibbles(bytes: &[u8]) -> [u8; 32] {
    array::from_fn(|i| bytes[i % 16] >> (i / 16 * 4) & 15)
}

/// 32 codes from four bytes of fifth bits, and then their [`nibbles`].
fn five_bits(bytes: &[u8]) -> [u8; 32] {
    let low = nibbles(&bytes[4..]);
    array::from_fn(|i| low[i] | (bytes[i / 8] >> (i % 8) & 1) << 4)
}

/// The factors of a group's scale and minimum, of which twelve bytes hold eight pairs. The last
/// four pairs keep their two top bits in the bytes of the first four.
fn six_bit_factors(bytes: &[u8], group: usize) -> [f32; 2] {
    [0, 4].map(|at| match group {
        0..4 => f32::from(bytes[at + group] & 63),
        _ => f32::from(bytes[group + 4] >> at & 15 | bytes[at + group - 4] >> 6 << 4),
    })
}

/// Signed code `i` of a Q6_K block. Each half of the codes has 64 bytes of low bits, and after all
/// of those, 32 bytes of high bits.
fn six_bits(block: &[u8], i: usize) -> u8 {
    let (half, i) = (i / 128, i % 128);
    let low = block[half * 64 + i % 64] >> (i / 64 * 4) & 15;
    let high = block[128 + half * 32 + i % 32] >> (i / 32 * 2) & 3;
    (low | high << 4).wrapping_sub(32)
}
