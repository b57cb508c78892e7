//! What the command needs from Linux: its dynamic loader's variables, `exec`, and file modes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io, mem, ptr};

use anyhow::{Context, Result, ensure};

pub use std::os::unix::fs::symlink;

/// AddressSanitizer refuses to start when any library is preloaded before its own. Ours replaces none of its functions.
const SANITIZER_OPTION: &[u8] = b"verify_asan_link_order=0";

/// The variables that make a program load the library `name` in `dir`, however it asks for the driver. Preloading
/// beats the program's own run path, and the search path serves `dlopen("libcuda.so")`. What the user has in these
/// variables stays, and setting them twice changes nothing.
pub fn loader_variables(dir: &Path, name: &str) -> Result<Vec<(&'static str, OsString)>> {
    let library = dir.join(name);
    let (dir_bytes, library) = (dir.as_os_str().as_bytes(), library.as_os_str().as_bytes());
    ensure!(
        !dir_bytes.iter().any(|byte| b":;".contains(byte)),
        "the loader cannot use {}: its name has `:` or `;`",
        dir.display()
    );
    // LD_PRELOAD has no way to quote a space, but it may leave the folder to the search path.
    let preload = if library.contains(&b' ') { name.as_bytes() } else { library };
    let is_driver = |entry: &[u8]| Path::new(OsStr::from_bytes(entry)).ends_with(name);

    let mut preloads = entries("LD_PRELOAD", b": ", is_driver);
    preloads.push(preload.to_vec());
    let led_by =
        |variable, first: &[u8]| [vec![first.to_vec()], entries(variable, b":", |entry| entry == first)].concat();
    let lists = [
        ("LD_PRELOAD", preloads),
        ("LD_LIBRARY_PATH", led_by("LD_LIBRARY_PATH", dir_bytes)),
        ("ASAN_OPTIONS", led_by("ASAN_OPTIONS", SANITIZER_OPTION)),
    ];
    Ok(lists.map(|(variable, list)| (variable, OsString::from_vec(list.join(&b':')))).into())
}

/// The items of a list in a variable, but for the unwanted ones.
fn entries(variable: &str, separators: &[u8], is_unwanted: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    let Some(list) = env::var_os(variable).filter(|list| !list.is_empty()) else { return Vec::new() };
    let items = list.as_bytes().split(|byte| separators.contains(byte));
    items.filter(|item| !is_unwanted(item)).map(<[u8]>::to_vec).collect()
}

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor can see what our parent had chosen.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_SIGPIPE: extern "C" fn() = {
    extern "C" fn remember() {
        // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the old one.
        let action = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
            action
        };
        SIGPIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
    }
    remember
};

/// Becomes `program`, with the signal dispositions that we were started with. Returns only on failure.
pub fn replace_process(program: &mut Command) -> io::Error {
    if SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed) {
        // SAFETY: the hook only sets a disposition, which is safe at any point.
        unsafe {
            program.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            })
        };
    }
    program.exec()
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
