//! Handlers that run when the process exits.
//!
//! A DLL hears of an exit only once every other thread has been killed, perhaps with a lock held, and is not told the
//! status. So we detour the function that does the killing. The program's own handlers and destructors have
//! run by then, and those of its DLLs have not.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use understudy_options::message::say;

use crate::Detour;

type Handler = Box<dyn FnOnce(u32) -> u32 + Send>;

static EXIT: Detour = Detour::new();

fn handlers() -> MutexGuard<'static, Vec<Handler>> {
    static HANDLERS: Mutex<Vec<Handler>> = Mutex::new(Vec::new());
    HANDLERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Handlers run in the reverse of the order in which they were given.
pub fn at_exit(handler: extern "C" fn()) {
    at_exit_with_status(move |status| {
        handler();
        status
    });
}

/// Like [`at_exit`], for a handler that takes the exit status and returns the one that the process is to have.
pub fn at_exit_with_status(handler: impl FnOnce(u32) -> u32 + Send + 'static) {
    static ATTACHED: Once = Once::new();
    handlers().push(Box::new(handler));
    ATTACHED.call_once(|| {
        // SAFETY: this is its signature, and a thread that entered it would be ending this one anyway.
        if let Err(error) = unsafe { EXIT.attach("ntdll.dll", c"RtlExitUserProcess", exiting as *const ()) } {
            say(format_args!("nothing will be checked or summed up at exit, which cannot be watched: {error}"));
        }
    });
}

extern "system" fn exiting(mut status: u32) -> ! {
    let next = || handlers().pop();
    while let Some(handler) = next() {
        status = catch_unwind(AssertUnwindSafe(|| handler(status))).unwrap_or(status.max(1));
    }
    // SAFETY: this is the signature of the function that led here.
    unsafe { EXIT.original::<extern "system" fn(u32) -> !>()(status) }
}
