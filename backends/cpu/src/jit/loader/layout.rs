//! Lays an object's sections out in one image, and resolves its symbols.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE};
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};
use object::{SectionIndex, SymbolSection};
use rustc_hash::FxHashMap;

use super::error::LoadError;
use super::relocate::Linker;
use crate::sys::convention::for_compiled_code;
use crate::sys::pages::{self, Protection};

pub type Elf<'data> = ElfFile64<'data, LittleEndian>;
type Pointer = *mut c_void;

unsafe extern "C" {
    fn memcpy(to: Pointer, from: *const c_void, bytes: usize) -> Pointer;
    fn memmove(to: Pointer, from: *const c_void, bytes: usize) -> Pointer;
    fn memset(to: Pointer, value: c_int, bytes: usize) -> Pointer;
}

/// The small code model reaches no further.
const MAX_BYTES: u64 = 1 << 30;

/// Where each part of an object goes, as offsets: the linker's table, code, and from a page boundary data.
pub struct ImageLayout {
    pub sections: FxHashMap<SectionIndex, u64>,
    table: Range<u64>,
    /// Where the code ends, and the data start.
    pub data: u64,
    pub bytes: u64,
    pub data_protection: Protection,
}

impl ImageLayout {
    pub fn of(elf: &Elf) -> Result<Self, LoadError> {
        let table = 0..Linker::table_bytes(elf.symbols().count());
        let page = pages::size();
        let mut layout = Self {
            sections: FxHashMap::default(),
            data: 0,
            bytes: table.end,
            table,
            data_protection: Protection::Read,
        };
        // Code, and then data.
        for kind in [SHF_ALLOC | SHF_EXECINSTR, SHF_ALLOC] {
            layout.data = layout.bytes;
            for section in elf.sections() {
                let flags = section.elf_section_header().sh_flags.get(LittleEndian) as u32;
                if flags & (SHF_ALLOC | SHF_EXECINSTR) != kind {
                    continue;
                }
                if section.align() > page || section.size() > MAX_BYTES.saturating_sub(layout.bytes) {
                    return Err(LoadError::malformed("a section is too large or too strictly aligned"));
                }
                if flags & SHF_WRITE != 0 {
                    layout.data_protection = Protection::ReadWrite;
                }
                let offset = layout.bytes.next_multiple_of(section.align().max(1));
                layout.sections.insert(section.index(), offset);
                layout.bytes = offset + section.size();
            }
            layout.bytes = layout.bytes.next_multiple_of(page);
        }
        Ok(layout)
    }

    /// Copies the sections into `image`, which will run at `base`, and relocates them.
    pub fn fill(&self, elf: &Elf, image: &mut [u8], base: u64) -> Result<(), LoadError> {
        let (table, rest) = image.split_at_mut(self.table.end as usize);
        let mut linker = Linker::new(table, base);
        for section in elf.sections() {
            let Some(&offset) = self.sections.get(&section.index()) else { continue };
            let contents = section.data().map_err(LoadError::malformed)?;
            let placed = &mut rest[(offset - self.table.end) as usize..][..section.size() as usize];
            placed[..contents.len()].copy_from_slice(contents);
            for (at, relocation) in section.relocations() {
                let (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(index), Some(field)) =
                    (relocation.flags(), relocation.target(), placed.get_mut(at as usize..))
                else {
                    return Err(LoadError::malformed("a relocation has no symbol or lies outside its section"));
                };
                let target = self.address(&elf.symbol_by_index(index).map_err(LoadError::malformed)?, base)?;
                linker.apply(r_type, field, base + offset + at, target, relocation.addend())?;
            }
        }
        Ok(())
    }

    /// The address of a symbol, in an image at `base` or else in the C library.
    pub fn address(&self, symbol: &ElfSymbol64<LittleEndian>, base: u64) -> Result<u64, LoadError> {
        if let SymbolSection::Section(index) = symbol.section() {
            let offset = self.sections.get(&index).and_then(|start| start.checked_add(symbol.address()));
            let offset = offset.filter(|&offset| offset <= self.bytes);
            return Ok(base + offset.ok_or_else(|| LoadError::malformed("a symbol lies outside what is loaded"))?);
        }
        match symbol.name().map_err(LoadError::malformed)? {
            "memcpy" => Ok(for_compiled_code!(memcpy, (to: Pointer, from: *const c_void, bytes: usize) -> Pointer)),
            "memmove" => Ok(for_compiled_code!(memmove, (to: Pointer, from: *const c_void, bytes: usize) -> Pointer)),
            "memset" => Ok(for_compiled_code!(memset, (to: Pointer, value: c_int, bytes: usize) -> Pointer)),
            name => Err(LoadError::Undefined(name.to_owned())),
        }
    }
}
