//! Lowers one kernel: its entry, then each function that it is found to call.

use super::error::{LowerError, Problem};
use super::function::lower_function;
use super::kernel_state::KernelState;
use super::link::{KernelInfo, LinkedProgram};
use crate::Kernel;
use crate::debug_info::{DebugInfo, IsLibraryFile};
use crate::instrument::{Instrumentation, Metadata};

/// What a kernel is to carry beyond its meaning.
#[derive(Clone, Copy, Debug, Default)]
pub struct LowerOptions {
    /// Keeps the kernel's source lines. The function tells a library's files from the program's own.
    pub debug_info: Option<IsLibraryFile>,
    pub instrumentation: Option<Instrumentation>,
}

pub(super) fn lower_kernel(
    program: &LinkedProgram,
    info: &KernelInfo,
    options: &LowerOptions,
) -> Result<Kernel, LowerError> {
    if info.tuning.needs_cluster {
        return Err(LowerError {
            kernel: Some(info.name.clone()),
            function: None,
            line: program.function(info.function).line,
            origin: None,
            problem: Problem::Unsupported("a cluster of thread blocks".to_owned()),
        });
    }
    let mut state = KernelState::new(info.function, program.module_of(info.function).ptx.target, program.text_bytes);
    state.debug_info = options.debug_info.map(|is_library_file| Box::new(DebugInfo::new(is_library_file)));
    state.metadata =
        options.instrumentation.map(|instrumentation| Box::new(Metadata { instrumentation, ..Metadata::default() }));

    let mut kernel = Kernel::new(&info.name);
    kernel.functions.clear();
    while let Some(index) = state.function_index(kernel.functions.next_key()) {
        let function = lower_function(program, info, &mut state, index, kernel.functions.next_key())?;
        state.spend_size_budget(&function);
        kernel.functions.push(function);
    }
    kernel.debug_info = state.debug_info;
    kernel.metadata = state.metadata;
    kernel.parameter_bytes = info.parameter_bytes;
    state.shared.finish(&mut kernel);
    Ok(kernel)
}
