//! Loads the compiler's ELF objects, without the system's loader: that would want a linked file on disk, and would
//! show every kernel to the host.
//!
//! An object becomes one mapping, code first and data after. No page is ever writable and executable at once. An object
//! may call `memcpy`, `memmove` and `memset`, which LLVM introduces by itself, and nothing else.

mod error;
mod layout;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;
mod relocate;

use std::ops::Range;

use object::elf::SectionHeader64;
use object::{LittleEndian, Object, ObjectKind, ObjectSymbol, SectionIndex};
use rustc_hash::FxHashMap;
use understudy_options::message::{Escaped, say_once};

use crate::sys::pages::{self, Protection};
use crate::sys::{debugger, profiler};
pub use error::LoadError;
use layout::{Elf, ImageLayout};
use processor::ARCHITECTURE;

/// An object, ready to run for as long as this lives.
#[derive(Debug)]
pub struct LoadedObject {
    mapping: Range<u64>,
    code_end: u64,
    symbols: FxHashMap<Box<str>, u64>,
    /// Whether gdb or perf has been told of it. Its addresses are then never used again.
    is_named: bool,
}

impl LoadedObject {
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        let elf = Elf::parse(bytes).map_err(LoadError::malformed)?;
        if elf.kind() != ObjectKind::Relocatable || elf.architecture() != ARCHITECTURE {
            return Err(LoadError::malformed("it is not a relocatable object for this processor"));
        }
        let layout = ImageLayout::of(&elf)?;
        let base = pages::map(layout.bytes, pages::size(), Protection::ReadWrite)?;
        let mut object = Self {
            mapping: base..base + layout.bytes,
            code_end: base + layout.data,
            symbols: FxHashMap::default(),
            is_named: false,
        };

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
        type Header = SectionHeader64<LittleEndian>;
        let elf = Elf::parse(bytes).map_err(LoadError::malformed)?;
        // gdb wants a copy whose section headers have the addresses.
        let mut placed = bytes.to_vec();
        let headers = elf.elf_header().e_shoff.get(LittleEndian) as usize;
        for (SectionIndex(index), offset) in ImageLayout::of(&elf)?.sections {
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
