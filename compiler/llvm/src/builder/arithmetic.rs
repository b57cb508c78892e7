//! The kernel IR's pure operations, on scalars or on vectors. Floats are integers between operations, as in that IR.
//!
//! Its operations are total and LLVM's are not, so every case that would be poison is selected away. No instruction has
//! fast-math flags: LLVM never contracts or reassociates.

use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};
use understudy_ir::{Binary, Compare, Convert, Float, FloatCompare, Op, Target, Type, Unary};

use super::{LlvmBuilder, Val, built, vector_length};

/// The `f32`s in an AVX register.
const AVX_FLOATS: u32 = 8;

impl<'c> LlvmBuilder<'c> {
    /// Applies a pure operation that has arguments, the first of type `from`. Only a selection's condition may be a
    /// scalar among vectors.
    pub fn operation(&self, op: Op, from: Type, to: Type, args: &[Val<'c>]) -> Val<'c> {
        let floats = || args.iter().map(|&arg| self.to_float(arg, from)).collect::<Vec<_>>();
        match op {
            Op::Unary(Unary::CountOnes) => self.intrinsic("llvm.ctpop", args),
            Op::Unary(Unary::LeadingZeros) => self.intrinsic("llvm.ctlz", &[args[0], self.bool(false)]),
            Op::Unary(Unary::ReverseBits) => self.intrinsic("llvm.bitreverse", args),
            Op::Binary(op) => self.integer_operation(op, to, args[0], args[1]),
            Op::Compare(op) => self.compare(int_predicate(op), args[0], args[1]),
            Op::Float(op, _) => self.to_bits(self.float_operation(op, &floats()), to),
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

    pub fn integer_operation(&self, op: Binary, ty: Type, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let bits = i64::from(ty.bits());
        let within_width = || self.compare_imm(IntPredicate::ULT, b, bits);
        let first_if = |predicate: IntPredicate| self.select(self.compare(predicate, a, b), a, b);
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
                self.truncate(self.shr(self.mul(a, b), self.int_like(a, bits)), ty)
            }
            Binary::DivS | Binary::DivU | Binary::RemS | Binary::RemU => self.divide(op, ty, a, b),
            Binary::Shl => self.select(within_width(), self.shl(a, b), self.int_like(a, 0)),
            Binary::ShrU => self.select(within_width(), self.shr(a, b), self.int_like(a, 0)),
            Binary::ShrS => self.binary(Opcode::AShr, a, self.select(within_width(), b, self.int_like(b, bits - 1))),
            Binary::MinS => first_if(IntPredicate::SLT),
            Binary::MinU => first_if(IntPredicate::ULT),
            Binary::MaxS => first_if(IntPredicate::SGT),
            Binary::MaxU => first_if(IntPredicate::UGT),
        }
    }

    fn divide(&self, op: Binary, ty: Type, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let signed = matches!(op, Binary::DivS | Binary::RemS);
        let by_zero = self.is_zero(b);
        let by_minus_one = if signed { self.compare_imm(IntPredicate::EQ, b, -1) } else { self.int_like(by_zero, 0) };
        let divisor = self.select(self.or(by_zero, by_minus_one), self.int_like(b, 1), b);
        let quotient = self.quotient(signed, ty, a, divisor);
        let result = match op {
            Binary::DivS | Binary::DivU => self.select(by_minus_one, self.sub(self.int_like(a, 0), a), quotient),
            _ => self.sub(a, self.mul(quotient, divisor)),
        };
        self.select(by_zero, self.int_like(a, -1), result)
    }

    /// x86 has no vector division of integers, but a double's quotient of 32-bit integers truncates to theirs.
    fn quotient(&self, signed: bool, ty: Type, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let native = || self.binary(if signed { Opcode::SDiv } else { Opcode::UDiv }, a, b);
        if vector_length(a).is_none() || b.into_vector_value().is_const() {
            return native();
        }
        if ty == Type::B64 {
            // Most are indices, which would fit in 31 bits.
            let is_small = self.compare_imm(IntPredicate::ULE, self.reduce_or(self.or(a, b)), i32::MAX.into());
            let narrow = || self.quotient(true, Type::B32, self.truncate(a, Type::B32), self.truncate(b, Type::B32));
            return self.if_else(is_small, || self.zero_extend(narrow(), ty), native);
        }
        let to_double = if signed { Opcode::SIToFP } else { Opcode::UIToFP };
        let [x, y] = [a, b].map(|value| self.cast(to_double, value, self.float_type(Type::B64)));
        // Most divisors are loop-invariant, and so is their reciprocal. The excess over 1 outweighs both roundings, and
        // is too small to carry a quotient up to the next integer.
        let reciprocal = self.binary(Opcode::FDiv, self.float_like(y, 1.0 + 2f64.powi(-40)), y);
        let truncated = |opcode| self.cast(opcode, self.binary(Opcode::FMul, x, reciprocal), self.int_type(ty));
        if signed {
            truncated(Opcode::FPToSI)
        } else if self.target == Target::Avx2 {
            // It converts only to signed integers, and only a division by 1 leaves the top bit set.
            self.select(self.compare_imm(IntPredicate::EQ, b, 1), a, truncated(Opcode::FPToSI))
        } else {
            truncated(Opcode::FPToUI)
        }
    }

    fn float_operation(&self, op: Float, args: &[Val<'c>]) -> Val<'c> {
        match op {
            Float::Add => self.binary(Opcode::FAdd, args[0], args[1]),
            Float::Sub => self.binary(Opcode::FSub, args[0], args[1]),
            Float::Mul => self.binary(Opcode::FMul, args[0], args[1]),
            Float::Div => self.binary(Opcode::FDiv, args[0], args[1]),
            Float::Neg => match args[0] {
                Val::VectorValue(vector) => built(self.builder.build_float_neg(vector, "")).into(),
                scalar => built(self.builder.build_float_neg(scalar.into_float_value(), "")).into(),
            },
            Float::Fma => self.intrinsic("llvm.fma", args),
            Float::Sqrt => self.intrinsic("llvm.sqrt", args),
            Float::Min => self.intrinsic("llvm.minimumnum", args),
            Float::Max => self.intrinsic("llvm.maximumnum", args),
            Float::Abs => self.intrinsic("llvm.fabs", args),
            Float::Floor => self.intrinsic("llvm.floor", args),
            Float::Ceil => self.intrinsic("llvm.ceil", args),
            Float::Trunc => self.intrinsic("llvm.trunc", args),
            Float::RoundEven => self.intrinsic("llvm.roundeven", args),
        }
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
            Convert::FloatToSigned | Convert::FloatToUnsigned => {
                let signed = op == Convert::FloatToSigned;
                let value = self.to_float(a, from);
                let fills_register = vector_length(a).is_some_and(|length| length >= AVX_FLOATS);
                if self.target == Target::Neon {
                    self.saturate_natively(signed, to, value)
                } else if signed && from == Type::B32 && to == Type::B32 && fills_register {
                    self.saturate_f32_to_i32_on_x86(value)
                } else {
                    self.saturate_by_selection(signed, to, value)
                }
            }
        }
    }

    /// Arm's conversions saturate as PTX's do.
    fn saturate_natively(&self, signed: bool, to: Type, value: Val<'c>) -> Val<'c> {
        let name = if signed { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
        let result = vector_length(value).map_or(self.int_type(to), |length| self.vector_type(to, length));
        self.intrinsic_value(name, &[result, value.get_type()], &[value])
    }

    /// x86 gives `i32::MIN` for all that is out of range. Flipping its bits gives `i32::MAX`, and clearing them gives
    /// the 0 of a NaN.
    fn saturate_f32_to_i32_on_x86(&self, value: Val<'c>) -> Val<'c> {
        let all_ones_if = |predicate, other| self.sign_extend(self.float_compare(predicate, value, other), Type::B32);
        let too_large = all_ones_if(FloatPredicate::OGE, self.float_like(value, 2f64.powi(31)));
        let convert = |chunk| self.intrinsic_value("llvm.x86.avx.cvtt.ps2dq.256", &[], &[chunk]);
        let saturated = self.xor(self.map_chunks(value, AVX_FLOATS, convert), too_large);
        self.and(saturated, all_ones_if(FloatPredicate::ORD, value))
    }

    /// LLVM's saturating conversions are scalarised on x86, so this converts and then selects.
    fn saturate_by_selection(&self, signed: bool, to: Type, value: Val<'c>) -> Val<'c> {
        let converted = self.cast(if signed { Opcode::FPToSI } else { Opcode::FPToUI }, value, self.int_type(to));
        let max = (to.ones() >> u32::from(signed)) as i64;
        let min = if signed { !max } else { 0 };
        let range_end = 2f64.powi((to.bits() - u32::from(signed)) as i32);
        let range_start = if signed { -range_end } else { 0.0 };
        let compare = |predicate, bound: f64| self.float_compare(predicate, value, self.float_like(value, bound));
        let constant = |integer: i64| self.int_like(converted, integer);

        let if_not_in_range = self.select(compare(FloatPredicate::ORD, 0.0), constant(min), constant(0));
        let if_not_too_large = self.select(compare(FloatPredicate::OGE, range_start), converted, if_not_in_range);
        self.select(compare(FloatPredicate::OGE, range_end), constant(max), if_not_too_large)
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
