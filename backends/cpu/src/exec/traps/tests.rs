use std::arch::naked_asm;
use std::cell::Cell;
use std::ffi::c_void;

use understudy_backend::lanes::Lane;

use super::access::{self, AnyBits};
use super::{BadAddress, Callback, RaisedTrap, TrapScope, callback_address, install_fault_handler};

/// Nothing is ever mapped in the first page.
const UNMAPPED: u64 = 256;

fn assert_loads<T: AnyBits + PartialEq + std::fmt::Debug>(value: T) {
    assert_eq!(access::load::<T>(&raw const value as u64), Ok(value));
    assert_eq!(access::load::<T>(UNMAPPED), Err(BadAddress(UNMAPPED)));
}

#[test]
fn a_load_of_any_size_gives_its_value_or_the_bad_address() {
    install_fault_handler();
    assert_loads(0x81u8);
    assert_loads(0x8182u16);
    assert_loads(0x8182_8384u32);
    assert_loads(0x8182_8384_8586_8788u64);
    assert_loads([1u32, 2, 3, 4]);
    assert_loads(std::array::from_fn::<u64, 32, _>(|index| index as u64 + 1));
}

fn assert_updates<T: Lane + std::fmt::Debug>() {
    let number = T::from_bits;
    let mut words = [number(u64::MAX), number(9)];
    let at = words.as_mut_ptr();
    // SAFETY: each address is that of a local word, or is not mapped.
    unsafe {
        assert_eq!(access::fetch_add(at, number(3)), Ok(number(u64::MAX)));
        assert_eq!(access::compare_and_swap(at, number(1), number(7)), Ok(number(2)));
        assert_eq!(access::compare_and_swap(at, number(2), number(5)), Ok(number(2)));
        assert_eq!(access::fetch_add(UNMAPPED as *mut T, number(1)), Err(BadAddress(UNMAPPED)));
        assert_eq!(access::compare_and_swap(UNMAPPED as *mut T, number(0), number(1)), Err(BadAddress(UNMAPPED)));
    }
    assert_eq!(words, [number(5), number(9)]);
}

#[test]
fn an_atomic_changes_its_word_alone_or_gives_the_bad_address() {
    install_fault_handler();
    assert_updates::<u16>();
    assert_updates::<u32>();
    assert_updates::<u64>();
}

#[test]
fn sixteen_bytes_move_together_or_give_the_bad_address() {
    install_fault_handler();
    let mut aligned = 0u128;
    let at = (&raw mut aligned).cast();
    // SAFETY: each address is that of an aligned local, or is not mapped.
    unsafe {
        assert_eq!(access::store_128(at, [1, 2]), Ok(()));
        assert_eq!(access::compare_and_swap_128(at, [1, 3], [8, 9]), Ok([1, 2]));
        assert_eq!(access::compare_and_swap_128(at, [1, 2], [4, 5]), Ok([1, 2]));
        assert_eq!(access::load_128(at), Ok([4, 5]));
        assert_eq!(access::store_128(UNMAPPED as _, [1, 2]), Err(BadAddress(UNMAPPED)));
        assert_eq!(access::compare_and_swap_128(UNMAPPED as _, [1, 2], [4, 5]), Err(BadAddress(UNMAPPED)));
        assert_eq!(access::load_128(UNMAPPED as _), Err(BadAddress(UNMAPPED)));
    }
}

/// The context of [`kernel`].
#[repr(C)]
struct TestContext<'a> {
    callback: u64,
    /// What the kernel reads after the callback has returned.
    kernel_reads: u64,
    callback_reads: u64,
    scope: &'a TrapScope,
    drops: Cell<u32>,
}

const KERNEL_BYTES: usize = 24;

/// Stands for compiled code: calls back, and then reads a byte.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "sysv64" fn kernel(context: *mut c_void) {
    naked_asm!("push rdi", "call [rdi]", "pop rdi", "mov rax, [rdi + 8]", "mov al, [rax]", "ret", ".skip 16, 0xcc")
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn kernel(context: *mut c_void) {
    naked_asm!(
        "stp x0, x30, [sp, #-16]!",
        "ldr x8, [x0]",
        "blr x8",
        "ldp x0, x30, [sp], #16",
        "ldr x8, [x0, #8]",
        "ldrb w8, [x8]",
        "ret",
    )
}

struct CountsDrop<'a>(&'a Cell<u32>);

impl Drop for CountsDrop<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() + 1);
    }
}

/// Stands for a builtin that owns something while it follows a kernel's address.
struct OwningBuiltin;

impl Callback for OwningBuiltin {
    unsafe fn call(context: *mut c_void, _: u32, _: u32, _: *const u32) -> Result<(), RaisedTrap> {
        // SAFETY: `run_kernel` passes one of these, which `kernel` passes on.
        let context = unsafe { &*context.cast::<TestContext>() };
        let _owned = CountsDrop(&context.drops);
        access::load::<u8>(context.callback_reads).map(drop).map_err(|_| context.scope.raise_trap())
    }
}

/// Gives the result, and how many of the builtin's destructors ran.
fn run_kernel(callback_reads: u64, kernel_reads: u64) -> (Result<(), BadAddress>, u32) {
    install_fault_handler();
    let entry = kernel as *const () as usize;
    TrapScope::enter(entry..entry + KERNEL_BYTES, |scope| {
        let callback = callback_address::<OwningBuiltin>();
        let mut context = TestContext { callback, kernel_reads, callback_reads, scope, drops: Cell::new(0) };
        // SAFETY: `kernel` is the scope's code, and takes this context.
        let result = unsafe { scope.catch_traps(entry, (&raw mut context).cast(), [0; 3]) };
        (result, context.drops.get())
    })
}

static MAPPED: u8 = 0;

#[test]
fn a_fault_in_compiled_code_ends_the_call_and_the_next_one_works() {
    let mapped = &raw const MAPPED as u64;
    assert_eq!(run_kernel(mapped, UNMAPPED), (Err(BadAddress(UNMAPPED)), 1));
    assert_eq!(run_kernel(mapped, mapped), (Ok(()), 1));
}

#[test]
fn a_builtin_that_faults_runs_its_destructors_and_its_caller_does_not_go_on() {
    // Had the kernel gone on, the bad address would be its own.
    assert_eq!(run_kernel(UNMAPPED, UNMAPPED + 8), (Err(BadAddress(UNMAPPED)), 1));
}
