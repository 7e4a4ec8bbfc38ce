//! A launch of small matrix products, with the kernels before and after them.

use crate::dtype::DataType;
use crate::fuse::body::Body;
use crate::id::{BufferId, IdVec, ValueId};
use crate::index::{Extents, Index, Var};
use crate::routine::QuantizedType;

/// Products of one input of a few rows, such as a token's query, key and value projections.
///
/// Every work-group computes the input for itself, and then some columns of one [`Part`]. Neither
/// the input nor a product reaches memory, unless an epilogue stores it. `K` is a [`Body`] until
/// the plan schedules it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Products<K = Body> {
    /// The input is `[rows, depth]`.
    pub rows: usize,
    pub depth: usize,
    /// Its one store gives the input, in row-major order. It may be a norm, or a mere copy.
    pub input: Stage<K>,
    pub parts: Vec<Part<K>>,
    /// The element types of the launch's buffers: those that it reads, then those that it writes.
    pub buffers: IdVec<BufferId, DataType>,
    pub read_count: usize,
}

/// A kernel that has become part of a larger launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stage<K> {
    pub kernel: K,
    /// The launch's buffer for each of the kernel's. `None` for the input and for a product.
    pub buffers: IdVec<BufferId, Option<BufferId>>,
}

/// Products, and the kernel without reductions that uses them: a gate has two, a residual one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Part<K = Body> {
    /// All have the same [`Weights::per_word`].
    pub weights: Vec<Weights>,
    pub epilogue: Stage<K>,
    pub units: Units,
}

/// How an epilogue's work on one row is cut into *units*, each with columns of its own.
///
/// A unit is usually one element. But a rotation makes elements `i` and `i + half` of the same two
/// columns, so there a unit is both elements, and no column is computed twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Units {
    /// The range of each of the epilogue's variables over the units of one row.
    pub extents: Extents,
    /// The variable whose two halves share their units.
    pub halved: Option<Var>,
    /// What a unit needs: 1, 2 or 4 columns.
    pub columns: Vec<Column>,
    /// The epilogue's loads of products, each with its column in either half. It has none where a
    /// concatenation discards the value.
    pub loads: Vec<(ValueId, [Option<usize>; 2])>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Column {
    /// A position in [`Part::weights`].
    pub weights: usize,
    /// In the variables of [`Units::extents`].
    pub index: Index,
}

/// The weights of one product. `B` names a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Weights<B = BufferId> {
    pub columns: usize,
    /// Floats, or the bytes of codes.
    pub elements: Matrix<B>,
    pub quantization: Option<Quantization<B>>,
    /// What the sums are rounded to.
    pub result: DataType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Quantization<B = BufferId> {
    pub code_type: QuantizedType,
    /// The codes that share a scale.
    pub group: usize,
    pub scales: Matrix<B>,
    pub zero_points: Option<Matrix<B>>,
}

/// For each column of a product, `length` consecutive elements from `offset + column * stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrix<B = BufferId> {
    pub buffer: B,
    pub dtype: DataType,
    pub offset: usize,
    pub stride: usize,
    pub length: usize,
}

impl<B: Copy> Weights<B> {
    /// How many weights fit 32 bits, the unit that kernels load them in.
    pub(crate) fn per_word(&self) -> usize {
        match &self.quantization {
            Some(quantization) => 32 / quantization.code_type.bits(),
            None => 4 / self.elements.dtype.size_in_bytes(),
        }
    }

    /// The scales and zero points, as far as it has them.
    pub(crate) fn group_matrices(&self) -> impl Iterator<Item = &Matrix<B>> {
        (self.quantization.iter())
            .flat_map(|own| std::iter::once(&own.scales).chain(&own.zero_points))
    }

    pub(crate) fn matrices(&self) -> impl Iterator<Item = &Matrix<B>> {
        std::iter::once(&self.elements).chain(self.group_matrices())
    }

    /// Whether the same instructions turn the words of both into floats.
    pub(crate) fn is_encoded_like(&self, other: &Self) -> bool {
        let code_type = |own: &Self| own.quantization.as_ref().map(|own| own.code_type);
        let [own, others] = [self, other].map(|own| own.matrices().map(|matrix| matrix.dtype));
        code_type(self) == code_type(other) && own.eq(others)
    }

    pub(super) fn with_buffers<C>(&self, mut rename: impl FnMut(B) -> C) -> Weights<C> {
        let mut matrix = |own: Matrix<B>| Matrix {
            buffer: rename(own.buffer),
            dtype: own.dtype,
            offset: own.offset,
            stride: own.stride,
            length: own.length,
        };
        Weights {
            columns: self.columns,
            elements: matrix(self.elements),
            quantization: self.quantization.as_ref().map(|own| Quantization {
                code_type: own.code_type,
                group: own.group,
                scales: matrix(own.scales),
                zero_points: own.zero_points.map(&mut matrix),
            }),
            result: self.result,
        }
    }
}

impl Units {
    pub(crate) fn extent(&self, var: Var) -> usize {
        self.extents[var].as_fixed().unwrap_or(0) as usize
    }

    /// The range of a variable within one row.
    pub(crate) fn row_extent(&self, var: Var) -> usize {
        self.extent(var) << usize::from(self.halved == Some(var))
    }

    /// The units of one row.
    pub(crate) fn count(&self) -> usize {
        self.extents.ids().map(|var| self.extent(var)).product()
    }
}

impl<K> Part<K> {
    /// The columns of all its units.
    pub(crate) fn columns(&self) -> usize {
        self.units.count() * self.units.columns.len()
    }

    pub(crate) fn per_word(&self) -> usize {
        self.weights[0].per_word()
    }
}

impl<K> Products<K> {
    /// The input, and then the epilogues.
    pub(crate) fn stages(&self) -> impl Iterator<Item = &Stage<K>> {
        std::iter::once(&self.input).chain(self.parts.iter().map(|part| &part.epilogue))
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = &Weights> {
        self.parts.iter().flat_map(|part| &part.weights)
    }
}
