//! Formats a kernel's `printf`. As with NVIDIA's driver, each conversion is done by the host's C library.

use std::ffi::CString;

use crate::sys::{self, Argument};

/// CUDA's limit. Further conversions are printed as they are written.
const MAX_ARGUMENTS: u64 = 32;
/// Bounds a string that has lost its end, and a field's width and precision.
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
    let mut arguments = Arguments { source, count: 0 };
    arguments.print(format, out).map(|()| arguments.count)
}

struct Arguments<'a, S> {
    source: &'a mut S,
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

impl<S: Source> Arguments<'_, S> {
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

    fn next(&mut self, size: u64) -> Result<i64, S::Error> {
        self.count += 1;
        self.source.next(size)
    }

    /// A width or precision.
    fn number(&mut self, text: &[u8]) -> Result<i64, S::Error> {
        let limit = MAX_TEXT as i64;
        if text.starts_with(b"*") {
            return Ok(i64::from(self.next(4)? as i32).clamp(-limit, limit));
        }
        Ok(text.iter().fold(0, |number, digit| (number * 10 + i64::from(digit - b'0')).min(limit)))
    }

    fn convert(&mut self, conversion: &Conversion, out: &mut Vec<u8>) -> Result<(), S::Error> {
        // A negative width reads as the flag `-`, and a negative precision as none.
        let width = Some(self.number(conversion.width)?).filter(|&width| width != 0);
        let precision = conversion.precision.map(|text| self.number(text)).transpose()?.filter(|&it| it >= 0);
        let string;
        let (size, argument) = match (conversion.letter, conversion.size) {
            (b's', _) => {
                let address = self.next(8)? as u64;
                let text = self.source.string(address, precision.map_or(MAX_TEXT, |it| it as usize))?;
                string = if address == 0 { c"(null)".into() } else { terminated(text) };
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
        unsafe { sys::format(out, &spelling, argument) };
        Ok(())
    }
}

fn terminated(text: Vec<u8>) -> CString {
    CString::new(text).expect("text that was read up to a NUL holds none")
}
