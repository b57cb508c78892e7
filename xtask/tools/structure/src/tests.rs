//! The rules, on small made-up crates.

use crate::source::Crate;

fn violations(files: &[(&str, &str)]) -> Vec<String> {
    let mut krate = Crate::default();
    for (path, text) in files {
        krate.add(path, text).unwrap();
    }
    crate::violations(&krate)
}

/// Whether `d.rs` closes the chain of imports from `a.rs` through `b.rs` and `c.rs` to itself.
fn closes_cycle(lib: &str, d: &str) -> bool {
    let files = [
        ("lib.rs", lib),
        ("a.rs", "use crate::b::B; pub struct A; pub fn make() {}"),
        ("b.rs", "use crate::c::C; pub struct B;"),
        ("c.rs", "use crate::d::D; pub struct C;"),
        ("d.rs", &format!("pub struct D; {d}")),
    ];
    !violations(&files).is_empty()
}

#[test]
fn a_cycle_of_three_files_is_allowed() {
    let files = [
        ("a.rs", "use crate::b::B; pub struct A;"),
        ("b.rs", "use crate::c::C; pub struct B;"),
        ("c.rs", "use crate::a::A; pub struct C;"),
        ("d.rs", "use crate::a::A;"),
    ];
    assert_eq!(violations(&files), [""; 0]);
}

#[test]
fn a_larger_cycle_is_reported_with_its_edges() {
    let files = [
        ("lib.rs", "mod a; mod b; mod leaf; pub struct Root(a::A, b::B, leaf::Leaf);"),
        ("a/mod.rs", "mod inner; use inner::{One, Two}; pub struct A;"),
        ("a/inner.rs", "use super::super::Root; pub struct One; pub struct Two;"),
        ("b.rs", "use crate::Root; pub struct B;"),
        ("leaf.rs", "pub struct Leaf;"),
    ];
    let expected = "a cycle of imports spans 4 files, and at most 3 may:
    lib.rs -> a/mod.rs: A
    lib.rs -> b.rs: B
    a/mod.rs -> a/inner.rs: One, Two
    a/inner.rs -> lib.rs: Root
    b.rs -> lib.rs: Root";
    assert_eq!(violations(&files), [expected]);
}

#[test]
fn every_way_of_using_an_item_is_an_edge() {
    for d in [
        "use crate::a::A;",
        "use super::a::{A as Renamed};",
        "use crate::a::{self}; fn f() { a::make() }",
        "use crate::a::*; fn f(_: A) {}",
        "pub use crate::a::A; fn f(_: A) {}",
        "fn f() { use crate::a::{A, make}; }",
        "fn f() { assert!(crate::a::make()) }",
        "macro_rules! m { () => { $crate::a::make() } }",
        "mod inline { use super::super::a::A; }",
    ] {
        assert!(closes_cycle("", d), "{d}");
    }
}

#[test]
fn mentioning_an_item_without_using_it_is_no_edge() {
    for d in [
        "use crate::a;",
        "use crate::a::*;",
        "pub use crate::a::A;",
        "use other_crate::a::A;",
        "/// See [`crate::a::A`].\nconst TEXT: &str = \"crate::a::A\";",
        "#[cfg(test)] mod tests { use crate::a::A; }",
    ] {
        assert!(!closes_cycle("", d), "{d}");
    }
}

#[test]
fn reexports_lead_to_the_defining_file() {
    assert!(closes_cycle("pub use a::A;", "use crate::A;"));
    assert!(closes_cycle("pub use a::A as Renamed;", "use crate::Renamed;"));
    assert!(closes_cycle("pub use a::*;", "use crate::make;"));
    assert!(!closes_cycle("pub use a::*; pub struct Own;", "use crate::Own;"));
}

#[test]
fn globs_that_import_each_other_end_the_search() {
    let files = [("a.rs", "pub use crate::b::*; fn f(_: X) {}"), ("b.rs", "pub use crate::a::*; use crate::a::X;")];
    assert_eq!(violations(&files), [""; 0]);
}

#[test]
fn a_type_name_is_used_once() {
    for other in ["enum Plan {}", "type Plan = u8;", "fn f() { struct Plan; }", "declare! { trait Plan {} }"] {
        let files = [("a.rs", "struct Plan;"), ("b/mod.rs", other)];
        assert_eq!(violations(&files), ["`Plan` names a type in a.rs and b/mod.rs"], "{other}");
    }
}

#[test]
fn platform_variants_and_associated_types_may_share_a_name() {
    let files = [
        ("sys/unix.rs", "struct Mapping;"),
        ("sys/windows/mod.rs", "struct Mapping;"),
        ("a.rs", "impl Iterator for A { type Item = u8; }"),
        ("b.rs", "struct Item;"),
    ];
    assert_eq!(violations(&files), [""; 0]);
}
