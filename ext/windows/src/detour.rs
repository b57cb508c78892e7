//! Puts a function of ours in the place of one of the system's, with Microsoft's Detours.

use std::ffi::{CStr, c_void};
use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};

use detours_sys2::{DetourAttach, DetourTransactionBegin, DetourTransactionCommit};

use crate::Module;

/// Remembers how to reach the function that was replaced.
pub struct Detour(AtomicPtr<c_void>);

impl Detour {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// From now on, every call of `function` in `library` goes to `ours`.
    ///
    /// # Safety
    /// `ours` has the function's signature, no thread is just entering the function, and this is done once.
    pub unsafe fn attach(&'static self, library: &str, function: &CStr, ours: *const ()) -> io::Result<()> {
        Module::own().ok_or(io::ErrorKind::NotFound)?;
        let target = Module::named(library).and_then(|library| library.symbol(function));
        self.0.store(target.ok_or(io::ErrorKind::NotFound)?, Ordering::Release);
        // SAFETY: `ours` has the target's signature, no thread is in the code that is patched, and `Module::own` has
        // pinned `ours` in memory. Committing gives the error of any step before it.
        let error = unsafe {
            DetourTransactionBegin();
            DetourAttach(self.0.as_ptr(), ours as *mut c_void);
            DetourTransactionCommit()
        };
        if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
    }

    /// The function as it was.
    ///
    /// # Safety
    /// It has been replaced, and `F` is a pointer to a function of its signature.
    pub unsafe fn original<F: Copy>(&self) -> F {
        // SAFETY: `attach` has stored the address of the original's trampoline, and `F` is its pointer type.
        unsafe { std::mem::transmute_copy(&self.0.load(Ordering::Acquire)) }
    }
}

impl Default for Detour {
    fn default() -> Self {
        Self::new()
    }
}
