//! The kernel IR's address spaces as AMDGPU's, and accesses to them. A generic address is a flat one.

use inkwell::values::{BasicValue, FunctionValue, InstructionOpcode as Opcode};
use inkwell::{AddressSpace, AtomicOrdering, AtomicRMWBinOp};
use understudy_ir::{Access, Atomic, Order, Space, Special, Type};

use crate::builder::{LlvmBuilder, Ty, Val, built, vector_length};

// The numbers of AMDGPU's address spaces.
const FLAT: u16 = 0;
const GLOBAL: u16 = 1;
const CONSTANT: u16 = 4;

/// As the prelude declares it.
const PARAMETER_ALIGNMENT: u32 = 16;

/// Where the memories that are not global start.
pub struct AddressSpaces<'a, 'c> {
    llvm: &'a LlvmBuilder<'c>,
    parameters: Val<'c>,
    shared: Val<'c>,
    local: Val<'c>,
}

impl<'a, 'c> AddressSpaces<'a, 'c> {
    /// Finds them in the prelude's kernel.
    pub fn of(llvm: &'a LlvmBuilder<'c>, kernel: FunctionValue<'c>) -> Self {
        let alloca = kernel.get_first_basic_block().and_then(|block| block.get_first_instruction());
        let local = alloca.and_then(|alloca| alloca.try_into().ok()).expect("the prelude allocates local memory");
        AddressSpaces {
            llvm,
            parameters: kernel.get_first_param().expect("the prelude's kernel has a parameter"),
            shared: llvm.module.get_global("shared").expect("the prelude declares it").as_basic_value_enum(),
            local: Val::PointerValue(local),
        }
    }

    fn pointer_type(&self, space: u16) -> Ty<'c> {
        self.llvm.module.get_context().ptr_type(AddressSpace::from(space)).into()
    }

    #[allow(unsafe_code, reason = "inkwell has no safe getelementptr, without which local arrays stay in memory")]
    fn byte_offset(&self, start: Val<'c>, offset: Val<'c>) -> Val<'c> {
        let byte = self.llvm.int_type(Type::B8);
        // SAFETY: LLVM crashes only on indices that do not suit the element type, and one index suits any type.
        built(unsafe { self.llvm.builder.build_gep(byte, start.into_pointer_value(), &[offset.into_int_value()], "") })
            .into()
    }

    fn pointer(&self, space: Space, address: Val<'c>) -> Val<'c> {
        let in_space = |space| self.llvm.cast(Opcode::IntToPtr, address, self.pointer_type(space));
        match space {
            Space::Generic => in_space(FLAT),
            Space::Global => in_space(GLOBAL),
            Space::Constant => in_space(CONSTANT),
            Space::Shared => self.byte_offset(self.shared, address),
            Space::Local | Space::WarpLocal => self.byte_offset(self.local, address),
        }
    }

    /// The generic address at which one of the memories starts.
    pub fn generic_base(&self, base: Special) -> Val<'c> {
        let start = match base {
            Special::SharedBase => self.shared,
            Special::LocalBase => self.local,
            Special::ParameterBase => self.parameters,
            _ => unreachable!("lowering leaves no {base:?}"),
        };
        let flat = self.llvm.cast(Opcode::AddrSpaceCast, start, self.pointer_type(FLAT));
        self.llvm.cast(Opcode::PtrToInt, flat, self.llvm.int_type(Type::B64))
    }

    pub fn parameter(&self, offset: u32, ty: Type) -> Val<'c> {
        let address = self.byte_offset(self.parameters, self.llvm.i64(offset.into()));
        let align = 1 << (offset | PARAMETER_ALIGNMENT).trailing_zeros();
        self.llvm.load(self.llvm.int_type(ty), address, align)
    }

    /// A volatile access goes past the caches that are not coherent, which is what a relaxed one needs.
    pub fn load(&self, access: Access, address: Val<'c>, types: &[Type]) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let count = types.len() as u32;
        let ty = if count == 1 { llvm.int_type(types[0]) } else { llvm.vector_type(types[0], count) };
        let pointer = self.pointer(access.space, address);
        let loaded = llvm.load_qualified(ty, pointer, types[0].bytes() * count, access.order != Order::Weak);
        match vector_length(loaded) {
            Some(length) => (0..length).map(|index| llvm.extract(loaded, llvm.u32(index))).collect(),
            None => vec![loaded],
        }
    }

    pub fn store(&self, access: Access, address: Val<'c>, ty: Type, values: &[Val<'c>]) {
        let data = if let &[value] = values { value } else { self.llvm.vector_from(values) };
        let pointer = self.pointer(access.space, address);
        self.llvm.store_qualified(data, pointer, ty.bytes() * values.len() as u32, access.order != Order::Weak);
    }

    pub fn atomic(&self, op: Atomic, access: Access, address: Val<'c>, operands: &[Val<'c>]) -> Val<'c> {
        let builder = &self.llvm.builder;
        let relaxed = AtomicOrdering::Monotonic;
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
