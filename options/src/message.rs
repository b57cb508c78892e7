//! The one way that Understudy speaks to the user.
//!
//! We are a guest in the program's process: we write to standard error only, and only when something is wrong or slow.
//! A message is one write, so that threads and processes don't interleave, and a failed write is ignored. No control
//! character but a line break gets through; wrap a program's own text in [`Escaped`] so that it cannot add lines
//! either.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write as _};
use std::io::{IsTerminal, Write as _};
use std::sync::{Mutex, PoisonError};

/// Bounds what [`say_once`] remembers. Beyond this many distinct messages it says nothing.
const MAX_REMEMBERED: usize = 4096;

/// Writes `understudy: MESSAGE` and a line break to standard error.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(line(&message.to_string()).as_bytes());
}

/// Like [`say`], unless this process has said exactly this before.
pub fn say_once(message: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let message = message.to_string();
    let is_new = {
        let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
        said.len() < MAX_REMEMBERED && said.insert(message.clone())
    };
    if is_new {
        say(message);
    }
}

/// Like [`say`], but only to a terminal: for progress, which would be noise in a log.
pub fn say_on_terminal(message: impl Display) {
    if std::io::stderr().is_terminal() {
        say(message);
    }
}

fn line(message: &str) -> String {
    let mut text = String::from("understudy: ");
    for part in message.trim_end_matches('\n').split('\n') {
        let _ = writeln!(text, "{}", Escaped(part));
    }
    text
}

/// A C++ symbol as its source spells it. Any other is left as it is.
pub fn demangle(symbol: &str) -> String {
    if symbol.starts_with("_Z")
        && let Ok(parsed) = cpp_demangle::Symbol::new(symbol)
        && let Ok(name) = parsed.demangle()
    {
        return name;
    }
    symbol.to_owned()
}

/// Shows text from a user's program, with whatever could steer a terminal or forge a line written as an escape.
pub struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.to_string().chars() {
            let reorders_or_breaks = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders_or_breaks { write!(f, "{}", c.escape_default())? } else { f.write_char(c)? }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_text_stays_text() {
        assert_eq!(Escaped("a\x1b[2J\né\u{202e}").to_string(), "a\\u{1b}[2J\\né\\u{202e}");
    }

    #[test]
    fn a_message_keeps_its_line_breaks_and_no_other_control() {
        assert_eq!(line("bad\r\n  --> here\n"), "understudy: bad\\r\n  --> here\n");
    }
}
