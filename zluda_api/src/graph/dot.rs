//! Describes a graph in Graphviz's DOT language, with the node names and type words that NVIDIA's driver uses.

use std::fmt::Write;

use cuda_types::*;

use super::{Entry, Graph, Operation};

impl Graph {
    pub fn dot(&self, flags: u32) -> String {
        let mut text = String::from("digraph dot {\n");
        self.write_cluster(&mut text, flags);
        text + "}\n"
    }

    fn write_cluster(&self, text: &mut String, flags: u32) {
        let (state, graph) = (self.state.lock(), self.id);
        let _ = writeln!(text, "subgraph cluster_{graph} {{\nlabel=\"graph_{graph}\" graph[style=\"dashed\"];");
        for (id, entry) in &state.entries {
            // PTX's names hold nothing that DOT would need escaped.
            let label = label(entry, flags).join("\\n");
            let _ = writeln!(
                text,
                "\"graph_{graph}_node_{id}\"[style=\"solid\" shape=\"rectangle\" label=\"{id}\\n{label}\"];"
            );
        }
        for (id, entry) in &state.entries {
            for link in entry.dependents.values() {
                let _ = writeln!(text, "\"graph_{graph}_node_{id}\" -> \"graph_{graph}_node_{}\";", link.node);
            }
        }
        *text += "}\n";
        state
            .entries
            .values()
            .flat_map(|entry| entry.operation.graphs())
            .for_each(|inner| inner.write_cluster(text, flags));
    }
}

/// The lines of a node's label.
fn label(entry: &Entry, flags: u32) -> Vec<String> {
    let wants = |flag: CUgraphDebugDot_flags| flags & (flag.0 | CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE.0) != 0;
    let when = |flag, details: String| wants(flag).then_some(details);
    let (title, details) = match &entry.operation {
        Operation::Empty => ("EMPTY", None),
        Operation::Kernel(launch) => {
            let (name, shape) = (launch.function().view().info().name.clone(), launch.shape());
            let configuration = format!("\\n<<<{:?}, {:?}, {}>>>", shape.grid, shape.block, shape.dynamic_shared);
            (
                "KERNEL",
                Some(name + &when(CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS, configuration).unwrap_or_default()),
            )
        }
        Operation::Memcpy(copy) => {
            let (from, to, bytes) =
                (copy.transfer.from.address, copy.transfer.to.address, copy.transfer.extent.bytes());
            (
                "MEMCPY",
                when(CU_GRAPH_DEBUG_DOT_FLAGS_MEMCPY_NODE_PARAMS, format!("{bytes} bytes from {from:#x} to {to:#x}")),
            )
        }
        Operation::Memset(fill, _) => {
            let details = format!("{} bytes of {:?} at {:#x}", fill.extent.bytes(), fill.pattern, fill.to.address);
            ("MEMSET", when(CU_GRAPH_DEBUG_DOT_FLAGS_MEMSET_NODE_PARAMS, details))
        }
        Operation::Host(call) => {
            ("HOST", when(CU_GRAPH_DEBUG_DOT_FLAGS_HOST_NODE_PARAMS, format!("data {:p}", call.parts().1)))
        }
        Operation::Record(event) | Operation::Wait(event) => {
            let title = if entry.operation.may_block() { "EVENT_WAIT" } else { "EVENT_RECORD" };
            (title, when(CU_GRAPH_DEBUG_DOT_FLAGS_EVENT_NODE_PARAMS, format!("event {:#x}", event.handle().0)))
        }
        Operation::Allocate(allocation) => {
            let details = format!("{} bytes at {:#x}", allocation.bytes, allocation.address());
            ("MEM_ALLOC", when(CU_GRAPH_DEBUG_DOT_FLAGS_MEM_ALLOC_NODE_PARAMS, details))
        }
        Operation::Free(block) => {
            ("MEM_FREE", when(CU_GRAPH_DEBUG_DOT_FLAGS_MEM_FREE_NODE_PARAMS, format!("{:#x}", block.address())))
        }
        Operation::Values(values) => {
            let details = format!("{} operations", values.describe().count);
            ("BATCH_MEM_OP", when(CU_GRAPH_DEBUG_DOT_FLAGS_BATCH_MEM_OP_NODE_PARAMS, details))
        }
        Operation::Child(_) => ("GRAPH", None),
        Operation::Conditional(conditional) => {
            ("CONDITIONAL", when(CU_GRAPH_DEBUG_DOT_FLAGS_CONDITIONAL_NODE_PARAMS, format!("{:?}", conditional.kind)))
        }
    };
    let inner = entry.operation.graphs().iter().map(|graph| format!("graph_{}", graph.id));
    let handle = when(CU_GRAPH_DEBUG_DOT_FLAGS_HANDLES, format!("node {:#x}", entry.node.handle().0));
    [title.to_owned()].into_iter().chain(details).chain(inner).chain(handle).collect()
}
