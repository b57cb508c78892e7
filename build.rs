//! Builds the libraries for release builds to embed, because `cargo install` installs only executables.
//!
//! A build script cannot use another crate's artefacts on stable Rust, so this runs cargo again in a folder of its own.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Each package, and the file that it makes.
const LIBRARIES: [(&str, &str); 3] = [
    ("zluda_dylib", "libcuda.so"),
    ("understudy_compilers", "libunderstudy_compilers.so"),
    ("understudy_nvml", "libunderstudy_nvml.so"),
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(embedded)");
    let variable = |name| env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"));
    let has = |feature: &str| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    // `cargo install --no-default-features` is how one does without LLVM, and must still give a whole product.
    if variable("PROFILE") != "release" || (has("JIT") && !has("EMBED")) {
        return;
    }
    for source in "Cargo.lock backends compiler cuda_types ext layers options shims zluda_api zluda_dylib".split(' ') {
        println!("cargo::rerun-if-changed={source}");
    }

    let (target, nested) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("nested"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--release", "--locked", "--target", &target]);
    cargo.args(LIBRARIES.iter().flat_map(|(package, _)| ["--package", package]));
    // A build folder shared with the outer cargo would wait for its lock for ever.
    cargo.arg("--target-dir").arg(&nested).env("CARGO_BUILD_BUILD_DIR", &nested).env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().expect("cargo starts").success(), "the libraries did not build");

    let dir = nested.join(target).join("release");
    let mut digest = DefaultHasher::new();
    for (_, file) in LIBRARIES {
        digest.write(&fs::read(dir.join(file)).expect("cargo wrote the library"));
    }
    println!("cargo::rustc-cfg=embedded");
    println!("cargo::rustc-env=EMBEDDED_DIR={}", dir.display());
    println!("cargo::rustc-env=EMBEDDED_DIGEST={:016x}", digest.finish());
}
