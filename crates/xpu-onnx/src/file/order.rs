//! Puts a body's nodes in an order in which each comes after those that it needs.

use std::collections::{HashMap, HashSet};

use super::body::Body;
use crate::error::{Result, ensure, quoted};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    Open,
    Done,
}

/// The positions of the nodes that the outputs depend on.
///
/// They keep the file's order where they can. But a node that works on constants alone, such as the
/// transpose of a weight, comes just before its first user. If the graph is cut between the two, it
/// would otherwise be computed on every run.
pub(super) fn order(body: &Body) -> Result<Vec<usize>> {
    let mut producers = HashMap::new();
    let initializers = body.initializers.iter().map(|(name, _)| name);
    let mut constants: HashSet<&String> = initializers.collect();
    let given: HashSet<&String> = body.inputs.iter().map(|port| &port.name).collect();
    for (position, node) in body.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            let is_new = producers.insert(name, position).is_none();
            ensure!(
                is_new && !given.contains(name) && !constants.contains(name),
                "the value {} is defined twice",
                quoted(name)
            );
        }
    }
    let mut varying = Vec::new();
    for (position, node) in body.nodes.iter().enumerate() {
        match node.needs().all(|name| constants.contains(name)) {
            true => constants.extend(&node.outputs),
            false => varying.push(position),
        }
    }
    let producer = |name| producers.get(name).copied();
    let needs = |position: usize| body.nodes[position].needs().filter_map(producer);
    let results = || body.outputs.iter().filter_map(|port| producer(&port.name));

    let after_their_needs = |roots: Vec<usize>| -> Result<Vec<usize>> {
        let (mut visits, mut sorted) = (vec![Visit::NotYet; body.nodes.len()], Vec::new());
        for root in roots {
            let mut path = vec![(root, needs(root))];
            while let Some((position, rest)) = path.last_mut() {
                if visits[*position] == Visit::Done {
                    path.pop();
                    continue;
                }
                visits[*position] = Visit::Open;
                let Some(next) = rest.next() else {
                    visits[*position] = Visit::Done;
                    sorted.push(*position);
                    continue;
                };
                ensure!(
                    visits[next] != Visit::Open,
                    "the graph has a cycle through node {}",
                    quoted(&body.nodes[next].name)
                );
                path.push((next, needs(next)));
            }
        }
        Ok(sorted)
    };
    let used: HashSet<usize> = after_their_needs(results().collect())?
        .into_iter()
        .collect();
    // Unused nodes are dropped, but a cycle among them still shows a damaged file.
    after_their_needs((0..body.nodes.len()).collect())?;
    varying.retain(|position| used.contains(position));
    varying.extend(results());
    after_their_needs(varying)
}
