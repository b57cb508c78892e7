//! The handler of `SIGSEGV` and `SIGBUS`, on Linux.
//!
//! A process has one handler for each signal, and whoever installs one last comes first. A kernel's faults must come to
//! us first, so when the program installs a handler of its own, the next launch installs ours over it. The program's
//! handler has meanwhile saved ours as its predecessor, and may pass faults on to it or put it back. So we stand in the
//! chain twice, with a different predecessor each time:
//!
//! ```text
//! fault -> ours (layer 1) -> Python's faulthandler -> ours (layer 0) -> the default action
//! ```
//!
//! A handler is nothing but a function's address, so only its address can tell it which layer it is. That is why there
//! are [`LAYERS`] copies of [`handle`]. With one, the fault above would go round between us and Python's for ever.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use libc::{sigaction, siginfo_t};

use crate::exec::traps::processor;
use crate::exec::traps::recovery::{Recovery, recover, report_host_fault};

/// Checking takes two system calls, which would slow a run of tiny launches.
const MICROSECONDS_BETWEEN_CHECKS: u64 = 20;

/// How many different handlers we can displace. A further one is left in front.
const LAYERS: usize = 8;

type SignalHandler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

const HANDLERS: [SignalHandler; LAYERS] =
    [handle::<0>, handle::<1>, handle::<2>, handle::<3>, handle::<4>, handle::<5>, handle::<6>, handle::<7>];

/// Our layers in the chain of handlers for one signal.
struct Chain {
    signal: c_int,
    /// What each layer displaced.
    displaced: [OnceLock<sigaction>; LAYERS],
}

static SIGSEGV_CHAIN: Chain = Chain::new(libc::SIGSEGV);
static SIGBUS_CHAIN: Chain = Chain::new(libc::SIGBUS);

/// Makes sure that faults come to us first.
pub fn install() {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    static NEXT_CHECK: AtomicU64 = AtomicU64::new(0);
    let now = START.elapsed().as_micros() as u64;
    if now >= NEXT_CHECK.load(Ordering::Acquire) {
        SIGSEGV_CHAIN.install_in_front();
        SIGBUS_CHAIN.install_in_front();
        NEXT_CHECK.store(now + MICROSECONDS_BETWEEN_CHECKS, Ordering::Release);
    }
}

fn default_action() -> sigaction {
    // SAFETY: the structure is plain data, and its zeros mean `SIG_DFL` with no flags.
    unsafe { std::mem::zeroed() }
}

impl Chain {
    const fn new(signal: c_int) -> Chain {
        Chain { signal, displaced: [const { OnceLock::new() }; LAYERS] }
    }

    /// The action that the system would take now.
    fn front(&self) -> sigaction {
        let mut action = default_action();
        // SAFETY: without a new action, the call only writes the current one to the local.
        unsafe { sigaction(self.signal, std::ptr::null(), &mut action) };
        action
    }

    fn install_in_front(&self) {
        let front = self.front();
        if HANDLERS.iter().any(|&handler| handler as usize == front.sa_sigaction) {
            return;
        }
        // A handler that comes and goes gets the same layer each time, and a new one takes the first free layer.
        let is_front = |other: &sigaction| other.sa_sigaction == front.sa_sigaction && other.sa_flags == front.sa_flags;
        let Some(layer) = self.displaced.iter().position(|slot| is_front(slot.get_or_init(|| front))) else { return };
        let mut ours = front;
        ours.sa_sigaction = HANDLERS[layer] as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | front.sa_flags & (libc::SA_NODEFER | libc::SA_RESTART);
        // SAFETY: our handlers have the signature that `SA_SIGINFO` calls for.
        unsafe { sigaction(self.signal, &ours, std::ptr::null_mut()) };
    }

    /// The action to which `layer` passes a signal on. `visited` has a bit for each layer whose displaced handler has
    /// had this signal already, and gets one more.
    ///
    /// That is usually what the layer displaced. But a handler that installs itself a second time saves, as its
    /// predecessor, the very layer that leads to it. When the signal comes round again, it goes on to an earlier
    /// layer's.
    fn next_action(&self, layer: usize, visited: &mut c_int) -> sigaction {
        // If the program's handler is in front of ours, it has had the signal too.
        let front = self.front().sa_sigaction;
        for earlier in (0..=layer).rev() {
            if let Some(action) = self.displaced[earlier].get()
                && *visited & 1 << earlier == 0
                && action.sa_sigaction != front
            {
                *visited |= 1 << earlier;
                return *action;
            }
        }
        default_action()
    }
}

unsafe extern "C" fn handle<const LAYER: usize>(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: these are the arguments of a handler, from the system or passed on by another handler.
    unsafe { handle_in_layer(LAYER, signal, info, context) }
}

/// # Safety
/// The last three arguments must be those of a handler with `SA_SIGINFO`, which may change both structures.
#[inline(never)]
unsafe fn handle_in_layer(layer: usize, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: both structures are valid, and these references are last used before another handler gets the pointers.
    let (details, registers) = unsafe { (&mut *info, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext) };
    // As opposed to one that was sent by `kill` or `raise`.
    let is_fault = details.si_code > 0;
    if is_fault {
        // SAFETY: for a fault, this is the field of the union that the system has filled in.
        let address = unsafe { details.si_addr() } as u64;
        match recover(processor::program_counter(registers), address) {
            Some(Recovery::Retry) => return,
            Some(Recovery::Fixup(fixup)) => return processor::set_program_counter(registers, fixup),
            Some(Recovery::LeaveCompiledCode { saved_stack }) => {
                processor::set_first_argument(registers, saved_stack);
                return processor::set_program_counter(registers, processor::leave_trampoline as *const () as usize);
            }
            None if details.si_errno == 0 => report_host_fault(address),
            None => {}
        }
    }
    // The visited layers travel with the signal in `si_errno`, which Linux leaves at zero. A thread-local variable
    // would go stale whenever a handler leaves by `siglongjmp`.
    let chain = if signal == libc::SIGBUS { &SIGBUS_CHAIN } else { &SIGSEGV_CHAIN };
    let action = chain.next_action(layer, &mut details.si_errno);
    // SAFETY: the action is the default or one that the program installed, and the arguments are this signal's.
    unsafe { take_action(&action, is_fault, signal, info, context) }
}

/// Does what the system would have done, had `action` been in front.
///
/// # Safety
/// The action's handler must suit its flags, and the last three arguments must be those of a handler with `SA_SIGINFO`.
unsafe fn take_action(action: &sigaction, is_fault: bool, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: `signal` and `raise` may be called in a handler, and the flags say which signature the handler has.
    unsafe {
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match action.sa_sigaction {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault happens again on return, and then kills.
                libc::signal(signal, libc::SIG_DFL);
                if !is_fault {
                    libc::raise(signal);
                }
            }
            handler if action.sa_flags & libc::SA_SIGINFO != 0 => {
                transmute::<usize, SignalHandler>(handler)(signal, info, context);
            }
            handler => transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
