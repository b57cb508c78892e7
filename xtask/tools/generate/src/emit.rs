//! Prints declarations as Rust, one to a line, through the macros `enumeration!`, `handle!` and `record!` that
//! `cuda_types` defines.

use crate::c::declarations::{Constant, Declarations, Member, TypeDefinition};

/// `name: Type, ...`
pub fn members(members: &[Member]) -> String {
    members.iter().map(|member| format!("{}: {}", member.name, member.ty)).collect::<Vec<_>>().join(", ")
}

fn integer_type(is_signed: bool) -> &'static str {
    if is_signed { "i32" } else { "u32" }
}

/// The integer macros, and then the enums.
pub fn constants(all: &Declarations) -> String {
    let mut text = String::new();
    for Constant { name, value } in &all.defines {
        text += &format!("pub const {name}: {} = {value};\n", integer_type(*value < 0));
    }
    for enumeration in &all.enums {
        let ty = integer_type(enumeration.constants.iter().any(|constant| constant.value < 0));
        text += &format!("\nenumeration! {{ {}({ty})\n", enumeration.name);
        for Constant { name, value } in &enumeration.constants {
            text += &format!("    {name} = {value},\n");
        }
        text += "}\n";
    }
    text
}

pub fn types(all: &Declarations) -> String {
    all.types.iter().map(type_definition).collect()
}

fn type_definition(definition: &TypeDefinition) -> String {
    match definition {
        TypeDefinition::Alias { name, ty } => format!("pub type {name} = {ty};\n"),
        TypeDefinition::Handle { name } => format!("handle! {{ {name} }}\n"),
        TypeDefinition::Record { name, is_union, alignment, fields } => {
            let alignment = alignment.map_or(String::new(), |bytes| format!("#[repr(align({bytes}))] "));
            let keyword = if *is_union { "union" } else { "struct" };
            format!("record! {{ {alignment}{keyword} {name} {{ {} }} }}\n", members(fields))
        }
    }
}
