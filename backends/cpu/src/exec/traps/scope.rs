//! Calls of compiled code that can be abandoned, and calls back from it that can ask for that.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;

use super::fixups::BadAddress;
use super::processor;

thread_local! {
    /// The innermost scope on this thread.
    static CURRENT: Cell<*const TrapScope> = const { Cell::new(std::ptr::null()) };
}

/// Tells the fault handler which compiled code this thread may be running.
///
/// One scope serves all the calls of a block, since reaching a thread-local variable is slow in a shared library.
pub struct TrapScope {
    code: Range<usize>,
    /// The stack pointer of the trampoline, during a call.
    saved_stack: Cell<usize>,
}

/// Makes the outer scope current again, after a panic too.
struct RestoreScope(*const TrapScope);

impl Drop for RestoreScope {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl TrapScope {
    /// Runs `body` with a scope for the compiled code at `code`. The fault handler must have been installed.
    #[inline]
    pub fn enter<T>(code: Range<usize>, body: impl FnOnce(&TrapScope) -> T) -> T {
        let scope = TrapScope { code, saved_stack: Cell::new(0) };
        let _restore = RestoreScope(CURRENT.replace(&scope));
        body(&scope)
    }

    /// Calls `entry(context, args...)`. Fails if the code faults, or if a [`Callback`] raises a trap, in which case the
    /// address means nothing.
    ///
    /// # Safety
    /// This must be the innermost scope, and `entry` a function in its code that is sound to call with these arguments.
    #[inline(always)]
    pub unsafe fn catch_traps(&self, entry: usize, context: *mut c_void, args: [u32; 3]) -> Result<(), BadAddress> {
        let [first, second, third] = args;
        // SAFETY: the entry takes these arguments, and `saved_stack` outlives the call.
        let trapped = unsafe { processor::trampoline(context, first, second, third, entry, self.saved_stack.as_ptr()) };
        if trapped { Err(BadAddress::latest()) } else { Ok(()) }
    }

    /// What a [`Callback`] returns to make the running [`TrapScope::catch_traps`] fail.
    pub fn raise_trap(&self) -> RaisedTrap {
        RaisedTrap { saved_stack: self.saved_stack.get() }
    }
}

/// The saved stack pointer of the call that a fault at `pc` ends, if that is in the current scope's code.
pub(super) fn saved_stack_for(pc: usize) -> Option<usize> {
    // SAFETY: a scope is current only while `enter`, which owns it, is on this thread's stack.
    let scope = unsafe { CURRENT.get().as_ref()? };
    scope.code.contains(&pc).then(|| scope.saved_stack.get())
}

#[must_use = "nothing happens until a callback returns it"]
pub struct RaisedTrap {
    saved_stack: usize,
}

/// A function of the runtime with the signature of [`Context::execute`](understudy_ir::abi::Context::execute).
pub trait Callback {
    /// It must not unwind.
    ///
    /// # Safety
    /// The caller must be compiled code under [`TrapScope::catch_traps`], which passes the context that it was given.
    unsafe fn call(context: *mut c_void, site: u32, mask: u32, offsets: *const u32) -> Result<(), RaisedTrap>;

    /// The same as the stub wants it: the stack pointer to go back to, or 0 to return to the caller.
    ///
    /// # Safety
    /// As for [`Callback::call`].
    #[inline(always)]
    unsafe fn call_from_stub(context: *mut c_void, site: u32, mask: u32, offsets: *const u32) -> usize {
        // SAFETY: the stub passes on what compiled code gave it.
        unsafe { Self::call(context, site, mask, offsets) }.err().map_or(0, |trap| trap.saved_stack)
    }
}

/// The address at which compiled code can call `C`.
pub fn callback_address<C: Callback>() -> u64 {
    processor::callback_stub::<C> as *const () as u64
}
