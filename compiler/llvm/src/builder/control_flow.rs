//! Functions, basic blocks, and structured control flow.

use inkwell::IntPredicate;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::module::Linkage;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{BasicMetadataValueEnum, CallSiteValue, FunctionValue, InstructionValue};
use understudy_ir::{Edge, Target};

use super::{Label, LlvmBuilder, Ty, Val, built, constant_bits};

/// LLVM's calling convention in which the callee saves every register.
const PRESERVE_ALL: u32 = 15;
/// How much more often a likely branch is taken than not. Clang gives `__builtin_expect` the same weight.
const LIKELY_WEIGHT: u32 = 2000;

/// What the two arms of a conditional can give: something that phi nodes merge.
pub trait ArmResult<'c>: Sized {
    /// Each comes with the basic block in which its arm ended.
    fn merge(llvm: &LlvmBuilder<'c>, first: (Self, Label<'c>), second: (Self, Label<'c>)) -> Self;
}

impl<'c> ArmResult<'c> for () {
    fn merge(_: &LlvmBuilder<'c>, _: ((), Label<'c>), _: ((), Label<'c>)) {}
}

impl<'c> ArmResult<'c> for Val<'c> {
    fn merge(llvm: &LlvmBuilder<'c>, (a, from_a): (Self, Label<'c>), (b, from_b): (Self, Label<'c>)) -> Self {
        let phi = built(llvm.builder.build_phi(a.get_type(), ""));
        phi.add_incoming(&[(&a, from_a), (&b, from_b)]);
        phi.as_basic_value()
    }
}

impl<'c> ArmResult<'c> for Vec<Val<'c>> {
    fn merge(llvm: &LlvmBuilder<'c>, (a, from_a): (Self, Label<'c>), (b, from_b): (Self, Label<'c>)) -> Self {
        a.into_iter().zip(b).map(|(a, b)| Val::merge(llvm, (a, from_a), (b, from_b))).collect()
    }
}

/// Functions.
impl<'c> LlvmBuilder<'c> {
    /// Starts a function without a result. Its first basic block, the prologue, jumps to the one that the builder is
    /// left in.
    pub fn begin_function(
        &self,
        name: &str,
        params: &[Ty<'c>],
        linkage: Linkage,
        attributes: &[&str],
    ) -> FunctionValue<'c> {
        let params: Vec<BasicMetadataTypeEnum> = params.iter().map(|&ty| ty.into()).collect();
        let function = self.module.add_function(name, self.context.void_type().fn_type(&params, false), Some(linkage));
        // Without `null_pointer_is_valid`, LLVM deletes a store to null instead of letting it fault.
        for name in ["nounwind", "null_pointer_is_valid"].iter().chain(attributes) {
            function.add_attribute(AttributeLoc::Function, self.enum_attribute(name));
        }
        self.add_string_attribute(function, "probe-stack", "inline-asm");
        self.add_string_attribute(function, "prefer-vector-width", "512");
        self.add_string_attribute(function, "min-legal-vector-width", "512");

        self.position_at(self.context.append_basic_block(function, ""));
        let body = self.new_label();
        self.jump(body);
        self.position_at(body);
        function
    }

    /// The outlined function of this name, which `body` emits from its arguments if it does not exist yet. It preserves
    /// all registers, so that a call on a cold path costs the hot path nothing.
    pub fn outlined(&self, name: &str, params: &[Ty<'c>], body: impl FnOnce(&[Val<'c>])) -> FunctionValue<'c> {
        if let Some(function) = self.module.get_function(name) {
            return function;
        }
        let caller = self.builder.get_insert_block();
        let caller_location = self.replace_debug_location(None);
        let function = self.begin_function(name, params, Linkage::Internal, &["noinline"]);
        function.set_call_conventions(PRESERVE_ALL);
        // Left to itself, LLVM clears the upper halves of the vector registers just after restoring them.
        if self.target != Target::Neon {
            self.add_string_attribute(function, "target-features", "-vzeroupper");
        }
        body(&function.get_params());
        self.ret();
        if let Some(caller) = caller {
            self.position_at(caller);
        }
        self.replace_debug_location(caller_location);
        function
    }

    /// Tells the optimiser that every function will run with subnormal numbers flushed to zero.
    pub fn assume_flush_to_zero(&self) {
        for function in self.module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
            self.add_string_attribute(function, "denormal-fp-math", "preserve-sign,preserve-sign");
        }
    }

    pub(super) fn enum_attribute(&self, name: &str) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
    }

    fn add_string_attribute(&self, function: FunctionValue<'c>, key: &str, value: &str) {
        function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
    }

    /// Emits at the start of the current function, where the values dominate everything.
    pub fn in_prologue<T>(&self, emit: impl FnOnce() -> T) -> T {
        let current = self.current_label();
        let jump = self.current_function().get_first_basic_block().and_then(Label::get_terminator);
        self.builder.position_before(&jump.expect("`begin_function` made a prologue"));
        let result = emit();
        self.position_at(current);
        self.replace_debug_location(self.current_location.get());
        result
    }

    pub fn current_function(&self) -> FunctionValue<'c> {
        self.current_label().get_parent().expect("basic blocks are made in functions")
    }

    pub fn call(&self, function: FunctionValue<'c>, args: &[Val<'c>]) -> CallSiteValue<'c> {
        let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
        let call = built(self.builder.build_call(function, &args, ""));
        call.set_call_convention(function.get_call_conventions());
        call
    }
}

/// Basic blocks and terminators.
impl<'c> LlvmBuilder<'c> {
    pub fn current_label(&self) -> Label<'c> {
        self.builder.get_insert_block().expect("the builder is positioned")
    }

    pub fn new_label(&self) -> Label<'c> {
        self.context.append_basic_block(self.current_function(), "")
    }

    pub fn position_at(&self, label: Label<'c>) {
        self.keep_emission_order(label);
        self.builder.position_at_end(label);
    }

    pub fn jump(&self, to: Label<'c>) {
        built(self.builder.build_unconditional_branch(to));
    }

    pub fn branch(&self, condition: Val<'c>, yes: Label<'c>, no: Label<'c>) -> InstructionValue<'c> {
        built(self.builder.build_conditional_branch(condition.into_int_value(), yes, no))
    }

    pub fn switch(&self, key: Val<'c>, cases: impl IntoIterator<Item = (u32, Label<'c>)>, default: Label<'c>) {
        let cases: Vec<_> = cases.into_iter().map(|(case, label)| (self.u32(case).into_int_value(), label)).collect();
        built(self.builder.build_switch(key.into_int_value(), default, &cases));
    }

    pub fn ret(&self) {
        built(self.builder.build_return(None));
    }

    pub fn unreachable(&self) {
        built(self.builder.build_unreachable());
    }
}

/// Structured control flow.
impl<'c> LlvmBuilder<'c> {
    /// Goes on in a new basic block if the condition holds, and otherwise jumps.
    pub fn continue_if(&self, condition: Val<'c>, otherwise: Label<'c>) {
        let next = self.new_label();
        self.branch(condition, next, otherwise);
        self.position_at(next);
    }

    /// The same for a condition that nearly always holds.
    pub fn continue_if_likely(&self, condition: Val<'c>, cold: Label<'c>) {
        let next = self.new_label();
        let name = self.context.metadata_string("branch_weights");
        let weights = self.context.metadata_node(&[name.into(), self.u32(LIKELY_WEIGHT).into(), self.u32(1).into()]);
        let branch = self.branch(condition, next, cold);
        branch.set_metadata(weights, self.context.get_kind_id("prof")).expect("it is a node");
        self.position_at(next);
    }

    /// Gives what `yes` emits if the condition holds, and otherwise what `no` does. If the condition is a constant, only
    /// one of them is called.
    pub fn if_else<T: ArmResult<'c>>(&self, condition: Val<'c>, yes: impl FnOnce() -> T, no: impl FnOnce() -> T) -> T {
        self.diamond(condition, yes, no, Self::continue_if)
    }

    /// The same for a condition that nearly always holds.
    pub fn if_likely<T: ArmResult<'c>>(
        &self,
        condition: Val<'c>,
        hot: impl FnOnce() -> T,
        cold: impl FnOnce() -> T,
    ) -> T {
        self.diamond(condition, hot, cold, Self::continue_if_likely)
    }

    fn diamond<T: ArmResult<'c>>(
        &self,
        condition: Val<'c>,
        yes: impl FnOnce() -> T,
        no: impl FnOnce() -> T,
        test: fn(&Self, Val<'c>, Label<'c>),
    ) -> T {
        match constant_bits(condition) {
            Some(0) => return no(),
            Some(_) => return yes(),
            None => {}
        }
        let otherwise = self.new_label();
        let join = self.new_label();
        let end_arm = |result: T| {
            let end = self.current_label();
            self.jump(join);
            (result, end)
        };
        test(self, condition, otherwise);
        let first = end_arm(yes());
        self.position_at(otherwise);
        let second = end_arm(no());
        self.position_at(join);
        T::merge(self, first, second)
    }

    /// A branch of the kernel IR on a scalar condition. `follow` is called for each edge, in a basic block of its own
    /// that it must terminate.
    pub fn branch_edges(&self, condition: Val<'c>, edges: &[Edge; 2], follow: impl Fn(&Edge)) {
        let labels = [self.new_label(), self.new_label()];
        self.branch(condition, labels[0], labels[1]);
        for (edge, label) in edges.iter().zip(labels) {
            self.position_at(label);
            follow(edge);
        }
    }

    /// Emits a loop whose state is a word. `body` gives the next state, and whether to iterate again.
    pub fn do_while(&self, initial: Val<'c>, body: impl FnOnce(Val<'c>) -> (Val<'c>, Val<'c>)) {
        let state = self.word_variable();
        self.store_word(initial, state);
        let header = self.new_label();
        self.jump(header);
        self.position_at(header);
        let (next, again) = body(self.load_word(state));
        self.store_word(next, state);
        let after = self.new_label();
        self.branch(again, header, after);
        self.position_at(after);
    }

    /// Emits a loop over the 32-bit numbers from `start` up to `end`, which must be greater.
    pub fn for_range(&self, start: Val<'c>, end: Val<'c>, body: impl FnOnce(Val<'c>)) {
        self.do_while(start, |index| {
            body(index);
            let mut next = self.add_imm(index, 1);
            if self.defeat_lsr.get() {
                next = self.opaque(next);
            }
            (next, self.compare(IntPredicate::ULT, next, end))
        });
    }

    /// Emits a loop over the lanes of a mask, which must not be empty.
    pub fn for_each_lane(&self, mask: Val<'c>, body: impl FnOnce(Val<'c>)) {
        self.do_while(mask, |remaining| {
            body(self.first_lane(remaining));
            let remaining = self.and(remaining, self.add_imm(remaining, -1));
            (remaining, self.is_nonzero(remaining))
        });
    }

    /// The same word, by way of empty inline assembly that LLVM cannot see through.
    fn opaque(&self, word: Val<'c>) -> Val<'c> {
        let signature = word.into_int_value().get_type().fn_type(&[word.get_type().into()], false);
        let identity = self.context.create_inline_asm(signature, "".into(), "=r,0".into(), false, false, None, false);
        let call = built(self.builder.build_indirect_call(signature, identity, &[word.into()], ""));
        // With a value of 0, `memory` says that it touches none.
        for name in ["memory", "nounwind", "willreturn"] {
            call.add_attribute(AttributeLoc::Function, self.enum_attribute(name));
        }
        call.try_as_basic_value().basic().expect("it has a result")
    }
}
