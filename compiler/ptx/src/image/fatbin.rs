//! The fatbin: a header, then entries of PTX or machine code, each perhaps compressed with LZ4 or zstd.
//!
//! Only the chosen entry is decompressed. `nvcc --concat` merges entries into a group that is compressed as a whole.

use std::borrow::Cow;

use super::cubin;
use super::error::ImageError;
use super::length::{Length, end_of, within_limit};
use super::reader::FieldReader;
use super::source::Source;
use crate::limits;

pub(super) const MAGIC: &[u8] = b"\x50\xed\x55\xba";

/// Offsets in the fatbin's header, with the size of each field.
mod file_field {
    /// `u16`
    pub const VERSION: u64 = 4;
    /// `u16`
    pub const HEADER_BYTES: u64 = 6;
    /// `u64`: the size of all the entries.
    pub const CONTENT_BYTES: u64 = 8;
    /// Where these fields end.
    pub const END: usize = 16;
}

/// Offsets in an entry's header, with the size of each field. An offset in a field counts from the header's start.
mod entry_field {
    /// `u16`
    pub const KIND: u64 = 0;
    /// `u32`
    pub const HEADER_BYTES: u64 = 4;
    /// `u32`: what a member of a group has there instead, its offset in the group's decompressed payload.
    pub const MEMBER_OFFSET: u64 = 4;
    /// `u64`: with padding.
    pub const PAYLOAD_BYTES: u64 = 8;
    /// `u32`: without padding.
    pub const COMPRESSED_BYTES: u64 = 16;
    /// `u32`: the offset of two more `u32`, the offset and the length of the assembler's options; or 0.
    pub const OPTIONS: u64 = 20;
    /// `u32`
    pub const ARCHITECTURE: u64 = 28;
    /// `u32`: 0 if it has no name.
    pub const NAME_OFFSET: u64 = 32;
    /// `u32`
    pub const NAME_BYTES: u64 = 36;
    /// `u64`
    pub const FLAGS: u64 = 40;
    /// `u64`
    pub const DECOMPRESSED_BYTES: u64 = 56;
    /// Where the fields that every entry has end. A group's directory starts here, with the next two fields.
    pub const END: u64 = 64;
    /// `u32`
    pub const MEMBER_COUNT: u64 = 64;
    /// `u32`
    pub const DIRECTORY_BYTES: u64 = 68;
    /// The headers of the group's members.
    pub const MEMBERS: u64 = 72;
}

const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;
const KIND_GROUP: u64 = 256;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// The `a` of `sm_90a` or the `f` of `sm_100f`.
const FLAG_SUFFIX: u64 = 0x10_0000 | 0x20_0000;

/// The most that one byte can stand for in each format.
const LZ4_MAX_RATIO: usize = 255;
const ZSTD_MAX_RATIO: usize = 32 << 10;

/// A function that only NVIDIA's device runtime defines, in every release since CUDA 5.
const DEVICE_RUNTIME_FUNCTION: &[u8] = b"cudaDeviceGetAttribute";

pub(super) fn measure(prefix: &[u8]) -> Result<Length, ImageError> {
    if prefix.len() < file_field::END {
        return Ok(Length::AtLeast(file_field::END));
    }
    length(prefix).map(Length::Exactly)
}

/// Checks the header, and gives the length that it states.
pub(super) fn length(fatbin: &[u8]) -> Result<usize, ImageError> {
    let header = FieldReader(fatbin);
    if header.u16(file_field::VERSION)? != 1 || header.u16(file_field::HEADER_BYTES)? < file_field::END as u64 {
        return Err(ImageError::Damaged("its fatbin header has an unknown version or size"));
    }
    end_of(header.u16(file_field::HEADER_BYTES)?, header.u64(file_field::CONTENT_BYTES)?)
}

pub(super) fn extract(fatbin: &[u8], architecture: u32) -> Result<Vec<Source>, ImageError> {
    let mut entries = entries(fatbin)?;
    // The newest that the device could run, else the oldest that it could not; one without a suffix on a tie.
    entries.sort_by_key(|entry| {
        (entry.architecture > architecture, entry.architecture.abs_diff(architecture), entry.has_suffix)
    });
    if let Some(entry) = entries.iter().find(|entry| entry.kind == KIND_PTX) {
        return Ok(vec![Source::new(entry.content()?.into_owned(), entry.allows_contraction())]);
    }
    entries.retain(|entry| entry.kind == KIND_CUBIN);
    // They are built with the same options, so if one has no PTX then none has, and unpacking them all takes long.
    if let Some(entry) = entries.first() {
        match cubin::extract(&entry.content()?) {
            Err(ImageError::NoPtx { .. }) => {}
            result => return result,
        }
    }
    let mut architectures: Vec<u32> = entries.iter().map(|entry| entry.architecture).collect();
    architectures.sort_unstable();
    architectures.dedup();
    Err(ImageError::NoPtx { architectures })
}

/// The cubin that a GPU of `architecture` would run: the newest of its major version that is not newer than the GPU.
/// Without one the GPU compiles the PTX, and the cubin for the PTX's own architecture is the nearest to the result.
pub(super) fn choose_cubin(fatbin: &[u8], architecture: u32, ptx_architecture: u32) -> Option<ChosenCubin<'_>> {
    let entries = entries(fatbin).ok()?;
    let cubins = || entries.iter().filter(|entry| entry.kind == KIND_CUBIN);
    let compatible = architecture / 10 * 10..=architecture;
    let native = cubins().filter(|entry| compatible.contains(&entry.architecture)).max_by_key(|it| it.architecture);
    let entry = native.or_else(|| cubins().find(|entry| entry.architecture == ptx_architecture))?;
    let Payload { header, stored } = entry.payload;
    if entry.member.is_none() && !entry.payload.has_any_flag(FLAG_LZ4 | FLAG_ZSTD).ok()? {
        return Some(ChosenCubin::Plain(stored));
    }
    Some(ChosenCubin::Packed(PackedEntry { header: header.0.into(), stored: stored.into(), member: entry.member }))
}

pub(super) enum ChosenCubin<'a> {
    Plain(&'a [u8]),
    Packed(PackedEntry),
}

/// A copy of an entry that is still compressed. It outlives its fatbin.
pub(super) struct PackedEntry {
    header: Box<[u8]>,
    stored: Box<[u8]>,
    member: Option<Span>,
}

impl PackedEntry {
    pub fn content(&self) -> Result<Cow<'_, [u8]>, ImageError> {
        Payload { header: FieldReader(&self.header), stored: &self.stored }.content(self.member)
    }
}

/// Whether this is what nvcc's device link adds to a program: only machine code, with nothing of its own in it.
pub(super) fn is_link_result(fatbin: &[u8], has_relocatable_objects: bool) -> bool {
    let Ok(entries) = entries(fatbin) else { return false };
    if entries.iter().any(|entry| entry.kind != KIND_CUBIN) {
        return false;
    }
    // Each member of a group costs as much to decompress as the whole group, so the total is bounded.
    let mut budget = limits::CONTENT_BYTES;
    for entry in entries {
        match entry.payload.decompressed_bytes() {
            Ok(bytes) if bytes < budget => budget -= bytes,
            _ => return false,
        }
        if !entry.content().is_ok_and(|cubin| cubin::is_link_result(&cubin, has_relocatable_objects)) {
            return false;
        }
    }
    true
}

/// Whether this is `libcudadevrt`'s fatbin. Its machine code tells, since not every release has PTX.
pub(super) fn is_device_runtime(image: &[u8]) -> bool {
    let entries = if image.starts_with(MAGIC) { entries(image).unwrap_or_default() } else { Vec::new() };
    let cubins = entries.iter().filter(|entry| entry.kind == KIND_CUBIN);
    let Some(oldest) = cubins.min_by_key(|entry| entry.architecture) else { return false };
    oldest.content().is_ok_and(|cubin| cubin::defines_function(&cubin, DEVICE_RUNTIME_FUNCTION))
}

/// A range of bytes, as a file states it.
#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    length: u64,
}

struct FatbinEntry<'a> {
    kind: u64,
    architecture: u32,
    has_suffix: bool,
    /// Options for NVIDIA's assembler.
    options: &'a [u8],
    payload: Payload<'a>,
    /// For a member of a group, where it lies in the group's decompressed payload.
    member: Option<Span>,
}

impl<'a> FatbinEntry<'a> {
    fn new(header: FieldReader<'a>, payload: Payload<'a>, member: Option<Span>) -> Result<Self, ImageError> {
        let kind = header.u16(entry_field::KIND)?;
        let options = match options_span(header) {
            Ok(Some(span)) if kind == KIND_PTX => header.slice(span.offset, span.length)?,
            _ => &[],
        };
        let has_suffix = header.u64(entry_field::FLAGS)? & FLAG_SUFFIX != 0;
        let architecture = header.u32(entry_field::ARCHITECTURE)? as u32;
        Ok(Self { kind, architecture, has_suffix, options, payload, member })
    }

    fn content(&self) -> Result<Cow<'a, [u8]>, ImageError> {
        self.payload.content(self.member)
    }

    /// False if its options have `-fmad=false`, `--fmad false` or the like.
    fn allows_contraction(&self) -> bool {
        let options = String::from_utf8_lossy(self.options);
        let words: Vec<&str> = options.split([' ', '=']).filter(|word| !word.is_empty()).collect();
        !words.windows(2).any(|pair| pair[0].trim_start_matches('-') == "fmad" && pair[1] == "false")
    }
}

fn options_span(header: FieldReader<'_>) -> Result<Option<Span>, ImageError> {
    match header.u32(entry_field::OPTIONS)? {
        0 => Ok(None),
        at => Ok(Some(Span { offset: header.u32(at)?, length: header.u32(at + 4)? })),
    }
}

fn name_span(header: FieldReader<'_>) -> Result<Option<Span>, ImageError> {
    let span = Span { offset: header.u32(entry_field::NAME_OFFSET)?, length: header.u32(entry_field::NAME_BYTES)? };
    Ok((span.offset != 0).then_some(span))
}

/// Every entry, with the members of a group in place of the group.
fn entries(fatbin: &[u8]) -> Result<Vec<FatbinEntry<'_>>, ImageError> {
    length(fatbin)?;
    let file = FieldReader(fatbin);
    let mut rest = file.slice(file.u16(file_field::HEADER_BYTES)?, file.u64(file_field::CONTENT_BYTES)?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let entry = FieldReader(rest);
        let header_bytes = entry.u32(entry_field::HEADER_BYTES)?;
        if header_bytes < entry_field::END {
            return Err(ImageError::Damaged("an entry's header is too short"));
        }
        let header = FieldReader(entry.slice(0, header_bytes)?);
        let payload = Payload { header, stored: entry.slice(header_bytes, entry.u64(entry_field::PAYLOAD_BYTES)?)? };
        if header.u16(entry_field::KIND)? == KIND_GROUP {
            add_group_members(payload, &mut entries)?;
        } else {
            entries.push(FatbinEntry::new(header, payload, None)?);
        }
        rest = &rest[header_bytes as usize + payload.stored.len()..];
    }
    Ok(entries)
}

/// A group's header holds its members' headers.
fn add_group_members<'a>(group: Payload<'a>, entries: &mut Vec<FatbinEntry<'a>>) -> Result<(), ImageError> {
    let directory = group.header.slice(entry_field::END, group.header.u32(entry_field::DIRECTORY_BYTES)?)?;
    let mut rest = directory.get((entry_field::MEMBERS - entry_field::END) as usize..).unwrap_or_default();
    for _ in 0..group.header.u32(entry_field::MEMBER_COUNT)? {
        let header = FieldReader(rest);
        let offset = header.u32(entry_field::MEMBER_OFFSET)?;
        let length = header.u64(entry_field::PAYLOAD_BYTES)?;
        entries.push(FatbinEntry::new(header, group, Some(Span { offset, length }))?);
        let header_bytes = header.slice(0, member_header_bytes(header)?)?.len();
        rest = &rest[header_bytes..];
    }
    Ok(())
}

/// A member's header does not state its size. It ends after the NUL of its last string, padded to 8 bytes.
fn member_header_bytes(header: FieldReader<'_>) -> Result<u64, ImageError> {
    let mut end = entry_field::END;
    for string in [name_span(header)?, options_span(header)?].into_iter().flatten() {
        end = end.max(string.offset + string.length + 1);
    }
    Ok(end.next_multiple_of(8))
}

/// The bytes that follow an entry's or a group's header.
#[derive(Clone, Copy)]
struct Payload<'a> {
    header: FieldReader<'a>,
    stored: &'a [u8],
}

impl<'a> Payload<'a> {
    fn has_any_flag(self, flags: u64) -> Result<bool, ImageError> {
        Ok(self.header.u64(entry_field::FLAGS)? & flags != 0)
    }

    /// The size that it claims to have when it is decompressed.
    fn decompressed_bytes(self) -> Result<u64, ImageError> {
        if self.has_any_flag(FLAG_LZ4 | FLAG_ZSTD)? {
            self.header.u64(entry_field::DECOMPRESSED_BYTES)
        } else {
            Ok(self.stored.len() as u64)
        }
    }

    /// All of it decompressed, or one member's part of that.
    fn content(self, member: Option<Span>) -> Result<Cow<'a, [u8]>, ImageError> {
        let whole = self.decompress()?;
        match member {
            Some(span) => Ok(FieldReader(&whole).slice(span.offset, span.length)?.to_vec().into()),
            None => Ok(whole),
        }
    }

    fn decompress(self) -> Result<Cow<'a, [u8]>, ImageError> {
        const DAMAGED: ImageError = ImageError::Damaged("an entry does not decompress");
        let size = within_limit("an entry of the fatbin", self.decompressed_bytes()?, limits::CONTENT_BYTES)?;
        if !self.has_any_flag(FLAG_LZ4 | FLAG_ZSTD)? {
            return Ok(self.stored.into());
        }
        let input = FieldReader(self.stored).slice(0, self.header.u32(entry_field::COMPRESSED_BYTES)?)?;
        let is_lz4 = self.has_any_flag(FLAG_LZ4)?;
        if size > input.len().saturating_mul(if is_lz4 { LZ4_MAX_RATIO } else { ZSTD_MAX_RATIO }) {
            return Err(DAMAGED);
        }
        let mut output = try_zeroed(size)?;
        let written = if is_lz4 {
            lz4_flex::block::decompress_into(input, &mut output).ok()
        } else {
            ruzstd::decoding::FrameDecoder::new().decode_all(input, &mut output).ok()
        };
        if written == Some(size) { Ok(output.into()) } else { Err(DAMAGED) }
    }
}

/// `vec![0; size]` is the quickest way to get memory, but ends the process if there is none. So a fallible allocation of
/// the same size is tried first, which `black_box` keeps from being optimised away.
fn try_zeroed(size: usize) -> Result<Vec<u8>, ImageError> {
    std::hint::black_box(&mut Vec::<u8>::new()).try_reserve(size).or(Err(ImageError::OutOfMemory(size as u64)))?;
    Ok(vec![0; size])
}
