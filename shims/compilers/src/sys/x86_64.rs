//! The bodies of the exports on x86-64.

use std::arch::naked_asm;
use std::ffi::CStr;

pub const FIRST_GLIBC: &CStr = c"GLIBC_2.2.5";

/// Calls the function in `rax` with the name in `r11` and the return address, then jumps to the function that it gives,
/// with the five arguments that we were called with. The sixth is the return address.
#[unsafe(naked)]
pub unsafe extern "C" fn choose_and_jump() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx, rcx, r8",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, r11",
        "mov rsi, [rsp + 40]",
        "call rax",
        ".irp register, r8, rcx, rdx, rsi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "mov r9, [rsp]",
        "jmp rax",
        ".cfi_endproc",
    )
}

/// Jumps to what `$choose` gives for a name: the second argument, or the one that is spelt out.
macro_rules! jump_to_choice {
    ($choose:path) => {
        jump_to_choice!(@ $choose, "mov r11, rsi", "")
    };
    ($choose:path, $name:expr) => {
        jump_to_choice!(@ $choose, "lea r11, [rip + 2f]", concat!("2: .asciz \"", $name, "\""))
    };
    (@ $choose:path, $take_name:expr, $data:expr) => {
        std::arch::naked_asm!($take_name, "lea rax, [rip + {}]", "jmp {}", $data, sym $choose, sym processor::choose_and_jump)
    };
}
pub(super) use jump_to_choice;
