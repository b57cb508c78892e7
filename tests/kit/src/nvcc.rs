//! Builds CUDA sources with NVIDIA's nvcc, once for each content.
//!
//! A build's name is the digest of its flags, its sources and the headers beside them. It holds no path of the
//! checkout, so all checkouts share the results.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::{Run, Tool, files_in, library_dir, lock, repository, tools_dir};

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
        Self::of_all(Vec::new()).source(source)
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
        let dir = tools_dir().join("built").join(self.digest(extension));
        let output = dir.join(self.sources[0].file_name().expect("a source is a file")).with_extension(extension);
        let _alone = lock(&output).expect("the tools folder is writable");
        if !output.exists() {
            let toolkit = Tool::Cuda13.prefix();
            let partial = output.with_added_extension("partial");
            let mut nvcc = Command::new(toolkit.join("bin/nvcc"));
            // `-lcuda` finds our library, but leaves only its SONAME in the program.
            nvcc.env("LIBRARY_PATH", library_dir());
            nvcc.env_remove("LD_LIBRARY_PATH").args(mode).args(&self.sources).args(&self.flags);
            nvcc.arg("-o").arg(&partial).run().expect_success();
            fs::rename(partial, &output).expect("nvcc wrote its output");
        }
        output
    }

    fn digest(&self, product: &str) -> String {
        let mut digest = Sha256::new();
        digest.update(format!("{:?} {product} {:?}", Tool::Cuda13, self.flags));
        for file in self.sources.iter().flat_map(|source| [vec![source.clone()], headers_beside(source)].concat()) {
            let text = fs::read(&file).unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()));
            digest.update(text.len().to_le_bytes());
            digest.update(text);
        }
        digest.finalize()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn headers_beside(source: &Path) -> Vec<PathBuf> {
    let dir = source.parent().expect("a source is a file");
    [files_in(dir, "h"), files_in(dir, "cuh")].concat()
}
