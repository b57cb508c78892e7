//! A loaded program: what the driver asks about it, and the way to a kernel's IR.

use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;
use understudy_ptx::image::Source;
use understudy_ptx::{Function, Module, Space, Tuning};

use super::link::{self, FunctionIndex, Symbol};
use super::{LoadError, LowerError, Problem, call, kernel};
use crate::Kernel;
use crate::debug_info::IsLibraryFile;
use crate::instrument::Instrumentation;

/// The most PTX that [`Program::validate`] lowers in full: a few milliseconds' worth.
const VALIDATED_BYTES: usize = 128 << 10;

/// Linked PTX modules.
#[derive(Debug, Default)]
pub struct Program {
    pub(super) units: Vec<Unit>,
    /// Each function's unit, and its place among that unit's declarations.
    pub(super) functions: Vec<(usize, usize)>,
    /// The `.shared` variables outside functions, in the same form.
    pub(super) shared: Vec<(usize, usize)>,
    pub(super) globals: Vec<Global>,
    /// The globals declared inside functions, by function, line and name.
    pub(super) statics: FxHashMap<(FunctionIndex, u32, String), u32>,
    pub(super) kernels: Vec<KernelInfo>,
    pub(super) kernel_names: FxHashMap<String, usize>,
    pub(super) global_names: FxHashMap<String, usize>,
    address_taken: OnceLock<Vec<FunctionIndex>>,
    pub(super) text_bytes: usize,
    /// What validating has lowered, until it is asked for.
    validated: Mutex<FxHashMap<usize, Kernel>>,
}

/// One module, and what its names stand for.
#[derive(Debug)]
pub(super) struct Unit {
    pub module: Module,
    pub fuse: bool,
    pub symbols: FxHashMap<String, Symbol>,
}

/// What is known of a kernel without reading its body.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The size of the packed parameters.
    pub parameter_bytes: u32,
    pub tuning: Tuning,
    /// The `.target` of its module: 75 for `sm_75`.
    pub architecture: u32,
    pub(super) function: FunctionIndex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}

/// A variable that needs device memory. Its place in [`Program::globals`] is its entry in the table of globals.
#[derive(Clone, Debug)]
pub struct Global {
    pub name: String,
    /// `Global` or `Const`.
    pub space: Space,
    /// A texture or surface reference has type `TexRef` or `SurfRef`, and room for one handle.
    pub ty: understudy_ptx::Type,
    /// May be 0.
    pub size: u64,
    pub align: u32,
    pub managed: bool,
    pub(super) bytes: Vec<u8>,
    /// Where the addresses of other globals go, and which they are.
    pub(super) relocations: Vec<(understudy_ptx::Relocation, u32)>,
    /// The functions that it points to.
    pub(super) functions: Vec<FunctionIndex>,
}

impl Global {
    /// The variable's first bytes, given the address of every global. The rest of it is zero.
    pub fn initial_bytes(&self, addresses: &[u64]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for (relocation, target) in &self.relocations {
            link::relocate(&mut bytes, relocation, addresses[*target as usize]);
        }
        bytes
    }
}

/// What a kernel is to carry beyond its meaning.
#[derive(Clone, Copy, Debug, Default)]
pub struct LowerOptions {
    /// Keep its source lines, and tell a library's files from the program's own by this.
    pub debug_info: Option<IsLibraryFile>,
    pub instrumentation: Option<Instrumentation>,
}

impl Program {
    /// Indexes and links the modules. No function's body is read.
    pub fn link(sources: Vec<Source>) -> Result<Program, LoadError> {
        let mut program = Program::default();
        for Source { text, fuse } in sources {
            program.text_bytes += text.len();
            program.units.push(Unit {
                module: Module::parse(text).map_err(LoadError::Parse)?,
                fuse,
                symbols: FxHashMap::default(),
            });
        }
        link::link(&mut program)?;
        Ok(program)
    }

    /// Finds the errors that NVIDIA's driver reports when it loads a module. A kernel that is valid but unsupported is
    /// no error here. Only small programs are checked, as PTX written by hand is; the rest come from compilers, and a
    /// fault in one shows when its kernel is used.
    pub fn validate(&self) -> Result<(), LowerError> {
        let checked = if self.text_bytes <= VALIDATED_BYTES { self.kernels.len() } else { 0 };
        for index in 0..checked {
            match self.lower(index) {
                Ok(kernel) => _ = self.validated.lock().map(|mut validated| validated.insert(index, kernel)),
                Err(error) if matches!(error.problem, Problem::Invalid(_)) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// A kernel's place in [`Program::kernels`].
    pub fn find_kernel(&self, name: &str) -> Option<usize> {
        self.kernel_names.get(name).copied()
    }

    pub fn globals(&self) -> &[Global] {
        &self.globals
    }

    /// A variable's place in [`Program::globals`].
    pub fn find_global(&self, name: &str) -> Option<usize> {
        self.global_names.get(name).copied()
    }

    /// Lowers the kernel at this place in [`Program::kernels`], with all that it calls. The passes are still to run.
    pub fn lower(&self, kernel: usize) -> Result<Kernel, LowerError> {
        self.lower_with(kernel, &LowerOptions::default())
    }

    pub fn lower_with(&self, kernel: usize, options: &LowerOptions) -> Result<Kernel, LowerError> {
        let is_plain = options.debug_info.is_none() && options.instrumentation.is_none();
        if is_plain
            && let Ok(mut validated) = self.validated.lock()
            && let Some(lowered) = validated.remove(&kernel)
        {
            return Ok(lowered);
        }
        kernel::lower(self, &self.kernels[kernel], options)
    }

    pub(super) fn function(&self, index: FunctionIndex) -> (&Unit, &Function) {
        let (unit, place) = self.functions[index.0 as usize];
        (&self.units[unit], &self.units[unit].module.functions[place])
    }

    /// The functions that a pointer may lead to. Finding them reads every body, so it waits for an indirect call.
    pub(super) fn address_taken(&self) -> &[FunctionIndex] {
        self.address_taken.get_or_init(|| call::address_taken(self))
    }
}
