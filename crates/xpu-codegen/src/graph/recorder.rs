//! Records operations, keeping the first error with the line that caused it.

use std::collections::{HashMap, HashSet};
use std::panic::Location;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::node::{GraphNode, GraphOp, Recording};
use crate::dtype::DataType;
use crate::error::{Error, Result, ensure};
use crate::id::{GraphNodeId, IdVec, ids};
use crate::size::{MAX_TERMS, Size, Sizes};
use crate::symbols::Requirement;

/// The most operations in a graph.
pub const MAX_OPERATIONS: usize = 200_000;
/// The most axes of a tensor.
pub const MAX_RANK: usize = 8;
/// The most elements of a tensor, leaving axes of size 0 out of the count.
pub const MAX_ELEMENTS: usize = 1 << 48;
/// The most symbols that one term of a size multiplies together.
const MAX_DEGREE: usize = 64;

ids! {
    /// The size that a symbolic `Dim` stands for.
    pub(super) struct SizeId(u32);
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub recording: Recording,
    pub error: Option<Error>,
    /// What symbolic `Dim`s stand for.
    pub sizes: IdVec<SizeId, Size>,
    size_ids: HashMap<Size, SizeId>,
    required: HashSet<Size>,
    pub input_names: HashSet<String>,
    pub output_names: HashSet<String>,
}

#[derive(Debug, Default)]
pub(super) struct Recorder(Mutex<State>);

impl Recorder {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn show(&self, id: SizeId) -> String {
        let state = self.lock();
        state.recording.symbols.show(&state.sizes[id])
    }

    /// Runs `record`, unless the graph has already failed. `None` if it has, or now does.
    #[track_caller]
    pub(super) fn edit<T>(
        &self,
        operation: &'static str,
        record: impl FnOnce(&mut Edit<'_>) -> Result<T>,
    ) -> Option<T> {
        let location = Location::caller();
        let mut state = self.lock();
        if state.error.is_some() {
            return None;
        }
        let result = record(&mut Edit {
            owner: self,
            state: &mut state,
            operation,
            location,
        });
        result
            .map_err(|error| state.error = Some(error.at(operation, location)))
            .ok()
    }
}

/// One operation being recorded.
pub(super) struct Edit<'a> {
    pub owner: &'a Recorder,
    pub state: &'a mut State,
    pub operation: &'static str,
    pub location: &'static Location<'static>,
}

impl Edit<'_> {
    pub(super) fn check_owner(&self, recorder: &Recorder) -> Result<()> {
        ensure!(
            std::ptr::eq(self.owner, recorder),
            "an operand belongs to another graph"
        );
        Ok(())
    }

    pub(super) fn dtype(&self, id: GraphNodeId) -> DataType {
        self.state.recording.nodes[id].dtype
    }

    pub(super) fn shape(&self, id: GraphNodeId) -> Sizes {
        self.state.recording.nodes[id].shape.clone()
    }

    pub(super) fn show(&self, size: &Size) -> String {
        self.state.recording.symbols.show(size)
    }

    pub(super) fn show_shape(&self, shape: &[Size]) -> String {
        self.state.recording.symbols.show_shape(shape)
    }

    pub(super) fn push(
        &mut self,
        op: GraphOp,
        operands: &[GraphNodeId],
        dtype: DataType,
        shape: impl Into<Sizes>,
    ) -> Result<GraphNodeId> {
        let shape = shape.into();
        self.check_shape(&shape)?;
        let nodes = &mut self.state.recording.nodes;
        if nodes.len() == MAX_OPERATIONS {
            return Err(Error::too_large(format!(
                "a graph has at most {MAX_OPERATIONS} operations"
            )));
        }
        Ok(nodes.push(GraphNode {
            op,
            operands: operands.into(),
            dtype,
            shape,
        }))
    }

    pub(super) fn check_shape(&self, shape: &[Size]) -> Result<()> {
        if shape.len() > MAX_RANK {
            let rank = shape.len();
            return Err(Error::too_large(format!(
                "a tensor has at most {MAX_RANK} axes, not {rank}"
            )));
        }
        let mut elements = Size::ONE;
        for size in shape.iter().filter(|size| !size.is(0)) {
            elements = self.product(&elements, size)?;
        }
        Ok(())
    }

    /// `a * b`. Too many terms are refused before they are multiplied out.
    pub(super) fn product(&self, a: &Size, b: &Size) -> Result<Size> {
        check_term_count(a.term_count().saturating_mul(b.term_count()))?;
        let product = a * b;
        self.check_size(&product)?;
        Ok(product)
    }

    pub(super) fn check_size(&self, size: &Size) -> Result<()> {
        if size
            .terms()
            .any(|term| term.coefficient.unsigned_abs() > MAX_ELEMENTS as u64)
        {
            return Err(Error::too_large(format!(
                "a tensor has at most {MAX_ELEMENTS} elements"
            )));
        }
        if size.terms().any(|term| term.symbols.len() > MAX_DEGREE) {
            return Err(Error::too_large(format!(
                "a term of a symbolic size is a product of at most {MAX_DEGREE} symbols"
            )));
        }
        check_term_count(size.term_count())
    }

    /// The position of a size in [`State::sizes`].
    pub(super) fn intern(&mut self, size: Size) -> Result<SizeId> {
        self.check_size(&size)?;
        let State {
            sizes, size_ids, ..
        } = &mut *self.state;
        Ok(*size_ids
            .entry(size)
            .or_insert_with_key(|size| sizes.push(size.clone())))
    }

    /// Requires `low <= high`: now if that can be decided, else of each run.
    pub(super) fn require(
        &mut self,
        low: &Size,
        high: &Size,
        message: impl FnOnce(&Self) -> String,
    ) -> Result<()> {
        if low.is_at_most(high) {
            return Ok(());
        }
        let message = message(self);
        ensure!(!(high + &Size::ONE).is_at_most(low), "{message}");
        let non_negative = high - low;
        if self.state.required.insert(non_negative.clone()) {
            let (operation, location) = (self.operation, self.location);
            let requirement = Requirement {
                non_negative,
                message,
                operation,
                location,
            };
            self.state.recording.requirements.push(requirement);
        }
        Ok(())
    }

    pub(super) fn quotient(&mut self, numerator: &Size, divisor: usize) -> Result<Size> {
        ensure!(
            (1..=MAX_ELEMENTS).contains(&divisor),
            "cannot divide a size by {divisor}"
        );
        let symbols = &mut self.state.recording.symbols;
        Ok(symbols.quotient(numerator, divisor as i64))
    }

    /// The type that all the nodes have.
    pub(super) fn common_dtype(&self, ids: &[GraphNodeId]) -> Result<DataType> {
        let first = self.dtype(ids[0]);
        for other in ids.iter().map(|&id| self.dtype(id)) {
            ensure!(
                other == first,
                "the operands are {first} and {other}; cast one of them"
            );
        }
        Ok(first)
    }

    pub(super) fn common_float(&self, ids: &[GraphNodeId]) -> Result<DataType> {
        let dtype = self.common_dtype(ids)?;
        ensure!(
            dtype.is_float(),
            "needs a floating-point tensor, not {dtype}"
        );
        Ok(dtype)
    }

    /// The shape that both broadcast to, by NumPy's rule.
    pub(super) fn broadcast(&self, a: &[Size], b: &[Size]) -> Result<Vec<Size>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = long.to_vec();
        for (size, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if size.is(1) {
                size.clone_from(other);
            }
            ensure!(
                size == other || other.is(1),
                "shapes {} and {} do not broadcast",
                self.show_shape(a),
                self.show_shape(b)
            );
        }
        Ok(shape)
    }

    pub(super) fn check_expands(&self, from: &[Size], to: &[Size]) -> Result<()> {
        ensure!(
            self.broadcast(from, to).is_ok_and(|shape| shape == to),
            "shape {} does not broadcast to {}",
            self.show_shape(from),
            self.show_shape(to)
        );
        Ok(())
    }
}

fn check_term_count(count: usize) -> Result<()> {
    if count > MAX_TERMS {
        return Err(Error::too_large(format!(
            "a symbolic size or element count multiplies out to at most {MAX_TERMS} terms, not \
             {count}; give a long sum a symbol of its own"
        )));
    }
    Ok(())
}

/// Resolves an axis that may count from the end.
pub(super) fn resolve_axis(axis: isize, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 {
        rank.checked_add_signed(axis)
    } else {
        Some(axis.unsigned_abs())
    };
    let resolved = resolved.filter(|&resolved| resolved < rank);
    resolved.ok_or_else(|| Error::graph(format!("axis {axis} is out of range for {rank} axes")))
}

/// Resolves axes, none of which may repeat.
pub(super) fn resolve_axes(axes: &[isize], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&axis), "axis {axis} is named twice");
        resolved.push(axis);
    }
    Ok(resolved)
}
