//! Assigns spill slots by greedy colouring in dominance order, as a register allocator for SSA form does.
//!
//! Two values of one type share a slot if no basic block has both: as a value that is live on entry, or as one that it
//! defines.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::analysis::{Cfg, live_in};
use crate::{BasicBlock, Function, Op, Type, Value, abi};

/// Gives the offset of each value that has a slot, and the size of a warp's frame. The results of an operation that
/// `is_suspend_point` picks always have one, since the scheduler writes them.
pub fn assign(
    function: &Function,
    cfg: &Cfg,
    is_suspend_point: impl Fn(Op) -> bool,
) -> (SecondaryMap<Value, Option<u32>>, u32) {
    let live = live_in(function, cfg);
    let mut spilled = EntitySet::new();
    for &block in &cfg.order {
        spilled.extend(live[block].iter().chain(&function[block].params).copied());
        for inst in function.instructions(block).filter(|inst| is_suspend_point(inst.op)) {
            spilled.extend(inst.results.iter().copied());
        }
    }

    // Each value's number among the slots of its type.
    let mut colours: SecondaryMap<Value, Option<u32>> = SecondaryMap::new();
    // For each slot of each type, the last basic block in which it was occupied.
    let mut occupied_in: [Vec<Option<BasicBlock>>; Type::ALL.len()] = Default::default();
    for &block in &cfg.order {
        for &value in &live[block] {
            let colour = colours[value].expect("a definition comes before its uses");
            occupied_in[function.ty(value) as usize][colour as usize] = Some(block);
        }
        let mut first_free = [0; Type::ALL.len()];
        for value in function.definitions(block).filter(|&value| spilled.contains(value)) {
            let slots = &mut occupied_in[function.ty(value) as usize];
            let colour = &mut first_free[function.ty(value) as usize];
            while slots.get(*colour) == Some(&Some(block)) {
                *colour += 1;
            }
            if *colour == slots.len() {
                slots.push(None);
            }
            slots[*colour] = Some(block);
            colours[value] = Some(*colour as u32);
        }
    }

    // The widest types come first, which keeps every slot aligned.
    let mut starts = [0; Type::ALL.len()];
    let mut frame_bytes = 0;
    for &ty in Type::ALL.iter().rev() {
        starts[ty as usize] = frame_bytes;
        frame_bytes += occupied_in[ty as usize].len() as u32 * abi::lane_vector_bytes(ty);
    }
    let mut offsets = SecondaryMap::new();
    for (value, &colour) in colours.iter() {
        let ty = function.ty(value);
        offsets[value] = colour.map(|colour| starts[ty as usize] + colour * abi::lane_vector_bytes(ty));
    }
    (offsets, frame_bytes.next_multiple_of(abi::FRAME_ALIGNMENT))
}
