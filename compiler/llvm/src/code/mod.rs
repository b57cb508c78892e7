//! LLVM's builder, wrapped so that one call serves a scalar and a vector alike.
//!
//! Addresses are 64-bit integers until they are used. The builder is always positioned, so its errors can only be our
//! bugs: they panic, which ends the compiler process and not the user's program.

mod flow;
mod lines;
mod quads;
mod vectors;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::debug_info::DILocation;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicTypeEnum, IntType, VectorType};
use inkwell::values::{BasicMetadataValueEnum, BasicValue, BasicValueEnum, InstructionOpcode, InstructionValue};
use inkwell::{AddressSpace, AtomicOrdering, AtomicRMWBinOp, FloatPredicate, IntPredicate};
use understudy_ir::{Target, Type};

pub type Val<'c> = BasicValueEnum<'c>;
pub type Ty<'c> = BasicTypeEnum<'c>;
pub type Label<'c> = BasicBlock<'c>;

pub struct Code<'c> {
    context: &'c Context,
    pub module: Module<'c>,
    pub builder: Builder<'c>,
    pub target: Target,
    /// How many lanes run together.
    pub lanes: u32,
    /// Whether irregular accesses share their code, which costs a call each but much less compile time.
    pub is_compact: bool,
    /// Whether LLVM is kept from seeing that counted loops count.
    pub hides_counts: Cell<bool>,
    /// The addresses of the constant tables made so far.
    tables: RefCell<HashMap<Vec<u32>, Val<'c>>>,
    /// For a debugger: where each line leads, and which of those holds now.
    locations: RefCell<HashMap<lines::Place, DILocation<'c>>>,
    location: Cell<Option<DILocation<'c>>>,
}

pub fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the builder is positioned and the operands fit")
}

/// The number of elements, or `None` for a scalar.
pub fn length(value: Val) -> Option<u32> {
    if let Val::VectorValue(vector) = value { Some(vector.get_type().get_size()) } else { None }
}

/// The bits of a constant scalar.
pub fn constant_bits(value: Val) -> Option<u64> {
    if let Val::IntValue(int) = value { int.get_zero_extended_constant() } else { None }
}

fn vector_of(element: Ty, length: u32) -> Ty {
    match element {
        Ty::FloatType(float) => float.vec_type(length).into(),
        _ => element.into_int_type().vec_type(length).into(),
    }
}

fn element_of(ty: Ty) -> Ty {
    if let Ty::VectorType(vector) = ty { vector.get_element_type() } else { ty }
}

macro_rules! binary_methods {
    ($($name:ident $opcode:ident),*) => {$(
        pub fn $name(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
            self.binary(InstructionOpcode::$opcode, a, b)
        }
    )*};
}

/// Types and constants.
impl<'c> Code<'c> {
    pub fn new(context: &'c Context, target: Target, lanes: u32, is_compact: bool) -> Code<'c> {
        let (module, builder) = (context.create_module("kernel"), context.create_builder());
        let (hides_counts, tables, locations, location) = Default::default();
        Code { context, module, builder, target, lanes, is_compact, hides_counts, tables, locations, location }
    }

    pub fn bits_type(&self, bits: u32) -> IntType<'c> {
        let int = bits.try_into().ok().and_then(|bits| self.context.custom_width_int_type(bits).ok());
        int.expect("the width is one that LLVM has")
    }

    pub fn int_type(&self, ty: Type) -> Ty<'c> {
        self.bits_type(ty.bits()).into()
    }

    pub fn float_type(&self, ty: Type) -> Ty<'c> {
        match ty {
            Type::B16 => self.context.f16_type().into(),
            Type::B32 => self.context.f32_type().into(),
            _ => self.context.f64_type().into(),
        }
    }

    pub fn vector_type(&self, ty: Type, length: u32) -> Ty<'c> {
        vector_of(self.int_type(ty), length)
    }

    pub fn pointer_type(&self) -> Ty<'c> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    pub fn int(&self, ty: Type, bits: u64) -> Val<'c> {
        self.bits_type(ty.bits()).const_int(bits & ty.ones(), false).into()
    }

    pub fn u32(&self, value: u32) -> Val<'c> {
        self.int(Type::B32, value.into())
    }

    /// The mask in which no lane is idle.
    pub fn all_lanes(&self) -> Val<'c> {
        self.u32(u32::MAX >> (u32::BITS - self.lanes))
    }

    pub fn i64(&self, value: i64) -> Val<'c> {
        self.int(Type::B64, value as u64)
    }

    pub fn ints(&self, ty: Type, values: impl IntoIterator<Item = u64>) -> Val<'c> {
        VectorType::const_vector(&values.into_iter().map(|bits| self.int(ty, bits)).collect::<Vec<_>>()).into()
    }

    /// An integer constant of the type of `other`.
    pub fn like(&self, other: Val<'c>, value: i64) -> Val<'c> {
        let int = element_of(other.get_type()).into_int_type();
        let bits = value as u64 & u64::MAX >> 64u32.saturating_sub(int.get_bit_width());
        self.shaped_like(int.const_int(bits, false).into(), other)
    }

    pub fn float_like(&self, other: Val<'c>, value: f64) -> Val<'c> {
        self.shaped_like(element_of(other.get_type()).into_float_type().const_float(value).into(), other)
    }

    /// The scalar, repeated if `other` is a vector.
    pub fn shaped_like(&self, scalar: Val<'c>, other: Val<'c>) -> Val<'c> {
        length(other).map_or(scalar, |length| self.splat(scalar, length))
    }
}

/// Arithmetic.
impl<'c> Code<'c> {
    pub fn binary(&self, opcode: InstructionOpcode, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        built(self.builder.build_binop(opcode, a, b, ""))
    }

    binary_methods!(add Add, sub Sub, mul Mul, and And, or Or, xor Xor, shl Shl, shr LShr);

    pub fn add_imm(&self, a: Val<'c>, b: i64) -> Val<'c> {
        if b == 0 { a } else { self.add(a, self.like(a, b)) }
    }

    pub fn not(&self, a: Val<'c>) -> Val<'c> {
        self.xor(a, self.like(a, -1))
    }

    /// Whether all these scalar conditions hold. Constants are folded.
    pub fn all(&self, conditions: impl IntoIterator<Item = Val<'c>>) -> Val<'c> {
        let open = conditions.into_iter().filter(|&condition| constant_bits(condition) != Some(1));
        open.reduce(|a, b| self.and(a, b)).unwrap_or(self.int(Type::B1, 1))
    }

    pub fn compare(&self, predicate: IntPredicate, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        match (a, b) {
            (Val::VectorValue(a), Val::VectorValue(b)) => {
                built(self.builder.build_int_compare(predicate, a, b, "")).into()
            }
            _ => built(self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "")).into(),
        }
    }

    pub fn is(&self, a: Val<'c>, predicate: IntPredicate, b: i64) -> Val<'c> {
        self.compare(predicate, a, self.like(a, b))
    }

    pub fn float_compare(&self, predicate: FloatPredicate, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        match (a, b) {
            (Val::VectorValue(a), Val::VectorValue(b)) => {
                built(self.builder.build_float_compare(predicate, a, b, "")).into()
            }
            _ => built(self.builder.build_float_compare(predicate, a.into_float_value(), b.into_float_value(), ""))
                .into(),
        }
    }

    pub fn select(&self, condition: Val<'c>, yes: Val<'c>, no: Val<'c>) -> Val<'c> {
        built(match condition {
            Val::VectorValue(condition) => self.builder.build_select(condition, yes, no, ""),
            _ => self.builder.build_select(condition.into_int_value(), yes, no, ""),
        })
    }

    /// Converts each element to `element`.
    pub fn cast(&self, opcode: InstructionOpcode, value: Val<'c>, element: Ty<'c>) -> Val<'c> {
        let to = length(value).map_or(element, |length| vector_of(element, length));
        built(self.builder.build_cast(opcode, value, to, ""))
    }

    pub fn zero_extend(&self, value: Val<'c>, to: Type) -> Val<'c> {
        self.cast(InstructionOpcode::ZExt, value, self.int_type(to))
    }

    pub fn sign_extend(&self, value: Val<'c>, to: Type) -> Val<'c> {
        self.cast(InstructionOpcode::SExt, value, self.int_type(to))
    }

    pub fn truncate(&self, value: Val<'c>, to: Type) -> Val<'c> {
        self.cast(InstructionOpcode::Trunc, value, self.int_type(to))
    }

    /// Calls an intrinsic that is overloaded on the given types.
    pub fn intrinsic(&self, name: &str, types: &[Ty<'c>], args: &[Val<'c>]) -> Option<Val<'c>> {
        let function = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(&self.module, types));
        let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
        built(self.builder.build_call(function.expect("LLVM has this intrinsic"), &args, ""))
            .try_as_basic_value()
            .basic()
    }

    /// Calls an intrinsic whose result has the type of its first argument.
    pub fn apply(&self, name: &str, args: &[Val<'c>]) -> Val<'c> {
        self.intrinsic(name, &[args[0].get_type()], args).expect("it has a result")
    }
}

/// Memory.
impl<'c> Code<'c> {
    pub fn pointer(&self, address: Val<'c>) -> Val<'c> {
        if address.is_pointer_value() {
            address
        } else {
            self.cast(InstructionOpcode::IntToPtr, address, self.pointer_type())
        }
    }

    pub fn load(&self, ty: Ty<'c>, address: Val<'c>, align: u32, volatile: bool) -> Val<'c> {
        let value = built(self.builder.build_load(ty, self.pointer(address).into_pointer_value(), ""));
        qualify(value.as_instruction_value().expect("a load is not folded"), align, volatile);
        value
    }

    pub fn store(&self, value: Val<'c>, address: Val<'c>, align: u32, volatile: bool) {
        qualify(built(self.builder.build_store(self.pointer(address).into_pointer_value(), value)), align, volatile);
    }

    /// `new` where chosen, and elsewhere what is at `address`, to be stored back there.
    pub fn blend(&self, chosen: Val<'c>, new: Val<'c>, address: Val<'c>, align: u32) -> Val<'c> {
        // Unless the load is volatile, LLVM makes the three a masked store, which is slow on some CPUs with AVX2.
        let volatile = self.target == Target::Avx2 && !address.is_pointer_value();
        self.select(chosen, new, self.load(new.get_type(), address, align, volatile))
    }

    /// A variable, which LLVM will turn into SSA values.
    pub fn variable(&self, ty: Ty<'c>) -> Val<'c> {
        self.in_prologue(|| built(self.builder.build_alloca(ty, "")).into())
    }

    /// Applies an operation to a word of memory atomically, and gives the old value.
    pub fn update(&self, op: AtomicRMWBinOp, address: Val<'c>, value: Val<'c>) -> Val<'c> {
        let (pointer, order) = (self.pointer(address).into_pointer_value(), AtomicOrdering::SequentiallyConsistent);
        built(self.builder.build_atomicrmw(op, pointer, value.into_int_value(), order)).into()
    }

    pub fn fence(&self, ordering: AtomicOrdering, within_thread: bool) {
        built(self.builder.build_fence(ordering, within_thread, ""));
    }
}

fn qualify(access: InstructionValue, align: u32, volatile: bool) {
    access.set_alignment(align).and(access.set_volatile(volatile)).expect("it is a load or a store");
}
