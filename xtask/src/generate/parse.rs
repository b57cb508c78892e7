//! Reads the preprocessed headers: typedefs, enums, records, prototypes and integer macros.
//!
//! Types are translated to their Rust spelling as they are read. Anything outside the subset is an error, so a new
//! toolkit cannot silently lose a declaration.

use super::tokens::Tokens;
use anyhow::{Result, bail};
use std::collections::HashMap;

/// A field or a parameter.
pub struct Named {
    pub name: String,
    pub ty: String,
}

pub struct Function {
    pub symbol: String,
    pub parameters: Vec<Named>,
}

pub struct Enum {
    pub name: String,
    pub values: Vec<(String, i64)>,
}

pub enum Type {
    Alias(Named),
    /// A pointer to a struct that is never defined.
    Handle(String),
    Record {
        keyword: String,
        name: String,
        alignment: Option<i64>,
        fields: Vec<Named>,
    },
}

#[derive(Default)]
pub struct Declarations {
    pub enums: Vec<Enum>,
    pub types: Vec<Type>,
    pub functions: Vec<Function>,
    pub defines: Vec<(String, i64)>,
    constants: HashMap<String, i64>,
}

/// A record whose name is not known until its declarator has been read.
struct Body {
    keyword: String,
    tag: Option<String>,
    alignment: Option<i64>,
    fields: Vec<(String, Member)>,
}

enum Member {
    Plain(String),
    Nested(Body),
}

pub fn declarations(text: &str) -> Result<Declarations> {
    let mut all = Declarations::default();
    let mut tokens = Tokens::new(text);
    while !tokens.peek().is_empty() {
        if tokens.eat("typedef") {
            all.typedef(&mut tokens)?;
        } else {
            tokens.expect("CUresult")?;
            let symbol = tokens.name()?.to_owned();
            all.functions.push(Function { symbol, parameters: parameters(&mut tokens)? });
        }
        tokens.expect(";")?;
    }
    Ok(all)
}

impl Declarations {
    /// Adds the macros in `cpp -dM` output that are plain integers.
    pub fn add_defines(&mut self, text: &str) {
        for (name, body) in text.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' ')) {
            let mut tokens = Tokens::new(body);
            if let (true, Ok(value), "") = (name.starts_with("CU"), tokens.constant(&HashMap::new()), tokens.peek()) {
                self.defines.push((name.to_owned(), value));
            }
        }
        self.defines.sort();
    }

    fn typedef(&mut self, tokens: &mut Tokens) -> Result<()> {
        if tokens.eat("enum") {
            return self.enumeration(tokens);
        }
        let is_struct = tokens.peek() == "struct";
        match self.member(tokens)? {
            Member::Nested(body) => self.record(tokens.name()?.to_owned(), body),
            Member::Plain(_) if is_struct => self.types.push(Type::Handle(tokens.name()?.to_owned())),
            Member::Plain(result) if tokens.eat("(") => {
                tokens.expect("*")?;
                let name = tokens.name()?.to_owned();
                tokens.expect(")")?;
                let types: Vec<_> = parameters(tokens)?.into_iter().map(|parameter| parameter.ty).collect();
                let result = if result == "c_void" { String::new() } else { format!(" -> {result}") };
                let ty = format!("Option<unsafe extern \"system\" fn({}){result}>", types.join(", "));
                self.types.push(Type::Alias(Named { name, ty }));
            }
            Member::Plain(ty) => self.types.push(Type::Alias(Named { name: tokens.name()?.to_owned(), ty })),
        }
        Ok(())
    }

    fn enumeration(&mut self, tokens: &mut Tokens) -> Result<()> {
        if !tokens.eat("{") {
            tokens.name()?;
            tokens.expect("{")?;
        }
        let mut values: Vec<(String, i64)> = Vec::new();
        while !tokens.eat("}") {
            let name = tokens.name()?.to_owned();
            let next = values.last().map_or(0, |(_, last)| last + 1);
            let value = if tokens.eat("=") { tokens.constant(&self.constants)? } else { next };
            self.constants.insert(name.clone(), value);
            values.push((name, value));
            tokens.eat(",");
        }
        self.enums.push(Enum { name: tokens.name()?.to_owned(), values });
        Ok(())
    }

    fn member(&self, tokens: &mut Tokens) -> Result<Member> {
        if !matches!(tokens.peek(), "struct" | "union") {
            return plain_type(tokens).map(Member::Plain);
        }
        let keyword = tokens.take().to_owned();
        let tag = (tokens.peek() != "{").then(|| tokens.take().to_owned());
        if !tokens.eat("{") {
            return Ok(Member::Plain(pointers(tokens, tag.unwrap_or_default(), false)));
        }
        let mut body = Body { keyword, tag, alignment: None, fields: Vec::new() };
        while !tokens.eat("}") {
            if tokens.eat("_Alignas") {
                body.alignment = Some(tokens.constant(&self.constants)?);
            }
            let mut member = self.member(tokens)?;
            let name = if tokens.peek() == ";" { "inner".to_owned() } else { identifier(tokens.name()?) };
            if let (Member::Plain(ty), true) = (&mut member, tokens.eat("[")) {
                *ty = format!("[{ty}; {}]", tokens.constant(&self.constants)?);
                tokens.expect("]")?;
            }
            tokens.expect(";")?;
            body.fields.push((name, member));
        }
        Ok(Member::Nested(body))
    }

    /// Declares `body` as `name`, and each record inside it as `name_field`.
    fn record(&mut self, name: String, body: Body) {
        let own_pointer = body.tag.map(|tag| format!("*mut {tag}"));
        let mut fields = Vec::new();
        for (field, member) in body.fields {
            let ty = match member {
                Member::Plain(ty) if Some(&ty) == own_pointer.as_ref() => format!("*mut {name}"),
                Member::Plain(ty) => ty,
                Member::Nested(inner) => {
                    let ty = format!("{name}_{field}");
                    self.record(ty.clone(), inner);
                    ty
                }
            };
            fields.push(Named { name: field, ty });
        }
        self.types.push(Type::Record { keyword: body.keyword, name, alignment: body.alignment, fields });
    }
}

fn parameters(tokens: &mut Tokens) -> Result<Vec<Named>> {
    tokens.expect("(")?;
    let mut all = Vec::new();
    while !tokens.eat(")") {
        let ty = plain_type(tokens)?;
        if ty != "c_void" {
            all.push(Named { name: identifier(tokens.name()?), ty });
        }
        tokens.eat(",");
    }
    Ok(all)
}

fn plain_type(tokens: &mut Tokens) -> Result<String> {
    let constant = tokens.eat("const");
    let mut words = Vec::new();
    while matches!(tokens.peek(), "unsigned" | "char" | "short" | "int" | "long") {
        words.push(tokens.take());
    }
    let base = match words[..] {
        [] => match tokens.name()? {
            "void" => "c_void",
            "float" => "f32",
            "size_t" => "usize",
            "uint32_t" => "u32",
            "uint64_t" => "u64",
            name => name,
        },
        ["char"] => "c_char",
        ["int"] => "i32",
        ["long", "long"] => "i64",
        ["unsigned", "char"] => "u8",
        ["unsigned", "short"] => "u16",
        ["unsigned"] | ["unsigned", "int"] => "u32",
        ["unsigned", "long", "long"] => "u64",
        _ => bail!("the type `{}` has no fixed width", words.join(" ")),
    };
    let constant = tokens.eat("const") || constant;
    Ok(pointers(tokens, base.to_owned(), constant))
}

fn pointers(tokens: &mut Tokens, mut ty: String, mut constant: bool) -> String {
    while tokens.eat("*") {
        ty = format!("*{} {ty}", if constant { "const" } else { "mut" });
        constant = tokens.eat("const");
    }
    ty
}

fn identifier(name: &str) -> String {
    if matches!(name, "type" | "fn" | "mod" | "in" | "ref") { format!("{name}_") } else { name.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constness_belongs_to_the_pointee() {
        let all = declarations("CUresult cuF(const void **a, void *const *type, unsigned long long n);").unwrap();
        let spelled: Vec<_> = all.functions[0].parameters.iter().map(|p| format!("{}: {}", p.name, p.ty)).collect();
        assert_eq!(spelled, ["a: *mut *const c_void", "type_: *const *mut c_void", "n: u64"]);
    }

    #[test]
    fn a_type_whose_width_varies_is_refused() {
        assert!(declarations("typedef long Wide;").is_err_and(|error| error.to_string().contains("`long`")));
    }
}
