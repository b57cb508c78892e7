//! `printf` and `assert` in kernels, which read their arguments where the thread left them.

use understudy_backend::{Fault, FaultKind};
pub use understudy_printf::flush_output;
use understudy_printf::{Assertion, MAX_TEXT, Source, format, hold_output};

use super::{Call, Outcome};

pub(super) fn print(call: &mut Call) -> Outcome {
    let mut text = Vec::new();
    for lane in call.lanes() {
        let result = match call.arg(0, lane) {
            0 => u64::from(u32::MAX),
            address => {
                let mut arguments = Arguments { call, address: call.arg(1, lane) };
                format(&call.read_string(address, MAX_TEXT)?, &mut arguments, &mut text)?
            }
        };
        call.set_result(0, lane, result);
    }
    hold_output(&text);
    Ok(())
}

/// One thread's list of arguments, each aligned to its own size.
struct Arguments<'a> {
    call: &'a Call<'a>,
    address: u64,
}

impl Source for Arguments<'_> {
    type Error = Box<Fault>;

    fn next(&mut self, size: u64) -> Outcome<i64> {
        let (start, mut bytes) = (self.address.wrapping_add(size - 1) & !(size - 1), [0; 8]);
        self.call.read(start, &mut bytes[..size as usize])?;
        self.address = start.wrapping_add(size);
        Ok(i64::from_le_bytes(bytes))
    }

    fn string(&mut self, address: u64, limit: usize) -> Outcome<Vec<u8>> {
        string(self.call, address, limit)
    }
}

fn string(call: &Call, address: u64, limit: usize) -> Outcome<Vec<u8>> {
    if address == 0 { Ok(Vec::new()) } else { call.read_string(address, limit) }
}

pub(super) fn fail_assertion(call: &mut Call) -> Outcome {
    for lane in call.lanes() {
        let text = |index| string(call, call.arg(index, lane), MAX_TEXT);
        let (condition, file, line, function) = (text(0)?, text(1)?, call.arg(2, lane), text(3)?);
        let (block, thread) = (call.machine.context.block_index, call.machine.thread_index(lane));
        Assertion { condition, file, function, line, block, thread }.report();
    }
    Err(call.machine.fault(FaultKind::Assert, call.lanes().next(), "failed an assertion"))
}
