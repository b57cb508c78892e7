//! What a row of the table says of one operand.

use std::ops::RangeInclusive;

use crate::isa::Requirement;
use crate::types::Type;

pub(in crate::validate) struct OperandRule {
    pub kind: OperandKind,
    pub ty: TypeRule,
    /// The length of a vector.
    pub length: Option<Quantity>,
    pub(super) flags: u32,
    /// What an integer constant may be.
    pub values: Option<AllowedValues>,
    /// The operand is there if and only if one of this set of modifiers is.
    pub condition: Option<u128>,
    /// What the optional part needs: the predicate of `d|p`, or else the whole operand.
    pub requirement: Option<Requirement>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::validate) enum OperandKind {
    Destination,
    /// A register or a constant.
    Source,
    Register,
    Immediate,
    Sink,
    /// An address in the instruction's state space with this number, from 1.
    Address(u32),
    Label,
    BranchTargets,
    /// All the operands of a call.
    Call,
    /// `[handle, coordinates]`, where a handle is a register or a variable of this opaque type.
    Image(Type),
    /// `[address, coordinates]`
    TensorMap,
}

#[derive(Clone, Copy)]
pub(in crate::validate) enum TypeRule {
    /// A type, or the number of one among the instruction's modifiers.
    Given(Quantity),
    /// Twice as wide as the instruction's first type.
    Wide,
    /// An integer of 32 or 64 bits.
    Address,
}

/// A number or a type, or a variable to which each form gives one.
#[derive(Clone, Copy)]
pub(in crate::validate) enum Quantity {
    Number(u32),
    Type(Type),
    Variable(char),
    /// The columns of the instruction's shape, divided by this.
    Columns(u32),
}

/// The README describes each.
#[derive(Clone, Copy)]
pub(in crate::validate) enum Flag {
    Optional,
    Wider,
    Sink,
    Symbol,
    Special,
    Packed,
    Braces,
    Coordinates,
    Longer,
    Scalar,
    Predicate,
    PowerOfTwo,
    OrPredicate,
    WithPredicate,
    Minus,
    Part,
    Halves,
    Bytes,
}

pub(in crate::validate) struct AllowedValues {
    pub ranges: Vec<RangeInclusive<i64>>,
    pub multiple_of: i64,
}

impl OperandRule {
    pub fn has(&self, flag: Flag) -> bool {
        self.flags & (1 << flag as u32) != 0
    }
}

impl AllowedValues {
    pub fn check(&self, value: i64) -> Result<(), String> {
        if !self.ranges.iter().any(|range| range.contains(&value)) {
            let spell = |range: &RangeInclusive<i64>| match (*range.start(), *range.end()) {
                (start, end) if start == end => start.to_string(),
                (start, i64::MAX) => format!("{start} or more"),
                (start, end) => format!("{start} to {end}"),
            };
            let ranges: Vec<String> = self.ranges.iter().map(spell).collect();
            return Err(format!("the constant must be {}, not {value}", ranges.join(" or ")));
        }
        if value % self.multiple_of != 0 {
            return Err(format!("the constant {value} is no multiple of {}", self.multiple_of));
        }
        Ok(())
    }
}
