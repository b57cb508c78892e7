//! What the tasks do once their tools are there.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;
use understudy_testkit::{Nvcc, cross, files_in, repository};

use crate::install::{self, Llvm};
use crate::{clients, shell, tools};

/// An optimised build that uses the library beside it, and so need not build a second one to embed.
pub const OPTIMISED: [&str; 5] = ["--locked", "--profile=release", "--no-default-features", "--features", "jit"];

/// Installs all that the tests need.
pub fn setup() -> Result<Llvm> {
    install::nvcc()?;
    install::older_runtimes()?;
    install::arm()?;
    install::windows()?;
    install::nvml()?;
    install::cmake()?;
    install::gdb_and_lcov()?;
    install::jdk_and_mpi()?;
    install::pythons()?;
    install::hip()?;
    install::libclang()?;
    clients::install_wheels()?;
    Llvm::ensure()
}

pub fn test() -> Result<()> {
    let llvm = setup()?;
    for check in [
        "fmt --all --check",
        "clippy --locked --workspace --all-targets --features understudy_fuzz/libfuzzer -- -D warnings",
        "clippy --locked --no-default-features -- -D warnings",
        "test --locked --workspace",
    ] {
        eprintln!("Running cargo {check}");
        shell::run(llvm.cargo().args(check.split(' ')))?;
    }
    lint_for_msvc()?;
    tools::check()?;
    tools::structure()?;
    clients::lint()?;
    lint_workflows()?;
    check_dependencies()?;
    clients::run_slices(&install_copy(&understudy_testkit::command())?)
}

/// Nothing is linked, so Detours, which would need Microsoft's compiler, is not built.
fn lint_for_msvc() -> Result<()> {
    const TARGET: &str = "x86_64-pc-windows-msvc";
    eprintln!("Running cargo clippy for {TARGET}");
    let mut clippy = cross::cargo("clippy", TARGET);
    clippy.arg(format!("--config=target.{TARGET}.detours.rustc-link-lib=[]"));
    // In this profile the macros have been built for the tests already.
    shell::run(clippy.args("--profile=emulated --no-default-features --features=jit -- -D warnings".split(' ')))
}

/// Checks the workflows, their use of the action, and the action's scripts.
fn lint_workflows() -> Result<()> {
    let [actionlint, shellcheck] = install::workflow_linters()?;
    eprintln!("Running actionlint and shellcheck");
    let mut check = Command::new(actionlint);
    shell::run(check.arg("-shellcheck").arg(&shellcheck).args(files_in(".github/workflows", "yml")))?;
    shell::run(Command::new(shellcheck).args(["action", "xtask/dist"].into_iter().flat_map(|dir| files_in(dir, "sh"))))
}

/// Holds every crate that we depend on to `deny.toml`.
fn check_dependencies() -> Result<()> {
    let cargo_deny = install::cargo_deny()?;
    eprintln!("Running cargo deny");
    for manifest in [repository().join("Cargo.toml"), tools::manifest()] {
        let mut deny = Command::new(&cargo_deny);
        deny.current_dir(repository()).args(["--locked", "--workspace", "--manifest-path"]).arg(manifest);
        deny.args(["check", "--config"]).arg(repository().join("deny.toml"));
        shell::run(deny.args(["--allow", "license-not-encountered", "licenses", "bans", "sources"]))?;
    }
    Ok(())
}

/// Builds Understudy for a client's tests, and returns its library.
pub fn install_for_clients(optimised: bool) -> Result<PathBuf> {
    let flags = if optimised { &OPTIMISED[..] } else { &[] };
    shell::run(Llvm::ensure()?.cargo().arg("build").args(flags))?;
    install_copy(&if optimised { optimised_command() } else { understudy_testkit::command() })
}

/// A copy of the product, so that a long run is not disturbed by the next build. Returns its library.
fn install_copy(command: &Path) -> Result<PathBuf> {
    let dir = command.with_file_name("installed");
    shell::run(Command::new(command).arg("install").arg(&dir).stdout(Stdio::null()))?;
    Ok(dir.join("libcuda.so.1"))
}

fn optimised_command() -> PathBuf {
    shell::target_dir().join("release/understudy")
}

pub fn demo() -> Result<()> {
    install::nvcc()?;
    let llvm = Llvm::ensure()?;
    eprintln!("Building Understudy");
    shell::run(llvm.cargo().arg("build").args(OPTIMISED))?;
    eprintln!("Building tests/samples/ray_tracer.cu with nvcc");
    let program = Nvcc::new("tests/samples/ray_tracer.cu").program();

    let picture = repository().join("demo.png");
    let mut run = Command::new(optimised_command());
    eprintln!("Running it on the CPU");
    let start = Instant::now();
    shell::run(run.arg("run").arg(program).arg(&picture).args(["960", "540", "32"]))?;
    println!("The whole run took {:.2} s and wrote {}", start.elapsed().as_secs_f64(), picture.display());
    Ok(())
}

pub fn bench(name: Option<&str>, arguments: &[String]) -> Result<()> {
    install::nvcc()?;
    if matches!(name, None | Some("kernels")) {
        install::opencl_runtimes()?;
    }
    if matches!(name, None | Some("hip")) {
        install::hip()?;
    }
    let mut cargo = Llvm::ensure()?.cargo();
    shell::run(cargo.arg("bench").args(OPTIMISED).args(["--bench", name.unwrap_or("*"), "--"]).args(arguments))
}

pub fn install(arguments: &[String]) -> Result<()> {
    shell::run(Llvm::ensure()?.cargo().args(["install", "--locked", "--path", "."]).args(arguments))
}
