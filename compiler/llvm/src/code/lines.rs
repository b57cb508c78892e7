//! Line tables for a debugger. They say where each instruction came from, and nothing of variables.
//!
//! gdb puts a line's breakpoint at its lowest address in each scope. nvcc makes copies of lines, of which only some may
//! run, so a line has a scope in each block. And that address must be where it begins, so a function that is described
//! is not optimised, and its code stays in the order in which it was emitted.

use inkwell::attributes::AttributeLoc;
use inkwell::debug_info::{AsDIScope, DIFlags, DIFlagsConstants, DILocation, DWARFEmissionKind, DWARFSourceLanguage};
use inkwell::module::FlagBehavior;
use inkwell::values::FunctionValue;
use understudy_ir::{BasicBlock, Function, debug_info::LineTable};

use super::{Code, Label};

const DWARF_VERSION: u32 = 4;
const DW_ATE_UNSIGNED: u32 = 8;

/// A block and a line in it, or else code that belongs to no line.
pub type Place = Option<(BasicBlock, u32)>;

impl<'c> Code<'c> {
    /// Describes `function`, which is made from `source`. Its instructions' lines are places in `lines.sources`, counted from 1.
    pub fn describe(&self, function: FunctionValue<'c>, source: &Function, lines: &LineTable) {
        let Some(first) = lines.sources.first() else { return };
        let metadata_version = inkwell::debug_info::debug_metadata_version();
        for (name, version) in [("Debug Info Version", metadata_version), ("Dwarf Version", DWARF_VERSION)] {
            self.module.add_basic_value_flag(name, FlagBehavior::Warning, self.u32(version));
        }
        let (language, kind) = (DWARFSourceLanguage::C, DWARFEmissionKind::Full);
        let (builder, unit) = self.module.create_debug_info_builder(
            true,
            language,
            &first.file,
            "",
            "Understudy",
            true,
            "",
            0,
            "",
            kind,
            0,
            false,
            false,
            "",
            "",
        );
        let (file, flags) = (unit.get_file(), DIFlags::ZERO);
        let ty = builder.create_subroutine_type(file, None, &[], flags);
        let scope = unit.as_debug_info_scope();
        // Without a line of its own, the code that chooses a block does not pass for the kernel's first line.
        let kernel = builder.create_function(scope, &lines.name, None, file, 0, ty, false, true, 0, flags, true);
        function.set_subprogram(kernel);
        for name in ["noinline", "optnone"] {
            function.add_attribute(AttributeLoc::Function, self.flag(name));
        }
        let whole = kernel.as_debug_info_scope();
        let mut locations = self.locations.borrow_mut();
        locations.insert(None, builder.create_debug_location(self.context, 0, 0, whole, None));
        let word = builder.create_basic_type("unsigned", 32, DW_ATE_UNSIGNED, flags).expect("it has a name").as_type();
        for block in source.blocks.keys() {
            for line in source.instructions(block).map(|inst| inst.line) {
                let Some(place) = lines.sources.get((line as usize).wrapping_sub(1)) else { continue };
                locations.entry(Some((block, line))).or_insert_with(|| {
                    let file = builder.create_file(&place.file, "");
                    let scope = builder.create_lexical_block(whole, file, 0, 0).as_debug_info_scope();
                    // A scope without a variable would be left out.
                    builder.create_auto_variable(scope, "registers", file, 0, word, true, flags, 0);
                    builder.create_debug_location(self.context, place.line, 0, scope, None)
                });
            }
        }
        builder.finalize();
    }

    /// Puts a block that is about to be filled after all others, if lines are kept.
    pub(super) fn keep_order(&self, label: Label<'c>) {
        if !self.locations.borrow().is_empty() && label.get_first_instruction().is_none() {
            let last = label.get_parent().and_then(FunctionValue::get_last_basic_block);
            last.filter(|&last| last != label).map(|last| label.move_after(last));
        }
    }

    /// Says where the instructions that follow came from, if the function has been described.
    pub fn set_line(&self, place: Place) {
        let locations = self.locations.borrow();
        self.locate(locations.get(&place).or(locations.get(&None)).copied());
    }

    /// Gives the location that held until now.
    pub(super) fn locate(&self, location: Option<DILocation<'c>>) -> Option<DILocation<'c>> {
        match location {
            Some(location) => self.builder.set_current_debug_location(location),
            None => self.builder.unset_current_debug_location(),
        }
        self.location.replace(location)
    }
}
