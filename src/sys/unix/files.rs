//! The product's folder on Linux: the libraries under the names that linkers look for, the Python files, and
//! `nvidia-smi`, which is a link to the command.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::library::{Library, library, replace, write_executable};
use crate::pytorch;

pub const COMMAND: &str = "understudy";
pub(super) const SMI: &str = "nvidia-smi";
pub const INSTALLS: &str =
    "Write libcuda.so.1 and what it needs into a folder, for LD_PRELOAD, LD_LIBRARY_PATH or a container";

pub static DRIVER: Library = library!("libcuda.so.1", Some("libcuda.so"), "libcuda.so");
/// Gets PTX out of NVIDIA's compilers. It is only ever preloaded.
pub static COMPILERS: Library = library!("libunderstudy_compilers.so", None, "libunderstudy_compilers.so");
static NVML: Library = library!("libnvidia-ml.so.1", Some("libnvidia-ml.so"), "libunderstudy_nvml.so");
pub static ALL: [&Library; 3] = [&DRIVER, &COMPILERS, &NVML];

/// The names under which a file that is not ours is left alone, and the rest installed all the same.
pub static OF_OTHERS: &[&str] = &[NVML.name, SMI, NVML.link_name.unwrap()];

pub fn add_extras(dir: &Path, command: &Path, left_out: &[&str]) -> io::Result<()> {
    for (path, text) in pytorch::files(dir) {
        fs::create_dir_all(path.parent().unwrap_or(dir))?;
        write_executable(&path, text.as_bytes())?;
    }
    if left_out.contains(&SMI) { Ok(()) } else { link(&dir.join(SMI), command) }
}

pub fn link(path: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|present| present == target) {
        return Ok(());
    }
    replace(path, |draft| symlink(target, draft))
}

/// Says what `install` has written, and how to use it.
pub fn advise(dir: &Path, out: &mut impl Write) -> io::Result<()> {
    let driver = DRIVER.name;
    writeln!(out, "Installed {driver}, libcuda.so and {COMMAND} in {}", dir.display())?;
    writeln!(out, "Put that folder on LD_LIBRARY_PATH, or its {driver} in LD_PRELOAD.")?;
    writeln!(out, "It also has {} and {SMI}, and {} to preload for compilers.", NVML.name, COMPILERS.name)
}
