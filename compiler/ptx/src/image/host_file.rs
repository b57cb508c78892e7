//! Host programs, libraries, objects and archives, which keep fatbins in sections of their own.

use object::read::archive::ArchiveFile;

use super::elf::{self, Elf};
use super::error::ImageError;
use super::reader::FieldReader;
use super::{fatbin, pe};

const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";
/// Fatbins that are each a whole program.
const FATBIN_SECTION: &[u8] = b".nv_fatbin";
/// Fatbins built with `-rdc=true`, which together are one program.
const RELOCATABLE_SECTION: &[u8] = b"__nv_relfatbin";

pub(super) enum HostFile<'a> {
    /// One ELF file, or those in an archive.
    Elf(Vec<Elf<'a>>),
    Pe(&'a [u8]),
}

impl<'a> HostFile<'a> {
    /// `None` if `file` is not a host file.
    pub fn parse(file: &'a [u8]) -> Result<Option<Self>, ImageError> {
        if file.starts_with(ARCHIVE_MAGIC) {
            Ok(Some(HostFile::Elf(archive_members(file)?)))
        } else if file.starts_with(elf::MAGIC) {
            let elf = Elf::parse(file)?;
            Ok(if elf.is_cubin() { None } else { Some(HostFile::Elf(vec![elf])) })
        } else if file.starts_with(pe::MAGIC) {
            Ok(Some(HostFile::Pe(file)))
        } else {
            Ok(None)
        }
    }

    /// The fatbins of each device program in the file.
    pub fn programs(&self) -> Result<Vec<Vec<&'a [u8]>>, ImageError> {
        let mut whole = self.fatbins(FATBIN_SECTION)?;
        let relocatable = self.fatbins(RELOCATABLE_SECTION)?;
        // A device link leaves machine code that only repeats the relocatable objects, or is empty if there are none.
        whole.retain(|fatbin| !fatbin::is_link_result(fatbin, !relocatable.is_empty()));
        let mut programs: Vec<_> = whole.into_iter().map(|fatbin| vec![fatbin]).collect();
        if !relocatable.is_empty() {
            programs.push(relocatable);
        }
        Ok(programs)
    }

    fn sections(&self, name: &[u8]) -> Result<Vec<&'a [u8]>, ImageError> {
        match self {
            HostFile::Pe(file) => pe::sections(file, name),
            HostFile::Elf(objects) => {
                let mut sections = Vec::new();
                for object in objects {
                    sections.extend(object.sections(name)?);
                }
                Ok(sections)
            }
        }
    }

    /// The fatbins that lie back to back, perhaps with padding, in the sections with this name.
    fn fatbins(&self, section_name: &[u8]) -> Result<Vec<&'a [u8]>, ImageError> {
        let mut fatbins = Vec::new();
        for mut rest in self.sections(section_name)? {
            while let Some(start) = memchr::memmem::find(rest, fatbin::MAGIC) {
                let length = fatbin::length(&rest[start..])?;
                fatbins.push(FieldReader(rest).slice(start as u64, length as u64)?);
                rest = &rest[start + length..];
            }
        }
        Ok(fatbins)
    }
}

/// Those members of an archive that are ELF files.
fn archive_members(file: &[u8]) -> Result<Vec<Elf<'_>>, ImageError> {
    let damaged = |_| ImageError::Damaged("it is not a well-formed archive");
    let mut objects = Vec::new();
    for member in ArchiveFile::parse(file).map_err(damaged)?.members() {
        let data = member.and_then(|member| member.data(file)).map_err(damaged)?;
        if let Ok(object) = Elf::parse(data) {
            objects.push(object);
        }
    }
    Ok(objects)
}
