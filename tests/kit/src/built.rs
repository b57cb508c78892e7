//! Keeps what compilers make for the tests, so that each is made once for each content.
//!
//! A build's name is the digest of its recipe, its sources and the headers beside them. It holds no path of the
//! checkout, so all checkouts share the results.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{files_in, lock, tools_dir};

/// Gives the path of a build's output, which is named after the first source. If it does not exist yet, `build` is
/// called to write it to a given path. The file is shared, and must not be changed.
pub fn once(recipe: &str, sources: &[PathBuf], extension: &str, build: impl FnOnce(&Path)) -> PathBuf {
    let dir = tools_dir().join("built").join(digest(recipe, sources));
    let output = dir.join(sources[0].file_name().expect("a source is a file")).with_extension(extension);
    let _lock = lock(&output).expect("the tools folder is writable");
    if !output.exists() {
        let partial = output.with_added_extension("partial");
        build(&partial);
        fs::rename(partial, &output).expect("the compiler wrote its output");
    }
    output
}

fn digest(recipe: &str, sources: &[PathBuf]) -> String {
    let mut digest = Sha256::new();
    digest.update(recipe);
    for file in sources.iter().flat_map(|source| [vec![source.clone()], headers_beside(source)].concat()) {
        let text = fs::read(&file).unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()));
        digest.update(text.len().to_le_bytes());
        digest.update(text);
    }
    digest.finalize()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn headers_beside(source: &Path) -> Vec<PathBuf> {
    let dir = source.parent().expect("a source is a file");
    [files_in(dir, "h"), files_in(dir, "cuh")].concat()
}
