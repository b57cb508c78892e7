//! Which values a thread still needs on entering each block.

use super::Cfg;
use crate::{BasicBlock, Function, Value};
use cranelift_entity::SecondaryMap;

/// For each block, in ascending order, the values defined before it that it or a later block reads.
///
/// Each value's range is walked once, so the cost is the size of the answer.
pub fn live_in(function: &Function, cfg: &Cfg) -> SecondaryMap<BasicBlock, Vec<Value>> {
    let mut home: SecondaryMap<Value, Option<BasicBlock>> = SecondaryMap::new();
    for &block in &cfg.order {
        function.definitions(block).for_each(|value| home[value] = Some(block));
    }
    let mut uses = Vec::new();
    for &block in &cfg.order {
        let from_elsewhere = |&value: &Value| home[value].is_some_and(|home| home != block);
        uses.extend(function.uses(block).filter(from_elsewhere).map(|value| (value, block)));
    }
    uses.sort_unstable();

    let mut live: SecondaryMap<BasicBlock, Vec<Value>> = SecondaryMap::new();
    let mut work = Vec::new();
    for (value, user) in uses {
        work.push(user);
        while let Some(block) = work.pop() {
            if home[value] != Some(block) && live[block].last() != Some(&value) {
                live[block].push(value);
                work.extend(&cfg.predecessors[block]);
            }
        }
    }
    live
}
