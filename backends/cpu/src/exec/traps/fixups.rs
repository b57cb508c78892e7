//! The exception table: the ranges of our own instructions that may fault, each with the fix-up at which to go on.
//!
//! Every expansion of [`fallible_asm`] adds an entry to a section, which the linker joins into one table. An access
//! that succeeds pays nothing for it.

use std::cell::Cell;

/// An access has faulted. The address is the one that the processor reports, which is 0 if it is not canonical.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadAddress(pub u64);

thread_local!(static LATEST: Cell<BadAddress> = const { Cell::new(BadAddress(0)) });

impl BadAddress {
    /// Passes the address from the fault handler to the code that it resumes.
    pub(super) fn record(self) {
        LATEST.set(self);
    }

    /// What was last recorded on this thread.
    #[cold]
    #[inline(never)]
    pub(super) fn latest() -> BadAddress {
        LATEST.get()
    }
}

/// Assembly that lists the instructions from the label `2` to the label `3`, with `$fixup` as their fix-up.
///
/// The code refers to its entry by a relocation that changes nothing, or else the linker would drop the entry as
/// unused.
#[cfg(unix)]
macro_rules! table_entry {
    ($fixup:literal) => {
        concat!(
            ".pushsection understudy_fixups, \"a\"\n",
            ".balign 4\n",
            concat!("9: .long 2b - ., 3b - ., ", $fixup, " - .\n"),
            ".popsection\n",
            ".reloc 2b, BFD_RELOC_NONE, 9b",
        )
    };
}

/// The same for COFF, where it takes a no-op to refer to the entry.
///
/// It needs the option `att_syntax`. In Intel syntax, LLVM drops the `$` from the name of the section.
#[cfg(windows)]
macro_rules! table_entry {
    ($fixup:literal) => {
        concat!(
            ".pushsection .rdata$understudy_fixups_m, \"dr\"\n",
            ".balign 4\n",
            concat!("9: .long 2b - ., 3b - ., ", $fixup, " - .\n"),
            ".popsection\n",
            "nopl 9b(%rip)",
        )
    };
}

/// Like `asm!`, but if one of the instructions faults, the enclosing function returns `Err(BadAddress)`.
///
/// The instructions must leave every register that is not an operand as they found it at each point, and may not use
/// the labels `2`, `3` and `9`. Rust allows no outputs beside a label operand, so results go through memory.
macro_rules! fallible_asm {
    ($($instruction:expr),+; $($operand:tt)*) => {
        std::arch::asm!(
            "2:",
            $($instruction,)+
            "3:",
            $crate::exec::traps::fixups::table_entry!("{fixup}"),
            fixup = label { return Err($crate::exec::traps::fixups::BadAddress::latest()) },
            $($operand)*
            options(nostack),
        )
    };
}

pub(super) use {fallible_asm, table_entry};

/// Each field is the distance from itself to an instruction, so that loading the library relocates nothing.
#[repr(C)]
struct TableEntry {
    start: i32,
    end: i32,
    fixup: i32,
}

fn target_of(field: &i32) -> usize {
    std::ptr::from_ref(field).addr().wrapping_add_signed(*field as isize)
}

/// Where to go on after a fault of the instruction at `pc`, if that is listed. A signal handler may call this.
pub(super) fn find(pc: usize) -> Option<usize> {
    let (start, end) = table_bounds();
    // SAFETY: the section holds nothing but entries, and is never written.
    let table = unsafe { std::slice::from_raw_parts(start, (end.addr() - start.addr()) / size_of::<TableEntry>()) };
    let entry = table.iter().find(|entry| (target_of(&entry.start)..target_of(&entry.end)).contains(&pc))?;
    Some(target_of(&entry.fixup))
}

/// An ELF linker defines these symbols for each section whose name is an identifier.
#[cfg(unix)]
fn table_bounds() -> (*const TableEntry, *const TableEntry) {
    unsafe extern "C" {
        static __start_understudy_fixups: [TableEntry; 0];
        static __stop_understudy_fixups: [TableEntry; 0];
    }
    // SAFETY: these are directives and no instructions. Without them the library would export the two symbols.
    unsafe {
        std::arch::asm!(
            ".hidden __start_understudy_fixups",
            ".hidden __stop_understudy_fixups",
            options(nomem, nostack, preserves_flags),
        );
    }
    ((&raw const __start_understudy_fixups).cast(), (&raw const __stop_understudy_fixups).cast())
}

/// A COFF linker sorts the parts of a section by what follows the `$` in their names.
#[cfg(windows)]
fn table_bounds() -> (*const TableEntry, *const TableEntry) {
    #[unsafe(link_section = ".rdata$understudy_fixups_a")]
    static FIRST: TableEntry = TableEntry { start: 0, end: 0, fixup: 0 };
    #[unsafe(link_section = ".rdata$understudy_fixups_z")]
    static LAST: TableEntry = TableEntry { start: 0, end: 0, fixup: 0 };
    // The compiler must not conclude that the table is no larger than `FIRST`.
    std::hint::black_box((&raw const FIRST, &raw const LAST))
}
