//! What a module declares outside its function bodies: its header, functions and variables.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::isa::{Target, Version};
use crate::types::{Space, Type};

/// What indexing a module finds.
#[derive(Debug, Default)]
pub(crate) struct ModuleIndex {
    pub version: Version,
    pub target: Target,
    pub options: TargetOptions,
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    pub aliases: Vec<Alias>,
    pub sections: Vec<BodyText>,
    pub files: FxHashMap<u32, String>,
}

/// The options after the architecture in `.target`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TargetOptions {
    /// `texmode_independent`
    pub has_separate_samplers: bool,
    /// The line of `debug`.
    pub debug_line: Option<u32>,
}

/// The linking directive before a declaration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    /// Seen by its own module only.
    #[default]
    Internal,
    Visible,
    Weak,
    /// Like `Weak`, but the largest definition wins.
    Common,
    /// Defined elsewhere.
    Extern,
}

/// A kernel or a device function, declared or defined.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    /// A kernel (`.entry`), as opposed to a device function (`.func`).
    pub is_entry: bool,
    pub linkage: Linkage,
    pub prototype: Prototype,
    pub tuning: Tuning,
    pub line: u32,
    pub(crate) body: Option<BodyText>,
}

impl Function {
    /// Whether it has a body.
    pub fn is_defined(&self) -> bool {
        self.body.is_some()
    }
}

/// What a function returns and takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prototype {
    pub returns: Vec<Variable>,
    pub params: Vec<Variable>,
}

/// The text between the outer braces of a function or a section, and the line that it starts on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BodyText {
    pub range: Range<usize>,
    pub line: u32,
}

/// The performance-tuning and cluster directives, which stand between a kernel's parameters and its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// `.maxntid`
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`
    pub required_threads: Option<[u32; 3]>,
    /// `.maxnreg`
    pub max_registers: Option<u32>,
    /// `.reqnctapercluster` or `.explicitcluster`
    pub needs_cluster: bool,
    /// `.noreturn`, of a device function.
    pub never_returns: bool,
}

/// `.alias name, target;`
#[derive(Clone, Debug)]
pub struct Alias {
    pub name: String,
    pub target: String,
    pub line: u32,
}

/// A register, parameter or variable in memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub linkage: Linkage,
    pub ty: Type,
    /// The `N` of `.vN`, or 1.
    pub vector_length: u32,
    /// A power of two: `.align`, or else the size of an element.
    pub align: u32,
    /// The product of the array's dimensions: 1 for a scalar, 0 for `name[]` with no initialiser.
    pub elements: u64,
    pub is_array: bool,
    /// The `N` of `name<N>`, which declares `name0` to `name(N-1)`.
    pub range_length: Option<u32>,
    /// `.attribute(.managed)`
    pub managed: bool,
    pub initializer: Option<Initializer>,
    pub line: u32,
}

impl Variable {
    /// The size in bytes. The parser has checked that it does not overflow.
    pub fn size(&self) -> u64 {
        self.elements * u64::from(self.vector_length * self.ty.bytes())
    }

    /// Whether it is an array without a size, `name[]`: dynamic shared memory, or a variadic function's arguments.
    pub fn is_unsized(&self) -> bool {
        self.elements == 0
    }
}

/// A variable's first bytes. The rest is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Initializer {
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

/// Part of an initialiser that holds (some bytes of) the address of a variable or function.
#[derive(Clone, Debug, PartialEq)]
pub struct Relocation {
    /// Where in the initialiser.
    pub offset: u64,
    pub symbol: String,
    pub addend: i64,
    /// Which bytes of the little-endian address are stored: `0..8`, or `1..2` for `0xFF00(symbol)`.
    pub bytes: Range<u8>,
}

impl Relocation {
    /// Stores into the bytes of the `initializer` that holds this relocation, given the symbol's `address`.
    pub fn apply(&self, initializer: &mut [u8], address: u64) {
        let value = address.wrapping_add_signed(self.addend).to_le_bytes();
        let stored = &value[self.bytes.start.into()..self.bytes.end.into()];
        initializer[self.offset as usize..][..stored.len()].copy_from_slice(stored);
    }
}
