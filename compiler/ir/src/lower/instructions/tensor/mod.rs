//! Tensor-core instructions. [`crate::matrix`] says which lane holds what.

mod fragments;
mod load_store;
mod mma;

use super::definition::InstructionDef;

pub(super) const INSTRUCTIONS: &[&[InstructionDef]] = &[mma::INSTRUCTIONS, load_store::INSTRUCTIONS];
