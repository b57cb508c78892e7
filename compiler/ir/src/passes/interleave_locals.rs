//! Lays local memory out word by word across the lanes of a warp, as a GPU does, where no generic address can tell the
//! difference. Lanes that use the same index into a local array then touch adjacent words, which is one vector access.
//!
//! Byte `b` of word `w` of lane `l` moves to `128 * w + 4 * l + b` in [`Space::WarpLocal`]. A wider access becomes one
//! for each word.

use crate::effects::Action;
use crate::{Access, Binary, Builder, Function, Instruction, LANES, Op, Space, Special, Type, Value, Values};

const WORD_BYTES: u32 = 4;
/// Beyond any thread's local memory, and small enough to be multiplied by the number of lanes.
const OUT_OF_BOUNDS: u64 = 1 << 26;

pub fn run(function: &mut Function) {
    if function.all_instructions().any(observes_layout) {
        return;
    }
    function.rewrite(|builder, inst| {
        let access = inst.op.effects().per_lane_access().filter(|access| access.space == Space::Local)?;
        let interleaved = Access { space: Space::WarpLocal, order: access.order };
        Some(split_into_words(builder, inst, access.action, interleaved))
    });
}

fn observes_layout(inst: &Instruction) -> bool {
    // An atomic cannot be split into words.
    let is_local_update =
        inst.op.effects().access().is_some_and(|access| access.is_update() && access.space == Space::Local);
    is_local_update || inst.op == Op::Special(Special::LocalBase)
}

/// Emits the accesses that replace a load or a store, and gives what they have read.
fn split_into_words(builder: &mut Builder, inst: &Instruction, action: Action, access: Access) -> Values {
    let values = inst.accessed_values();
    let ty = builder.ty(values[0]);
    let piece_type = ty.min(Type::B32);
    let start = interleaved_address(builder, inst.args[0], ty.bytes() * values.len() as u32);
    let mut offset = 0;
    let mut next_address = |builder: &mut Builder| {
        let distance = offset / WORD_BYTES * WORD_BYTES * LANES as u32 + offset % WORD_BYTES;
        offset += piece_type.bytes();
        builder.add_imm(start, distance.into())
    };

    let mut results = Values::new();
    for &value in values {
        if action == Action::Write {
            for piece in builder.unpack(value, piece_type) {
                let address = next_address(builder);
                builder.store(access, address, &[piece]);
            }
        } else {
            let mut pieces = Values::new();
            for _ in 0..ty.bytes() / piece_type.bytes() {
                let address = next_address(builder);
                pieces.push(builder.load(access, address, piece_type));
            }
            results.push(builder.pack(&pieces, ty));
        }
    }
    results
}

/// Where the thread's byte at `offset` lies. An offset that is misaligned for `bytes` gives an odd address, so that the
/// access still faults.
fn interleaved_address(builder: &mut Builder, offset: Value, bytes: u32) -> Value {
    // Saturating keeps a wild offset out of bounds when it is scaled.
    let offset = builder.binary_imm(Binary::MinU, offset, OUT_OF_BOUNDS);
    let word = builder.and_imm(offset, (!(WORD_BYTES - 1)).into());
    let first_lanes_word = builder.shl_imm(word, LANES.ilog2().into());
    let byte = builder.and_imm(offset, (WORD_BYTES - 1).into());
    let misalignment = builder.and_imm(offset, (bytes - 1).into());
    let is_misaligned = builder.binary_imm(Binary::MinU, misalignment, 1);
    let byte = builder.or(byte, is_misaligned);
    let first_lanes_byte = builder.add(first_lanes_word, byte);
    let lane = builder.special(Special::Lane);
    let lane_offset = builder.shl_imm(lane, WORD_BYTES.ilog2().into());
    builder.add(first_lanes_byte, lane_offset)
}
