//! What the command needs from Windows: starting programs with our DLLs inside, and LLVM.

pub mod files;
#[cfg(feature = "jit")]
mod llvm;
mod process;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use anyhow::Result;
use windows_sys::Win32::System::SystemInformation::OSVERSIONINFOW;

use super::Variable;
#[cfg(feature = "jit")]
pub use llvm::load as load_llvm;
pub use process::{command, end_like, replace_process, supervise};

/// No variable has a say in which `nvcuda.dll` a program gets.
pub fn loader_variables(_: &Path) -> Result<Vec<Variable>> {
    Ok(Vec::new())
}

/// Puts `dir` on the search path, where some programs look for the driver before they load it.
pub fn build_variables(dir: &Path) -> Option<Variable> {
    let mut path = env::var_os("PATH").unwrap_or_default();
    if env::split_paths(&path).all(|entry| entry != dir) {
        path.push(";");
        path.push(env::join_paths([dir]).ok()?);
    }
    Some(("PATH", path))
}

/// PyTorch's operators are replaced only on Linux.
pub fn torch_variable(_: &Path) -> Option<Variable> {
    None
}

/// Only on Linux does the command stand in for `nvidia-smi`.
pub fn run_as_other() -> Option<ExitCode> {
    None
}

/// The system's version, for a report.
pub fn release() -> String {
    // The usual call gives a program without a manifest the version of Windows 8.
    #[link(name = "ntdll")]
    unsafe extern "system" {
        fn RtlGetVersion(version: &mut OSVERSIONINFOW) -> i32;
    }
    let mut version = OSVERSIONINFOW { dwOSVersionInfoSize: size_of::<OSVERSIONINFOW>() as u32, ..Default::default() };
    // SAFETY: the result says what size it has.
    unsafe { RtlGetVersion(&mut version) };
    format!("{}.{}.{}", version.dwMajorVersion, version.dwMinorVersion, version.dwBuildNumber)
}

pub fn create_executable(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

/// A lasting folder among the temporary files, which are each user's own.
pub fn private_temporary_dir() -> Result<PathBuf> {
    Ok(env::temp_dir().join("understudy"))
}
