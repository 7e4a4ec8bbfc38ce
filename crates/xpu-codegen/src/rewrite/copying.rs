//! What the passes share that append a copy of the whole graph, in which some nodes take another form.

use std::collections::HashMap;

use super::editor::Editor;
use crate::id::GraphNodeId;

/// A pass that has appended its copy of each node.
pub(super) trait Copying: Sized {
    fn graph(&mut self) -> &mut Editor;

    /// The copy of a node in the type and the order of axes that the graph declared. If the node is
    /// computed in another form, the first call appends the conversion.
    fn declared(&mut self, id: GraphNodeId) -> GraphNodeId;

    /// Takes the results from the copy, and drops the original.
    fn replace_original(mut self) {
        let results = self.graph().results().into_iter();
        let copies: HashMap<_, _> = results.map(|id| (id, self.declared(id))).collect();
        let graph = self.graph();
        graph.redirect_results(|id| copies.get(&id).copied().unwrap_or(id));
        graph.tidy();
    }
}
