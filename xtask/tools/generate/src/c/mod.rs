//! Reads C headers. bindgen has libclang parse them, and [`convert`] turns bindgen's Rust into [`Declarations`].

mod convert;
pub mod declarations;

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result};
use bindgen::callbacks::{ItemInfo, ItemKind, ParseCallbacks};

use declarations::Declarations;

/// What to read of one library.
pub struct Headers<'a> {
    /// What the files in this folder declare is wanted. From other headers, only the types that those use are.
    pub include: &'a Path,
    /// C that includes the headers.
    pub source: &'a str,
    /// More arguments for clang, such as `-DNAME`.
    pub clang_arguments: &'a [String],
    /// What the names of the wanted macros start with.
    pub macro_prefix: &'a str,
}

impl Headers<'_> {
    pub fn read(&self) -> Result<Declarations> {
        const SOURCE_FILE: &str = "all_headers.h";
        let include = self.include.to_str().context("the headers' folder is not UTF-8")?;
        let bindings = bindgen::builder()
            .header_contents(SOURCE_FILE, self.source)
            .clang_args(["-std=c11", "-I", include])
            .clang_args(self.clang_arguments)
            .allowlist_file(format!(".*{SOURCE_FILE}"))
            .allowlist_file(format!("{}/.*", escape_regex(include)))
            .default_enum_style(bindgen::EnumVariation::ModuleConsts)
            .generate_comments(false)
            .layout_tests(false)
            .formatter(bindgen::Formatter::None)
            .trust_clang_mangling(false)
            .parse_callbacks(Box::new(NumberFunctions::default()))
            .generate()
            .context("clang cannot read the headers")?;
        let mut declarations = convert::declarations(&syn::parse_file(&bindings.to_string())?.items)?;
        declarations.defines.retain(|define| define.name.starts_with(self.macro_prefix));
        Ok(declarations)
    }
}

fn escape_regex(text: &str) -> String {
    text.chars().map(|c| format!("\\x{{{:x}}}", u32::from(c))).collect()
}

/// Appends `_N` to the name of the Nth function declaration, which [`convert`] removes. Without it bindgen would keep
/// only a function's first declaration, and a later one may give the parameters other names.
#[derive(Debug, Default)]
struct NumberFunctions(Cell<u32>);

impl ParseCallbacks for NumberFunctions {
    fn generated_name_override(&self, item: ItemInfo) -> Option<String> {
        matches!(item.kind, ItemKind::Function).then(|| {
            self.0.update(|count| count + 1);
            format!("{}_{}", item.name, self.0.get())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::emit;

    fn read(source: &str) -> Result<Declarations> {
        Headers { include: Path::new("/nowhere"), source, clang_arguments: &[], macro_prefix: "LIB_" }.read()
    }

    #[test]
    fn constness_belongs_to_the_pointee() {
        let all = read("int f(const void **a, void *const *type, unsigned long long n);").unwrap();
        let parameters = emit::members(&all.functions[0].parameters);
        assert_eq!(parameters, "a: *mut *const c_void, type_: *const *mut c_void, n: u64");
    }

    #[test]
    fn a_function_may_return_anything() {
        let all = read("typedef enum { OK } status_t; status_t a_1(void); const char *b(void); void c(void);").unwrap();
        let results: Vec<_> =
            all.functions.iter().map(|function| (&*function.symbol, function.result.as_deref())).collect();
        assert_eq!(results, [("a_1", Some("status_t")), ("b", Some("*const c_char")), ("c", None)]);
    }

    #[test]
    fn a_type_whose_width_varies_is_refused() {
        assert!(read("typedef long Wide;").is_err_and(|error| format!("{error:#}").contains("`long`")));
    }

    #[test]
    fn constants_are_evaluated_as_in_c() {
        let source = "#define LIB_LOW (-(1))\n#define OTHER 2\n\
            typedef enum tag { ONE = 1, A = 1u<<2 + ONE | 0x10, B = 64 - sizeof(int *) - 2 * sizeof(unsigned), C,
                TOP = 1 << 31 } E;";
        let expected = "pub const LIB_LOW: i32 = -1;\n\n\
            enumeration! { E(u32)\n    ONE = 1,\n    A = 24,\n    B = 48,\n    C = 49,\n    TOP = 2147483648,\n}\n";
        assert_eq!(emit::constants(&read(source).unwrap()), expected);
    }

    #[test]
    fn records_take_the_names_of_their_typedefs_and_fields() {
        let source = "typedef struct opaque *Handle;
            typedef struct tag { union { int id; struct part { char a[2]; } named; }; struct tag *next; } Node_v1;
            typedef Node_v1 Node;
            typedef struct { _Alignas(64) Node node; } Aligned;";
        let expected = "handle! { Handle }
record! { struct Node_v1_inner_named { a: [c_char; 2] } }
record! { union Node_v1_inner { id: i32, named: Node_v1_inner_named } }
record! { struct Node_v1 { inner: Node_v1_inner, next: *mut Node_v1 } }
pub type Node = Node_v1;
record! { #[repr(align(64))] struct Aligned { node: Node } }
";
        assert_eq!(emit::types(&read(source).unwrap()), expected);
    }
}
