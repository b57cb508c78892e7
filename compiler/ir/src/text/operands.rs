//! The rule by which the printer leaves out a constant's type, and the parser finds it again.

use crate::Type;

/// The type of a bare number among an instruction's arguments: that of the last argument that is neither a constant nor
/// a predicate, or else that of the first result, or else `b32`.
pub fn implied_type(other_args: impl Iterator<Item = Type>, first_result: Option<Type>) -> Type {
    let is_number = |ty: &Type| *ty != Type::B1;
    other_args.filter(is_number).last().or(first_result.filter(is_number)).unwrap_or(Type::B32)
}
