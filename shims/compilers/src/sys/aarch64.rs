//! The bodies of the exports on 64-bit Arm.

use std::arch::naked_asm;
use std::ffi::CStr;

pub const FIRST_GLIBC: &CStr = c"GLIBC_2.17";

/// Calls the function in `x9` with the name in `x10` and the return address, then jumps to the function that it gives,
/// with the five arguments that we were called with. The sixth is the return address.
#[unsafe(naked)]
pub unsafe extern "C" fn choose_and_jump() {
    naked_asm!(
        ".cfi_startproc",
        "stp x4, x30, [sp, #-48]!",
        ".cfi_adjust_cfa_offset 48",
        ".cfi_rel_offset x30, 8",
        "stp x0, x1, [sp, #16]",
        "stp x2, x3, [sp, #32]",
        "mov x0, x10",
        "mov x1, x30",
        "blr x9",
        "mov x16, x0",
        "ldp x2, x3, [sp, #32]",
        "ldp x0, x1, [sp, #16]",
        "ldp x4, x30, [sp], #48",
        ".cfi_adjust_cfa_offset -48",
        ".cfi_restore x30",
        "mov x5, x30",
        "br x16",
        ".cfi_endproc",
    )
}

/// Jumps to what `$choose` gives for a name: the second argument, or the one that is spelt out.
macro_rules! jump_to_choice {
    ($choose:path) => {
        jump_to_choice!(@ $choose, "mov x10, x1", "")
    };
    ($choose:path, $name:expr) => {
        jump_to_choice!(@ $choose, "adr x10, 2f", concat!("2: .asciz \"", $name, "\""))
    };
    (@ $choose:path, $take_name:expr, $data:expr) => {
        std::arch::naked_asm!(
            $take_name,
            "adrp x9, {0}",
            "add x9, x9, :lo12:{0}",
            "b {1}",
            $data,
            ".balign 4",
            sym $choose,
            sym processor::choose_and_jump,
        )
    };
}
pub(super) use jump_to_choice;
