//! Builds the libraries for release builds to embed, because `cargo install` installs only executables.
//!
//! A build script cannot use another crate's artefacts on stable Rust, so this runs cargo again in a folder of its own.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Each package, and the file that it makes.
const ON_LINUX: &[(&str, &str)] = &[
    ("zluda_dylib", "libcuda.so"),
    ("understudy_compilers", "libunderstudy_compilers.so"),
    ("understudy_nvml", "libunderstudy_nvml.so"),
];
const ON_WINDOWS: &[(&str, &str)] = &[("zluda_dylib", "cuda.dll"), ("understudy_hook", "understudy_hook.dll")];

/// All that the libraries are built from.
const LIBRARY_SOURCES: &[&str] = &[
    "Cargo.lock",
    "backends",
    "compiler",
    "cuda_types",
    "ext",
    "ffi",
    "layers",
    "options",
    "sanitizer",
    "shims",
    "zluda_api",
    "zluda_dylib",
];

/// What Linux gives a main thread. LLVM needs more than Windows would give.
const STACK_BYTES: u32 = 8 << 20;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(embedded)");
    let variable = |name| env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"));
    let is_windows = variable("CARGO_CFG_TARGET_OS") == "windows";
    if is_windows {
        let flag = if variable("CARGO_CFG_TARGET_ENV") == "msvc" { "/STACK:" } else { "-Wl,--stack," };
        println!("cargo::rustc-link-arg-bins={flag}{STACK_BYTES}");
    }
    let has = |feature: &str| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    // `cargo install --no-default-features` is how one does without LLVM, and must still give a whole product.
    if variable("PROFILE") != "release" || (has("JIT") && !has("EMBED")) {
        return;
    }
    for source in LIBRARY_SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }

    let libraries = if is_windows { ON_WINDOWS } else { ON_LINUX };
    let target = variable("TARGET");
    let nested = PathBuf::from(variable("OUT_DIR")).join("nested");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--release", "--locked", "--target", &target]);
    cargo.args(libraries.iter().flat_map(|(package, _)| ["--package", package]));
    // A build folder shared with the outer cargo would wait for its lock for ever.
    cargo.arg("--target-dir").arg(&nested).env("CARGO_BUILD_BUILD_DIR", &nested).env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().expect("cargo starts").success(), "the libraries did not build");

    let dir = nested.join(target).join("release");
    let mut digest = DefaultHasher::new();
    for (_, file) in libraries {
        digest.write(&fs::read(dir.join(file)).expect("cargo wrote the library"));
    }
    println!("cargo::rustc-cfg=embedded");
    println!("cargo::rustc-env=EMBEDDED_DIR={}", dir.display());
    println!("cargo::rustc-env=EMBEDDED_DIGEST={:016x}", digest.finish());
}
