//! The IR's pure operations, on scalars or on vectors. Floats are integers between operations, as in the IR.
//!
//! The IR's operations are total and LLVM's are not, so every case that would be poison is selected away. No instruction
//! has fast-math flags: LLVM never fuses or reorders.

use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};
use understudy_ir::{Binary, Compare, Convert, Float, FloatCompare, Op, Target, Type, Unary};

use crate::code::{Code, Val, built, length};

impl<'c> Code<'c> {
    /// Applies a pure operation that has arguments, the first of type `from`. Only a selection's condition may be a
    /// scalar among vectors.
    pub fn operation(&self, op: Op, from: Type, to: Type, args: &[Val<'c>]) -> Val<'c> {
        let floats = || args.iter().map(|&arg| self.to_float(arg, from)).collect::<Vec<_>>();
        match op {
            Op::Unary(Unary::CountOnes) => self.apply("llvm.ctpop", args),
            Op::Unary(Unary::LeadingZeros) => self.apply("llvm.ctlz", &[args[0], self.int(Type::B1, 0)]),
            Op::Unary(Unary::ReverseBits) => self.apply("llvm.bitreverse", args),
            Op::Binary(op) => self.integer(op, to, args[0], args[1]),
            Op::Compare(op) => self.compare(int_predicate(op), args[0], args[1]),
            Op::Float(op, _) => self.to_bits(self.float(op, &floats()), to),
            Op::FloatCompare(op) => {
                let floats = floats();
                self.float_compare(float_predicate(op), floats[0], floats[1])
            }
            Op::Convert(op) => self.convert(op, from, to, args[0]),
            Op::Select => self.select(args[0], args[1], args[2]),
            _ => unreachable!("`{op}` is not a pure operation on values"),
        }
    }

    fn to_float(&self, bits: Val<'c>, ty: Type) -> Val<'c> {
        self.cast(Opcode::BitCast, bits, self.float_type(ty))
    }

    fn to_bits(&self, float: Val<'c>, ty: Type) -> Val<'c> {
        self.cast(Opcode::BitCast, float, self.int_type(ty))
    }

    pub fn integer(&self, op: Binary, ty: Type, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let bits = i64::from(ty.bits());
        let within_width = || self.is(b, IntPredicate::ULT, bits);
        let choose = |predicate: IntPredicate| self.select(self.compare(predicate, a, b), a, b);
        match op {
            Binary::Add => self.add(a, b),
            Binary::Sub => self.sub(a, b),
            Binary::Mul => self.mul(a, b),
            Binary::And => self.and(a, b),
            Binary::Or => self.or(a, b),
            Binary::Xor => self.xor(a, b),
            Binary::MulHighS | Binary::MulHighU => {
                let extend = if op == Binary::MulHighS { Opcode::SExt } else { Opcode::ZExt };
                let [a, b] = [a, b].map(|value| self.cast(extend, value, self.bits_type(2 * ty.bits()).into()));
                self.truncate(self.shr(self.mul(a, b), self.like(a, bits)), ty)
            }
            Binary::DivS | Binary::DivU | Binary::RemS | Binary::RemU => self.divide(op, ty, a, b),
            Binary::Shl => self.select(within_width(), self.shl(a, b), self.like(a, 0)),
            Binary::ShrU => self.select(within_width(), self.shr(a, b), self.like(a, 0)),
            Binary::ShrS => self.binary(Opcode::AShr, a, self.select(within_width(), b, self.like(b, bits - 1))),
            Binary::MinS => choose(IntPredicate::SLT),
            Binary::MinU => choose(IntPredicate::ULT),
            Binary::MaxS => choose(IntPredicate::SGT),
            Binary::MaxU => choose(IntPredicate::UGT),
        }
    }

    fn divide(&self, op: Binary, ty: Type, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let signed = matches!(op, Binary::DivS | Binary::RemS);
        let by_zero = self.is(b, IntPredicate::EQ, 0);
        let by_minus_one = if signed { self.is(b, IntPredicate::EQ, -1) } else { self.like(by_zero, 0) };
        let divisor = self.select(self.or(by_zero, by_minus_one), self.like(b, 1), b);
        let quotient = self.quotient(signed, ty, a, divisor);
        let result = match op {
            Binary::DivS | Binary::DivU => self.select(by_minus_one, self.sub(self.like(a, 0), a), quotient),
            _ => self.sub(a, self.mul(quotient, divisor)),
        };
        self.select(by_zero, self.like(a, -1), result)
    }

    /// x86 has no vector division of integers, but a double's quotient of 32-bit integers truncates to theirs.
    fn quotient(&self, signed: bool, ty: Type, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let plain = || self.binary(if signed { Opcode::SDiv } else { Opcode::UDiv }, a, b);
        if length(a).is_none() || b.into_vector_value().is_const() {
            return plain();
        }
        if ty == Type::B64 {
            // Most are indices, which would fit in 31 bits.
            let is_small = self.is(self.union(self.or(a, b)), IntPredicate::ULE, i32::MAX.into());
            let narrow = || self.quotient(true, Type::B32, self.truncate(a, Type::B32), self.truncate(b, Type::B32));
            return self.either(is_small, || vec![self.zero_extend(narrow(), ty)], || vec![plain()])[0];
        }
        let there = if signed { Opcode::SIToFP } else { Opcode::UIToFP };
        let [x, y] = [a, b].map(|value| self.cast(there, value, self.float_type(Type::B64)));
        // Most divisors stay the same, and so does their reciprocal. The excess outweighs both roundings, and is too
        // small to carry a quotient up to the next integer.
        let reciprocal = self.binary(Opcode::FDiv, self.float_like(y, 1.0 + 2f64.powi(-40)), y);
        let back = |opcode| self.cast(opcode, self.binary(Opcode::FMul, x, reciprocal), self.int_type(ty));
        match (signed, self.target) {
            (true, _) => back(Opcode::FPToSI),
            // It converts only to signed integers, and only a division by 1 leaves the top bit set.
            (false, Target::Avx2) => self.select(self.is(b, IntPredicate::EQ, 1), a, back(Opcode::FPToSI)),
            (false, _) => back(Opcode::FPToUI),
        }
    }

    fn float(&self, op: Float, args: &[Val<'c>]) -> Val<'c> {
        let name = match op {
            Float::Add => return self.binary(Opcode::FAdd, args[0], args[1]),
            Float::Sub => return self.binary(Opcode::FSub, args[0], args[1]),
            Float::Mul => return self.binary(Opcode::FMul, args[0], args[1]),
            Float::Div => return self.binary(Opcode::FDiv, args[0], args[1]),
            Float::Neg => {
                return match args[0] {
                    Val::VectorValue(vector) => built(self.builder.build_float_neg(vector, "")).into(),
                    scalar => built(self.builder.build_float_neg(scalar.into_float_value(), "")).into(),
                };
            }
            Float::Fma => "llvm.fma",
            Float::Sqrt => "llvm.sqrt",
            Float::Min => "llvm.minimumnum",
            Float::Max => "llvm.maximumnum",
            Float::Abs => "llvm.fabs",
            Float::Floor => "llvm.floor",
            Float::Ceil => "llvm.ceil",
            Float::Trunc => "llvm.trunc",
            Float::RoundEven => "llvm.roundeven",
        };
        self.apply(name, args)
    }

    fn convert(&self, op: Convert, from: Type, to: Type, a: Val<'c>) -> Val<'c> {
        let to_float = |opcode: Opcode, value: Val<'c>| self.to_bits(self.cast(opcode, value, self.float_type(to)), to);
        match op {
            Convert::ZeroExtend => self.zero_extend(a, to),
            Convert::SignExtend => self.sign_extend(a, to),
            Convert::Truncate => self.truncate(a, to),
            Convert::SignedToFloat => to_float(Opcode::SIToFP, a),
            Convert::UnsignedToFloat => to_float(Opcode::UIToFP, a),
            Convert::FloatToFloat => {
                to_float(if to > from { Opcode::FPExt } else { Opcode::FPTrunc }, self.to_float(a, from))
            }
            // Arm's conversions saturate as PTX's do.
            Convert::FloatToSigned | Convert::FloatToUnsigned if self.target == Target::Neon => {
                let name = if op == Convert::FloatToSigned { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
                let value = self.to_float(a, from);
                let result = length(a).map_or(self.int_type(to), |length| self.vector_type(to, length));
                self.intrinsic(name, &[result, value.get_type()], &[value]).expect("it has a result")
            }
            // x86 gives the least integer for all that is out of range, which takes little mending.
            Convert::FloatToSigned if [from, to] == [Type::B32; 2] && length(a).is_some_and(|length| length >= 8) => {
                let value = self.to_float(a, from);
                let convert =
                    |part| self.intrinsic("llvm.x86.avx.cvtt.ps2dq.256", &[], &[part]).expect("it has a result");
                let is = |predicate, bound| self.sign_extend(self.float_compare(predicate, value, bound), to);
                let too_large = is(FloatPredicate::OGE, self.float_like(value, 2f64.powi(31)));
                self.and(self.xor(self.by_pieces(value, 8, convert), too_large), is(FloatPredicate::ORD, value))
            }
            // LLVM's saturating conversions are done lane by lane on x86, so this converts and then selects.
            Convert::FloatToSigned | Convert::FloatToUnsigned => {
                let signed = op == Convert::FloatToSigned;
                let value = self.to_float(a, from);
                let converted =
                    self.cast(if signed { Opcode::FPToSI } else { Opcode::FPToUI }, value, self.int_type(to));
                let end = 2f64.powi((to.bits() - u32::from(signed)) as i32);
                let most = (to.ones() >> u32::from(signed)) as i64;
                let (start, least) = if signed { (-end, !most) } else { (0.0, 0) };
                let is = |predicate, bound: f64| self.float_compare(predicate, value, self.float_like(value, bound));
                let below =
                    self.select(is(FloatPredicate::ORD, 0.0), self.like(converted, least), self.like(converted, 0));
                let within = self.select(is(FloatPredicate::OGE, start), converted, below);
                self.select(is(FloatPredicate::OGE, end), self.like(converted, most), within)
            }
        }
    }
}

fn int_predicate(op: Compare) -> IntPredicate {
    match op {
        Compare::Eq => IntPredicate::EQ,
        Compare::Ne => IntPredicate::NE,
        Compare::LtS => IntPredicate::SLT,
        Compare::LeS => IntPredicate::SLE,
        Compare::GtS => IntPredicate::SGT,
        Compare::GeS => IntPredicate::SGE,
        Compare::LtU => IntPredicate::ULT,
        Compare::LeU => IntPredicate::ULE,
        Compare::GtU => IntPredicate::UGT,
        Compare::GeU => IntPredicate::UGE,
    }
}

fn float_predicate(op: FloatCompare) -> FloatPredicate {
    match op {
        FloatCompare::Eq => FloatPredicate::OEQ,
        FloatCompare::Ne => FloatPredicate::ONE,
        FloatCompare::Lt => FloatPredicate::OLT,
        FloatCompare::Le => FloatPredicate::OLE,
        FloatCompare::Gt => FloatPredicate::OGT,
        FloatCompare::Ge => FloatPredicate::OGE,
        FloatCompare::EqU => FloatPredicate::UEQ,
        FloatCompare::NeU => FloatPredicate::UNE,
        FloatCompare::LtU => FloatPredicate::ULT,
        FloatCompare::LeU => FloatPredicate::ULE,
        FloatCompare::GtU => FloatPredicate::UGT,
        FloatCompare::GeU => FloatPredicate::UGE,
        FloatCompare::Number => FloatPredicate::ORD,
        FloatCompare::Nan => FloatPredicate::UNO,
    }
}
