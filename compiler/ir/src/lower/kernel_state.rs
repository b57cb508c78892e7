//! What the functions of one kernel have in common while they are lowered.

use rustc_hash::FxHashMap;
use understudy_ptx::Target;

use super::error::{Result, unsupported};
use super::link::FunctionIndex;
use super::shared_layout::SharedLayout;
use crate::debug_info::DebugInfo;
use crate::instrument::Metadata;
use crate::{Function, FunctionId};

/// The values, basic blocks and variables that a kernel may have, and how many more for each byte of the program's
/// text. The limit keeps a short text from taking unbounded time and memory.
const BASE_SIZE_BUDGET: usize = 1 << 20;
const SIZE_BUDGET_PER_BYTE: usize = 8;

pub(super) struct KernelState {
    /// The entry and the callees found so far, by [`FunctionId`]. Those not yet lowered are the worklist.
    functions: Vec<FunctionIndex>,
    callee_ids: FxHashMap<FunctionIndex, FunctionId>,
    /// What the finished functions have left of the size budget.
    size_budget: usize,
    pub shared: SharedLayout,
    pub debug_info: Option<Box<DebugInfo>>,
    pub metadata: Option<Box<Metadata>>,
}

impl KernelState {
    /// `text_bytes` is the size of the whole program's PTX.
    pub fn new(entry: FunctionIndex, target: Target, text_bytes: usize) -> KernelState {
        KernelState {
            functions: vec![entry],
            callee_ids: FxHashMap::default(),
            size_budget: BASE_SIZE_BUDGET + SIZE_BUDGET_PER_BYTE * text_bytes,
            shared: SharedLayout::new(target),
            debug_info: None,
            metadata: None,
        }
    }

    /// The number by which calls name a device function. The first call puts the function on the worklist.
    pub fn callee_id(&mut self, function: FunctionIndex) -> FunctionId {
        *self.callee_ids.entry(function).or_insert_with(|| {
            let id = FunctionId::from_u32(self.functions.len() as u32);
            self.functions.push(function);
            id
        })
    }

    /// The PTX function that has this number in the kernel, if there are that many.
    pub fn function_index(&self, id: FunctionId) -> Option<FunctionIndex> {
        self.functions.get(id.as_u32() as usize).copied()
    }

    pub fn check_size_budget(&self, unfinished: &Function) -> Result<()> {
        if size(unfinished) > self.size_budget {
            return Err(unsupported(format!(
                "a kernel of more than {BASE_SIZE_BUDGET} operations and {SIZE_BUDGET_PER_BYTE} for each byte of PTX"
            )));
        }
        Ok(())
    }

    pub fn spend_size_budget(&mut self, finished: &Function) {
        self.size_budget = self.size_budget.saturating_sub(size(finished));
    }
}

fn size(function: &Function) -> usize {
    function.values().len() + function.blocks.len() + function.variables.len()
}
