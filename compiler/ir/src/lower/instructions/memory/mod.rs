//! Instructions that move data or touch memory. Their addresses are read by [`crate::lower::context::address`].

mod access;
mod async_copy;
mod atomic;
mod mbarrier;
mod modifiers;
mod moves;
mod stack;

use super::definition::InstructionDef;

pub(super) const INSTRUCTIONS: &[&[InstructionDef]] = &[
    moves::INSTRUCTIONS,
    stack::INSTRUCTIONS,
    access::INSTRUCTIONS,
    atomic::INSTRUCTIONS,
    async_copy::INSTRUCTIONS,
    mbarrier::INSTRUCTIONS,
];
