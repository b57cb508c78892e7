//! `printf` and `assert` in kernels.
//!
//! As with NVIDIA's driver, each conversion is formatted by the host's C library, and the text is held back until the
//! host next waits for the device: what the host prints between a launch and that wait comes first.

use std::ffi::CString;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use understudy_backend::FaultKind;
use understudy_options::message::Escaped;

use super::{Call, Outcome};
use crate::sys::stdio::{self, Argument};

/// CUDA's limit. Further conversions are printed as they are written.
const MAX_ARGUMENTS: u64 = 32;
/// Bounds a string that has lost its end, and a field's width and precision.
const MAX_TEXT: usize = 1 << 20;
/// Where NVIDIA's driver would drop the oldest text, it is written early.
const MAX_HELD: usize = 1 << 20;

static HELD: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// Spares every synchronisation the lock.
static ANY_HELD: AtomicBool = AtomicBool::new(false);

/// Writes what kernels have printed.
pub fn flush_output() {
    if ANY_HELD.load(Ordering::Acquire) {
        write_held(&mut HELD.lock());
    }
}

fn write_held(held: &mut Vec<u8>) {
    stdio::write_out(&std::mem::take(held));
    ANY_HELD.store(false, Ordering::Release);
}

pub(super) fn print(call: &mut Call) -> Outcome {
    let mut text = Vec::new();
    for lane in call.lanes() {
        let result = match call.arg(0, lane) {
            0 => u64::from(u32::MAX),
            format => {
                let mut arguments = Arguments { call, address: call.arg(1, lane), count: 0 };
                arguments.print(&call.read_string(format, MAX_TEXT)?, &mut text)?;
                arguments.count
            }
        };
        call.set_result(0, lane, result);
    }
    let mut held = HELD.lock();
    held.append(&mut text);
    ANY_HELD.store(true, Ordering::Release);
    if held.len() > MAX_HELD {
        write_held(&mut held);
    }
    Ok(())
}

/// One thread's list of arguments, each aligned to its own size.
struct Arguments<'a> {
    call: &'a Call<'a>,
    address: u64,
    count: u64,
}

/// The parts of `%-8.3lld`.
struct Conversion<'a> {
    flags: &'a [u8],
    width: &'a [u8],
    precision: Option<&'a [u8]>,
    size: &'a [u8],
    letter: u8,
}

impl<'a> Conversion<'a> {
    /// Reads from just after a `%`, and moves `text` on if there is a conversion.
    fn parse(text: &mut &'a [u8]) -> Option<Conversion<'a>> {
        fn span<'a>(text: &mut &'a [u8], allowed: &[u8]) -> &'a [u8] {
            let length = text.iter().take_while(|byte| allowed.contains(byte)).count();
            text.split_off(..length).unwrap_or_default()
        }
        let number = |text: &mut &'a [u8]| span(text, if text.starts_with(b"*") { b"*" } else { b"0123456789" });
        let mut rest = *text;
        let (flags, width) = (span(&mut rest, b"#0- +"), number(&mut rest));
        let precision = (!span(&mut rest, b".").is_empty()).then(|| number(&mut rest));
        let size = span(&mut rest, b"hlLjzt");
        let letter = *rest.split_off_first().filter(|letter| b"cdiouxXpeEfFgGaAs".contains(letter))?;
        *text = rest;
        Some(Conversion { flags, width, precision, size, letter })
    }
}

impl Arguments<'_> {
    fn print(&mut self, mut format: &[u8], out: &mut Vec<u8>) -> Outcome {
        while let Some(&byte) = format.split_off_first() {
            if byte != b'%' {
                out.push(byte);
            } else if self.count < MAX_ARGUMENTS
                && let Some(conversion) = Conversion::parse(&mut format)
            {
                self.convert(&conversion, out)?;
            } else {
                format = format.strip_prefix(b"%").unwrap_or(format);
                out.push(b'%');
            }
        }
        Ok(())
    }

    fn next(&mut self, size: u64) -> Outcome<i64> {
        let (start, mut bytes) = (self.address.wrapping_add(size - 1) & !(size - 1), [0; 8]);
        self.call.read(start, &mut bytes[..size as usize])?;
        (self.address, self.count) = (start.wrapping_add(size), self.count + 1);
        Ok(i64::from_le_bytes(bytes))
    }

    /// A width or precision.
    fn number(&mut self, text: &[u8]) -> Outcome<i64> {
        let limit = MAX_TEXT as i64;
        if text.starts_with(b"*") {
            return Ok(i64::from(self.next(4)? as i32).clamp(-limit, limit));
        }
        Ok(text.iter().fold(0, |number, digit| (number * 10 + i64::from(digit - b'0')).min(limit)))
    }

    fn convert(&mut self, conversion: &Conversion, out: &mut Vec<u8>) -> Outcome {
        // A negative width reads as the flag `-`, and a negative precision as none.
        let width = Some(self.number(conversion.width)?).filter(|&width| width != 0);
        let precision = conversion.precision.map(|text| self.number(text)).transpose()?.filter(|&it| it >= 0);
        let string;
        let (size, argument) = match (conversion.letter, conversion.size) {
            (b's', _) => {
                string = match self.next(8)? as u64 {
                    0 => c"(null)".into(),
                    address => {
                        terminated(self.call.read_string(address, precision.map_or(MAX_TEXT, |it| it as usize))?)
                    }
                };
                ("", Argument::String(&string))
            }
            (b'p', _) => ("", Argument::LongLong(self.next(8)?)),
            (b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A', _) => {
                ("", Argument::Double(f64::from_bits(self.next(8)? as u64)))
            }
            (b'c', _) | (_, []) => ("", Argument::Int(self.next(4)? as i32)),
            (_, b"h") => ("h", Argument::Int(self.next(4)? as i32)),
            (_, b"hh") => ("hh", Argument::Int(self.next(4)? as i32)),
            _ => ("ll", Argument::LongLong(self.next(8)?)),
        };
        let text = |prefix, number: Option<i64>| number.map(|number| format!("{prefix}{number}")).unwrap_or_default();
        let middle = text("", width) + &text(".", precision) + size;
        let spelling = terminated([b"%", conversion.flags, middle.as_bytes(), &[conversion.letter]].concat());
        // SAFETY: the conversion was put together above to suit the argument. It has no `*`, and is never `%n`.
        unsafe { stdio::format(out, &spelling, argument) };
        Ok(())
    }
}

fn terminated(text: Vec<u8>) -> CString {
    CString::new(text).expect("text that was read up to a NUL holds none")
}

/// Prints NVIDIA's line for each lane, so that what reads a program's output finds it.
pub(super) fn fail_assertion(call: &mut Call) -> Outcome {
    let triple = |[x, y, z]: [u32; 3]| format!("[{x},{y},{z}]");
    let mut report = String::new();
    for lane in call.lanes() {
        let text = |index| -> Outcome<_> {
            let address = call.arg(index, lane);
            let bytes = if address == 0 { Vec::new() } else { call.read_string(address, MAX_TEXT)? };
            Ok(Escaped(String::from_utf8_lossy(&bytes).into_owned()))
        };
        let (condition, file, line, function) = (text(0)?, text(1)?, call.arg(2, lane), text(3)?);
        let (block, thread) = (triple(call.machine.context.block_index), triple(call.machine.thread_index(lane)));
        report +=
            &format!("{file}:{line}: {function}: block: {block}, thread: {thread} Assertion `{condition}` failed.\n");
    }
    let _ = std::io::stderr().write_all(report.as_bytes());
    Err(call.machine.fault(FaultKind::Assert, call.lanes().next(), "failed an assertion"))
}
