//! The table of every instruction's forms. `README.md` in this folder gives its notation.
//!
//! The rows are indexed by name when the first instruction is checked, and a name's rows are read when it is first met.

mod form;
mod operand_rule;
mod reader;

pub(super) use form::{Form, FormSet, Row, WrittenModifiers};
pub(super) use operand_rule::{Flag, OperandKind, OperandRule, Quantity, TypeRule};

use std::cmp::Reverse;
use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;

use crate::ast::Instruction;

const FILES: [&str; 5] = [
    include_str!("arithmetic.table"),
    include_str!("memory.table"),
    include_str!("control.table"),
    include_str!("tensor.table"),
    include_str!("texture.table"),
];

static TABLE: LazyLock<Table> = LazyLock::new(Table::index);

#[derive(Default)]
struct Table {
    macros: FxHashMap<&'static str, &'static str>,
    /// For each opcode, the names that start with it, longest first.
    by_opcode: FxHashMap<&'static str, Vec<NamedRows>>,
}

/// The rows for one name, such as `mul.lo`.
struct NamedRows {
    /// The modifiers that belong to the name. They must come first, and in this order.
    prefix: Vec<&'static str>,
    /// Of each row, the requirement that follows the name, and the rest.
    texts: Vec<(&'static str, &'static str)>,
    forms: OnceLock<FormSet>,
}

impl Table {
    fn index() -> Table {
        let mut table = Table::default();
        for entry in FILES.into_iter().flat_map(entries) {
            let (first, rest) = entry.split_once(char::is_whitespace).expect("a row has more than a name");
            match rest.strip_prefix("= ") {
                Some(text) => assert!(table.macros.insert(first, text).is_none(), "`{first}` is defined twice"),
                None => {
                    for name in table.macros.get(first).copied().unwrap_or(first).split('|') {
                        table.add_row(name, rest);
                    }
                }
            }
        }
        for names in table.by_opcode.values_mut() {
            names.sort_by_key(|rows| Reverse(rows.prefix.len()));
        }
        table
    }

    fn add_row(&mut self, name: &'static str, text: &'static str) {
        let (name, requirement) = name.split_at(name.find('@').unwrap_or(name.len()));
        let mut words = name.split('.');
        let names = self.by_opcode.entry(words.next().unwrap_or_default()).or_default();
        let prefix: Vec<&str> = words.collect();
        match names.iter_mut().find(|rows| rows.prefix == prefix) {
            Some(rows) => rows.texts.push((requirement, text)),
            None => names.push(NamedRows { prefix, texts: vec![(requirement, text)], forms: OnceLock::new() }),
        }
    }

    fn expand_macros(&self, text: &str) -> String {
        let mut pieces = text.split('$');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        let mut at = expanded.len();
        for piece in pieces {
            let length = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
            expanded += &self.expand_macros(self.macros[&text[at..=at + length]]);
            expanded += &piece[length..];
            at += 1 + piece.len();
        }
        expanded
    }

    fn forms<'t>(&self, rows: &'t NamedRows) -> &'t FormSet {
        rows.forms.get_or_init(|| {
            let mut forms = FormSet::default();
            for (requirement, text) in &rows.texts {
                reader::add_row(&mut forms, &format!("{requirement} {}", self.expand_macros(text)));
            }
            forms
        })
    }
}

/// A file's rows and macros. An indented line continues the one before it.
fn entries(file: &'static str) -> impl Iterator<Item = &'static str> {
    let ends = file.match_indices('\n').map(|(at, _)| at).filter(|&at| !file[at + 1..].starts_with(' '));
    let mut start = 0;
    let texts = ends.map(move |end| file[std::mem::replace(&mut start, end)..end].trim());
    texts.filter(|text| !text.is_empty() && !text.starts_with('#'))
}

/// The forms of the longest name that an instruction starts with, and the modifiers after that name.
pub(super) fn look_up<'i, 'a>(instruction: &'i Instruction<'a>) -> Result<(&'static FormSet, &'i [&'a str]), String> {
    let opcode = instruction.opcode;
    let names = TABLE.by_opcode.get(opcode).ok_or_else(|| format!("`{opcode}` is no instruction"))?;
    let attached = instruction.attached_modifiers();
    match names.iter().find(|rows| attached.starts_with(&rows.prefix)) {
        Some(rows) => Ok((TABLE.forms(rows), &instruction.modifiers[rows.prefix.len()..])),
        None => {
            let prefixes: Vec<String> = names.iter().map(|rows| format!(".{}", rows.prefix.join("."))).collect();
            Err(format!(
                "in `{}`, `{opcode}` must be followed by one of {}",
                instruction.spelling(),
                prefixes.join(" ")
            ))
        }
    }
}

#[test]
fn every_row_is_well_formed() {
    for rows in TABLE.by_opcode.values().flatten() {
        assert_eq!(TABLE.forms(rows).rows.len(), rows.texts.len());
    }
}
