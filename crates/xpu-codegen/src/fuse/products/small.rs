//! Decides which matrix products get a generated kernel in place of the library's.

use crate::dtype::DataType;
use crate::fuse::facts::NodeFacts;
use crate::fuse::operands::{self, Reader};
use crate::fuse::product_launch::{Matrix, Quantization, Weights};
use crate::id::{IdVec, NodeId};
use crate::layout::Layout;
use crate::lower::node::{Nodes, Op};
use crate::routine::{Arg, WeightEncoding};
use crate::size::Size;

/// Kernels load a column's weights as vectors of this many bytes, or more.
pub(crate) const VECTOR_BYTES: usize = 16;
/// The weights in such a vector of the narrowest type. The depth is a multiple of it.
pub(crate) const SLICE: usize = 32;
/// The most symbols that one stage may use, so that a launch's arguments are sure to fit.
pub(super) const MAX_SYMBOLS: usize = 6;

/// What generated products can do on a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProductLimits {
    pub max_rows: usize,
    /// The most elements of the input.
    pub max_input: usize,
    /// The most words of a column that can be added up within the library's bound on the error.
    pub max_words: usize,
}

/// A product of a few rows with weights whose columns are each contiguous.
#[derive(Debug)]
pub(super) struct SmallProduct {
    /// The tensor in memory that the left factor is a view of, and that view.
    pub input: (NodeId, Layout),
    pub rows: usize,
    pub depth: usize,
    pub weights: Weights<NodeId>,
}

fn fixed(size: &Size) -> Option<usize> {
    size.as_fixed()?.try_into().ok()
}

impl SmallProduct {
    pub(super) fn of(
        nodes: &Nodes,
        id: NodeId,
        facts: &IdVec<NodeId, NodeFacts>,
        limits: &ProductLimits,
    ) -> Option<Self> {
        let node = &nodes[id];
        let Op::Call(call) = &node.op else {
            return None;
        };
        let encoding = call.routine.definition().weight_encoding()?;
        let columns = fixed(node.shape.last()?)?;
        let rows = node.fixed_elements()? as usize / columns.max(1);
        if !(1..=limits.max_rows).contains(&rows) || !call.post_ops.is_empty() || facts[id].constant
        {
            return None;
        }
        let operand = |role: Arg| {
            let position = call.roles.iter().position(|&own| own == role)?;
            let reader = Reader::of(call.routine.signature().operand(role), false);
            Some(operands::in_place(
                nodes,
                node.operands[position],
                reader,
                |_| true,
            ))
        };
        // Merging launches moves their reads, which must then not pass an update.
        let is_stable =
            |&role: &Arg| operand(role).is_some_and(|(id, _)| facts[id].overwritten_by.is_none());
        if !call.roles.iter().all(is_stable) {
            return None;
        }
        let matrix = |role: Arg, along: usize| {
            let (buffer, layout) = operand(role)?;
            Matrix::of(buffer, nodes[buffer].dtype, &layout, along)
        };
        let input = operand(Arg::Src(0))?;
        let depth = fixed(input.1.dims.last()?)?;
        let (elements, quantization) = match encoding {
            WeightEncoding::Floats => (matrix(Arg::Weights, 0)?, None),
            WeightEncoding::Codes(code_type) => {
                let scales = matrix(Arg::WeightsScales, 0)?;
                let zero_points = match call.roles.contains(&Arg::WeightsZeroPoints) {
                    true => Some(matrix(Arg::WeightsZeroPoints, 0)?),
                    false => None,
                };
                let group = depth / scales.length;
                (
                    matrix(Arg::Weights, 1)?,
                    Some(Quantization {
                        code_type,
                        group,
                        scales,
                        zero_points,
                    }),
                )
            }
        };
        let weights = Weights {
            columns,
            elements,
            quantization,
            result: node.dtype,
        };
        let sizes = input.1.strides.iter().chain([&input.1.offset]);
        let suits = sizes.flat_map(Size::symbols).count() <= MAX_SYMBOLS
            && Size::product(&input.1.dims) == (rows * depth).into()
            && rows * depth <= limits.max_input
            && depth / weights.per_word() <= limits.max_words
            && weights.suit_vectors(depth);
        suits.then_some(Self {
            input,
            rows,
            depth,
            weights,
        })
    }
}

impl Matrix<NodeId> {
    /// The view's last two axes, if it has no batch and the one at `along` is contiguous.
    fn of(buffer: NodeId, dtype: DataType, layout: &Layout, along: usize) -> Option<Self> {
        let batch = layout.dims.len() - 2;
        let is_repeated = |axis: usize| layout.dims[axis].is(1) || layout.strides[axis].is(0);
        let (along, across) = (batch + along, batch + 1 - along);
        let is_contiguous = layout.dims[along].is(1) || layout.strides[along].is(1);
        if !is_contiguous || !(0..batch).all(is_repeated) {
            return None;
        }
        Some(Self {
            buffer,
            dtype,
            offset: fixed(&layout.offset)?,
            stride: if is_repeated(across) {
                0
            } else {
                fixed(&layout.strides[across])?
            },
            length: fixed(&layout.dims[along])?,
        })
    }
}

impl<B: Copy> Weights<B> {
    /// Whether a column is whole, aligned vectors, and no vector straddles groups unevenly.
    pub(crate) fn suit_vectors(&self, depth: usize) -> bool {
        let Matrix {
            dtype,
            offset,
            stride,
            length,
            ..
        } = self.elements;
        let is_aligned =
            |elements: usize| (elements * dtype.size_in_bytes()).is_multiple_of(VECTOR_BYTES);
        let groups_fit = self
            .quantization
            .as_ref()
            .is_none_or(|Quantization { group, .. }| {
                (*group == depth || group.is_power_of_two())
                    && group.is_multiple_of(self.per_word() * VECTOR_BYTES / 4)
                    && self
                        .group_matrices()
                        .all(|matrix| matrix.length * group == depth)
            });
        depth > 0
            && depth.is_multiple_of(SLICE)
            && length * dtype.size_in_bytes() * self.per_word() == 4 * depth
            && is_aligned(offset)
            && is_aligned(stride)
            && groups_fit
    }
}
