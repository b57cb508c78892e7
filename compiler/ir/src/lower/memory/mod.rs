//! Instructions that move data or touch memory.
//!
//! A global, constant or generic address is a host address. A shared or local address is an offset from the block's
//! or the thread's base, and the address of a kernel's parameter is an offset too; `cvta` adds the base.

mod access;
pub(super) mod address;
mod atomic;
mod copy;
mod mbarrier;
mod moves;

use super::Row;

pub(super) const ROWS: &[&[Row]] = &[moves::ROWS, access::ROWS, atomic::ROWS, copy::ROWS, mbarrier::ROWS];
