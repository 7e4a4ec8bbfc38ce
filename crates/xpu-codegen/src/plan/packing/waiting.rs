//! The tensors that have no offset yet, searchable by lifetime.

use super::Lifetime;
use crate::effort;

/// Answers "which is the first tensor whose whole life lies within these steps?" without looking at
/// every tensor. It is a k-d tree over the two ends of each life: the root of any run of `entries`
/// is the one in its middle.
pub(super) struct Waiting {
    entries: Vec<Entry>,
    /// Where each tensor is in `entries`.
    positions: Vec<usize>,
}

struct Entry {
    tensor: usize,
    life: Lifetime,
    is_waiting: bool,
    /// Of the waiting tensors in its subtree, its own included.
    summary: Option<Summary>,
}

#[derive(Clone, Copy)]
struct Summary {
    first_tensor: usize,
    latest_birth: usize,
    earliest_death: usize,
}

impl Waiting {
    /// Tensors are numbered by their position in `lives`.
    pub(super) fn new(lives: impl Iterator<Item = Lifetime>) -> Self {
        let entry = |(tensor, life)| Entry {
            tensor,
            life,
            is_waiting: true,
            summary: None,
        };
        let mut entries: Vec<Entry> = lives.enumerate().map(entry).collect();
        build(&mut entries, true);
        let mut positions = vec![0; entries.len()];
        for (position, entry) in entries.iter().enumerate() {
            positions[entry.tensor] = position;
        }
        Self { entries, positions }
    }

    pub(super) fn is_empty(&self) -> bool {
        summary(&self.entries).is_none()
    }

    /// Removes the lowest-numbered tensor that lives within `steps`.
    pub(super) fn take_within(&mut self, steps: Lifetime) -> Option<usize> {
        let mut best = None;
        search(&self.entries, steps, &mut best);
        remove(&mut self.entries, self.positions[best?]);
        best
    }
}

fn summary(tree: &[Entry]) -> Option<Summary> {
    tree.get(tree.len() / 2)?.summary
}

fn summarise(tree: &mut [Entry]) {
    let middle = tree.len() / 2;
    let root = &tree[middle];
    let own = root.is_waiting.then_some(Summary {
        first_tensor: root.tensor,
        latest_birth: root.life.first,
        earliest_death: root.life.last,
    });
    let parts = [own, summary(&tree[..middle]), summary(&tree[middle + 1..])];
    tree[middle].summary = parts.into_iter().flatten().reduce(|a, b| Summary {
        first_tensor: a.first_tensor.min(b.first_tensor),
        latest_birth: a.latest_birth.max(b.latest_birth),
        earliest_death: a.earliest_death.min(b.earliest_death),
    });
}

fn build(tree: &mut [Entry], by_birth: bool) {
    if tree.is_empty() {
        return;
    }
    let key = |entry: &Entry| match by_birth {
        true => entry.life.first,
        false => entry.life.last,
    };
    let (before, _, after) = tree.select_nth_unstable_by_key(tree.len() / 2, key);
    build(before, !by_birth);
    build(after, !by_birth);
    summarise(tree);
}

fn search(tree: &[Entry], steps: Lifetime, best: &mut Option<usize>) {
    effort::count(1);
    let is_better = |tensor: usize| best.is_none_or(|best| tensor < best);
    let may_hold_better = summary(tree).is_some_and(|summary| {
        is_better(summary.first_tensor)
            && steps.first <= summary.latest_birth
            && summary.earliest_death <= steps.last
    });
    if !may_hold_better {
        return;
    }
    let middle = tree.len() / 2;
    let root = &tree[middle];
    if root.is_waiting && is_better(root.tensor) && steps.encloses(root.life) {
        *best = Some(root.tensor);
    }
    let mut halves = [&tree[..middle], &tree[middle + 1..]];
    halves.sort_by_key(|half| summary(half).map(|summary| summary.first_tensor));
    halves.iter().for_each(|half| search(half, steps, best));
}

fn remove(tree: &mut [Entry], position: usize) {
    let middle = tree.len() / 2;
    match position.checked_sub(middle) {
        None => remove(&mut tree[..middle], position),
        Some(0) => tree[middle].is_waiting = false,
        Some(past) => remove(&mut tree[middle + 1..], past - 1),
    }
    summarise(tree);
}
