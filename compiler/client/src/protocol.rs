//! What the library and the compiler process say to each other, and the compiler's end of it.
//!
//! Each says one thing: a frame with a kind, a length and a checksum. Neither relies on the end of the stream, which a
//! forked child of the host may hold open, nor on the exit status, which the host may reap.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use sha2::{Digest, Sha256};
use understudy_options::message::say;

/// A request starts with this line, so that a compiler of another build can refuse it.
pub const BUILD: &str = concat!(env!("BUILD_IDENTITY"), "\n");

const REQUEST: [u8; 4] = *b"UNrq";
const OBJECT: [u8; 4] = *b"UNob";
const REFUSAL: [u8; 4] = *b"UNno";

/// Answers one request from standard input on standard output: the whole life of a compiler process.
pub fn serve(compile: impl FnOnce(&[u8]) -> Result<Vec<u8>, String>) -> ExitCode {
    let served = read_frame(&mut io::stdin(), &[REQUEST]).and_then(|(_, request)| {
        // The library says no more, so this read ends only when the library is gone. Nobody needs the object then, and
        // a process left behind would hold the user's pipes open. Without the thread it merely lives a little longer.
        let _ = std::thread::Builder::new().spawn(|| {
            let _ = io::stdin().read_exact(&mut [0]);
            crate::sys::exit_now();
        });
        write_answer(&mut io::stdout(), &answer(&request, compile))
    });
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if error.kind() == io::ErrorKind::InvalidData {
                say("this subcommand serves the driver library; it did not get a request from one");
            }
            ExitCode::FAILURE
        }
    }
}

fn answer(request: &[u8], compile: impl FnOnce(&[u8]) -> Result<Vec<u8>, String>) -> Result<Vec<u8>, String> {
    let other_build = || {
        let build = BUILD.trim_end();
        format!("the compiler ({build}) and the driver library are different builds; run `understudy install` again")
    };
    compile(request.strip_prefix(BUILD.as_bytes()).ok_or_else(other_build)?)
}

pub fn write_request(to: &mut impl Write, request: &[u8]) -> io::Result<()> {
    write_frame(to, REQUEST, &[BUILD.as_bytes(), request].concat())
}

pub fn write_answer(to: &mut impl Write, answer: &Result<Vec<u8>, String>) -> io::Result<()> {
    match answer {
        Ok(object) => write_frame(to, OBJECT, object),
        Err(reason) => write_frame(to, REFUSAL, reason.as_bytes()),
    }
}

pub fn read_answer(from: &mut impl Read) -> io::Result<Result<Vec<u8>, String>> {
    let (kind, body) = read_frame(from, &[OBJECT, REFUSAL])?;
    Ok(if kind == OBJECT { Ok(body) } else { Err(String::from_utf8_lossy(&body).into_owned()) })
}

pub fn write_frame(to: &mut impl Write, kind: [u8; 4], body: &[u8]) -> io::Result<()> {
    to.write_all(&[&kind[..], &(body.len() as u64).to_le_bytes(), &Sha256::digest(body)].concat())?;
    to.write_all(body)?;
    to.flush()
}

/// Reads a frame of one of the `expected` kinds. Memory grows with what arrives, not with what the header claims.
pub fn read_frame(from: &mut impl Read, expected: &[[u8; 4]]) -> io::Result<([u8; 4], Vec<u8>)> {
    let (mut kind, mut length, mut checksum) = ([0; 4], [0; 8], [0; 32]);
    from.read_exact(&mut kind)?;
    if !expected.contains(&kind) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    from.read_exact(&mut length)?;
    from.read_exact(&mut checksum)?;
    let (length, mut body) = (u64::from_le_bytes(length), Vec::new());
    if (from.take(length).read_to_end(&mut body)? as u64) < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if Sha256::digest(&body)[..] != checksum {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok((kind, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_reaches_the_compiler_unchanged() {
        let mut wire = Vec::new();
        write_request(&mut wire, b"kernel").unwrap();
        let (_, request) = read_frame(&mut &wire[..], &[REQUEST]).unwrap();
        assert_eq!(answer(&request, |kernel| Ok(kernel.to_vec())).unwrap(), b"kernel");
    }

    #[test]
    fn another_builds_request_is_refused() {
        assert!(answer(b"0.0.0+0\nkernel", |_| Ok(Vec::new())).unwrap_err().contains("different builds"));
    }

    #[test]
    fn no_damaged_answer_is_accepted() {
        let mut wire = Vec::new();
        write_answer(&mut wire, &Ok(b"object".to_vec())).unwrap();
        for at in 0..wire.len() {
            let mut flipped = wire.clone();
            flipped[at] ^= 0x80;
            assert!(read_answer(&mut &flipped[..]).is_err(), "flip at {at}");
            assert!(read_answer(&mut &wire[..at]).is_err(), "cut at {at}");
        }
    }
}
