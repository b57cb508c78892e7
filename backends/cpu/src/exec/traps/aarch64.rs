//! The trampoline and the fallible accesses on 64-bit Arm.

use std::arch::{is_aarch64_feature_detected, naked_asm};
use std::ffi::c_void;

use understudy_backend::lanes::Lane;

use super::fixups::{BadAddress, fallible_asm};
use super::scope::Callback;

/// Moves the callee-saved registers to or from the frame of [`trampoline`].
macro_rules! callee_saved {
    ($instruction:literal: $($pair:literal at $offset:literal),*) => {
        concat!($($instruction, " ", $pair, ", [sp, #", $offset, "]\n"),*)
    };
    ($instruction:literal) => {
        callee_saved!($instruction:
            "x29, x30" at 0, "x19, x20" at 16, "x21, x22" at 32, "x23, x24" at 48, "x25, x26" at 64, "x27, x28" at 80,
            "d8, d9" at 96, "d10, d11" at 112, "d12, d13" at 128, "d14, d15" at 144)
    };
}

/// Saves the callee-saved registers, writes the stack pointer to `saved_stack`, and calls `entry` with the first four
/// arguments. Gives false if that returns, and true by way of [`leave_trampoline`].
#[unsafe(naked)]
pub unsafe extern "C" fn trampoline(
    context: *mut c_void,
    first: u32,
    second: u32,
    third: u32,
    entry: usize,
    saved_stack: *mut usize,
) -> bool {
    naked_asm!(
        "sub sp, sp, #160",
        callee_saved!("stp"),
        "mov x29, sp",
        "str x29, [x5]",
        "blr x4",
        // The callee has kept the other registers.
        "mov w0, #0",
        "ldp x29, x30, [sp], #160",
        "ret",
    )
}

/// Returns from the [`trampoline`] that saved this stack pointer. Only assembly and the fault handler come here.
#[unsafe(naked)]
pub unsafe extern "C" fn leave_trampoline(saved_stack: usize) -> ! {
    naked_asm!("mov sp, x0", "mov w0, #1", callee_saved!("ldp"), "add sp, sp, #160", "ret")
}

/// Calls `C` with its own arguments, and then returns or leaves the trampoline.
#[unsafe(naked)]
pub unsafe extern "C" fn callback_stub<C: Callback>() {
    naked_asm!(
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        "bl {callback}",
        "ldp x29, x30, [sp], #16",
        "cbnz x0, 2f",
        "ret",
        "2: b {leave}",
        callback = sym call_back::<C>,
        leave = sym leave_trampoline,
    )
}

unsafe extern "C" fn call_back<C: Callback>(context: *mut c_void, site: u32, mask: u32, offsets: *const u32) -> usize {
    // SAFETY: only the stub calls this, and only compiled code calls the stub.
    unsafe { C::call_from_stub(context, site, mask, offsets) }
}

pub fn program_counter(registers: &libc::mcontext_t) -> usize {
    registers.pc as usize
}

pub fn set_program_counter(registers: &mut libc::mcontext_t, pc: usize) {
    registers.pc = pc as u64;
}

pub fn set_first_argument(registers: &mut libc::mcontext_t, value: usize) {
    registers.regs[0] = value as u64;
}

/// # Safety
/// As for [`access::copy`](super::access::copy), whose sizes `T` must have.
#[inline(always)]
pub unsafe fn copy<const WIDE: bool, T>(to: *mut T, from: *const T) -> Result<(), BadAddress> {
    macro_rules! scalar {
        ($load:literal, $store:literal) => {
            fallible_asm!($load, $store; to = in(reg) to, from = in(reg) from, value = out(reg) _,)
        };
    }
    // SAFETY: each form writes only the `T` at `to`, and a register that it declares.
    unsafe {
        match size_of::<T>() {
            1 => scalar!("ldrb {value:w}, [{from}]", "strb {value:w}, [{to}]"),
            2 => scalar!("ldrh {value:w}, [{from}]", "strh {value:w}, [{to}]"),
            4 => scalar!("ldr {value:w}, [{from}]", "str {value:w}, [{to}]"),
            8 => scalar!("ldr {value:x}, [{from}]", "str {value:x}, [{to}]"),
            _ => fallible_asm!(
                ".irp at, 0,16,32,48,64,80,96,112,128,144,160,176,192,208,224,240",
                r".if {bytes} > \at",
                r"ldr q0, [{from}, #\at]",
                r"str q0, [{to}, #\at]",
                ".endif",
                ".endr";
                to = in(reg) to, from = in(reg) from, bytes = const size_of::<T>(), out("v0") _,
            ),
        }
    }
    Ok(())
}

/// Expands `$form!(suffix of the mnemonics, register modifier)` for the size of `T`.
macro_rules! by_size {
    ($form:ident) => {
        match size_of::<T>() {
            2 => $form!("h", "w"),
            4 => $form!("", "w"),
            8 => $form!("", "x"),
            _ => unreachable!("no atomic has one byte"),
        }
    };
}

/// A sequentially consistent compare-and-swap of 2, 4 or 8 bytes. Gives what was there.
///
/// # Safety
/// `at` must be aligned, and whatever is mapped there must be the caller's to overwrite.
#[inline(always)]
pub unsafe fn compare_and_swap<T: Lane>(at: *mut T, expected: T, new: T) -> Result<T, BadAddress> {
    let mut found = 0u64;
    macro_rules! with_lse {
        ($size:literal, $width:literal) => {
            fallible_asm!(
                ".arch_extension lse",
                concat!("casal", $size, " {old:", $width, "}, {new:", $width, "}, [{at}]"),
                "str {old:x}, [{found}]";
                at = in(reg) at, old = inout(reg) expected.bits() => _, new = in(reg) new.bits(),
                found = in(reg) &mut found,
            )
        };
    }
    macro_rules! with_exclusives {
        ($size:literal, $width:literal) => {
            fallible_asm!(
                concat!("4: ldaxr", $size, " {old:", $width, "}, [{at}]"),
                "cmp {old:x}, {expected:x}",
                "b.ne 5f",
                concat!("stlxr", $size, " {failed:w}, {new:", $width, "}, [{at}]"),
                "cbnz {failed:w}, 4b",
                "5: str {old:x}, [{found}]";
                at = in(reg) at, expected = in(reg) expected.bits(), new = in(reg) new.bits(),
                found = in(reg) &mut found, old = out(reg) _, failed = out(reg) _,
            )
        };
    }
    // SAFETY: it writes only the `T` at `at`, and a local. LSE is used only where the CPU has it.
    unsafe { if is_aarch64_feature_detected!("lse") { by_size!(with_lse) } else { by_size!(with_exclusives) } }
    Ok(T::from_bits(found))
}

/// A sequentially consistent, wrapping addition to 2, 4 or 8 bytes. Gives what was there.
///
/// # Safety
/// As for [`compare_and_swap`].
#[inline(always)]
pub unsafe fn fetch_add<T: Lane>(at: *mut T, value: T) -> Result<T, BadAddress> {
    let mut found = 0u64;
    macro_rules! with_lse {
        ($size:literal, $width:literal) => {
            fallible_asm!(
                ".arch_extension lse",
                concat!("ldaddal", $size, " {value:", $width, "}, {old:", $width, "}, [{at}]"),
                "str {old:x}, [{found}]";
                at = in(reg) at, value = in(reg) value.bits(), found = in(reg) &mut found, old = out(reg) _,
            )
        };
    }
    macro_rules! with_exclusives {
        ($size:literal, $width:literal) => {
            fallible_asm!(
                concat!("4: ldaxr", $size, " {old:", $width, "}, [{at}]"),
                "add {sum:x}, {old:x}, {value:x}",
                concat!("stlxr", $size, " {failed:w}, {sum:", $width, "}, [{at}]"),
                "cbnz {failed:w}, 4b",
                "str {old:x}, [{found}]";
                at = in(reg) at, value = in(reg) value.bits(), found = in(reg) &mut found,
                old = out(reg) _, sum = out(reg) _, failed = out(reg) _,
            )
        };
    }
    // SAFETY: it writes only the `T` at `at`, and a local. LSE is used only where the CPU has it.
    unsafe { if is_aarch64_feature_detected!("lse") { by_size!(with_lse) } else { by_size!(with_exclusives) } }
    Ok(T::from_bits(found))
}

/// Reads 16 bytes in one piece. Before Armv8.4, only a swap that succeeds does that.
///
/// # Safety
/// `at` must be aligned to 16. On some processors the bytes are written back, so they must be the caller's to
/// overwrite.
#[inline(always)]
pub unsafe fn load_128(at: *mut [u64; 2]) -> Result<[u64; 2], BadAddress> {
    if !is_aarch64_feature_detected!("lse2") {
        // SAFETY: the address is aligned, and swapping zero for zero leaves memory as it was.
        return unsafe { compare_and_swap_128(at, [0; 2], [0; 2]) };
    }
    let mut found = [0; 2];
    // SAFETY: it writes only a local.
    unsafe {
        fallible_asm!(
            "ldp {low}, {high}, [{at}]",
            "stp {low}, {high}, [{found}]";
            at = in(reg) at, found = in(reg) &mut found, low = out(reg) _, high = out(reg) _,
        );
    }
    Ok(found)
}

/// Writes 16 bytes in one piece.
///
/// # Safety
/// `at` must be aligned to 16, and whatever is mapped there must be the caller's to overwrite.
#[inline(always)]
pub unsafe fn store_128(at: *mut [u64; 2], [low, high]: [u64; 2]) -> Result<(), BadAddress> {
    // SAFETY: it writes only the bytes at `at`.
    unsafe {
        fallible_asm!(
            "4: ldxp xzr, {scratch}, [{at}]",
            "stxp {scratch:w}, {low}, {high}, [{at}]",
            "cbnz {scratch:w}, 4b";
            at = in(reg) at, low = in(reg) low, high = in(reg) high, scratch = out(reg) _,
        );
    }
    Ok(())
}

pub fn can_swap_128() -> bool {
    true
}

/// A sequentially consistent compare-and-swap of 16 bytes. Gives what was there. If that is not `expected` it is
/// written back, which shows that it was read in one piece.
///
/// # Safety
/// As for [`store_128`].
#[inline]
pub unsafe fn compare_and_swap_128(
    at: *mut [u64; 2],
    expected: [u64; 2],
    new: [u64; 2],
) -> Result<[u64; 2], BadAddress> {
    let mut found = [0; 2];
    // SAFETY: it writes only the bytes at `at`, and a local.
    unsafe {
        fallible_asm!(
            "4: ldaxp {low}, {high}, [{at}]",
            "cmp {low}, {expected_low}",
            "ccmp {high}, {expected_high}, #0, eq",
            "csel {next_low}, {new_low}, {low}, eq",
            "csel {next_high}, {new_high}, {high}, eq",
            "stlxp {failed:w}, {next_low}, {next_high}, [{at}]",
            "cbnz {failed:w}, 4b",
            "stp {low}, {high}, [{found}]";
            at = in(reg) at,
            found = in(reg) &mut found,
            expected_low = in(reg) expected[0],
            expected_high = in(reg) expected[1],
            new_low = in(reg) new[0],
            new_high = in(reg) new[1],
            low = out(reg) _,
            high = out(reg) _,
            next_low = out(reg) _,
            next_high = out(reg) _,
            failed = out(reg) _,
        );
    }
    Ok(found)
}
