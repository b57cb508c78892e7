//! Writes Rust declarations from NVIDIA's C headers: `xtask_generate INCLUDE_DIR REPOSITORY`.
//!
//! [`c`] reads any library's headers, and [`emit`] prints what they declare. Each library then has a module that names
//! its headers and adds what is peculiar to it: so far only [`driver`]. No comment of NVIDIA's reaches the output.

mod c;
mod driver;
mod emit;

use std::env;
use std::path::PathBuf;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [include, repository] = &arguments[..] else { bail!("give the headers' folder and the repository") };
    driver::generate(include, &repository.join("cuda_types/src/generated"))
}
