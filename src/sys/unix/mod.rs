//! What the command needs from Linux: the loader's variables, starting programs, and file modes.

pub mod files;
mod loader;
mod process;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result, ensure};

pub use loader::{build_variables, loader_variables, python_variable};
pub use process::{command, end_like, replace_process, supervise};

pub use crate::pytorch::variable as torch_variable;

/// Runs the program that the command stands in for, if it was called by that program's name.
pub fn run_as_other() -> Option<ExitCode> {
    let mut arguments = env::args_os();
    (Path::new(&arguments.next()?).file_stem()? == files::SMI).then(|| understudy_smi::main(arguments))
}

/// The system's version, for a report.
pub fn release() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().to_owned()
}

/// LLVM is part of the command, with every target.
#[cfg(feature = "jit")]
pub fn load_llvm(_: understudy_ir::Target) -> Result<(), String> {
    Ok(())
}

pub fn create_executable(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o755).open(path)
}

/// A lasting folder among the temporary files that no other user can have written to.
pub fn private_temporary_dir() -> Result<PathBuf> {
    // SAFETY: the call has no arguments and cannot fail.
    let user = unsafe { libc::geteuid() };
    let dir = env::temp_dir().join(format!("understudy-{user}"));
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
    let found = created.and_then(|()| fs::symlink_metadata(&dir));
    let found = found.with_context(|| format!("cannot create {}; set UNDERSTUDY_CACHE_DIR", dir.display()))?;
    let is_private = found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0;
    ensure!(is_private, "others can write to {}; set UNDERSTUDY_CACHE_DIR", dir.display());
    Ok(dir)
}
