//! Threads of ours in someone else's process.

use std::cell::OnceCell;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;

use crate::sys::STACK_BYTES;

/// Starts a thread that never takes a signal meant for the program, which may be waiting for it on a thread of its own.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut blocked = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises `blocked`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for own in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGPROF] {
            libc::sigdelset(blocked.as_mut_ptr(), own);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let spawned = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(body);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned.map(drop)
}

/// Whether the caller blocks the signals of a bad access, so that one would kill the process whatever its handler.
pub fn blocks_faults() -> bool {
    let mut blocked = MaybeUninit::uninit();
    // SAFETY: without a new mask, `pthread_sigmask` only initialises `blocked`.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), blocked.as_mut_ptr());
        [libc::SIGSEGV, libc::SIGBUS].into_iter().any(|signal| libc::sigismember(blocked.as_ptr(), signal) == 1)
    }
}

/// How much stack the caller has left. Zero on a stack that the system doesn't know of, such as a coroutine's.
pub fn stack_left() -> usize {
    thread_local!(static STACK: OnceCell<Range<usize>> = const { OnceCell::new() });
    let marker = 0u8;
    let here = &raw const marker as usize;
    let stack = STACK.with(|stack| stack.get_or_init(own_stack).clone());
    if stack.contains(&here) { here - stack.start } else { 0 }
}

fn own_stack() -> Range<usize> {
    let mut attributes = MaybeUninit::uninit();
    let mut lowest = std::ptr::null_mut();
    let mut bytes = 0;
    // SAFETY: `attributes` is read and destroyed only once `pthread_getattr_np` has initialised it.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut bytes);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    lowest as usize..lowest as usize + bytes
}
