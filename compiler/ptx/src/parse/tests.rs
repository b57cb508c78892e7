use crate::*;

const HEADER: &str = ".version 8.0\n.target sm_86\n.address_size 64\n";

fn module(text: &str) -> Module {
    Module::parse(format!("{HEADER}{text}")).unwrap()
}

fn error(text: &str) -> String {
    let parsed = Module::parse(format!("{HEADER}{text}"));
    parsed.and_then(|module| module.body(&module.functions[0]).map(drop)).unwrap_err().to_string()
}

fn instructions<'a>(module: &'a Module) -> Vec<Instruction<'a>> {
    let statements = module.body(&module.functions[0]).unwrap().statements.into_iter();
    statements
        .filter_map(|statement| if let Statement::Instruction(it) = statement { Some(it) } else { None })
        .collect()
}

#[test]
fn text_from_any_editor_is_accepted() {
    let text = "\u{feff}// größe {\r\n.version 9.4\r\n.target sm_90a, debug\r\n/* } */.entry k() {\r\n\
                .pragma \"}\\\"\"; // }\r\n{ /* { */ ret; }\r\n}\r\n\
                .section .debug_info { .b8 1,2\n.b32 .debug_abbrev\n}\n.section .debug_loc { }\n.file 1 \"a.cu\", 1, 2";
    let module = Module::parse(text.into()).unwrap();
    assert_eq!((module.version, module.target.architecture), (Version { major: 9, minor: 4 }, 90));
    assert_eq!(module.file(1), Some("a.cu"));
    assert_eq!(instructions(&module)[0].line, 6);
}

#[test]
fn pointer_attributes_do_not_align_the_parameter() {
    let module = module(".entry k(.param .u64 .ptr.global.align 64 p, .param .align 16 .b8 s[24]) .maxntid 8, 2 {}");
    let kernel = &module.functions[0];
    let layout: Vec<_> = kernel.prototype.params.iter().map(|param| (param.align, param.size())).collect();
    assert_eq!(layout, [(8, 8), (16, 24)]);
    assert_eq!(kernel.tuning.max_threads, Some([8, 2, 1]));
}

#[test]
fn an_unknown_instruction_parses() {
    let module = module(
        ".entry k() { .loc 1 7 2, function_name $L+1, inlined_at 1 9 3\n\
         @!p new.2d.L2::128B.f32 {a, _}|q, [t, {x}], [b+-4], -c.h0, !r, v[2]; }",
    );
    let [instruction] = &instructions(&module)[..] else { panic!() };
    assert_eq!(instruction.spelling(), "new.2d.L2::128B.f32");
    assert_eq!(instruction.guard, Some(Guard { predicate: "p", negated: true }));
    assert_eq!(instruction.source, Some(SourceLocation { file: 1, line: 7 }));
    use Operand::*;
    let expected = [
        Pair(Box::new(Vector(vec![Name("a"), Sink])), Box::new(Name("q"))),
        Address(vec![Name("t"), Vector(vec![Name("x")])]),
        Address(vec![Offset("b", -4)]),
        Minus(Box::new(Select("c", "h0"))),
        Not(Box::new(Name("r"))),
        Element("v", Box::new(Constant(crate::Constant::Signed(2)))),
    ];
    assert_eq!(instruction.operands, expected);
}

#[test]
fn constant_expressions_follow_c() {
    use Constant::*;
    for (text, value) in [
        ("1 + 2 * 3 << 1", Signed(14)),
        ("010 + 0b11 + 0x1e+1", Signed(42)),
        ("-1 < 1U", Signed(0)),
        ("-8 >> 1", Signed(-4)),
        ("(.u64)-1 >> 63", Unsigned(1)),
        ("WARP_SZ % 5 ? -WARP_SZ : 0", Signed(-32)),
        ("-9223372036854775808", Unsigned(1 << 63)),
        ("1.5e+1 / .5", Double(30.0)),
        ("0d3FF0000000000000", Double(1.0)),
        ("-(0f3F800000)", Single(0xbf80_0000)),
    ] {
        let module = module(&format!(".entry k() {{ mov.b64 r, {text}; }}"));
        assert_eq!(instructions(&module)[0].operands[1], Operand::Constant(value), "{text}");
    }
}

#[test]
fn initialisers_become_bytes_and_relocations() {
    let module = module(".const .s16 a[][2] = {{-1}, {2, 3}}; .global .u8 b[3] = {7, 0xFF00(generic(a)+2)};");
    let [a, b] = &module.variables[..] else { panic!() };
    assert_eq!((a.size(), &a.initializer.as_ref().unwrap().bytes[..]), (8, &[255, 255, 2, 0, 3, 0][..]));
    let relocation = Relocation { offset: 1, symbol: "a".into(), addend: 2, bytes: 1..2 };
    assert_eq!(b.initializer, Some(Initializer { bytes: vec![7, 0], relocations: vec![relocation] }));
}

/// LLVM writes the first for a variable of type `half`. The bytes are those in the output of `ptxas`.
#[test]
fn floats_initialise_untyped_variables() {
    let module = module(".global .b16 a = 0d3FF199999999999A; .global .b32 b = 1.1; .global .b64 c = 0f3F812345;");
    let bytes: Vec<&[u8]> = module.variables.iter().map(|it| &it.initializer.as_ref().unwrap().bytes[..]).collect();
    assert_eq!(bytes, [&[0x9a, 0x99][..], &[0xcd, 0xcc, 0x8c, 0x3f], &[0x45, 0x23, 0x81, 0x3f, 0, 0, 0, 0]]);
}

#[test]
fn variables_inside_functions_are_found() {
    let module = module(".func f() { ld.global.u32 r, [a]; } .func g() { { .global .u32 n = 4; } }");
    let counts: Vec<_> = module.functions.iter().map(|function| module.static_variables(function).len()).collect();
    assert_eq!(counts, [0, 1]);
}

#[test]
fn errors_name_their_line() {
    assert_eq!(error(".entry k() {\n\nadd.u32 a, b c; }"), "line 6: expected `;`, found `c`");
    assert_eq!(error(".entry k() {\n\u{1b} }"), "line 5: expected an instruction, found `\\u{1b}`");
    assert_eq!(error(".entry k() { {\n}"), "line 4: this `{` is never closed");
    assert_eq!(error(".global .u8 a[1] = {1, 2};"), "line 4: this initialiser has too many values");
    assert_eq!(error(".global .u64 a[0x100000000][0x100000000];"), "line 4: this array is too large");
    assert_eq!(error(".global .u32 a = 1/0;"), "line 4: this constant expression has no value");
    assert!(error(&format!(".global .u32 a = {}", "(".repeat(100_000))).contains("nested more than 64 deep"));
    let kind = |text: &str| Module::parse(text.into()).unwrap_err().kind;
    assert_eq!([kind(""), kind("hello")], [ParseErrorKind::NotPtx; 2]);
    assert_eq!(kind(".version 9.0 .target sm_999"), ParseErrorKind::Syntax);
    assert_eq!(kind(".version 99.0"), ParseErrorKind::Version);
}

#[test]
fn long_runs_of_comments_use_no_stack() {
    assert_eq!(module(&format!("{}.entry k() {{}}", "//\n/**/ ".repeat(200_000))).functions[0].line, 200_004);
}

#[test]
fn no_cut_or_changed_text_panics() {
    let text = format!(
        "{HEADER}.global .u64 a[] = {{0xFF(a+1), 2}}; // é\n.func (.reg .b32 r) f(.param .b8 p[2]) {{\n\
         t: .branchtargets l<2>; .pragma \"\\é\"; l0: @p ld.v2.L1::x {{a.x, b}}, [p+1.e-1]; call (r), f, (1); }}"
    );
    let mut parsed = 0;
    for (at, _) in text.char_indices() {
        for filler in ["", "\"", "/*", "{", "}", "é", "0", "::", "."] {
            for text in [format!("{}{filler}", &text[..at]), format!("{}{filler}{}", &text[..at], &text[at..])] {
                let Ok(module) = Module::parse(text) else { continue };
                parsed += module.functions.iter().filter(|function| module.body(function).is_ok()).count();
            }
        }
    }
    assert!(parsed > 0);
}
