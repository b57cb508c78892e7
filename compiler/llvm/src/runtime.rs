//! Compiled code's side of the kernel ABI: reading the context, and calling the runtime.

use std::cell::RefCell;
use std::collections::HashMap;

use inkwell::IntPredicate;
use inkwell::module::Linkage;
use inkwell::values::{BasicMetadataValueEnum, FunctionValue, InstructionOpcode};
use understudy_ir::{Target, Trap, Type, abi};

use crate::code::{Code, Label, Ty, Val, built};

/// The offset of a field of [`abi::Context`].
macro_rules! field {
    ($($name:ident).+) => {
        std::mem::offset_of!(understudy_ir::abi::Context, $($name).+) as u32
    };
}
pub(crate) use field;

/// The parameters of [`abi::Context::execute`].
const EXECUTE: [Type; 4] = [Type::B64, Type::B32, Type::B32, Type::B64];

/// How often a call is expected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heat {
    Hot,
    /// The call goes through a function that saves all registers, so the code around it need not.
    Cold,
}

/// The arguments of [`Runtime::read`].
type Read = (Option<u32>, u32, Type);

/// An entry function that is being emitted.
pub struct Runtime<'a, 'c> {
    pub code: &'a Code<'c>,
    pub function: FunctionValue<'c>,
    /// A block that returns.
    pub leave: Label<'c>,
    /// Whether what never changes is read once, on entry. That does not pay in code that is entered often.
    hoists: bool,
    hoisted: RefCell<HashMap<Read, Val<'c>>>,
}

impl<'a, 'c> Runtime<'a, 'c> {
    /// Starts an entry that takes the context's address and `words` more 32-bit arguments.
    pub fn begin(code: &'a Code<'c>, name: &str, linkage: Linkage, words: usize, hoists: bool) -> Runtime<'a, 'c> {
        let params = [vec![code.int_type(Type::B64)], vec![code.int_type(Type::B32); words]].concat();
        Runtime::inside(code, code.begin(name, &params, linkage, &[]), hoists)
    }

    /// For a function that has just been started, and that takes the context's address first.
    fn inside(code: &'a Code<'c>, function: FunctionValue<'c>, hoists: bool) -> Runtime<'a, 'c> {
        let (body, leave) = (code.here(), code.label());
        code.at(leave);
        code.leave();
        code.at(body);
        Runtime { code, function, leave, hoists, hoisted: RefCell::default() }
    }

    /// Calls the [helper](Code::helper) of this name with scalars. The first call has `body` emit it.
    pub fn call_helper(&self, name: &str, args: &[Val<'c>], body: impl FnOnce(&Runtime<'_, 'c>, &[Val<'c>])) {
        let (code, args) = (self.code, [&[self.arg(0)], args].concat());
        let types: Vec<Ty> = args.iter().map(|arg| arg.get_type()).collect();
        let emit = |params: &[Val<'c>]| body(&Runtime::inside(code, code.function(), true), &params[1..]);
        code.call(code.helper(name, &types, emit), &args);
    }

    pub fn arg(&self, index: u32) -> Val<'c> {
        self.function.get_nth_param(index).expect("the entry has this parameter")
    }

    /// A field of the context that does not change while this code runs.
    pub fn field(&self, offset: u32, ty: Type) -> Val<'c> {
        self.read(None, offset, ty)
    }

    /// What lies at `offset` from the context, or from the address in its field `through`.
    pub fn read(&self, through: Option<u32>, offset: u32, ty: Type) -> Val<'c> {
        let code = self.code;
        let base = through.map_or(self.arg(0), |field| self.field(field, Type::B64));
        let load = || code.load(code.int_type(ty), code.add_imm(base, offset.into()), 1, false);
        if !self.hoists {
            return load();
        }
        *self.hoisted.borrow_mut().entry((through, offset, ty)).or_insert_with(|| code.in_prologue(load))
    }

    pub fn set_field(&self, offset: u32, value: Val<'c>) {
        self.code.store(value, self.code.add_imm(self.arg(0), offset.into()), 4, false);
    }

    /// Returns if the launch has been cancelled, by way of `exit`.
    pub fn poll_cancel(&self, exit: Label<'c>) {
        let code = self.code;
        let flag = code.load(code.int_type(Type::B32), self.field(field!(cancel), Type::B64), 4, true);
        code.expect(code.is(flag, IntPredicate::EQ, 0), exit);
    }

    /// Predicates come as a mask.
    pub fn load_row(&self, ty: Type, address: Val<'c>) -> Val<'c> {
        self.code.load(row_type(self.code, ty), address, 4, false)
    }

    /// Stores the lanes of `mask`, or all of them. Predicates go as a mask.
    pub fn store_row(&self, ty: Type, lanes: Val<'c>, address: Val<'c>, mask: Option<Val<'c>>) {
        let code = self.code;
        let row = match (ty, mask) {
            (Type::B1, Some(mask)) => {
                let old = code.load(mask.get_type(), address, 4, false);
                code.or(code.and(lanes, mask), code.and(old, code.not(mask)))
            }
            (_, None) => lanes,
            (_, Some(mask)) => code.blend(code.unpack(mask, ty, 0..code.lanes), lanes, address, 4),
        };
        code.store(row, address, 4, false);
    }

    pub fn load_lane(&self, ty: Type, row: Val<'c>, lane: Val<'c>) -> Val<'c> {
        let code = self.code;
        match ty {
            Type::B1 => code.truncate(code.shr(self.load_row(ty, row), lane), ty),
            _ => code.load(code.int_type(ty), self.element(ty, row, lane), ty.bytes(), false),
        }
    }

    pub fn store_lane(&self, ty: Type, scalar: Val<'c>, row: Val<'c>, lane: Val<'c>) {
        let code = self.code;
        match ty {
            Type::B1 => self.store_row(ty, code.sign_extend(scalar, Type::B32), row, Some(code.shl(code.u32(1), lane))),
            _ => code.store(scalar, self.element(ty, row, lane), ty.bytes(), false),
        }
    }

    fn element(&self, ty: Type, row: Val<'c>, lane: Val<'c>) -> Val<'c> {
        let code = self.code;
        code.add(row, code.mul(code.zero_extend(lane, Type::B64), code.i64(ty.bytes().into())))
    }

    /// The address of one of the rows through which the runtime takes arguments and gives results.
    pub fn row(&self, index: usize) -> Val<'c> {
        self.code.add_imm(self.field(field!(rows), Type::B64), index as i64 * i64::from(abi::LANE_VECTOR_BYTES))
    }

    pub fn execute(&self, site: u32, mask: Val<'c>, heat: Heat) {
        self.execute_site(self.code.u32(site), mask, heat);
    }

    /// The same for a site that is known only at run time.
    pub fn execute_site(&self, site: Val<'c>, mask: Val<'c>, heat: Heat) {
        let args = [self.arg(0), site, mask, self.code.i64(0)];
        match heat {
            Heat::Hot => call_execute(self.code, &args),
            Heat::Cold => _ = self.code.call(cold_call(self.code), &args),
        }
    }

    /// The address of the [`abi::BOUNCE_BUFFER`].
    pub fn stage(&self) -> Val<'c> {
        self.code.add_imm(self.field(field!(rows), Type::B64), abi::BOUNCE_BUFFER.into())
    }

    /// Has the runtime do a load, and put each lane's values at its offset in the stage.
    pub fn load_to_stage(&self, site: u32, mask: Val<'c>, places: impl IntoIterator<Item = u32>) {
        self.code.call(cold_call(self.code), &[self.arg(0), self.code.u32(site), mask, self.code.table(places)]);
    }

    /// Ends the current block, and the launch.
    pub fn trap(&self, trap: Trap, mask: Val<'c>) {
        self.execute(abi::trap_site(trap), mask, Heat::Cold);
        self.code.unreachable();
    }
}

pub fn row_type<'c>(code: &Code<'c>, ty: Type) -> Ty<'c> {
    if ty == Type::B1 { code.int_type(Type::B32) } else { code.vector_type(ty, code.lanes) }
}

fn cold_call<'c>(code: &Code<'c>) -> FunctionValue<'c> {
    code.helper("execute", &EXECUTE.map(|ty| code.int_type(ty)), |args| {
        if code.target != Target::Neon {
            code.intrinsic("llvm.x86.avx.vzeroupper", &[], &[]);
        }
        call_execute(code, args);
    })
}

/// Calls [`abi::Context::execute`].
fn call_execute<'c>(code: &Code<'c>, args: &[Val<'c>]) {
    let address = code.load(code.int_type(Type::B64), code.add_imm(args[0], field!(execute).into()), 8, false);
    let callee = code.cast(InstructionOpcode::IntToPtr, address, code.pointer_type()).into_pointer_value();
    let ty = code.module.get_context().void_type().fn_type(&EXECUTE.map(|ty| code.int_type(ty).into()), false);
    let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
    built(code.builder.build_indirect_call(ty, callee, &args, ""));
}
