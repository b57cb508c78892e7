//! Functions, blocks and branches.

use inkwell::IntPredicate;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::module::Linkage;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{CallSiteValue, FunctionValue, InstructionValue};
use understudy_ir::{Target, Type};

use super::{Code, Label, Ty, Val, built, constant_bits};

/// LLVM's calling convention in which the callee saves every register.
const PRESERVE_ALL: u32 = 15;

/// Emits one side of a choice, and gives its values.
pub trait Arm<'c>: FnOnce() -> Vec<Val<'c>> {}
impl<'c, F: FnOnce() -> Vec<Val<'c>>> Arm<'c> for F {}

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
            function.add_attribute(AttributeLoc::Function, self.flag(name));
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

    /// A function of the module's own that keeps all registers, so that calling it on a cold path costs the hot one nothing.
    /// `body` is given its arguments, the first time only.
    pub fn helper(&self, name: &str, params: &[Ty<'c>], body: impl FnOnce(&[Val<'c>])) -> FunctionValue<'c> {
        self.module.get_function(name).unwrap_or_else(|| {
            let (caller, location) = (self.builder.get_insert_block(), self.locate(None));
            let function = self.begin(name, params, Linkage::Internal, &["noinline"]);
            function.set_call_conventions(PRESERVE_ALL);
            // Left to itself, LLVM clears the upper halves of the vector registers just after restoring them.
            if self.target != Target::Neon {
                self.set_attribute(function, "target-features", "-vzeroupper");
            }
            body(&function.get_params());
            self.leave();
            caller.into_iter().for_each(|caller| self.at(caller));
            self.locate(location);
            function
        })
    }

    pub(super) fn flag(&self, name: &str) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
    }

    fn set_attribute(&self, function: FunctionValue<'c>, key: &str, value: &str) {
        function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
    }

    /// Emits at the start of the current function, where the values dominate everything.
    pub fn in_prologue<T>(&self, emit: impl FnOnce() -> T) -> T {
        let here = self.here();
        let jump = self.function().get_first_basic_block().and_then(Label::get_terminator);
        self.builder.position_before(&jump.expect("`begin` made a prologue"));
        let result = emit();
        self.at(here);
        self.locate(self.location.get());
        result
    }

    pub fn function(&self) -> FunctionValue<'c> {
        self.here().get_parent().expect("blocks are made in functions")
    }

    pub fn here(&self) -> Label<'c> {
        self.builder.get_insert_block().expect("the builder is positioned")
    }

    pub fn label(&self) -> Label<'c> {
        self.context.append_basic_block(self.function(), "")
    }

    pub fn at(&self, label: Label<'c>) {
        self.keep_order(label);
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

    /// Has `emit` make side 0 for a true condition and side 1 for a false one. Each must end its block.
    pub fn fork(&self, condition: Val<'c>, emit: impl Fn(usize)) {
        let sides = [self.label(), self.label()];
        self.branch(condition, sides[0], sides[1]);
        for (side, label) in sides.into_iter().enumerate() {
            self.at(label);
            emit(side);
        }
    }

    /// Emits a loop whose state starts as `first`. `body` gives the next state, and whether to go round again.
    pub fn repeat(&self, first: Val<'c>, body: impl FnOnce(Val<'c>) -> [Val<'c>; 2]) {
        let state = self.variable(first.get_type());
        self.store(first, state, 4, false);
        let head = self.label();
        self.jump(head);
        self.at(head);
        let [next, again] = body(self.load(first.get_type(), state, 4, false));
        self.store(next, state, 4, false);
        let after = self.label();
        self.branch(again, head, after);
        self.at(after);
    }

    /// Emits `body` for each number from `first` up to `end`, which is greater.
    pub fn count(&self, first: Val<'c>, end: Val<'c>, body: impl FnOnce(Val<'c>)) {
        self.repeat(first, |index| {
            body(index);
            let next = self.add_imm(index, 1);
            let next = if self.hides_counts.get() { self.hidden(next) } else { next };
            [next, self.compare(IntPredicate::ULT, next, end)]
        });
    }

    /// The same word, by way of empty assembly that LLVM cannot see through.
    fn hidden(&self, word: Val<'c>) -> Val<'c> {
        let signature = word.into_int_value().get_type().fn_type(&[word.get_type().into()], false);
        let nothing = self.context.create_inline_asm(signature, "".into(), "=r,0".into(), false, false, None, false);
        let call = built(self.builder.build_indirect_call(signature, nothing, &[word.into()], ""));
        // The first says that it touches no memory.
        for name in ["memory", "nounwind", "willreturn"] {
            call.add_attribute(AttributeLoc::Function, self.flag(name));
        }
        call.try_as_basic_value().basic().expect("it has a result")
    }

    /// Emits `body` for each lane of a mask that is not empty.
    pub fn each_lane(&self, mask: Val<'c>, body: impl FnOnce(Val<'c>)) {
        self.repeat(mask, |rest| {
            body(self.apply("llvm.cttz", &[rest, self.int(Type::B1, 1)]));
            let rest = self.and(rest, self.add_imm(rest, -1));
            [rest, self.is(rest, IntPredicate::NE, 0)]
        });
    }

    pub fn call(&self, function: FunctionValue<'c>, args: &[Val<'c>]) -> CallSiteValue<'c> {
        let call =
            built(self.builder.build_call(function, &args.iter().map(|&arg| arg.into()).collect::<Vec<_>>(), ""));
        call.set_call_convention(function.get_call_conventions());
        call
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
