//! The types that an operation takes and gives. [`crate::effects`] has each operation's signature.

use crate::matrix::MmaShape;
use crate::texture::Sample;
use crate::{Convert, FunctionId, Type, Variable};

#[derive(Clone, Copy, Debug)]
pub enum Signature {
    /// The arguments and the results, in order. [`Operand::T`] is the same type throughout, and one of `t`.
    Operands { args: &'static [Operand], results: &'static [Operand], t: &'static [Type] },
    /// One argument and one result, of types that the conversion relates.
    Conversion(Convert),
    /// No argument, and a result that lies within the kernel's parameters if it is read at this offset.
    Parameter(u32),
    /// `() -> the variable's type`
    ReadOf(Variable),
    /// `(the variable's type)`
    WriteOf(Variable),
    /// That of the function.
    CallOf(FunctionId),
    /// The registers of the fragments A, B and C, and then of D.
    Mma(MmaShape),
    /// As [`Sample`] lists them.
    Sample(Sample),
    /// That of the instrumentation point with this number.
    InstrumentationPoint(u32),
}

/// One place in a list of arguments or results.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Of(Type),
    /// The signature's type variable.
    T,
    /// An address in the state space that the operation accesses.
    Address,
    /// All the rest of the list, whose length is one of these.
    Rest(&'static Operand, &'static [usize]),
}

/// Checks lists of types against lists of [`Operand`]s, and so finds the type variable.
pub(crate) struct Unifier {
    /// What the type variable may be.
    allowed: &'static [Type],
    /// What it has turned out to be.
    found: Option<Type>,
    /// The type of an [`Operand::Address`].
    address: Option<Type>,
}

impl Unifier {
    pub fn new(allowed: &'static [Type], address: Option<Type>) -> Unifier {
        Unifier { allowed, found: None, address }
    }

    pub fn accepts(&mut self, operands: &[Operand], types: &[Type]) -> bool {
        match (operands, types) {
            ([], []) => true,
            ([Operand::Rest(operand, lengths)], _) => {
                lengths.contains(&types.len()) && types.iter().all(|&ty| self.accepts_one(**operand, ty))
            }
            ([operand, operands @ ..], [ty, types @ ..]) => {
                self.accepts_one(*operand, *ty) && self.accepts(operands, types)
            }
            _ => false,
        }
    }

    fn accepts_one(&mut self, operand: Operand, ty: Type) -> bool {
        match operand {
            Operand::Of(expected) => ty == expected,
            Operand::T => self.allowed.contains(&ty) && *self.found.get_or_insert(ty) == ty,
            Operand::Address => self.address == Some(ty),
            Operand::Rest(..) => false,
        }
    }
}
