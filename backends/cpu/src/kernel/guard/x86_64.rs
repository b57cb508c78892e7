//! The trampoline, the floating-point mode and accesses of 16 bytes, on x86-64.

use std::arch::x86_64::__m128i;
use std::arch::{asm, naked_asm};
use std::ffi::c_void;
use std::mem::transmute;

use super::{Guard, Pair};

/// Saves the registers that a callee must keep, notes the stack in `guard`, and calls `body(data)` as
/// compiled code would.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn enter(guard: *const Guard, body: u64, data: *mut c_void) {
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
pub unsafe extern "sysv64" fn escape(guard: *const Guard) -> ! {
    naked_asm!("mov rsp, [rdi]", "pop rdi", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp", "ret")
}

#[cfg(unix)]
pub fn faulting_instruction(context: &libc::mcontext_t) -> usize {
    context.gregs[libc::REG_RIP as usize] as usize
}

/// Has the interrupted thread go on at [`escape`].
#[cfg(unix)]
pub fn resume_at_escape(context: &mut libc::mcontext_t, guard: *const Guard) {
    context.gregs[libc::REG_RIP as usize] = escape as *const () as i64;
    context.gregs[libc::REG_RDI as usize] = guard as i64;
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

/// # Safety
/// `at` must be aligned and used under the guard.
#[inline(always)]
pub unsafe fn load_pair(at: *mut Pair) -> Pair {
    // SAFETY: the caller's promise. Any 16 bytes are valid as either type.
    unsafe { transmute::<__m128i, Pair>(at.cast::<__m128i>().read_volatile()) }
}

/// # Safety
/// As for [`load_pair`].
#[inline(always)]
pub unsafe fn store_pair(at: *mut Pair, pair: Pair) {
    // SAFETY: as there.
    unsafe { at.cast::<__m128i>().write_volatile(transmute::<Pair, __m128i>(pair)) }
}

pub fn can_swap_pairs() -> bool {
    is_x86_feature_detected!("cmpxchg16b")
}

/// Gives what was there. The standard library's intrinsic would call `libatomic`, which we do not link.
///
/// # Safety
/// As for [`load_pair`], and [`can_swap_pairs`] must hold.
pub unsafe fn compare_and_swap_pair(at: *mut Pair, [mut low, mut high]: Pair, new: Pair) -> Pair {
    // SAFETY: the caller's promise. `rbx` cannot be an operand, so it is borrowed and put back.
    unsafe {
        asm!(
            "xchg rsi, rbx",
            "lock cmpxchg16b [rdi]",
            "mov rbx, rsi",
            in("rdi") at,
            inout("rsi") new[0] => _,
            in("rcx") new[1],
            inout("rax") low,
            inout("rdx") high,
            options(nostack),
        );
    }
    [low, high]
}
