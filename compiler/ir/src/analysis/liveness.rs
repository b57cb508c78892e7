//! Liveness: which values a thread still needs on entering each block.

use cranelift_entity::SecondaryMap;

use super::cfg::Cfg;
use crate::{BasicBlock, Function, Value};

/// For each block, in ascending order, the values defined before it that it or a later block reads.
///
/// From each use it walks back to the definition. Each live range is walked once, so the cost is the size of the answer.
pub fn live_in(function: &Function, cfg: &Cfg) -> SecondaryMap<BasicBlock, Vec<Value>> {
    let defining_block = function.defining_blocks(&cfg.order);
    let mut uses = Vec::new();
    for &block in &cfg.order {
        let is_from_elsewhere = |&value: &Value| defining_block[value].is_some_and(|definer| definer != block);
        uses.extend(function.uses(block).filter(is_from_elsewhere).map(|value| (value, block)));
    }
    uses.sort_unstable();

    let mut live: SecondaryMap<BasicBlock, Vec<Value>> = SecondaryMap::new();
    let mut worklist = Vec::new();
    for (value, user) in uses {
        worklist.push(user);
        while let Some(block) = worklist.pop() {
            if defining_block[value] != Some(block) && live[block].last() != Some(&value) {
                live[block].push(value);
                worklist.extend(&cfg.predecessors[block]);
            }
        }
    }
    live
}
