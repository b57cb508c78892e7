//! Phrases that several messages share.

use std::fmt::Display;
use std::path::Path;

use understudy_options::message::Escaped;

/// "1 byte", "2 bytes".
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "cannot read FILE: why".
pub fn file_error(verb: &str, path: &Path, why: impl Display) -> String {
    format!("cannot {verb} {}: {why}", Escaped(path.display()))
}
