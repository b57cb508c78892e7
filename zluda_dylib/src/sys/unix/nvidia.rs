//! Finds NVIDIA's driver.
//!
//! The loader cannot be asked for it by name, since we have that name. So its search is repeated here, passing over
//! every copy of Understudy.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::{env, fs};

use understudy_options::layers::NVIDIA_DRIVER;
use understudy_options::message::Escaped;

use crate::sys::{self, Library};

const NAME: &str = "libcuda.so.1";

/// Where distributions, containers, WSL and NixOS keep it, for a loader's cache that is missing or stale.
const USUAL_FOLDERS: [&str; 8] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
];

/// The named driver or else the system's, or a message for the user. `own_init` is this library's `cuInit`.
pub fn driver(named: Option<&Path>, own_init: *mut c_void) -> Result<Library, String> {
    if let Some(file) = named {
        return load(file, own_init).map_err(|reason| format!("cannot use {NVIDIA_DRIVER}: {reason}"));
    }
    let mut first_failure = None;
    for file in candidates().filter(|file| file.is_file() && !is_understudy(file)) {
        match load(&file, own_init) {
            Ok(library) => return Ok(library),
            Err(reason) => _ = first_failure.get_or_insert(reason),
        }
    }
    let reason = first_failure.unwrap_or_else(|| format!("no {NAME} of NVIDIA's was found"));
    Err(format!(
        "--backend nvidia needs NVIDIA's driver, but {reason}. Install it, name it with {NVIDIA_DRIVER}, or use \
         --backend cpu"
    ))
}

/// Whether this library is `file`, and another Understudy has loaded it in the place of NVIDIA's driver.
pub fn stands_in_as(file: &Path, own_init: *mut c_void) -> bool {
    let is_this =
        |file: &Path| Library::already_loaded(file).is_some_and(|library| library.symbol("cuInit") == Some(own_init));
    is_this(file) && !is_this(Path::new(NAME))
}

fn load(file: &Path, own_init: *mut c_void) -> Result<Library, String> {
    let library = Library::load(file).map_err(|error| Escaped(error).to_string())?;
    let shown = Escaped(file.display());
    match library.symbol("cuInit") {
        None => Err(format!("{shown} is not a CUDA driver")),
        Some(init) if init == own_init => Err(format!("{shown} is Understudy itself")),
        Some(_) => Ok(library),
    }
}

fn candidates() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    // An empty entry means the working folder, and a bare name would be searched for.
    let on_path: Vec<_> =
        path.iter().flat_map(env::split_paths).map(|dir| Path::new(".").join(dir).join(NAME)).collect();
    let cached = in_loader_cache(&fs::read("/etc/ld.so.cache").unwrap_or_default());
    on_path.into_iter().chain(cached).chain(USUAL_FOLDERS.map(|dir| Path::new(dir).join(NAME)))
}

/// Every format of the cache keeps its paths as C strings.
fn in_loader_cache(cache: &[u8]) -> Vec<PathBuf> {
    let strings = cache.split_inclusive(|&byte| byte == 0).filter_map(|bytes| CStr::from_bytes_with_nul(bytes).ok());
    strings.map(sys::path).filter(|path| path.is_absolute() && path.ends_with(NAME)).map(PathBuf::from).collect()
}

fn is_understudy(file: &Path) -> bool {
    // NVIDIA's is a link to a file such as `libcuda.so.580.95.05`, whose hundred megabytes need not be read.
    let has_release = |file: PathBuf| file.file_name().is_some_and(|name| name.len() > NAME.len() + ".00".len());
    let has_mark = |content: Vec<u8>| memchr::memmem::find(&content, b"UNDERSTUDY_ENGINE").is_some();
    !fs::canonicalize(file).is_ok_and(has_release) && fs::read(file).is_ok_and(has_mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_cache_gives_whole_paths_of_the_driver() {
        let cache =
            b"glibc-ld.so.cache1.1\x02\0\0libcuda.so.1\0/opt/gpu/libcuda.so.1\0/lib/libicudata.so.1\0/lib/libcuda.so\0";
        assert_eq!(in_loader_cache(cache), [Path::new("/opt/gpu/libcuda.so.1")]);
    }
}
