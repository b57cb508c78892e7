//! Lays local memory out word by word across the lanes of a warp, where no generic address can tell the difference.
//!
//! Lanes that use the same index into a local array then touch adjacent words, which is one vector access.

use crate::{Access, Builder, Function, LANES, Op, Space, Special, Type, Value, Values};

const WORD: u32 = 4;

pub fn run(function: &mut Function) {
    let observes_layout = |op: Op| match op {
        Op::Atomic(_, access) => access.space == Space::Local,
        _ => op == Op::Special(Special::LocalBase),
    };
    if function.all_instructions().any(|inst| observes_layout(inst.op)) {
        return;
    }
    function.rewrite(|builder, inst| {
        let access = inst.op.access().filter(|access| access.space == Space::Local)?;
        let access = Access { space: Space::WarpLocal, ..access };
        let values = if inst.results.is_empty() { &inst.args[1..] } else { &inst.results[..] };
        let (ty, whole) = (builder.ty(values[0]), builder.ty(values[0]).bytes() * values.len() as u32);
        let piece = ty.min(Type::B32);
        let first = first_address(builder, inst.args[0], whole);
        let mut addresses =
            (0..whole).step_by(piece.bytes() as usize).map(|at| at / WORD * WORD * LANES as u32 + at % WORD);
        let mut results = Values::new();
        for &value in values {
            let mut pieces = if inst.results.is_empty() { builder.unpack(value, piece) } else { Values::new() };
            for (index, offset) in addresses.by_ref().take((ty.bytes() / piece.bytes()) as usize).enumerate() {
                let address = builder.add_imm(first, offset.into());
                match inst.results.is_empty() {
                    true => builder.store(access, address, &[pieces[index]]),
                    false => pieces.push(builder.load(access, address, piece)),
                }
            }
            results.extend((!inst.results.is_empty()).then(|| builder.pack(&pieces, ty)));
        }
        Some(results)
    });
}

/// Where the thread's byte at `offset` lies. An offset that is misaligned for `bytes` gives an odd address.
fn first_address(builder: &mut Builder, offset: Value, bytes: u32) -> Value {
    // Saturating keeps a wild offset out of bounds when it is scaled.
    let offset = builder.binary_imm(crate::Binary::MinU, offset, 1 << 26);
    let word = builder.and_imm(offset, (!(WORD - 1)).into());
    let row = builder.shl_imm(word, LANES.ilog2().into());
    let mut within = builder.and_imm(offset, (WORD - 1).into());
    let stray = builder.and_imm(offset, (bytes - 1).into());
    let stray = builder.binary_imm(crate::Binary::MinU, stray, 1);
    within = builder.or(within, stray);
    let start = builder.add(row, within);
    let lane = builder.special(Special::Lane);
    let column = builder.shl_imm(lane, WORD.ilog2().into());
    builder.add(start, column)
}
