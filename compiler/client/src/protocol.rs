//! What the library and the compiler process say to each other, and the compiler's end of it.
//!
//! Each sends one [frame](crate::frame): a request, and then an object or a refusal. Neither relies on the end of the
//! stream, which a forked child of the host may hold open, nor on the exit status, which the host may reap.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use understudy_options::message::say;

use crate::frame::{FrameTag, read_frame, write_frame};

/// The command's hidden subcommand, which must call [`serve`].
pub const SUBCOMMAND: &str = "compiler-process";

/// A request starts with this line, so that a compiler of another build can refuse it.
pub const BUILD: &str = concat!(env!("BUILD_IDENTITY"), "\n");

const REQUEST: FrameTag = *b"UNrq";
const OBJECT: FrameTag = *b"UNob";
const REFUSAL: FrameTag = *b"UNno";

/// Answers one request from standard input on standard output: the whole life of a compiler process.
pub fn serve(compile: impl FnOnce(&[u8]) -> Result<Vec<u8>, String>) -> ExitCode {
    let served = read_frame(&mut io::stdin(), &[REQUEST]).and_then(|(_, request)| {
        exit_with_the_library();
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

/// Starts a thread that ends this process when the library is gone. Nobody needs the object then, and a process left
/// behind would hold the user's pipes open. If the thread cannot start, the process merely lives a little longer.
fn exit_with_the_library() {
    let _ = std::thread::Builder::new().spawn(|| {
        // The library sends nothing after its request, so this read ends only with the stream.
        let _ = io::stdin().read_exact(&mut [0]);
        crate::sys::exit_now();
    });
}

fn answer(request: &[u8], compile: impl FnOnce(&[u8]) -> Result<Vec<u8>, String>) -> Result<Vec<u8>, String> {
    let Some(request) = request.strip_prefix(BUILD.as_bytes()) else {
        let build = BUILD.trim_end();
        return Err(format!(
            "the compiler ({build}) and the driver library are different builds; run `understudy install` again"
        ));
    };
    compile(request)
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
    let (tag, body) = read_frame(from, &[OBJECT, REFUSAL])?;
    Ok(if tag == OBJECT { Ok(body) } else { Err(String::from_utf8_lossy(&body).into_owned()) })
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
