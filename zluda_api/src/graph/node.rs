//! A node's handle. What the node does and its edges are its graph's to keep.

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::link::NodeId;
use crate::handle::{HandleKind, object};
use crate::launch::KernelLaunch;
use crate::{Live, LiveCheck, Result};

pub struct Node {
    pub(super) graph: CUgraph,
    pub(super) id: NodeId,
    exposed_arguments: Mutex<FxHashMap<CUfunction, ExposedArguments>>,
}

/// A copy of a kernel's arguments that the program may point into. Programs change them in place and hand them back,
/// again and again, so the copy stays where it is for as long as the node lives.
#[derive(Default)]
struct ExposedArguments {
    /// In words that are aligned for any argument.
    storage: Vec<u128>,
    pointers: Vec<usize>,
}

object!(Node, CUgraphNode, HandleKind::GraphNode, CUDA_ERROR_INVALID_VALUE);

impl Node {
    pub(super) fn register(graph: CUgraph, id: NodeId) -> Result<Live<Self>> {
        LiveCheck::register(Self { graph, id, exposed_arguments: Mutex::default() })
    }

    /// A copy with no handle, to expose a second set of arguments.
    pub fn scratch(&self) -> Self {
        Self { exposed_arguments: Mutex::default(), ..*self }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// An array with a pointer to each of `launch`'s arguments, in memory that belongs to the node.
    pub fn expose_arguments(&self, launch: &KernelLaunch) -> *mut *mut c_void {
        let mut exposed = self.exposed_arguments.lock();
        let ExposedArguments { storage, pointers } = exposed.entry(launch.function().handle()).or_default();
        // One function's arguments always have one length, so neither vector moves.
        storage.clear();
        for chunk in launch.parameters().chunks(size_of::<u128>()) {
            let mut word = [0; size_of::<u128>()];
            word[..chunk.len()].copy_from_slice(chunk);
            storage.push(u128::from_ne_bytes(word));
        }
        let start = storage.as_mut_ptr().expose_provenance();
        pointers.clear();
        pointers.extend(launch.function().info().parameters.iter().map(|parameter| start + parameter.offset as usize));
        if pointers.is_empty() { std::ptr::null_mut() } else { pointers.as_mut_ptr().cast() }
    }
}
