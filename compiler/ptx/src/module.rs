//! The index of a PTX module: its header and declarations, with function bodies left as text.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{Body, ParseError, Prototype, SourceLocation, Space, Type, parse};

#[derive(Debug, Default)]
pub struct Module {
    pub version: Version,
    pub target: Target,
    /// Declarations and definitions, in source order. A name may appear several times.
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    pub aliases: Vec<Alias>,
    pub(crate) files: FxHashMap<u32, String>,
    pub(crate) text: String,
}

impl Module {
    /// Indexes `text`. An error inside a function body shows only in [`Module::body`].
    pub fn parse(text: String) -> Result<Self, ParseError> {
        let index = parse::module(&text)?;
        Ok(Self { text, ..index })
    }

    /// Parses the body of one of this module's functions. A mere declaration has an empty body.
    pub fn body(&self, function: &Function) -> Result<Body<'_>, ParseError> {
        match &function.body {
            Some(text) => parse::body(&self.text[text.range.clone()], text.line),
            None => Ok(Body::default()),
        }
    }

    /// The `.global` and `.const` variables declared inside a function. They need memory when the module is loaded,
    /// so this finds them without parsing the many bodies that have none.
    pub fn static_variables(&self, function: &Function) -> Vec<Variable> {
        let Some(text) = &function.body else { return Vec::new() };
        parse::static_variables(&self.text[text.range.clone()], text.line)
    }

    /// The line of each `.loc` in a function, with the place that it names and then the calls that it was inlined at.
    pub fn locations(&self, function: &Function) -> Vec<(u32, Vec<SourceLocation>)> {
        let Some(text) = &function.body else { return Vec::new() };
        parse::locations(&self.text[text.range.clone()], text.line)
    }

    /// The name that a `.file` directive gave to `index`.
    pub fn file(&self, index: u32) -> Option<&str> {
        self.files.get(&index).map(String::as_str)
    }
}

/// `.version`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

/// `.target`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// 86 for `sm_86`; 90 for `sm_90a`.
    pub architecture: u32,
}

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

#[derive(Clone, Debug)]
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
    pub fn is_defined(&self) -> bool {
        self.body.is_some()
    }
}

/// The text between a function's outer braces, and the line that it starts on.
#[derive(Clone, Debug)]
pub(crate) struct BodyText {
    pub range: Range<usize>,
    pub line: u32,
}

/// The directives between a kernel's parameters and its body.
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
    pub lanes: u32,
    /// A power of two: `.align`, or else the size of an element.
    pub align: u32,
    /// The product of the array's dimensions: 1 for a scalar, 0 for `name[]` with no initialiser.
    pub elements: u64,
    /// The `N` of `name<N>`, which declares `name0` to `name(N-1)`.
    pub count: Option<u32>,
    /// `.attribute(.managed)`
    pub managed: bool,
    pub initializer: Option<Initializer>,
    pub line: u32,
}

impl Variable {
    /// The size in bytes. The parser has checked that it does not overflow.
    pub fn size(&self) -> u64 {
        self.elements * u64::from(self.lanes * self.ty.bytes())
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
    pub offset: u64,
    pub symbol: String,
    pub addend: i64,
    /// Which bytes of the little-endian address are stored: `0..8`, or `1..2` for `0xFF00(symbol)`.
    pub bytes: Range<u8>,
}
