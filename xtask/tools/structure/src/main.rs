//! Holds every crate under a folder to two rules:
//!
//! - No cycle of imports spans more than [`MAX_CYCLE_FILES`] files. A cycle is a strongly connected component of the
//!   graph that [`imports`] builds.
//! - No two files of a crate define a type of the same name, unless they are one module's variants for different
//!   operating systems or architectures.

mod cycles;
mod imports;
mod source;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};

use imports::ImportGraph;
use source::{Crate, ModulePath};

const MAX_CYCLE_FILES: usize = 3;

/// Modules of these names are alternatives, of which a build has only one.
const PLATFORM_MODULES: [&str; 4] = ["unix", "windows", "x86_64", "aarch64"];

fn main() -> Result<ExitCode> {
    let root = PathBuf::from(env::args_os().nth(1).context("give the folder that holds the crates")?);
    let files = files_under(&root)?;
    let mut status = ExitCode::SUCCESS;
    for manifest in files.iter().filter(|file| file.ends_with("Cargo.toml")) {
        let src = manifest.with_file_name("src");
        for violation in violations(&read_crate(&src, &files)?) {
            println!("{}: {violation}", src.strip_prefix(&root)?.display());
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// Leaves out hidden folders and build output, and follows no link.
fn files_under(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let entry = entry?;
        let path = entry.path();
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_build_output = entry.file_name() == "target" && dir.join("Cargo.toml").exists();
        if !entry.file_type()?.is_dir() {
            files.push(path);
        } else if !is_hidden && !is_build_output {
            files.extend(files_under(&path)?);
        }
    }
    files.sort();
    Ok(files)
}

fn read_crate(src: &Path, files: &[PathBuf]) -> Result<Crate> {
    let mut krate = Crate::default();
    for file in files {
        if let Ok(relative) = file.strip_prefix(src)
            && relative.extension().is_some_and(|extension| extension == "rs")
        {
            let text = fs::read_to_string(file)?;
            krate
                .add(&relative.to_string_lossy(), &text)
                .with_context(|| format!("cannot parse {}", file.display()))?;
        }
    }
    Ok(krate)
}

/// A message for each place where the crate breaks a rule.
fn violations(krate: &Crate) -> Vec<String> {
    let graph = imports::graph(krate);
    let cycles = cycles::components(&graph).into_iter().filter(|cycle| cycle.len() > MAX_CYCLE_FILES);
    let mut violations: Vec<String> = cycles.map(|cycle| describe_cycle(krate, &graph, &cycle)).collect();
    violations.extend(repeated_types(krate));
    violations
}

/// Lists the edges inside the cycle, each with the items that make it.
fn describe_cycle(krate: &Crate, graph: &ImportGraph, cycle: &BTreeSet<&ModulePath>) -> String {
    let mut text = format!("a cycle of imports spans {} files, and at most {MAX_CYCLE_FILES} may:", cycle.len());
    for &from in cycle {
        for (to, items) in graph[from].iter().filter(|(to, _)| cycle.contains(to)) {
            let items = Vec::from_iter(items.iter().map(String::as_str)).join(", ");
            text += &format!("\n    {} -> {}: {items}", krate.files[from].path, krate.files[to].path);
        }
    }
    text
}

fn repeated_types(krate: &Crate) -> Vec<String> {
    // For each type, its files by module. The variants of a platform module share a key.
    let mut definitions: BTreeMap<&str, BTreeMap<Vec<&str>, &str>> = BTreeMap::new();
    for (module, file) in &krate.files {
        if module.iter().any(|name| name == "generated") {
            continue;
        }
        let key: Vec<&str> = module.iter().map(|name| without_platform(name)).collect();
        for name in &file.types {
            definitions.entry(name).or_default().insert(key.clone(), &file.path);
        }
    }
    let repeated = definitions.into_iter().filter(|(_, files)| files.len() > 1);
    repeated
        .map(|(name, files)| format!("`{name}` names a type in {}", Vec::from_iter(files.into_values()).join(" and ")))
        .collect()
}

fn without_platform(module: &str) -> &str {
    if PLATFORM_MODULES.contains(&module) { "*" } else { module }
}
