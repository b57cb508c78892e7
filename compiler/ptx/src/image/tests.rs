use super::*;

const PTX: u16 = 1;
const CUBIN: u16 = 2;

fn entry(kind: u16, architecture: u32, flags: u64, extra: &[u8], content: &[u8]) -> Vec<u8> {
    let mut stored = match flags {
        0x2000 => lz4_flex::block::compress(content),
        0x8000 => ruzstd::encoding::compress_to_vec(content, ruzstd::encoding::CompressionLevel::Fastest),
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

fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    [fatbin::MAGIC, &[1, 0, 16, 0], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

/// A cubin for sm_80 with one section, whose contents come last.
fn cubin(name: &str, content: &[u8]) -> Vec<u8> {
    let mut file = vec![0; 64 * 4];
    file[..9].copy_from_slice(b"\x7fELF\x02\x01\x01\x41\x08");
    let mut put = |at: usize, value: usize| file[at..at + 2].copy_from_slice(&(value as u16).to_le_bytes());
    let header = [(18, 190), (40, 64), (49, 80), (58, 64), (60, 3), (62, 1)];
    let names = [(132, 3), (152, 256), (160, name.len() + 2)];
    let section = [(192, 1), (196, 1), (216, 258 + name.len()), (224, content.len())];
    header.into_iter().chain(names).chain(section).for_each(|(at, value)| put(at, value));
    [&file, &[0][..], name.as_bytes(), &[0], content].concat()
}

fn text(image: &[u8], architecture: u32) -> String {
    extract(image, architecture).unwrap().remove(0).text
}

fn group() -> Vec<u8> {
    let member = |architecture, offset| {
        let mut header = entry(PTX, architecture, 0, &[], b"12345678")[..64].to_vec();
        header[4] = offset;
        header
    };
    let directory = [vec![2, 0, 0, 0, 136, 0, 0, 0], member(75, 0), member(80, 8)].concat();
    fatbin(&[entry(256, 0, 0x2000, &directory, b"first\0\0\0second\0\0")])
}

#[test]
fn the_nearest_architecture_is_chosen_whatever_its_compression() {
    let image = fatbin(&[
        entry(PTX, 90, 0x10_0000, &[], b"90a\0"),
        entry(PTX, 90, 0, &[], b"90\0"),
        entry(CUBIN, 86, 0, &[], b"code"),
        entry(PTX, 75, 0x2000, &[], b"75\0"),
        entry(PTX, 80, 0x8000, &[], b"80\0"),
    ]);
    assert_eq!([52, 75, 86, 120].map(|architecture| text(&image, architecture)), ["75", "75", "80", "90"]);
}

#[test]
fn groups_are_opened() {
    assert_eq!([75, 86].map(|architecture| text(&group(), architecture)), ["first", "second"]);
}

#[test]
fn the_option_against_fusing_is_read() {
    let mut plain = entry(PTX, 80, 0, b"\x48\0\0\0\x0e\0\0\0 --fmad false \0\0", b"text");
    assert!(extract(&fatbin(std::slice::from_ref(&plain)), 86).unwrap()[0].fuse);
    plain[20] = 64;
    assert!(!extract(&fatbin(&[plain]), 86).unwrap()[0].fuse);
}

#[test]
fn a_cubin_gives_its_text_or_its_architecture() {
    assert_eq!(text(&fatbin(&[entry(CUBIN, 80, 0, &[], &cubin(".nv_debug_ptx_txt.7", b"a\0b\0"))]), 86), "a\nb\n");
    let code = cubin(".text.k", b"code");
    assert_eq!(extract(&code, 86), Err(ImageError::NoPtx { architectures: vec![80] }));
    let message = extract(&fatbin(&[90, 80].map(|number| entry(CUBIN, number, 0, &[], &code))), 86).unwrap_err();
    assert!(message.to_string().contains("only machine code for sm_80, sm_90. Add `-gencode"), "{message}");
}

#[test]
fn measuring_never_asks_for_more_than_there_is() {
    let length = |image: &[u8]| {
        let mut known = 0;
        loop {
            match measure(&image[..known]).unwrap() {
                Length::AtLeast(more) => known = more,
                length => return length,
            }
        }
    };
    for image in [group(), cubin(".text", b"code")] {
        assert_eq!(length(&image), Length::Exactly(image.len()));
    }
    assert_eq!([length(b"\0"), length(b"P\0"), length(b".version")], [Length::UntilNul; 3]);
    assert_eq!(length(WRAPPER_MAGIC), Length::Wrapper);
}

#[test]
fn no_damage_panics() {
    let zstd = fatbin(&[entry(PTX, 80, 0x8000, &[], &[b'x'; 200])]);
    for image in [group(), zstd, cubin(".nv_debug_ptx_txt", b"a\0")] {
        for at in 4..image.len() {
            assert!(extract(&image[..at], 86).is_err());
            for byte in [0, 1, 0x7f, 0xff] {
                let mut damaged = image.clone();
                damaged[at] = byte;
                let _ = (measure(&damaged), extract_objects(&[&damaged], 86), in_file(&damaged));
            }
        }
    }
}
