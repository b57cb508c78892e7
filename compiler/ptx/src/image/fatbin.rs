//! The fatbin: a header, then entries of PTX or machine code, each perhaps compressed with LZ4 or zstd.
//!
//! Only the chosen entry is decompressed. `nvcc --concat` merges entries into a group that is compressed as a whole.

use std::borrow::Cow;

use super::{Bytes, ImageError, Length, Source, at_most, elf, end_of};
use crate::limits;

pub(super) const MAGIC: &[u8] = b"\x50\xed\x55\xba";
const HEADER_SIZE: usize = 16;
const ENTRY_HEADER_SIZE: u64 = 64;

const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;
const KIND_GROUP: u64 = 256;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// The `a` of `sm_90a` or the `f` of `sm_100f`.
const FLAG_SUFFIX: u64 = 0x10_0000 | 0x20_0000;

/// The most that one byte can stand for in each format.
const LZ4_RATIO: usize = 255;
const ZSTD_RATIO: usize = 32 << 10;

/// A function that only NVIDIA's device runtime defines, in every release since CUDA 5.
const DEVICE_RUNTIME_MARK: &[u8] = b"cudaDeviceGetAttribute";

pub(super) fn measure(prefix: &[u8]) -> Result<Length, ImageError> {
    if prefix.len() < HEADER_SIZE {
        return Ok(Length::AtLeast(HEADER_SIZE));
    }
    length(prefix).map(Length::Exactly)
}

pub(super) fn length(fatbin: &[u8]) -> Result<usize, ImageError> {
    let header = Bytes(fatbin);
    if header.u16(4)? != 1 || header.u16(6)? < HEADER_SIZE as u64 {
        return Err(ImageError::Damaged("its fatbin header has an unknown version or size"));
    }
    end_of(header.u16(6)?, header.u64(8)?)
}

pub(super) fn extract(fatbin: &[u8], architecture: u32) -> Result<Vec<Source>, ImageError> {
    let mut entries = entries(fatbin)?;
    // The newest that the device could run, else the oldest that it could not; one without a suffix on a tie.
    entries.sort_by_key(|entry| {
        (entry.architecture > architecture, entry.architecture.abs_diff(architecture), entry.has_suffix)
    });
    if let Some(entry) = entries.iter().find(|entry| entry.kind == KIND_PTX) {
        return Ok(vec![Source::new(entry.content()?.into_owned(), entry.fuses())]);
    }
    entries.retain(|entry| entry.kind == KIND_CUBIN);
    // They are built with the same options, so if one has no PTX then none has, and unpacking them all takes long.
    if let Some(entry) = entries.first() {
        match elf::extract(&entry.content()?) {
            Err(ImageError::NoPtx { .. }) => {}
            found => return found,
        }
    }
    let mut architectures: Vec<u32> = entries.iter().map(|entry| entry.architecture).collect();
    architectures.sort_unstable();
    architectures.dedup();
    Err(ImageError::NoPtx { architectures })
}

/// Whether this is what nvcc's device link adds to a program: only machine code, with nothing of its own in it.
pub(super) fn is_link_result(fatbin: &[u8], has_objects: bool) -> bool {
    // Each member of a group costs as much to unpack as the whole group.
    let mut room = limits::CONTENT_BYTES;
    let linked = |entry: &Entry<'_>| {
        room = room.saturating_sub(entry.payload.size().unwrap_or(room));
        room > 0 && entry.content().is_ok_and(|cubin| elf::is_link_result(&cubin, has_objects))
    };
    entries(fatbin)
        .is_ok_and(|entries| entries.iter().all(|entry| entry.kind == KIND_CUBIN) && entries.iter().all(linked))
}

/// Whether this is `libcudadevrt`'s fatbin. Its machine code tells, since not every release has PTX.
pub(super) fn is_device_runtime(image: &[u8]) -> bool {
    let entries = if image.starts_with(MAGIC) { entries(image).unwrap_or_default() } else { Vec::new() };
    let cubins = entries.iter().filter(|entry| entry.kind == KIND_CUBIN);
    let cubin = cubins.min_by_key(|entry| entry.architecture).and_then(|entry| entry.content().ok());
    cubin.is_some_and(|cubin| elf::defines_function_ending(&cubin, DEVICE_RUNTIME_MARK))
}

struct Entry<'a> {
    kind: u64,
    architecture: u32,
    has_suffix: bool,
    /// Options for NVIDIA's assembler.
    options: &'a [u8],
    payload: Payload<'a>,
    /// For a member of a group, its offset and length in the group's decompressed payload.
    member: Option<(u64, u64)>,
}

impl<'a> Entry<'a> {
    fn new(header: Bytes<'a>, payload: Payload<'a>, member: Option<(u64, u64)>) -> Result<Self, ImageError> {
        let kind = header.u16(0)?;
        let options = match options_span(header) {
            Ok(Some((offset, length))) if kind == KIND_PTX => header.slice(offset, length)?,
            _ => &[],
        };
        let has_suffix = header.u64(40)? & FLAG_SUFFIX != 0;
        Ok(Self { kind, architecture: header.u32(28)? as u32, has_suffix, options, payload, member })
    }

    fn content(&self) -> Result<Cow<'a, [u8]>, ImageError> {
        let whole = self.payload.decompress()?;
        match self.member {
            Some((offset, length)) => Ok(Bytes(&whole).slice(offset, length)?.to_vec().into()),
            None => Ok(whole),
        }
    }

    fn fuses(&self) -> bool {
        let options = String::from_utf8_lossy(self.options);
        let words: Vec<&str> = options.split([' ', '=']).filter(|word| !word.is_empty()).collect();
        !words.windows(2).any(|pair| pair[0].trim_start_matches('-') == "fmad" && pair[1] == "false")
    }
}

fn options_span(header: Bytes<'_>) -> Result<Option<(u64, u64)>, ImageError> {
    let descriptor = header.u32(20)?;
    Ok(if descriptor == 0 { None } else { Some((header.u32(descriptor)?, header.u32(descriptor + 4)?)) })
}

fn entries(fatbin: &[u8]) -> Result<Vec<Entry<'_>>, ImageError> {
    let all = Bytes(fatbin);
    length(fatbin)?;
    let mut rest = all.slice(all.u16(6)?, all.u64(8)?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let entry = Bytes(rest);
        let header_size = entry.u32(4)?;
        if header_size < ENTRY_HEADER_SIZE {
            return Err(ImageError::Damaged("an entry's header is too short"));
        }
        let header = Bytes(entry.slice(0, header_size)?);
        let payload = Payload { header, stored: entry.slice(header_size, entry.u64(8)?)? };
        if header.u16(0)? == KIND_GROUP {
            members(payload, &mut entries)?;
        } else {
            entries.push(Entry::new(header, payload, None)?);
        }
        rest = &rest[header.0.len() + payload.stored.len()..];
    }
    Ok(entries)
}

/// A group's header holds its members' headers. These do not give their own size: it follows from their parts.
fn members<'a>(group: Payload<'a>, entries: &mut Vec<Entry<'a>>) -> Result<(), ImageError> {
    let directory = group.header.slice(ENTRY_HEADER_SIZE, group.header.u32(68)?)?;
    let mut rest = directory.get(8..).unwrap_or_default();
    for _ in 0..group.header.u32(64)? {
        let header = Bytes(rest);
        entries.push(Entry::new(header, group, Some((header.u32(4)?, header.u64(8)?)))?);
        let name = Some((header.u32(32)?, header.u32(36)?)).filter(|&(offset, _)| offset != 0);
        let ends = [name, options_span(header)?].into_iter().flatten().map(|(offset, length)| offset + length + 1);
        let size = ends.fold(ENTRY_HEADER_SIZE, u64::max).next_multiple_of(8);
        rest = &rest[header.slice(0, size)?.len()..];
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Payload<'a> {
    header: Bytes<'a>,
    stored: &'a [u8],
}

impl<'a> Payload<'a> {
    /// The size that it claims to have when it is decompressed.
    fn size(self) -> Result<u64, ImageError> {
        if self.header.u64(40)? & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            Ok(self.stored.len() as u64)
        } else {
            self.header.u64(56)
        }
    }

    fn decompress(self) -> Result<Cow<'a, [u8]>, ImageError> {
        const DAMAGED: ImageError = ImageError::Damaged("an entry does not decompress");
        let flags = self.header.u64(40)?;
        let size = at_most("an entry of the fatbin", self.size()?, limits::CONTENT_BYTES)?;
        if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(self.stored.into());
        }
        let (input, is_lz4) = (Bytes(self.stored).slice(0, self.header.u32(16)?)?, flags & FLAG_LZ4 != 0);
        if size > input.len().saturating_mul(if is_lz4 { LZ4_RATIO } else { ZSTD_RATIO }) {
            return Err(DAMAGED);
        }
        // Zeroed memory is the quickest to get, but asking for too much of it ends the process.
        std::hint::black_box(&mut Vec::<u8>::new()).try_reserve(size).or(Err(ImageError::OutOfMemory(size as u64)))?;
        let mut output = vec![0; size];
        let written = if is_lz4 {
            lz4_flex::block::decompress_into(input, &mut output).ok()
        } else {
            ruzstd::decoding::FrameDecoder::new().decode_all(input, &mut output).ok()
        };
        if written == Some(size) { Ok(output.into()) } else { Err(DAMAGED) }
    }
}
