//! Forwarding, and the layers that intercept calls.
//!
//! Our own CPU driver takes the place of NVIDIA's. That copy reads its settings from `UNDERSTOOD_*`, so it can have
//! other ones than the library in front of it, which cannot tell that it is Understudy.

mod forwarding;
mod memory;
mod summary;
mod trace;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use understudy_testkit::{Nvcc, library, library_dir, understudy};

/// A folder whose `libcuda.so.1` stands for NVIDIA's.
fn stand_in_dir() -> &'static Path {
    static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut content = fs::read(library()).unwrap();
        for at in memchr::memmem::find_iter(&content, b"UNDERSTUDY_").collect::<Vec<_>>() {
            content[at..][..b"UNDERSTOOD".len()].copy_from_slice(b"UNDERSTOOD");
        }
        let dir = library_dir().with_file_name("test-stand-in");
        fs::create_dir_all(&dir).unwrap();
        // Another test process may be running on the last copy.
        let draft = tempfile::NamedTempFile::new_in(&dir).unwrap();
        fs::write(&draft, content).unwrap();
        draft.persist(dir.join("libcuda.so.1")).unwrap();
        dir
    });
    &DIR
}

pub fn stand_in() -> PathBuf {
    stand_in_dir().join("libcuda.so.1")
}

/// `understudy run` on the CPU, ready for further options.
fn direct() -> Command {
    let mut run = understudy();
    run.args(["run", "--engine", "interpreter"]);
    run
}

/// `understudy run` in front of the stand-in.
fn forwarded() -> Command {
    let mut run = understudy();
    run.args(["run", "--backend", "nvidia", "--nvidia-driver"]).arg(stand_in()).env("UNDERSTOOD_ENGINE", "interpreter");
    run
}

const BACK_ENDS: [fn() -> Command; 2] = [direct, forwarded];

fn traced() -> PathBuf {
    Nvcc::new("tests/programs/traced.cu").flags(["-lcuda"]).program()
}

/// Panics unless one line of `text` has all of the parts.
#[track_caller]
fn expect_line(text: &str, parts: &[&str]) {
    assert!(text.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no line has {parts:?} in\n{text}");
}
