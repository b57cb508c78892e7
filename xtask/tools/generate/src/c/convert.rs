//! Turns the Rust that bindgen writes into [`Declarations`].
//!
//! bindgen keeps C's tags and invents names for anonymous types. Here a tagged type takes the name of its first
//! typedef, an anonymous member is called `inner`, and a record that is defined inside another is `Outer_field`:
//!
//! ```text
//! typedef struct tag { union { int id; }; } Location;
//!
//! bindgen:  struct tag { __bindgen_anon_1: tag__bindgen_ty_1 }   union tag__bindgen_ty_1 {..}   type Location = tag;
//! here:     struct Location { inner: Location_inner }            union Location_inner {..}
//! ```
//!
//! Whatever has no such form is an error, so a new toolkit cannot silently lose a declaration.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail};
use quote::ToTokens;
use syn::{Attribute, Expr, FnArg, ForeignItem, Item, ItemMod, Lit, ReturnType, Signature, Type, UnOp, UseTree};

use super::declarations::{Constant, Declarations, Enumeration, Function, Member, TypeDefinition};

pub fn declarations(items: &[Item]) -> Result<Declarations> {
    let mut converter = Converter::new(items);
    for item in items {
        converter.item(item).with_context(|| format!("cannot convert `{:.200}`", text(item)))?;
    }
    let mut output = converter.output;
    output.defines.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(output)
}

/// A struct or a union, as bindgen wrote it.
#[derive(Clone)]
struct RawRecord<'a> {
    is_union: bool,
    attributes: &'a [Attribute],
    fields: Vec<&'a syn::Field>,
}

#[derive(Default)]
struct Converter<'a> {
    /// By bindgen's name, as are the next three.
    records: HashMap<String, RawRecord<'a>>,
    /// The structs that are declared and never defined.
    opaque: HashSet<String>,
    /// The records that are defined inside another.
    nested: HashSet<String>,
    /// The first typedef of each record and enum that has one.
    typedefs: HashMap<String, String>,
    output: Declarations,
}

impl<'a> Converter<'a> {
    fn new(items: &'a [Item]) -> Self {
        let mut this = Self::default();
        for item in items {
            let (name, record) = match item {
                Item::Struct(item) => {
                    let fields = item.fields.iter().collect();
                    (item.ident.to_string(), RawRecord { is_union: false, attributes: &item.attrs, fields })
                }
                Item::Union(item) => {
                    let fields = item.fields.named.iter().collect();
                    (item.ident.to_string(), RawRecord { is_union: true, attributes: &item.attrs, fields })
                }
                _ => continue,
            };
            if record.fields.iter().any(|field| text(&field.ident) == "_unused") {
                this.opaque.insert(name);
            } else {
                this.records.insert(name, record);
            }
        }
        for (tag, typedef) in items.iter().filter_map(typedef_of) {
            this.typedefs.entry(tag).or_insert(typedef);
        }
        let is_enum = |name: &str| items.iter().any(|item| matches!(item, Item::Mod(module) if module.ident == name));
        this.typedefs.retain(|tag, _| this.records.contains_key(tag) || is_enum(tag));

        for (outer, record) in &this.records {
            // bindgen puts the outer record's name before that of one which is defined inside it.
            let is_nested = |ty: &String| this.records.contains_key(ty) && ty.starts_with(&format!("{outer}_"));
            this.nested.extend(record.fields.iter().map(|field| text(&field.ty)).filter(is_nested));
        }
        this
    }

    fn item(&mut self, item: &Item) -> Result<()> {
        match item {
            Item::Const(constant) => {
                // A macro may also stand for a string or a float.
                if let Some(value) = integer(&constant.expr) {
                    self.output.defines.push(Constant { name: constant.ident.to_string(), value });
                }
            }
            Item::Mod(module) => self.enumeration(module)?,
            Item::Struct(syn::ItemStruct { ident, .. }) | Item::Union(syn::ItemUnion { ident, .. }) => {
                let name = ident.to_string();
                let is_named_elsewhere = self.typedefs.contains_key(&name) || self.nested.contains(&name);
                if !is_named_elsewhere && !self.opaque.contains(&name) {
                    self.record(&name, name.clone())?;
                }
            }
            Item::Type(alias) => self.typedef(alias.ident.to_string(), &alias.ty)?,
            Item::Use(_) => {
                let (target, name) = typedef_of(item).context("it is not the typedef of an enum")?;
                if self.typedefs.get(&target) != Some(&name) {
                    self.output.types.push(TypeDefinition::Alias { name, ty: self.name_of(&target) });
                }
            }
            Item::ForeignMod(block) => {
                for item in &block.items {
                    let ForeignItem::Fn(function) = item else { bail!("only functions can be imported") };
                    self.function(&function.sig)?;
                }
            }
            _ => bail!("this kind of item is not expected"),
        }
        Ok(())
    }

    /// bindgen writes an enum as a module of constants.
    fn enumeration(&mut self, module: &ItemMod) -> Result<()> {
        let mut constants = Vec::new();
        for item in module.content.iter().flat_map(|(_, items)| items) {
            if let Item::Const(constant) = item {
                let value = integer(&constant.expr).context("an enumerator is not an integer")?;
                // To C, `1 << 31` is a negative `int`. The headers mean the highest bit of a set of flags.
                let value = if value == i64::from(i32::MIN) { -value } else { value };
                constants.push(Constant { name: constant.ident.to_string(), value });
            }
        }
        self.output.enums.push(Enumeration { name: self.name_of(&module.ident.to_string()), constants });
        Ok(())
    }

    fn typedef(&mut self, name: String, ty: &Type) -> Result<()> {
        if self.typedefs.get(&text(ty)) == Some(&name) {
            return self.record(&text(ty), name);
        }
        let definition = match ty {
            Type::Ptr(pointer) if self.opaque.contains(&text(&pointer.elem)) => TypeDefinition::Handle { name },
            _ => TypeDefinition::Alias { name, ty: self.spell(ty)? },
        };
        self.output.types.push(definition);
        Ok(())
    }

    /// Defines the record that bindgen calls `raw_name` as `name`, after the records inside it.
    fn record(&mut self, raw_name: &str, name: String) -> Result<()> {
        let record = self.records[raw_name].clone();
        let mut fields = Vec::new();
        for field in record.fields {
            let field_name = match text(&field.ident).as_str() {
                "__bindgen_anon_1" => "inner".to_owned(),
                // `repr(C)` pads in the same places.
                padding if padding.starts_with("__bindgen_padding") => continue,
                invented if invented.starts_with("__bindgen") => bail!("{name} has several anonymous members"),
                given => given.to_owned(),
            };
            let raw_type = text(&field.ty);
            let ty = if self.nested.contains(&raw_type) {
                let nested_name = format!("{name}_{field_name}");
                self.record(&raw_type, nested_name.clone())?;
                nested_name
            } else {
                self.spell(&field.ty)?
            };
            fields.push(Member { name: field_name, ty });
        }
        let alignment = record.attributes.iter().find_map(alignment);
        self.output.types.push(TypeDefinition::Record { name, is_union: record.is_union, alignment, fields });
        Ok(())
    }

    fn function(&mut self, signature: &Signature) -> Result<()> {
        let numbered = signature.ident.to_string();
        let (symbol, _) = numbered.rsplit_once('_').context("the declaration has no number")?;
        if signature.variadic.is_some() {
            bail!("the function is variadic");
        }
        let mut parameters = Vec::new();
        for input in &signature.inputs {
            let FnArg::Typed(parameter) = input else { bail!("a C function has no `self`") };
            parameters.push(Member { name: text(&parameter.pat), ty: self.spell(&parameter.ty)? });
        }
        let result = self.spell_result(&signature.output)?;
        self.output.functions.push(Function { symbol: symbol.to_owned(), parameters, result });
        Ok(())
    }

    fn name_of(&self, raw_name: &str) -> String {
        self.typedefs.get(raw_name).map_or(raw_name, String::as_str).to_owned()
    }

    /// The type as the output has it, which must be right for every platform.
    fn spell(&self, ty: &Type) -> Result<String> {
        Ok(match ty {
            Type::Ptr(pointer) => {
                let mutability = if pointer.mutability.is_some() { "mut" } else { "const" };
                format!("*{mutability} {}", self.spell(&pointer.elem)?)
            }
            Type::Array(array) => {
                let length = integer(&array.len).context("an array's length is not an integer")?;
                format!("[{}; {length}]", self.spell(&array.elem)?)
            }
            Type::BareFn(function) => {
                let parameters = function.inputs.iter().map(|parameter| self.spell(&parameter.ty));
                let parameters = parameters.collect::<Result<Vec<_>>>()?.join(", ");
                let result = self.spell_result(&function.output)?.map_or(String::new(), |ty| format!(" -> {ty}"));
                format!("unsafe extern \"system\" fn({parameters}){result}")
            }
            Type::Path(path) => self.spell_path(&path.path)?,
            _ => bail!("the type `{}` is not expected", text(ty)),
        })
    }

    fn spell_path(&self, path: &syn::Path) -> Result<String> {
        let last = path.segments.last().context("a path is empty")?;
        // Only the `Option` of a function pointer has an argument.
        if let syn::PathArguments::AngleBracketed(generics) = &last.arguments
            && let Some(syn::GenericArgument::Type(argument)) = generics.args.first()
        {
            return Ok(format!("{}<{}>", last.ident, self.spell(argument)?));
        }
        let fixed_width = match last.ident.to_string().as_str() {
            "c_schar" => "i8",
            "c_uchar" => "u8",
            "c_short" => "i16",
            "c_ushort" => "u16",
            "c_int" => "i32",
            "c_uint" => "u32",
            "c_longlong" => "i64",
            "c_ulonglong" => "u64",
            "c_long" | "c_ulong" => bail!("the type `long` has no fixed width"),
            // An enum is `tag::Type`.
            "Type" => return Ok(self.name_of(&path.segments[0].ident.to_string())),
            name => return Ok(self.name_of(name)),
        };
        Ok(fixed_width.to_owned())
    }

    fn spell_result(&self, result: &ReturnType) -> Result<Option<String>> {
        match result {
            ReturnType::Default => Ok(None),
            ReturnType::Type(_, ty) => self.spell(ty).map(Some),
        }
    }
}

/// The target and the name of `type name = target;`, or for an enum of `use self::target::Type as name;`.
fn typedef_of(item: &Item) -> Option<(String, String)> {
    match item {
        Item::Type(alias) => Some((text(&alias.ty), alias.ident.to_string())),
        Item::Use(syn::ItemUse { tree: UseTree::Path(root), .. }) => match &*root.tree {
            UseTree::Rename(leaf) => Some((leaf.ident.to_string(), leaf.rename.to_string())),
            UseTree::Path(module) => match &*module.tree {
                UseTree::Rename(leaf) => Some((module.ident.to_string(), leaf.rename.to_string())),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    }
}

fn integer(expression: &Expr) -> Option<i64> {
    match expression {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(literal), .. }) => literal.base10_parse().ok(),
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => integer(expr).map(|value| -value),
        _ => None,
    }
}

/// The `N` of `#[repr(align(N))]`.
fn alignment(attribute: &Attribute) -> Option<u32> {
    let text = text(&attribute.meta).replace(' ', "");
    let (_, rest) = text.split_once("align(")?;
    rest.trim_end_matches(')').parse().ok()
}

fn text(syntax: &impl ToTokens) -> String {
    syntax.to_token_stream().to_string()
}
