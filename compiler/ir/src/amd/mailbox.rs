//! The layout of the host memory in which kernels leave what they print, and why they faulted.
//!
//! Each stream has a *mailbox* of records. A record is a `u32` that gives its length and its kind, and then items. The writer
//! stores that word last, and the host clears the mailbox only while the stream is idle. An item is a number, in eight bytes,
//! or a string with its NUL.
//!
//! The process has one *alarm*, for the first fault. Every kernel that polls watches it.

use crate::Trap;

/// A `u64`: how many bytes of records have been asked for. Those that end beyond [`RECORD_BYTES`] are lost.
pub const CURSOR: u64 = 0;
pub const RECORDS: u64 = 64;
/// The size of CUDA's own buffer for `printf`.
pub const RECORD_BYTES: u64 = 1 << 20;

/// A record's length is a multiple of this, which leaves the low bits for its kind.
pub const RECORD_ALIGNMENT: u32 = 4;
/// The format, and then each argument. The characters of a string follow its address.
pub const PRINT: u32 = 1;
/// The condition, the file, the function, the line, and six numbers for the block and the thread.
pub const ASSERTION: u32 = 2;

/// In the alarm, a `u32` that the first thread to fault sets.
pub const CLAIM: u64 = 0;
/// A `u32` that it stores last: the kernel's number, shifted up by eight bits, and a [`cause`].
pub const FAULT: u64 = 4;
/// Six `u32`: that thread's block, and its index there.
pub const FAULT_PLACE: u64 = 8;
pub const ALARM_BYTES: u64 = 32;

/// A failed assertion is the cause without a trap.
pub const fn cause(trap: Option<Trap>) -> u32 {
    match trap {
        None => 1,
        Some(trap) => 2 + trap as u32,
    }
}
