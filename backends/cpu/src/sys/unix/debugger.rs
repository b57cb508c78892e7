//! gdb's JIT interface, for code that is made at run time.
//!
//! gdb keeps a breakpoint in a function of a known name, and then reads a list of object files from a known variable.
//! Neither is exported, so a program that has a JIT of its own keeps its own list.

use std::arch::global_asm;
use std::ptr::null_mut;

use parking_lot::Mutex;

global_asm!(
    ".pushsection .text",
    ".globl __jit_debug_register_code",
    ".type __jit_debug_register_code, @function",
    "__jit_debug_register_code:",
    "ret",
    ".size __jit_debug_register_code, 1",
    ".popsection",
    ".pushsection .data",
    ".balign 8",
    ".globl __jit_debug_descriptor",
    ".type __jit_debug_descriptor, @object",
    "__jit_debug_descriptor:",
    ".long 1, 0",
    ".quad 0, 0",
    ".size __jit_debug_descriptor, 24",
    ".popsection",
);

#[repr(C)]
struct JitDescriptor {
    version: u32,
    action: u32,
    changed: *mut JitCodeEntry,
    first: *mut JitCodeEntry,
}

#[repr(C)]
struct JitCodeEntry {
    next: *mut JitCodeEntry,
    previous: *mut JitCodeEntry,
    object: *const u8,
    bytes: u64,
}

unsafe extern "C" {
    fn __jit_debug_register_code();
    static mut __jit_debug_descriptor: JitDescriptor;
}

const REGISTER: u32 = 1;

/// Shows gdb an object whose sections have their addresses. It stays for good.
pub fn register(object: Vec<u8>) {
    static LOCK: Mutex<()> = Mutex::new(());
    let _lock = LOCK.lock();
    let object = object.leak();
    // SAFETY: the lock guards the list, whose entries are never freed.
    unsafe {
        let descriptor = &raw mut __jit_debug_descriptor;
        let next = (*descriptor).first;
        let entry = JitCodeEntry { next, previous: null_mut(), object: object.as_ptr(), bytes: object.len() as u64 };
        let entry = Box::into_raw(Box::new(entry));
        if let Some(next) = next.as_mut() {
            next.previous = entry;
        }
        descriptor.write_volatile(JitDescriptor { version: 1, action: REGISTER, changed: entry, first: entry });
        __jit_debug_register_code();
    }
}

pub fn is_under_gdb() -> bool {
    tracer_name().is_some_and(|name| name.contains("gdb"))
}

/// The command of the process that is tracing this one, if any is.
fn tracer_name() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    match status.lines().find_map(|line| line.strip_prefix("TracerPid:"))?.trim() {
        "0" => None,
        tracer => std::fs::read_to_string(format!("/proc/{tracer}/comm")).ok(),
    }
}
