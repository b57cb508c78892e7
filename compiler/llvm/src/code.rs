//! LLVM's builder, wrapped so that one call serves a scalar and a vector alike.
//!
//! Addresses are 64-bit integers until they are used. The builder is always positioned, so its errors can only be our
//! bugs: they panic, which ends the compiler process and not the user's program.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::{Linkage, Module};
use inkwell::types::{BasicMetadataTypeEnum, BasicTypeEnum, IntType, VectorType};
use inkwell::values::{
    BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, InstructionOpcode, InstructionValue,
};
use inkwell::{AddressSpace, AtomicOrdering, FloatPredicate, IntPredicate};
use understudy_ir::{LANES, Target, Type};

pub type Val<'c> = BasicValueEnum<'c>;
pub type Ty<'c> = BasicTypeEnum<'c>;
pub type Label<'c> = BasicBlock<'c>;

/// Emits one side of a choice, and gives its values.
pub trait Arm<'c>: FnOnce() -> Vec<Val<'c>> {}
impl<'c, F: FnOnce() -> Vec<Val<'c>>> Arm<'c> for F {}

pub struct Code<'c> {
    context: &'c Context,
    pub module: Module<'c>,
    pub builder: Builder<'c>,
    pub target: Target,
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
    pub fn new(context: &'c Context, target: Target) -> Code<'c> {
        Code { context, module: context.create_module("kernel"), builder: context.create_builder(), target }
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

/// Vectors.
impl<'c> Code<'c> {
    pub fn splat(&self, scalar: Val<'c>, length: u32) -> Val<'c> {
        self.shuffle(self.single(scalar), (0..length).map(|_| 0))
    }

    /// A vector of one element.
    fn single(&self, scalar: Val<'c>) -> Val<'c> {
        let empty = vector_of(scalar.get_type(), 1).into_vector_type().get_poison();
        built(self.builder.build_insert_element(empty, scalar, self.u32(0).into_int_value(), "")).into()
    }

    pub fn extract(&self, vector: Val<'c>, index: Val<'c>) -> Val<'c> {
        built(self.builder.build_extract_element(vector.into_vector_value(), index.into_int_value(), ""))
    }

    pub fn shuffle(&self, vector: Val<'c>, indices: impl IntoIterator<Item = u32>) -> Val<'c> {
        self.shuffle_by(vector, vector, self.ints(Type::B32, indices.into_iter().map(u64::from)))
    }

    /// `indices` is a constant vector, which counts through `a` and then `b`.
    pub fn shuffle_by(&self, a: Val<'c>, b: Val<'c>, indices: Val<'c>) -> Val<'c> {
        let [a, b, indices] = [a, b, indices].map(Val::into_vector_value);
        built(self.builder.build_shuffle_vector(a, b, indices, "")).into()
    }

    /// Joins a power of two of scalars, or of vectors of one length.
    pub fn concat(&self, parts: &[Val<'c>]) -> Val<'c> {
        match (parts, length(parts[0])) {
            (_, None) => {
                let empty = vector_of(parts[0].get_type(), parts.len() as u32).into_vector_type().get_poison();
                let insert = |vector, (index, &part): (u32, &Val<'c>)| {
                    built(self.builder.build_insert_element(vector, part, self.u32(index).into_int_value(), ""))
                };
                (0..).zip(parts).fold(empty, insert).into()
            }
            (&[whole], _) => whole,
            (_, Some(each)) => {
                let (low, high) = parts.split_at(parts.len() / 2);
                let indices = self.ints(Type::B32, 0..u64::from(each) * parts.len() as u64);
                self.shuffle_by(self.concat(low), self.concat(high), indices)
            }
        }
    }

    /// The `u32` of a warp's predicates.
    pub fn pack(&self, predicates: Val<'c>) -> Val<'c> {
        built(self.builder.build_bit_cast(predicates, self.int_type(Type::B32), ""))
    }

    /// Whether each of `lanes` is in the mask, made in the way that suits choosing among elements of type `ty`.
    pub fn unpack(&self, mask: Val<'c>, ty: Type, lanes: impl IntoIterator<Item = u32>) -> Val<'c> {
        let lanes: Vec<u32> = lanes.into_iter().collect();
        let is_run = lanes.windows(2).all(|pair| pair[1] == pair[0] + 1);
        if constant_bits(mask).is_none()
            && is_run
            && (self.target == Target::Avx512 || matches!(ty, Type::B8 | Type::B16))
        {
            let all = built(self.builder.build_bit_cast(mask, self.vector_type(Type::B1, LANES as u32), ""));
            return self.shuffle(all, lanes);
        }
        // Without mask registers, LLVM would move the bits one at a time.
        let ty = ty.max(Type::B32);
        let bits = self.ints(ty, lanes.iter().map(|lane| 1 << lane));
        self.is(self.and(self.shaped_like(self.zero_extend(mask, ty), bits), bits), IntPredicate::NE, 0)
    }

    /// The address of constant words.
    pub fn table(&self, words: impl IntoIterator<Item = u32>) -> Val<'c> {
        let words: Vec<_> = words.into_iter().map(|word| self.u32(word).into_int_value()).collect();
        let array = self.bits_type(32).const_array(&words);
        let table = self.module.add_global(array.get_type(), None, "table");
        table.set_initializer(&array);
        table.set_constant(true);
        table.set_linkage(Linkage::Private);
        self.cast(InstructionOpcode::PtrToInt, table.as_pointer_value().into(), self.int_type(Type::B64))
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

    /// A variable, which LLVM will turn into SSA values.
    pub fn variable(&self, ty: Ty<'c>) -> Val<'c> {
        self.in_prologue(|| built(self.builder.build_alloca(ty, "")).into())
    }

    pub fn fence(&self, ordering: AtomicOrdering, within_thread: bool) {
        built(self.builder.build_fence(ordering, within_thread, ""));
    }
}

fn qualify(access: InstructionValue, align: u32, volatile: bool) {
    access.set_alignment(align).and(access.set_volatile(volatile)).expect("it is a load or a store");
}

/// Functions and control flow.
impl<'c> Code<'c> {
    /// Tells the optimiser that every function will run with subnormal numbers flushed to zero.
    pub fn assume_flushing(&self) {
        let attribute = self.context.create_string_attribute("denormal-fp-math", "preserve-sign,preserve-sign");
        for function in self.module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
            function.add_attribute(AttributeLoc::Function, attribute);
        }
    }

    /// Starts a function without a result. Its first block, the prologue, jumps to the one that the builder is left in.
    pub fn begin(&self, name: &str, params: &[Ty<'c>], linkage: Linkage, attributes: &[&str]) -> FunctionValue<'c> {
        let params: Vec<BasicMetadataTypeEnum> = params.iter().map(|&ty| ty.into()).collect();
        let function = self.module.add_function(name, self.context.void_type().fn_type(&params, false), Some(linkage));
        // Without the second, LLVM deletes a store to null instead of letting it fault.
        for name in ["nounwind", "null_pointer_is_valid"].iter().chain(attributes) {
            let attribute = self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0);
            function.add_attribute(AttributeLoc::Function, attribute);
        }
        for (key, value) in
            [("probe-stack", "inline-asm"), ("prefer-vector-width", "512"), ("min-legal-vector-width", "512")]
        {
            self.set_attribute(function, key, value);
        }
        self.at(self.context.append_basic_block(function, ""));
        let body = self.label();
        self.jump(body);
        self.at(body);
        function
    }

    pub fn set_attribute(&self, function: FunctionValue<'c>, key: &str, value: &str) {
        function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
    }

    /// Emits at the start of the current function, where the values dominate everything.
    pub fn in_prologue<T>(&self, emit: impl FnOnce() -> T) -> T {
        let here = self.here();
        let jump = self.function().get_first_basic_block().and_then(Label::get_terminator);
        self.builder.position_before(&jump.expect("`begin` made a prologue"));
        let result = emit();
        self.at(here);
        result
    }

    fn function(&self) -> FunctionValue<'c> {
        self.here().get_parent().expect("blocks are made in functions")
    }

    pub fn here(&self) -> Label<'c> {
        self.builder.get_insert_block().expect("the builder is positioned")
    }

    pub fn label(&self) -> Label<'c> {
        self.context.append_basic_block(self.function(), "")
    }

    pub fn at(&self, label: Label<'c>) {
        self.builder.position_at_end(label);
    }

    pub fn jump(&self, to: Label<'c>) {
        built(self.builder.build_unconditional_branch(to));
    }

    pub fn branch(&self, condition: Val<'c>, yes: Label<'c>, no: Label<'c>) -> InstructionValue<'c> {
        built(self.builder.build_conditional_branch(condition.into_int_value(), yes, no))
    }

    /// Goes on in a new block if the condition holds, as it nearly always does, and otherwise jumps to `rarely`.
    pub fn expect(&self, condition: Val<'c>, rarely: Label<'c>) {
        let usually = self.label();
        let weights =
            [self.context.metadata_string("branch_weights").into(), self.u32(2000).into(), self.u32(1).into()];
        let branch = self.branch(condition, usually, rarely);
        branch
            .set_metadata(self.context.metadata_node(&weights), self.context.get_kind_id("prof"))
            .expect("it is a node");
        self.at(usually);
    }

    /// The values of `usual` if the condition holds, as it nearly always does, and otherwise those of `rare`.
    pub fn usually(&self, condition: Val<'c>, usual: impl Arm<'c>, rare: impl Arm<'c>) -> Vec<Val<'c>> {
        self.choose(condition, usual, rare, |otherwise| self.expect(condition, otherwise))
    }

    /// The same for a condition that may go either way.
    pub fn either(&self, condition: Val<'c>, yes: impl Arm<'c>, no: impl Arm<'c>) -> Vec<Val<'c>> {
        self.choose(condition, yes, no, |otherwise| self.go_on_if(condition, otherwise))
    }

    /// Goes on in a new block if the condition holds, and otherwise jumps.
    pub fn go_on_if(&self, condition: Val<'c>, otherwise: Label<'c>) {
        let next = self.label();
        self.branch(condition, next, otherwise);
        self.at(next);
    }

    fn choose(
        &self,
        condition: Val<'c>,
        usual: impl Arm<'c>,
        rare: impl Arm<'c>,
        test: impl FnOnce(Label<'c>),
    ) -> Vec<Val<'c>> {
        match constant_bits(condition) {
            Some(0) => return rare(),
            Some(_) => return usual(),
            None => {}
        }
        let (otherwise, join) = (self.label(), self.label());
        let finish = |values: Vec<Val<'c>>| {
            let end = self.here();
            self.jump(join);
            (values, end)
        };
        test(otherwise);
        let (first, first_end) = finish(usual());
        self.at(otherwise);
        let (second, second_end) = finish(rare());
        self.at(join);
        let merge = |(a, b): (&Val<'c>, &Val<'c>)| {
            let phi = built(self.builder.build_phi(a.get_type(), ""));
            phi.add_incoming(&[(a, first_end), (b, second_end)]);
            phi.as_basic_value()
        };
        first.iter().zip(&second).map(merge).collect()
    }

    pub fn switch(&self, key: Val<'c>, cases: impl IntoIterator<Item = (u32, Label<'c>)>, default: Label<'c>) {
        let cases: Vec<_> = cases.into_iter().map(|(case, label)| (self.u32(case).into_int_value(), label)).collect();
        built(self.builder.build_switch(key.into_int_value(), default, &cases));
    }

    pub fn leave(&self) {
        built(self.builder.build_return(None));
    }

    pub fn unreachable(&self) {
        built(self.builder.build_unreachable());
    }
}
