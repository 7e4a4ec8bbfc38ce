//! What the kernels that slide a small window over each channel share: pooling, and depthwise
//! convolution. A plane is one channel of one image, and has one or two axes.

use bytemuck::{Pod, Zeroable};

use super::gemm::{self, Divisor};
use crate::desc::MemoryDesc;
use crate::framework::{Plan, Planned, Target, Tensor, require};

/// `Strides` of those kernels, in elements.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Strides {
    image: u64,
    channel: u64,
    row: u32,
    column: u32,
}

impl Strides {
    /// Of `[images, channels, spatial..]`. Offsets within a plane must fit 32 bits.
    pub(crate) fn of(desc: &MemoryDesc) -> Planned<Self> {
        require!(
            desc.is_plain() && desc.rank() <= 4 && !desc.is_empty(),
            "it is blocked or empty, or has a depth"
        );
        let (dims, strides) = (desc.dims(), desc.strides());
        let [width, height] = width_and_height(&dims[2..], 1);
        let [column, row] = width_and_height(&strides[2..], 0);
        require!(
            (width - 1) * column + (height - 1) * row < 1 << 31,
            "a plane spans more than 2^31 elements"
        );
        // The stride of an axis of size 1 may be cut short, and is only ever multiplied by 0.
        Ok(Self {
            image: strides[0] as u64,
            channel: strides[1] as u64,
            row: row as u32,
            column: column as u32,
        })
    }
}

/// The values of the last two spatial axes, the last first. `absent` is that of a height that is not there.
pub(crate) fn width_and_height(values: &[usize], absent: usize) -> [usize; 2] {
    [0, 1].map(|from_end| values.iter().nth_back(from_end).copied().unwrap_or(absent))
}

pub(crate) fn has_channels_last(desc: &MemoryDesc) -> bool {
    desc.strides()[1] == 1 && desc.dims()[1] > 1
}

/// How many channels a work-item can access as one whole, aligned vector in both tensors, up to `most`.
pub(crate) fn channel_lanes(
    plan: &mut Plan,
    target: &Target,
    tensors: [&Tensor; 2],
    most: usize,
) -> usize {
    let widest = target.width_for(tensors.map(|tensor| tensor.desc.data_type()));
    let mut lanes = [16, 8, 4]
        .into_iter()
        .filter(|&own| own <= widest.min(most));
    lanes
        .find(|&own| (tensors.iter()).all(|tensor| gemm::has_chunks(plan, target, tensor, 1, own)))
        .unwrap_or(1)
}

/// The vectors of channels as the innermost part of an item's number, and as the part outside its
/// pixel. One of them is 1, so that neighbouring work-items follow the source's contiguous axis.
pub(crate) fn place_vectors(src: &MemoryDesc, vectors: usize) -> Planned<[Divisor; 2]> {
    let vectors = Divisor::new(vectors)?;
    Ok(match has_channels_last(src) {
        true => [vectors, Divisor::ONE],
        false => [Divisor::ONE, vectors],
    })
}
