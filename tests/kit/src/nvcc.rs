//! Builds CUDA sources with NVIDIA's nvcc, once for each content.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, Tool, built, library_dir, repository};

/// What nvcc makes.
#[derive(Clone, Copy, Debug)]
pub enum Product {
    Program,
    Ptx,
    Fatbin,
    Cubin,
}

/// One call of nvcc. With no flags it is a plain `nvcc app.cu`: static runtime, compressed fatbin.
#[derive(Clone, Debug)]
pub struct Nvcc {
    sources: Vec<PathBuf>,
    flags: Vec<String>,
}

impl Nvcc {
    /// A relative `source` starts at the root of the repository.
    pub fn new(source: impl AsRef<Path>) -> Self {
        Self::of_all(vec![repository().join(source)])
    }

    /// Sources that are built together. The first gives the product its name.
    pub fn of_all(sources: Vec<PathBuf>) -> Self {
        Self { sources, flags: Vec::new() }
    }

    /// Adds a further source file.
    pub fn source(mut self, source: impl AsRef<Path>) -> Self {
        self.sources.push(repository().join(source));
        self
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Builds a program and returns its path.
    pub fn program(&self) -> PathBuf {
        self.build(Product::Program)
    }

    /// Returns the path of the product, which is shared and must not be changed. Panics if nvcc fails.
    pub fn build(&self, product: Product) -> PathBuf {
        let (mode, extension) = match product {
            Product::Program => (None, ""),
            Product::Ptx => (Some("-ptx"), "ptx"),
            Product::Fatbin => (Some("-fatbin"), "fatbin"),
            Product::Cubin => (Some("-cubin"), "cubin"),
        };
        built::once(&format!("{:?} {extension} {:?}", Tool::Cuda13, self.flags), &self.sources, extension, |output| {
            let mut nvcc = Command::new(Tool::Cuda13.prefix().join("bin/nvcc"));
            // `-lcuda` finds our library, but leaves only its SONAME in the program.
            nvcc.env("LIBRARY_PATH", library_dir());
            nvcc.env_remove("LD_LIBRARY_PATH").args(mode).args(&self.sources).args(&self.flags);
            nvcc.arg("-o").arg(output).run().expect_success();
        })
    }
}
