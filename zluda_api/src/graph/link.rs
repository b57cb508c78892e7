//! Edges as a graph stores them. Each is kept at both its ends, in the order in which it was added.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use cuda_types::*;
use rustc_hash::FxHashMap;

use super::dependency::edge_key;

/// A node's number in its graph. Numbers count up, and a clone keeps them.
pub(super) type NodeId = u32;

/// The far end of an edge, within a graph.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub node: NodeId,
    pub data: CUgraphEdgeData,
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node && edge_key(self.data) == edge_key(other.data)
    }
}

impl Eq for Link {}

impl Hash for Link {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.node, edge_key(self.data)).hash(state);
    }
}

/// One end's edges, by their numbers, which count up.
pub(super) type Links = BTreeMap<u64, Link>;

/// Finds an edge's number without a search, since a node may have thousands.
#[derive(Clone, Default)]
pub(super) struct EdgeIndex {
    numbers: FxHashMap<(Link, NodeId), u64>,
    last: u64,
}

impl EdgeIndex {
    pub fn contains(&self, from: Link, to: NodeId) -> bool {
        self.numbers.contains_key(&(from, to))
    }

    /// Gives the new edge's number.
    pub fn insert(&mut self, from: Link, to: NodeId) -> u64 {
        self.last += 1;
        self.numbers.insert((from, to), self.last);
        self.last
    }

    pub fn remove(&mut self, from: Link, to: NodeId) -> Option<u64> {
        self.numbers.remove(&(from, to))
    }
}
