//! Decides how a kernel's work is spread over work-items.

use super::tiles::tile;
use crate::fuse::body::{Body, Expr};
use crate::id::{BufferId, KernelId, SymbolId};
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

/// What scheduling needs to know of a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub schedule: Schedule,
    /// The largest work-group to use: a power of two.
    pub max_group: usize,
    /// The lanes of a vector under [`Schedule::Cpu`]: a power of two up to 16.
    pub cpu_lanes: usize,
}

impl Machine {
    /// Any GPU. Every work-group is then a multiple of 32 work-items.
    pub(crate) const GPU: Self = Self {
        schedule: Schedule::Gpu,
        max_group: 256,
        cpu_lanes: 8,
    };
}

/// The widest access of one GPU work-item.
pub(crate) const VECTOR_BYTES: usize = 16;
/// How many neighbouring work-items of a GPU access memory together.
const WARP: usize = 32;
/// The longest row that one work-item reduces faster than a team would.
const SHORT_ROW: usize = 32;
/// Half of what every device has.
const LOCAL_BYTES: usize = 16 << 10;
/// The most vectors of a row that one work-item keeps in registers.
const MAX_RESIDENT: usize = 16;
/// The most values, times those vectors, that are worth writing out in full.
const MAX_UNROLLED: usize = 640;
/// What a symbol is taken to be when choosing a schedule.
const TYPICAL: i64 = 256;

/// A fused body, and who computes which part of it.
///
/// An item is a value of the outer variables, or a vector of them. A work-group takes
/// `items_per_group` items, and each item has a team of work-items.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScheduledKernel {
    pub body: Body,
    /// The last outer or inner variable, if it advances by `lanes`.
    pub vector: Option<Var>,
    pub lanes: usize,
    /// How many vectors cover that variable, if the last may be partial.
    pub ragged: Option<Size>,
    pub items_per_group: usize,
    pub team: usize,
    /// Whether neighbouring work-items take neighbouring items, and not places in one row.
    pub items_adjacent: bool,
    /// How many vectors of its row each work-item keeps in registers; `None` if it loops.
    pub resident: Option<usize>,
    pub schedule: Schedule,
}

impl ScheduledKernel {
    /// The one-dimensional work-group size that it must be launched with.
    pub(crate) fn group_size(&self) -> usize {
        self.items_per_group * self.team
    }

    /// The grid is this over `items_per_group` work-groups, rounded up.
    pub(crate) fn items(&self) -> Size {
        self.steps(&self.body.outer)
    }

    /// How many steps `vars` take together, a vector counting as one.
    pub(crate) fn steps(&self, vars: &[Var]) -> Size {
        let steps = |&var: &Var| match (&self.body.extents[var], &self.ragged) {
            (extent, _) if self.vector != Some(var) => extent.clone(),
            (_, Some(vectors)) => vectors.clone(),
            (extent, None) => extent.divide(&self.lanes.into()).unwrap_or_default(),
        };
        Size::product(&vars.iter().map(steps).collect::<Vec<_>>())
    }

    /// The symbols that it takes as arguments, in order.
    pub(crate) fn symbols(&self) -> Vec<SymbolId> {
        let mut symbols: Vec<SymbolId> = self.body.extents.iter().flat_map(Size::symbols).collect();
        symbols.extend(self.ragged.iter().flat_map(Size::symbols));
        let values = self.body.values.iter().map(|value| &value.expr);
        for expr in values.clone() {
            if let Expr::Size(size)
            | Expr::IsWithin(_, size)
            | Expr::Load {
                bound: Some(size), ..
            } = expr
            {
                symbols.extend(size.symbols());
            }
        }
        for index in values
            .filter_map(Expr::index)
            .chain(self.body.stores.iter().map(|store| &store.index))
        {
            index.clone().rewrite(&mut |index| {
                symbols.extend(index.offset.symbols());
                for (atom, coefficient) in &index.terms {
                    symbols.extend(coefficient.symbols());
                    if let Atom::Div(_, size)
                    | Atom::Mod(_, size)
                    | Atom::Within(_, size)
                    | Atom::Data { size, .. } = atom
                    {
                        symbols.extend(size.symbols());
                    }
                }
            });
        }
        symbols.sort_unstable();
        symbols.dedup();
        symbols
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
    let value = size.evaluate(|_| TYPICAL);
    value.unwrap_or(i64::MAX).clamp(1, 1 << 40) as usize
}

fn is_consecutive(index: &Index, var: Var) -> bool {
    matches!(index.lanes(var, 1), Lanes::Consecutive { .. })
}

/// Whether more of a row's accesses are consecutive across rows than along them.
fn runs_across_rows(body: &Body) -> bool {
    let count = |vars: &[Var]| {
        let along = |index: &Index| vars.last().is_some_and(|&var| is_consecutive(index, var));
        body.accesses()
            .filter(|(_, index)| body.uses_inner(index) && along(index))
            .count()
    };
    body.inner.is_empty() || count(&body.outer) > count(&body.inner)
}

/// A ragged kernel may add a quotient to `symbols`.
pub(super) fn schedule(body: Body, machine: Machine, symbols: &mut Symbols) -> ScheduledKernel {
    let mut kernel = ScheduledKernel {
        items_adjacent: runs_across_rows(&body),
        body,
        vector: None,
        lanes: 1,
        ragged: None,
        items_per_group: 1,
        team: 1,
        resident: None,
        schedule: machine.schedule,
    };
    vectorise(&mut kernel, machine.cpu_lanes, symbols);
    if kernel.body.inner.is_empty() && kernel.ragged.is_none() {
        tile(&mut kernel.body, kernel.lanes);
    }
    match machine.schedule {
        Schedule::Gpu => share_rows(&mut kernel, machine.max_group),
        Schedule::Cpu => {
            // Enough work in a group to hide its dispatch, and enough groups for every core.
            let work = estimate(&kernel.steps(&kernel.body.inner));
            kernel.items_per_group = (256 / work).next_power_of_two().min(machine.max_group);
        }
    }
    kernel
}

fn vectorise(kernel: &mut ScheduledKernel, cpu_lanes: usize, symbols: &mut Symbols) {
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
    let widest = match kernel.schedule {
        Schedule::Cpu => cpu_lanes,
        // Each column has an accumulator of its own, in local memory too.
        Schedule::Gpu => VECTOR_BYTES / sizes.fold(if has_columns { 4 } else { 2 }, usize::max),
    };
    let extent = &body.extents[var];
    let exact = extent.power_of_two_factor(widest);
    // A GPU gains nothing from vectors that are not aligned.
    let suits = |(_, index): (BufferId, &Index)| match index.lanes(var, widest) {
        Lanes::Uniform => true,
        Lanes::Consecutive { aligned } => aligned || kernel.schedule == Schedule::Cpu,
        Lanes::Scattered => false,
    };
    let works_alone = body.inner.is_empty() || (kernel.schedule == Schedule::Cpu && !has_columns);
    if works_alone
        && 4 * exact <= widest
        && estimate(extent) >= 4 * widest
        && body.accesses().all(suits)
    {
        kernel.ragged = symbols
            .quotient(&(extent + &(widest - 1).into()), widest as i64)
            .ok();
    }
    kernel.lanes = if kernel.ragged.is_some() {
        widest
    } else {
        exact
    };
    kernel.vector = (kernel.lanes > 1).then_some(var);
}

fn share_rows(kernel: &mut ScheduledKernel, max_group: usize) {
    let row = kernel.steps(&kernel.body.inner);
    let (items, length) = (estimate(&kernel.items()), estimate(&row));
    let mut group = max_group;
    if kernel.items_adjacent {
        let values = kernel.body.values.iter();
        let accumulators = values.filter(|value| matches!(value.expr, Expr::Reduce(..)));
        let bytes: usize = accumulators
            .map(|value| value.dtype.size_in_bytes().max(4))
            .sum();
        while group * bytes * kernel.lanes > LOCAL_BYTES {
            group /= 2;
        }
        if length > SHORT_ROW {
            let neighbours = items.next_power_of_two().min(WARP);
            kernel.team = (group / neighbours).min(length / 4).next_power_of_two();
        }
    } else {
        if length * kernel.lanes > SHORT_ROW {
            kernel.team = length.div_ceil(2).next_power_of_two().min(group);
        }
        group = group.min(kernel.team.max(4 * WARP));
    }
    kernel.items_per_group = group / kernel.team;
    let vectors = row
        .as_fixed()
        .map(|row| (row as usize).div_ceil(kernel.team));
    let most = MAX_RESIDENT.min(MAX_UNROLLED / kernel.body.values.len());
    kernel.resident = vectors.filter(|&vectors| vectors <= most);
}
