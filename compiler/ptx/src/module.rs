//! A PTX module, parsed lazily: its declarations at once, and each function body when it is asked for.
//!
//! ```text
//! 4  .global .u32 n;                          Module::parse makes a Variable,
//! 5  .entry k(.param .u64 p) {                a Function with its Prototype,
//! 6      { .reg .b32 r; mov.b32 r, 1; }       and from here only looks for the matching `}`.
//! 7      ret; // }                            It knows comments and strings, but makes no tokens.
//! 8  }                                        The Function keeps the range of text, and its line, 5.
//! ```
//!
//! [`Module::body`] lexes and parses that range, counting lines from 5. Nothing is cached, and the result borrows its
//! names from the module's text.

use rustc_hash::FxHashMap;

use crate::ast::{Body, SourceLocation};
use crate::declarations::{Alias, BodyText, Function, ModuleIndex, TargetOptions, Variable};
use crate::isa::{Isa, Target, Version};
use crate::parse::{self, ParseError};

#[derive(Debug, Default)]
pub struct Module {
    pub version: Version,
    pub target: Target,
    /// Declarations and definitions, in source order. A name may appear several times.
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    pub aliases: Vec<Alias>,
    pub(crate) options: TargetOptions,
    pub(crate) sections: Vec<BodyText>,
    files: FxHashMap<u32, String>,
    text: String,
}

impl Module {
    /// Indexes `text`. An error inside a function body shows only in [`Module::body`].
    pub fn parse(text: String) -> Result<Self, ParseError> {
        let ModuleIndex { version, target, options, functions, variables, aliases, sections, files } =
            parse::index(&text)?;
        Ok(Self { version, target, functions, variables, aliases, options, sections, files, text })
    }

    pub(crate) fn isa(&self) -> Isa {
        Isa { version: self.version, target: self.target }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Parses the body of one of this module's functions. A mere declaration has an empty body.
    pub fn body(&self, function: &Function) -> Result<Body<'_>, ParseError> {
        match &function.body {
            Some(text) => parse::body(&self.text[text.range.clone()], text.line, self.isa()),
            None => Ok(Body::default()),
        }
    }

    /// The `.global` and `.const` variables declared inside a function. They need memory when the module is loaded,
    /// so this finds them without parsing the many bodies that have none.
    pub fn static_variables(&self, function: &Function) -> Vec<Variable> {
        let Some(text) = &function.body else { return Vec::new() };
        parse::static_variables(&self.text[text.range.clone()], text.line, self.isa())
    }

    /// The line of each `.loc` in a function, with the location that it names and then the calls that it was inlined at.
    pub fn locations(&self, function: &Function) -> Vec<(u32, Vec<SourceLocation>)> {
        let Some(text) = &function.body else { return Vec::new() };
        parse::locations(&self.text[text.range.clone()], text.line, self.isa())
    }

    /// The name that a `.file` directive gave to `index`.
    pub fn file(&self, index: u32) -> Option<&str> {
        self.files.get(&index).map(String::as_str)
    }
}
