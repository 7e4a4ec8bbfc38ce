//! Decides how a kernel's work is spread over work-items.

use xpu_onednn::hardware::{Architecture, Processor, Shuffles};

use super::chunks::has_wide_accesses;
use super::flatten::flattened;
use super::kernel::{ScheduledKernel, estimate};
use super::teams::{self, SHORT_ROW};
use super::tiles::{tile, with_blocks};
use crate::dtype::DataType;
use crate::fuse::body::Body;
use crate::id::BufferId;
use crate::index::{Atom, Index, Lanes, Var};
use crate::size::Size;
use crate::symbols::Symbols;

/// The kind of device that generated kernels are shaped for. Either runs on any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// 16-byte accesses; a work-group shares each row of a reduction and keeps it in registers.
    Gpu,
    /// Vectors as wide as the processor's; one work-item loops over each row.
    Cpu,
}

impl Schedule {
    pub(crate) fn processor(self) -> Processor {
        match self {
            Self::Gpu => Processor::Gpu,
            Self::Cpu => Processor::Cpu,
        }
    }
}

/// The shortest row of fixed length that gets an [anchor](ScheduledKernel::anchor). A shorter one
/// stays in registers, which is worth more than wide loads.
const MIN_ANCHORED_ROW: i64 = 2048;
/// The most elements in the windows of one work-item. More take so many registers that few run at once.
const MAX_WINDOW_ELEMENTS: usize = 64;
/// The loop iterations that make a CPU's work-group worth handing to a thread.
const CPU_GROUP_WORK: usize = 256;

fn is_consecutive(index: &Index, var: Var) -> bool {
    matches!(index.lanes(var, 1), Lanes::Consecutive { .. })
}

/// Whether memory runs across the rows more than along them, as in a column sum of a row-major
/// matrix. A kernel without reductions has only that direction.
fn runs_across_rows(body: &Body) -> bool {
    let count = |vars: &[Var]| {
        let along = |index: &Index| vars.last().is_some_and(|&var| is_consecutive(index, var));
        body.accesses()
            .filter(|(_, index)| body.uses_inner(index) && along(index))
            .count()
    };
    body.inner.is_empty() || count(&body.outer) > count(&body.inner)
}

/// Schedules a body that reads tensors of these `lengths`. The vector count of a ragged kernel may
/// become a new quotient in `symbols`.
pub(super) fn schedule(
    body: Body,
    lengths: impl Iterator<Item = Size>,
    architecture: &Architecture,
    symbols: &mut Symbols,
) -> ScheduledKernel {
    let mut kernel = ScheduledKernel::plain(body, architecture.processor);
    kernel.items_adjacent = runs_across_rows(&kernel.body);
    if architecture.processor == Processor::Cpu {
        vectorise(&mut kernel, architecture, symbols);
        if kernel.body.inner.is_empty() && kernel.ragged.is_none() {
            tile(&mut kernel);
        }
        let work = estimate(&kernel.steps(&kernel.body.inner));
        let items = (CPU_GROUP_WORK / work).next_power_of_two();
        kernel.items_per_group = items.min(teams::usual_group(architecture));
        return kernel;
    }
    kernel.has_ptx_floats = architecture.shuffles == Some(Shuffles::Ptx) && architecture.async_copy;
    let limit = |(length, dtype): (Size, &DataType)| {
        length.power_of_two_factor(architecture.gpu_vector_bytes / dtype.size_in_bytes())
    };
    kernel.chunk_limits = lengths.zip(&kernel.body.buffers).map(limit).collect();
    if let Some(windows) = across_windows(&kernel, architecture) {
        return windows;
    }
    vectorise(&mut kernel, architecture, symbols);
    if kernel.body.inner.is_empty()
        && kernel.ragged.is_none()
        && !widen_by_flattening(&mut kernel, architecture)
        && let Some(rows) = tile(&mut kernel)
        && let Some(blocks) = with_blocks(&kernel, rows, architecture)
    {
        return blocks;
    }
    teams::share_rows(&mut kernel, architecture);
    kernel
}

/// If a large kernel without reductions has a quarter of a vector or less, tries to give it whole
/// ones by joining its last loops.
fn widen_by_flattening(kernel: &mut ScheduledKernel, architecture: &Architecture) -> bool {
    let body = &kernel.body;
    let stored = (body.stores.iter()).map(|store| body.buffers[store.buffer].size_in_bytes());
    let widest = architecture.gpu_vector_bytes / stored.fold(2, usize::max);
    let is_large = teams::fills_device(estimate(&body.count(&body.outer)) / 4, architecture);
    let is_narrow = (body.outer.last())
        .is_some_and(|&last| 4 * body.extents[last].power_of_two_factor(widest) <= widest);
    let wider = (is_large && is_narrow).then(|| flattened(body, widest));
    let Some(body) = wider.flatten() else {
        return false;
    };
    (kernel.vector, kernel.lanes) = (body.outer.last().copied(), widest);
    kernel.body = body;
    true
}

/// The kernel with a row in each lane, if its rows are a few elements each and overlap or lie side
/// by side, as a pool's windows do. Each work-item then reads several rows in a few wide loads.
fn across_windows(
    kernel: &ScheduledKernel,
    architecture: &Architecture,
) -> Option<ScheduledKernel> {
    let body = &kernel.body;
    let var = *body.outer.last()?;
    let length = body.count(&body.inner).as_fixed()?;
    if !(2..=SHORT_ROW as i64).contains(&length) {
        return None;
    }
    let along_row = body.accesses().filter(|(_, index)| body.uses_inner(index));
    let lane_bytes = along_row
        .map(|(buffer, _)| body.buffers[buffer].size_in_bytes())
        .max()?;
    let widest = architecture.gpu_vector_bytes / lane_bytes.max(2);
    let room = 1 << (MAX_WINDOW_ELEMENTS / length as usize).ilog2();
    let most = body.extents[var].power_of_two_factor(widest.min(room));
    (1..=most.ilog2()).rev().find_map(|log| {
        let mut across = ScheduledKernel {
            vector: Some(var),
            lanes: 1 << log,
            items_adjacent: true,
            ..kernel.clone()
        };
        teams::share_rows(&mut across, architecture);
        (across.resident.is_some() && has_wide_accesses(&across)).then_some(across)
    })
}

/// Whether the index reaches only the [start](Body::short_start) of a row.
fn is_short(body: &Body, index: &Index) -> bool {
    let is_start = |(atom, _): &(Atom, Size)| matches!(atom, Atom::Within(inside, size) if body.short_start(inside, size).is_some());
    index.terms.iter().any(is_start)
}

/// An [anchor](ScheduledKernel::anchor), if every access along the row is at the same positions.
fn find_anchor(body: &Body) -> Option<usize> {
    let [var] = body.inner[..] else { return None };
    let mut along_row =
        (body.accesses().enumerate()).filter(|(_, (_, index))| index.vars().contains(var));
    let (position, (_, anchor)) = along_row.next()?;
    let is_long = (body.extents[var].as_fixed()).is_none_or(|length| length >= MIN_ANCHORED_ROW);
    let is_plain = anchor.is_affine() && anchor.stride(var).is(1);
    (is_long && is_plain && along_row.all(|(_, (_, index))| index == anchor)).then_some(position)
}

/// Chooses the variable to vectorise, and the lanes.
fn vectorise(kernel: &mut ScheduledKernel, architecture: &Architecture, symbols: &mut Symbols) {
    let body = &kernel.body;
    let vars = if kernel.items_adjacent {
        &body.outer
    } else {
        &body.inner
    };
    let Some(&var) = vars.last() else { return };
    let has_columns = kernel.items_adjacent && !body.inner.is_empty();
    let extent = &body.extents[var];
    let has_halves = (body.accesses()).any(|(buffer, index)| {
        body.buffers[buffer].size_in_bytes() == 2 && is_consecutive(index, var)
    });
    let consecutive = body
        .accesses()
        .filter(|(_, index)| is_consecutive(index, var) && !is_short(body, index));
    let sizes = consecutive.map(|(buffer, index)| {
        let bytes = body.buffers[buffer].size_in_bytes();
        // A table of `f32` beside 16-bit data, such as a norm's scale, should not halve the data's
        // vectors. It is read as two chunks.
        let is_table = bytes == 4
            && kernel.chunk_limits.get(buffer) == Some(&4)
            && index.vars().iter().count() < body.outer.len() + body.inner.len()
            && extent.is_multiple_of(8)
            && has_halves;
        if is_table { 2 } else { bytes }
    });
    // A column's accumulator is 4 bytes, in local memory too. Elsewhere the floor of 2 keeps a
    // kernel of bytes to 8 lanes, since each takes a whole register.
    let lane_bytes = sizes.fold(if has_columns { 4 } else { 2 }, usize::max);
    let widest = match kernel.processor {
        Processor::Cpu => architecture.cpu_lanes,
        Processor::Gpu => architecture.gpu_vector_bytes / lane_bytes,
    };
    let exact = extent.power_of_two_factor(widest);
    // A GPU gains nothing from vectors that are not aligned.
    let suits = |(_, index): (BufferId, &Index)| match index.lanes(var, widest) {
        Lanes::Uniform => true,
        Lanes::Consecutive { aligned } => aligned || kernel.processor == Processor::Cpu,
        Lanes::Scattered => false,
    };
    // An odd or symbolic extent would get narrow vectors or none. If it is long, wide ones with a
    // partial last vector are faster. A team's rows start anywhere, so it also needs an anchor.
    let works_alone = body.inner.is_empty() || (kernel.processor == Processor::Cpu && !has_columns);
    let is_odd = 4 * exact <= widest && estimate(extent) >= 4 * widest;
    if is_odd && !works_alone && !has_columns {
        kernel.anchor = find_anchor(body);
    }
    if kernel.anchor.is_some() || (is_odd && works_alone && body.accesses().all(suits)) {
        kernel.ragged = Some(symbols.quotient(&(extent + &(widest - 1).into()), widest as i64));
    }
    kernel.lanes = if kernel.ragged.is_some() {
        widest
    } else {
        exact
    };
    kernel.vector = (kernel.lanes > 1).then_some(var);
}
