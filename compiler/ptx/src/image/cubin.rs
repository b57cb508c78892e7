//! Cubins, which keep their PTX as text when built with `-lineinfo` or `-G`, and state what their kernels need.
//! Machine code is never looked at.

use std::collections::HashMap;

use memchr::memmem;
use object::elf::{SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, Sym};
use object::{LittleEndian as Le, SymbolIndex};

use super::elf::Elf;
use super::error::ImageError;
use super::reader::FieldReader;
use super::source::Source;

/// The PTX, with a NUL in place of every newline.
const PTX_SECTION: &[u8] = b".nv_debug_ptx_txt";
/// The name and the options of each tool that had a part in making the file.
const TOOL_NOTES_SECTION: &[u8] = b".note.nv.tkinfo";
/// Attributes of the file and its functions. Each is a byte for its format, a byte for its kind, and a `u16`.
const ATTRIBUTES_SECTION: &[u8] = b".nv.info";
const ATTRIBUTE_HEADER_BYTES: usize = 4;
/// The format in which the `u16` is the size of a value that follows. In the others it is the value.
const EIFMT_SVAL: u8 = 4;
/// The kind whose value is two `u32`: the index of a function's symbol, and its registers for each thread.
const EIATTR_REGCOUNT: u8 = 0x2f;
const MAX_REGISTERS_PER_THREAD: u64 = 255;

pub(super) fn extract(cubin: &[u8]) -> Result<Vec<Source>, ImageError> {
    let elf = Elf::parse(cubin)?;
    if !elf.is_cubin() {
        return Err(ImageError::Unsupported("an ELF file for a host processor"));
    }
    // A note does not say which text its options belong to, so one that forbids contraction does so for all.
    let notes = elf.sections(TOOL_NOTES_SECTION)?;
    let allows_contraction = !notes.iter().any(|note| memmem::find(note, b"-fmad false").is_some());
    let mut sources = Vec::new();
    for module in elf.sections(PTX_SECTION)?.into_iter().flat_map(split_modules) {
        let mut text: Vec<u8> = module.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect();
        drop_debug_option(&mut text);
        sources.push(Source::new(text, allows_contraction));
    }
    if sources.is_empty() {
        return Err(ImageError::NoPtx { architectures: vec![architecture(&elf)] });
    }
    Ok(sources)
}

/// The text has lost its sections of debug information, without which the target option `debug` is invalid.
fn drop_debug_option(text: &mut [u8]) {
    const OPTION: &[u8] = b", debug";
    let Some(start) = memmem::find(text, b".target") else { return };
    let Some(line) = text[start..].split_mut(|&byte| byte == b'\n').next() else { return };
    if let Some(at) = memmem::find(line, OPTION) {
        line[at..at + OPTION.len()].fill(b' ');
    }
}

/// The registers of one thread, by the name of the function. `None` if the cubin states none, or is damaged.
pub(super) fn register_counts(cubin: &[u8]) -> Option<HashMap<Box<[u8]>, u32>> {
    let elf = Elf::parse(cubin).ok()?;
    let symbols = elf.section_table.symbols(Le, cubin, SHT_SYMTAB).ok()?;
    let mut attributes = elf.section(ATTRIBUTES_SECTION)?;
    let mut counts = HashMap::new();
    // Names that overlap would let a small file be read any number of times.
    let mut name_budget = cubin.len();
    while let Some((&[format, kind, low, high], rest)) = attributes.split_first_chunk::<ATTRIBUTE_HEADER_BYTES>() {
        let value_bytes = if format == EIFMT_SVAL { u16::from_le_bytes([low, high]) } else { 0 };
        let (value, rest) = rest.split_at_checked(value_bytes.into())?;
        attributes = rest;
        if kind == EIATTR_REGCOUNT {
            let fields = FieldReader(value);
            let symbol = symbols.symbol(SymbolIndex(fields.u32(0).ok()? as usize)).ok()?;
            let name = symbols.symbol_name(Le, symbol).ok()?;
            let count = fields.u32(4).ok().filter(|&count| count <= MAX_REGISTERS_PER_THREAD)?;
            name_budget = name_budget.checked_sub(name.len())?;
            counts.insert(name.into(), count as u32);
        }
    }
    Some(counts)
}

/// The number in `sm_86`. It is the lowest byte of the flags, or from version 8 of the ABI the next.
fn architecture(elf: &Elf) -> u32 {
    let shift = if elf.header.e_ident().abi_version >= 8 { 8 } else { 0 };
    (elf.header.e_flags(Le) >> shift) & 0xff
}

/// The linker joins sections that have one name, so each `.version` line after the first starts another module.
fn split_modules(section: &[u8]) -> Vec<&[u8]> {
    let version_lines = memmem::find_iter(section, b".version").filter(|&at| at == 0 || section[at - 1] == 0);
    let mut modules = Vec::new();
    let mut start = 0;
    for next_start in version_lines.skip(1) {
        modules.push(&section[start..next_start]);
        start = next_start;
    }
    modules.push(&section[start..]);
    modules
}

/// Whether it has a strong definition of a function whose name ends with `suffix`.
pub(super) fn defines_function(cubin: &[u8], suffix: &[u8]) -> bool {
    let Ok(elf) = Elf::parse(cubin) else { return false };
    let Ok(symbols) = elf.section_table.symbols(Le, cubin, SHT_SYMTAB) else { return false };
    // Every object that includes the runtime's header has weak stubs with the names of the runtime's functions.
    symbols
        .iter()
        .filter(|symbol| symbol.st_type() == STT_FUNC && !symbol.is_undefined(Le) && !symbol.is_weak())
        .any(|symbol| symbols.symbol_name(Le, symbol).is_ok_and(|name| name.ends_with(suffix)))
}

/// Whether a cubin came out of a device link: it has no code or data at all, or its host file has relocatable objects
/// and no note names a tool other than the linker.
pub(super) fn is_link_result(cubin: &[u8], has_relocatable_objects: bool) -> bool {
    let Ok(elf) = Elf::parse(cubin) else { return false };
    let has_section = |prefix| elf.sections(prefix).is_ok_and(|sections| !sections.is_empty());
    let is_empty = !has_section(b".text") && !has_section(b".nv.global");
    let notes = elf.sections(TOOL_NOTES_SECTION).unwrap_or_default();
    let is_by_linker = notes.iter().all(|note| memmem::find(note, b"nvlink").is_some());
    is_empty || (has_relocatable_objects && is_by_linker)
}
