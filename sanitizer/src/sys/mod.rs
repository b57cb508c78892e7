//! What this crate needs from the operating system.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

pub use system::*;

/// Takes the exit status, and says whether the process should fail instead.
type ExitCheck = Box<dyn FnOnce(i32) -> bool>;

/// Replaces a file's text by what `change` makes of it, while other processes that would do the same wait.
pub fn update_file(path: &Path, change: impl FnOnce(&str) -> String) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    if !file.metadata()?.is_file() {
        // A pipe or a terminal can be neither read back nor rewritten.
        return file.write_all(change("").as_bytes());
    }
    file.lock()?;
    let mut old = Vec::new();
    file.read_to_end(&mut old)?;
    let new = change(&String::from_utf8_lossy(&old));
    file.rewind()?;
    file.write_all(new.as_bytes())?;
    file.set_len(new.len() as u64)
}
