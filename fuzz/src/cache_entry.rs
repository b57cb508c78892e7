//! Files in the kernel cache. One must be accepted if it is whole and its checksum holds, and only then.

use std::fs;
use std::io::Write;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use understudy_client::Cache;
use understudy_options::Options;

use crate::{FuzzTarget, mutate_bytes};

pub const TARGET: FuzzTarget = FuzzTarget { seeds, mutate: mutate_bytes, run };

const MAGIC: &[u8] = b"UNce";
const CHECKSUM_BYTES: usize = 32;
const KEY_BYTES: usize = 32;

fn seeds() -> Vec<Vec<u8>> {
    let body = [&[7; KEY_BYTES][..], &3u64.to_le_bytes(), b"add", b"\x7fELF"].concat();
    vec![with_header(&body), body]
}

/// Puts the header of an entry before `body`.
fn with_header(body: &[u8]) -> Vec<u8> {
    [MAGIC, &(body.len() as u64).to_le_bytes()[..], &Sha256::digest(body), body].concat()
}

/// Reads a 64-bit length, skips `gap` bytes, and gives that many of the rest.
fn length_prefixed(bytes: &[u8], gap: usize) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.get(gap..)?.get(..u64::from_le_bytes(*length).try_into().ok()?)
}

fn expected_label(file: &[u8]) -> Option<String> {
    let body = length_prefixed(file.get(MAGIC.len()..)?, CHECKSUM_BYTES)
        .filter(|body| file.starts_with(&with_header(body)))?;
    Some(String::from_utf8_lossy(length_prefixed(body.get(KEY_BYTES..)?, 0)?).into())
}

/// A mutation always breaks the checksum, so the input is also tried behind a valid header.
fn run(input: &[u8]) -> bool {
    let root = tempfile::tempdir().unwrap();
    let cache = Cache::new(&Options { cache_dir: Some(root.path().into()), ..Options::default() }).unwrap();
    fs::create_dir(cache.dir()).unwrap();
    let is_accepted = |content: Vec<u8>| {
        let mut file = NamedTempFile::with_suffix_in(".kernel", cache.dir()).unwrap();
        file.write_all(&content).unwrap();
        let label = cache.list().unwrap().remove(0).label;
        assert_eq!(label, expected_label(&content));
        label.is_some()
    };
    [input.to_vec(), with_header(input)].map(is_accepted).contains(&true)
}
