//! Seeded choices that random problems share.

use fastrand::Rng;

use crate::{
    dnnl::Layout,
    syntax::{shape, tag::Tag},
};

/// Draws the parts of a random problem.
pub(crate) struct Dice {
    pub(crate) rng: Rng,
    /// Keeps problems small enough for a simulator.
    pub(crate) tiny: bool,
    /// Whether a primitive's problem has a sum of millions of terms.
    pub(crate) long: bool,
}

impl Dice {
    /// The generator of problem `index`, which depends on no other problem.
    pub(crate) fn new(seed: u64, index: u64, tiny: bool) -> Self {
        Self {
            rng: Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(
                &index.to_le_bytes(),
                seed,
            )),
            tiny,
            long: false,
        }
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub(crate) fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    /// A size up to `limit`: 1, small, near a power of two, where tiles and vectors end, or any.
    pub(crate) fn size(&mut self, limit: usize) -> usize {
        let size = match self.rng.u32(..8) {
            0 => 1,
            1..=3 => self.rng.usize(2..=9),
            4..=6 => (2 << self.rng.u32(..=limit.max(2).ilog2())) + self.pick(&[0, 1, 1, 1, 2]) - 1,
            _ => self.rng.usize(1..=limit.max(1)),
        };
        size.min(limit).max(1)
    }

    /// Sizes with a modest product, now and then with a 0.
    pub(crate) fn dims(&mut self, ranks: std::ops::RangeInclusive<usize>) -> Vec<usize> {
        let mut budget = if self.tiny {
            200
        } else {
            self.pick(&[500, 20_000, 200_000])
        };
        let mut dims = Vec::new();
        for _ in 0..self.rng.usize(ranks) {
            let size = self.size(budget);
            budget /= size;
            dims.push(size);
        }
        if !dims.is_empty() && self.one_in(30) {
            dims[0] = 0;
        }
        self.rng.shuffle(&mut dims);
        dims
    }

    /// The length of a long sum, in a tensor that has `others` elements for each of its terms.
    pub(crate) fn long_size(&mut self, others: usize) -> usize {
        let elements = self.rng.usize(20_000_000..40_000_000);
        elements / others
    }

    /// Sizes for a tensor that is reduced, and the axis to reduce: the last one half of the time.
    pub(crate) fn rows(&mut self, most_axes: usize, always_last: bool) -> (Vec<usize>, usize) {
        let mut dims = match self.long {
            true => (0..self.rng.usize(1..=3))
                .map(|_| self.pick(&[1, 1, 2]))
                .collect(),
            false => self.dims(1..=most_axes),
        };
        let axis = match always_last || self.rng.bool() {
            true => dims.len() - 1,
            false => self.rng.usize(..dims.len()),
        };
        if self.long {
            dims[axis] = 1;
            dims[axis] = self.long_size(dims.iter().product());
        }
        (dims, axis)
    }

    /// `dims` with some sizes set to 1.
    pub(crate) fn squashed(&mut self, dims: &[usize]) -> Vec<usize> {
        dims.iter()
            .map(|&size| if self.one_in(3) { 1 } else { size })
            .collect()
    }

    pub(crate) fn float(&mut self) -> &'static str {
        self.pick(&["f32", "f32", "f16", "bf16"])
    }

    pub(crate) fn any_type(&mut self) -> &'static str {
        self.pick(&["f32", "f16", "bf16", "s32", "s8", "u8"])
    }

    /// Types for `count` tensors, mostly one for all.
    pub(crate) fn floats(&mut self, count: usize) -> String {
        let count = if self.one_in(5) { count } else { 1 };
        (0..count)
            .map(|_| self.float())
            .collect::<Vec<_>>()
            .join(":")
    }

    /// Any order of axes, with up to `blocks` inner blocks.
    pub(crate) fn shuffled_tag(&mut self, rank: usize, blocks: usize) -> Tag {
        let mut order: Vec<usize> = (0..rank).collect();
        self.rng.shuffle(&mut order);
        let sizes: &[usize] = if self.tiny {
            &[2, 3, 4]
        } else {
            &[2, 3, 4, 8, 16]
        };
        let blocks = blocks.min(Layout::MAX_LEVELS.saturating_sub(rank));
        let blocks =
            (0..self.rng.usize(..=blocks)).map(|_| (self.rng.usize(..rank), self.pick(sizes)));
        Tag {
            order,
            blocks: blocks.collect(),
        }
    }

    /// A tag, mostly one of those that the fast implementations take.
    pub(crate) fn tag(&mut self, rank: usize) -> String {
        // Padding a short axis to a block would multiply a long problem's memory.
        match self.rng.u32(..if self.long { 6 } else { 8 }) {
            0..=3 => "abx".into(),
            4 | 5 => "axb".into(),
            _ => self.shuffled_tag(rank, 2).text(),
        }
    }

    /// A tag for a tensor whose layout the primitive may choose.
    pub(crate) fn dtag(&mut self, rank: usize) -> String {
        if self.one_in(3) {
            "any".into()
        } else {
            self.tag(rank)
        }
    }

    /// Types and layouts for a primitive that keeps the shape, and can run in place.
    pub(crate) fn unary(&mut self, dims: &[usize]) -> String {
        let stag = self.tag(dims.len());
        if self.one_in(4) {
            return format!(
                "--dt={} --tag={stag} --inplace=true {}",
                self.float(),
                self.placement(&[])
            );
        }
        let (types, dtag) = (self.floats(2), self.dtag(dims.len()));
        format!(
            "--dt={types} --stag={stag} --dtag={dtag} {}",
            self.placement(&[dims, dims])
        )
    }

    /// Strides with gaps, in any order of axes.
    pub(crate) fn strides(&mut self, dims: &[usize]) -> String {
        let order = if self.rng.bool() {
            (0..dims.len()).collect()
        } else {
            self.shuffled_tag(dims.len(), 0).order
        };
        let (mut strides, mut stride) = (vec![0; dims.len()], self.pick(&[1, 1, 1, 2]));
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride = stride * dims[axis].max(1) + self.pick(&[0, 0, 1, 4]);
        }
        shape::text(&strides)
    }

    /// Sometimes a `--strides` option for tensors of these shapes, and sometimes an `--offset`.
    pub(crate) fn placement(&mut self, shapes: &[&[usize]]) -> String {
        let mut strides = |dims: &&[usize]| {
            if !self.long && self.one_in(6) {
                self.strides(dims)
            } else {
                String::new()
            }
        };
        let strides = shapes
            .iter()
            .map(&mut strides)
            .collect::<Vec<_>>()
            .join(":");
        let strides = if strides.contains(|c| c != ':') {
            &strides
        } else {
            ""
        };
        format!(
            "--strides={strides} --offset={}",
            self.pick(&["", "", "", "1", "3", "64"])
        )
    }
}
