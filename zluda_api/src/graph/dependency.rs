//! Edges as the program names them.

use cuda_types::*;

/// The far end of an edge, as the program names it.
#[derive(Clone, Copy)]
pub struct Dependency {
    pub node: CUgraphNode,
    pub data: CUgraphEdgeData,
}

impl Dependency {
    pub fn plain(node: CUgraphNode) -> Self {
        Self { node, data: CUgraphEdgeData::default() }
    }

    /// Whether the edge is an ordinary one. The others let a kernel start early, and need not be honoured.
    pub fn is_plain(&self) -> bool {
        edge_key(self.data) == [0; 3]
    }
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: Dependency,
    pub to: CUgraphNode,
}

/// The fields that tell two edges between the same nodes apart: the two ports and the type.
pub(super) fn edge_key(data: CUgraphEdgeData) -> [u8; 3] {
    [data.from_port, data.to_port, data.type_]
}
