//! Trap handling, which lets a kernel's bad access end its launch instead of the process.
//!
//! Invariant: recovery never skips a Rust frame, so every destructor runs. A fault can reach us in three ways:
//!
//! - **In Rust.** Rust follows a kernel's address only through the functions of [`access`]. Each is a few instructions
//!   of inline assembly that are listed in an [exception table](fixups), as the Linux kernel's accesses to user memory
//!   are. The fault handler resumes at the fix-up in the same function, which returns [`BadAddress`].
//! - **In compiled code.** [`TrapScope::catch_traps`] calls it straight from a trampoline that saves the stack pointer.
//!   The handler resets the stack to there, which discards the frames of compiled code and no others.
//! - **In the runtime, called by compiled code.** The [`Callback`] returns a [`RaisedTrap`]. Only when it has returned
//!   does the stub that called it reset the stack.
//!
//! Every other fault is the program's, and goes to the handler that the program has.

pub mod access;
mod fixups;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;
mod recovery;
mod scope;
mod sys;
#[cfg(test)]
mod tests;
mod write_wait;

pub use fixups::BadAddress;
pub use recovery::explain_faults_in;
pub use scope::{Callback, RaisedTrap, TrapScope, callback_address};
pub use sys::install as install_fault_handler;

/// Runs `move_pages`, during which any thread's write to a page that it has made read-only [waits](write_wait).
pub fn while_writes_wait<T>(move_pages: impl FnOnce() -> T) -> T {
    install_fault_handler();
    write_wait::during_move(move_pages)
}
