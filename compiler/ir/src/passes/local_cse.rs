//! Removes an operation that its block has done before.
//!
//! Lowering makes many. Other blocks are left alone: there a value that is kept costs a slot or a register.

use crate::{Function, Op, Type, Value, Values};
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use std::collections::hash_map::Entry;

pub fn run(function: &mut Function) {
    let mut done: FxHashMap<(Op, Values, Type), Value> = FxHashMap::default();
    let mut block = Function::ENTRY;
    function.rewrite(|builder, inst| {
        if std::mem::replace(&mut block, builder.block) != block {
            done = FxHashMap::default();
        }
        let result = *inst.results.first().filter(|_| inst.op.is_pure())?;
        match done.entry((inst.op, inst.args.clone(), builder.ty(result))) {
            Entry::Occupied(earlier) => Some(smallvec![*earlier.get()]),
            Entry::Vacant(place) => {
                place.insert(result);
                None
            }
        }
    });
}
