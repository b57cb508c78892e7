//! The layout of the host memory in which kernels leave what they print, and why they faulted.
//!
//! Each stream has a *mailbox* of records. A record is a header, which gives its length and its kind, and then items.
//! The writer stores the header last, and the host clears the mailbox only while the stream is idle. An item is a
//! number, in eight bytes, or a string with its NUL.
//!
//! The process has one *fault record*, for the first fault. Every kernel that polls reads it now and then.

use crate::Trap;

/// The offset of a `u64`: how many bytes of records have been reserved. Those that end beyond [`RECORD_BYTES`] are lost.
pub const CURSOR: u64 = 0;
/// The offset of the first record.
pub const RECORDS: u64 = 64;
/// The room for records, which is the size of CUDA's own buffer for `printf`.
pub const RECORD_BYTES: u64 = 1 << 20;

/// A record's header is a `u32`.
pub const HEADER_BYTES: u64 = 4;
/// A record's length is a multiple of this, which leaves the header's low bits for its kind.
pub const RECORD_ALIGNMENT: u32 = 4;
/// The kind that has the format, and then each argument. The characters of a string follow its address.
pub const PRINT: u32 = 1;
/// The kind that has the condition, the file, the function, the line, and six numbers for the block and the thread.
pub const ASSERTION: u32 = 2;

/// In the fault record, the offset of a `u32` that the first thread to fault sets.
pub const FAULT_CLAIM: u64 = 0;
/// The offset of a `u32` that this thread stores last: the kernel's number, above a [`cause`] of [`CAUSE_BITS`].
pub const FAULT_STATUS: u64 = 4;
/// The offset of six `u32`: that thread's block index and thread index.
pub const FAULT_LOCATION: u64 = 8;
pub const FAULT_RECORD_BYTES: u64 = 32;

pub const CAUSE_BITS: u32 = 8;

/// Why a thread faulted, as a number that is not zero. A failed assertion is the cause without a trap.
pub const fn cause(trap: Option<Trap>) -> u32 {
    match trap {
        None => 1,
        Some(trap) => 2 + trap as u32,
    }
}
