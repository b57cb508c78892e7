//! Finds the command and the library that cargo built along with the running test or benchmark.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::sys;

/// The values of `--engine` that every kernel must pass under.
pub const ENGINES: [&str; 2] = ["interpreter", "jit"];

/// The root of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the kit lies two folders down")
}

/// The files with `extension` in `dir`, in order. A relative `dir` starts at the root of the repository.
pub fn files_in(dir: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let dir = repository().join(dir);
    let entries = fs::read_dir(&dir).unwrap_or_else(|error| panic!("cannot list {}: {error}", dir.display()));
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.sort();
    files
}

/// `target/debug` or `target/release`: xtask lies in it, and test binaries in its `deps`.
fn profile_dir() -> PathBuf {
    let mut dir = env::current_exe().expect("the running program has a path");
    dir.pop();
    if dir.ends_with("deps") {
        dir.pop();
    }
    dir
}

/// The built `understudy` command.
pub fn command() -> PathBuf {
    profile_dir().join("understudy")
}

/// A folder with `libcuda.so.1`, `libcuda.so` and the command, linked to the current build.
pub fn library_dir() -> &'static Path {
    static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
        let dir = profile_dir().join("test-driver");
        fs::create_dir_all(&dir).expect("the target folder is writable");
        let library = "../deps/libcuda.so";
        for (name, target) in [("libcuda.so.1", library), ("libcuda.so", library), ("understudy", "../understudy")] {
            sys::ensure_link(Path::new(target), &dir.join(name)).expect("the target folder is writable");
        }
        dir
    });
    &DIR
}

/// The built `libcuda.so.1`. The command lies beside it, so the JIT works with no further setting.
pub fn library() -> PathBuf {
    let library = library_dir().join("libcuda.so.1");
    assert!(library.exists(), "{} leads nowhere: the driver library was not built", library.display());
    library
}

/// Keeps the developer's own Understudy settings and kernel cache away from a child process.
pub fn with_test_settings(child: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("UNDERSTUDY_") && name != "UNDERSTUDY_TOOLS_DIR") {
            child.env_remove(name);
        }
    }
    // Cargo points this at its own folders, which hold a `libcuda.so`: a test must say how the driver is found.
    child.env_remove("LD_LIBRARY_PATH").env("UNDERSTUDY_CACHE_DIR", profile_dir().join("test-cache"))
}

/// The `understudy` command with [`with_test_settings`], ready for its arguments.
pub fn understudy() -> Command {
    let mut understudy = Command::new(command());
    with_test_settings(&mut understudy);
    understudy
}
