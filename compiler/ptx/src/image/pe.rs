//! Windows programs and DLLs, which keep fatbins in the same sections as ELF files do. The names of the fields are
//! those of Microsoft's PE format.

use super::error::ImageError;
use super::reader::FieldReader;

pub(super) const MAGIC: &[u8] = b"MZ";
const SIGNATURE: &[u8] = b"PE\0\0";

/// Where the DOS header holds the offset of the signature.
const SIGNATURE_POINTER: u64 = 0x3c;

// Offsets from the signature.
const NUMBER_OF_SECTIONS: u64 = 6;
const SIZE_OF_OPTIONAL_HEADER: u64 = 20;
const OPTIONAL_HEADER: u64 = 24;

// A section's header, which starts with its name.
const SECTION_HEADER_BYTES: u64 = 40;
const NAME_BYTES: u64 = 8;
const SIZE_OF_RAW_DATA: u64 = 16;
const POINTER_TO_RAW_DATA: u64 = 20;

/// The contents of the sections called `name`. A linked file keeps only the first eight bytes of a name.
pub(super) fn sections<'a>(file: &'a [u8], name: &[u8]) -> Result<Vec<&'a [u8]>, ImageError> {
    let file = FieldReader(file);
    let signature = file.u32(SIGNATURE_POINTER)?;
    if file.slice(signature, SIGNATURE.len() as u64)? != SIGNATURE {
        return Err(ImageError::Damaged("it is not a well-formed Windows program"));
    }
    let count = file.u16(signature + NUMBER_OF_SECTIONS)?;
    let table = signature + OPTIONAL_HEADER + file.u16(signature + SIZE_OF_OPTIONAL_HEADER)?;
    let mut found = Vec::new();
    for header in (0..count).map(|index| table + index * SECTION_HEADER_BYTES) {
        if name.starts_with(file.slice(header, NAME_BYTES)?) {
            found.push(file.slice(file.u32(header + POINTER_TO_RAW_DATA)?, file.u32(header + SIZE_OF_RAW_DATA)?)?);
        }
    }
    Ok(found)
}
