//! The trampoline, the floating-point mode and accesses of 16 bytes, on 64-bit Arm.

use std::arch::{asm, is_aarch64_feature_detected, naked_asm};
use std::ffi::c_void;

use super::{Guard, Pair};

/// Moves the registers that a callee must keep to or from the frame of [`enter`].
macro_rules! kept_registers {
    ($instruction:literal: $($pair:literal at $offset:literal),*) => {
        concat!($($instruction, " ", $pair, ", [sp, #", $offset, "]\n"),*)
    };
    ($instruction:literal) => {
        kept_registers!($instruction:
            "x29, x30" at 0, "x19, x20" at 16, "x21, x22" at 32, "x23, x24" at 48, "x25, x26" at 64, "x27, x28" at 80,
            "d8, d9" at 96, "d10, d11" at 112, "d12, d13" at 128, "d14, d15" at 144)
    };
}

/// Saves the registers that a callee must keep, notes the stack in `guard`, and calls `body(data)` as
/// compiled code would.
#[unsafe(naked)]
pub unsafe extern "C" fn enter(guard: *const Guard, body: u64, data: *mut c_void) {
    naked_asm!(
        "sub sp, sp, #160",
        kept_registers!("stp"),
        "mov x29, sp",
        "str x29, [x0]",
        "mov x0, x2",
        "blr x1",
        kept_registers!("ldp"),
        "add sp, sp, #160",
        "ret",
    )
}

/// Returns from the [`enter`] that was given `guard`.
#[unsafe(naked)]
pub unsafe extern "C" fn escape(guard: *const Guard) -> ! {
    naked_asm!("ldr x0, [x0]", "mov sp, x0", kept_registers!("ldp"), "add sp, sp, #160", "ret")
}

pub fn faulting_instruction(context: &libc::mcontext_t) -> usize {
    context.pc as usize
}

/// Has the interrupted thread go on at [`escape`].
pub fn resume_at_escape(context: &mut libc::mcontext_t, guard: *const Guard) {
    context.pc = escape as *const () as u64;
    context.regs[0] = guard as u64;
}

/// While it lives, the thread rounds to nearest and masks exceptions. Then it has its own mode back.
pub struct FloatMode(u64);

impl FloatMode {
    /// Arm flushes a result before rounding it and a GPU after, so no kernel is prepared for a CPU that flushes.
    pub fn set(flushes: bool) -> FloatMode {
        assert!(!flushes, "the kernel was prepared for another processor");
        let saved;
        // SAFETY: zero is the mode that Rust assumes.
        unsafe { asm!("mrs {}, fpcr", "msr fpcr, xzr", out(reg) saved, options(nostack)) };
        FloatMode(saved)
    }
}

impl Drop for FloatMode {
    fn drop(&mut self) {
        // SAFETY: it is the mode that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) self.0, options(nostack)) };
    }
}

/// Before Armv8.4, two words are read as one only by a swap that succeeds.
///
/// # Safety
/// `at` must be aligned and used under the guard.
#[inline(always)]
pub unsafe fn load_pair(at: *mut Pair) -> Pair {
    let (low, high);
    // SAFETY: the caller's promise. The swap leaves memory as it was.
    unsafe {
        if !is_aarch64_feature_detected!("lse2") {
            return compare_and_swap_pair(at, [0; 2], [0; 2]);
        }
        asm!("ldp {}, {}, [{}]", out(reg) low, out(reg) high, in(reg) at, options(nostack));
    }
    [low, high]
}

/// # Safety
/// As for [`load_pair`].
#[inline(always)]
pub unsafe fn store_pair(at: *mut Pair, [low, high]: Pair) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "2: ldxp xzr, {scratch}, [{at}]",
            "stxp {scratch:w}, {low}, {high}, [{at}]",
            "cbnz {scratch:w}, 2b",
            at = in(reg) at,
            low = in(reg) low,
            high = in(reg) high,
            scratch = out(reg) _,
            options(nostack),
        );
    }
}

pub fn can_swap_pairs() -> bool {
    true
}

/// Gives what was there. If that is not `expected` it is written back, which shows that it was read in one piece.
///
/// # Safety
/// As for [`load_pair`].
pub unsafe fn compare_and_swap_pair(at: *mut Pair, expected: Pair, new: Pair) -> Pair {
    let (low, high);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "2: ldaxp {low}, {high}, [{at}]",
            "cmp {low}, {expected_low}",
            "ccmp {high}, {expected_high}, #0, eq",
            "csel {next_low}, {new_low}, {low}, eq",
            "csel {next_high}, {new_high}, {high}, eq",
            "stlxp {failed:w}, {next_low}, {next_high}, [{at}]",
            "cbnz {failed:w}, 2b",
            at = in(reg) at,
            expected_low = in(reg) expected[0],
            expected_high = in(reg) expected[1],
            new_low = in(reg) new[0],
            new_high = in(reg) new[1],
            low = out(reg) low,
            high = out(reg) high,
            next_low = out(reg) _,
            next_high = out(reg) _,
            failed = out(reg) _,
            options(nostack),
        );
    }
    [low, high]
}
