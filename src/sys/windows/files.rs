//! The product's folder on Windows: the command and two DLLs.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::library::{Library, library, write_executable};

pub const COMMAND: &str = "understudy.exe";
pub const INSTALLS: &str = "Write nvcuda.dll and what it needs into a folder";

pub static DRIVER: Library = library!("nvcuda.dll", None, "cuda.dll");
/// Has a program and its children load the driver.
pub static HOOK: Library = library!("understudy_hook.dll", None, "understudy_hook.dll");
pub static ALL: [&Library; 2] = [&DRIVER, &HOOK];

/// Only the driver has a name that a file of NVIDIA's may have.
pub static OF_OTHERS: &[&str] = &[];

/// The libraries are all there is.
pub fn add_extras(_dir: &Path, _command: &Path, _left_out: &[&str]) -> io::Result<()> {
    Ok(())
}

/// Makes a copy, since a link would need a privilege.
pub fn link(path: &Path, target: &Path) -> io::Result<()> {
    write_executable(path, &fs::read(path.with_file_name(target))?)
}

/// Says what `install` has written, and how to use it.
pub fn advise(dir: &Path, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "Installed {}, {} and {COMMAND} in {}", DRIVER.name, HOOK.name, dir.display())?;
    writeln!(out, "Start programs with its `understudy run`: NVIDIA's runtime would not find the driver by itself.")
}
