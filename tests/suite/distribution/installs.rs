//! The tarball, the wheel, the zip and `cargo install`, each as a [`User`] meets it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use understudy_testkit::{Nvcc, Run, command, distribution, repository, windows};

use super::user::User;
use super::{pip_install, release, tarball, wheel};
use crate::messages::says_once;

/// Unpacks the tarball into a folder with an awkward name, and returns that.
fn unpack(user: &User) -> PathBuf {
    let dir = user.path("it's unpacked");
    fs::create_dir(&dir).unwrap();
    Command::new("tar").args(["--strip-components=1", "-xf"]).arg(tarball()).arg("-C").arg(&dir).run().expect_success();
    dir
}

/// Installs into a new virtual environment that the user cannot write to. Returns its `bin`.
fn install_wheel(user: &User, options: &[&Path]) -> PathBuf {
    let bin = user.virtual_environment();
    pip_install(&bin.join("python")).arg(wheel()).args(options).run().expect_success();
    // A development build gathers its libraries beside itself.
    if bin.join("deps").exists() {
        Command::new(bin.join("understudy"))
            .arg("env")
            .env("UNDERSTUDY_CACHE_DIR", user.path(""))
            .run()
            .expect_success();
    }
    Command::new("chmod").args(["-R", "go+rX"]).arg(bin.join("..")).run().expect_success();
    bin
}

#[track_caller]
fn has_licences(dir: &Path, of: &[&str]) {
    let read = |name| fs::read_to_string(dir.join(name)).unwrap();
    assert_eq!(read("LICENSE-MIT"), fs::read_to_string(repository().join("LICENSE-MIT")).unwrap());
    assert!(read("LICENSE-APACHE").contains("Apache License") && read("RUST-LIBRARY.html").contains("Rust"));
    let others = read("THIRD-PARTY.txt");
    assert!(of.iter().all(|name| others.contains(&format!("\n{name} "))), "{of:?}");
}

#[test]
fn the_tarball_runs_a_sample_with_the_jit() {
    let user = User::new();
    let dir = unpack(&user);
    user.has_the_jit(&dir.join("understudy"));
    has_licences(&dir.join("licenses"), &["clap", "inkwell", "ruzstd", "cranelift-entity"]);
    Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(release()).run().expect_success();
}

#[test]
fn the_zip_runs_kernels_under_wine_and_compiles_them_once_it_has_llvm() {
    let root = tempfile::tempdir().unwrap();
    let mut unzip = Command::new("python3");
    unzip.args(["-m", "zipfile", "--extract"]).arg(release().join(distribution::ZIP)).arg(root.path());
    unzip.run().expect_success();
    let dir = root.path().join("understudy");
    has_licences(&dir.join("licenses"), &["clap", "inkwell", "Detours", "MinGW-w64"]);
    let passes_under = |engine| {
        let mut run = windows::wine(dir.join("understudy.exe"));
        run.args(["run", "--require-gpu-use", "--engine", engine, "--cache-dir", &windows::path(root.path())]);
        crate::windows::runs_every_kernel(run.arg(windows::path(&crate::windows::driver())));
    };
    passes_under("auto");
    windows::add_llvm(&dir);
    passes_under("jit");
}

#[test]
fn the_wheel_runs_a_sample_with_the_jit_and_leaves_nothing_when_it_is_removed() {
    let user = User::new();
    let bin = install_wheel(&user, &[Path::new("--no-index")]);
    user.has_the_jit(&bin.join("understudy"));

    let script = "import subprocess, sys, understudy; understudy.activate(); subprocess.run(sys.argv[1], check=True)";
    let outcome = user.command(bin.join("python")).args(["-c", script, "./vector_add"]).run().expect_success();
    assert_eq!(outcome.stdout, "ok\n");

    let script = "from importlib.metadata import files\n\
                  print(next(file.locate().parent for file in files('understudy') if file.name == 'LICENSE-MIT'))";
    let licences = user.command(bin.join("python")).args(["-c", script]).run().expect_success().stdout;
    has_licences(licences.trim_end().as_ref(), &["clap", "inkwell"]);

    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python"]).arg(bin.join("python")).args(["uninstall", "--yes", "understudy"]);
    pip.run().expect_success();
    assert!(!bin.join("understudy").exists() && !Path::new(licences.trim_end()).exists());
}

#[test]
#[ignore = "downloads numba-cuda: `cargo xtask dist --check` runs it"]
fn pytest_passes_a_numba_test_in_a_new_environment() {
    let user = User::new();
    let pins = repository().join("tests/clients/numba-cuda/requirements.txt");
    let bin = install_wheel(&user, &[Path::new("--requirement"), &pins]);
    let mut pytest = user.command(bin.join("pytest"));
    pytest.arg("--understudy").arg(user.give(&repository().join("python/tests/clients/test_numba.py")));
    let outcome = pytest.env("UNDERSTUDY_ENGINE", "jit").run().expect_success();
    assert!(outcome.stdout.contains(" 2 passed"), "{outcome}");
}

/// auditwheel sees only the command, and not the libraries inside it.
#[test]
#[ignore = "holds only for a release: `cargo xtask dist --check` runs it"]
fn every_file_of_a_release_needs_only_an_old_system() {
    const SYSTEM: [&str; 8] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util", "ld-linux-x86-64"];
    let user = User::new();
    let dir = unpack(&user);
    has_licences(&dir.join("licenses"), &["llvmdev", "zlib", "zstd-static", "libstdcxx-devel_linux-64"]);
    let files = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.is_file()) {
        let mut readelf = Command::new("readelf");
        let facts = readelf.args(["--dynamic", "--version-info", "--notes"]).arg(&file).run().expect_success().stdout;
        let needed = facts.split("Shared library: [").skip(1).filter_map(|rest| rest.split(".so").next());
        let minors = facts.split("GLIBC_2.").skip(1).filter_map(|rest| rest.split(['.', ' ', ')']).next());
        assert!(needed.into_iter().all(|name| SYSTEM.contains(&name.trim_start_matches("lib"))), "{file:?}: {facts}");
        assert!(minors.map(|minor| minor.parse::<u32>().unwrap()).max().unwrap() <= 17, "{file:?}: {facts}");
        assert!(!facts.contains("PATH)") && facts.contains("Build ID"), "{file:?}: {facts}");
    }
}

/// Installs the last commit. Returns the command.
fn cargo_install(user: &User, adapt: impl FnOnce(&mut Command) -> &mut Command) -> PathBuf {
    let mut git = Command::new("git");
    let commit = git.current_dir(repository()).args(["rev-parse", "HEAD"]).run().expect_success().stdout;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(user.path("")).args(["install", "--git", &format!("file://{}", repository().display())]);
    cargo.args(["understudy", "--locked", "--rev", commit.trim_end()]);
    cargo.arg("--target-dir").arg(command().with_file_name("../cargo-install"));
    adapt(&mut cargo).arg("--root").arg(user.path("cargo")).run_with(&[], Duration::from_secs(3600)).expect_success();
    user.path("cargo/bin/understudy")
}

#[test]
#[ignore = "makes a release build: `cargo xtask dist --check` runs it"]
fn cargo_install_runs_a_sample_with_the_jit() {
    let user = User::new();
    user.has_the_jit(&cargo_install(&user, |cargo| cargo));
}

#[test]
#[ignore = "makes a release build: `cargo xtask dist --check` runs it"]
fn cargo_install_without_llvm_interprets_and_says_so_once() {
    let user = User::new();
    let understudy =
        cargo_install(&user, |cargo| cargo.arg("--no-default-features").env("LLVM_SYS_221_PREFIX", "/nonexistent"));
    // The kernel is launched until there is a message, which comes from another thread once it is hot.
    let script = r#"until [ -s said ]; do /bin/sleep 0.1; done | "$0" run "$1" 64 1000 2> said; /bin/cat said >&2"#;
    let program = user.give(&Nvcc::new("tests/programs/hot_kernel.cu").program());
    let outcome = user.command("/bin/sh").args(["-c", script]).args([&understudy, &program]).run();
    assert_eq!(outcome.stdout, "ok\n", "{outcome}");
    says_once(&outcome, &["in the interpreter", "has no compiler"]);
}
