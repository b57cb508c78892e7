//! What the tasks do once their tools are there.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use understudy_testkit::{Nvcc, repository};

use crate::install::{self, Llvm};
use crate::shell;

/// An optimised build that uses the library beside it, and so need not build a second one to embed.
const OPTIMISED: [&str; 5] = ["--locked", "--profile=release", "--no-default-features", "--features", "jit"];

/// Installs all that the tests need.
pub fn setup() -> Result<Llvm> {
    install::nvcc()?;
    install::older_runtimes()?;
    Llvm::ensure()
}

pub fn test() -> Result<()> {
    let llvm = setup()?;
    for check in [
        "fmt --all --check",
        "clippy --locked --workspace --all-targets -- -D warnings",
        "clippy --locked --no-default-features -- -D warnings",
        "test --locked --workspace --no-fail-fast",
    ] {
        eprintln!("Running cargo {check}");
        shell::run(llvm.cargo().args(check.split(' ')))?;
    }
    Ok(())
}

pub fn demo() -> Result<()> {
    install::nvcc()?;
    let llvm = Llvm::ensure()?;
    eprintln!("Building Understudy");
    shell::run(llvm.cargo().arg("build").args(OPTIMISED))?;
    eprintln!("Building tests/samples/ray_tracer.cu with nvcc");
    let program = Nvcc::new("tests/samples/ray_tracer.cu").program();

    let picture = repository().join("demo.png");
    let mut run = Command::new(understudy_testkit::command().with_file_name("../release/understudy"));
    eprintln!("Running it on the CPU");
    let start = Instant::now();
    shell::run(run.arg("run").arg(program).arg(&picture).args(["960", "540", "32"]))?;
    println!("The whole run took {:.2} s and wrote {}", start.elapsed().as_secs_f64(), picture.display());
    Ok(())
}

pub fn bench(name: Option<&str>, arguments: &[String]) -> Result<()> {
    install::nvcc()?;
    if matches!(name, None | Some("kernels")) {
        install::peers()?;
    }
    let mut cargo = Llvm::ensure()?.cargo();
    shell::run(cargo.arg("bench").args(OPTIMISED).args(["--bench", name.unwrap_or("*"), "--"]).args(arguments))
}

pub fn install(arguments: &[String]) -> Result<()> {
    shell::run(Llvm::ensure()?.cargo().args(["install", "--locked", "--path", "."]).args(arguments))
}
