//! `ldmatrix`, and the forms of `wmma.load` that come to the same. A register of the warp is a tile as it lies in memory.

use understudy_backend::{Fault, FaultKind};
use understudy_ir::matrix::MatrixLoad;
use understudy_ir::{LANES, Space};

use crate::kernel::call::Call;
use crate::kernel::machine::Outcome;

type Line = [u32; 4];
const LINE_BYTES: u64 = size_of::<Line>() as u64;

pub fn load_tiles(call: &mut Call, load: MatrixLoad) -> Outcome {
    let (context, guard) = (&call.machine.context, call.machine.guard);
    let (base, end) =
        if load.space == Space::Shared { (context.shared, context.shared_bytes.into()) } else { (0, u64::MAX) };
    for tile in 0..call.result_count() {
        let (argument, eight) = (tile / 4, tile % 4);
        let places: [u64; 8] = match load.space {
            Space::Shared => call.arg_vector::<u32>(argument).as_chunks::<8>().0[eight].map(u64::from),
            _ => call.arg_vector(argument).as_chunks().0[eight],
        };
        let is_bad = |place: u64| place & u64::from(load.alignment - 1) != 0 || place.saturating_add(LINE_BYTES) > end;
        if let Some(line) = places.iter().position(|&place| is_bad(place)) {
            return Err(refuse(call, eight * 8 + line, places[line], end));
        }
        let words = call.result_vector::<u32>(tile);
        guard.touch(|| {
            for (line, place) in words.as_chunks_mut().0.iter_mut().zip(places) {
                // SAFETY: the address is within shared memory, or else the guard takes a fault.
                *line = unsafe { (base.wrapping_add(place) as *const Line).read_unaligned() };
            }
        });
        if load.transposed {
            transpose(words);
        }
    }
    Ok(())
}

/// Takes the words as eight lines of eight 16-bit elements.
fn transpose(words: &mut [u32; LANES]) {
    let before = *words;
    for place in 0..4 {
        for pair in 0..4 {
            let (upper, lower) = (before[8 * place + pair], before[8 * place + 4 + pair]);
            words[8 * pair + place] = upper & 0xffff | lower << 16;
            words[8 * pair + 4 + place] = upper >> 16 | lower & !0xffff;
        }
    }
}

#[cold]
fn refuse(call: &Call, lane: usize, place: u64, end: u64) -> Box<Fault> {
    let (kind, how) = if place.saturating_add(LINE_BYTES) > end {
        (FaultKind::IllegalAddress, format!("at offset {place} of shared memory, which has {end} bytes"))
    } else {
        (FaultKind::MisalignedAddress, format!("at a misaligned address ({place:#x})"))
    };
    call.machine.fault(kind, Some(lane), format_args!("read a line of a matrix {how}"))
}
