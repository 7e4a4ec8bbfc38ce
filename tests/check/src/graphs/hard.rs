//! Floats on which careless arithmetic goes wrong, though it passes on ordinary random numbers.

use half::{bf16, f16};
use xpu_codegen::DataType;

use super::cell::Cell;
use crate::{
    data::{Tensor, strides},
    random::Dice,
};

/// A type's largest value, its smallest that no device flushes to zero, and its precision.
fn range(dtype: DataType) -> [f32; 3] {
    match dtype {
        DataType::F16 => [f16::MAX, f16::MIN_POSITIVE_SUBNORMAL, f16::EPSILON].map(f16::to_f32),
        DataType::Bf16 => [bf16::MAX, bf16::MIN_POSITIVE, bf16::EPSILON].map(bf16::to_f32),
        _ => [f32::MAX, f32::MIN_POSITIVE, f32::EPSILON],
    }
}

/// A number of either sign whose multiples are mostly rounded.
fn awkward(dice: &mut Dice, largest: f32) -> f32 {
    let magnitude = dice.pick(&[0.1, 1.0, 100.1, 1e4, 133_120.0, 1e9, 1e15, 1e30, largest]);
    dice.pick(&[1.0, 1.0, -1.0]) * magnitude.min(largest)
}

/// A tensor of one kind of hard data.
pub(super) fn floats(dice: &mut Dice, dtype: DataType, sizes: &[usize]) -> Tensor<Cell> {
    let [largest, least, precision] = range(dtype);
    let count = sizes.iter().product();
    let level = awkward(dice, largest);
    let values: Vec<f32> = match dice.rng.u32(..5) {
        0 => vec![level; count],
        // Rows that are constant along one axis.
        1 => {
            let axis = dice.rng.choice(0..sizes.len());
            let (size, stride) = axis.map_or((1, 1), |axis| (sizes[axis], strides(sizes)[axis]));
            let levels: Vec<f32> = (0..count).map(|_| awkward(dice, largest)).collect();
            let row_start = |i: usize| i - i / stride % size * stride;
            (0..count).map(|i| levels[row_start(i)]).collect()
        }
        // A large mean, and a spread of its last few bits.
        2 => {
            let spread = precision * dice.pick(&[1.0, 8.0, 64.0]);
            let near = |_| level * (1.0 - spread * dice.rng.f32());
            (0..count).map(near).collect()
        }
        // Magnitudes near the type's limits, and near those at which squares pass them.
        3 => {
            let ends = [largest, least * 4.0, largest.sqrt(), least.sqrt(), 1.0];
            let two = [dice.pick(&ends), dice.pick(&ends)];
            let near = |_| dice.pick(&two) * dice.pick(&[1.0, -1.0]) * (1.0 - dice.rng.f32() / 2.0);
            (0..count).map(near).collect()
        }
        // Whole numbers with many common factors, so that many quotients and roots are whole.
        _ => {
            let factors = [1.0, 3.0, 7.0, 11.0, 15.0];
            let product = |_| dice.pick(&factors) * dice.pick(&factors);
            (0..count).map(product).collect()
        }
    };
    Tensor::from_fn(sizes, |i| Cell::from(values[i]).cast(dtype))
}
