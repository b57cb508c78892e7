//! Escapes the program's text for both forms of the trace.

use std::io::{self, Write};

use serde::Serializer as _;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};

/// Appends the inside of a JSON string, in which nothing can steer a terminal or break a line either.
pub fn write_escaped(out: &mut Vec<u8>, text: &str) {
    Serializer::with_formatter(out, TerminalSafe).serialize_str(text).expect("writing to a vector cannot fail");
}

pub fn escaped(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    write_escaped(&mut bytes, text);
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

/// Leaves out a string's quotes, and escapes more than JSON requires. Every control character but the line feed is
/// written as its code.
struct TerminalSafe;

/// The C1 controls with delete, the line and paragraph separators, and the controls of text direction.
fn steers_terminal(c: char) -> bool {
    matches!(c, '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Formatter for TerminalSafe {
    fn begin_string<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }

    fn end_string<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }

    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, mut fragment: &str) -> io::Result<()> {
        while let Some((index, c)) = fragment.char_indices().find(|&(_, c)| steers_terminal(c)) {
            write!(out, "{}\\u{:04x}", &fragment[..index], u32::from(c))?;
            fragment = &fragment[index + c.len_utf8()..];
        }
        out.write_all(fragment.as_bytes())
    }

    fn write_char_escape<W: Write + ?Sized>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        let escape = match escape {
            CharEscape::Backspace => CharEscape::AsciiControl(b'\x08'),
            CharEscape::Tab => CharEscape::AsciiControl(b'\t'),
            CharEscape::FormFeed => CharEscape::AsciiControl(b'\x0c'),
            CharEscape::CarriageReturn => CharEscape::AsciiControl(b'\r'),
            other => other,
        };
        CompactFormatter.write_char_escape(out, escape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_gets_through() {
        let text = "a\"\\/\n\t\r\x08\x0c\x1b\x7fé\u{85}\u{202e}z\u{2066}";
        assert_eq!(escaped(text), r#"a\"\\/\n\u0009\u000d\u0008\u000c\u001b\u007fé\u0085\u202ez\u2066"#);
        assert_eq!(serde_json::from_str::<String>(&format!("\"{}\"", escaped(text))).unwrap(), text);
    }
}
