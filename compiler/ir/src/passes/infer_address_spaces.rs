//! Turns a generic access into a shared or local one, where its address is the start of that space plus 32-bit terms.
//!
//! nvcc does this itself unless it builds with `-G` or leaves a call, which we then inline. A direct access is checked by
//! compiled code, while a generic one that is not to global memory needs the runtime.

use super::dead_code;
use crate::{Access, Binary, Builder, Convert, Function, Op, Space, Special, Type, Value};

/// How many operations deep an address is looked into.
const MAX_DEPTH: u32 = 8;

pub fn run(function: &mut Function) {
    let is_base = |op: Op| matches!(op, Op::Special(Special::SharedBase | Special::LocalBase));
    if !function.all_instructions().any(|inst| is_base(inst.op)) {
        return;
    }
    function.rewrite(|builder, inst| {
        let order = inst.op.access().filter(|access| access.space == Space::Generic)?.order;
        let space = space_of(builder.function, inst.args[0], MAX_DEPTH)?;
        let op = match inst.op {
            Op::Load(_) => Op::Load(Access { space, order }),
            Op::Store(_) => Op::Store(Access { space, order }),
            // An atomic on local memory is a fault, which the generic one raises.
            Op::Atomic(atomic, _) if space == Space::Shared => Op::Atomic(atomic, Access { space, order }),
            _ => return None,
        };
        let mut args = inst.args.clone();
        args[0] = offset_of(builder, inst.args[0]);
        let result_types = builder.function.types(&inst.results);
        Some(builder.emit(op, &args, &result_types))
    });
    dead_code::run(function);
}

fn space_of(function: &Function, address: Value, depth: u32) -> Option<Space> {
    let depth = depth.checked_sub(1)?;
    let inst = function.producer(address)?;
    match inst.op {
        Op::Special(Special::SharedBase) => Some(Space::Shared),
        Op::Special(Special::LocalBase) => Some(Space::Local),
        Op::Binary(Binary::Add) => {
            let term = inst.args.iter().position(|&arg| is_narrow(function, arg, depth))?;
            space_of(function, inst.args[1 - term], depth)
        }
        _ => None,
    }
}

/// Whether a 64-bit value is made of 32-bit ones, and so is not the distance to some other memory.
fn is_narrow(function: &Function, value: Value, depth: u32) -> bool {
    if let Some(bits) = function.as_constant(value) {
        return i32::try_from(Type::B64.signed(bits)).is_ok();
    }
    let (Some(inst), Some(depth)) = (function.producer(value), depth.checked_sub(1)) else { return false };
    match inst.op {
        Op::Convert(Convert::ZeroExtend | Convert::SignExtend) => function.ty(inst.args[0]) == Type::B32,
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul) => {
            inst.args.iter().all(|&arg| is_narrow(function, arg, depth))
        }
        Op::Binary(Binary::Shl) => {
            function.as_constant(inst.args[1]).is_some_and(|count| count < 32)
                && is_narrow(function, inst.args[0], depth)
        }
        _ => false,
    }
}

/// Computes an address that has a [space](space_of), or one of its terms, in 32 bits and without the space's start.
fn offset_of(builder: &mut Builder, value: Value) -> Value {
    if let Some(bits) = builder.function.as_constant(value) {
        return builder.constant(Type::B32, bits & Type::B32.ones());
    }
    let inst = builder.function.producer(value).expect("it has been looked into").clone();
    match inst.op {
        Op::Special(_) => builder.constant(Type::B32, 0),
        Op::Binary(op) => {
            let [a, b] = [0, 1].map(|index| offset_of(builder, inst.args[index]));
            builder.binary(op, a, b)
        }
        _ => inst.args[0],
    }
}
