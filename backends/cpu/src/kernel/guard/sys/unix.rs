//! The signal handler, on Linux.
//!
//! A program may put its own handler in front of ours at any time, and then a launch puts ours in front again. The
//! program's may chain to the one of ours that it displaced, or restore it. So each of ours is a different function,
//! which passes a fault on to what *it* displaced, and the chain has no circle.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use crate::kernel::guard::{claim, processor, unclaimed};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// Looking takes two system calls, which would slow a run of tiny launches.
const MICROSECONDS_BETWEEN_LOOKS: u64 = 20;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

const HANDLERS: [Handler; 8] =
    [handle::<0>, handle::<1>, handle::<2>, handle::<3>, handle::<4>, handle::<5>, handle::<6>, handle::<7>];

/// For each of [`SIGNALS`], what each of [`HANDLERS`] displaced.
static DISPLACED: [[OnceLock<libc::sigaction>; HANDLERS.len()]; 2] =
    [const { [const { OnceLock::new() }; HANDLERS.len()] }; 2];

/// Makes sure that faults come to us first.
pub fn install() {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);
    let now = START.elapsed().as_micros() as u64;
    if now >= NEXT_LOOK.load(Ordering::Acquire) {
        SIGNALS.into_iter().zip(&DISPLACED).for_each(|(signal, displaced)| go_first(signal, displaced));
        NEXT_LOOK.store(now + MICROSECONDS_BETWEEN_LOOKS, Ordering::Release);
    }
}

fn current(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the call only reads the setting.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action
    }
}

fn go_first(signal: c_int, displaced: &[OnceLock<libc::sigaction>]) {
    let mut action = current(signal);
    if HANDLERS.iter().any(|&handler| handler as usize == action.sa_sigaction) {
        return;
    }
    // A handler that comes and goes gets the same one of ours each time.
    let identity = |it: &libc::sigaction| (it.sa_sigaction, it.sa_flags);
    let place = displaced.iter().position(|it| identity(it.get_or_init(|| action)) == identity(&action));
    let Some(place) = place else { return };
    action.sa_sigaction = HANDLERS[place] as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | action.sa_flags & (libc::SA_NODEFER | libc::SA_RESTART);
    // SAFETY: our handlers have the signature that `SA_SIGINFO` calls for.
    unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) };
}

unsafe extern "C" fn handle<const PLACE: usize>(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid structures, which are ours to change until we return.
    let (registers, was_sent, address) = unsafe {
        (&mut (*context.cast::<libc::ucontext_t>()).uc_mcontext, (*info).si_code <= 0, (*info).si_addr() as u64)
    };
    if !was_sent && let Some(guard) = claim(processor::faulting_instruction(registers), address) {
        return processor::resume_at_escape(registers, guard);
    }
    // A handler that installs itself again, in front of the one of ours that leads to it, does close a circle. So the
    // signal carries the places that it has passed, in a field that Linux leaves at zero, and then goes further back.
    // SAFETY: as above.
    let passed = unsafe { &mut (*info).si_errno };
    if !was_sent && *passed == 0 {
        unclaimed(address);
    }
    let displaced = |place: usize| DISPLACED[usize::from(signal == SIGNALS[1])][place].get();
    // A handler that is in front of ours has had its turn.
    let first = current(signal).sa_sigaction;
    let is_new =
        |&place: &usize| *passed & 1 << place == 0 && displaced(place).is_some_and(|it| it.sa_sigaction != first);
    let place = (0..=PLACE).rev().find(is_new);
    *passed |= place.map_or(0, |place| 1 << place);
    let previous = place.and_then(displaced);
    // SAFETY: zeros ask for the default action. The program installed any other with those flags, and these are the
    // arguments that it would have had.
    unsafe {
        let previous = previous.copied().unwrap_or(std::mem::zeroed());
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
