//! Tells Linux's `perf` the names of code that comes from no file.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

/// `perf` looks nowhere else.
fn map_path() -> String {
    format!("/tmp/perf-{}.map", std::process::id())
}

/// `name` must be one line. An error is for the user.
pub fn name_code(code: Range<usize>, name: impl Display) -> Result<(), String> {
    add_line(code, name).map_err(|error| format!("{} cannot be written: {error}", map_path()))
}

/// Other compilers in the process may be writing the map too.
fn add_line(code: Range<usize>, name: impl Display) -> io::Result<()> {
    // Anyone may have put something under this name: a link to a file of ours, or a pipe that nobody reads.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut map = File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(map_path())?;
    let metadata = map.metadata()?;
    // SAFETY: `geteuid` has no preconditions.
    if !metadata.is_file() || metadata.nlink() != 1 || metadata.uid() != unsafe { libc::geteuid() } {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    map.write_all(format!("{:x} {:x} {name}\n", code.start, code.len()).as_bytes())
}
