//! Local common subexpression elimination: removes a pure operation that its basic block has done before.
//!
//! Lowering makes many. It does not look across blocks, since a value that lives on there costs a register or a slot in
//! the frame.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::{Function, Op, Type, Value, Values};

pub fn run(function: &mut Function) {
    let mut available: FxHashMap<(Op, Values, Type), Value> = FxHashMap::default();
    let mut block = Function::ENTRY;
    function.rewrite(|builder, inst| {
        if builder.block != block {
            block = builder.block;
            // Clearing would cost the size of the largest block again for each small one.
            available = FxHashMap::default();
        }
        if !inst.op.is_pure() {
            return None;
        }
        let result = inst.results[0];
        match available.entry((inst.op, inst.args.clone(), builder.ty(result))) {
            Entry::Occupied(earlier) => Some(smallvec![*earlier.get()]),
            Entry::Vacant(vacant) => {
                vacant.insert(result);
                None
            }
        }
    });
}
