//! LLVM's IR builder, wrapped so that one call serves a scalar and a vector alike.
//!
//! Addresses are 64-bit integers until they are used. The builder is always positioned, so its errors can only be our
//! bugs: they panic, which ends the compiler process and not the user's program.

mod arithmetic;
mod control_flow;
mod debug_info;
pub mod transpose;
mod vectors;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::debug_info::DILocation;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicTypeEnum, IntType, VectorType};
use inkwell::values::{BasicMetadataValueEnum, BasicValue, BasicValueEnum, InstructionOpcode, InstructionValue};
use inkwell::{AddressSpace, AtomicOrdering, AtomicRMWBinOp, FloatPredicate, IntPredicate};
use understudy_ir::{BasicBlock, Target, Type};

// Short names for LLVM's values, types and basic blocks, which also keep them apart from the kernel IR's.
pub type Val<'c> = BasicValueEnum<'c>;
pub type Ty<'c> = BasicTypeEnum<'c>;
pub type Label<'c> = inkwell::basic_block::BasicBlock<'c>;

/// The size of a `B32`.
pub const WORD_BYTES: u32 = 4;

/// A basic block of the kernel IR and a line in it, or else code that belongs to no line.
type SourcePosition = Option<(BasicBlock, u32)>;

/// A module that is being emitted.
pub struct LlvmBuilder<'c> {
    context: &'c Context,
    pub module: Module<'c>,
    pub builder: Builder<'c>,
    pub target: Target,
    /// How many lanes run together.
    pub lanes: u32,
    /// Whether gathers and scatters are outlined, which costs a call each but much less compile time.
    pub optimise_for_size: bool,
    /// Whether counted loops hide their induction variable from LLVM's loop strength reduction.
    pub defeat_lsr: Cell<bool>,
    /// The addresses of the constant tables made so far.
    tables: RefCell<HashMap<Vec<u32>, Val<'c>>>,
    /// Empty unless the kernel has a line table.
    debug_locations: RefCell<HashMap<SourcePosition, DILocation<'c>>>,
    current_location: Cell<Option<DILocation<'c>>>,
}

/// Unwraps what inkwell's builder gave.
pub fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the builder is positioned and the operands fit")
}

/// The number of elements, or `None` for a scalar.
pub fn vector_length(value: Val) -> Option<u32> {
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
impl<'c> LlvmBuilder<'c> {
    pub fn new(context: &'c Context, module: Module<'c>, target: Target, lanes: u32) -> LlvmBuilder<'c> {
        LlvmBuilder {
            context,
            module,
            builder: context.create_builder(),
            target,
            lanes,
            optimise_for_size: false,
            defeat_lsr: Cell::new(false),
            tables: RefCell::default(),
            debug_locations: RefCell::default(),
            current_location: Cell::new(None),
        }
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

    pub fn bool(&self, value: bool) -> Val<'c> {
        self.int(Type::B1, value.into())
    }

    pub fn u32(&self, value: u32) -> Val<'c> {
        self.int(Type::B32, value.into())
    }

    pub fn i64(&self, value: i64) -> Val<'c> {
        self.int(Type::B64, value as u64)
    }

    /// The mask in which every lane is active.
    pub fn full_mask(&self) -> Val<'c> {
        self.u32(u32::MAX >> (u32::BITS - self.lanes))
    }

    pub fn int_vector(&self, ty: Type, values: impl IntoIterator<Item = u64>) -> Val<'c> {
        VectorType::const_vector(&values.into_iter().map(|bits| self.int(ty, bits)).collect::<Vec<_>>()).into()
    }

    /// An integer constant of the type of `other`.
    pub fn int_like(&self, other: Val<'c>, value: i64) -> Val<'c> {
        let int = element_of(other.get_type()).into_int_type();
        let ones = u64::MAX >> u64::BITS.saturating_sub(int.get_bit_width());
        self.splat_like(int.const_int(value as u64 & ones, false).into(), other)
    }

    /// A floating-point constant of the type of `other`.
    pub fn float_like(&self, other: Val<'c>, value: f64) -> Val<'c> {
        self.splat_like(element_of(other.get_type()).into_float_type().const_float(value).into(), other)
    }

    /// The scalar, repeated if `other` is a vector.
    pub fn splat_like(&self, scalar: Val<'c>, other: Val<'c>) -> Val<'c> {
        vector_length(other).map_or(scalar, |length| self.splat(scalar, length))
    }
}

/// LLVM's instructions, with LLVM's semantics.
impl<'c> LlvmBuilder<'c> {
    pub fn binary(&self, opcode: InstructionOpcode, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        built(self.builder.build_binop(opcode, a, b, ""))
    }

    binary_methods!(add Add, sub Sub, mul Mul, udiv UDiv, and And, or Or, xor Xor, shl Shl, shr LShr);

    pub fn add_imm(&self, a: Val<'c>, b: i64) -> Val<'c> {
        if b == 0 { a } else { self.add(a, self.int_like(a, b)) }
    }

    pub fn and_imm(&self, a: Val<'c>, b: i64) -> Val<'c> {
        self.and(a, self.int_like(a, b))
    }

    pub fn not(&self, a: Val<'c>) -> Val<'c> {
        self.xor(a, self.int_like(a, -1))
    }

    /// Whether all these scalar conditions hold. Those that are constantly true are left out.
    pub fn all(&self, conditions: impl IntoIterator<Item = Val<'c>>) -> Val<'c> {
        let undecided = conditions.into_iter().filter(|&condition| constant_bits(condition) != Some(1));
        undecided.reduce(|a, b| self.and(a, b)).unwrap_or(self.bool(true))
    }

    pub fn compare(&self, predicate: IntPredicate, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        if let (Val::VectorValue(a), Val::VectorValue(b)) = (a, b) {
            return built(self.builder.build_int_compare(predicate, a, b, "")).into();
        }
        built(self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "")).into()
    }

    pub fn compare_imm(&self, predicate: IntPredicate, a: Val<'c>, b: i64) -> Val<'c> {
        self.compare(predicate, a, self.int_like(a, b))
    }

    pub fn is_zero(&self, a: Val<'c>) -> Val<'c> {
        self.compare_imm(IntPredicate::EQ, a, 0)
    }

    pub fn is_nonzero(&self, a: Val<'c>) -> Val<'c> {
        self.compare_imm(IntPredicate::NE, a, 0)
    }

    pub fn float_compare(&self, predicate: FloatPredicate, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        if let (Val::VectorValue(a), Val::VectorValue(b)) = (a, b) {
            return built(self.builder.build_float_compare(predicate, a, b, "")).into();
        }
        built(self.builder.build_float_compare(predicate, a.into_float_value(), b.into_float_value(), "")).into()
    }

    pub fn select(&self, condition: Val<'c>, yes: Val<'c>, no: Val<'c>) -> Val<'c> {
        built(match condition {
            Val::VectorValue(condition) => self.builder.build_select(condition, yes, no, ""),
            _ => self.builder.build_select(condition.into_int_value(), yes, no, ""),
        })
    }

    /// Converts each element to `element`.
    pub fn cast(&self, opcode: InstructionOpcode, value: Val<'c>, element: Ty<'c>) -> Val<'c> {
        let to = vector_length(value).map_or(element, |length| vector_of(element, length));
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

    /// Calls an intrinsic of LLVM's that is overloaded on the given types, and gives its result if it has one.
    pub fn call_intrinsic(&self, name: &str, types: &[Ty<'c>], args: &[Val<'c>]) -> Option<Val<'c>> {
        let function = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(&self.module, types));
        let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
        let call = built(self.builder.build_call(function.expect("LLVM has this intrinsic"), &args, ""));
        call.try_as_basic_value().basic()
    }

    /// The same for one that has a result.
    pub fn intrinsic_value(&self, name: &str, types: &[Ty<'c>], args: &[Val<'c>]) -> Val<'c> {
        self.call_intrinsic(name, types, args).expect("it has a result")
    }

    /// The same for one that is overloaded on the type of its first argument, as most are.
    pub fn intrinsic(&self, name: &str, args: &[Val<'c>]) -> Val<'c> {
        self.intrinsic_value(name, &[args[0].get_type()], args)
    }

    /// The lowest lane of a mask that is not empty.
    pub fn first_lane(&self, mask: Val<'c>) -> Val<'c> {
        let zero_is_poison = self.bool(true);
        self.intrinsic("llvm.cttz", &[mask, zero_is_poison])
    }
}

/// Memory.
impl<'c> LlvmBuilder<'c> {
    pub fn pointer(&self, address: Val<'c>) -> Val<'c> {
        if address.is_pointer_value() {
            address
        } else {
            self.cast(InstructionOpcode::IntToPtr, address, self.pointer_type())
        }
    }

    /// The address of the element with this 32-bit index.
    pub fn element_address(&self, array: Val<'c>, index: Val<'c>, element_bytes: u32) -> Val<'c> {
        self.add(array, self.mul(self.zero_extend(index, Type::B64), self.i64(element_bytes.into())))
    }

    pub fn load(&self, ty: Ty<'c>, address: Val<'c>, align: u32) -> Val<'c> {
        self.load_qualified(ty, address, align, false)
    }

    pub fn store(&self, value: Val<'c>, address: Val<'c>, align: u32) {
        self.store_qualified(value, address, align, false);
    }

    pub fn load_qualified(&self, ty: Ty<'c>, address: Val<'c>, align: u32, volatile: bool) -> Val<'c> {
        let value = built(self.builder.build_load(ty, self.pointer(address).into_pointer_value(), ""));
        qualify(value.as_instruction_value().expect("a load is not folded"), align, volatile);
        value
    }

    pub fn store_qualified(&self, value: Val<'c>, address: Val<'c>, align: u32, volatile: bool) {
        qualify(built(self.builder.build_store(self.pointer(address).into_pointer_value(), value)), align, volatile);
    }

    /// Loads a scalar, with no promise of alignment.
    pub fn load_scalar(&self, ty: Type, address: Val<'c>) -> Val<'c> {
        self.load(self.int_type(ty), address, 1)
    }

    /// Stores a scalar, with no promise of alignment.
    pub fn store_scalar(&self, value: Val<'c>, address: Val<'c>) {
        self.store(value, address, 1);
    }

    /// Loads an aligned 32-bit word.
    pub fn load_word(&self, address: Val<'c>) -> Val<'c> {
        self.load(self.int_type(Type::B32), address, WORD_BYTES)
    }

    /// Stores an aligned 32-bit word.
    pub fn store_word(&self, value: Val<'c>, address: Val<'c>) {
        self.store(value, address, WORD_BYTES);
    }

    /// `new` where `chosen`, and elsewhere what is at `address`, to be stored back there.
    pub fn blend_with_memory(&self, chosen: Val<'c>, new: Val<'c>, address: Val<'c>, align: u32) -> Val<'c> {
        // Unless the load is volatile, LLVM makes the three a masked store, which is slow on some CPUs with AVX2.
        let volatile = self.target == Target::Avx2 && !address.is_pointer_value();
        self.select(chosen, new, self.load_qualified(new.get_type(), address, align, volatile))
    }

    /// The address of a new variable: an `alloca` that LLVM will promote to SSA values.
    pub fn variable(&self, ty: Ty<'c>) -> Val<'c> {
        self.in_prologue(|| built(self.builder.build_alloca(ty, "")).into())
    }

    pub fn word_variable(&self) -> Val<'c> {
        self.variable(self.int_type(Type::B32))
    }

    /// Gives the old value.
    pub fn atomic_rmw(&self, op: AtomicRMWBinOp, address: Val<'c>, value: Val<'c>) -> Val<'c> {
        let pointer = self.pointer(address).into_pointer_value();
        built(self.builder.build_atomicrmw(op, pointer, value.into_int_value(), AtomicOrdering::SequentiallyConsistent))
            .into()
    }

    pub fn fence(&self, ordering: AtomicOrdering) {
        built(self.builder.build_fence(ordering, false, ""));
    }

    /// Keeps LLVM from moving accesses across it, and costs no instruction.
    pub fn compiler_fence(&self) {
        let single_thread = true;
        built(self.builder.build_fence(AtomicOrdering::SequentiallyConsistent, single_thread, ""));
    }
}

fn qualify(access: InstructionValue, align: u32, volatile: bool) {
    access.set_alignment(align).expect("it is a load or a store");
    access.set_volatile(volatile).expect("it is a load or a store");
}
