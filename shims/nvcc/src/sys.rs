//! What is needed from Linux: to run before a program's `main`, and to start the program afresh.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The standard library's own constructor, which notes the arguments, runs before this one.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        // A panic has printed its message, and must not reach the loader.
        let _ = std::panic::catch_unwind(crate::adjust);
    }
    at_load
};

/// Becomes `program`, which is told that it was called as `name`. Returns only on failure.
pub fn restart(program: &Path, name: &OsStr, arguments: &[OsString]) -> io::Error {
    Command::new(program).arg0(name).args(arguments).exec()
}
