//! Brings any tensor into a form that the fast kernels take, through scratch memory if need be.

use bytemuck::{Pod, Zeroable};

use crate::cl::{self, Loops, Nest};
use crate::desc::data_type::DataType;
use crate::desc::{Dims, MemoryDesc};
use crate::error::{Result, ensure};
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

const PAD: Source = Source {
    name: "pad",
    files: &[cl::TYPES, cl::LOOPS, include_str!("cl/pad.cl")],
};

/// Sums are `f32`, which would not hold integer products exactly.
pub(crate) fn check_floats<const N: usize>(factors: [(Arg, &MemoryDesc); N]) -> Result<()> {
    for (arg, desc) in factors {
        ensure!(
            desc.data_type().is_float(),
            "{arg} is {desc}, but must be f32, f16 or bf16"
        );
    }
    Ok(())
}

/// The one type that holds every factor exactly.
pub(crate) fn common_type(factors: &[&MemoryDesc]) -> DataType {
    let types = factors.iter().map(|desc| desc.data_type());
    types
        .reduce(|a, b| if a == b { a } else { DataType::F32 })
        .unwrap_or(DataType::F32)
}

/// Whether the tensor can be accessed in vectors of `chunk` elements along `axis`.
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

/// `tensor`, or a copy, that is of type `input` and can be read in chunks along `axis`. A copy is
/// row-major but for `axis`, which is innermost and filled up with zeros to a whole chunk.
pub(crate) fn chunked(
    plan: &mut Plan,
    target: &Target,
    tensor: &Tensor,
    axis: usize,
    input: DataType,
    chunk: usize,
) -> Planned<Tensor> {
    let dims = tensor.desc.dims();
    if tensor.desc.is_empty()
        || tensor.desc.data_type() == input && has_chunks(plan, target, tensor, axis, chunk)
    {
        return Ok(tensor.clone());
    }
    let mut padded = Dims::from(dims);
    padded[axis] = dims[axis].next_multiple_of(chunk);
    let scratch = plan.scratch(&dense_along(&padded, input, axis)?);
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

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pad {
    lines: Loops,
    length: u64,
    stride: u64,
    runs: u32,
    items: u32,
}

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
    let (runs, items) = (
        length.div_ceil(chunk),
        length.div_ceil(chunk) * lines.count(),
    );
    require!(
        items <= 1 << 31,
        "padding it needs more than 2^31 work-items"
    );
    let values = Pad {
        lines: suitable(lines.loops(), "too many axes do not merge")?,
        length: length as u64,
        stride: src.desc.strides()[axis] as u64,
        runs: runs as u32,
        items: items as u32,
    };
    let defines = Defines::new()
        .set("WIDTH", chunk)
        .flag("WIDE_ITEMS", !target.is_gpu())
        .data_type("SRC_TYPE", src.desc.data_type())
        .data_type("DST_TYPE", dst.desc.data_type());
    let kernel = target.kernel(&PAD, "pad", &defines)?;
    let grid = target.grid(&kernel, items);
    // SAFETY: each item reads inside its line, and writes one chunk of scratch memory whose lines
    // are `runs` aligned chunks long.
    unsafe { plan.push(Launch::new(kernel, grid).read(src).write(dst).value(values)) };
    Ok(())
}

/// A matrix, or a batch of them, that can be read in chunks.
#[derive(Clone)]
pub(crate) struct Factor {
    pub tensor: Tensor,
    /// Whether chunks run along k, rather than along the rows of A or the columns of B.
    pub along_k: bool,
    /// The stride of the other axis.
    pub pitch: usize,
}

impl Factor {
    /// The factor whose axes are `[outer, k]`, with chunks along k or along the other.
    pub(crate) fn new(
        plan: &mut Plan,
        target: &Target,
        tensor: &Tensor,
        ([outer, k], along_k): ([usize; 2], bool),
        input: DataType,
        chunk: usize,
    ) -> Planned<Self> {
        let (line, across) = if along_k { (k, outer) } else { (outer, k) };
        let tensor = chunked(plan, target, tensor, line, input, chunk)?;
        Ok(Self {
            along_k,
            pitch: tensor.desc.strides()[across],
            tensor,
        })
    }

    /// Whether k is the denser of the two axes.
    pub(crate) fn lies_along_k(desc: &MemoryDesc, [outer, k]: [usize; 2]) -> bool {
        let (dims, strides) = (desc.dims(), desc.strides());
        dims[outer] == 1 || dims[k] > 1 && strides[k] <= strides[outer]
    }
}

/// Runs `write` on `dst` if it is `usable`, else on scratch memory with `axis` innermost, which
/// is then copied to `dst`. With `reads`, that memory starts as a copy of `dst`.
pub(crate) fn through(
    plan: &mut Plan,
    target: &Target,
    dst: &MemoryDesc,
    (usable, axis, reads): (bool, usize, bool),
    write: impl FnOnce(&mut Plan, &Tensor) -> Planned<()>,
) -> Planned<()> {
    let tensor = Tensor::new(Arg::Dst, dst);
    if usable {
        return write(plan, &tensor);
    }
    let scratch = plan.scratch(&dense_along(dst.dims(), dst.data_type(), axis)?);
    if reads {
        pointwise::copy(plan, target, &tensor, &scratch)?;
    }
    write(plan, &scratch)?;
    pointwise::copy(plan, target, &scratch, &tensor)
}
