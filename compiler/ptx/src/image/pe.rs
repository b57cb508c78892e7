//! Windows programs and DLLs, which keep fatbins in the same sections as ELF files do.

use super::{Bytes, ImageError};

pub(super) const MAGIC: &[u8] = b"MZ";
const SECTION_BYTES: u64 = 40;
const NAME_BYTES: usize = 8;

/// The contents of the sections called `name`, of which a linked file keeps only the start.
pub(super) fn sections<'a>(file: &'a [u8], name: &[u8]) -> Result<Vec<&'a [u8]>, ImageError> {
    let file = Bytes(file);
    let header = file.u32(0x3c)?;
    if file.slice(header, 4)? != b"PE\0\0" {
        return Err(ImageError::Damaged("it is not a well-formed Windows program"));
    }
    let (count, table) = (file.u16(header + 6)?, header + 24 + file.u16(header + 20)?);
    let mut found = Vec::new();
    for section in (0..count).map(|index| table + index * SECTION_BYTES) {
        if name.starts_with(file.slice(section, NAME_BYTES as u64)?) {
            found.push(file.slice(file.u32(section + 20)?, file.u32(section + 16)?)?);
        }
    }
    Ok(found)
}
