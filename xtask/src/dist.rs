//! Builds the tarball, the wheel and the Windows zip of a release.
//!
//! The first two hold one executable that needs only glibc 2.17 and libgcc_s, and carries the libraries inside.
//! Those cannot be patched after linking, so all that makes them portable is in a script that wraps the linker.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use understudy_testkit::{Tool, distribution, repository, windows};

use crate::install::{self, Llvm};
use crate::{shell, tasks};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const PLATFORM: &str = "manylinux_2_17_x86_64";
/// In `xtask/dist`.
const LINKER: &str = "portable-gcc.sh";
const MAX_WHEEL_BYTES: u64 = 60_000_000;

pub fn run(check: bool) -> Result<()> {
    let target = shell::target_dir();
    let toolchain = install::portable_toolchain()?;
    let out = target.join("dist");
    let command = build(&toolchain, &target.join("portable"))?;
    let for_windows = build_for_windows(&target.join("portable"))?;

    eprintln!("Packing {}", out.display());
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    let mut pack = distribution::packer(&command, &for_windows, &out);
    shell::run(pack.args(["--platform", PLATFORM, "--toolchain"]).arg(&toolchain))?;
    audit(&distribution::wheel_in(&out))?;
    if check {
        let mut cargo = tasks::setup()?.cargo();
        cargo.args(["test", "--locked", "--test", "suite", "--", "--include-ignored", "distribution::"]);
        shell::run(cargo.env(distribution::VARIABLE, &out))?;
    }
    Ok(())
}

/// Builds the command in `dir`, and returns a stripped copy.
fn build(toolchain: &Path, dir: &Path) -> Result<PathBuf> {
    let tool = |name| toolchain.join(format!("bin/x86_64-conda-linux-gnu-{name}"));
    let linker = prepare_linker(toolchain, &tool("gcc"), &dir.join("linker"))?;
    let mut cargo = Llvm::System.cargo();
    cargo.args(["build", "--locked", "--release", "--target", TARGET, "--target-dir"]).arg(dir);
    remap_source_paths(&mut cargo).env(install::LLVM_PREFIX, toolchain).env("CC", tool("gcc"));
    shell::run(cargo.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", linker))?;

    // The libraries inside keep their symbols, through which gdb finds compiled kernels.
    let stripped = dir.join("understudy");
    shell::run(Command::new(tool("strip")).arg(dir.join(TARGET).join("release/understudy")).arg("-o").arg(&stripped))?;
    Ok(stripped)
}

/// Builds the command in `dir`, with its libraries beside it, and returns it.
fn build_for_windows(dir: &Path) -> Result<PathBuf> {
    install::mingw()?;
    let mut cargo = windows::cargo("build");
    cargo.args(tasks::OPTIMISED.iter().filter(|&&flag| flag != "--locked")).arg("--target-dir").arg(dir);
    shell::run(remap_source_paths(&mut cargo).env("CARGO_PROFILE_RELEASE_STRIP", "symbols"))?;
    Ok(dir.join(windows::TARGET).join("release/understudy.exe"))
}

/// Panic messages name source files, and should not name the machine that built them.
fn remap_source_paths(cargo: &mut Command) -> &mut Command {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let remap = |dir: PathBuf, name: &str| format!("--remap-path-prefix={}={name}", dir.display());
    let mut flags = Vec::new();
    if let Some(home) = cargo_home {
        flags.push(remap(home, "cargo"));
    }
    flags.push(remap(Tool::RustSource.dir(), "rust"));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
}

/// Fills `dir` with the script [`LINKER`] and what it expects beside it. Returns the script.
fn prepare_linker(toolchain: &Path, gcc: &Path, dir: &Path) -> Result<PathBuf> {
    let ask = |question| shell::output(Command::new(gcc).arg(question)).context("conda-forge's GCC does not start");
    fs::create_dir_all(dir)?;
    let cxx = PathBuf::from(ask("-print-file-name=libstdc++.a")?);
    for archive in [cxx, toolchain.join("lib/libz.a"), toolchain.join("lib/libzstd.a")] {
        let copy = dir.join(archive.file_name().unwrap_or_default());
        fs::copy(&archive, copy).with_context(|| format!("cannot copy {}", archive.display()))?;
    }
    // LLVM and inkwell ask for these on behalf of parts that we do not use.
    for empty in ["libxml2.a", "libffi.a"] {
        fs::write(dir.join(empty), "!<arch>\n")?;
    }
    fs::write(dir.join("specs"), ask("-dumpspecs")? + "\n")?;
    fs::write(dir.join("gcc"), gcc.as_os_str().as_encoded_bytes())?;
    for source in [LINKER, "missing.c"] {
        fs::copy(repository().join("xtask/dist").join(source), dir.join(source))?;
    }
    Ok(dir.join(LINKER))
}

/// Fails unless the wheel is as portable as its name says, and small enough.
fn audit(wheel: &Path) -> Result<()> {
    let mut show = Command::new(install::python()?);
    show.env("PYTHONPATH", install::auditwheel()?).args(["-m", "auditwheel", "show"]).arg(wheel);
    let report = shell::output(&mut show).with_context(|| format!("{show:?} failed"))?;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    let verdict = format!("is consistent with the following platform tag: \"{PLATFORM}\"");
    ensure!(words.contains(&verdict), "the wheel is not {PLATFORM}. auditwheel says:\n{report}");

    let bytes = fs::metadata(wheel)?.len();
    let size = format!("{:.1} MB of the {} allowed", bytes as f64 / 1e6, MAX_WHEEL_BYTES / 1_000_000);
    ensure!(bytes < MAX_WHEEL_BYTES, "the wheel has {size}");
    println!("auditwheel confirms {PLATFORM}, and the wheel has {size}");
    Ok(())
}
