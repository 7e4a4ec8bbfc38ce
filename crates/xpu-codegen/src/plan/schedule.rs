//! Decides how a kernel's work is spread over work-items.

use xpu_onednn::hardware::{Architecture, Processor};

use super::pressure::registers_for_a_vector;
use super::tiles::tile;
use crate::fuse::body::{Body, Expr};
use crate::id::{BufferId, KernelId};
use crate::index::{Index, Lanes, Var};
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

/// The longest row that one work-item reduces faster than a team would.
const SHORT_ROW: usize = 32;
/// The most operations that unrolling a resident row may write out. More would compile slowly.
const MAX_UNROLLED: usize = 640;
/// The loop iterations that make a CPU's work-group worth handing to a thread.
const CPU_GROUP_WORK: usize = 256;
/// What a symbol is taken to be when choosing a schedule, which must then serve every value.
const TYPICAL_SYMBOL: i64 = 256;

/// A fused body, and which work-item computes which part of it.
///
/// An *item* is one iteration of the outer loops: a row of a softmax, or one vector of a pointwise
/// kernel. The work-items that share an item are its *team*.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScheduledKernel {
    pub body: Body,
    /// The variable that is vectorised, and so advances by `lanes`: the last outer or inner one.
    pub vector: Option<Var>,
    pub lanes: usize,
    /// If `lanes` may not divide that variable's extent, its vectors, the partial last one included.
    pub ragged: Option<Size>,
    pub items_per_group: usize,
    /// The work-items in a team.
    pub team: usize,
    /// Whether neighbouring work-items take neighbouring items, as for column sums. If not, they
    /// take neighbouring elements of one row. Either way their accesses coalesce.
    pub items_adjacent: bool,
    /// How many vectors of its row each work-item keeps in registers. `None` if the row is too long
    /// or symbolic, and each pass loads it again.
    pub resident: Option<usize>,
    /// The sub-group size that it must be compiled for, where that is not left to the compiler.
    pub sub_group: Option<usize>,
    pub processor: Processor,
}

impl ScheduledKernel {
    /// The one-dimensional work-group size that it must be launched with.
    pub(crate) fn group_size(&self) -> usize {
        self.items_per_group * self.team
    }

    /// How many items there are. A launch has `items / items_per_group` work-groups, rounded up.
    pub(crate) fn items(&self) -> Size {
        self.steps(&self.body.outer)
    }

    /// The iterations of the nested loops over `vars`, a vector counting as one.
    pub(crate) fn steps(&self, vars: &[Var]) -> Size {
        let steps = |&var: &Var| match (&self.body.extents[var], &self.ragged) {
            (extent, _) if self.vector != Some(var) => extent.clone(),
            (_, Some(vectors)) => vectors.clone(),
            (extent, None) => extent.divide(&self.lanes.into()).unwrap_or_default(),
        };
        Size::product(&vars.iter().map(steps).collect::<Vec<_>>())
    }

    /// An identifier for the kernel with this id in a plan. It holds nothing that a user named.
    pub(crate) fn name(&self, id: KernelId) -> String {
        let mut words: Vec<String> = Vec::new();
        for word in self.body.operations() {
            if words.len() < 4 && !words.contains(&word) {
                words.push(word);
            }
        }
        format!(
            "k{id}_{}",
            if words.is_empty() {
                "copy".into()
            } else {
                words.join("_")
            }
        )
    }
}

fn estimate(size: &Size) -> usize {
    // Subtracted symbols are left out, or `h - h/2` and `end - start` would look empty.
    let value = size
        .without_subtracted_symbols()
        .evaluate(|_| TYPICAL_SYMBOL);
    value.unwrap_or(i64::MAX).clamp(1, 1 << 40) as usize
}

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

/// Schedules a body. The vector count of a ragged kernel may become a new quotient in `symbols`.
pub(super) fn schedule(
    body: Body,
    architecture: &Architecture,
    symbols: &mut Symbols,
) -> ScheduledKernel {
    let mut kernel = ScheduledKernel {
        items_adjacent: runs_across_rows(&body),
        body,
        vector: None,
        lanes: 1,
        ragged: None,
        items_per_group: 1,
        team: 1,
        resident: None,
        sub_group: None,
        processor: architecture.processor,
    };
    vectorise(&mut kernel, architecture, symbols);
    if kernel.body.inner.is_empty() && kernel.ragged.is_none() {
        tile(&mut kernel.body, kernel.lanes);
    }
    match architecture.processor {
        Processor::Gpu => share_rows(&mut kernel, architecture),
        Processor::Cpu => {
            let work = estimate(&kernel.steps(&kernel.body.inner));
            let items = (CPU_GROUP_WORK / work).next_power_of_two();
            kernel.items_per_group = items.min(largest_group(architecture));
        }
    }
    kernel
}

/// The most work-items that a generated kernel's group has: a power of two.
pub(crate) fn largest_group(architecture: &Architecture) -> usize {
    let allowed = architecture.max_group_size;
    1 << allowed.clamp(1, architecture.gpu_group_size).ilog2()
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
    let consecutive = body
        .accesses()
        .filter(|(_, index)| is_consecutive(index, var));
    let sizes = consecutive.map(|(buffer, _)| body.buffers[buffer].size_in_bytes());
    // A column's accumulator is 4 bytes, in local memory too. Elsewhere the floor of 2 keeps a
    // kernel of bytes to 8 lanes, since each takes a whole register.
    let lane_bytes = sizes.fold(if has_columns { 4 } else { 2 }, usize::max);
    let widest = match kernel.processor {
        Processor::Cpu => architecture.cpu_lanes,
        Processor::Gpu => architecture.gpu_vector_bytes / lane_bytes,
    };
    let extent = &body.extents[var];
    let exact = extent.power_of_two_factor(widest);
    // A GPU gains nothing from vectors that are not aligned.
    let suits = |(_, index): (BufferId, &Index)| match index.lanes(var, widest) {
        Lanes::Uniform => true,
        Lanes::Consecutive { aligned } => aligned || kernel.processor == Processor::Cpu,
        Lanes::Scattered => false,
    };
    // An odd or symbolic extent would get narrow vectors or none. If it is long, wide ones with a
    // partial last vector are faster, but a team cannot handle that.
    let works_alone = body.inner.is_empty() || (kernel.processor == Processor::Cpu && !has_columns);
    if works_alone
        && 4 * exact <= widest
        && estimate(extent) >= 4 * widest
        && body.accesses().all(suits)
    {
        kernel.ragged = Some(symbols.quotient(&(extent + &(widest - 1).into()), widest as i64));
    }
    kernel.lanes = if kernel.ragged.is_some() {
        widest
    } else {
        exact
    };
    kernel.vector = (kernel.lanes > 1).then_some(var);
}

/// Chooses a GPU's teams and work-group, and whether rows stay in registers.
fn share_rows(kernel: &mut ScheduledKernel, architecture: &Architecture) {
    let warp = architecture.coalesced_items;
    let row = kernel.steps(&kernel.body.inner);
    let (items, length) = (estimate(&kernel.items()), estimate(&row));
    let mut group = largest_group(architecture);
    if kernel.items_adjacent {
        let values = kernel.body.values.iter();
        let accumulators = values.filter(|value| matches!(value.expr, Expr::Reduce(..)));
        let bytes: usize = accumulators
            .map(|value| value.dtype.size_in_bytes().max(4))
            .sum();
        // A team joins its accumulators through local memory.
        while (group * bytes * kernel.lanes) as u64 > architecture.light_local_memory {
            group /= 2;
        }
        if length > SHORT_ROW {
            // A warp's worth of columns side by side; the rest of the group splits their length.
            let neighbours = items.next_power_of_two().min(warp);
            kernel.team = (group / neighbours).min(length / 4).next_power_of_two();
        }
    } else {
        if length * kernel.lanes > SHORT_ROW {
            kernel.team = length.div_ceil(2).next_power_of_two().min(group);
        }
        // Small teams share a group of four warps, so that a barrier holds up few rows.
        group = group.min(kernel.team.max(4 * warp));
    }
    kernel.items_per_group = group / kernel.team;
    let vectors = row
        .as_fixed()
        .map(|row| (row as usize).div_ceil(kernel.team));
    let most = (architecture.register_vectors).min(MAX_UNROLLED / kernel.body.values.len());
    kernel.resident =
        vectors.filter(|&vectors| vectors <= most && fits_registers(kernel, vectors, architecture));
    // Where the choice is between 16 lanes and 32, the compiler may take 32 and spill, as it does
    // for Data Center GPU Max. Where 8 is possible too, it takes the widest that fits.
    kernel.sub_group = (architecture.xe_thread.map(|thread| thread.lanes))
        .filter(|&lanes| lanes == 16 && !kernel.body.inner.is_empty());
}

/// Whether so many vectors of a row leave half of the registers for the arithmetic on them, in the
/// smallest sub-group.
fn fits_registers(kernel: &ScheduledKernel, vectors: usize, architecture: &Architecture) -> bool {
    architecture.xe_thread.is_none_or(|thread| {
        let held = vectors * registers_for_a_vector(&kernel.body, kernel.lanes);
        held <= thread.floats_for_an_item(thread.lanes) / 2
    })
}
