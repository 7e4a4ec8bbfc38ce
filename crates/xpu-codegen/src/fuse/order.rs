//! Reorders a run's launches, so that few temporaries are alive at once.
//!
//! A graph may compute 32 products and only then add them up. Here each is computed just before
//! the launch that uses it.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::group::Group;
use super::temporaries::Temporaries;
use crate::id::{IdVec, NodeId, ids};

ids! {
    /// A launch, by its position in the order that the graph was written in.
    struct GroupId(u32);
}

/// The launches in the order that they should run, and their peak of temporary bytes. The written
/// order stays unless another saves an eighth of that.
pub(super) fn for_least_memory(groups: Vec<Group>, sizes: &Temporaries) -> (Vec<Group>, u64) {
    let written = sizes.peak(groups.iter());
    let (mut ordered, run): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.setup);
    let run: IdVec<GroupId, Group> = run.into_iter().collect();
    let order = Scheduler::new(&run, sizes).order();
    let peak = sizes.peak(order.iter().map(|&id| &run[id]));
    if peak >= written - written / 8 {
        ordered.extend(run);
        return (ordered, written);
    }
    let mut run: IdVec<GroupId, Option<Group>> = run.into_iter().map(Some).collect();
    ordered.extend(order.into_iter().filter_map(|id| run[id].take()));
    (ordered, peak)
}

#[derive(Default)]
struct Task {
    /// The launches that write what it reads, or use what it overwrites. The first to run is in front.
    producers: Vec<GroupId>,
    visited_producers: usize,
    consumers: Vec<GroupId>,
    /// What it reads of the run's own results, each once.
    reads: Vec<NodeId>,
    written_bytes: u64,
    /// The peak of running it and everything that it needs, were none of that shared.
    peak: u64,
    waits_for: usize,
    /// The bytes that only it still needs.
    frees: u64,
    is_done: bool,
}

struct Scheduler<'a> {
    tasks: IdVec<GroupId, Task>,
    sizes: &'a Temporaries,
    /// The launches that read each result, and how many of them have not run.
    readers: HashMap<NodeId, (Vec<GroupId>, usize)>,
    order: Vec<GroupId>,
}

impl<'a> Scheduler<'a> {
    fn new(groups: &IdVec<GroupId, Group>, sizes: &'a Temporaries) -> Self {
        let mut tasks: IdVec<GroupId, Task> = IdVec::new();
        let (mut writers, mut readers) = (HashMap::new(), HashMap::<_, (Vec<_>, _)>::new());
        let overwritten = groups.iter().flat_map(|group| &group.overwrites);
        let mut awaited: HashMap<_, Vec<GroupId>> =
            overwritten.map(|&base| (base, Vec::new())).collect();
        for (id, group) in groups.entries() {
            let mut task = Task::default();
            for read in &group.reads {
                awaited.entry(*read).and_modify(|readers| readers.push(id));
                let Some(&writer) = writers.get(read).filter(|_| !task.reads.contains(read)) else {
                    continue;
                };
                task.reads.push(*read);
                let (all, left) = readers.entry(*read).or_default();
                all.push(id);
                *left += 1;
                if !task.producers.contains(&writer) {
                    task.producers.push(writer);
                    tasks[writer].consumers.push(id);
                }
            }
            for base in &group.overwrites {
                for &earlier in writers.get(base).into_iter().chain(&awaited[base]) {
                    if earlier != id && tasks[earlier].consumers.last() != Some(&id) {
                        task.producers.push(earlier);
                        tasks[earlier].consumers.push(id);
                    }
                }
            }
            // As with registers for an expression (Sethi and Ullman), the operand that takes most
            // room to compute goes first, while no other is waiting.
            let passing = |id: GroupId| tasks[id].peak - tasks[id].written_bytes;
            task.producers.sort_by_key(|&id| (Reverse(passing(id)), id));
            let mut waiting = 0;
            for &producer in &task.producers {
                task.peak = task.peak.max(tasks[producer].peak.saturating_add(waiting));
                waiting += tasks[producer].written_bytes;
            }
            task.written_bytes = sizes.total(&group.writes);
            task.peak = task.peak.max(waiting + task.written_bytes);
            task.waits_for = task.producers.len();
            writers.extend(group.writes.iter().map(|&write| (write, id)));
            tasks.push(task);
        }
        for (&read, (all, _)) in &readers {
            if let [only] = all[..] {
                tasks[only].frees += sizes.bytes(read);
            }
        }
        Self {
            tasks,
            sizes,
            readers,
            order: Vec::new(),
        }
    }

    /// Goes depth first from each launch that nothing waits for.
    fn order(mut self) -> Vec<GroupId> {
        let is_last = |&id: &GroupId| self.tasks[id].consumers.is_empty();
        let mut stack: Vec<GroupId> = self.tasks.ids().rev().filter(is_last).collect();
        while let Some(&id) = stack.last() {
            let task = &mut self.tasks[id];
            let next = task.producers.get(task.visited_producers).copied();
            task.visited_producers += 1;
            match next {
                Some(producer) if self.tasks[producer].is_done => {}
                Some(producer) => stack.push(producer),
                None => {
                    stack.pop();
                    self.run(id);
                }
            }
        }
        self.order
    }

    /// Runs a launch, and then at once any that is ready and frees as much as it takes. So a running
    /// sum and a running maximum of the same terms advance together.
    fn run(&mut self, first: GroupId) {
        let mut candidates = vec![first];
        while let Some(id) = candidates.pop() {
            let task = &mut self.tasks[id];
            let costs_memory = task.frees < task.written_bytes;
            if task.is_done || task.waits_for > 0 || (costs_memory && id != first) {
                continue;
            }
            task.is_done = true;
            self.order.push(id);
            let (reads, consumers) = (task.reads.clone(), task.consumers.clone());
            for consumer in consumers.into_iter().rev() {
                self.tasks[consumer].waits_for -= 1;
                candidates.push(consumer);
            }
            for read in reads {
                let (all, left) = self.readers.entry(read).or_default();
                *left -= 1;
                if *left == 1
                    && let Some(&last) = all.iter().find(|&&id| !self.tasks[id].is_done)
                {
                    self.tasks[last].frees += self.sizes.bytes(read);
                    candidates.push(last);
                }
            }
        }
    }
}
