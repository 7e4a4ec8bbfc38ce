//! Decides how a launch of small matrix products is spread over work-items.

use xpu_onednn::hardware::{Architecture, Processor, Shuffles};

use super::kernel::ScheduledKernel;
use super::teams::usual_group;
use crate::fuse::body::{Body, Expr};
use crate::fuse::product_launch::{Part, Products, Stage};
use crate::fuse::products::small::{ProductLimits, SLICE, VECTOR_BYTES};
use crate::id::{ProductsId, SymbolId};

/// The terms that one lane may add up in a row, within the library's bound for a dot product.
const MAX_CHAIN: usize = 512;
/// The most vectors of a row that a work-item keeps while it finds the statistics of a norm.
const MAX_RESIDENT: usize = 4;
/// The work-group on NVIDIA's and Intel's GPUs, whose cores hold so many.
const LARGE_GROUP: usize = 512;
/// More teams would leave a small product with few groups.
const MAX_TEAMS: usize = 16;
/// The weights that make the cost of one more group on a CPU negligible.
const CPU_GROUP_WEIGHTS: usize = 1 << 20;

pub(super) fn limits(architecture: &Architecture) -> ProductLimits {
    match architecture.processor {
        Processor::Gpu => ProductLimits {
            // With more rows the library wins despite its launches, above all on matrix instructions.
            max_rows: if architecture.matrix_unit.is_some() {
                2
            } else {
                4
            },
            max_input: usize::MAX,
            max_words: MAX_CHAIN * usual_group(architecture) / 8,
        },
        // The input is kept in local memory, with a sum for every word and room for the results.
        Processor::Cpu => ProductLimits {
            max_rows: 8,
            max_input: architecture.local_memory as usize / 6,
            max_words: MAX_CHAIN * architecture.cpu_lanes,
        },
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScheduledProducts {
    pub products: Products<ScheduledKernel>,
    pub spread: Spread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spread {
    Teams(Teams),
    Alone(Alone),
}

/// For a GPU: the work-items of a *team* each take a slice of the depth. They keep that slice of the
/// input in registers, and walk through the team's columns a *tile* at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Teams {
    pub group_size: usize,
    pub team: usize,
    /// The teams of a group. Work-items that are left over only help with the input.
    pub teams: usize,
    /// The elements in a slice.
    pub slice: usize,
    /// The columns of one team, a multiple of every tile.
    pub columns: usize,
    /// Whether a work-item has the registers to load one tile of codes while it unpacks another.
    pub overlaps: bool,
    /// Whether it loads its slice of the input first of all. Intel's GPUs have too few registers.
    pub preloads_input: bool,
    /// Whether weights can be loaded past the caches, which then keep the code and the input.
    pub streams: bool,
    /// Whether the device computes with subnormal floats, and at full speed.
    pub has_subnormals: bool,
    pub sub_group: Option<usize>,
}

/// For a CPU: a group is one work-item, whose vectors run along the depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Alone {
    pub lanes: usize,
    /// The columns of one group: whole vectors of every epilogue.
    pub columns: usize,
}

impl Teams {
    /// Forms teams for this depth, in a group of at most `largest` work-items.
    fn share_out(&mut self, depth: usize, largest: usize) {
        let slices = depth / self.slice;
        self.team = slices.div_ceil(slices.div_ceil(largest));
        self.teams = (largest / self.team).min(MAX_TEAMS);
        self.group_size = (self.team * self.teams).next_power_of_two();
    }

    /// The most columns that a team can have, with this many floats of local memory for the group.
    fn columns_in(&self, floats: usize, products: &Products) -> usize {
        let reductions = products
            .input
            .kernel
            .values
            .iter()
            .filter(|value| matches!(value.expr, Expr::Reduce(..)));
        let for_an_item: usize = reductions
            .map(|value| value.dtype.size_in_bytes().div_ceil(4))
            .sum();
        // The shares are added up through a second array, with an entry for each sum or for each
        // work-item, whichever are more.
        let taken = (products.rows * for_an_item + 1) * self.group_size;
        floats.saturating_sub(taken) / (products.rows * self.teams * (self.pitch() + 1))
    }

    /// The distance between the shares of two sums in local memory. It is odd, so that those lie in
    /// different banks.
    pub(crate) fn pitch(&self) -> usize {
        self.team | 1
    }

    /// The words in one load of a part's weights, and the loads in a slice.
    pub(crate) fn vectors<K>(&self, part: &Part<K>) -> (usize, usize) {
        let words = self.slice / part.per_word();
        let lanes = words.min(VECTOR_BYTES / 4);
        (lanes, words / lanes)
    }

    /// Two columns are enough loads at once, and more would only make the code longer.
    pub(crate) fn tile_columns<K>(&self, part: &Part<K>) -> usize {
        part.units.columns.len().max(part.per_word().min(2))
    }

    /// How many tiles a work-item has loaded or is loading.
    pub(crate) fn tiles_ahead<K>(&self, part: &Part<K>) -> usize {
        let wanted = if self.overlaps && part.weights[0].quantization.is_some() {
            2
        } else {
            1
        };
        wanted.min(self.columns / self.tile_columns(part))
    }
}

impl ScheduledProducts {
    pub(crate) fn group_size(&self) -> usize {
        match self.spread {
            Spread::Teams(teams) => teams.group_size,
            Spread::Alone(_) => 1,
        }
    }

    pub(crate) fn units_per_group<K>(&self, part: &Part<K>) -> usize {
        let columns = match self.spread {
            Spread::Teams(teams) => teams.teams * teams.columns,
            Spread::Alone(alone) => alone.columns,
        };
        columns / part.units.columns.len()
    }

    /// The work-groups of one part. Those of all parts follow each other in the launch.
    pub(crate) fn groups_of<K>(&self, part: &Part<K>) -> usize {
        part.units.count().div_ceil(self.units_per_group(part))
    }

    pub(crate) fn groups(&self) -> usize {
        self.products
            .parts
            .iter()
            .map(|part| self.groups_of(part))
            .sum()
    }

    /// The symbols whose values follow its buffers in a launch, in ascending order.
    pub(crate) fn symbols(&self) -> Vec<SymbolId> {
        let mut symbols: Vec<_> = self
            .products
            .stages()
            .flat_map(|stage| stage.kernel.symbols())
            .collect();
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    /// An identifier for the kernel with this id in a plan, which shows its shape in a profile.
    pub(crate) fn name(&self, id: ProductsId) -> String {
        let Products { rows, depth, .. } = self.products;
        format!("p{id}_matmul_{rows}x{depth}x{}", columns_of(&self.products))
    }
}

/// The columns that the launch computes.
fn columns_of<K>(products: &Products<K>) -> usize {
    products.parts.iter().map(Part::columns).sum()
}

pub(super) fn schedule(products: Products, architecture: &Architecture) -> ScheduledProducts {
    let spread = match architecture.processor {
        Processor::Gpu => Spread::Teams(teams(&products, architecture)),
        Processor::Cpu => Spread::Alone(alone(&products, architecture)),
    };
    let (input_lanes, epilogue_lanes, team) = match spread {
        Spread::Teams(teams) => {
            let loaded = |part| teams.vectors(part).0 * part.per_word();
            let widest = products
                .input
                .kernel
                .buffers
                .iter()
                .map(|dtype| dtype.size_in_bytes());
            let lanes = architecture.gpu_vector_bytes / widest.fold(2, usize::max);
            (
                products.parts.iter().map(loaded).fold(lanes, usize::min),
                1,
                teams.group_size,
            )
        }
        Spread::Alone(alone) => (alone.lanes, alone.lanes, 1),
    };
    let Stage {
        kernel: body,
        buffers,
    } = products.input;
    let last = body.inner.last().or(body.outer.last());
    let lanes = last.map_or(1, |&var| body.extents[var].power_of_two_factor(input_lanes));
    let mut kernel = stage_kernel(body, lanes, architecture);
    kernel.team = team;
    let vectors = (products.depth / lanes).div_ceil(team);
    kernel.resident = (vectors <= MAX_RESIDENT).then_some(vectors);
    let part = |Part {
                    weights,
                    epilogue,
                    units,
                }: Part| {
        let last = epilogue.kernel.outer.last();
        let lanes = last.map_or(1, |&var| {
            units.extents[var].power_of_two_factor(epilogue_lanes)
        });
        let kernel = stage_kernel(epilogue.kernel, lanes, architecture);
        Part {
            weights,
            epilogue: Stage {
                kernel,
                buffers: epilogue.buffers,
            },
            units,
        }
    };
    let products = Products {
        rows: products.rows,
        depth: products.depth,
        input: Stage { kernel, buffers },
        parts: products.parts.into_iter().map(part).collect(),
        buffers: products.buffers,
        read_count: products.read_count,
    };
    ScheduledProducts { products, spread }
}

/// A stage whose vectors run along its fastest variable.
fn stage_kernel(body: Body, lanes: usize, architecture: &Architecture) -> ScheduledKernel {
    ScheduledKernel {
        vector: (body.inner.last().or(body.outer.last()).copied()).filter(|_| lanes > 1),
        lanes,
        ..ScheduledKernel::plain(body, architecture.processor)
    }
}

fn teams(products: &Products, architecture: &Architecture) -> Teams {
    let takes_ptx = architecture.shuffles == Some(Shuffles::Ptx);
    // A work-item holds its slice of every row, and the words of that slice in every column of a unit.
    let registers = if architecture.spare_registers {
        SLICE
    } else {
        SLICE / 2
    };
    let words_in = |part: &Part| part.units.columns.len().div_ceil(2 * part.per_word());
    let held = products
        .parts
        .iter()
        .map(words_in)
        .fold(products.rows, usize::max);
    let mut spread = Teams {
        group_size: 1,
        team: 1,
        teams: 1,
        slice: (registers / held.next_power_of_two()).max(8),
        columns: 0,
        overlaps: architecture.spare_registers,
        preloads_input: architecture.xe_thread.is_none(),
        // The hint came with Volta, and `async_copy` with the architecture after it.
        streams: takes_ptx && architecture.async_copy,
        has_subnormals: takes_ptx,
        sub_group: (architecture.xe_thread.map(|thread| thread.lanes)).filter(|&lanes| lanes == 16),
    };
    let tile = products
        .parts
        .iter()
        .map(|part| spread.tile_columns(part))
        .fold(1, usize::max);
    // Work-items with many registers fill a core sooner.
    let groups_on_a_core = if architecture.spare_registers { 1 } else { 2 };
    let floats = architecture.static_local_memory as usize / 4 / groups_on_a_core;
    let is_known = architecture.spare_registers || architecture.xe_thread.is_some();
    let mut largest = if is_known {
        LARGE_GROUP
    } else {
        architecture.gpu_group_size
    };
    largest = 1 << architecture.max_group_size.clamp(1, largest).ilog2();
    let most = loop {
        spread.share_out(products.depth, largest);
        let most = spread.columns_in(floats, products) / tile * tile;
        if most > 0 || largest == 1 {
            break most.max(tile);
        }
        largest /= 2;
    };
    // Each group computes the input again, so there are as few as keep every core busy: all at once
    // if local memory allows, or else in equal waves.
    let waves = |columns: usize| {
        let of_part = |part: &Part| part.columns().div_ceil(spread.teams * columns);
        let groups: usize = products.parts.iter().map(of_part).sum();
        groups.div_ceil(groups_on_a_core * architecture.cores)
    };
    let fewest = (tile..most)
        .step_by(tile)
        .find(|&columns| waves(columns) == waves(most));
    Teams {
        columns: fewest.unwrap_or(most),
        ..spread
    }
}

fn alone(products: &Products, architecture: &Architecture) -> Alone {
    let lanes = architecture.cpu_lanes;
    let widest_unit = products
        .parts
        .iter()
        .map(|part| part.units.columns.len())
        .fold(1, usize::max);
    // Each group computes the input again, so a core gets several only if they are long. Those even
    // out cores of different speeds.
    let columns = columns_of(products);
    let each = (columns * products.depth / (architecture.cores * CPU_GROUP_WEIGHTS)).clamp(1, 8);
    let columns = columns.div_ceil(each * architecture.cores);
    Alone {
        lanes,
        columns: columns.next_multiple_of(lanes * widest_unit),
    }
}
