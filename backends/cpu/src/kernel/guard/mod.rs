//! Lets a kernel's bad access end its launch instead of the process.
//!
//! Kernel code is entered through a trampoline that notes the stack pointer. The fault handler claims a fault only in
//! compiled code, or while an access routine says that it is touching a kernel's address, and resumes at the
//! trampoline's exit. Nothing unwinds, so the frames in between must own nothing that matters.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;
mod sys;

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{Ordering, compiler_fence};

use crate::sys::convention::for_compiled_code;
pub use processor::{FloatMode, can_swap_pairs, compare_and_swap_pair, load_pair, store_pair};
pub use sys::install as catch_faults;

/// Sixteen bytes that move in one piece: the low half, then the high one.
pub type Pair = [u64; 2];

thread_local! {
    /// The innermost guard that is running on this thread.
    static CURRENT: Cell<*const Guard> = const { Cell::new(std::ptr::null()) };
}

#[derive(Default)]
#[repr(C)]
pub struct Guard {
    /// The trampoline reads and writes this, as the first field.
    stack: Cell<usize>,
    code: Range<usize>,
    touching: Cell<bool>,
    address: Cell<u64>,
}

/// Guarded code was abandoned, at a bad address or by [`Guard::escape`].
pub struct Abandoned {
    pub address: u64,
}

impl Guard {
    /// A guard for the compiled code at `code`.
    pub fn new(code: Range<usize>) -> Guard {
        Guard { code, ..Guard::default() }
    }

    /// [`catch_faults`] comes first.
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> Result<T, Abandoned> {
        unsafe extern "C" fn call(body: *mut c_void) {
            // SAFETY: `run` passes the address of this very type, and waits.
            unsafe { (*body.cast::<&mut dyn FnMut()>())() }
        }

        let (mut body, mut outcome) = (Some(body), None);
        let mut once: &mut dyn FnMut() = &mut || outcome = body.take().map(|body| catch_unwind(AssertUnwindSafe(body)));
        let call = for_compiled_code!(call, (body: *mut c_void));
        let outer = CURRENT.replace(self);
        // SAFETY: `call` does not unwind, and `self` outlives the call.
        unsafe { processor::enter(self, call, (&raw mut once).cast()) };
        CURRENT.set(outer);
        self.touching.set(false);
        let outcome = outcome.ok_or(Abandoned { address: self.address.get() })?;
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Runs `access`, which may use a kernel's addresses and must do nothing else that can fault.
    #[inline(always)]
    pub fn touch<T>(&self, access: impl FnOnce() -> T) -> T {
        self.touching.set(true);
        compiler_fence(Ordering::SeqCst);
        let result = access();
        compiler_fence(Ordering::SeqCst);
        self.touching.set(false);
        result
    }

    /// Leaves [`Guard::run`] at once.
    ///
    /// # Safety
    /// It must be running, innermost, on this thread.
    pub unsafe fn escape(&self) -> ! {
        // SAFETY: the caller's promise means that `stack` is current.
        unsafe { processor::escape(self) }
    }
}

/// The guard that takes this thread's fault at instruction `pc`, if any. Called by the fault handler.
fn claim(pc: usize, address: u64) -> Option<*const Guard> {
    // SAFETY: a guard is current only while its `run` is on the stack.
    let guard = unsafe { CURRENT.get().as_ref()? };
    (guard.touching.get() || guard.code.contains(&pc)).then(|| {
        guard.address.set(address);
        std::ptr::from_ref(guard)
    })
}

/// Tells `--check` of a fault that is the program's own, if it is at an address that only kernels can use.
fn unclaimed(address: u64) {
    if let Some(hooks) = understudy_backend::hooks::installed() {
        hooks.host_faulted(address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_access_is_reported_and_the_guard_works_again() {
        catch_faults();
        let guard = Guard::default();
        for address in [8usize, 4096 + 24] {
            // SAFETY: the guard takes the fault.
            let read = || unsafe { std::ptr::without_provenance::<u8>(address).read_volatile() };
            assert_eq!(guard.run(|| guard.touch(read)).err().map(|fault| fault.address), Some(address as u64));
        }
        assert_eq!(guard.run(|| 7).ok(), Some(7));
    }
}
