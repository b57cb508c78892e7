//! Lowers one kernel: its entry, then each function that it turns out to call.
//!
//! Shared variables get their offsets as they are first used, so a kernel pays only for those that it reaches. The
//! start of the dynamic part is therefore known last, and is patched into the instructions that wanted it.

use rustc_hash::FxHashMap;
use understudy_ptx::{SourceLocation, Variable};

use super::link::FunctionIndex;
use super::{KernelInfo, LowerError, LowerOptions, Program, Result, function, invalid, unsupported};
use crate::debug_info::DebugInfo;
use crate::instrument::Metadata;
use crate::{BasicBlock, Binary, Builder, Function, FunctionId, Inst, Kernel, Op, Type, Value};

/// What a kernel may declare, on every architecture. More has to be dynamic.
const MAX_STATIC_SHARED: u64 = 48 << 10;

/// The shared memory that cooperative groups expect the driver to set aside for tiles of several warps.
const RESERVED_SHARED: u32 = 288;

/// The values, blocks and registers that a kernel may have, and how many more for each byte of the program's text.
const BASE_ROOM: usize = 1 << 20;
const ROOM_PER_BYTE: usize = 8;

/// What the functions of one kernel have in common.
pub(super) struct KernelState {
    /// The functions wanted so far, in the order of their [`FunctionId`]s.
    wanted: Vec<FunctionIndex>,
    ids: FxHashMap<FunctionIndex, FunctionId>,
    /// The function being lowered.
    current: FunctionId,
    /// What the functions before it have left.
    room: usize,
    shared_offsets: FxHashMap<SharedKey, u32>,
    inner_shared: u32,
    shared_bytes: u32,
    reserved_bytes: u32,
    dynamic_align: u32,
    dynamic_uses: Vec<(FunctionId, Inst)>,
    pub debug_info: Option<Box<DebugInfo>>,
    pub metadata: Option<Box<Metadata>>,
    /// Where threads were last counted.
    pub counted: Option<(BasicBlock, Option<SourceLocation>)>,
}

/// Tells shared variables apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SharedKey {
    Module(u32),
    /// One declared inside a function, by the order in which they were met.
    Inner(u32),
}

pub(super) fn lower(
    program: &Program,
    info: &KernelInfo,
    options: &LowerOptions,
) -> std::result::Result<Kernel, LowerError> {
    let mut state = KernelState {
        wanted: vec![info.function],
        ids: FxHashMap::default(),
        current: Kernel::ENTRY,
        room: BASE_ROOM + ROOM_PER_BYTE * program.text_bytes,
        shared_offsets: FxHashMap::default(),
        inner_shared: 0,
        shared_bytes: 0,
        reserved_bytes: 0,
        dynamic_align: 1,
        dynamic_uses: Vec::new(),
        debug_info: options.debug_info.map(|is_library_file| Box::new(DebugInfo::new(is_library_file))),
        metadata: options
            .instrumentation
            .map(|instrumentation| Box::new(Metadata { instrumentation, ..Metadata::default() })),
        counted: None,
    };
    if info.tuning.needs_cluster {
        let (line, problem) = (program.function(info.function).1.line, unsupported("a cluster of thread blocks"));
        return Err(LowerError { kernel: info.name.clone(), function: None, line, origin: None, problem });
    }
    let mut kernel = Kernel::new(&info.name);
    kernel.functions.clear();
    while let Some(&index) = state.wanted.get(kernel.functions.len()) {
        state.current = kernel.functions.next_key();
        let function = function::lower(program, info, &mut state, index)?;
        state.room = state.room.saturating_sub(size(&function));
        kernel.functions.push(function);
    }
    kernel.debug_info = state.debug_info;
    kernel.metadata = state.metadata;
    kernel.parameter_bytes = info.parameter_bytes;
    kernel.shared_bytes = (state.shared_bytes + state.reserved_bytes).next_multiple_of(state.dynamic_align);
    for (id, inst) in state.dynamic_uses {
        let function = &mut kernel.functions[id];
        function[inst].args[0] = function.constant(Type::B32, kernel.shared_bytes.into());
    }
    Ok(kernel)
}

fn size(function: &Function) -> usize {
    function.values().len() + function.blocks.len() + function.variables.len()
}

impl KernelState {
    pub fn check_room(&self, current: &Function) -> Result<()> {
        if size(current) <= self.room {
            return Ok(());
        }
        Err(unsupported(format!(
            "a kernel of more than {BASE_ROOM} operations and {ROOM_PER_BYTE} for each byte of PTX"
        )))
    }

    /// The number that calls use for a device function, which will be lowered in its turn.
    pub fn want(&mut self, function: FunctionIndex) -> FunctionId {
        *self.ids.entry(function).or_insert_with(|| {
            self.wanted.push(function);
            FunctionId::from_u32(self.wanted.len() as u32 - 1)
        })
    }

    pub fn new_shared_key(&mut self) -> SharedKey {
        self.inner_shared += 1;
        SharedKey::Inner(self.inner_shared)
    }

    /// The `B32` address of a shared variable. All that have no size are the dynamic part.
    pub fn shared_address(&mut self, builder: &mut Builder<'_>, key: SharedKey, variable: &Variable) -> Result<Value> {
        if u64::from(variable.align) > MAX_STATIC_SHARED {
            return Err(invalid(format!("`{}` is aligned to more than shared memory holds", variable.name)));
        }
        if variable.elements == 0 {
            self.dynamic_align = self.dynamic_align.max(variable.align).max(16);
            return Ok(self.static_shared_bytes(builder));
        }
        if !self.shared_offsets.contains_key(&key) {
            let offset = self.shared_bytes.next_multiple_of(variable.align);
            let end = u64::from(offset) + variable.size();
            if end > MAX_STATIC_SHARED {
                return Err(invalid(format!(
                    "{end} bytes of static shared memory exceed the limit of {MAX_STATIC_SHARED}"
                )));
            }
            self.shared_bytes = end as u32;
            self.shared_offsets.insert(key, offset);
        }
        Ok(builder.constant(Type::B32, self.shared_offsets[&key].into()))
    }

    /// The address of the reserved memory, which ends the static part in kernels that ask for it.
    pub fn reserved_shared(&mut self, builder: &mut Builder<'_>) -> Value {
        (self.reserved_bytes, self.dynamic_align) = (RESERVED_SHARED, self.dynamic_align.max(16));
        let end = self.static_shared_bytes(builder);
        builder.sub_imm(end, RESERVED_SHARED.into())
    }

    /// The size of the static part, once it is known.
    pub fn static_shared_bytes(&mut self, builder: &mut Builder<'_>) -> Value {
        let zero = builder.constant(Type::B32, 0);
        let size = builder.emit(Op::Binary(Binary::Add), &[zero, zero], &[Type::B32])[0];
        self.dynamic_uses.extend(builder.function[builder.block].insts.last().map(|&inst| (self.current, inst)));
        size
    }
}
