//! Keeps a kernel from needing more symbolic sizes than its arguments have room for.
//!
//! A kernel is given either its symbols or its whole sizes, whichever are fewer. So it may grow
//! while one of the two is within its budget. Few graphs have enough symbols for this to matter.

use std::collections::HashSet;

use crate::graph::node::Region;
use crate::id::SymbolId;
use crate::lower::node::{Node, Nodes, Op, ViewMap};
use crate::size::Size;

/// What fits beside the most buffers that a kernel may have.
const MAX_SYMBOLS: usize = 60;
/// Far fewer, since each leads to several arguments: strides, offsets and bounds.
const MAX_SIZES: usize = 16;

/// The symbolic sizes of the nodes that a kernel computes or reads, and the symbols in them.
#[derive(Debug, Default)]
pub(super) struct SizeBudget {
    sizes: HashSet<Size>,
    symbols: HashSet<SymbolId>,
}

impl SizeBudget {
    pub(super) fn allows(&self, nodes: &Nodes, node: &Node) -> bool {
        let sizes: HashSet<&Size> = self.new_sizes(nodes, node).collect();
        if sizes.is_empty() || self.sizes.len() + sizes.len() <= MAX_SIZES {
            return true;
        }
        let symbols = sizes.iter().flat_map(|size| size.symbols());
        let symbols: HashSet<_> = symbols.filter(|id| !self.symbols.contains(id)).collect();
        self.symbols.len() + symbols.len() <= MAX_SYMBOLS
    }

    pub(super) fn spend(&mut self, nodes: &Nodes, node: &Node) {
        let sizes: Vec<&Size> = self.new_sizes(nodes, node).collect();
        self.symbols
            .extend(sizes.iter().flat_map(|size| size.symbols()));
        self.sizes.extend(sizes.into_iter().cloned());
    }

    fn new_sizes<'a>(&self, nodes: &'a Nodes, node: &'a Node) -> impl Iterator<Item = &'a Size> {
        let (value, view) = match &node.op {
            Op::Size(size) | Op::Update(Region::Slice { start: size, .. }) => (Some(size), None),
            Op::View(view) => (None, Some(view)),
            Op::Input(_)
            | Op::Constant(_)
            | Op::Fill(_)
            | Op::Arange
            | Op::Pointwise(_)
            | Op::Concat { .. }
            | Op::Gather { .. }
            | Op::Reduce { .. }
            | Op::Update(Region::Whole | Region::Scatter { .. })
            | Op::Call(_)
            | Op::ExtraResult(_) => (None, None),
        };
        let operands = node.operands.iter().flat_map(|&id| &*nodes[id].shape);
        let starts = view.into_iter().flat_map(ViewMap::sizes);
        let all = node.shape.iter().chain(operands).chain(value).chain(starts);
        all.filter(|size| size.as_fixed().is_none() && !self.sizes.contains(size))
    }
}
