use super::samples::*;
use super::*;

fn text(image: &[u8], architecture: u32) -> String {
    extract(image, architecture).unwrap().remove(0).text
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
fn the_option_against_fma_contraction_is_read() {
    let mut plain = entry(PTX, 80, 0, b"\x48\0\0\0\x0e\0\0\0 --fmad false \0\0", b"text");
    assert!(extract(&fatbin(std::slice::from_ref(&plain)), 86).unwrap()[0].allows_contraction);
    // Point the header's field for options at the extra bytes.
    plain[20] = 64;
    assert!(!extract(&fatbin(&[plain]), 86).unwrap()[0].allows_contraction);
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

#[test]
fn text_past_the_limit_is_refused_unread() {
    let error = extract(&vec![0; (1 << 30) + 1], 86).unwrap_err();
    assert_eq!(error.to_string(), "the PTX has 1073741825 bytes, and the limit is 1 GiB");
}

#[test]
fn sections_may_not_overlap() {
    let mut image = cubin(".nv_debug_ptx_txt", &[b'a'; 1000]);
    assert!(extract(&image, 86).is_ok());
    // The unused first section becomes a copy of the last.
    image.copy_within(192..256, 64);
    assert!(matches!(extract(&image, 86), Err(ImageError::Damaged(_))));
}
