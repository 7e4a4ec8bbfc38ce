//! Multiplies a vector of weights by the input on a GPU, whose work-items have no real lanes.
//!
//! Unpacking 4-bit codes takes longer there than reading them, so every instruction counts. The
//! cheapest way masks a code where it lies, and takes the bits for a subnormal float: a code that lies
//! `shift` bits up is then worth `code * 2^(shift - 149)`. The input is scaled up to make good for that.

use super::weights::{floats, fma, offset_codes};
use crate::emit::builder::IrBuilder;
use crate::emit::elements::in_memory;
use crate::emit::ir::{InstId, IrOp, Math, Scalar};
use crate::fuse::product_launch::{Matrix, Weights};
use crate::routine::QuantizedType;

/// The bits of a float that count in steps of 2^-149: those of the mantissa, and one more.
const LINEAR_BITS: usize = 24;

/// The elements of the input that one vector of weights meets, in their order.
pub(super) struct ScalarFactors {
    values: Vec<InstId>,
    /// The sum of the elements, for zero points.
    sum: InstId,
    /// If the values are scaled for subnormal codes: the largest magnitude, at least 1, rounded down to a
    /// power of two.
    magnitude: Option<InstId>,
}

/// How far up each code of a word lies once it is masked. The top ones must be shifted down first.
fn shifts(bits: usize) -> impl Iterator<Item = usize> + Clone {
    (0..32)
        .step_by(bits)
        .map(|at| if at < LINEAR_BITS { at } else { at - 16 })
}

impl ScalarFactors {
    pub(super) fn new(
        b: &mut IrBuilder,
        mut values: Vec<InstId>,
        weights: &Weights,
        has_subnormals: bool,
    ) -> Self {
        let sum = values[1..]
            .iter()
            .fold(values[0], |sum, &value| b.op(IrOp::Add, sum, value));
        let Some(quantization) = weights.quantization.as_ref().filter(|_| has_subnormals) else {
            return Self {
                values,
                sum,
                magnitude: None,
            };
        };
        let mut largest = b.float(1.0);
        for &value in &values {
            let size = b.apply(IrOp::Math(Math::fabs), &[value], Scalar::F32);
            largest = b.apply(IrOp::Math(Math::fmax), &[largest, size], Scalar::F32);
        }
        let largest = b.apply(IrOp::Bitcast, &[largest], Scalar::U32);
        let exponent = b.op_int(IrOp::And, largest, 0x7f80_0000);
        // Each is multiplied by `2^(127 - shift) / magnitude`, the most that cannot overflow.
        for (value, shift) in values
            .iter_mut()
            .zip(shifts(quantization.code_type.bits()).cycle())
        {
            let top = b.int_like(((3 * 127 - shift) << 23) as i64, exponent);
            let factor = b.op(IrOp::Sub, top, exponent);
            let factor = b.apply(IrOp::Bitcast, &[factor], Scalar::F32);
            *value = b.op(IrOp::Mul, *value, factor);
        }
        let magnitude = Some(b.apply(IrOp::Bitcast, &[exponent], Scalar::F32));
        Self {
            values,
            sum,
            magnitude,
        }
    }
}

/// With its sign bit flipped, a signed code is an unsigned one that is too large by that bit's worth.
fn subnormal_codes(b: &mut IrBuilder, word: InstId, code_type: QuantizedType) -> Vec<InstId> {
    let (bits, mut codes) = (code_type.bits(), Vec::new());
    for (position, shift) in shifts(bits).enumerate() {
        let is_in_place = position * bits == shift;
        let source = if is_in_place {
            word
        } else {
            b.op_int(IrOp::ShiftRight, word, 16)
        };
        let mut code = b.op_int(IrOp::And, source, ((1 << bits) - 1) << shift);
        if code_type.is_signed() {
            // A GPU's instruction for `a & b ^ c` takes only one constant, so the other is hidden.
            let sign = b.int_like(code_type.excess() as i64 * (1 << shift), code);
            let sign = b.hide_integer(sign);
            code = b.op(IrOp::Xor, code, sign);
        }
        codes.push(b.apply(IrOp::Bitcast, &[code], Scalar::F32));
    }
    codes
}

/// `total` plus the products. `loaded` are a vector of words, then its scale and its zero point.
pub(super) fn add_products(
    b: &mut IrBuilder,
    weights: &Weights,
    loaded: &[InstId],
    input: &ScalarFactors,
    total: Option<InstId>,
) -> InstId {
    let mut values = Vec::new();
    for lane in 0..b.ty(loaded[0]).lanes {
        let word = b.extract(loaded[0], lane);
        values.extend(match (&weights.quantization, input.magnitude) {
            (Some(own), Some(_)) => subnormal_codes(b, word, own.code_type),
            (Some(own), None) => offset_codes(b, word, own.code_type),
            (None, _) => floats(b, word, weights.elements.dtype),
        });
    }
    let mut sum = b.op(IrOp::Mul, values[0], input.values[0]);
    for (&value, &factor) in values.iter().zip(&input.values).skip(1) {
        sum = fma(b, value, factor, sum);
    }
    let Some(quantization) = &weights.quantization else {
        return total.map_or(sum, |total| b.op(IrOp::Add, total, sum));
    };
    let decode = |(matrix, &raw): (&Matrix, &InstId)| {
        let raw = b.resize(raw, in_memory(matrix.dtype));
        b.decode(raw, matrix.dtype)
    };
    let of_group: Vec<InstId> = weights
        .group_matrices()
        .zip(&loaded[1..])
        .map(decode)
        .collect();
    let mut offset = of_group.get(1).copied();
    if let Some(magnitude) = input.magnitude {
        // Two steps, since `2^22 * magnitude` may overflow.
        let rest = b.float((1 << (149 - 127)) as f32);
        sum = b.op(IrOp::Mul, sum, rest);
        sum = b.op(IrOp::Mul, sum, magnitude);
        if quantization.code_type.is_signed() {
            let excess = b.float(quantization.code_type.excess() as f32);
            offset = Some(offset.map_or(excess, |zero_point| b.op(IrOp::Add, zero_point, excess)));
        }
    }
    // `sum((code - offset) * x)` is `sum(code * x) - offset * sum(x)`.
    if let Some(offset) = offset {
        let surplus = b.op(IrOp::Mul, offset, input.sum);
        sum = b.op(IrOp::Sub, sum, surplus);
    }
    match total {
        Some(total) => fma(b, sum, of_group[0], total),
        None => b.op(IrOp::Mul, sum, of_group[0]),
    }
}
