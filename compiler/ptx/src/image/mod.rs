//! The containers in which programs hand code to the driver: fatbins, cubins and plain PTX.
//!
//! The loading functions get a pointer and no length, so [`measure`] tells the C layer how much it may read, and
//! [`Wrapper`] which pointers to follow. Everything else works on slices, and checks each offset and size against
//! what encloses it.

mod cubin;
mod elf;
mod error;
mod fatbin;
mod host_file;
mod length;
mod pe;
mod reader;
mod registers;
mod source;

#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;

pub use error::ImageError;
pub use length::Length;
pub use registers::RegisterCounts;
pub use source::Source;

use crate::limits;
use length::within_limit;
use reader::FieldReader;

/// Every container starts with a magic number of this size.
const MAGIC_BYTES: usize = 4;
const WRAPPER_MAGIC: &[u8] = b"\xb1\x43\x62\x46";
const OBSOLETE_MAGIC: &[u8] = b"\x01\x5a\xe5\x1e";

/// Finds an image's length without reading past its end. Start with an empty `prefix`.
pub fn measure(prefix: &[u8]) -> Result<Length, ImageError> {
    let magics = [WRAPPER_MAGIC, OBSOLETE_MAGIC, fatbin::MAGIC, elf::MAGIC];
    match prefix.get(..MAGIC_BYTES) {
        // No magic holds a NUL, so text that has matched so far has another byte.
        None if magics.iter().any(|magic| magic.starts_with(prefix)) => Ok(Length::AtLeast(prefix.len() + 1)),
        Some(WRAPPER_MAGIC) => Ok(Length::Wrapper),
        Some(OBSOLETE_MAGIC) => Err(ImageError::Unsupported("a fatbin in the format of CUDA 3")),
        Some(fatbin::MAGIC) => fatbin::measure(prefix),
        Some(elf::MAGIC) => elf::measure(prefix),
        _ => Ok(Length::UntilNul),
    }
}

pub fn is_fatbin(image: &[u8]) -> bool {
    image.starts_with(fatbin::MAGIC)
}

/// What the CUDA runtime passes in place of a fatbin. It holds addresses in the caller's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapper {
    /// The address of one source file's fatbin.
    Single(u64),
    /// The result of a device link (`-rdc=true`). `objects` is the address of a null-terminated array of addresses
    /// of fatbins, one for each object file; give those to [`extract_objects`]. `fatbin` has only the machine code that
    /// was linked from them, or is null.
    Linked { fatbin: u64, objects: u64 },
}

impl Wrapper {
    pub const SIZE: usize = 24;

    /// Reads `{ u32 magic; u32 version; void *fatbin; void *objects; }`. Only version 2 has objects.
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        let fields = FieldReader(bytes);
        let version = fields.u32(4)?;
        let fatbin = fields.u64(8)?;
        let objects = fields.u64(16)?;
        match version {
            2 if objects != 0 => Ok(Self::Linked { fatbin, objects }),
            1 | 2 if fatbin != 0 => Ok(Self::Single(fatbin)),
            1 | 2 => Err(ImageError::Damaged("its wrapper points to no fatbin")),
            _ => Err(ImageError::Unsupported("a fatbin wrapper of an unknown version")),
        }
    }
}

/// The PTX in a fatbin, a cubin or text that best suits a device of `architecture` (86 for compute capability 8.6).
/// There are several modules, to be linked, when a cubin was itself linked from several.
pub fn extract(image: &[u8], architecture: u32) -> Result<Vec<Source>, ImageError> {
    match measure(&image[..image.len().min(MAGIC_BYTES)])? {
        Length::Wrapper => Err(ImageError::Damaged("a wrapper stands where a fatbin should")),
        _ if image.starts_with(fatbin::MAGIC) => fatbin::extract(image, architecture),
        _ if image.starts_with(elf::MAGIC) => cubin::extract(image),
        _ => {
            within_limit("the PTX", image.len() as u64, limits::CONTENT_BYTES)?;
            Ok(vec![Source::new(image.to_vec(), true)])
        }
    }
}

/// The PTX of the images that make up one linked program. NVIDIA's device runtime (`libcudadevrt`) is left out: it
/// works only with the insides of NVIDIA's driver, and the functions that programs call in it are ours to provide.
pub fn extract_objects(images: &[&[u8]], architecture: u32) -> Result<Vec<Source>, ImageError> {
    let mut sources = Vec::new();
    for image in images.iter().filter(|image| !fatbin::is_device_runtime(image)) {
        sources.extend(extract(image, architecture)?);
    }
    Ok(sources)
}

/// The images in a file, grouped into programs for [`extract_objects`]. The file may be a host program, library,
/// object or archive, or itself an image. The relocatable objects of a file form one group.
pub fn in_file(file: &[u8]) -> Result<Vec<Vec<&[u8]>>, ImageError> {
    match host_file::HostFile::parse(file)? {
        Some(host_file) => host_file.programs(),
        None => Ok(vec![vec![file]]),
    }
}
