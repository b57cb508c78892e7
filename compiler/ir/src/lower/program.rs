//! A loaded program: what the driver asks about it, and the way to a kernel's IR.

use std::sync::Mutex;

use rustc_hash::FxHashMap;
use understudy_ptx::image::Source;
use understudy_ptx::{Linkage, Validator};

use super::error::{LoadError, LowerError, Problem};
use super::instructions::provides_function;
use super::kernel::{LowerOptions, lower_kernel};
use super::link::{self, Global, KernelInfo, LinkedModule, LinkedProgram, Symbol};
use super::source_lines;
use crate::Kernel;
use crate::debug_info::{IsLibraryFile, SourceLine, ptx_line};

/// The most PTX that [`Program::validate`] lowers in full: a few milliseconds' worth.
const MAX_VALIDATED_BYTES: usize = 128 << 10;

/// Linked PTX modules.
#[derive(Debug, Default)]
pub struct Program {
    linked: LinkedProgram,
    /// The kernels that [`Program::validate`] has lowered, each kept until it is first asked for.
    validated: Mutex<FxHashMap<usize, Kernel>>,
}

impl Program {
    /// Indexes and links the modules. No function is lowered.
    pub fn link(sources: Vec<Source>) -> Result<Program, LoadError> {
        Ok(Program { linked: link::link(sources)?, validated: Mutex::default() })
    }

    /// Finds the errors that NVIDIA's driver reports when it loads a module. A kernel that is valid but unsupported is
    /// no error here. Only small programs are checked, as PTX written by hand is; the rest come from compilers, and an
    /// error in one shows when its kernel is used.
    pub fn validate(&self) -> Result<(), LowerError> {
        if self.linked.text_bytes > MAX_VALIDATED_BYTES {
            return Ok(());
        }
        for module in &self.linked.modules {
            Validator::check_text(&module.ptx)?;
            module.validator()?;
        }
        for index in 0..self.kernels().len() {
            match self.lower(index) {
                Ok(kernel) => {
                    if let Ok(mut validated) = self.validated.lock() {
                        validated.insert(index, kernel);
                    }
                }
                Err(error @ LowerError { problem: Problem::Invalid(_), .. }) => return Err(error),
                Err(LowerError { problem: Problem::Unsupported(_), .. }) => {}
            }
        }
        self.linked.modules.iter().try_for_each(|module| self.validate_unreached_functions(module))
    }

    /// Checks the functions that lowering the kernels has not checked.
    fn validate_unreached_functions(&self, module: &LinkedModule) -> Result<(), LowerError> {
        for (index, function) in module.ptx.functions.iter().enumerate() {
            let located = |error| LowerError { function: Some(function.name.clone()), ..LowerError::from(error) };
            if function.is_defined() && !module.is_known_valid(index) {
                module.ptx.body(function).and_then(|body| module.validate_body(index, &body)).map_err(located)?;
            }
            // Only an `.extern` declaration may stay without a definition.
            if let Some(&Symbol::Function(chosen)) = module.symbols.get(&function.name)
                && !self.linked.function(chosen).is_defined()
                && function.linkage != Linkage::Extern
                && !provides_function(&function.name)
            {
                let problem = Problem::Invalid(format!("the function `{}` is defined nowhere", function.name));
                return Err(LowerError { kernel: None, function: None, line: function.line, origin: None, problem });
            }
        }
        Ok(())
    }

    pub fn kernels(&self) -> &[KernelInfo] {
        &self.linked.kernels
    }

    /// A kernel's index in [`Program::kernels`].
    pub fn find_kernel(&self, name: &str) -> Option<usize> {
        self.linked.kernels_by_name.get(name).copied()
    }

    pub fn globals(&self) -> &[Global] {
        &self.linked.globals
    }

    /// A variable's index in [`Program::globals`].
    pub fn find_global(&self, name: &str) -> Option<usize> {
        self.linked.globals_by_name.get(name).copied()
    }

    /// Every line of source that has an instruction, in any function, sorted.
    pub fn source_lines(&self) -> Vec<SourceLine> {
        source_lines::with_instructions(&self.linked)
    }

    /// The program's own source of a kernel's instruction on this line of PTX, if the PTX names one. It lowers the kernel
    /// again. In a linked program, instructions of several modules can have the line, and then they must agree.
    pub fn source_of(&self, kernel: usize, line: u32, is_library_file: IsLibraryFile) -> Option<SourceLine> {
        let options = LowerOptions { debug_info: Some(is_library_file), instrumentation: None };
        let lowered = self.lower_with(kernel, &options).ok()?;
        let debug_info = lowered.debug_info.as_ref()?;
        let instructions = lowered.functions.values().flat_map(|function| function.all_instructions());
        let mut sources = instructions
            .filter(|inst| ptx_line(inst.line) == line)
            .filter_map(|inst| debug_info.own_sources(inst.line).first());
        let first = sources.next()?;
        sources.all(|source| source == first).then(|| first.clone())
    }

    /// Lowers the kernel with this index in [`Program::kernels`], and all that it calls. The passes are still to run.
    pub fn lower(&self, kernel: usize) -> Result<Kernel, LowerError> {
        self.lower_with(kernel, &LowerOptions::default())
    }

    /// Like [`Program::lower`], with debug information or instrumentation.
    pub fn lower_with(&self, kernel: usize, options: &LowerOptions) -> Result<Kernel, LowerError> {
        let has_default_options = options.debug_info.is_none() && options.instrumentation.is_none();
        if has_default_options
            && let Ok(mut validated) = self.validated.lock()
            && let Some(lowered) = validated.remove(&kernel)
        {
            return Ok(lowered);
        }
        lower_kernel(&self.linked, &self.kernels()[kernel], options)
    }
}
