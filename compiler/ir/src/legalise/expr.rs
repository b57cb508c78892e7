//! An expression builder: lets a sequence of IR operations be written as a Rust expression.
//!
//! Each operator appends one instruction, in Rust's order of evaluation. [`IntExpr`] reads a value as an integer or a
//! predicate and [`FloatExpr`] as a float; moving between them emits nothing. A number on the right becomes a constant
//! of the type on the left. So for a `B32` value `x`, `(x >> 16) & 1` emits a shift and an `and`, with `B32` constants.

use super::compound::Format;
use crate::{Binary, Builder, Compare, Convert, Float, FloatCompare, FloatMode, Op, Type, Unary, Value, Values};
use std::cell::RefCell;
use std::ops;

/// A builder that many expressions refer to at once. Each borrows it only while it appends an instruction.
pub(crate) trait SharedBuilder {
    /// Calls `action` once.
    fn lend(&self, action: &mut dyn FnMut(&mut Builder));
}

impl SharedBuilder for RefCell<&mut Builder<'_>> {
    fn lend(&self, action: &mut dyn FnMut(&mut Builder)) {
        action(&mut self.borrow_mut());
    }
}

/// An integer, a predicate, or the bits of a float. `>>` is the logical shift.
#[derive(Clone, Copy)]
pub(crate) struct IntExpr<'a> {
    builder: &'a dyn SharedBuilder,
    pub value: Value,
}

/// An `f32` or an `f64`. Its operators round to nearest even and are never contracted into an `fma`.
#[derive(Clone, Copy)]
pub(crate) struct FloatExpr<'a>(IntExpr<'a>);

/// What may stand as an operand beside an `E`: another `E`, or a number.
pub(crate) trait IntoExpr<E> {
    /// An expression is itself. A number becomes a constant of the same IR type as `other`.
    fn typed_like(self, other: E) -> E;
}

impl<'a> IntoExpr<IntExpr<'a>> for IntExpr<'a> {
    fn typed_like(self, _: IntExpr<'a>) -> IntExpr<'a> {
        self
    }
}

impl<'a> IntoExpr<IntExpr<'a>> for u64 {
    fn typed_like(self, other: IntExpr<'a>) -> IntExpr<'a> {
        other.constant(other.ty(), self)
    }
}

impl<'a> IntoExpr<FloatExpr<'a>> for FloatExpr<'a> {
    fn typed_like(self, _: FloatExpr<'a>) -> FloatExpr<'a> {
        self
    }
}

impl<'a> IntoExpr<FloatExpr<'a>> for f32 {
    fn typed_like(self, other: FloatExpr<'a>) -> FloatExpr<'a> {
        let bits = if other.is_f32() { self.to_bits().into() } else { f64::from(self).to_bits() };
        bits.typed_like(other.bits()).as_float()
    }
}

/// Declares methods of `$expr` that each pass one operation to its method `$via`.
macro_rules! binary_methods {
    ($expr:ident::$via:ident -> $result:ident { $($name:ident => $op:expr,)* }) => {
        impl<'a> $expr<'a> {$(
            pub fn $name(self, other: impl IntoExpr<Self>) -> $result<'a> {
                self.$via($op, other)
            }
        )*}
    };
}

/// Implements Rust's operators for `$expr` by its method `binary`.
macro_rules! operators {
    ($expr:ident { $($trait:ident::$name:ident => $op:expr,)* }) => {$(
        impl<'a, T: IntoExpr<$expr<'a>>> ops::$trait<T> for $expr<'a> {
            type Output = Self;
            fn $name(self, other: T) -> Self {
                self.binary($op, other)
            }
        }
    )*};
}

operators!(IntExpr {
    Add::add => Binary::Add,
    Sub::sub => Binary::Sub,
    Mul::mul => Binary::Mul,
    BitAnd::bitand => Binary::And,
    BitOr::bitor => Binary::Or,
    BitXor::bitxor => Binary::Xor,
    Shl::shl => Binary::Shl,
    Shr::shr => Binary::ShrU,
});
binary_methods!(IntExpr::binary -> IntExpr {
    shr_s => Binary::ShrS,
    min_s => Binary::MinS,
    min_u => Binary::MinU,
    max_s => Binary::MaxS,
    max_u => Binary::MaxU,
});
binary_methods!(IntExpr::compare -> IntExpr {
    eq => Compare::Eq,
    ne => Compare::Ne,
    lt_s => Compare::LtS,
    lt_u => Compare::LtU,
    gt_u => Compare::GtU,
});
operators!(FloatExpr {
    Add::add => Float::Add,
    Sub::sub => Float::Sub,
    Mul::mul => Float::Mul,
    Div::div => Float::Div,
});
binary_methods!(FloatExpr::compare -> IntExpr {
    eq => FloatCompare::Eq,
    lt => FloatCompare::Lt,
    gt => FloatCompare::Gt,
    ge => FloatCompare::Ge,
});

impl ops::Not for IntExpr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self ^ u64::MAX
    }
}

impl ops::Neg for IntExpr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        0.typed_like(self) - self
    }
}

impl ops::Neg for FloatExpr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Float::Neg)
    }
}

impl<'a> IntExpr<'a> {
    pub fn new(builder: &'a dyn SharedBuilder, value: Value) -> Self {
        IntExpr { builder, value }
    }

    /// The same `B32` or `B64` value, read as a float.
    pub fn as_float(self) -> FloatExpr<'a> {
        FloatExpr(self)
    }

    fn with_builder<T>(self, mut action: impl FnMut(&mut Builder) -> T) -> T {
        let mut result = None;
        self.builder.lend(&mut |builder| result = Some(action(builder)));
        result.expect("`SharedBuilder::lend` calls its argument")
    }

    /// The value that `action` makes with this expression's builder.
    fn build(self, action: impl FnMut(&mut Builder) -> Value) -> Self {
        IntExpr::new(self.builder, self.with_builder(action))
    }

    pub fn ty(self) -> Type {
        self.with_builder(|builder| builder.ty(self.value))
    }

    /// The number of bits in its type.
    pub fn width(self) -> u64 {
        self.ty().bits().into()
    }

    /// The mask of its type's top bit.
    pub fn sign_bit(self) -> u64 {
        1 << (self.width() - 1)
    }

    pub fn as_constant(self) -> Option<u64> {
        self.with_builder(|builder| builder.as_constant(self.value))
    }

    fn constant(self, ty: Type, bits: u64) -> Self {
        self.build(|builder| builder.constant(ty, bits))
    }

    /// Any operation with one result.
    pub fn apply(op: Op, args: &[Self], ty: Type) -> Self {
        let values: Values = args.iter().map(|arg| arg.value).collect();
        args[0].build(|builder| builder.value(op, &values, ty))
    }

    pub fn unary(self, op: Unary) -> Self {
        self.build(|builder| builder.unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl IntoExpr<Self>) -> Self {
        IntExpr::apply(Op::Binary(op), &[self, other.typed_like(self)], self.ty())
    }

    pub fn compare(self, op: Compare, other: impl IntoExpr<Self>) -> Self {
        IntExpr::apply(Op::Compare(op), &[self, other.typed_like(self)], Type::B1)
    }

    pub fn convert(self, op: Convert, to: Type) -> Self {
        IntExpr::apply(Op::Convert(op), &[self], to)
    }

    /// Zero-extends or truncates.
    pub fn resize(self, to: Type) -> Self {
        self.build(|builder| builder.resize(self.value, to))
    }

    /// Sign-extends or truncates.
    pub fn resize_signed(self, to: Type) -> Self {
        self.build(|builder| builder.resize_signed(self.value, to))
    }

    /// Extends as a signed or an unsigned number, or truncates.
    pub fn extend(self, signed: bool, to: Type) -> Self {
        if signed { self.resize_signed(to) } else { self.resize(to) }
    }

    /// A select: `other` where `condition` holds, and `self` elsewhere.
    pub fn replace_if(self, condition: Self, other: impl IntoExpr<Self>) -> Self {
        match condition.as_constant() {
            Some(0) => self,
            Some(_) => other.typed_like(self),
            None => IntExpr::apply(Op::Select, &[condition, other.typed_like(self), self], self.ty()),
        }
    }

    /// One of two constants, chosen by this predicate.
    pub fn select_constant(self, ty: Type, if_true: u64, if_false: u64) -> Self {
        self.constant(ty, if_false).replace_if(self, if_true)
    }

    /// Cuts the value into parts of type `part`, lowest first.
    pub fn unpack(self, part: Type) -> Vec<Self> {
        let parts = self.with_builder(|builder| builder.unpack(self.value, part));
        parts.into_iter().map(|value| IntExpr::new(self.builder, value)).collect()
    }

    /// Joins `parts`, lowest first.
    pub fn pack(parts: &[Self], to: Type) -> Self {
        let values: Values = parts.iter().map(|part| part.value).collect();
        parts[0].build(|builder| builder.pack(&values, to))
    }

    /// Reads the `args`, which have one type, as packed vectors of `element`. Applies `operation` to their first
    /// elements, then to their second and so on, and packs the results.
    pub fn elementwise(args: &[Self], element: Type, mut operation: impl FnMut(&[Self]) -> Self) -> Self {
        let unpacked: Vec<Vec<Self>> = args.iter().map(|arg| arg.unpack(element)).collect();
        let mut results = Vec::new();
        for index in 0..unpacked[0].len() {
            let elements: Vec<Self> = unpacked.iter().map(|arg| arg[index]).collect();
            results.push(operation(&elements));
        }
        IntExpr::pack(&results, args[0].ty())
    }
}

impl<'a> FloatExpr<'a> {
    /// The same value, read as an integer.
    pub fn bits(self) -> IntExpr<'a> {
        self.0
    }

    pub fn is_f32(self) -> bool {
        self.bits().ty() == Type::B32
    }

    pub fn apply(op: Float, args: &[Self]) -> Self {
        let args: Vec<IntExpr> = args.iter().map(|arg| arg.bits()).collect();
        IntExpr::apply(Op::Float(op, FloatMode::PLAIN), &args, args[0].ty()).as_float()
    }

    pub fn unary(self, op: Float) -> Self {
        FloatExpr::apply(op, &[self])
    }

    pub fn binary(self, op: Float, other: impl IntoExpr<Self>) -> Self {
        FloatExpr::apply(op, &[self, other.typed_like(self)])
    }

    pub fn compare(self, op: FloatCompare, other: impl IntoExpr<Self>) -> IntExpr<'a> {
        IntExpr::apply(Op::FloatCompare(op), &[self.bits(), other.typed_like(self).bits()], Type::B1)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl IntoExpr<Self>, addend: impl IntoExpr<Self>) -> Self {
        FloatExpr::apply(Float::Fma, &[self, factor.typed_like(self), addend.typed_like(self)])
    }

    pub fn abs(self) -> Self {
        self.unary(Float::Abs)
    }

    pub fn is_nan(self) -> IntExpr<'a> {
        self.compare(FloatCompare::Nan, self)
    }

    /// The sign bit alone.
    pub fn sign(self) -> IntExpr<'a> {
        self.bits() & self.bits().sign_bit()
    }

    /// The zero that has this number's sign.
    pub fn signed_zero(self) -> Self {
        self.sign().as_float()
    }

    /// The constant `2^power` of this expression's type, in which it must be a normal number.
    pub fn power_of_two(self, power: i64) -> Self {
        let format = if self.is_f32() { Format::F32 } else { Format::F64 };
        let bits = format.one().wrapping_add_signed(power << format.fraction_bits());
        bits.typed_like(self.bits()).as_float()
    }

    /// A select: `other` where `condition` holds, and `self` elsewhere.
    pub fn replace_if(self, condition: IntExpr<'a>, other: impl IntoExpr<Self>) -> Self {
        self.bits().replace_if(condition, other.typed_like(self).bits()).as_float()
    }

    /// The smaller of the two, or `self` if either is NaN: one instruction, where [`Float::Min`] takes several.
    pub fn at_most(self, limit: impl IntoExpr<Self>) -> Self {
        let limit = limit.typed_like(self);
        self.replace_if(limit.lt(self), limit)
    }

    /// The larger of the two, or `self` if either is NaN.
    pub fn at_least(self, limit: f32) -> Self {
        self.replace_if(limit.typed_like(self).gt(self), limit)
    }

    /// Widens an `f32`, and keeps an `f64`.
    pub fn to_f64(self) -> Self {
        if self.is_f32() { self.bits().convert(Convert::FloatToFloat, Type::B64).as_float() } else { self }
    }
}
