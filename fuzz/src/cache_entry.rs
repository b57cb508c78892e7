//! Files in the kernel cache. One counts exactly if it is whole and its checksum holds.

use std::fs;
use std::io::Write;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use understudy_client::Cache;
use understudy_options::Options;

use crate::{Target, mutate_bytes};

pub const TARGET: Target = Target { seeds, mutate: mutate_bytes, run };

const KEY_BYTES: usize = 32;

fn seeds() -> Vec<Vec<u8>> {
    let body = [&[7; KEY_BYTES][..], &3u64.to_le_bytes(), b"add", b"\x7fELF"].concat();
    vec![sealed(&body), body]
}

fn sealed(body: &[u8]) -> Vec<u8> {
    [b"UNce", &(body.len() as u64).to_le_bytes()[..], &Sha256::digest(body), body].concat()
}

/// What follows a length of eight bytes and `gap` others, and has that length.
fn counted(bytes: &[u8], gap: usize) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.get(gap..)?.get(..u64::from_le_bytes(*length).try_into().ok()?)
}

fn expected_label(file: &[u8]) -> Option<String> {
    let body = counted(file.get(4..)?, 32).filter(|body| file.starts_with(&sealed(body)))?;
    Some(String::from_utf8_lossy(counted(body.get(KEY_BYTES..)?, 0)?).into())
}

/// No change gets past a checksum, so the input is also tried as the content of a sound frame.
fn run(input: &[u8]) -> bool {
    let root = tempfile::tempdir().unwrap();
    let cache = Cache::new(&Options { cache_dir: Some(root.path().into()), ..Options::default() }).unwrap();
    fs::create_dir(cache.dir()).unwrap();
    let counts = |content: Vec<u8>| {
        let mut file = NamedTempFile::with_suffix_in(".kernel", cache.dir()).unwrap();
        file.write_all(&content).unwrap();
        let label = cache.list().unwrap().remove(0).label;
        assert_eq!(label, expected_label(&content));
        label.is_some()
    };
    [input.to_vec(), sealed(input)].map(counts).contains(&true)
}
