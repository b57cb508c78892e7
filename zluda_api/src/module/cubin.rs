//! Writes the linker's result, which must pass for a cubin.
//!
//! It is an ELF64 file that holds each module in the section where NVIDIA's own tools keep PTX for debuggers, which is
//! one of the places in which we look for PTX anyway. Loading it links the modules.

use understudy_ptx::image::Source;

/// Of the file's header, and of each section's.
const HEADER_BYTES: usize = 64;
/// The magic number, and then: 64 bits, little-endian, version 1.
const IDENTIFICATION: &[u8; 16] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
const ET_EXEC: u16 = 2;
const EM_CUDA: u16 = 190;
const EV_CURRENT: u32 = 1;
const SHT_PROGBITS: u32 = 1;
const SHT_STRTAB: u32 = 3;
/// Where `.shstrtab` has its own name.
const NAME_OF_NAMES: usize = 1;

const EMPTY_MODULE: &str = ".version 6.0\n.target sm_50\n.address_size 64\n";

pub(super) fn wrap_in_cubin(sources: &[Source]) -> Vec<u8> {
    let empty = [Source { text: EMPTY_MODULE.into(), allows_contraction: true }];
    let sources = if sources.is_empty() { &empty } else { sources };
    let mut writer = ElfWriter::new();
    for (index, source) in sources.iter().enumerate() {
        writer.add_section(&format!(".nv_debug_ptx_txt.{index}"), source.text.replace('\n', "\0").as_bytes());
    }
    if sources.iter().any(|source| !source.allows_contraction) {
        writer.add_section(".note.nv.tkinfo", b"-fmad false");
    }
    writer.finish()
}

struct ElfWriter {
    /// Room for the file's header, and then the sections' contents.
    file: Vec<u8>,
    /// The first is the null section's.
    section_headers: Vec<u8>,
    names: String,
}

impl ElfWriter {
    fn new() -> Self {
        Self { file: vec![0; HEADER_BYTES], section_headers: vec![0; HEADER_BYTES], names: "\0.shstrtab\0".into() }
    }

    fn add_section(&mut self, name: &str, contents: &[u8]) {
        self.append(self.names.len(), SHT_PROGBITS, contents);
        self.names += name;
        self.names.push('\0');
    }

    fn append(&mut self, name_offset: usize, section_type: u32, contents: &[u8]) {
        let header = &mut self.section_headers;
        header.extend((name_offset as u32).to_le_bytes());
        header.extend(section_type.to_le_bytes());
        header.extend([0; 16]); // sh_flags, sh_addr
        header.extend((self.file.len() as u64).to_le_bytes());
        header.extend((contents.len() as u64).to_le_bytes());
        header.extend([0; 8]); // sh_link, sh_info
        header.extend(1u64.to_le_bytes()); // sh_addralign
        header.extend([0; 8]); // sh_entsize
        self.file.extend(contents);
    }

    fn finish(mut self) -> Vec<u8> {
        let names = std::mem::take(&mut self.names);
        self.append(NAME_OF_NAMES, SHT_STRTAB, names.as_bytes());
        self.file.resize(self.file.len().next_multiple_of(8), 0);
        let section_count = (self.section_headers.len() / HEADER_BYTES) as u16;

        let mut header = IDENTIFICATION.to_vec();
        header.extend(ET_EXEC.to_le_bytes());
        header.extend(EM_CUDA.to_le_bytes());
        header.extend(EV_CURRENT.to_le_bytes());
        header.extend([0; 16]); // e_entry, e_phoff
        header.extend((self.file.len() as u64).to_le_bytes()); // e_shoff
        header.extend([0; 4]); // e_flags
        header.extend((HEADER_BYTES as u16).to_le_bytes()); // e_ehsize
        header.extend([0; 4]); // e_phentsize, e_phnum
        header.extend((HEADER_BYTES as u16).to_le_bytes()); // e_shentsize
        header.extend(section_count.to_le_bytes());
        header.extend((section_count - 1).to_le_bytes()); // e_shstrndx
        self.file[..HEADER_BYTES].copy_from_slice(&header);
        self.file.extend(self.section_headers);
        self.file
    }
}
