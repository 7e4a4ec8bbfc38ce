//! A kernel with its schedule: the fourth stage's data.

use xpu_onednn::hardware::{Processor, Shuffles};

use crate::fuse::body::Body;
use crate::id::{BufferId, IdVec, KernelId};
use crate::index::{Index, Lanes, Var};
use crate::size::Size;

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
    /// For a GPU's ragged row, the position among the body's accesses of one that runs along it.
    /// Vectors start where that is aligned, and not at multiples of `lanes`.
    pub anchor: Option<usize>,
    /// For each buffer that is read, the most elements in a [chunk](super::chunks): a divisor of its length.
    pub chunk_limits: IdVec<BufferId, usize>,
    pub items_per_group: usize,
    /// The work-items in a team.
    pub team: usize,
    /// Whether neighbouring work-items take neighbouring items, as for column sums. If not, they
    /// take neighbouring elements of one row. Either way their accesses coalesce.
    pub items_adjacent: bool,
    /// How many vectors of its row each work-item keeps in registers. `None` if the row is too long
    /// or symbolic, and each pass loads it again.
    pub resident: Option<usize>,
    /// How many vectors of a row that is not resident a work-item loads before it uses the first.
    pub batch: usize,
    /// How a team's members exchange results without local memory, and how many neighbours can.
    pub shuffles: Option<(Shuffles, usize)>,
    /// Whether it may use the instructions on floats that NVIDIA's GPUs have had since Ampere.
    pub has_ptx_floats: bool,
    /// The sub-group size that it must be compiled for, where that is not left to the compiler.
    pub sub_group: Option<usize>,
    pub processor: Processor,
}

impl ScheduledKernel {
    /// One work-item for each item, with no vectors.
    pub(super) fn plain(body: Body, processor: Processor) -> Self {
        Self {
            body,
            vector: None,
            lanes: 1,
            ragged: None,
            anchor: None,
            chunk_limits: IdVec::new(),
            items_per_group: 1,
            team: 1,
            items_adjacent: false,
            resident: None,
            batch: 1,
            shuffles: None,
            has_ptx_floats: false,
            sub_group: None,
            processor,
        }
    }

    /// How an index changes across the lanes of one of its vectors.
    pub(crate) fn across_lanes(&self, index: &Index) -> Lanes {
        let Some(var) = self.vector else {
            return Lanes::Uniform;
        };
        match self.anchor_index() {
            None => index.lanes(var, self.lanes),
            Some(anchor) if anchor == index => Lanes::Consecutive { aligned: true },
            Some(_) if index.vars().contains(var) => Lanes::Scattered,
            Some(_) => Lanes::Uniform,
        }
    }

    pub(crate) fn anchor_index(&self) -> Option<&Index> {
        Some(self.body.accesses().nth(self.anchor?)?.1)
    }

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

pub(super) fn estimate(size: &Size) -> usize {
    // Subtracted symbols are left out, or `h - h/2` and `end - start` would look empty.
    let value = size
        .without_subtracted_symbols()
        .evaluate(|_| TYPICAL_SYMBOL);
    value.unwrap_or(i64::MAX).clamp(1, 1 << 40) as usize
}
