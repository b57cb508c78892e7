//! Makes small fatbins and cubins, for the tests here and as seeds for fuzzing.
//!
//! The fuzzer includes this file by its path, so it imports nothing from the crate. Its offsets are therefore a second
//! statement of the formats, beside that in `fatbin`.

pub const PTX: u16 = 1;
pub const CUBIN: u16 = 2;
const GROUP: u16 = 256;

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;

/// An entry of a fatbin. `extra` goes at the end of its header, and `flags` say how `content` is compressed.
pub fn entry(kind: u16, architecture: u32, flags: u64, extra: &[u8], content: &[u8]) -> Vec<u8> {
    let mut stored = match flags {
        LZ4 => lz4_flex::block::compress(content),
        ZSTD => ruzstd::encoding::compress_to_vec(content, ruzstd::encoding::CompressionLevel::Fastest),
        _ => content.to_vec(),
    };
    let mut header = vec![0; 64];
    header[16..20].copy_from_slice(&(stored.len() as u32).to_le_bytes());
    stored.resize(stored.len().next_multiple_of(8), 0);
    header[..2].copy_from_slice(&kind.to_le_bytes());
    header[4..8].copy_from_slice(&(64 + extra.len() as u32).to_le_bytes());
    header[8..16].copy_from_slice(&(stored.len() as u64).to_le_bytes());
    header[28..32].copy_from_slice(&architecture.to_le_bytes());
    header[40..48].copy_from_slice(&flags.to_le_bytes());
    header[56..].copy_from_slice(&(content.len() as u64).to_le_bytes());
    [header, extra.to_vec(), stored].concat()
}

pub fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    [&b"\x50\xed\x55\xba"[..], &[1, 0, 16, 0], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

/// A cubin for sm_80 with one section, whose contents come last.
pub fn cubin(name: &str, content: &[u8]) -> Vec<u8> {
    let mut file = vec![0; 64 * 4];
    file[..9].copy_from_slice(b"\x7fELF\x02\x01\x01\x41\x08");
    let mut put = |at: usize, value: usize| file[at..at + 2].copy_from_slice(&(value as u16).to_le_bytes());
    // The file's header: the machine (CUDA), the offset of the section headers, the architecture in the flags, and then
    // the size of a section header, their number, and the index of the section of names.
    let header = [(18, 190), (40, 64), (49, 80), (58, 64), (60, 3), (62, 1)];
    // Section 1, the names: its type, offset and size.
    let names = [(132, 3), (152, 256), (160, name.len() + 2)];
    // Section 2: its name, type, offset and size.
    let section = [(192, 1), (196, 1), (216, 258 + name.len()), (224, content.len())];
    for (at, value) in header.into_iter().chain(names).chain(section) {
        put(at, value);
    }
    [&file, &[0][..], name.as_bytes(), &[0], content].concat()
}

/// A fatbin with one compressed group, of the PTX "first" for sm_75 and "second" for sm_80.
pub fn group() -> Vec<u8> {
    let member = |architecture, offset| {
        let mut header = entry(PTX, architecture, 0, &[], b"12345678")[..64].to_vec();
        header[4] = offset;
        header
    };
    // The number of members, the size of the directory, and the members' headers.
    let directory = [vec![2, 0, 0, 0, 136, 0, 0, 0], member(75, 0), member(80, 8)].concat();
    fatbin(&[entry(GROUP, 0, LZ4, &directory, b"first\0\0\0second\0\0")])
}
