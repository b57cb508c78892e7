//! A kernel with everything that it calls.

use crate::debug_info::{DebugInfo, LineTable, SourceLookup};
use crate::instrument::Metadata;
use crate::{Function, FunctionId};
use cranelift_entity::PrimaryMap;
use serde::{Deserialize, Serialize};

/// Our frames can be larger than those of NVIDIA's compiler, and a program must not overflow here when it would not
/// there. A stack costs memory only as deep as it is used.
const STACK_FACTOR: u32 = 8;

/// One kernel, linked: it refers to nothing outside itself but the module's table of globals.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    /// The name in the PTX.
    pub name: String,
    /// The first is the entry, which has no parameters and no results. After `prepare` it is the only one.
    pub functions: PrimaryMap<FunctionId, Function>,
    /// The size of the packed parameters.
    pub parameter_bytes: u32,
    /// The size of the static shared memory, padded so that the dynamic part starts here.
    pub shared_bytes: u32,
    /// Set by the passes.
    pub requirements: Requirements,
    /// Its source lines, if it was lowered with them. They change no code, so a compile request leaves them out.
    #[serde(skip)]
    pub debug_info: Option<Box<DebugInfo>>,
    #[serde(skip)]
    pub source_lookup: Option<SourceLookup>,
    /// What its instrumentation points mean, if it was lowered to have any. The compiler does not need to know.
    #[serde(skip)]
    pub metadata: Option<Box<Metadata>>,
    /// Asks the compiler for DWARF.
    pub line_table: Option<LineTable>,
}

/// What a prepared kernel needs of whoever runs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirements {
    /// A stack beyond the entry's frame, for recursion or `alloca`.
    pub stack: bool,
    /// The CPU's mode in which subnormal operands and results count as zero.
    pub flush_to_zero: bool,
    /// The lane scheduler, because its instrumentation must see every suspend point.
    pub scheduler: bool,
}

impl Kernel {
    pub const ENTRY: FunctionId = FunctionId(0);

    /// A kernel whose entry function is still empty.
    pub fn new(name: &str) -> Kernel {
        let mut functions = PrimaryMap::new();
        functions.push(Function::new(name, &[], &[]));
        Kernel {
            name: name.to_owned(),
            functions,
            parameter_bytes: 0,
            shared_bytes: 0,
            requirements: Requirements::default(),
            debug_info: None,
            source_lookup: None,
            metadata: None,
            line_table: None,
        }
    }

    /// The local memory of each thread of a prepared kernel, if the program asked for a stack of `stack_bytes`.
    pub fn local_bytes(&self, stack_bytes: u32) -> Option<u32> {
        let stack = if self.requirements.stack { stack_bytes.max(1024).saturating_mul(STACK_FACTOR) } else { 0 };
        self.entry().frame_bytes.checked_add(stack)?.checked_next_multiple_of(self.entry().frame_align.max(16))
    }

    pub fn entry(&self) -> &Function {
        &self.functions[Kernel::ENTRY]
    }

    pub fn entry_mut(&mut self) -> &mut Function {
        &mut self.functions[Kernel::ENTRY]
    }
}
