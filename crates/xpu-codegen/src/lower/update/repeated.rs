//! Makes the last of a scatter's equal indices win. Work-items write in any order, so an element must
//! have one writer, and the other indices are replaced by -1, which writes nothing.

use crate::dtype::{DataType, Literal};
use crate::graph::node::{GraphCall, Region};
use crate::id::NodeId;
use crate::lower::builder::NodeBuilder;
use crate::lower::node::{Op, ViewMap};
use crate::ops::{Binary, Compare, Pointwise, Reduction};
use crate::routine::{Arg, Argsort, Routine};
use crate::size::{Size, Sizes};

/// Up to this many indices are compared in pairs, which takes one launch. Sorting takes several.
const MAX_PAIRED: i64 = 512;

impl NodeBuilder {
    /// The indices into an axis of `size` as `I64`, with -1 in place of each that appears again later.
    pub(super) fn last_of_equals(&mut self, indices: NodeId, size: &Size) -> NodeId {
        let (shape, count) = (self.shape(indices), self.nodes[indices].elements());
        let flat = self.reshape(indices, std::slice::from_ref(&count));
        let kept = match count.as_fixed() {
            Some(1) => return self.cast(indices, DataType::I64),
            Some(..=MAX_PAIRED) => self.by_pairs(flat),
            _ => self.by_sorting(flat, size),
        };
        self.reshape(kept, &shape)
    }

    fn or_none(&mut self, condition: NodeId, value: NodeId) -> NodeId {
        let none = self.fill(Literal::Int(-1), DataType::I64, []);
        let (operands, shape) = ([condition, value, none], self.shape(condition));
        self.pointwise(Pointwise::Select, &operands, DataType::I64, &shape)
    }

    fn with_integer(&mut self, op: Binary, x: NodeId, value: i64) -> NodeId {
        let value = self.fill(Literal::Int(value), self.dtype(x), []);
        self.binary(op, x, value)
    }

    fn by_pairs(&mut self, indices: NodeId) -> NodeId {
        let (indices, row) = (self.cast(indices, DataType::I64), self.shape(indices));
        let pairs = Sizes::from([row[0].clone(), row[0].clone()]);
        let column = self.view(ViewMap::Reshape, indices, [row[0].clone(), Size::ONE]);
        let same = self.compare(Compare::Eq, column, indices, &pairs);
        let positions = self.push(Op::Arange, &[], DataType::I64, row.clone());
        let hits = self.or_none(same, positions);
        let last = self.reduce_once(Reduction::Max, hits, &[1]);
        let last = self.reshape(last, &row);
        let is_last = self.compare(Compare::Eq, last, positions, &row);
        self.or_none(is_last, indices)
    }

    /// A stable sort puts equal indices side by side, and the last of them last.
    fn by_sorting(&mut self, indices: NodeId, size: &Size) -> NodeId {
        let (order, row) = (self.grouping_order(indices, size), self.shape(indices));
        let indices = self.cast(indices, DataType::I64);
        // The order is a permutation, so with it as indices no element has two writers.
        let order = self.cast(order, DataType::I64);
        let places = self.push(Op::Arange, &[], DataType::I64, row.clone());
        let next_places = self.with_integer(Binary::Add, places, 1);
        let next_order = self.gather(order, next_places, 0, &row);
        let [own, next] = [order, next_order].map(|at| self.gather(indices, at, 0, &row));
        let differs = self.compare(Compare::Ne, own, next, &row);
        let count = self.size(&row[0], DataType::I64);
        let is_end = self.compare(Compare::Eq, next_places, count, &row);
        let is_last = self.binary(Binary::Or, differs, is_end);
        let kept = self.or_none(is_last, own);
        let unsorted = Op::Update(Region::Scatter { axis: 0 });
        self.push(unsorted, &[indices, kept, order], DataType::I64, row)
    }

    /// A stable order in which equal indices are neighbours, if they are within the axis.
    fn grouping_order(&mut self, indices: NodeId, size: &Size) -> NodeId {
        if self.dtype(indices) != DataType::I64 {
            return self.argsort_low_halves(indices);
        }
        let (row, high) = (
            self.shape(indices),
            self.with_integer(Binary::Shr, indices, 32),
        );
        if size.is_at_most(&Size::fixed(u32::MAX.into())) {
            let zero = self.fill(Literal::Int(0), DataType::I64, []);
            let may_be_inside = self.compare(Compare::Eq, high, zero, &row);
            let keys = self.or_none(may_be_inside, indices);
            return self.argsort_low_halves(keys);
        }
        let by_low = self.argsort_low_halves(indices);
        let high = self.gather(high, by_low, 0, &row);
        let by_high = self.argsort_low_halves(high);
        self.gather(by_low, by_high, 0, &row)
    }

    fn argsort_low_halves(&mut self, keys: NodeId) -> NodeId {
        let argsort = GraphCall {
            routine: Routine::Argsort(Argsort {
                axis: 0,
                descending: false,
            }),
            roles: vec![Arg::Src(0)],
            extra_results: Vec::new(),
        };
        let (keys, row) = (self.cast(keys, DataType::I32), self.shape(keys));
        self.call(&argsort, &[keys], (DataType::I32, &row), false)[0]
    }
}
