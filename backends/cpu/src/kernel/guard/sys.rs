//! The signal handler, on Linux.

use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};

use super::processor;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// What the program had installed for each of [`SIGNALS`].
static PREVIOUS: [OnceLock<libc::sigaction>; 2] = [OnceLock::new(), OnceLock::new()];

pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for (signal, previous) in SIGNALS.into_iter().zip(&PREVIOUS) {
            // SAFETY: zeros are a valid `sigaction`, and `handle` has the signature that `SA_SIGINFO` calls for.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                previous.get_or_init(|| action);
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | action.sa_flags & libc::SA_NODEFER;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    });
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid structures, which are ours to change until we return.
    let (registers, was_sent, address) = unsafe {
        (&mut (*context.cast::<libc::ucontext_t>()).uc_mcontext, (*info).si_code <= 0, (*info).si_addr() as u64)
    };
    if !was_sent && let Some(guard) = super::claim(processor::faulting_instruction(registers), address) {
        return processor::resume_at_escape(registers, guard);
    }
    if !was_sent {
        super::unclaimed(address);
    }
    let Some(previous) = PREVIOUS[usize::from(signal == SIGNALS[1])].get() else { return };
    // SAFETY: the program installed that handler with those flags, and these are the arguments it would have had.
    unsafe {
        if previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match previous.sa_sigaction {
            libc::SIG_IGN if was_sent => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A real fault happens again on return, and then kills.
                libc::signal(signal, libc::SIG_DFL);
                if was_sent {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                    signal, info, context,
                );
            }
            handler => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
