//! How far up memory is taken at each step, while tensors are placed from the bottom.

use std::collections::{BTreeMap, BTreeSet};

use super::Lifetime;

/// Consecutive steps of one height form a *level*. Neighbouring levels differ in height.
#[derive(Default)]
pub(super) struct Skyline {
    /// From the first step of each level to its last step and its height.
    levels: BTreeMap<usize, (usize, u64)>,
    by_height: BTreeSet<(u64, usize)>,
}

impl Skyline {
    pub(super) fn flat(steps: Lifetime) -> Self {
        let mut skyline = Self::default();
        skyline.insert(steps.first, steps.last, 0);
        skyline
    }

    /// The steps and the height of the lowest level.
    pub(super) fn lowest(&self) -> Option<(Lifetime, u64)> {
        let &(height, first) = self.by_height.first()?;
        let last = self.levels[&first].0;
        Some((Lifetime { first, last }, height))
    }

    /// The height of the lower of a level's neighbours.
    pub(super) fn lower_neighbour(&self, level: Lifetime) -> Option<u64> {
        let before = self.levels.range(..level.first).next_back();
        let after = self.levels.range(level.last + 1..).next();
        (before.into_iter().chain(after))
            .map(|(_, &(_, height))| height)
            .min()
    }

    /// Raises `steps`, which are all or part of `level`, to a greater height.
    pub(super) fn raise(&mut self, level: Lifetime, steps: Lifetime, height: u64) {
        let (_, old) = self.remove(level.first);
        if level.first < steps.first {
            self.insert(level.first, steps.first - 1, old);
        }
        if steps.last < level.last {
            self.insert(steps.last + 1, level.last, old);
        }
        let Lifetime {
            mut first,
            mut last,
        } = steps;
        if let Some((&before, &(_, its))) = self.levels.range(..first).next_back()
            && its == height
        {
            self.remove(before);
            first = before;
        }
        if (self.levels.get(&(last + 1))).is_some_and(|&(_, its)| its == height) {
            (last, _) = self.remove(last + 1);
        }
        self.insert(first, last, height);
    }

    fn insert(&mut self, first: usize, last: usize, height: u64) {
        self.levels.insert(first, (last, height));
        self.by_height.insert((height, first));
    }

    fn remove(&mut self, first: usize) -> (usize, u64) {
        let (last, height) = self.levels.remove(&first).unwrap_or_default();
        self.by_height.remove(&(height, first));
        (last, height)
    }
}
