//! Builds the product for Windows, and runs programs on it under Wine.

mod llvm_bridge;
mod mingw;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::cross::{self, Launch};
use crate::{Run, Tool, command, with_test_settings};
pub use mingw::{Binding, Mingw, runtime};

pub const TARGET: &str = "x86_64-pc-windows-gnu";
/// With Windows' own threads, so that the product links no library for them.
pub const GCC: &str = "x86_64-w64-mingw32-gcc-win32";
const GXX: &str = "x86_64-w64-mingw32-g++-win32";
pub use llvm_bridge::WINEGCC;
pub use mingw::GXX as TESTS_GXX;

/// `cargo SUBCOMMAND` for [`TARGET`].
pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = cross::cargo(subcommand, TARGET);
    cargo.envs([("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER", GCC), ("CC_x86_64_pc_windows_gnu", GCC)]);
    // The C++ library is linked statically, or Detours would need a DLL of MinGW's.
    cargo.envs([("CXX_x86_64_pc_windows_gnu", GXX), ("CXXSTDLIB_x86_64_pc_windows_gnu", "static:-bundle=stdc++")]);
    cargo
}

/// The path by which a Windows program finds one of our files.
pub fn path(file: &Path) -> String {
    format!("Z:{}", file.display()).replace('/', "\\")
}

/// Runs a Windows program in the Wine installation `prefix`.
pub fn wine_in(prefix: &Path, program: impl AsRef<OsStr>) -> Command {
    let mut wine = Command::new("wine");
    wine.env("WINEPREFIX", prefix).env("WINEDEBUG", "-all").env("LC_ALL", "C.UTF-8").env_remove("DISPLAY");
    // Nothing is offered for download, and a crash starts no debugger.
    wine.env("WINEDLLOVERRIDES", "mscoree,mshtml,winedbg.exe=").arg(program);
    wine
}

/// Runs a Windows program, with none of the developer's settings.
pub fn wine(program: impl AsRef<OsStr>) -> Command {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = Tool::Wine.prefix();
        // Wine's services take seconds to start, so they stay for a while. This fails if they are there already.
        let _ = Command::new("wineserver").env("WINEPREFIX", &prefix).arg("-p20").status();
        prefix
    });
    let mut wine = wine_in(&PREFIX, program);
    with_test_settings(&mut wine).env("UNDERSTUDY_CACHE_DIR", path(&command().with_file_name("test-cache/windows")));
    wine
}

/// The `understudy.exe` that cargo built, which finds no LLVM.
pub fn built_command() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let dir = cross::build(cargo("build").args(["--no-default-features", "--features", "jit"]), TARGET);
        dir.join("understudy.exe")
    });
    &BUILT
}

/// Puts a stand-in for LLVM's DLL into `dir`.
pub fn add_llvm(dir: &Path) {
    fs::copy(llvm_bridge::library(), dir.join("LLVM-C.dll")).expect("the folder is writable");
}

/// `understudy.exe`, installed with LLVM beside it and ready for its arguments.
pub fn understudy() -> Command {
    static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
        let dir = built_command().with_file_name("Program Files");
        wine(built_command()).args(["install", &path(&dir)]).run().expect_success();
        add_llvm(&dir);
        dir.join("understudy.exe")
    });
    wine(&*INSTALLED)
}

/// The program that runs a [`Launch`] on Windows.
pub fn launcher(engine: &str) -> Command {
    let mut run = understudy();
    run.args(["run", "--engine", engine, &path(&Mingw::new([Launch::LAUNCHER]).program(Binding::Imported))]);
    run
}
