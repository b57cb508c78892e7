//! What cubins and host files share: they are 64-bit little-endian ELF files.

use object::LittleEndian as Le;
use object::elf::{EM_CUDA, FileHeader64, SHT_LOOS, SHT_NOBITS};
use object::read::elf::{FileHeader, SectionHeader, SectionTable};

use super::error::ImageError;
use super::length::{Length, end_of};

pub(super) const MAGIC: &[u8] = b"\x7fELF";
const HEADER_BYTES: usize = size_of::<FileHeader64<Le>>();

const DAMAGED: ImageError = ImageError::Damaged("it is not a well-formed 64-bit ELF file");

pub(super) struct Elf<'a> {
    data: &'a [u8],
    pub header: &'a FileHeader64<Le>,
    pub section_table: SectionTable<'a, FileHeader64<Le>>,
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, ImageError> {
        let header = FileHeader64::<Le>::parse(data).or(Err(DAMAGED))?;
        Ok(Self { data, header, section_table: header.sections(Le, data).or(Err(DAMAGED))? })
    }

    pub fn is_cubin(&self) -> bool {
        self.header.e_machine(Le) == EM_CUDA
    }

    /// The contents of the first section that has exactly this name.
    pub fn section(&self, name: &[u8]) -> Option<&'a [u8]> {
        let (_, section) = self.section_table.section_by_name(Le, name)?;
        section.data(Le, self.data).ok()
    }

    /// The contents of the sections whose names start with `prefix`.
    pub fn sections(&self, prefix: &[u8]) -> Result<Vec<&'a [u8]>, ImageError> {
        let mut contents = Vec::new();
        let mut total_bytes = 0;
        for section in self.section_table.iter() {
            if self.section_table.section_name(Le, section).is_ok_and(|name| name.starts_with(prefix)) {
                let content = section.data(Le, self.data).or(Err(DAMAGED))?;
                // Sections that overlap would let a small file be read any number of times.
                total_bytes += content.len();
                if total_bytes > self.data.len() {
                    return Err(DAMAGED);
                }
                contents.push(content);
            }
        }
        Ok(contents)
    }
}

/// The file ends with the last of its section headers, program headers and sections.
pub(super) fn measure(prefix: &[u8]) -> Result<Length, ImageError> {
    if prefix.len() < HEADER_BYTES {
        return Ok(Length::AtLeast(HEADER_BYTES));
    }
    let header = FileHeader64::<Le>::parse(prefix).or(Err(DAMAGED))?;
    let table_end = |offset, count: u64, entry_bytes: u16| end_of(offset, count.saturating_mul(entry_bytes.into()));
    let section_headers_end = |count| table_end(header.e_shoff(Le), count, header.e_shentsize(Le));

    // With very many sections, their number is in the first section's header, so at least that one is needed.
    let mut end = section_headers_end(header.e_shnum(Le).max(1).into())?;
    end = end.max(table_end(header.e_phoff(Le), header.e_phnum(Le).into(), header.e_phentsize(Le))?);
    if prefix.len() < end {
        return Ok(Length::AtLeast(end));
    }
    let section_count = header.shnum(Le, prefix).or(Err(DAMAGED))?;
    end = end.max(section_headers_end(section_count as u64)?);
    if prefix.len() < end {
        return Ok(Length::AtLeast(end));
    }

    for section in header.section_headers(Le, prefix).or(Err(DAMAGED))? {
        // NVIDIA's own section types include some that take no space in the file, such as shared memory.
        if section.sh_type(Le) != SHT_NOBITS && section.sh_type(Le) < SHT_LOOS {
            end = end.max(end_of(section.sh_offset(Le), section.sh_size(Le))?);
        }
    }
    Ok(Length::Exactly(end.max(HEADER_BYTES)))
}
