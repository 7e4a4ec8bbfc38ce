//! Simplifies the layouts of several tensors into the fewest nested loops that visit them together.
//!
//! Axes that are contiguous in every tensor merge, so two dense tensors of one layout are one loop
//! whatever their rank. `loops.cl` runs the result.

use bytemuck::{Pod, Zeroable};

use crate::desc::MemoryDesc;

const MAX_LEVELS: usize = 5;
const MAX_OPERANDS: usize = 4;

/// One loop: how often it runs, and how far it moves in each operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Level {
    pub size: usize,
    pub strides: [usize; MAX_OPERANDS],
}

/// Loops from inner to outer, in the memory order of the first operand.
#[derive(Clone, Debug)]
pub(crate) struct Nest(Vec<Level>);

/// `Loops` of `loops.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Loops {
    strides: [[u64; MAX_OPERANDS]; MAX_LEVELS],
    sizes: [u32; MAX_LEVELS],
    levels: u32,
}

impl Nest {
    /// Loops over `axes` of up to four operands, which have the same sizes along them.
    ///
    /// A blocked axis splits: 32 channels in blocks of 16 are a loop of 16 inside a loop of 2.
    /// `None` if the blocks do not divide each other and the axis, as with 17 channels.
    pub(crate) fn over(
        operands: &[&MemoryDesc],
        axes: impl IntoIterator<Item = usize>,
    ) -> Option<Self> {
        let mut levels = Vec::new();
        for axis in axes {
            let dim = operands[0].dims()[axis];
            // The distances along the axis at which some operand changes its stride: 1, 16, 32.
            let mut cuts = vec![1, dim];
            for operand in operands {
                let blocks = operand
                    .blocks()
                    .iter()
                    .rev()
                    .filter(|block| block.axis == axis);
                let spans = blocks.scan(1, |span, block| {
                    *span *= block.size;
                    Some(*span)
                });
                cuts.extend(spans.filter(|&span| span < dim));
            }
            cuts.sort_unstable();
            cuts.dedup();
            for pair in cuts.windows(2) {
                (pair[0] > 0 && pair[1] % pair[0] == 0).then_some(())?;
                let stride = |i| {
                    operands
                        .get(i)
                        .map_or(0, |o: &&MemoryDesc| o.axis_offset(axis, pair[0]))
                };
                levels.push(Level {
                    size: pair[1] / pair[0],
                    strides: std::array::from_fn(stride),
                });
            }
        }
        levels.sort_by_key(|level| level.strides[0]);
        // Merge a loop into the one inside it if, in every operand, it goes on where that one ends.
        levels.dedup_by(|outer, inner| {
            let continues = outer.strides == inner.strides.map(|s| s.saturating_mul(inner.size));
            inner.size *= if continues { outer.size } else { 1 };
            continues
        });
        Some(Self(levels))
    }

    pub(crate) fn levels(&self) -> &[Level] {
        &self.0
    }

    /// Removes loop `index`, which the kernel will run itself. If there is no such loop, as for a
    /// single element, it returns one of size 1.
    pub(crate) fn take(&mut self, index: usize) -> Level {
        let once = Level {
            size: 1,
            strides: [1; MAX_OPERANDS],
        };
        if index < self.0.len() {
            self.0.remove(index)
        } else {
            once
        }
    }

    /// The number of iterations.
    pub(crate) fn count(&self) -> usize {
        self.0.iter().map(|level| level.size).product()
    }

    /// The nest as a kernel's argument, or `None` if it has too many loops or over 2^31 iterations.
    pub(crate) fn loops(&self) -> Option<Loops> {
        let stepping: Vec<_> = self.0.iter().filter(|level| level.size > 1).collect();
        (stepping.len() <= MAX_LEVELS && self.count() <= 1 << 31).then_some(())?;
        let mut loops = Loops {
            levels: stepping.len() as u32,
            ..Loops::zeroed()
        };
        for (index, level) in stepping.into_iter().enumerate() {
            loops.sizes[index] = level.size as u32;
            loops.strides[index] = level.strides.map(|stride| stride as u64);
        }
        Some(loops)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::desc::data_type::DataType;

    fn nest(dims: [usize; 4], tags: [&str; 2]) -> Option<Vec<(usize, usize, usize)>> {
        let [a, b] = tags.map(|tag| MemoryDesc::new(dims, DataType::F32, tag).unwrap());
        let nest = Nest::over(&[&a, &b], 0..4)?;
        Some(
            nest.levels()
                .iter()
                .map(|l| (l.size, l.strides[0], l.strides[1]))
                .collect(),
        )
    }

    #[test]
    fn equal_dense_layouts_are_one_loop() {
        assert_eq!(nest([2, 32, 3, 5], ["nChw16c"; 2]), Some(vec![(960, 1, 1)]));
    }

    #[test]
    fn a_change_of_layout_is_a_batch_of_transposes() {
        let expected = vec![(8, 1, 15), (15, 8, 1), (2, 120, 120)];
        assert_eq!(nest([2, 8, 3, 5], ["nhwc", "nchw"]), Some(expected));
    }

    #[test]
    fn a_partial_block_is_not_a_loop() {
        assert_eq!(nest([2, 17, 3, 5], ["nChw16c", "nchw"]), None);
    }
}
