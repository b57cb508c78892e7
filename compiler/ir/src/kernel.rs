//! A kernel with everything that it calls.

use crate::Function;
use crate::probes::{Notes, SourceLine};
use cranelift_entity::{PrimaryMap, entity_impl};
use serde::{Deserialize, Serialize};

/// Our frames can be larger than those of NVIDIA's compiler, and a program must not overflow here when it would not
/// there. A stack costs memory only as deep as it is used.
const STACK_FACTOR: u32 = 8;

/// A function of a [`Kernel`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FunctionId(u32);
entity_impl!(FunctionId, "f");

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
    /// Whether recursion or `alloca` needs a stack beyond the entry's frame. Set by `prepare`.
    pub needs_stack: bool,
    /// Whether it must run with the CPU treating subnormal operands and results as zero. Set by `prepare`.
    pub flushes: bool,
    /// Whether its probes must see every wait, which only the scheduler can show them. Set by `prepare`.
    pub is_watched: bool,
    /// Asks `prepare` to hide no race, not even one that a GPU forgives.
    #[serde(skip)]
    pub keeps_races: bool,
    /// What its probes mean, if it was lowered to have any. The compiler does not need to know.
    #[serde(skip)]
    pub notes: Option<Box<Notes>>,
    /// Asks the compiler for a line table.
    pub lines: Option<Lines>,
}

/// The source of a prepared kernel, for a debugger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lines {
    /// What the debugger calls the kernel.
    pub name: String,
    pub sources: Vec<SourceLine>,
    /// For each instruction in the order of the flow, its place among the sources from 1, or else 0.
    places: Vec<u32>,
}

impl Lines {
    pub fn new(name: String, function: &Function, notes: &Notes) -> Lines {
        let (mut sources, mut numbers) = (Vec::new(), std::collections::BTreeMap::new());
        let mut place = |source| {
            *numbers.entry(source).or_insert_with(|| {
                sources.push(SourceLine::clone(source));
                sources.len() as u32
            })
        };
        let places = function.all_instructions().map(|inst| notes.own_sources(inst.line).first().map_or(0, &mut place));
        Lines { name, places: places.collect(), sources }
    }

    /// Makes each instruction's line its place among the sources.
    pub(crate) fn mark(&self, function: &mut Function) {
        let insts: Vec<_> = function.order().into_iter().flat_map(|block| function[block].insts.clone()).collect();
        insts.into_iter().zip(&self.places).for_each(|(inst, &place)| function[inst].line = place);
    }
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
            needs_stack: false,
            flushes: false,
            is_watched: false,
            keeps_races: false,
            notes: None,
            lines: None,
        }
    }

    /// The local memory of each thread of a prepared kernel, if the program asked for a stack of `stack_bytes`.
    pub fn local_bytes(&self, stack_bytes: u32) -> Option<u32> {
        let stack = if self.needs_stack { stack_bytes.max(1024).saturating_mul(STACK_FACTOR) } else { 0 };
        self.entry().frame_bytes.checked_add(stack)?.checked_next_multiple_of(self.entry().frame_align.max(16))
    }

    pub fn entry(&self) -> &Function {
        &self.functions[Kernel::ENTRY]
    }

    pub fn entry_mut(&mut self) -> &mut Function {
        &mut self.functions[Kernel::ENTRY]
    }
}
