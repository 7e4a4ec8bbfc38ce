//! Plans `scan.cl`, which serves every device.

use bytemuck::{Pod, Zeroable};

use super::ScanOp;
use crate::cl::{self, Loops};
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target};
use crate::primitives::lines::Lines;
use crate::runtime::program::Source;

const SOURCE: Source = Source {
    name: "scan",
    files: &[cl::TYPES, cl::LAYOUT, cl::LOOPS, include_str!("scan.cl")],
};

// These two fix the order of the additions, and so the results and the documented accuracy.
const WIDTH: usize = 4;
const BLOCK: usize = 64;

/// The struct of the same name in `scan.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ScanParams {
    starts: Loops,
    dst_stride: u64,
    src_stride: u64,
    flag_stride: u64,
    dst_type: u32,
    src_type: u32,
    flag_type: u32,
    lines: u32,
    length: u32,
    scratch_entries: u32,
    level: u32,
    across_lines: u32,
}

/// The inputs of `lines` are the source, and perhaps the flags that start segments.
pub(super) fn plan(plan: &mut Plan, target: &Target, lines: &Lines, op: ScanOp) -> Planned<()> {
    let (dst, src, flags) = (&lines.dst, &lines.inputs[0], lines.inputs.get(1));
    let length = lines.length(src);
    let level_above = |&entries: &usize| (entries > BLOCK).then(|| entries.div_ceil(BLOCK));
    let levels: Vec<usize> = std::iter::successors(level_above(&length), level_above).collect();
    let scratch_entries = levels.iter().map(|n| n.next_multiple_of(WIDTH)).sum();

    let types = [dst, src].map(|tensor| tensor.desc.data_type());
    let integers = types == [DataType::I32; 2];
    let [dst_type, src_type] = types.map(|own| if integers { DataType::F32 } else { own }.code());
    let mut axes = src.desc.dims().iter().zip(src.desc.strides());
    let across_lines = axes.any(|(&dim, &stride)| dim > 1 && (stride as u64) < lines.stride(src));
    let params = |level: usize| ScanParams {
        starts: lines.starts,
        dst_stride: lines.stride(dst),
        src_stride: lines.stride(src),
        flag_stride: flags.map_or(0, |flags| lines.stride(flags)),
        dst_type,
        src_type,
        flag_type: flags.map_or(0, |flags| flags.desc.data_type().code()),
        lines: lines.count as u32,
        length: length as u32,
        scratch_entries: scratch_entries as u32,
        level: level as u32,
        across_lines: across_lines.into(),
    };
    let defines = (target.defines_for_width(WIDTH))
        .set("BLOCK_BITS", BLOCK.ilog2())
        .flag("INTEGERS", integers)
        .flag("MULTIPLY", op == ScanOp::Product)
        .flag("MINIMUM", op == ScanOp::Min)
        .flag("MAXIMUM", op == ScanOp::Max)
        .flag("SEGMENTS", flags.is_some());
    let launch = |name: &str, blocks: usize| -> Planned<Launch> {
        let kernel = target.kernel(&SOURCE, name, &defines)?;
        let grid = target.looping_grid(&kernel, lines.count * blocks);
        Ok(Launch::new(kernel, grid).read(src).read(flags))
    };

    let mut scratch = |data_type, is_used: bool| -> Planned<_> {
        let entries = if is_used { scratch_entries } else { 0 };
        Ok(plan.scratch(&MemoryDesc::contiguous([lines.count, entries], data_type)?))
    };
    let totals = scratch(DataType::F32, true)?;
    let total_flags = scratch(DataType::U8, flags.is_some())?;
    for (level, &blocks) in levels.iter().enumerate() {
        let launch = launch("total_blocks", blocks)?;
        // SAFETY: each work-item reads one block of the level that the last launch wrote, or of the
        // line, and writes its own entry of the level above.
        unsafe {
            plan.push(
                launch
                    .write(&totals)
                    .write(&total_flags)
                    .value(params(level)),
            )
        };
    }
    let launch = launch("scan_blocks", length.div_ceil(BLOCK))?;
    let launch = launch.read(&totals).read(&total_flags).write(dst);
    // SAFETY: every level has been written. A work-item reads only its own block of the line, and
    // each element before it writes that element's sum, so dst may be src.
    unsafe { plan.push(launch.value(params(levels.len()))) };
    Ok(())
}
