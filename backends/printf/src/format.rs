//! Formats a kernel's `printf`. As with NVIDIA's driver, each conversion is done by the host's C library.

use std::ffi::CString;

use crate::sys::{self, Argument};

/// CUDA's limit. Further conversions are printed as they are written.
const MAX_ARGUMENTS: u64 = 32;
/// Bounds a string that has no NUL, and a field's width and precision.
pub const MAX_TEXT: usize = 1 << 20;

/// One thread's arguments, in order.
pub trait Source {
    type Error;

    /// The next argument, which has 4 or 8 bytes.
    fn next(&mut self, size: u64) -> Result<i64, Self::Error>;

    /// The characters before the NUL of the argument just taken, or `limit` of them. A null string has none.
    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Self::Error>;
}

/// Appends the text, and gives the number of arguments that it took.
pub fn format<S: Source>(format: &[u8], source: &mut S, out: &mut Vec<u8>) -> Result<u64, S::Error> {
    let mut formatter = Formatter { source, count: 0 };
    formatter.print(format, out)?;
    Ok(formatter.count)
}

struct Formatter<'a, S> {
    source: &'a mut S,
    /// How many arguments it has taken.
    count: u64,
}

/// The parts of `%-8.3lld`.
struct Conversion<'a> {
    flags: &'a [u8],
    width: &'a [u8],
    precision: Option<&'a [u8]>,
    length_modifier: &'a [u8],
    letter: u8,
}

impl<'a> Conversion<'a> {
    /// Reads from just after a `%`, and moves `text` on if there is a conversion.
    fn parse(text: &mut &'a [u8]) -> Option<Conversion<'a>> {
        let mut rest = *text;
        let flags = take_while_in(&mut rest, b"#0- +");
        let width = take_number(&mut rest);
        let has_point = !take_while_in(&mut rest, b".").is_empty();
        let precision = has_point.then(|| take_number(&mut rest));
        let length_modifier = take_while_in(&mut rest, b"hlLjzt");
        let letter = *rest.split_off_first().filter(|letter| b"cdiouxXpeEfFgGaAs".contains(letter))?;
        *text = rest;
        Some(Conversion { flags, width, precision, length_modifier, letter })
    }
}

/// Takes the longest prefix that has only `allowed` characters.
fn take_while_in<'a>(text: &mut &'a [u8], allowed: &[u8]) -> &'a [u8] {
    let length = text.iter().take_while(|byte| allowed.contains(byte)).count();
    text.split_off(..length).unwrap_or_default()
}

/// Takes a width or a precision, which may be `*` or empty.
fn take_number<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    take_while_in(text, if text.starts_with(b"*") { b"*" } else { b"0123456789" })
}

impl<S: Source> Formatter<'_, S> {
    fn print(&mut self, mut format: &[u8], out: &mut Vec<u8>) -> Result<(), S::Error> {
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

    fn next_int(&mut self) -> Result<i32, S::Error> {
        self.count += 1;
        Ok(self.source.next(size_of::<i32>() as u64)? as i32)
    }

    fn next_long_long(&mut self) -> Result<i64, S::Error> {
        self.count += 1;
        self.source.next(size_of::<i64>() as u64)
    }

    /// The value of a width or a precision.
    fn number(&mut self, text: &[u8]) -> Result<i64, S::Error> {
        let limit = MAX_TEXT as i64;
        if text.starts_with(b"*") {
            return Ok(i64::from(self.next_int()?).clamp(-limit, limit));
        }
        Ok(text.iter().fold(0, |number, digit| (number * 10 + i64::from(digit - b'0')).min(limit)))
    }

    fn convert(&mut self, conversion: &Conversion, out: &mut Vec<u8>) -> Result<(), S::Error> {
        // The conversion is spelt again for the host, with numbers in place of `*`.
        let mut spelling = [b"%", conversion.flags].concat();
        // A negative width reads as the flag `-`, and a negative precision as none.
        let width = self.number(conversion.width)?;
        if width != 0 {
            spelling.extend(width.to_string().bytes());
        }
        let mut max_characters = MAX_TEXT;
        if let Some(text) = conversion.precision
            && let Ok(precision) = usize::try_from(self.number(text)?)
        {
            spelling.extend(format!(".{precision}").bytes());
            max_characters = precision;
        }

        let string;
        let (length_modifier, argument) = match (conversion.letter, conversion.length_modifier) {
            (b's', _) => {
                let address = self.next_long_long()? as u64;
                let text = self.source.string(address, max_characters)?;
                string = if address == 0 { c"(null)".into() } else { terminated(text) };
                ("", Argument::String(&string))
            }
            (b'p', _) => ("", Argument::LongLong(self.next_long_long()?)),
            (b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A', _) => {
                ("", Argument::Double(f64::from_bits(self.next_long_long()? as u64)))
            }
            (b'c', _) | (_, []) => ("", Argument::Int(self.next_int()?)),
            (_, b"h") => ("h", Argument::Int(self.next_int()?)),
            (_, b"hh") => ("hh", Argument::Int(self.next_int()?)),
            _ => ("ll", Argument::LongLong(self.next_long_long()?)),
        };
        spelling.extend(length_modifier.bytes());
        spelling.push(conversion.letter);
        // SAFETY: the conversion was put together above to suit the argument. It has no `*`, and is never `%n`.
        unsafe { sys::format(out, &terminated(spelling), argument) };
        Ok(())
    }
}

fn terminated(text: Vec<u8>) -> CString {
    CString::new(text).expect("text that was read up to a NUL holds none")
}
