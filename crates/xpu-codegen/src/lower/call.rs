//! Lowers a library call, as its routine's signature directs.

use super::builder::NodeBuilder;
use super::node::{Call, Node, Op};
use crate::dtype::{DataType, Literal};
use crate::graph::node::GraphCall;
use crate::id::NodeId;
use crate::size::{Size, Sizes};

/// The order of `rank` axes with two of them swapped.
fn swapped_order(rank: usize, [a, b]: [usize; 2]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    order.swap(a, b);
    order
}

/// Whether the library can store the call's result with its axes in this order.
pub(super) fn absorbs_permutation(call: &GraphCall, order: &[usize]) -> bool {
    let axes = call.routine.signature().absorbs.transpose;
    axes.is_some_and(|axes| order == swapped_order(order.len(), axes))
}

impl NodeBuilder {
    /// Returns a node for each result. `dtype` and `shape` are those of the first.
    ///
    /// With `transposed`, the call stores its result with two axes swapped, and what is returned
    /// is a view that swaps them back. The graph's own swap then cancels that view.
    pub(super) fn call(
        &mut self,
        call: &GraphCall,
        operands: &[NodeId],
        (dtype, shape): (DataType, &Sizes),
        transposed: bool,
    ) -> Vec<NodeId> {
        let signature = call.routine.signature();
        let mut operands = operands.to_vec();
        for (operand, &role) in operands.iter_mut().zip(&call.roles) {
            if (signature.operand(role)).is_some_and(|spec| spec.takes_result_rank) {
                let own = self.shape(*operand);
                let ones = vec![Size::ONE; shape.len().saturating_sub(own.len())];
                *operand = self.reshape(*operand, &[&ones[..], &own].concat());
            }
        }
        self.leave_copies_to_the_library(call, &mut operands);
        let transposed = signature.absorbs.transpose.filter(|_| transposed);
        let mut stored = shape.to_vec();
        if let Some([a, b]) = transposed {
            stored.swap(a, b);
        }
        let mut results = vec![(dtype, Sizes::from(stored))];
        results.extend(call.extra_results.iter().cloned());

        let op = Op::Call(Call {
            routine: call.routine.clone(),
            roles: call.roles.clone(),
            post_ops: Vec::new(),
            transposed,
            has_cast: false,
        });
        let gives_zeros = signature.empty_operand_gives_zeros
            && operands.iter().any(|&id| self.nodes[id].is_empty());
        let is_empty = |shape: &Sizes| shape.iter().any(|size| size.is(0));
        let mut ids = Vec::new();
        if !gives_zeros && !results.iter().all(|(_, shape)| is_empty(shape)) {
            ids = self.call_nodes(op, &operands, &results);
        }
        // Users get zeros where there is no call, and in place of an empty result, like any
        // other empty tensor.
        let mut given = Vec::new();
        for (position, (dtype, shape)) in results.into_iter().enumerate() {
            let computed = ids.get(position).copied().filter(|_| !is_empty(&shape));
            given.push(computed.unwrap_or_else(|| self.fill(Literal::Int(0), dtype, shape)));
        }
        if let Some(axes) = transposed {
            given[0] = self.permute(given[0], &swapped_order(shape.len(), axes));
        }
        given
    }

    /// Undoes the repetition of [grouped](crate::routine::Definition::grouped_operands) operands,
    /// if they all have the same.
    fn leave_copies_to_the_library(&mut self, call: &GraphCall, operands: &mut [NodeId]) {
        let Some((roles, axis)) = call.routine.definition().grouped_operands() else {
            return;
        };
        let is_grouped = |&position: &usize| roles.contains(&call.roles[position]);
        let positions: Vec<usize> = (0..operands.len()).filter(is_grouped).collect();
        let first = self.copies_along(operands[positions[0]], axis);
        let without_copies = |&position: &usize| {
            let copies = first.filter(|_| self.copies_along(operands[position], axis) == first)?;
            Some((
                position,
                self.without_copies(operands[position], axis, copies)?,
            ))
        };
        let groups: Option<Vec<_>> = positions.iter().map(without_copies).collect();
        for (position, groups) in groups.unwrap_or_default() {
            operands[position] = groups;
        }
    }

    /// The call, which is its own first result, and a node for each other result. A result that
    /// nothing uses gets one too, since the library needs a buffer to write it to.
    fn call_nodes(
        &mut self,
        op: Op,
        operands: &[NodeId],
        results: &[(DataType, Sizes)],
    ) -> Vec<NodeId> {
        let node = |op, operands: &[NodeId], position: usize| Node {
            op,
            operands: operands.into(),
            dtype: results[position].0,
            shape: results[position].1.clone(),
        };
        let call = self.intern(node(op, operands, 0));
        let extra = (1..results.len())
            .map(|position| self.intern(node(Op::ExtraResult(position), &[call], position)));
        [call].into_iter().chain(extra).collect()
    }
}
