//! The parsers that several settings share. An error is a description of the good values.

use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::path::PathBuf;

/// Case and surrounding blanks never matter in a value that is not a path.
pub fn word(value: &OsStr) -> String {
    value.to_string_lossy().trim().to_ascii_lowercase()
}

pub fn switch(value: &OsStr) -> Result<bool, String> {
    match &*word(value) {
        "on" | "1" => Ok(true),
        "off" | "0" => Ok(false),
        _ => Err("on or off".into()),
    }
}

pub fn count(value: &OsStr, max: u32) -> Result<NonZeroU32, String> {
    let count = word(value).parse().ok().filter(|count: &NonZeroU32| count.get() <= max);
    count.ok_or_else(|| format!("a whole number from 1 to {max}"))
}

/// Made absolute now, because the program may change its working directory before the path is used.
pub fn path(value: &OsStr) -> Result<PathBuf, String> {
    std::path::absolute(value).map_err(|_| "a path".to_owned())
}
