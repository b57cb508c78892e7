//! Where a kernel's instructions came from: the PTX line of each, and the source that `.loc` names for it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Function;

/// In a kernel with [`DebugInfo`], an instruction's line has the number of its module above this many bits.
pub const LINE_BITS: u32 = 24;

/// The line in the PTX that an instruction's `line` stands for.
pub fn ptx_line(line: u32) -> u32 {
    line % (1 << LINE_BITS)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Says whether a source file is a library's, and so of less interest to the user than the program's own.
pub type IsLibraryFile = fn(&str) -> bool;

/// The source lines of one kernel. There are none unless it was built with `-lineinfo` or `-G`.
#[derive(Clone, Debug)]
pub struct DebugInfo {
    /// From each PTX line on, the source that it was made of, and then the calls that it was inlined at.
    sources: BTreeMap<u32, Vec<SourceLine>>,
    is_library_file: IsLibraryFile,
}

impl DebugInfo {
    pub fn new(is_library_file: IsLibraryFile) -> DebugInfo {
        DebugInfo { sources: BTreeMap::new(), is_library_file }
    }

    /// Gives the instructions from `line` on these sources, innermost first.
    pub(crate) fn insert(&mut self, line: u32, sources: Vec<SourceLine>) {
        self.sources.insert(line, sources);
    }

    /// The sources of an instruction's line, innermost first.
    pub fn sources(&self, line: u32) -> &[SourceLine] {
        self.sources.range(..=line).next_back().map_or(&[], |(_, sources)| sources)
    }

    /// The same from the innermost that is the program's own: a call of `atomicAdd`, rather than its definition.
    pub fn own_sources(&self, line: u32) -> &[SourceLine] {
        let all = self.sources(line);
        let first_own = all.iter().position(|source| !(self.is_library_file)(&source.file));
        &all[first_own.unwrap_or(0)..]
    }

    /// Whether none of a line's sources is the program's own.
    pub(crate) fn is_in_library(&self, line: u32) -> bool {
        self.sources(line).iter().all(|source| (self.is_library_file)(&source.file))
    }
}

/// The source line of each instruction of a prepared kernel, from which the compiler makes DWARF for a debugger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineTable {
    /// What the debugger calls the kernel.
    pub name: String,
    pub sources: Vec<SourceLine>,
    /// For each instruction in reverse postorder, its number among the sources, counted from 1. 0 is for none.
    source_numbers: Vec<u32>,
}

impl LineTable {
    pub fn new(name: String, function: &Function, debug_info: &DebugInfo) -> LineTable {
        let mut sources = Vec::new();
        let mut numbers = BTreeMap::new();
        let mut number_of = |source| {
            *numbers.entry(source).or_insert_with(|| {
                sources.push(SourceLine::clone(source));
                sources.len() as u32
            })
        };
        let source_numbers = function
            .all_instructions()
            .map(|inst| debug_info.own_sources(inst.line).first().map_or(0, &mut number_of))
            .collect();
        LineTable { name, sources, source_numbers }
    }

    /// Makes each instruction's line its number among the sources.
    pub(crate) fn apply(&self, function: &mut Function) {
        let insts: Vec<_> = function.order().into_iter().flat_map(|block| function[block].insts.clone()).collect();
        for (inst, &number) in insts.into_iter().zip(&self.source_numbers) {
            function[inst].line = number;
        }
    }
}

/// Finds the source of a line of PTX after a fault, so that a kernel need not keep its [`DebugInfo`] until then.
#[derive(Clone)]
pub struct SourceLookup(pub Arc<dyn Fn(u32) -> Option<SourceLine> + Send + Sync>);

impl fmt::Debug for SourceLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SourceLookup")
    }
}
