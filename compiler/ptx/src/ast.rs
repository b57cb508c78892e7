//! A parsed function body. It borrows its names from the module's text.
//!
//! Scopes are a flat list with `Open` and `Close` markers, always balanced, so that no consumer has to recurse.

use crate::declarations::{Function, Prototype, Variable};
use crate::types::{Type, TypeClass};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body<'a> {
    pub statements: Vec<Statement<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement<'a> {
    /// `{`
    Open,
    /// `}`
    Close,
    /// A declaration of one variable or range.
    Variable(Box<Variable>),
    /// A declaration of a function, which is visible in this scope.
    Function(Box<Function>),
    Label {
        name: &'a str,
        line: u32,
    },
    /// `name: .branchtargets ...` or `name: .calltargets ...`.
    Targets {
        name: &'a str,
        kind: TargetKind,
        targets: Vec<String>,
        line: u32,
    },
    /// `name: .callprototype ...`.
    Prototype {
        name: &'a str,
        prototype: Prototype,
        line: u32,
    },
    Instruction(Instruction<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    Branch,
    Call,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction<'a> {
    pub guard: Option<Guard<'a>>,
    /// The word before the first dot: `cp` for `cp.async.wait_all`.
    pub opcode: &'a str,
    /// In source order and without their dots; types are among them. `.L2::128B` is one modifier.
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
    /// The line in the PTX text, from 1.
    pub line: u32,
    /// The last `.loc` before this instruction.
    pub source: Option<SourceLocation>,
}

impl Instruction<'_> {
    /// The first modifiers, up to any white space among them.
    pub(crate) fn attached_modifiers(&self) -> &[&str] {
        // All of them are slices of one text.
        let end = |word: &str| word.as_ptr().addr() + word.len();
        let previous = std::iter::once(&self.opcode).chain(&self.modifiers);
        let pairs = previous.zip(&self.modifiers);
        let count = pairs.take_while(|(before, modifier)| end(before) + ".".len() == modifier.as_ptr().addr()).count();
        &self.modifiers[..count]
    }

    /// The opcode with its modifiers, as written.
    pub fn spelling(&self) -> String {
        self.modifiers.iter().fold(self.opcode.to_owned(), |text, modifier| text + "." + modifier)
    }
}

/// A guard predicate: `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard<'a> {
    pub predicate: &'a str,
    pub negated: bool,
}

/// A line of the program that the PTX was compiled from. [`crate::Module::file`] names the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    pub file: u32,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, variable, label or function.
    Name(&'a str),
    /// `%tid.x`, `vector.w`, or a video instruction's `a.b0`. The selector has no dot.
    Select(&'a str, &'a str),
    /// `name+4`: an offset in bytes.
    Offset(&'a str, i64),
    /// `name[2]` or `name[i+2]`: an offset in elements.
    Element(&'a str, Box<Operand<'a>>),
    Constant(Constant),
    /// `_`
    Sink,
    /// `!p`
    Not(Box<Operand<'a>>),
    /// `-a`
    Minus(Box<Operand<'a>>),
    /// `p|q`
    Pair(Box<Operand<'a>>, Box<Operand<'a>>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `[a+4]` has one part; a texture's `[t, {x, y}]` has several.
    Address(Vec<Operand<'a>>),
    /// `(a, b)` in a call.
    List(Vec<Operand<'a>>),
}

/// The value of a constant expression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// The bits of a `0f` literal, which keeps its exact pattern.
    Single(u32),
    Double(f64),
}

impl Constant {
    /// Its bits, unless it is a floating-point constant.
    pub fn integer(self) -> Option<u64> {
        match self {
            Self::Signed(value) => Some(value as u64),
            Self::Unsigned(value) => Some(value),
            Self::Single(_) | Self::Double(_) => None,
        }
    }

    /// The bits that this constant has as a `ty`, or `None` where PTX has no such conversion.
    pub fn bits_as(self, ty: Type) -> Option<u64> {
        let is_untyped = ty.class() == TypeClass::Bits;
        let bits = match (self, ty) {
            (Self::Double(value), Type::F32 | Type::B32) => (value as f32).to_bits().into(),
            // At any other width NVIDIA's assembler takes the pattern, and not the value.
            (Self::Double(value), _) if is_untyped || ty == Type::F64 => value.to_bits(),
            (Self::Single(bits), _) if is_untyped || matches!(ty, Type::F32 | Type::TF32 | Type::F64) => bits.into(),
            (_, Type::F32 | Type::F64) => return None,
            (_, Type::Pred) => u64::from(self.integer()? != 0),
            _ => self.integer()?,
        };
        let mask = u64::MAX >> 64u32.saturating_sub(ty.bits());
        Some(bits & mask)
    }
}
