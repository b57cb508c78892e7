//! `printf` and `assert` in kernels, which read their arguments where the thread left them.

use understudy_backend::lanes::Operands;
use understudy_backend::{Fault, FaultKind};
use understudy_ir::Space;
use understudy_printf::{Assertion, MAX_TEXT, Source, format, hold_output};

use crate::exec::traps::access;
use crate::exec::{AddressUse, ExecResult, ExecutionContext};

/// What `printf` returns for a null format.
const NO_FORMAT: u64 = -1i32 as u32 as u64;

/// The arguments are the addresses of the format and of the list of values.
pub fn print(context: &ExecutionContext, operands: &mut Operands) -> ExecResult {
    let mut text = Vec::new();
    for lane in operands.lanes() {
        let result = match operands.arg(0, lane) {
            0 => NO_FORMAT,
            address => {
                let mut arguments = ArgumentList { context, lane, next: operands.arg(1, lane) };
                format(&read_string(context, lane, address, MAX_TEXT)?, &mut arguments, &mut text)?
            }
        };
        operands.set_result(0, lane, result);
    }
    hold_output(&text);
    Ok(())
}

/// The arguments are those of `__assertfail`. It always fails.
pub fn fail_assertion(context: &ExecutionContext, operands: &mut Operands) -> ExecResult {
    for lane in operands.lanes() {
        let text = |index| read_string(context, lane, operands.arg(index, lane), MAX_TEXT);
        let assertion = Assertion {
            condition: text(0)?,
            file: text(1)?,
            line: operands.arg(2, lane),
            function: text(3)?,
            block: context.abi().block_index,
            thread: context.thread_index(lane),
        };
        assertion.report();
    }
    Err(context.fault(FaultKind::Assert, operands.lanes().next(), "failed an assertion"))
}

/// One thread's values, each aligned to its own size.
struct ArgumentList<'a> {
    context: &'a ExecutionContext<'a>,
    lane: usize,
    next: u64,
}

impl Source for ArgumentList<'_> {
    type Error = Box<Fault>;

    fn next(&mut self, size: u64) -> ExecResult<i64> {
        let start = self.next.wrapping_add(size - 1) & !(size - 1);
        let mut bytes = [0; 8];
        read(self.context, self.lane, start, &mut bytes[..size as usize])?;
        self.next = start.wrapping_add(size);
        Ok(i64::from_le_bytes(bytes))
    }

    fn string(&mut self, address: u64, limit: usize) -> ExecResult<Vec<u8>> {
        read_string(self.context, self.lane, address, limit)
    }
}

/// The bytes up to the first NUL, or `limit` of them. A null pointer gives none.
fn read_string(context: &ExecutionContext, lane: usize, address: u64, limit: usize) -> ExecResult<Vec<u8>> {
    let mut text = Vec::new();
    while address != 0 && text.len() < limit {
        let mut byte = [0];
        read(context, lane, address.wrapping_add(text.len() as u64), &mut byte)?;
        if byte == [0] {
            break;
        }
        text.extend(byte);
    }
    Ok(text)
}

/// Copies from a generic address, which may be bad.
fn read(context: &ExecutionContext, lane: usize, address: u64, bytes: &mut [u8]) -> ExecResult {
    for (offset, byte) in (0..).zip(bytes) {
        let host = context.host_address(address.wrapping_add(offset), AddressUse::read(Space::Generic, 1), lane)?;
        *byte = access::load(host).map_err(|address| context.bad_address(address))?;
    }
    Ok(())
}
