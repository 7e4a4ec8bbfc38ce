//! Quantised weights as the fast kernels read them: the host side of `cl/packets.cl`.

use bytemuck::{Pod, Zeroable};

use super::geometry::{BATCH_LEVELS, Batch, Divisor};
use super::loader::{Format, Loader};
use super::operand::{Factor, in_chunks};
use crate::desc::MemoryDesc;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require};
use crate::kernels::pointwise;

/// `PACKET_K`: the codes that a kernel reads with one scale.
pub(super) const PACKET_K: usize = 16;
/// The 4-bit codes in the widest load. Each column must be a whole number of those.
pub(super) const K_MULTIPLE: usize = 32;

/// `GroupStrides` of `cl/packets.cl`, in elements.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GroupStrides {
    group: u32,
    column: u32,
    batch: [u32; BATCH_LEVELS],
}

/// `Quantization` of `cl/packets.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Quantization {
    scales: GroupStrides,
    zero_points: GroupStrides,
    group: Divisor,
}

/// The scales and zero points of a quantised B.
#[derive(Clone)]
pub(crate) struct Scaling {
    scales: Tensor,
    zero_points: Option<Tensor>,
    quantization: Quantization,
}

impl Scaling {
    /// `tensors` are the scales, and perhaps the zero points, of weights that have `k` rows. Float
    /// weights have none. `batch` has the loops over the axes of `dst` that come before its matrices.
    pub(crate) fn new(
        plan: &mut Plan,
        target: &Target,
        tensors: &[Tensor],
        k: usize,
        (batch, dst): (&Batch, &MemoryDesc),
    ) -> Planned<Option<Self>> {
        let groups_of = |tensor: &Tensor| tensor.desc.dims()[tensor.desc.rank() - 2];
        let Some(groups) = tensors.iter().map(groups_of).max() else {
            return Ok(None);
        };
        require!(
            (k / groups).is_multiple_of(PACKET_K),
            "a group of {} is not a multiple of {PACKET_K}",
            k / groups
        );
        let mut prepare = |tensor: &Tensor| {
            require!(
                [1, groups].contains(&groups_of(tensor)),
                "the scales and the zero points have groups of different sizes"
            );
            let tensor = pointwise::unblocked(plan, target, tensor)?;
            Ok((strides(&tensor.desc, batch, dst)?, tensor))
        };
        let (scale_strides, scales) = prepare(&tensors[0])?;
        let (zero_point_strides, zero_points) = tensors.get(1).map(prepare).transpose()?.unzip();
        Ok(Some(Self {
            scales,
            zero_points,
            quantization: Quantization {
                scales: scale_strides,
                zero_points: zero_point_strides.unwrap_or(Zeroable::zeroed()),
                group: Divisor::new(k / groups)?,
            },
        }))
    }

    /// How many codes share a scale.
    pub(super) fn group_size(&self) -> usize {
        self.quantization.group.value()
    }

    /// Appends the kernel's `QUANTIZATION_PARAMETERS`.
    pub(super) fn bind(&self, launch: Launch) -> Launch {
        let launch = launch.read(&self.scales);
        let launch = self.zero_points.iter().fold(launch, Launch::read);
        launch.value(self.quantization)
    }
}

fn strides(desc: &MemoryDesc, batch: &Batch, dst: &MemoryDesc) -> Planned<GroupStrides> {
    require!(
        desc.size_in_bytes() - desc.offset_in_bytes() < 1 << 31,
        "the scales or zero points take more than 2 GiB"
    );
    let own = Batch::over(dst.rank() - 2, [desc, desc, dst])?;
    let repeats = own.strides[0] == [0; BATCH_LEVELS];
    require!(
        repeats || own.sizes == batch.sizes,
        "the batch axes of the scales or zero points do not merge as those of the factors do"
    );
    let stride = |axis: usize| match desc.dims()[axis] {
        1 => 0,
        _ => desc.strides()[axis] as u32,
    };
    Ok(GroupStrides {
        group: stride(desc.rank() - 2),
        column: stride(desc.rank() - 1),
        batch: own.strides[0].map(|stride| stride as u32),
    })
}

impl Factor {
    /// Makes a B of `codes`, or of a copy in which each column is contiguous and aligned.
    pub(crate) fn quantized(
        plan: &mut Plan,
        target: &Target,
        codes: &Tensor,
        format: Format,
    ) -> Planned<Self> {
        let k_axis = codes.desc.rank() - 2;
        require!(
            codes.desc.dims()[k_axis].is_multiple_of(K_MULTIPLE),
            "K is not a multiple of {K_MULTIPLE}"
        );
        let tensor = in_chunks(plan, target, codes, k_axis, K_MULTIPLE)?;
        // A CPU needs no alignment, but it too addresses a column by its first byte.
        let (dims, strides) = (tensor.desc.dims(), tensor.desc.strides());
        let keeps_bytes = |axis| axis == k_axis || dims[axis] == 1 || strides[axis] % 2 == 0;
        require!(
            !format.codes.is_packed() || (0..dims.len()).all(keeps_bytes),
            "a column of the weights starts in the middle of a byte"
        );
        Ok(Self {
            loader: Loader::Quantized(format),
            along_k: true,
            pitch: strides[k_axis + 1],
            tensor,
        })
    }
}
