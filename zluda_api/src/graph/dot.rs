//! Describes a graph in Graphviz's DOT language, with the node names and type words that NVIDIA's driver uses.

use std::fmt::Write;

use cuda_types::*;
use understudy_backend::{Memcpy, Memset};

use super::{Graph, NodeEntry, NodeWork};
use crate::Operation;

impl Graph {
    pub fn dot(&self, flags: u32) -> String {
        let mut text = String::from("digraph dot {\n");
        self.write_cluster(&mut text, flags);
        text + "}\n"
    }

    fn write_cluster(&self, text: &mut String, flags: u32) {
        let state = self.state.lock();
        let graph = self.id;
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
        for child in state.entries.values().flat_map(|entry| entry.work.graphs()) {
            child.write_cluster(text, flags);
        }
    }
}

/// `text`, if `flags` ask for it by `flag`.
fn detail(flags: u32, flag: CUgraphDebugDot_flags, text: String) -> Option<String> {
    (flags & (flag.0 | CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE.0) != 0).then_some(text)
}

/// The lines of a node's label.
fn label(entry: &NodeEntry, flags: u32) -> Vec<String> {
    let mut lines = match &entry.work {
        NodeWork::Empty => vec!["EMPTY".into()],
        NodeWork::Operation(operation) => operation_label(operation, flags),
        NodeWork::Child(_) => vec!["GRAPH".into()],
        NodeWork::Conditional(conditional) => {
            let kind = format!("{:?}", conditional.kind);
            let mut lines = vec!["CONDITIONAL".into()];
            lines.extend(detail(flags, CU_GRAPH_DEBUG_DOT_FLAGS_CONDITIONAL_NODE_PARAMS, kind));
            lines
        }
    };
    lines.extend(entry.work.graphs().iter().map(|graph| format!("graph_{}", graph.id)));
    lines.extend(detail(flags, CU_GRAPH_DEBUG_DOT_FLAGS_HANDLES, format!("node {:#x}", entry.node.handle().0)));
    lines
}

fn operation_label(operation: &Operation, flags: u32) -> Vec<String> {
    let (title, flag, parameters) = match operation {
        Operation::Kernel(launch) => {
            let geometry = launch.geometry();
            let text = format!("<<<{:?}, {:?}, {}>>>", geometry.grid, geometry.block, geometry.dynamic_shared);
            ("KERNEL", CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS, text)
        }
        Operation::Memcpy(memcpy) => {
            let Memcpy { to, from, extent, .. } = memcpy.command();
            let text = format!("{} bytes from {:#x} to {:#x}", extent.bytes(), from.address, to.address);
            ("MEMCPY", CU_GRAPH_DEBUG_DOT_FLAGS_MEMCPY_NODE_PARAMS, text)
        }
        Operation::Memset(memset) => {
            let Memset { to, extent, pattern } = memset.command();
            let text = format!("{} bytes of {pattern:?} at {:#x}", extent.bytes(), to.address);
            ("MEMSET", CU_GRAPH_DEBUG_DOT_FLAGS_MEMSET_NODE_PARAMS, text)
        }
        Operation::MemOps(batch) => {
            let text = format!("{} operations", batch.describe().count);
            ("BATCH_MEM_OP", CU_GRAPH_DEBUG_DOT_FLAGS_BATCH_MEM_OP_NODE_PARAMS, text)
        }
        Operation::Host(function) => {
            ("HOST", CU_GRAPH_DEBUG_DOT_FLAGS_HOST_NODE_PARAMS, format!("data {:p}", function.data()))
        }
        Operation::Record(event) => {
            ("EVENT_RECORD", CU_GRAPH_DEBUG_DOT_FLAGS_EVENT_NODE_PARAMS, format!("event {:#x}", event.handle().0))
        }
        Operation::Wait(event) => {
            ("EVENT_WAIT", CU_GRAPH_DEBUG_DOT_FLAGS_EVENT_NODE_PARAMS, format!("event {:#x}", event.handle().0))
        }
        Operation::Allocate(allocation) => {
            let text = format!("{} bytes at {:#x}", allocation.bytes(), allocation.address());
            ("MEM_ALLOC", CU_GRAPH_DEBUG_DOT_FLAGS_MEM_ALLOC_NODE_PARAMS, text)
        }
        Operation::Free(buffer) => {
            ("MEM_FREE", CU_GRAPH_DEBUG_DOT_FLAGS_MEM_FREE_NODE_PARAMS, format!("{:#x}", buffer.address()))
        }
    };
    let mut lines = vec![title.to_owned()];
    if let Operation::Kernel(launch) = operation {
        lines.push(launch.function().info().name.clone());
    }
    lines.extend(detail(flags, flag, parameters));
    lines
}
