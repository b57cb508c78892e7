//! What a library's headers declare. Every type is given in its Rust spelling.

#[derive(Default)]
pub struct Declarations {
    /// The macros that stand for integers, by name.
    pub defines: Vec<Constant>,
    /// These and the rest are in the headers' order.
    pub enums: Vec<Enumeration>,
    pub types: Vec<TypeDefinition>,
    /// A function that is declared twice is here twice.
    pub functions: Vec<Function>,
}

pub struct Constant {
    pub name: String,
    pub value: i64,
}

pub struct Enumeration {
    pub name: String,
    pub constants: Vec<Constant>,
}

/// A field or a parameter.
pub struct Member {
    pub name: String,
    pub ty: String,
}

pub enum TypeDefinition {
    Alias {
        name: String,
        ty: String,
    },
    /// A pointer to a struct that is never defined.
    Handle {
        name: String,
    },
    /// A struct or a union.
    Record {
        name: String,
        is_union: bool,
        /// In bytes, where it exceeds that of the fields.
        alignment: Option<u32>,
        fields: Vec<Member>,
    },
}

pub struct Function {
    pub symbol: String,
    pub parameters: Vec<Member>,
    /// `None` for `void`.
    pub result: Option<String>,
}
