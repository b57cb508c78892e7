//! Lays out a kernel's shared memory.
//!
//! ```text
//! | static variables | padding | reserved for the driver | dynamic shared memory |
//! 0                                                      Kernel::shared_bytes
//! ```
//!
//! Variables get their offsets as they are first used, so a kernel pays only for those that it reaches. The start of
//! the dynamic part is therefore known last, and is patched into the instructions that need it.

use rustc_hash::FxHashMap;
use understudy_ptx::{Target, Variable as Declaration};

use super::error::{Result, invalid, unexpected, unsupported};
use crate::{Binary, Builder, FunctionId, Inst, Kernel, Op, Type, Value};

/// What a kernel may declare here. Only the targets for one architecture, such as `sm_90a`, allow more.
const MAX_STATIC_BYTES: u64 = 48 << 10;

/// What cooperative groups expect the driver to set aside for tiles of several warps.
const RESERVED_BYTES: u32 = 288;

/// The least alignment of the dynamic and the reserved part: that of the widest vector access.
const MIN_DYNAMIC_ALIGN: u32 = 16;

/// Tells shared variables apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SharedKey {
    /// One declared outside functions, by its index in the linked program.
    Module(u32),
    /// One declared inside a function, by the order in which they were met.
    Function(u32),
}

pub(super) struct SharedLayout {
    target: Target,
    offsets: FxHashMap<SharedKey, u32>,
    function_variable_count: u32,
    variable_bytes: u32,
    reserved_bytes: u32,
    dynamic_align: u32,
    /// Whether an array lies off a multiple of 16 bytes. `ptxas` orders variables otherwise, so there it might not.
    pub has_unaligned_array: bool,
    /// The placeholders that [`SharedLayout::dynamic_start`] has emitted.
    fixups: Vec<(FunctionId, Inst)>,
}

impl SharedLayout {
    pub fn new(target: Target) -> SharedLayout {
        SharedLayout {
            target,
            offsets: FxHashMap::default(),
            function_variable_count: 0,
            variable_bytes: 0,
            reserved_bytes: 0,
            dynamic_align: 1,
            has_unaligned_array: false,
            fixups: Vec::new(),
        }
    }

    /// The key for a variable that is declared inside a function.
    pub fn new_key(&mut self) -> SharedKey {
        self.function_variable_count += 1;
        SharedKey::Function(self.function_variable_count)
    }

    /// The `B32` address of a variable. Every array without a size is the dynamic part. Here and below, `function` is
    /// the one that `builder` builds.
    pub fn address(
        &mut self,
        builder: &mut Builder,
        function: FunctionId,
        key: SharedKey,
        variable: &Declaration,
    ) -> Result<Value> {
        if u64::from(variable.align) > MAX_STATIC_BYTES {
            return Err(unexpected(format!("`{}` is aligned to more than shared memory holds", variable.name)));
        }
        if variable.is_unsized() {
            self.dynamic_align = self.dynamic_align.max(variable.align).max(MIN_DYNAMIC_ALIGN);
            return Ok(self.dynamic_start(builder, function));
        }
        let offset = self.static_offset(key, variable)?;
        Ok(builder.constant(Type::B32, offset.into()))
    }

    fn static_offset(&mut self, key: SharedKey, variable: &Declaration) -> Result<u32> {
        if let Some(&offset) = self.offsets.get(&key) {
            return Ok(offset);
        }
        let offset = self.variable_bytes.next_multiple_of(variable.align);
        let end = u64::from(offset) + variable.size();
        let limit = self.target.max_static_shared_bytes();
        if end > limit {
            return Err(invalid(format!("{end} bytes of static shared memory exceed the limit of {limit}")));
        }
        if end > MAX_STATIC_BYTES {
            return Err(unsupported(format!("more than {MAX_STATIC_BYTES} bytes of static shared memory")));
        }
        self.has_unaligned_array |= variable.size() > 16 && !offset.is_multiple_of(16);
        self.variable_bytes = end as u32;
        self.offsets.insert(key, offset);
        Ok(offset)
    }

    /// The `B32` address of the reserved part, which only kernels that ask for it have.
    pub fn reserved_start(&mut self, builder: &mut Builder, function: FunctionId) -> Value {
        self.reserved_bytes = RESERVED_BYTES;
        self.dynamic_align = self.dynamic_align.max(MIN_DYNAMIC_ALIGN);
        let end = self.dynamic_start(builder, function);
        builder.sub_imm(end, RESERVED_BYTES.into())
    }

    /// The `B32` address of the dynamic part, which is the size of all before it. It is the placeholder `0 + 0` until
    /// [`SharedLayout::finish`] replaces the first operand.
    pub fn dynamic_start(&mut self, builder: &mut Builder, function: FunctionId) -> Value {
        let zero = builder.constant(Type::B32, 0);
        // `emit`, unlike `add`, does not fold constants.
        let start = builder.emit(Op::Binary(Binary::Add), &[zero, zero], &[Type::B32])[0];
        let placeholder = *builder.function[builder.block].insts.last().expect("an instruction was just emitted");
        self.fixups.push((function, placeholder));
        start
    }

    /// Sets the kernel's size of static shared memory, and patches it into the placeholders.
    pub fn finish(self, kernel: &mut Kernel) {
        kernel.shared_bytes = (self.variable_bytes + self.reserved_bytes).next_multiple_of(self.dynamic_align);
        for (id, placeholder) in self.fixups {
            let function = &mut kernel.functions[id];
            function[placeholder].args[0] = function.constant(Type::B32, kernel.shared_bytes.into());
        }
    }
}
