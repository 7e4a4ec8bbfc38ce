//! Brings any tensor into a form that the fast kernels take, through scratch memory if need be.
//!
//! They read a factor in chunks: runs of a few neighbouring elements, which on a GPU are aligned.
//! That spares them a check for each element, but a layout without such runs must be copied.

use bytemuck::{Pod, Zeroable};

use super::loader::Loader;
use crate::cl::{self, Loops, Nest};
use crate::desc::data_type::DataType;
use crate::desc::{Dims, MemoryDesc};
use crate::error::Result;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::Source;

const PAD: Source = Source {
    name: "pad",
    files: &[cl::TYPES, cl::LOOPS, include_str!("cl/pad.cl")],
};

/// Whether the tensor can be accessed in vectors of `chunk` elements along `axis`. On a GPU, a yes
/// makes the plan depend on the memory being aligned.
pub(crate) fn has_chunks(
    plan: &mut Plan,
    target: &Target,
    tensor: &Tensor,
    axis: usize,
    chunk: usize,
) -> bool {
    let (dims, strides) = (tensor.desc.dims(), tensor.desc.strides());
    let keeps_alignment =
        |other: usize| other == axis || dims[other] == 1 || strides[other].is_multiple_of(chunk);
    tensor.desc.is_plain()
        && strides[axis] == 1
        && dims[axis].is_multiple_of(chunk)
        && (!target.is_gpu()
            || (0..dims.len()).all(keeps_alignment) && plan.assume_aligned(tensor, target.aligned))
}

/// `tensor` if it can be read in chunks along `axis`, or else a copy that can.
pub(crate) fn in_chunks(
    plan: &mut Plan,
    target: &Target,
    tensor: &Tensor,
    axis: usize,
    chunk: usize,
) -> Planned<Tensor> {
    if tensor.desc.is_empty() || has_chunks(plan, target, tensor, axis, chunk) {
        return Ok(tensor.clone());
    }
    copy_keeping_broadcasts(plan, target, tensor, axis, chunk)
}

/// A [`chunked_copy`] in which other axes that are broadcast stay so: it has one position on them.
pub(crate) fn copy_keeping_broadcasts(
    plan: &mut Plan,
    target: &Target,
    tensor: &Tensor,
    axis: usize,
    chunk: usize,
) -> Planned<Tensor> {
    let (dims, strides) = (tensor.desc.dims(), tensor.desc.strides());
    let is_broadcast = |other| other != axis && strides[other] == 0 && tensor.desc.is_plain();
    let distinct: Dims = (0..dims.len())
        .map(|other| if is_broadcast(other) { 1 } else { dims[other] })
        .collect();
    let distinct = tensor.viewed(tensor.desc.sub_view(distinct, vec![0; dims.len()])?);
    let copy = chunked_copy(plan, target, &distinct, axis, chunk)?;
    Ok(copy.viewed(copy.desc.broadcast(dims)?))
}

/// A row-major copy of the same type, except that `axis` is innermost, and is padded with zeros to
/// a whole number of chunks.
pub(crate) fn chunked_copy(
    plan: &mut Plan,
    target: &Target,
    tensor: &Tensor,
    axis: usize,
    chunk: usize,
) -> Planned<Tensor> {
    let dims = tensor.desc.dims();
    let mut padded = Dims::from(dims);
    padded[axis] = dims[axis].next_multiple_of(chunk);
    let scratch = plan.scratch(&dense_along(&padded, tensor.desc.data_type(), axis)?);
    let copy = scratch.viewed(scratch.desc.sub_view(dims, vec![0; dims.len()])?);
    if padded[axis] == dims[axis] {
        pointwise::copy(plan, target, tensor, &copy)?;
    } else {
        let plain = pointwise::unblocked(plan, target, tensor)?;
        pad(plan, target, &plain, &copy, axis, chunk)?;
    }
    Ok(copy)
}

/// Row-major, but with `axis` innermost.
fn dense_along(dims: &[usize], data_type: DataType, axis: usize) -> Result<MemoryDesc> {
    let order = (0..dims.len()).filter(|&other| other != axis).chain([axis]);
    MemoryDesc::new(
        dims,
        data_type,
        &order
            .map(|axis| char::from(b'a' + axis as u8))
            .collect::<String>(),
    )
}

/// `Pad` of `cl/pad.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pad {
    lines: Loops,
    length: u64,
    stride: u64,
    vectors_per_line: u32,
    items: u32,
}

/// Copies `src` to `dst`, and writes zeros after each line along `axis`, up to a whole chunk.
fn pad(
    plan: &mut Plan,
    target: &Target,
    src: &Tensor,
    dst: &Tensor,
    axis: usize,
    chunk: usize,
) -> Planned<()> {
    let others = (0..src.desc.rank()).filter(|&other| other != axis);
    let lines = suitable(Nest::over(&[&dst.desc, &src.desc], others), "it is blocked")?;
    let length = src.desc.dims()[axis];
    // OpenCL's widest vector.
    let width = chunk.min(16);
    let vectors_per_line = length.next_multiple_of(chunk) / width;
    let items = vectors_per_line * lines.count();
    require!(
        items <= 1 << 31,
        "padding it needs more than 2^31 work-items"
    );
    let values = Pad {
        lines: suitable(lines.loops(), "too many axes do not merge")?,
        length: length as u64,
        stride: src.desc.strides()[axis] as u64,
        vectors_per_line: vectors_per_line as u32,
        items: items as u32,
    };
    let defines = target
        .defines_for_width(width)
        .data_type("SRC_TYPE", src.desc.data_type())
        .data_type("DST_TYPE", dst.desc.data_type());
    let kernel = target.kernel(&PAD, "pad", &defines)?;
    let grid = target.grid(&kernel, items);
    // SAFETY: each item reads inside its line, and writes one vector of scratch memory whose lines
    // are `vectors_per_line` aligned vectors long.
    unsafe { plan.push(Launch::new(kernel, grid).read(src).write(dst).value(values)) };
    Ok(())
}

/// A matrix, or a batch of them, that can be read in chunks.
#[derive(Clone)]
pub(crate) struct Factor {
    pub tensor: Tensor,
    pub loader: Loader,
    /// Whether chunks run along k, rather than along the rows of A or the columns of B.
    pub along_k: bool,
    /// The stride, in elements, of the axis that chunks do not run along: the leading dimension.
    pub pitch: usize,
}

impl Factor {
    /// Makes a factor of `tensor`, or of a copy. `outer` is the axis of A's rows or of B's columns.
    pub(crate) fn new(
        plan: &mut Plan,
        target: &Target,
        tensor: &Tensor,
        [outer, k]: [usize; 2],
        along_k: bool,
        chunk: usize,
    ) -> Planned<Self> {
        let (line, across) = if along_k { (k, outer) } else { (outer, k) };
        let tensor = in_chunks(plan, target, tensor, line, chunk)?;
        Ok(Self {
            loader: Loader::of(&tensor.desc)?,
            along_k,
            pitch: tensor.desc.strides()[across],
            tensor,
        })
    }

    /// The same factor, copied so that its batch axes are row-major.
    pub(crate) fn dense_copy(
        &self,
        plan: &mut Plan,
        target: &Target,
        [outer, k]: [usize; 2],
        chunk: usize,
    ) -> Planned<Self> {
        let (line, across) = if self.along_k { (k, outer) } else { (outer, k) };
        let tensor = chunked_copy(plan, target, &self.tensor, line, chunk)?;
        Ok(Self {
            pitch: tensor.desc.strides()[across],
            tensor,
            ..*self
        })
    }

    /// Whether k has the smaller stride of the two axes, or is the only one that is longer than 1.
    /// A broadcast axis comes last, since chunks along it would need a copy of every position.
    pub(crate) fn lies_along_k(desc: &MemoryDesc, [outer, k]: [usize; 2]) -> bool {
        let (dims, strides) = (desc.dims(), desc.strides());
        let rank = |axis: usize| (strides[axis] == 0, strides[axis]);
        dims[outer] == 1 || dims[k] > 1 && rank(k) <= rank(outer)
    }
}

/// What to do with a destination whose layout a kernel cannot write.
pub(crate) struct Detour {
    /// The axis that is contiguous in the scratch memory which the kernel writes instead.
    pub inner_axis: usize,
    /// Whether the kernel reads what the destination held, as a sum post-op does.
    pub reads_dst: bool,
}

/// Plans `write` on `dst` itself, or with a detour, on scratch memory that is then copied to `dst`.
pub(crate) fn with_writable_dst(
    plan: &mut Plan,
    target: &Target,
    dst: &MemoryDesc,
    detour: Option<Detour>,
    write: impl FnOnce(&mut Plan, &Tensor) -> Planned<()>,
) -> Planned<()> {
    let tensor = Tensor::new(Arg::Dst, dst);
    let Some(detour) = detour else {
        return write(plan, &tensor);
    };
    let scratch = plan.scratch(&dense_along(
        dst.dims(),
        dst.data_type(),
        detour.inner_axis,
    )?);
    if detour.reads_dst {
        pointwise::copy(plan, target, &tensor, &scratch)?;
    }
    write(plan, &scratch)?;
    pointwise::copy(plan, target, &scratch, &tensor)
}
