//! The trampoline, the signal handler and the floating-point mode, for Linux on x86-64.

use std::arch::{asm, naked_asm};
use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};

use super::Guard;

/// Sixteen bytes that a volatile access moves in one piece.
pub type Pair = std::arch::x86_64::__m128i;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// What the program had installed for each of [`SIGNALS`].
static PREVIOUS: [OnceLock<libc::sigaction>; 2] = [OnceLock::new(), OnceLock::new()];

/// Saves the registers that a callee must keep, notes the stack in `guard`, and calls `body(data)`.
#[unsafe(naked)]
pub unsafe extern "C" fn enter(guard: *const Guard, body: extern "C" fn(*mut c_void), data: *mut c_void) {
    naked_asm!(
        "push rbp",
        "push rbx",
        "push r12",
        "push r13",
        "push r14",
        "push r15",
        "push rdi",
        "mov [rdi], rsp",
        "mov rdi, rdx",
        "call rsi",
        "pop rdi",
        "pop r15",
        "pop r14",
        "pop r13",
        "pop r12",
        "pop rbx",
        "pop rbp",
        "ret",
    )
}

/// Returns from the [`enter`] that was given `guard`.
#[unsafe(naked)]
pub unsafe extern "C" fn escape(guard: *const Guard) -> ! {
    naked_asm!("mov rsp, [rdi]", "pop rdi", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp", "ret")
}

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
        (&mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs, (*info).si_code <= 0, (*info).si_addr() as u64)
    };
    if !was_sent && let Some(guard) = super::claim(registers[libc::REG_RIP as usize] as usize, address) {
        registers[libc::REG_RIP as usize] = escape as *const () as i64;
        registers[libc::REG_RDI as usize] = guard as i64;
        return;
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

/// While it lives, the thread rounds to nearest and masks exceptions. Then it has its own mode back.
pub struct FloatMode(u32);

impl FloatMode {
    const DEFAULT: u32 = 0x1f80;
    /// Subnormal results become zero, and subnormal operands count as zero.
    const FLUSH: u32 = 0x8040;

    pub fn set(flushes: bool) -> FloatMode {
        let (mut saved, mode) = (0u32, if flushes { Self::DEFAULT | Self::FLUSH } else { Self::DEFAULT });
        // SAFETY: both operands are readable words. The mode is the one that Rust assumes, unless the kernel flushes;
        // such a kernel calls no routine, so the only floats that Rust then computes on are the kernel's own.
        unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut saved, in(reg) &mode, options(nostack)) };
        FloatMode(saved)
    }
}

impl Drop for FloatMode {
    fn drop(&mut self) {
        // SAFETY: it is the mode that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &self.0, options(nostack)) };
    }
}
