//! Line tables for a debugger. They say where each instruction came from, and nothing of variables.

use inkwell::debug_info::{AsDIScope, DIFlags, DIFlagsConstants, DILocation, DWARFEmissionKind, DWARFSourceLanguage};
use inkwell::module::FlagBehavior;
use inkwell::values::FunctionValue;
use understudy_ir::Lines;

use super::Code;

const DWARF_VERSION: u32 = 4;

impl<'c> Code<'c> {
    /// Describes `function`, whose instructions' lines are places in `lines.sources`, counted from 1.
    pub fn describe(&self, function: FunctionValue<'c>, lines: &Lines) {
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
        let whole = kernel.as_debug_info_scope();
        let mut locations = vec![builder.create_debug_location(self.context, 0, 0, whole, None)];
        for source in &lines.sources {
            let scope = match source.file == first.file {
                true => whole,
                false => builder
                    .create_lexical_block(whole, builder.create_file(&source.file, ""), 0, 0)
                    .as_debug_info_scope(),
            };
            locations.push(builder.create_debug_location(self.context, source.line, 0, scope, None));
        }
        builder.finalize();
        self.locations.replace(locations);
    }

    /// Says where the instructions that follow came from, if the function has been described.
    pub fn set_line(&self, line: u32) {
        self.locate(self.locations.borrow().get(line as usize).copied());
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
