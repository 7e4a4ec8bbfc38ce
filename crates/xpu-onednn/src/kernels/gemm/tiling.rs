//! The tile shapes that a kernel can be built with.

/// What one work-group multiplies at a time, and how it divides that among its work-items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiling {
    /// The rows of the result that a work-group computes.
    pub m: usize,
    /// Its columns.
    pub n: usize,
    /// How far along k one step of the main loop goes.
    pub k: usize,
    /// How many steps' tiles local memory holds at once.
    pub stages: usize,
    /// The grid of work-items, warps or sub-groups that share the tile.
    pub parts: [usize; 2],
    /// Roughly the GFLOP/s of a GPU's core that has all its `resident_groups`. It ranks the tilings
    /// of one variant, so mostly its ratio to theirs matters.
    pub gflops: usize,
    /// How many work-groups a GPU's core can hold at once: its occupancy.
    pub resident_groups: usize,
    /// Ends the tiling's name. Tuning files store names, so a name must always mean the same tiling:
    /// one that is added with the `m`, `n` and `k` of another needs a suffix, such as `-4stages`.
    pub suffix: &'static str,
}

impl Tiling {
    pub(crate) const fn new([m, n, k]: [usize; 3], stages: usize, parts: [usize; 2]) -> Self {
        Self {
            m,
            n,
            k,
            stages,
            parts,
            gflops: 1,
            resident_groups: 1,
            suffix: "",
        }
    }

    /// Adds what `schedule::fastest_split` needs to estimate this tiling's time.
    pub(crate) const fn rated(self, gflops: usize, resident_groups: usize) -> Self {
        Self {
            gflops,
            resident_groups,
            ..self
        }
    }

    /// Sets the `suffix`.
    pub(super) const fn named(self, suffix: &'static str) -> Self {
        Self { suffix, ..self }
    }

    pub(super) fn part_count(&self) -> usize {
        self.parts[0] * self.parts[1]
    }

    /// The sums that each lane holds, if a part is a sub-group of `lanes`. On an Intel GPU each takes a
    /// register. With runs a lane holds them twice.
    pub(super) fn sums_for_a_lane(&self, lanes: usize, has_runs: bool) -> usize {
        let once = self.m * self.n / (self.part_count() * lanes);
        if has_runs { 2 * once } else { once }
    }
}
