//! Loads the compiler's ELF objects, without the system's loader: that would want a linked file on disk, and would
//! show every kernel to the host.
//!
//! An object becomes one mapping, code first and data after. No page is ever writable and executable at once. An object
//! may call `memcpy`, `memmove` and `memset`, which LLVM introduces by itself, and nothing else.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;
mod relocate;

use std::ffi::{c_int, c_void};
use std::ops::Range;

use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE};
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};
use object::{SectionIndex, SymbolSection};
use rustc_hash::FxHashMap;
use understudy_options::message::{Escaped, say_once};

use crate::sys::convention::for_compiled_code;
use crate::sys::pages::{self, Protection};
use crate::sys::{debugger, profiler};
use processor::ARCHITECTURE;
use relocate::Linker;

type Elf<'data> = ElfFile64<'data, object::LittleEndian>;
type Any = *mut c_void;

unsafe extern "C" {
    fn memcpy(to: Any, from: *const c_void, bytes: usize) -> Any;
    fn memmove(to: Any, from: *const c_void, bytes: usize) -> Any;
    fn memset(to: Any, value: c_int, bytes: usize) -> Any;
}

/// The small code model reaches no further.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the compiled object is malformed: {0}")]
    Malformed(String),
    #[error("the compiled object needs `{0}`, which the loader does not provide")]
    Undefined(String),
    #[error("the compiled object has a relocation of type {0}, which the loader does not know")]
    UnknownRelocation(u32),
    #[error("compiled code cannot be mapped: {0}")]
    System(#[from] std::io::Error),
}

impl LoadError {
    fn malformed(what: impl ToString) -> Self {
        Self::Malformed(what.to_string())
    }
}

/// An object, ready to run for as long as this lives.
#[derive(Debug)]
pub struct LoadedObject {
    mapping: Range<u64>,
    code_end: u64,
    symbols: FxHashMap<Box<str>, u64>,
    is_named: bool,
}

impl LoadedObject {
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        let elf = Elf::parse(bytes).map_err(LoadError::malformed)?;
        if (elf.kind(), elf.architecture()) != (ObjectKind::Relocatable, ARCHITECTURE) {
            return Err(LoadError::malformed("it is not a relocatable object for this processor"));
        }
        let layout = Layout::of(&elf)?;
        let base = pages::map(layout.bytes, pages::size(), Protection::ReadWrite)?;
        let (mapping, code_end) = (base..base + layout.bytes, base + layout.data);
        let mut object = Self { mapping, code_end, symbols: FxHashMap::default(), is_named: false };

        // SAFETY: the mapping is new and writable, and this slice is last used before it is protected.
        let image = unsafe { std::slice::from_raw_parts_mut(base as *mut u8, layout.bytes as usize) };
        layout.fill(&elf, image, base)?;
        for symbol in elf.symbols().filter(|symbol| symbol.is_global() && symbol.is_definition()) {
            object.symbols.insert(symbol.name().map_err(LoadError::malformed)?.into(), layout.address(&symbol, base)?);
        }
        // SAFETY: the mapping is ours and `image` is no longer used.
        unsafe {
            pages::publish_code(base..object.code_end);
            pages::protect(base..object.code_end, Protection::ReadExecute)?;
            pages::protect(object.code_end..object.mapping.end, layout.data_protection)?;
        }
        Ok(object)
    }

    /// The address of a global symbol that the object defines.
    pub fn symbol(&self, name: &str) -> Option<*const u8> {
        self.symbols.get(name).map(|&address| address as *const u8)
    }

    /// Every address at which the object has an instruction.
    pub fn code(&self) -> Range<usize> {
        self.mapping.start as usize..self.code_end as usize
    }

    /// Shows gdb the object that this was loaded from. As with a name for perf, the addresses are never used again.
    pub fn show_to_debugger(&mut self, bytes: &[u8]) -> Result<(), LoadError> {
        use object::elf::SectionHeader64;
        type Header = SectionHeader64<object::LittleEndian>;
        let (elf, mut placed) = (Elf::parse(bytes).map_err(LoadError::malformed)?, bytes.to_vec());
        let headers = elf.elf_header().e_shoff.get(object::LittleEndian) as usize;
        for (SectionIndex(index), offset) in Layout::of(&elf)?.sections {
            let field = headers + index * size_of::<Header>() + std::mem::offset_of!(Header, sh_addr);
            placed[field..][..8].copy_from_slice(&(self.mapping.start + offset).to_le_bytes());
        }
        self.is_named = true;
        debugger::register(placed);
        Ok(())
    }

    /// Has profiles show the code under `name`. A name cannot be taken back, so the addresses are never used again.
    pub fn name_for_perf(&mut self, name: &str) {
        self.is_named = true;
        if let Err(error) = profiler::name_code(self.code(), Escaped(name)) {
            say_once(format_args!("perf will not name kernels: {error}"));
        }
    }
}

impl Drop for LoadedObject {
    fn drop(&mut self) {
        if !self.is_named {
            // SAFETY: the mapping is this object's own, and its code may be used only while it lives.
            unsafe { pages::unmap(self.mapping.clone()) };
        }
    }
}

/// Where each part of an object goes, as offsets: the linker's table, code, and from a page boundary data.
struct Layout {
    sections: FxHashMap<SectionIndex, u64>,
    table: Range<u64>,
    data: u64,
    bytes: u64,
    data_protection: Protection,
}

impl Layout {
    fn of(elf: &Elf) -> Result<Self, LoadError> {
        let table = 0..Linker::table_bytes(elf.symbols().count());
        let (page, sections) = (pages::size(), FxHashMap::default());
        let mut layout = Self { sections, data: 0, bytes: table.end, table, data_protection: Protection::Read };
        for placed_now in [SHF_ALLOC | SHF_EXECINSTR, SHF_ALLOC] {
            layout.data = layout.bytes;
            for section in elf.sections() {
                let flags = section.elf_section_header().sh_flags.get(object::LittleEndian) as u32;
                if flags & (SHF_ALLOC | SHF_EXECINSTR) != placed_now {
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
    fn fill(&self, elf: &Elf, image: &mut [u8], base: u64) -> Result<(), LoadError> {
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

    fn address(&self, symbol: &ElfSymbol64<object::LittleEndian>, base: u64) -> Result<u64, LoadError> {
        if let SymbolSection::Section(index) = symbol.section() {
            let offset = self.sections.get(&index).and_then(|start| start.checked_add(symbol.address()));
            let offset = offset.filter(|&offset| offset <= self.bytes);
            return Ok(base + offset.ok_or_else(|| LoadError::malformed("a symbol lies outside what is loaded"))?);
        }
        match symbol.name().map_err(LoadError::malformed)? {
            "memcpy" => Ok(for_compiled_code!(memcpy, (to: Any, from: *const c_void, bytes: usize) -> Any)),
            "memmove" => Ok(for_compiled_code!(memmove, (to: Any, from: *const c_void, bytes: usize) -> Any)),
            "memset" => Ok(for_compiled_code!(memset, (to: Any, value: c_int, bytes: usize) -> Any)),
            name => Err(LoadError::Undefined(name.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const SOURCE: &str = r#"
        void *memcpy(void *, const void *, unsigned long);
        const char *const words[] = {"zero", "one", "two"};
        int calls;
        int spell(char *to, int which, unsigned long bytes) { memcpy(to, words[which], bytes); return ++calls; }
    "#;

    fn compile(source: &str, flags: &[&str]) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("a.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(dir.path()).args(["-O1", "-fPIC", "-U_FORTIFY_SOURCE", "-c", "a.c"]).args(flags);
        assert!(cc.status().unwrap().success());
        std::fs::read(dir.path().join("a.o")).unwrap()
    }

    #[test]
    fn loaded_code_reaches_its_data_and_the_c_library() {
        for flags in [&[][..], &["-fno-plt"], &["-fvisibility=hidden", "-g"]] {
            let object = LoadedObject::load(&compile(SOURCE, flags)).unwrap();
            let entry = object.symbol("spell").unwrap();
            assert!(object.code().contains(&(entry as usize)));
            assert!(!object.code().contains(&(object.symbol("words").unwrap() as usize)));
            // SAFETY: this is the function's signature in `SOURCE`.
            let spell: extern "C" fn(*mut u8, i32, usize) -> i32 = unsafe { std::mem::transmute(entry) };
            let mut word = [0; 3];
            assert_eq!((spell(word.as_mut_ptr(), 1, 3), spell(word.as_mut_ptr(), 2, 3), &word), (1, 2, b"two"));
        }
    }

    #[test]
    fn any_other_import_is_named() {
        let error = LoadedObject::load(&compile("int puts(const char *); void f(void) { puts(0); }", &["-w"]));
        assert!(matches!(error, Err(LoadError::Undefined(name)) if name == "puts"));
    }

    #[test]
    fn a_damaged_object_is_loaded_or_refused_without_a_panic() {
        let object = compile(SOURCE, &[]);
        let refused = (0..object.len()).filter(|&at| {
            let mut damaged = object.clone();
            damaged[at] ^= 0xff;
            LoadedObject::load(&damaged).is_err()
        });
        assert!(refused.count() > 100);
    }
}
