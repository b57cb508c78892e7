//! Maps lines of PTX to lines of the source that it was compiled from, by its `.loc` and `.file` directives.

use understudy_ptx::{Function, Module, SourceLocation, Statement};

use super::link::LinkedProgram;
use crate::debug_info::{DebugInfo, SourceLine};

/// Adds each line of the PTX at which a function's source changes, with that source and the calls that it was inlined
/// at. `module_bits` are set in every PTX line, to tell it from the same line of another module.
pub(super) fn record(debug_info: &mut DebugInfo, module: &Module, function: &Function, module_bits: u32) {
    let named = |at: SourceLocation| Some(SourceLine { file: module.file(at.file)?.to_owned(), line: at.line });
    // The last `.loc` of the function before does not reach into this one.
    debug_info.insert(module_bits | function.line, Vec::new());
    for (line, locations) in module.locations(function) {
        debug_info.insert(module_bits | line, locations.into_iter().filter_map(named).collect());
    }
}

/// Every line of source that has an instruction, sorted and without repeats.
pub(super) fn with_instructions(program: &LinkedProgram) -> Vec<SourceLine> {
    let mut lines = Vec::new();
    for module in program.modules.iter().map(|module| &module.ptx) {
        for function in &module.functions {
            let mut debug_info = DebugInfo::new(|_| false);
            record(&mut debug_info, module, function, 0);
            for statement in module.body(function).unwrap_or_default().statements {
                if let Statement::Instruction(instruction) = statement {
                    lines.extend_from_slice(debug_info.sources(instruction.line));
                }
            }
        }
        // Once for each module, so that the repeats of a large program do not pile up.
        lines.sort_unstable();
        lines.dedup();
    }
    lines
}
