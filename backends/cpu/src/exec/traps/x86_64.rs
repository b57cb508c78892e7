//! The trampoline and the fallible accesses on x86-64. Compiled code follows the System V convention, on Windows too.

use std::arch::{asm, naked_asm};
use std::ffi::c_void;

use understudy_backend::lanes::Lane;

use super::fixups::{BadAddress, fallible_asm, table_entry};
use super::scope::Callback;

/// [`fallible_asm`] in AT&T syntax, which [`table_entry`] needs on Windows.
macro_rules! fallible_att {
    ($($instruction:expr),+; $($operand:tt)*) => {
        fallible_asm!($($instruction),+; $($operand)* options(att_syntax),)
    };
}

/// Undoes the prologue of [`trampoline`], and returns from it.
macro_rules! trampoline_epilogue {
    () => {
        "add rsp, 8; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp; ret"
    };
}

/// Saves the callee-saved registers, writes the stack pointer to `saved_stack`, and calls `entry` with the first four
/// arguments. Gives false if that returns, and true by way of [`leave_trampoline`].
#[unsafe(naked)]
pub unsafe extern "sysv64" fn trampoline(
    context: *mut c_void,
    first: u32,
    second: u32,
    third: u32,
    entry: usize,
    saved_stack: *mut usize,
) -> bool {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15; sub rsp, 8",
        "mov [r9], rsp",
        "call r8",
        "xor eax, eax",
        trampoline_epilogue!(),
    )
}

/// Returns from the [`trampoline`] that saved this stack pointer. Only assembly and the fault handler come here.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn leave_trampoline(saved_stack: usize) -> ! {
    naked_asm!("mov rsp, rdi", "mov eax, 1", trampoline_epilogue!())
}

/// Calls `C` with its own arguments, and then returns or leaves the trampoline.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn callback_stub<C: Callback>() {
    naked_asm!(
        "sub rsp, 8",
        "call {callback}",
        "add rsp, 8",
        "mov rdi, rax",
        "test rax, rax",
        "jnz {leave}",
        "ret",
        callback = sym call_back::<C>,
        leave = sym leave_trampoline,
    )
}

unsafe extern "sysv64" fn call_back<C: Callback>(
    context: *mut c_void,
    site: u32,
    mask: u32,
    offsets: *const u32,
) -> usize {
    // SAFETY: only the stub calls this, and only compiled code calls the stub.
    unsafe { C::call_from_stub(context, site, mask, offsets) }
}

#[cfg(unix)]
pub fn program_counter(registers: &libc::mcontext_t) -> usize {
    registers.gregs[libc::REG_RIP as usize] as usize
}

#[cfg(unix)]
pub fn set_program_counter(registers: &mut libc::mcontext_t, pc: usize) {
    registers.gregs[libc::REG_RIP as usize] = pc as i64;
}

#[cfg(unix)]
pub fn set_first_argument(registers: &mut libc::mcontext_t, value: usize) {
    registers.gregs[libc::REG_RDI as usize] = value as i64;
}

/// # Safety
/// As for [`access::copy`](super::access::copy), whose sizes `T` must have.
#[inline(always)]
pub unsafe fn copy<const WIDE: bool, T>(to: *mut T, from: *const T) -> Result<(), BadAddress> {
    macro_rules! scalar {
        ($load:literal, $store:literal) => {
            fallible_att!($load, $store; to = in(reg) to, from = in(reg) from, value = out(reg) _,)
        };
    }
    macro_rules! vectors {
        ($move:literal, $register:tt, $offsets:literal) => {
            fallible_att!(
                concat!(".irp at, ", $offsets),
                r".if {bytes} > \at",
                concat!($move, r" \at({from}), %", $register),
                concat!($move, " %", $register, r", \at({to})"),
                ".endif",
                ".endr";
                to = in(reg) to, from = in(reg) from, bytes = const size_of::<T>(), out($register) _,
            )
        };
    }
    // SAFETY: each form writes only the `T` at `to`, and a register that it declares. AVX is used only under `WIDE`.
    unsafe {
        match size_of::<T>() {
            1 => scalar!("movzbl ({from}), {value:e}", "mov {value:l}, ({to})"),
            2 => scalar!("movzwl ({from}), {value:e}", "mov {value:x}, ({to})"),
            4 => scalar!("mov ({from}), {value:e}", "mov {value:e}, ({to})"),
            8 => scalar!("mov ({from}), {value:r}", "mov {value:r}, ({to})"),
            bytes if WIDE && bytes.is_multiple_of(32) => vectors!("vmovups", "ymm0", "0,32,64,96,128,160,192,224"),
            // Among AVX instructions, one in the older encoding is slow.
            _ if WIDE => vectors!("vmovups", "xmm0", "0,16,32,48,64,80,96,112,128,144,160,176,192,208,224,240"),
            _ => vectors!("movups", "xmm0", "0,16,32,48,64,80,96,112,128,144,160,176,192,208,224,240"),
        }
    }
    Ok(())
}

/// A sequentially consistent compare-and-swap of 2, 4 or 8 bytes. Gives what was there.
///
/// # Safety
/// `at` must be aligned, and whatever is mapped there must be the caller's to overwrite.
#[inline(always)]
pub unsafe fn compare_and_swap<T: Lane>(at: *mut T, expected: T, new: T) -> Result<T, BadAddress> {
    let mut found = 0u64;
    macro_rules! swap {
        ($instruction:literal) => {
            fallible_att!(
                $instruction,
                "mov %rax, ({found})";
                at = in(reg) at, new = in(reg) new.bits(), found = in(reg) &mut found,
                inout("rax") expected.bits() => _,
            )
        };
    }
    // SAFETY: it writes only the `T` at `at`, and a local.
    unsafe {
        match size_of::<T>() {
            2 => swap!("lock cmpxchg {new:x}, ({at})"),
            4 => swap!("lock cmpxchg {new:e}, ({at})"),
            8 => swap!("lock cmpxchg {new:r}, ({at})"),
            _ => unreachable!("no atomic has one byte"),
        }
    }
    Ok(T::from_bits(found))
}

/// A sequentially consistent, wrapping addition to 2, 4 or 8 bytes. Gives what was there.
///
/// # Safety
/// As for [`compare_and_swap`].
#[inline(always)]
pub unsafe fn fetch_add<T: Lane>(at: *mut T, value: T) -> Result<T, BadAddress> {
    let mut found = 0u64;
    macro_rules! add {
        ($instruction:literal) => {
            fallible_att!(
                $instruction,
                "mov {value:r}, ({found})";
                at = in(reg) at, value = inout(reg) value.bits() => _, found = in(reg) &mut found,
            )
        };
    }
    // SAFETY: it writes only the `T` at `at`, and a local.
    unsafe {
        match size_of::<T>() {
            2 => add!("lock xadd {value:x}, ({at})"),
            4 => add!("lock xadd {value:e}, ({at})"),
            8 => add!("lock xadd {value:r}, ({at})"),
            _ => unreachable!("no atomic has one byte"),
        }
    }
    Ok(T::from_bits(found))
}

/// Reads 16 bytes in one piece.
///
/// # Safety
/// `at` must be aligned to 16. On some processors the bytes are written back, so they must be the caller's to
/// overwrite.
#[inline(always)]
pub unsafe fn load_128(at: *mut [u64; 2]) -> Result<[u64; 2], BadAddress> {
    let mut found = [0; 2];
    // SAFETY: it writes only a local.
    unsafe {
        fallible_att!(
            "movaps ({at}), %xmm0",
            "movups %xmm0, ({found})";
            at = in(reg) at, found = in(reg) &mut found, out("xmm0") _,
        );
    }
    Ok(found)
}

/// Writes 16 bytes in one piece.
///
/// # Safety
/// `at` must be aligned to 16, and whatever is mapped there must be the caller's to overwrite.
#[inline(always)]
pub unsafe fn store_128(at: *mut [u64; 2], value: [u64; 2]) -> Result<(), BadAddress> {
    // SAFETY: any 16 bytes are valid as either type, and it writes only those at `at`.
    unsafe {
        let value = std::mem::transmute::<[u64; 2], std::arch::x86_64::__m128i>(value);
        fallible_att!("movaps {value}, ({at})"; at = in(reg) at, value = in(xmm_reg) value,);
    }
    Ok(())
}

pub fn can_swap_128() -> bool {
    is_x86_feature_detected!("cmpxchg16b")
}

/// A sequentially consistent compare-and-swap of 16 bytes. Gives what was there.
///
/// # Safety
/// As for [`store_128`], and [`can_swap_128`] must hold.
#[inline]
pub unsafe fn compare_and_swap_128(
    at: *mut [u64; 2],
    expected: [u64; 2],
    new: [u64; 2],
) -> Result<[u64; 2], BadAddress> {
    let mut found = [0; 2];
    // SAFETY: it writes only the bytes at `at`, and a local. `rbx` cannot be an operand, so it is borrowed, and put
    // back on both paths: this access has a fix-up of its own for that.
    unsafe {
        asm!(
            "xchg %rsi, %rbx",
            "2: lock cmpxchg16b (%rdi)",
            "3: mov %rsi, %rbx",
            "mov %rax, (%r8)",
            "mov %rdx, 8(%r8)",
            "jmp 5f",
            "4: mov %rsi, %rbx",
            "jmp {failed}",
            "5:",
            table_entry!("4b"),
            failed = label { return Err(BadAddress::latest()) },
            in("rdi") at,
            in("r8") &mut found,
            inout("rsi") new[0] => _,
            in("rcx") new[1],
            inout("rax") expected[0] => _,
            inout("rdx") expected[1] => _,
            options(nostack, att_syntax),
        );
    }
    Ok(found)
}
