//! Prints the declarations as Rust, one to a line, through the macros of `cuda_types`.

use super::entry_points::EntryPoint;
use super::parse::{Declarations, Named, Type};

fn list(items: &[Named]) -> String {
    items.iter().map(|item| format!("{}: {}", item.name, item.ty)).collect::<Vec<_>>().join(", ")
}

fn integer_type(negative: bool) -> &'static str {
    if negative { "i32" } else { "u32" }
}

pub fn constants(all: &Declarations) -> String {
    let mut text = String::new();
    for (name, value) in &all.defines {
        text += &format!("pub const {name}: {} = {value};\n", integer_type(*value < 0));
    }
    for enumeration in &all.enums {
        let ty = integer_type(enumeration.values.iter().any(|(_, value)| *value < 0));
        text += &format!("\nenumeration! {{ {}({ty})\n", enumeration.name);
        for (name, value) in &enumeration.values {
            text += &format!("    {name} = {value},\n");
        }
        text += "}\n";
    }
    text
}

pub fn types(all: &Declarations) -> String {
    let line = |ty: &Type| match ty {
        Type::Alias(Named { name, ty }) => format!("pub type {name} = {ty};\n"),
        Type::Handle(name) => format!("handle! {{ {name} }}\n"),
        Type::Record { keyword, name, alignment, fields } => {
            let alignment = alignment.map_or(String::new(), |bytes| format!("#[repr(align({bytes}))] "));
            format!("record! {{ {alignment}{keyword} {name} {{ {} }} }}\n", list(fields))
        }
    };
    all.types.iter().map(line).collect()
}

pub fn entry_points(table: &[EntryPoint]) -> String {
    let mut text = String::from(
        "/// Hands the table of entry points to the macro `$callback`. The crate's documentation gives the form of a row.\n\
         #[macro_export]\nmacro_rules! entry_points { ($callback:ident) => { $callback! {\n",
    );
    for EntryPoint { function, base, plain, since, area } in table {
        let stream = if *plain == function.symbol { "Legacy" } else { "PerThread" };
        let (symbol, parameters) = (&function.symbol, list(&function.parameters));
        text += &format!("    {symbol} [{base}, {since}, {stream}, {plain}, {area}] ({parameters});\n");
    }
    text + "} } }\n"
}
