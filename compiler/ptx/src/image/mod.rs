//! The containers in which programs hand code to the driver: fatbins, cubins and plain PTX.
//!
//! The loading functions get a pointer and no length, so [`measure`] tells the C layer how much it may read, and
//! [`Wrapper`] which pointers to follow. Everything else works on slices, and checks each offset and size against
//! what encloses it.

mod elf;
mod fatbin;
mod pe;

#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;

use crate::limits;

const WRAPPER_MAGIC: &[u8] = b"\xb1\x43\x62\x46";
const OBSOLETE_MAGIC: &[u8] = b"\x01\x5a\xe5\x1e";

/// One PTX module out of an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub text: String,
    /// Whether multiplications may be fused into additions: false if the image was built with `-fmad=false`.
    pub fuse: bool,
}

impl Source {
    /// Text up to the first NUL. Bytes that are not UTF-8 are legal in comments, and are replaced.
    fn new(mut bytes: Vec<u8>, fuse: bool) -> Self {
        bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
        let text = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        Self { text, fuse }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("the image is damaged: {0}")]
    Damaged(&'static str),
    #[error("{what} has {bytes} bytes, and the limit is {} GiB", limit >> 30)]
    TooLarge { what: &'static str, bytes: u64, limit: u64 },
    #[error("there is no memory for the {0} bytes that the image decompresses to")]
    OutOfMemory(u64),
    #[error("the image is {0}, which is not supported")]
    Unsupported(&'static str),
    #[error(
        "the program's device code has no PTX, only {}. Add `-gencode arch=compute_80,code=compute_80` to nvcc's \
         options (in CMake, `80-virtual` to CMAKE_CUDA_ARCHITECTURES), then rebuild from clean",
        describe(.architectures)
    )]
    NoPtx {
        /// Those of the machine code that is there, in order and without repeats.
        architectures: Vec<u32>,
    },
}

fn describe(architectures: &[u32]) -> String {
    let names: Vec<String> = architectures.iter().map(|architecture| format!("sm_{architecture}")).collect();
    if names.is_empty() { "code in other forms".to_owned() } else { format!("machine code for {}", names.join(", ")) }
}

/// What the first bytes of an image say about its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// The image has at least this many bytes. Call [`measure`] again with that many.
    AtLeast(usize),
    Exactly(usize),
    /// Text, which ends at a NUL.
    UntilNul,
    /// A [`Wrapper`], of [`Wrapper::SIZE`] bytes.
    Wrapper,
}

/// Finds an image's length without reading past its end. Start with an empty `prefix`.
pub fn measure(prefix: &[u8]) -> Result<Length, ImageError> {
    let magics = [WRAPPER_MAGIC, OBSOLETE_MAGIC, fatbin::MAGIC, elf::MAGIC];
    match prefix.get(..4) {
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
    /// of fatbins, one for each object file; give those to [`extract_objects`].
    Linked { objects: u64 },
}

impl Wrapper {
    pub const SIZE: usize = 24;

    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        let bytes = Bytes(bytes);
        match (bytes.u32(4)?, bytes.u64(8)?, bytes.u64(16)?) {
            (1 | 2, 0, 0) | (1, 0, _) => Err(ImageError::Damaged("its wrapper points to no fatbin")),
            (1, fatbin, _) | (2, fatbin, 0) => Ok(Self::Single(fatbin)),
            (2, _, objects) => Ok(Self::Linked { objects }),
            _ => Err(ImageError::Unsupported("a fatbin wrapper of an unknown version")),
        }
    }
}

/// The PTX in a fatbin, a cubin or text that best suits a device of `architecture` (86 for compute capability 8.6).
/// There are several modules, to be linked, when a cubin was itself linked from several.
pub fn extract(image: &[u8], architecture: u32) -> Result<Vec<Source>, ImageError> {
    match measure(&image[..image.len().min(4)])? {
        Length::Wrapper => Err(ImageError::Damaged("a wrapper stands where a fatbin should")),
        _ if image.starts_with(fatbin::MAGIC) => fatbin::extract(image, architecture),
        _ if image.starts_with(elf::MAGIC) => elf::extract(image),
        _ => {
            at_most("the PTX", image.len() as u64, limits::CONTENT_BYTES)?;
            Ok(vec![Source::new(image.to_vec(), true)])
        }
    }
}

/// The PTX of the images that make up one linked program. NVIDIA's device runtime (`libcudadevrt`) is left out: it
/// works only with the insides of NVIDIA's driver, and the functions that programs call in it are ours to provide.
pub fn extract_objects(images: &[&[u8]], architecture: u32) -> Result<Vec<Source>, ImageError> {
    let own = images.iter().filter(|image| !fatbin::is_device_runtime(image));
    Ok(own.map(|image| extract(image, architecture)).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// The images in a file, grouped into programs for [`extract_objects`]. The file may be a host program, library,
/// object or archive, or itself an image. The relocatable objects of a file form one group.
pub fn in_file(file: &[u8]) -> Result<Vec<Vec<&[u8]>>, ImageError> {
    elf::embedded(file).map(|groups| groups.unwrap_or_else(|| vec![vec![file]]))
}

/// Little-endian fields, read with their bounds checked.
#[derive(Clone, Copy)]
struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn slice(self, offset: u64, length: u64) -> Result<&'a [u8], ImageError> {
        let slice = || self.0.get(offset.try_into().ok()?..offset.checked_add(length)?.try_into().ok()?);
        slice().ok_or(ImageError::Damaged("an offset or size points past its end"))
    }

    fn field(self, offset: u64, length: u64) -> Result<u64, ImageError> {
        Ok(self.slice(offset, length)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn u16(self, offset: u64) -> Result<u64, ImageError> {
        self.field(offset, 2)
    }

    fn u32(self, offset: u64) -> Result<u64, ImageError> {
        self.field(offset, 4)
    }

    fn u64(self, offset: u64) -> Result<u64, ImageError> {
        self.field(offset, 8)
    }
}

/// `offset + length` as a length that an image can have.
fn end_of(offset: u64, length: u64) -> Result<usize, ImageError> {
    at_most("the image says that it", offset.saturating_add(length), limits::IMAGE_BYTES)
}

fn at_most(what: &'static str, bytes: u64, limit: u64) -> Result<usize, ImageError> {
    usize::try_from(bytes).ok().filter(|_| bytes <= limit).ok_or(ImageError::TooLarge { what, bytes, limit })
}
