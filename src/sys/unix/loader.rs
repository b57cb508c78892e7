//! The variables through which Linux's loader, linker and shell find our files.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, ensure};

use super::files::{COMPILERS, DRIVER};
use crate::sys::Variable;

/// AddressSanitizer refuses to start when any library is preloaded before its own. Ours replace none of its functions.
const SANITIZER_OPTION: &[u8] = b"verify_asan_link_order=0";

/// Where shells look for programs when `PATH` is not set.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// The variables that make a program load the libraries in `dir`, however it asks for them. Preloading
/// beats the program's own run path, and the search path serves `dlopen("libcuda.so")`. What the user has in these
/// variables stays, and setting them twice changes nothing.
pub fn loader_variables(dir: &Path) -> Result<Vec<Variable>> {
    // A folder that was copied by hand may have only the driver.
    let mut preloaded = vec![COMPILERS.name, DRIVER.name];
    preloaded.retain(|name| dir.join(name).exists());
    ensure!(
        !bytes(dir).iter().any(|byte| b":;".contains(byte)),
        "the loader cannot use {}: its name has `:` or `;`",
        dir.display()
    );
    let is_replaced = |entry: &[u8]| preloaded.iter().any(|name| Path::new(OsStr::from_bytes(entry)).ends_with(name));
    let mut preloads = entries("LD_PRELOAD", b": ", is_replaced);
    // LD_PRELOAD has no way to quote a space, but it may leave the folder to the search path.
    let prefix = if bytes(dir).contains(&b' ') { Path::new("") } else { dir };
    preloads.extend(preloaded.iter().map(|name| bytes(&prefix.join(name)).to_vec()));
    Ok(vec![
        joined("LD_PRELOAD", &preloads),
        joined("LD_LIBRARY_PATH", &with_first("LD_LIBRARY_PATH", bytes(dir))),
        joined("ASAN_OPTIONS", &with_first("ASAN_OPTIONS", SANITIZER_OPTION)),
    ])
}

/// The variables that make a shell find the programs in `dir`, and a linker its libraries. CMake reads the first too.
pub fn build_variables(dir: &Path) -> [Variable; 2] {
    let mut programs = entries("PATH", b":", |_| false);
    // A folder that is on the path already may hold other programs, which must not come to hide the user's.
    if !programs.iter().any(|entry| entry == bytes(dir)) {
        programs.insert(0, bytes(dir).to_vec());
    }
    if env::var_os("PATH").is_none() {
        programs.push(DEFAULT_PATH.to_vec());
    }
    [joined("PATH", &programs), joined("LIBRARY_PATH", &with_first("LIBRARY_PATH", bytes(dir)))]
}

/// The variable that makes Python look in `dir` first.
pub fn python_variable(dir: &Path) -> Variable {
    joined("PYTHONPATH", &with_first("PYTHONPATH", bytes(dir)))
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn joined(variable: &'static str, list: &[Vec<u8>]) -> Variable {
    (variable, OsString::from_vec(list.join(&b':')))
}

fn with_first(variable: &str, first: &[u8]) -> Vec<Vec<u8>> {
    [vec![first.to_vec()], entries(variable, b":", |entry| entry == first)].concat()
}

/// The items of a list in a variable, but for the unwanted ones.
fn entries(variable: &str, separators: &[u8], is_unwanted: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    let Some(list) = env::var_os(variable).filter(|list| !list.is_empty()) else { return Vec::new() };
    let items = list.as_bytes().split(|byte| separators.contains(byte));
    items.filter(|item| !is_unwanted(item)).map(<[u8]>::to_vec).collect()
}
