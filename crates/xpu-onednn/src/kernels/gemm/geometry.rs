//! The run-time arguments of the fast kernels.

use bytemuck::{Pod, Zeroable};

use crate::desc::MemoryDesc;
use crate::framework::{Planned, require};

/// Extents and coordinates are 32-bit, with room to add a few of them. Offsets are 64-bit.
const MAX_EXTENT: usize = 1 << 29;
/// How many nested loops the kernels have for batch axes.
pub(super) const BATCH_LEVELS: usize = 3;

/// An extent as the kernels take it. One that is too large passes the problem on.
pub(crate) fn extent_as_u32(extent: usize) -> Planned<u32> {
    require!(
        extent <= MAX_EXTENT,
        "an extent of {extent} is more than 2^29"
    );
    Ok(extent as u32)
}

/// `Divisor` of `cl/integers.cl`: Granlund and Montgomery's division by a multiplication.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    pub(crate) const ONE: Self = Self {
        value: 1,
        multiplier: 1,
        shift: 0,
    };

    pub(crate) fn value(self) -> usize {
        self.value as usize
    }

    pub(crate) fn new(value: usize) -> Planned<Self> {
        let value = extent_as_u32(value.max(1))?;
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (u64::from((1 << shift) - value) << 32) / u64::from(value) + 1;
        Ok(Self {
            value,
            multiplier: multiplier as u32,
            shift,
        })
    }
}

/// `Geometry` of `cl/output.cl`. Pitches and strides are in elements.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    /// `Factor::pitch` of each factor.
    pub a_pitch: u64,
    pub b_pitch: u64,
    /// `Batch::strides`. A convolution's batches are its groups of channels.
    pub a_batch: [u64; BATCH_LEVELS],
    pub b_batch: [u64; BATCH_LEVELS],
    pub dst_batch: [u64; BATCH_LEVELS],
    /// The destination's strides: between rows, columns, images, and the partial sums of split-K.
    pub dst_row: u64,
    pub dst_column: u64,
    pub dst_image: u64,
    pub dst_split: u64,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub k_per_split: u32,
    /// `Schedule::tile`.
    pub tile_m: u32,
    pub tile_n: u32,
    /// How many batches there are, and how many tiles of all batches and splits.
    pub batches: u32,
    pub shares: u32,
    /// `Batch::sizes`, except the outermost.
    pub batch: [Divisor; BATCH_LEVELS - 1],
    pub splits: Divisor,
    /// The rows in one image of a convolution's destination.
    pub pixels: Divisor,
}

impl Geometry {
    /// Whether every vector of `width` results is contiguous, whole and aligned, if the first is
    /// aligned. The vectors lie in the rows, or with `along_m` in the columns.
    pub(super) fn has_whole_vectors(&self, width: usize, along_m: bool) -> bool {
        let (length, along, across) = match along_m {
            true => (self.pixels.value() as u64, self.dst_row, self.dst_column),
            false => (self.n.into(), self.dst_column, self.dst_row),
        };
        let steps = [length, across, self.dst_image, self.dst_split];
        let mut steps = steps.iter().chain(&self.dst_batch);
        along == 1 && steps.all(|step| step.is_multiple_of(width as u64))
    }
}

/// `Windows` of `cl/windows.cl`. Axes run (w, h, d, image).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Windows {
    /// The source's strides, in elements.
    pub stride: [u64; 4],
    /// The source's size.
    pub input: [u32; 3],
    /// How far the window moves from one output pixel to the next: the convolution's stride.
    pub step: [u32; 3],
    /// From one tap to the next: 1 is dense.
    pub dilation: [u32; 3],
    /// Before the source's first element.
    pub padding: [u32; 3],
    /// The destination's size.
    pub output: [Divisor; 3],
    /// The values of k in one tap: a group's input channels, padded to whole chunks.
    pub channels: Divisor,
    /// The window's width and height.
    pub window: [Divisor; 2],
}

impl Windows {
    /// If each window is one pixel, and those lie evenly one after another, the source is a plain
    /// matrix of `m` rows and `k` columns. This gives its pitch.
    pub(super) fn pitch_as_matrix(&self, m: usize, k: usize) -> Option<u64> {
        let is_pointwise = self.channels.value() == k
            && self.padding == [0; 3]
            && (0..3).all(|axis| {
                self.output[axis].value() == self.input[axis] as usize
                    && (self.step[axis] == 1 || self.input[axis] == 1)
            });
        let [w, h, d] = self.input.map(u64::from);
        let sizes = [w, h, d, m as u64 / (w * h * d).max(1)];
        let mut axes = sizes
            .into_iter()
            .zip(self.stride)
            .filter(|&(size, _)| size > 1)
            .peekable();
        let pitch = axes.peek().map_or(0, |&(_, stride)| stride);
        let mut expected = pitch;
        let is_even = axes.all(|(size, stride)| {
            std::mem::replace(&mut expected, stride.saturating_mul(size)) == stride
        });
        (is_pointwise && is_even).then_some(pitch)
    }
}

/// Batch axes as nested loops, inner to outer, with strides in A, B and the destination.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub sizes: [usize; BATCH_LEVELS],
    pub strides: [[u64; BATCH_LEVELS]; 3],
}

impl Batch {
    /// One loop.
    pub(crate) fn flat(size: usize, strides: [usize; 3]) -> Self {
        Self {
            sizes: [size, 1, 1],
            strides: strides.map(|stride| [stride as u64, 0, 0]),
        }
    }

    /// The first `axes` axes of A, B and the destination. A factor broadcasts where its size is 1.
    /// An axis joins the loop inside it if, in all three, it steps over exactly that whole loop.
    pub(crate) fn over(axes: usize, descs: [&MemoryDesc; 3]) -> Planned<Self> {
        let mut batch = Self::flat(1, [0; 3]);
        let mut levels = 0;
        for (axis, &size) in descs[2].dims()[..axes]
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, size)| **size > 1)
        {
            let strides = descs.map(|desc| {
                if desc.dims()[axis] > 1 {
                    desc.strides()[axis] as u64
                } else {
                    0
                }
            });
            let continues = |level: usize| {
                batch
                    .strides
                    .map(|of| of[level].saturating_mul(batch.sizes[level] as u64))
                    == strides
            };
            if levels == 0 || !continues(levels - 1) {
                require!(
                    levels < BATCH_LEVELS,
                    "more than {BATCH_LEVELS} batch axes do not merge"
                );
                (0..3).for_each(|operand| batch.strides[operand][levels] = strides[operand]);
                levels += 1;
            }
            batch.sizes[levels - 1] *= size;
        }
        Ok(batch)
    }

    pub(crate) fn count(&self) -> usize {
        self.sizes.iter().product()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_divisor_divides(bits in 0..30u32, value in 1..=1u32 << 29, dividend in 0..1u32 << 31) {
            let value = (value >> bits).max(1);
            let Ok(divisor) = Divisor::new(value as usize) else { panic!("{value} was refused") };
            let multiple = dividend / value * value;
            for whole in [dividend, multiple, multiple.saturating_sub(1), i32::MAX as u32] {
                let high = ((u64::from(whole) * u64::from(divisor.multiplier)) >> 32) as u32;
                prop_assert_eq!((high + whole) >> divisor.shift, whole / value);
            }
        }
    }
}
