//! DWARF line tables for a debugger. They say where each instruction came from, and nothing of variables.
//!
//! gdb puts a line's breakpoint at its lowest address in each scope. nvcc makes copies of lines, of which only some may
//! run, so a line has a scope in each basic block. And that address must be where the line begins, so a function with a
//! line table is not optimised, and its code stays in the order in which it was emitted.

use inkwell::attributes::AttributeLoc;
use inkwell::debug_info::{AsDIScope, DIFlags, DIFlagsConstants, DILocation, DWARFEmissionKind, DWARFSourceLanguage};
use inkwell::module::FlagBehavior;
use inkwell::values::FunctionValue;
use understudy_ir::Function;
use understudy_ir::debug_info::LineTable;

use super::{Label, LlvmBuilder, SourcePosition};

const DWARF_VERSION: u32 = 4;
const DW_ATE_UNSIGNED: u32 = 8;

impl<'c> LlvmBuilder<'c> {
    /// Gives `function`, which is made from `source`, a line table. The `line` of each of that function's instructions
    /// is an index into `lines.sources`, counted from 1.
    pub fn add_line_table(&self, function: FunctionValue<'c>, source: &Function, lines: &LineTable) {
        let Some(first) = lines.sources.first() else { return };
        let metadata_version = inkwell::debug_info::debug_metadata_version();
        for (name, version) in [("Debug Info Version", metadata_version), ("Dwarf Version", DWARF_VERSION)] {
            self.module.add_basic_value_flag(name, FlagBehavior::Warning, self.u32(version));
        }
        let (builder, unit) = self.module.create_debug_info_builder(
            /* allow_unresolved */ true,
            DWARFSourceLanguage::C,
            &first.file,
            /* directory */ "",
            /* producer */ "Understudy",
            /* is_optimized */ true,
            /* flags */ "",
            /* runtime_ver */ 0,
            /* split_name */ "",
            DWARFEmissionKind::Full,
            /* dwo_id */ 0,
            /* split_debug_inlining */ false,
            /* debug_info_for_profiling */ false,
            /* sysroot */ "",
            /* sdk */ "",
        );
        let file = unit.get_file();
        let flags = DIFlags::ZERO;
        let signature = builder.create_subroutine_type(file, None, &[], flags);
        let unit_scope = unit.as_debug_info_scope();
        // With a line of 0, the code that chooses a basic block does not pass for the kernel's first line.
        let kernel =
            builder.create_function(unit_scope, &lines.name, None, file, 0, signature, false, true, 0, flags, true);
        function.set_subprogram(kernel);
        for name in ["noinline", "optnone"] {
            function.add_attribute(AttributeLoc::Function, self.enum_attribute(name));
        }

        let kernel_scope = kernel.as_debug_info_scope();
        let mut locations = self.debug_locations.borrow_mut();
        locations.insert(None, builder.create_debug_location(self.context, 0, 0, kernel_scope, None));
        let word = builder.create_basic_type("unsigned", 32, DW_ATE_UNSIGNED, flags).expect("it has a name").as_type();
        for block in source.blocks.keys() {
            for line in source.instructions(block).map(|inst| inst.line) {
                let index = (line as usize).checked_sub(1);
                let Some(origin) = index.and_then(|index| lines.sources.get(index)) else { continue };
                locations.entry(Some((block, line))).or_insert_with(|| {
                    let file = builder.create_file(&origin.file, "");
                    let scope = builder.create_lexical_block(kernel_scope, file, 0, 0).as_debug_info_scope();
                    // A scope without a variable would be left out.
                    builder.create_auto_variable(scope, "registers", file, 0, word, true, flags, 0);
                    builder.create_debug_location(self.context, origin.line, 0, scope, None)
                });
            }
        }
        builder.finalize();
    }

    /// If there is a line table, moves a basic block that is about to be filled after all others.
    pub(super) fn keep_emission_order(&self, label: Label<'c>) {
        if self.debug_locations.borrow().is_empty() || label.get_first_instruction().is_some() {
            return;
        }
        let last = label.get_parent().and_then(FunctionValue::get_last_basic_block);
        if let Some(last) = last.filter(|&last| last != label) {
            label.move_after(last).expect("both are in a function");
        }
    }

    /// Says where the instructions that follow came from, if there is a line table.
    pub fn set_source_position(&self, position: SourcePosition) {
        let locations = self.debug_locations.borrow();
        self.replace_debug_location(locations.get(&position).or(locations.get(&None)).copied());
    }

    /// Gives the location that held until now.
    pub(super) fn replace_debug_location(&self, location: Option<DILocation<'c>>) -> Option<DILocation<'c>> {
        match location {
            Some(location) => self.builder.set_current_debug_location(location),
            None => self.builder.unset_current_debug_location(),
        }
        self.current_location.replace(location)
    }
}
