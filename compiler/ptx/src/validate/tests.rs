//! The causes that errors give. `tests/validation` compares the verdicts themselves with those of `ptxas`.

use crate::{Module, ParseError, Validator};

fn check(header: &str, declarations: &str, code: &str) -> Result<(), ParseError> {
    let (version, target) = header.split_once(' ').unwrap();
    let module = Module::parse(format!(
        ".version {version}\n.target {target}\n.address_size 64\n{declarations}\n.entry k() {{\n\
         .reg .pred p; .reg .b16 h; .reg .b32 r; .reg .f32 f; .reg .b64 d;\n{code}\n}}"
    ))?;
    Validator::check_text(&module)?;
    let validator = Validator::new(&module)?;
    module.functions.iter().try_for_each(|function| validator.check_body(&module, function, &module.body(function)?))
}

#[test]
fn a_wrong_instruction_is_refused_with_its_cause() {
    for (header, code, cause) in [
        ("7.8 sm_75", "max.NaN.f32 f, f, f;", "`.NaN` needs `.target` sm_80 or later, not sm_75"),
        ("7.0 sm_80", "bmsk.wrap.b32 r, r, r;", "this form needs `.version` 7.6 or later, not 7.0"),
        ("8.0 sm_90", "wgmma.fence.sync.aligned;", "this form needs `.target` sm_90a, not sm_90"),
        ("7.0 sm_75", "shfl.down.b32 r, r, 1, 31;", "this form no longer exists in PTX 7.0 for sm_75"),
        ("7.0 sm_75", "shl.u32 r, r, 1;", "`.u32` is not allowed"),
        ("7.0 sm_75", "ld.acquire.global.u32 r, [d];", "it needs one of .cta .gpu .sys .cluster"),
        ("7.0 sm_75", "cvt.rn.f64.f32 d, f;", "`.rn` does not go with the other modifiers"),
        ("7.0 sm_75", "mul.s32.lo r, r, r;", "`.s32` is not allowed"),
        ("7.0 sm_75", "add.u32 r, r;", "it takes 3 operands, not 2"),
        ("7.0 sm_75", "add.u32 r, r, f;", "operand 3: `f` is declared .f32 and cannot be used as .u32"),
        ("7.0 sm_75", "add.u32 r, %tid.x, 1;", "the special register `%tid` can only be read, by `mov` or `cvt`"),
        ("7.0 sm_75", "bar.sync 0, 33;", "the constant 33 is no multiple of 32"),
        ("7.0 sm_75", "{ inner: ret; } bra inner;", "`inner` is not declared"),
    ] {
        let error = check(header, "", code).unwrap_err();
        assert!(error.line == 7 && error.message.ends_with(cause), "{code}: {error}");
    }
}

#[test]
fn a_wrong_declaration_is_refused_with_its_cause() {
    for (declarations, cause) in [
        (".const .b8 a[65535]; .const .b32 b;", "65540 bytes of constant memory exceed the limit of 65536"),
        (".entry wide(.param .b8 a[4353]) {}", "4352 bytes of parameters needs `.version` 8.1 or later, not 7.0"),
        (".func f(); .func f(.reg .b32 a) {}", "`f` is declared differently on line 4"),
        (".global .bf16 a;", "only instructions can have the type .bf16"),
        ("// one \u{2014} two", "PTX must be ASCII, even in comments and strings"),
    ] {
        let error = check("7.0 sm_75", declarations, "").unwrap_err();
        assert!(error.line == 4 && error.message.ends_with(cause), "{declarations}: {error}");
    }
}

#[test]
fn family_features_need_a_suffix_and_the_family() {
    let accepts = |target: &str| check(&format!("8.8 {target}"), "", "redux.sync.min.f32 f, f, -1;").is_ok();
    assert_eq!(["sm_100a", "sm_100f", "sm_103f"].map(accepts), [true; 3]);
    assert_eq!(["sm_100", "sm_90a", "sm_120a"].map(accepts), [false; 3]);
}

#[test]
fn a_version_newer_than_the_rules_is_not_judged() {
    assert_eq!(check("9.4 sm_107a", ".global .bf16 a;;", "add.new.u32 r, %new;"), Ok(()));
}
