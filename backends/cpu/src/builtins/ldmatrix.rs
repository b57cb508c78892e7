//! `ldmatrix`, and the forms of `wmma.load` that come to the same.
//!
//! Each result is a matrix of eight rows of 16 bytes, whose addresses eight neighbouring lanes give. Laid end to end,
//! the rows are the result's lane vector.

use understudy_backend::lanes::Operands;
use understudy_backend::{Fault, FaultKind};
use understudy_ir::matrix::MatrixLoad;
use understudy_ir::{LANES, Space};

use crate::exec::traps::access;
use crate::exec::{AddressUse, ExecResult, ExecutionContext};

type MatrixRow = [u32; 4];
const ROW_BYTES: u64 = size_of::<MatrixRow>() as u64;
const ROWS: usize = 8;
const MATRICES_PER_ARGUMENT: usize = LANES / ROWS;

pub fn load_matrices(context: &ExecutionContext, operands: &mut Operands, load: MatrixLoad) -> ExecResult {
    let is_shared = load.space == Space::Shared;
    let end = if is_shared { context.abi().shared_bytes.into() } else { u64::MAX };
    let is_bad = |address: u64| address & u64::from(load.alignment - 1) != 0 || address.saturating_add(ROW_BYTES) > end;
    for matrix in 0..operands.result_count() {
        let argument = matrix / MATRICES_PER_ARGUMENT;
        let group = matrix % MATRICES_PER_ARGUMENT;
        let addresses: [u64; ROWS] = if is_shared {
            operands.arg_vector::<u32>(argument).as_chunks::<ROWS>().0[group].map(u64::from)
        } else {
            operands.arg_vector(argument).as_chunks().0[group]
        };
        if let Some(row) = addresses.iter().position(|&address| is_bad(address)) {
            return Err(refusal(context, group * ROWS + row, addresses[row], end));
        }
        let words = operands.result_vector::<u32>(matrix);
        for (index, (row, address)) in words.as_chunks_mut().0.iter_mut().zip(addresses).enumerate() {
            let host = if is_shared {
                context.abi().shared + address
            } else {
                context.host_address(address, AddressUse::read(load.space, ROW_BYTES), group * ROWS + index)?
            };
            access::load_into::<MatrixRow>(row, host).map_err(|bad| context.bad_address(bad))?;
        }
        if load.transposed {
            transpose(words);
        }
    }
    Ok(())
}

/// Takes the words as eight rows of eight 16-bit elements, and goes through them in squares of two by two.
fn transpose(words: &mut [u32; LANES]) {
    let before = *words;
    for row_pair in 0..4 {
        for column_pair in 0..4 {
            let upper = before[8 * row_pair + column_pair];
            let lower = before[8 * row_pair + 4 + column_pair];
            words[8 * column_pair + row_pair] = upper & 0xffff | lower << 16;
            words[8 * column_pair + 4 + row_pair] = upper >> 16 | lower & !0xffff;
        }
    }
}

#[cold]
fn refusal(context: &ExecutionContext, lane: usize, address: u64, end: u64) -> Box<Fault> {
    let (kind, place) = if address.saturating_add(ROW_BYTES) > end {
        (FaultKind::IllegalAddress, format!("at offset {address} of shared memory, which has {end} bytes"))
    } else {
        (FaultKind::MisalignedAddress, format!("at a misaligned address ({address:#x})"))
    };
    context.fault(kind, Some(lane), format_args!("read a line of a matrix {place}"))
}
