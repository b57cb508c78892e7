//! ELF files of both kinds: cubins, which keep their PTX as text when built with `-lineinfo` or `-G`, and host files,
//! which keep fatbins in sections of their own. Machine code is never looked at.

use object::LittleEndian as Le;
use object::elf::{EM_CUDA, FileHeader64, SHT_NOBITS, SHT_SYMTAB, STT_FUNC, SectionHeader64};
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};

use super::{Bytes, ImageError, Length, Source, end_of, fatbin, pe};

pub(super) const MAGIC: &[u8] = b"\x7fELF";
const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";
const HEADER_SIZE: usize = 64;
const TOOL_NOTES: &[u8] = b".note.nv.tkinfo";
const NO_FUSING: &[u8] = b"-fmad false";

const DAMAGED: ImageError = ImageError::Damaged("it is not a well-formed 64-bit ELF file");

struct Elf<'a> {
    data: &'a [u8],
    header: &'a FileHeader64<Le>,
    sections: SectionTable<'a, FileHeader64<Le>>,
}

impl<'a> Elf<'a> {
    fn parse(data: &'a [u8]) -> Result<Self, ImageError> {
        let header = FileHeader64::<Le>::parse(data).or(Err(DAMAGED))?;
        Ok(Self { data, header, sections: header.sections(Le, data).or(Err(DAMAGED))? })
    }

    fn is_cubin(&self) -> bool {
        self.header.e_machine(Le) == EM_CUDA
    }

    /// The contents of the sections whose names start with `prefix`.
    fn sections(&self, prefix: &[u8]) -> Result<Vec<&'a [u8]>, ImageError> {
        let named = |section: &&_| self.sections.section_name(Le, section).is_ok_and(|name| name.starts_with(prefix));
        // Sections that overlap would let a small file be read any number of times.
        let mut room = self.data.len();
        let content = |section: &SectionHeader64<Le>| {
            let content = section.data(Le, self.data).or(Err(DAMAGED))?;
            room = room.checked_sub(content.len()).ok_or(DAMAGED)?;
            Ok(content)
        };
        self.sections.iter().filter(named).map(content).collect()
    }
}

/// The fatbins that lie back to back, perhaps with padding, in these sections.
fn fatbins(sections: Vec<&[u8]>) -> Result<Vec<&[u8]>, ImageError> {
    let mut fatbins = Vec::new();
    for mut rest in sections {
        while let Some(start) = memchr::memmem::find(rest, fatbin::MAGIC) {
            let fatbin = Bytes(rest).slice(start as u64, fatbin::length(&rest[start..])? as u64)?;
            rest = &rest[start + fatbin.len()..];
            fatbins.push(fatbin);
        }
    }
    Ok(fatbins)
}

/// The file ends with the last of its two tables and its sections.
pub(super) fn measure(prefix: &[u8]) -> Result<Length, ImageError> {
    if prefix.len() < HEADER_SIZE {
        return Ok(Length::AtLeast(HEADER_SIZE));
    }
    let header = FileHeader64::<Le>::parse(prefix).or(Err(DAMAGED))?;
    let table_end = |offset, count: u16, size: u16| end_of(offset, u64::from(count) * u64::from(size));
    let tables = table_end(header.e_shoff(Le), header.e_shnum(Le).max(1), header.e_shentsize(Le))?.max(table_end(
        header.e_phoff(Le),
        header.e_phnum(Le),
        header.e_phentsize(Le),
    )?);
    if prefix.len() < tables {
        return Ok(Length::AtLeast(tables));
    }
    // With very many sections, their number is in the first section's header.
    let count = header.shnum(Le, prefix).or(Err(DAMAGED))? as u64;
    let tables = tables.max(end_of(header.e_shoff(Le), count.saturating_mul(header.e_shentsize(Le).into()))?);
    if prefix.len() < tables {
        return Ok(Length::AtLeast(tables));
    }
    // NVIDIA's own section types include some that take no room in the file, such as shared memory.
    let sections = header.section_headers(Le, prefix).or(Err(DAMAGED))?.iter();
    let mut stored = sections.filter(|section| section.sh_type(Le) != SHT_NOBITS && section.sh_type(Le) < 0x6000_0000);
    let end = stored.try_fold(tables.max(HEADER_SIZE), |end, section| {
        end_of(section.sh_offset(Le), section.sh_size(Le)).map(|section_end| end.max(section_end))
    });
    end.map(Length::Exactly)
}

pub(super) fn extract(cubin: &[u8]) -> Result<Vec<Source>, ImageError> {
    let elf = Elf::parse(cubin)?;
    if !elf.is_cubin() {
        return Err(ImageError::Unsupported("an ELF file for a host processor"));
    }
    // A note holds the options of each run of the assembler, and does not say which text they belong to.
    let fuse = !elf.sections(TOOL_NOTES)?.iter().any(|notes| memchr::memmem::find(notes, NO_FUSING).is_some());
    let mut sources = Vec::new();
    for section in elf.sections(b".nv_debug_ptx_txt")? {
        // The text has a NUL for every newline.
        let source = |text: &[u8]| Source::new(text.iter().map(|&b| if b == 0 { b'\n' } else { b }).collect(), fuse);
        sources.extend(modules(section).map(source));
    }
    if sources.is_empty() {
        // The architecture moved up a byte of the flags with version 8 of the ABI.
        let shift = if elf.header.e_ident().abi_version >= 8 { 8 } else { 0 };
        return Err(ImageError::NoPtx { architectures: vec![(elf.header.e_flags(Le) >> shift) & 0xff] });
    }
    Ok(sources)
}

/// The modules in a section of PTX text. The linker joins sections that have one name.
fn modules(section: &[u8]) -> impl Iterator<Item = &[u8]> {
    let headers = memchr::memmem::find_iter(section, b".version").filter(|&at| at == 0 || section[at - 1] == 0);
    let mut start = 0;
    headers.skip(1).chain([section.len()]).map(move |end| &section[std::mem::replace(&mut start, end)..end])
}

pub(super) fn defines_function_ending(cubin: &[u8], suffix: &[u8]) -> bool {
    let Ok(elf) = Elf::parse(cubin) else { return false };
    let Ok(symbols) = elf.sections.symbols(Le, cubin, SHT_SYMTAB) else { return false };
    // Every object that includes the runtime's header has weak stand-ins with the same names.
    let mut defined = symbols.iter().filter(|s| s.st_type() == STT_FUNC && !s.is_undefined(Le) && !s.is_weak());
    defined.any(|symbol| symbols.symbol_name(Le, symbol).is_ok_and(|name| name.ends_with(suffix)))
}

/// The groups of fatbins in a host file, or `None` if `file` is not one.
pub(super) fn embedded(file: &[u8]) -> Result<Option<Vec<Vec<&[u8]>>>, ImageError> {
    let mut objects = Vec::new();
    if file.starts_with(ARCHIVE_MAGIC) {
        let damaged = |_| ImageError::Damaged("it is not a well-formed archive");
        for member in ArchiveFile::parse(file).map_err(damaged)?.members() {
            objects.extend(Elf::parse(member.and_then(|member| member.data(file)).map_err(damaged)?));
        }
    } else if file.starts_with(MAGIC) && !Elf::parse(file)?.is_cubin() {
        objects.push(Elf::parse(file)?);
    } else if !file.starts_with(pe::MAGIC) {
        return Ok(None);
    }
    let named = |name| match file.starts_with(pe::MAGIC) {
        true => fatbins(pe::sections(file, name)?),
        false => fatbins(objects.iter().map(|object| object.sections(name)).collect::<Result<Vec<_>, _>>()?.concat()),
    };
    let mut groups: Vec<_> = named(b".nv_fatbin")?.into_iter().map(|fatbin| vec![fatbin]).collect();
    let relocatable = named(b"__nv_relfatbin")?;
    // A device link leaves machine code that only repeats the relocatable objects, or is empty if there are none.
    groups.retain(|group| !fatbin::is_link_result(group[0], !relocatable.is_empty()));
    groups.extend(Some(relocatable).filter(|group| !group.is_empty()));
    Ok(Some(groups))
}

/// Whether a cubin came out of a device link: it has no code at all, or its file has relocatable objects and no
/// note names another tool.
pub(super) fn is_link_result(cubin: &[u8], has_objects: bool) -> bool {
    let Ok(elf) = Elf::parse(cubin) else { return false };
    let holds = |prefix| elf.sections(prefix).is_ok_and(|sections| !sections.is_empty());
    let notes = elf.sections(TOOL_NOTES).unwrap_or_default();
    let by_linker = |note: &&[u8]| memchr::memmem::find(note, b"nvlink").is_some();
    !(holds(b".text") || holds(b".nv.global")) || (has_objects && notes.iter().all(by_linker))
}
