//! The strongly connected components of a directed graph, by mutual reachability. A crate has few enough files that a
//! search from each is quick.

use std::collections::{BTreeMap, BTreeSet};

/// Each node's successors, with a label on each edge. Every node is a key.
pub type Graph<N, L> = BTreeMap<N, BTreeMap<N, L>>;

/// The components that hold a cycle.
pub fn components<N: Ord, L>(graph: &Graph<N, L>) -> BTreeSet<BTreeSet<&N>> {
    let reachable: BTreeMap<&N, BTreeSet<&N>> = graph.keys().map(|node| (node, reachable_from(graph, node))).collect();
    let component_of = |node: &N| -> BTreeSet<&N> {
        reachable[node].iter().copied().filter(|other| reachable[other].contains(node)).collect()
    };
    graph.keys().map(component_of).filter(|component| !component.is_empty()).collect()
}

/// The nodes at the end of a path of at least one edge.
fn reachable_from<'a, N: Ord, L>(graph: &'a Graph<N, L>, start: &'a N) -> BTreeSet<&'a N> {
    let mut seen = BTreeSet::new();
    let mut worklist = vec![start];
    while let Some(node) = worklist.pop() {
        for successor in graph[node].keys() {
            if seen.insert(successor) {
                worklist.push(successor);
            }
        }
    }
    seen
}
