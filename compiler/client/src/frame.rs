//! The checksummed frame that holds a message to or from the compiler, or an entry of the cache.
//!
//! ```text
//! tag: 4 bytes | length of the body: 8 bytes, little-endian | SHA-256 of the body: 32 bytes | body
//! ```

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

/// Says what a frame holds.
pub type FrameTag = [u8; 4];

pub fn write_frame(to: &mut impl Write, tag: FrameTag, body: &[u8]) -> io::Result<()> {
    to.write_all(&[&tag[..], &(body.len() as u64).to_le_bytes(), &Sha256::digest(body)].concat())?;
    to.write_all(body)?;
    to.flush()
}

/// Reads a frame with one of the `expected` tags. Memory grows with what arrives, not with what the header claims.
pub fn read_frame(from: &mut impl Read, expected: &[FrameTag]) -> io::Result<(FrameTag, Vec<u8>)> {
    let tag = read_array(from)?;
    if !expected.contains(&tag) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let length = u64::from_le_bytes(read_array(from)?);
    let checksum: [u8; 32] = read_array(from)?;
    let mut body = Vec::new();
    from.take(length).read_to_end(&mut body)?;
    if (body.len() as u64) < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if Sha256::digest(&body)[..] != checksum {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok((tag, body))
}

fn read_array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}
