//! The graph of imports between a crate's files.
//!
//! An edge leads from a file that uses an item to the file that defines it, through any re-exports. So with
//! `pub use b::B;` in `lib.rs`, a `use crate::B;` in `a.rs` is an edge from `a.rs` to `b.rs`. Declaring a module,
//! importing one, and re-exporting an item without using it are not edges.

use std::collections::{BTreeMap, BTreeSet};

use crate::cycles::Graph;
use crate::source::{Crate, ModulePath, SourceFile};

/// An edge's label is the names of the items that are used.
pub type ImportGraph = Graph<ModulePath, BTreeSet<String>>;

/// How many imports are followed for one path. Globs may import each other.
const MAX_INDIRECTIONS: u32 = 8;

enum Resolution {
    Module(ModulePath),
    /// An item that this module defines.
    ItemIn(ModulePath),
}

pub fn graph(krate: &Crate) -> ImportGraph {
    let mut graph = ImportGraph::new();
    for (module, file) in &krate.files {
        let mut edges: BTreeMap<ModulePath, BTreeSet<String>> = BTreeMap::new();
        for path in used_paths(krate, module, file) {
            if let Some(Resolution::ItemIn(definer)) = resolve(krate, module, &path, MAX_INDIRECTIONS)
                && definer != *module
            {
                edges.entry(definer).or_default().extend(path.last().cloned());
            }
        }
        graph.insert(module.clone(), edges);
    }
    graph
}

fn used_paths(krate: &Crate, module: &ModulePath, file: &SourceFile) -> Vec<Vec<String>> {
    let imports = file.imports.iter().filter(|import| !import.is_reexport || file.identifiers.contains(&import.name));
    let mut paths: Vec<Vec<String>> = imports.map(|import| import.path.clone()).collect();
    paths.extend(file.qualified_paths.iter().cloned());

    for glob in &file.globs {
        let Some(source) = glob_source(krate, module, glob, MAX_INDIRECTIONS) else { continue };
        // A lower-case name is more often a local or a method than a function that the glob brings.
        let names = file.identifiers.difference(&file.items).filter(|name| name.starts_with(char::is_uppercase));
        for name in names.filter(|name| declares(source, name)) {
            paths.push([glob, std::slice::from_ref(name)].concat());
        }
    }
    paths
}

fn declares(file: &SourceFile, name: &str) -> bool {
    file.items.contains(name) || file.imports.iter().any(|import| import.name == name)
}

/// The file that a glob import in `module` takes its names from, if that is in this crate.
fn glob_source<'a>(krate: &'a Crate, module: &ModulePath, glob: &[String], budget: u32) -> Option<&'a SourceFile> {
    match resolve(krate, module, glob, budget)? {
        Resolution::Module(source) => krate.files.get(&source),
        Resolution::ItemIn(_) => None,
    }
}

/// What `path` means in the module `start`. Anything of another crate's is `None`.
fn resolve(krate: &Crate, start: &ModulePath, path: &[String], budget: u32) -> Option<Resolution> {
    let budget = budget.checked_sub(1)?;
    let mut module = start.clone();
    for (index, segment) in path.iter().enumerate() {
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            _ => {
                let child = [&module, std::slice::from_ref(segment)].concat();
                if !krate.files.contains_key(&child) {
                    return resolve_item(krate, module, &path[index..], index == 0, budget);
                }
                module = child;
            }
        }
    }
    Some(Resolution::Module(module))
}

/// Resolves the rest of a path, whose first segment is no child of `module`.
fn resolve_item(
    krate: &Crate,
    module: ModulePath,
    rest: &[String],
    is_whole_path: bool,
    budget: u32,
) -> Option<Resolution> {
    let file = krate.files.get(&module)?;
    let name = &rest[0];
    // `pub(crate) use name;` only makes the file's own macro importable.
    let import = file.imports.iter().find(|import| import.name == *name && import.path.first() != Some(name));
    if let Some(import) = import {
        return resolve(krate, &module, &[&import.path, &rest[1..]].concat(), budget);
    }
    if is_whole_path {
        return None;
    }
    if !file.items.contains(name) {
        // A mere mention counts too, since a macro may define the item.
        let provides = |source: &SourceFile| declares(source, name) || source.identifiers.contains(name);
        let glob = file.globs.iter().find(|glob| glob_source(krate, &module, glob, budget).is_some_and(provides));
        if let Some(glob) = glob {
            return resolve(krate, &module, &[glob, rest].concat(), budget);
        }
    }
    Some(Resolution::ItemIn(module))
}
