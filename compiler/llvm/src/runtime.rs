//! Compiled code's side of the [ABI](abi): reading the context, moving lane vectors, and calling the runtime.

use std::cell::RefCell;
use std::collections::HashMap;

use inkwell::module::Linkage;
use inkwell::values::{BasicMetadataValueEnum, FunctionValue, InstructionOpcode};
use understudy_ir::{Target, Trap, Type, abi};

use crate::builder::{Label, LlvmBuilder, Ty, Val, WORD_BYTES, built};

/// The offset of a field of [`abi::Context`].
macro_rules! field {
    ($($name:ident).+) => {
        std::mem::offset_of!(understudy_ir::abi::Context, $($name).+) as u32
    };
}
pub(crate) use field;

/// The parameters of [`abi::Context::execute`].
const EXECUTE_PARAMS: [Type; 4] = [Type::B64, Type::B32, Type::B32, Type::B64];

/// How often a call of the runtime is expected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallFrequency {
    Hot,
    /// The call goes through a function that preserves all registers, so the code around it need not spill them.
    Cold,
}

/// Where a function loads what never changes during a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InvariantLoads {
    /// Once each, in the prologue.
    Hoisted,
    /// Where it is used, which is better for a function that is entered often and soon left.
    AtEachUse,
}

#[derive(PartialEq, Eq, Hash)]
struct InvariantLoad {
    /// The field of the context that has the base address, or `None` for the context itself.
    pointer_field: Option<u32>,
    offset: u32,
    ty: Type,
}

/// The runtime, as seen from one LLVM function that is being emitted. Its first argument is the context's address.
pub struct Runtime<'a, 'c> {
    pub llvm: &'a LlvmBuilder<'c>,
    pub function: FunctionValue<'c>,
    /// A basic block that only returns.
    pub return_label: Label<'c>,
    invariant_loads: InvariantLoads,
    hoisted: RefCell<HashMap<InvariantLoad, Val<'c>>>,
}

/// The function and its context.
impl<'a, 'c> Runtime<'a, 'c> {
    /// Starts a function that takes the context's address and `N` words, and gives those words too.
    pub fn begin_function<const N: usize>(
        llvm: &'a LlvmBuilder<'c>,
        name: &str,
        linkage: Linkage,
        invariant_loads: InvariantLoads,
    ) -> (Runtime<'a, 'c>, [Val<'c>; N]) {
        let mut params = vec![llvm.int_type(Type::B64)];
        params.extend([llvm.int_type(Type::B32); N]);
        let function = llvm.begin_function(name, &params, linkage, &[]);
        let words = function.get_params()[1..].try_into().expect("it was declared with that many");
        (Runtime::in_current_function(llvm, invariant_loads), words)
    }

    fn in_current_function(llvm: &'a LlvmBuilder<'c>, invariant_loads: InvariantLoads) -> Runtime<'a, 'c> {
        let body = llvm.current_label();
        let return_label = llvm.new_label();
        llvm.position_at(return_label);
        llvm.ret();
        llvm.position_at(body);
        Runtime { llvm, function: llvm.current_function(), return_label, invariant_loads, hoisted: RefCell::default() }
    }

    /// Calls the [outlined](LlvmBuilder::outlined) function of this name with the context and these scalars. The first
    /// call has `body` emit it.
    pub fn call_outlined(&self, name: &str, args: &[Val<'c>], body: impl FnOnce(&Runtime<'_, 'c>, &[Val<'c>])) {
        let llvm = self.llvm;
        let args = [&[self.context()], args].concat();
        let types: Vec<Ty> = args.iter().map(|arg| arg.get_type()).collect();
        let function = llvm.outlined(name, &types, |params| {
            body(&Runtime::in_current_function(llvm, InvariantLoads::Hoisted), &params[1..]);
        });
        llvm.call(function, &args);
    }

    fn context(&self) -> Val<'c> {
        self.function.get_first_param().expect("every function takes the context")
    }

    /// A field of the context that does not change while this function runs.
    pub fn field(&self, offset: u32, ty: Type) -> Val<'c> {
        self.load_invariant(InvariantLoad { pointer_field: None, offset, ty })
    }

    /// What lies at `offset` from the address in a field of the context, and does not change.
    pub fn through_field(&self, pointer_field: u32, offset: u32, ty: Type) -> Val<'c> {
        self.load_invariant(InvariantLoad { pointer_field: Some(pointer_field), offset, ty })
    }

    fn load_invariant(&self, load: InvariantLoad) -> Val<'c> {
        let llvm = self.llvm;
        let InvariantLoad { pointer_field, offset, ty } = load;
        let base = pointer_field.map_or(self.context(), |field| self.field(field, Type::B64));
        let emit = || llvm.load_scalar(ty, llvm.add_imm(base, offset.into()));
        match self.invariant_loads {
            InvariantLoads::Hoisted => *self.hoisted.borrow_mut().entry(load).or_insert_with(|| llvm.in_prologue(emit)),
            InvariantLoads::AtEachUse => emit(),
        }
    }

    /// Sets a 32-bit field of the context.
    pub fn set_field(&self, offset: u32, value: Val<'c>) {
        self.llvm.store_word(value, self.llvm.add_imm(self.context(), offset.into()));
    }

    pub fn jump_if_cancelled(&self, target: Label<'c>) {
        let llvm = self.llvm;
        let address = self.field(field!(cancel), Type::B64);
        let volatile = true;
        let flag = llvm.load_qualified(llvm.int_type(Type::B32), address, WORD_BYTES, volatile);
        llvm.continue_if_likely(llvm.is_zero(flag), target);
    }

    pub fn return_if_cancelled(&self) {
        self.jump_if_cancelled(self.return_label);
    }
}

/// Lane vectors in memory. That of a predicate is loaded and stored as a mask.
impl<'c> Runtime<'_, 'c> {
    pub fn load_lane_vector(&self, ty: Type, address: Val<'c>) -> Val<'c> {
        self.llvm.load(lane_vector_type(self.llvm, ty), address, WORD_BYTES)
    }

    pub fn store_lane_vector(&self, ty: Type, lanes: Val<'c>, address: Val<'c>) {
        debug_assert_eq!(lanes.get_type(), lane_vector_type(self.llvm, ty));
        self.llvm.store(lanes, address, WORD_BYTES);
    }

    /// Changes only the lanes of `mask`.
    pub fn store_lane_vector_masked(&self, ty: Type, lanes: Val<'c>, address: Val<'c>, mask: Val<'c>) {
        let llvm = self.llvm;
        let blended = if ty == Type::B1 {
            let old = llvm.load_word(address);
            llvm.or(llvm.and(lanes, mask), llvm.and(old, llvm.not(mask)))
        } else {
            llvm.blend_with_memory(llvm.mask_to_predicates(mask, ty, 0..llvm.lanes), lanes, address, WORD_BYTES)
        };
        self.store_lane_vector(ty, blended, address);
    }

    pub fn load_lane(&self, ty: Type, lane_vector: Val<'c>, lane: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        if ty == Type::B1 {
            return llvm.truncate(llvm.shr(self.load_lane_vector(ty, lane_vector), lane), ty);
        }
        llvm.load(llvm.int_type(ty), llvm.element_address(lane_vector, lane, ty.bytes()), ty.bytes())
    }

    pub fn store_lane(&self, ty: Type, scalar: Val<'c>, lane_vector: Val<'c>, lane: Val<'c>) {
        let llvm = self.llvm;
        if ty == Type::B1 {
            let in_all_lanes = llvm.sign_extend(scalar, Type::B32);
            self.store_lane_vector_masked(ty, in_all_lanes, lane_vector, llvm.shl(llvm.u32(1), lane));
        } else {
            llvm.store(scalar, llvm.element_address(lane_vector, lane, ty.bytes()), ty.bytes());
        }
    }
}

/// Call sites.
impl<'c> Runtime<'_, 'c> {
    /// The address of a lane vector through which a call site's arguments, and after those its results, are passed.
    pub fn site_operand(&self, index: usize) -> Val<'c> {
        self.llvm
            .add_imm(self.field(field!(site_operands), Type::B64), index as i64 * i64::from(abi::LANE_VECTOR_BYTES))
    }

    /// The address of the [`abi::BOUNCE_BUFFER`].
    pub fn bounce_buffer(&self) -> Val<'c> {
        self.llvm.add_imm(self.field(field!(site_operands), Type::B64), abi::BOUNCE_BUFFER.into())
    }

    /// Has the runtime execute the call site with this number for the lanes of `mask`.
    pub fn execute(&self, site: Val<'c>, mask: Val<'c>, frequency: CallFrequency) {
        let no_bounce_offsets = self.llvm.i64(0);
        let args = [self.context(), site, mask, no_bounce_offsets];
        match frequency {
            CallFrequency::Hot => call_execute(self.llvm, &args),
            CallFrequency::Cold => _ = self.llvm.call(cold_execute(self.llvm), &args),
        }
    }

    /// Has the runtime do a load, and put each lane's values at its offset in the bounce buffer.
    pub fn load_into_bounce_buffer(&self, site: u32, mask: Val<'c>, offsets: impl IntoIterator<Item = u32>) {
        let llvm = self.llvm;
        llvm.call(cold_execute(llvm), &[self.context(), llvm.u32(site), mask, llvm.constant_table(offsets)]);
    }

    /// Calls the [`abi::GROUP_CHECK_SITE`].
    pub fn check_group(&self, mask: Val<'c>, layout: Val<'c>) {
        let llvm = self.llvm;
        llvm.call(cold_execute(llvm), &[self.context(), llvm.u32(abi::GROUP_CHECK_SITE), mask, layout]);
    }

    /// Ends the current basic block, and the launch.
    pub fn trap(&self, trap: Trap, mask: Val<'c>) {
        self.execute(self.llvm.u32(abi::trap_site(trap)), mask, CallFrequency::Cold);
        self.llvm.unreachable();
    }
}

pub fn lane_vector_type<'c>(llvm: &LlvmBuilder<'c>, ty: Type) -> Ty<'c> {
    if ty == Type::B1 { llvm.int_type(Type::B32) } else { llvm.vector_type(ty, llvm.lanes) }
}

/// A wrapper of [`abi::Context::execute`] that preserves all registers.
fn cold_execute<'c>(llvm: &LlvmBuilder<'c>) -> FunctionValue<'c> {
    llvm.outlined("execute", &EXECUTE_PARAMS.map(|ty| llvm.int_type(ty)), |args| {
        if llvm.target != Target::Neon {
            llvm.call_intrinsic("llvm.x86.avx.vzeroupper", &[], &[]);
        }
        call_execute(llvm, args);
    })
}

fn call_execute<'c>(llvm: &LlvmBuilder<'c>, args: &[Val<'c>]) {
    let field = llvm.add_imm(args[0], field!(execute).into());
    let address = llvm.load(llvm.int_type(Type::B64), field, Type::B64.bytes());
    let callee = llvm.cast(InstructionOpcode::IntToPtr, address, llvm.pointer_type()).into_pointer_value();
    let params = EXECUTE_PARAMS.map(|ty| llvm.int_type(ty).into());
    let signature = llvm.module.get_context().void_type().fn_type(&params, false);
    let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
    built(llvm.builder.build_indirect_call(signature, callee, &args, ""));
}
