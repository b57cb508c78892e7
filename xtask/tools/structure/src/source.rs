//! What each file of a crate defines, imports and mentions.
//!
//! A file is one module, named by its place under `src`, and its inline modules count as part of it. `#[path]` is not
//! followed, so nothing is seen to import a platform's variant that is chosen that way. Macros are not expanded, but
//! their tokens are searched for paths as all other code is.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

/// The names from the crate's root to a module.
pub type ModulePath = Vec<String>;

#[derive(Default)]
pub struct Crate {
    pub files: BTreeMap<ModulePath, SourceFile>,
}

impl Crate {
    /// `path` is relative to `src`.
    pub fn add(&mut self, path: &str, text: &str) -> syn::Result<()> {
        let mut module: ModulePath = path.trim_end_matches(".rs").split('/').map(str::to_owned).collect();
        if matches!(path, "lib.rs" | "main.rs") || path.ends_with("/mod.rs") {
            module.pop();
        }
        let mut reader = Reader::default();
        reader.file.path = path.to_owned();
        reader.read_items(&syn::parse_file(text)?.items);
        self.files.insert(module, reader.file);
        Ok(())
    }
}

/// Only [`Self::types`] includes what is in an inline `#[cfg(test)]` module.
#[derive(Default)]
pub struct SourceFile {
    pub path: String,
    /// The structs, enums, unions and traits at any depth, and the type aliases at the top level.
    pub types: BTreeSet<String>,
    /// The names of all items.
    pub items: BTreeSet<String>,
    pub imports: Vec<Import>,
    /// The paths before the `::*` of glob imports.
    pub globs: Vec<Vec<String>>,
    /// The paths of several segments in the code, such as `sys::now`.
    pub qualified_paths: BTreeSet<Vec<String>>,
    /// Every identifier outside the top-level `use` and `mod` lines.
    pub identifiers: BTreeSet<String>,
}

/// One leaf of a `use` tree.
pub struct Import {
    pub path: Vec<String>,
    /// What the file calls it.
    pub name: String,
    pub is_reexport: bool,
}

#[derive(Default)]
struct Reader {
    file: SourceFile,
    /// How many inline modules enclose the current item.
    depth: usize,
}

impl Reader {
    fn read_items(&mut self, items: &[Item]) {
        for item in items {
            match item {
                Item::Use(import) => self.visit_item_use(import),
                Item::Mod(module) if is_for_tests(module) => self.file.types.extend(types_in(item.to_token_stream())),
                Item::Mod(ItemMod { content: Some((_, items)), .. }) => {
                    self.depth += 1;
                    self.read_items(items);
                    self.depth -= 1;
                }
                Item::Mod(_) => {}
                _ => self.read_definition(item),
            }
        }
    }

    fn read_definition(&mut self, item: &Item) {
        let tokens = item.to_token_stream();
        let types = types_in(tokens.clone());
        self.file.items.extend(types.iter().cloned());
        self.file.items.extend(name_of_other_item(item));
        self.file.types.extend(types);
        if let Item::Type(alias) = item
            && self.depth == 0
        {
            self.file.types.insert(alias.ident.to_string());
        }
        self.read_tokens(tokens);
        // This finds the `use` lines inside functions.
        visit::visit_item(self, item);
    }

    fn read_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(identifier) => {
                    if colons != 2 {
                        self.end_path(&mut path);
                    }
                    path.push(identifier.to_string());
                    self.file.identifiers.insert(identifier.to_string());
                }
                TokenTree::Group(group) => {
                    self.end_path(&mut path);
                    self.read_tokens(group.stream());
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => self.end_path(&mut path),
            }
            colons = 0;
        }
        self.end_path(&mut path);
    }

    fn end_path(&mut self, path: &mut Vec<String>) {
        if path.len() > 1 {
            self.file.qualified_paths.insert(self.relative_to_file(path));
        }
        path.clear();
    }

    /// Drops each leading `super` that only leaves an inline module.
    fn relative_to_file(&self, path: &[String]) -> Vec<String> {
        let supers = path.iter().take(self.depth).take_while(|segment| *segment == "super").count();
        path[supers..].to_vec()
    }

    fn read_use_tree(&mut self, tree: &UseTree, mut path: Vec<String>, is_reexport: bool) {
        let (leaf, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use_tree(&step.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.read_use_tree(tree, path.clone(), is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => return self.file.globs.push(self.relative_to_file(&path)),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if leaf != "self" {
            path.push(leaf.to_string());
        }
        if let Some(name) = rename.or_else(|| path.last().cloned()) {
            self.file.imports.push(Import { path: self.relative_to_file(&path), name, is_reexport });
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item_use(&mut self, import: &ItemUse) {
        self.read_use_tree(&import.tree, Vec::new(), !matches!(import.vis, Visibility::Inherited));
    }
}

/// Whether it has `#[cfg(test)]` or `#[cfg(all(test, ...))]`.
fn is_for_tests(module: &ItemMod) -> bool {
    module.attrs.iter().any(|attribute| {
        let text = attribute.meta.to_token_stream().to_string().replace(' ', "");
        text == "cfg(test)" || text.starts_with("cfg(all(test,")
    })
}

/// Searches tokens rather than syntax, to find the types that are declared inside a macro too.
fn types_in(tokens: TokenStream) -> Vec<String> {
    const TYPE_KEYWORDS: [&str; 4] = ["struct", "enum", "union", "trait"];
    let mut types = Vec::new();
    let mut follows_keyword = false;
    for token in tokens {
        match &token {
            TokenTree::Ident(name) if follows_keyword => types.push(name.to_string()),
            TokenTree::Group(group) => types.extend(types_in(group.stream())),
            _ => {}
        }
        follows_keyword = matches!(&token, TokenTree::Ident(word) if TYPE_KEYWORDS.contains(&&*word.to_string()));
    }
    types
}

/// The name of an item that [`types_in`] does not find.
fn name_of_other_item(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}
