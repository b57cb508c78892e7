//! The IR's address spaces as AMDGPU's, and accesses to them. A generic address is a flat one.

use inkwell::values::{BasicValue, FunctionValue, InstructionOpcode as Opcode};
use inkwell::{AddressSpace, AtomicOrdering, AtomicRMWBinOp};
use understudy_ir::Type::B64;
use understudy_ir::{Access, Atomic, Order, Space, Special, Type};

use crate::code::{Code, Ty, Val, built};

const FLAT: u16 = 0;
const GLOBAL: u16 = 1;
const CONSTANT: u16 = 4;

/// Where the memories that are not global start.
pub struct Windows<'a, 'c> {
    code: &'a Code<'c>,
    parameters: Val<'c>,
    shared: Val<'c>,
    local: Val<'c>,
}

impl<'a, 'c> Windows<'a, 'c> {
    pub fn of(code: &'a Code<'c>, kernel: FunctionValue<'c>) -> Self {
        let find = || {
            let local = kernel.get_first_basic_block()?.get_first_instruction()?;
            let local = Val::PointerValue(local.try_into().ok()?);
            let shared = code.module.get_global("shared")?.as_basic_value_enum();
            Some(Windows { code, parameters: kernel.get_first_param()?, shared, local })
        };
        find().expect("the prelude has them all")
    }

    fn pointer_type(&self, space: u16) -> Ty<'c> {
        self.code.module.get_context().ptr_type(AddressSpace::from(space)).into()
    }

    #[allow(unsafe_code, reason = "inkwell has no safe getelementptr, without which local arrays stay in memory")]
    fn within(&self, window: Val<'c>, offset: Val<'c>) -> Val<'c> {
        let (byte, window) = (self.code.int_type(Type::B8), window.into_pointer_value());
        // SAFETY: one index always suits a type that is no structure.
        built(unsafe { self.code.builder.build_gep(byte, window, &[offset.into_int_value()], "") }).into()
    }

    fn pointer(&self, space: Space, address: Val<'c>) -> Val<'c> {
        let in_space = |space| self.code.cast(Opcode::IntToPtr, address, self.pointer_type(space));
        match space {
            Space::Generic => in_space(FLAT),
            Space::Global => in_space(GLOBAL),
            Space::Constant => in_space(CONSTANT),
            Space::Shared => self.within(self.shared, address),
            Space::Local | Space::WarpLocal => self.within(self.local, address),
        }
    }

    /// The generic address of a window.
    pub fn base(&self, base: Special) -> Val<'c> {
        let window = match base {
            Special::SharedBase => self.shared,
            Special::LocalBase => self.local,
            Special::ParameterBase => self.parameters,
            _ => unreachable!("lowering leaves no {base:?}"),
        };
        let flat = self.code.cast(Opcode::AddrSpaceCast, window, self.pointer_type(FLAT));
        self.code.cast(Opcode::PtrToInt, flat, self.code.int_type(B64))
    }

    pub fn parameter(&self, offset: u32, ty: Type) -> Val<'c> {
        let address = self.within(self.parameters, self.code.i64(offset.into()));
        self.code.load(self.code.int_type(ty), address, 1 << (offset | 16).trailing_zeros(), false)
    }

    /// A volatile access goes past the caches that are not coherent, which is what a relaxed one needs.
    pub fn load(&self, access: Access, address: Val<'c>, types: &[Type]) -> Vec<Val<'c>> {
        let (code, count) = (self.code, types.len() as u32);
        let (pointer, align) = (self.pointer(access.space, address), types[0].bytes() * count);
        let ty = if count == 1 { code.int_type(types[0]) } else { code.vector_type(types[0], count) };
        match code.load(ty, pointer, align, access.order != Order::Weak) {
            Val::VectorValue(vector) => {
                let element = |at| code.builder.build_extract_element(vector, code.u32(at).into_int_value(), "");
                (0..count).map(|at| built(element(at))).collect()
            }
            scalar => vec![scalar],
        }
    }

    pub fn store(&self, access: Access, address: Val<'c>, ty: Type, values: &[Val<'c>]) {
        let (code, count) = (self.code, values.len() as u32);
        let insert = |vector, (at, &value): (u32, &Val<'c>)| {
            built(code.builder.build_insert_element(vector, value, code.u32(at).into_int_value(), ""))
        };
        let whole = match *values {
            [value] => value,
            _ => (0..).zip(values).fold(code.vector_type(ty, count).into_vector_type().get_poison(), insert).into(),
        };
        code.store(whole, self.pointer(access.space, address), ty.bytes() * count, access.order != Order::Weak);
    }

    pub fn atomic(&self, op: Atomic, access: Access, address: Val<'c>, operands: &[Val<'c>]) -> Val<'c> {
        let (builder, relaxed) = (&self.code.builder, AtomicOrdering::Monotonic);
        let pointer = self.pointer(access.space, address).into_pointer_value();
        let op = match op {
            Atomic::CompareSwap => {
                let pair = built(builder.build_cmpxchg(pointer, operands[0], operands[1], relaxed, relaxed));
                return built(builder.build_extract_value(pair, 0, ""));
            }
            Atomic::Add => AtomicRMWBinOp::Add,
            Atomic::And => AtomicRMWBinOp::And,
            Atomic::Or => AtomicRMWBinOp::Or,
            Atomic::Xor => AtomicRMWBinOp::Xor,
            Atomic::MinS => AtomicRMWBinOp::Min,
            Atomic::MinU => AtomicRMWBinOp::UMin,
            Atomic::MaxS => AtomicRMWBinOp::Max,
            Atomic::MaxU => AtomicRMWBinOp::UMax,
            Atomic::Increment => AtomicRMWBinOp::UIncWrap,
            Atomic::Decrement => AtomicRMWBinOp::UDecWrap,
            Atomic::Swap => AtomicRMWBinOp::Xchg,
            Atomic::AddFloat | Atomic::AddFloatFlush => unreachable!("lowering leaves no sum of floats"),
        };
        built(builder.build_atomicrmw(op, pointer, operands[0].into_int_value(), relaxed)).into()
    }
}
