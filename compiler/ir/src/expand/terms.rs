//! Lets a sequence of IR operations be written as a Rust expression.
//!
//! Each operator appends one instruction, in Rust's order of evaluation. [`Bits`] reads a value as an integer or a
//! predicate and [`Real`] as a float; moving between them emits nothing. A number on the right becomes a constant of
//! the type on the left.

use crate::{Binary, Builder, Compare, Convert, Float, FloatCompare, FloatMode, Op, Type, Unary, Value};
use std::cell::RefCell;
use std::ops;

/// A builder that many terms can share.
pub(crate) trait Emit {
    fn build(&self, build: &mut dyn FnMut(&mut Builder));
}

impl Emit for RefCell<&mut Builder<'_>> {
    fn build(&self, build: &mut dyn FnMut(&mut Builder)) {
        build(&mut self.borrow_mut());
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bits<'a> {
    emit: &'a dyn Emit,
    pub value: Value,
}

/// An `f32` or an `f64`. Its operators round to nearest even and never fuse.
#[derive(Clone, Copy)]
pub(crate) struct Real<'a>(pub Bits<'a>);

/// A term, or a number that becomes a constant like `T`.
pub(crate) trait Like<T> {
    fn like(self, other: T) -> T;
}

impl<'a> Like<Bits<'a>> for Bits<'a> {
    fn like(self, _: Bits<'a>) -> Bits<'a> {
        self
    }
}

impl<'a> Like<Bits<'a>> for u64 {
    fn like(self, other: Bits<'a>) -> Bits<'a> {
        other.constant(other.ty(), self)
    }
}

impl<'a> Like<Real<'a>> for Real<'a> {
    fn like(self, _: Real<'a>) -> Real<'a> {
        self
    }
}

impl<'a> Like<Real<'a>> for f32 {
    fn like(self, other: Real<'a>) -> Real<'a> {
        Real(if other.is_single() { self.to_bits().into() } else { f64::from(self).to_bits() }.like(other.0))
    }
}

macro_rules! binary_methods {
    ($term:ident $via:ident -> $result:ident: $($name:ident $op:expr),*) => {
        impl<'a> $term<'a> {$(
            pub fn $name(self, other: impl Like<Self>) -> $result<'a> {
                self.$via($op, other)
            }
        )*}
    };
}

macro_rules! operators {
    ($term:ident: $($trait:ident $name:ident $op:expr),*) => {$(
        impl<'a, T: Like<$term<'a>>> ops::$trait<T> for $term<'a> {
            type Output = Self;
            fn $name(self, other: T) -> Self {
                self.binary($op, other)
            }
        }
    )*};
}

operators!(Bits: Add add Binary::Add, Sub sub Binary::Sub, Mul mul Binary::Mul, BitAnd bitand Binary::And,
    BitOr bitor Binary::Or, BitXor bitxor Binary::Xor, Shl shl Binary::Shl, Shr shr Binary::ShrU);
binary_methods!(Bits binary -> Bits: shr_s Binary::ShrS, min_s Binary::MinS, min_u Binary::MinU, max_s Binary::MaxS);
binary_methods!(Bits compare -> Bits: eq Compare::Eq, ne Compare::Ne, lt_s Compare::LtS, lt_u Compare::LtU,
    gt_u Compare::GtU);
operators!(Real: Add add Float::Add, Sub sub Float::Sub, Mul mul Float::Mul, Div div Float::Div);
binary_methods!(Real compare -> Bits: eq FloatCompare::Eq, lt FloatCompare::Lt, gt FloatCompare::Gt,
    ge FloatCompare::Ge);

impl ops::Not for Bits<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self ^ u64::MAX
    }
}

impl ops::Neg for Bits<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        0.like(self) - self
    }
}

impl ops::Neg for Real<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Float::Neg)
    }
}

impl<'a> Bits<'a> {
    pub fn new(emit: &'a dyn Emit, value: Value) -> Self {
        Bits { emit, value }
    }

    fn with_builder<T>(self, mut build: impl FnMut(&mut Builder) -> T) -> T {
        let mut result = None;
        self.emit.build(&mut |builder| result = Some(build(builder)));
        result.expect("`Emit::build` calls its argument")
    }

    /// The term that `build` makes with the same builder.
    pub fn derive(self, build: impl FnMut(&mut Builder) -> Value) -> Self {
        Bits::new(self.emit, self.with_builder(build))
    }

    pub fn ty(self) -> Type {
        self.with_builder(|builder| builder.ty(self.value))
    }

    pub fn width(self) -> u64 {
        self.ty().bits().into()
    }

    /// The top bit of this term's type.
    pub fn sign_bit(self) -> u64 {
        1 << (self.width() - 1)
    }

    pub fn as_constant(self) -> Option<u64> {
        self.with_builder(|builder| builder.as_constant(self.value))
    }

    pub fn constant(self, ty: Type, bits: u64) -> Self {
        self.derive(|builder| builder.constant(ty, bits))
    }

    /// Any operation with one result.
    pub fn apply(op: Op, args: &[Self], ty: Type) -> Self {
        let values: crate::Values = args.iter().map(|arg| arg.value).collect();
        args[0].derive(|builder| builder.value(op, &values, ty))
    }

    pub fn unary(self, op: Unary) -> Self {
        self.derive(|builder| builder.unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl Like<Self>) -> Self {
        Bits::apply(Op::Binary(op), &[self, other.like(self)], self.ty())
    }

    pub fn compare(self, op: Compare, other: impl Like<Self>) -> Self {
        Bits::apply(Op::Compare(op), &[self, other.like(self)], Type::B1)
    }

    pub fn convert(self, op: Convert, to: Type) -> Self {
        Bits::apply(Op::Convert(op), &[self], to)
    }

    /// Zero-extends or truncates.
    pub fn resize(self, to: Type) -> Self {
        self.derive(|builder| builder.resize(self.value, to))
    }

    /// Extends as a signed or an unsigned number, or truncates.
    pub fn extend(self, signed: bool, to: Type) -> Self {
        if signed { self.derive(|builder| builder.resize_signed(self.value, to)) } else { self.resize(to) }
    }

    /// `other` where `condition` holds, and `self` elsewhere.
    pub fn unless(self, condition: Self, other: impl Like<Self>) -> Self {
        match condition.as_constant() {
            Some(0) => self,
            Some(_) => other.like(self),
            None => Bits::apply(Op::Select, &[condition, other.like(self), self], self.ty()),
        }
    }

    /// One of two constants, chosen by this predicate.
    pub fn choose(self, ty: Type, if_true: u64, if_false: u64) -> Self {
        self.constant(ty, if_false).unless(self, if_true)
    }

    /// Cuts the value into parts of type `part`, lowest first.
    pub fn unpack(self, part: Type) -> Vec<Self> {
        let parts = self.with_builder(|builder| builder.unpack(self.value, part));
        parts.into_iter().map(|value| Bits::new(self.emit, value)).collect()
    }

    /// Joins `parts`, lowest first.
    pub fn pack(parts: &[Self], to: Type) -> Self {
        let values: crate::Values = parts.iter().map(|part| part.value).collect();
        parts[0].derive(|builder| builder.pack(&values, to))
    }

    /// Applies `operation` to each part of type `part` of the `args`, which have one type, and joins the results.
    pub fn each_part(args: &[Self], part: Type, mut operation: impl FnMut(&[Self]) -> Self) -> Self {
        let parts: Vec<Vec<Self>> = args.iter().map(|arg| arg.unpack(part)).collect();
        let at = |index| operation(&parts.iter().map(|parts| parts[index]).collect::<Vec<_>>());
        Bits::pack(&(0..parts[0].len()).map(at).collect::<Vec<_>>(), args[0].ty())
    }
}

impl<'a> Real<'a> {
    pub fn is_single(self) -> bool {
        self.0.ty() == Type::B32
    }

    pub fn apply(op: Float, args: &[Self]) -> Self {
        let args: Vec<Bits> = args.iter().map(|arg| arg.0).collect();
        Real(Bits::apply(Op::Float(op, FloatMode::PLAIN), &args, args[0].ty()))
    }

    pub fn unary(self, op: Float) -> Self {
        Real::apply(op, &[self])
    }

    pub fn binary(self, op: Float, other: impl Like<Self>) -> Self {
        Real::apply(op, &[self, other.like(self)])
    }

    pub fn compare(self, op: FloatCompare, other: impl Like<Self>) -> Bits<'a> {
        Bits::apply(Op::FloatCompare(op), &[self.0, other.like(self).0], Type::B1)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Like<Self>, addend: impl Like<Self>) -> Self {
        Real::apply(Float::Fma, &[self, factor.like(self), addend.like(self)])
    }

    pub fn abs(self) -> Self {
        self.unary(Float::Abs)
    }

    pub fn is_nan(self) -> Bits<'a> {
        self.compare(FloatCompare::Nan, self)
    }

    /// The sign bit alone, which is also a zero of that sign.
    pub fn sign(self) -> Bits<'a> {
        self.0 & self.0.sign_bit()
    }

    /// The constant `2^power` of this term's type, in which it must be a normal number.
    pub fn power_of_two(self, power: i64) -> Self {
        let bits = if self.is_single() { (power + 127) << 23 } else { (power + 1023) << 52 };
        Real((bits as u64).like(self.0))
    }

    /// `other` where `condition` holds, and `self` elsewhere.
    pub fn unless(self, condition: Bits<'a>, other: impl Like<Self>) -> Self {
        Real(self.0.unless(condition, other.like(self).0))
    }

    /// The smaller of the two, or `self` if either is NaN: one instruction, where [`Float::Min`] takes several.
    pub fn at_most(self, limit: impl Like<Self>) -> Self {
        let limit = limit.like(self);
        self.unless(limit.lt(self), limit)
    }

    /// The larger of the two, or `self` if either is NaN.
    pub fn at_least(self, limit: f32) -> Self {
        self.unless(limit.like(self).gt(self), limit)
    }

    /// An `f32` as an `f64`.
    pub fn doubled(self) -> Self {
        if self.is_single() { Real(self.0.convert(Convert::FloatToFloat, Type::B64)) } else { self }
    }
}
