//! Small inputs that ask for much. Each is refused with its reason, or else read, under a cap on time and memory.

use std::fs;
use std::process::Command;

use understudy_testkit::{Nvcc, ProcessOutput, Run, command, understudy, with_test_settings};

/// Seconds of CPU time, which are ample for a build without optimisation, and KiB of address space.
const CAPS: &str = "ulimit -t 30 && ulimit -v 1000000";

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

fn inspect(image: impl AsRef<[u8]>) -> ProcessOutput {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, image).unwrap();
    let script = format!(r#"{CAPS} && exec "$0" inspect "$1""#);
    let mut shell = Command::new("sh");
    with_test_settings(&mut shell).args(["-c", &script]).arg(command()).arg(file.path()).run()
}

#[track_caller]
fn is_refused(image: impl AsRef<[u8]>, reason: &str) {
    let outcome = inspect(image);
    assert!(outcome.status.code() == Some(1) && outcome.stdout.contains(reason), "{outcome}");
}

#[track_caller]
fn is_read(image: impl AsRef<[u8]>) {
    assert!(inspect(image).expect_success().stdout.ends_with("1 of 1 kernel can run\n"));
}

fn module(declarations: &str, body: &str) -> String {
    format!("{HEADER}{declarations}\n.entry k() {{ .reg .b32 %r; {body} }}")
}

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// A fatbin with one entry of PTX, in `stored` bytes that claim to be compressed from `size`.
fn fatbin(flags: u64, stored: u64, size: u64) -> Vec<u8> {
    // The fatbin's header is two words: the magic number with its version and size, and the length of the rest. The
    // entry's header of 64 bytes follows, with its kind, its sizes, its architecture and its flags.
    let words = [0x10_0001_ba55_ed50, 64 + stored, 64 << 32 | 1, stored, stored, 80 << 32, 0, flags, 0, size];
    words.into_iter().flat_map(u64::to_le_bytes).chain(vec![0; stored as usize]).collect()
}

#[test]
fn sizes_of_images() {
    let mut endless = fatbin(0, 0, 0);
    // Adds 2^32 to the length.
    endless[12] = 1;
    is_refused(endless, "4294967376 bytes, and the limit is 4 GiB");
    // LZ4 and zstd.
    for flags in [0x2000, 0x8000] {
        is_refused(fatbin(flags, 64, (1 << 30) + 1), "1073741825 bytes, and the limit is 1 GiB");
        is_refused(fatbin(flags, 64, 1 << 30), "does not decompress");
    }
    is_refused(fatbin(0x8000, 40_000, 1 << 30), "no memory for the 1073741824 bytes");
}

#[test]
fn nesting() {
    let brackets = |depth| module("", &format!("mov.b32 %r, {}1{};", "(".repeat(depth), ")".repeat(depth)));
    is_read(brackets(64));
    is_refused(brackets(1_000_000), "nested more than 64 deep");
    is_refused(module(&format!(".global .u32 a = {}1;", "-".repeat(1_000_000)), ""), "nested more than 64 deep");
    let scopes = |depth| module("", &("{".repeat(depth) + &"}".repeat(depth)));
    is_read(scopes(1000));
    is_refused(scopes(100_000), "nested more than 1024 deep");
}

#[test]
fn names() {
    let named = |length: usize| {
        let prefix = format!("%{}_", "1".repeat(length - 1));
        module("", &format!(".reg .b32 {prefix}<9>; mov.b32 {prefix}8, 1;"))
    };
    is_read(named((1 << 20) - 2));
    is_refused(named(1 << 20), "is longer than 1048576 bytes");
    is_refused(module("", "targets: .branchtargets label<4000000000>;"), "ranges of labels take more than 16 MiB");
    let many = joined(1000, " ", |list| format!("t{list}: .branchtargets label<60000>;"));
    is_refused(module("", &many), "ranges of labels take more than 16 MiB");
}

#[test]
fn long_runs_of_what_is_skipped() {
    for filler in [" \t", "\u{feff} ", "//\n\x0b", "/**/\u{feff}", ".pragma \"\";"] {
        is_read(module("", &filler.repeat(300_000)));
    }
    is_read(module(&format!(".file 1 \"{}\"", "é\\\"".repeat(300_000)), ""));
}

#[test]
fn registers() {
    is_read(module("", ".reg .b32 %x<4000000000>; mov.b32 %x3999999999, 1;"));
    let wide = joined(1_050_000, ",", |register| format!("%x{register}"));
    is_refused(module("", &format!(".reg .v4 .b32 {wide};")), "more than 4194304 registers");
}

#[test]
fn variables_and_parameters() {
    is_read(module(".global .u8 a[0x10000000000] = {1};", ""));
    is_refused(module(".global .u16 a[0x10000000000];", ""), "this array is too large");
    is_refused(module("", ".local .u8 a[0x40000000];"), "more than 524288 bytes of local memory");
    let list = |count, declared: &str| joined(count, ",", |at| declared.replace('#', &at.to_string()));
    let takes = |count| format!(".func f({}) {{}}", list(count, ".param .b8 p#[32768]"));
    let calls =
        |count, times| format!(".param .b8 a[32768]; {}", format!("call f, ({});", list(count, "a")).repeat(times));
    is_read(module(&takes(1), &calls(1, 2)));
    is_refused(module(&takes(20), &calls(20, 1)), "passing more than 524288 bytes");
    is_refused(module(&takes(1), &calls(1, 1000)), "more than 1048576 operations");
}

#[test]
fn inlining() {
    let chain = |depth, first: &str, calls| {
        let body = |level: usize| {
            level.checked_sub(1).map_or(first.into(), |below| format!("call f{below}, (p);").repeat(calls))
        };
        let functions = joined(depth, "\n", |level| format!(".func f{level}(.reg .b32 p) {{ {} }}", body(level)));
        module(&functions, &format!("mov.b32 %r, %tid.x; call f{}, (%r);", depth - 1))
    };
    let trap = ".reg .pred q; setp.eq.b32 q, p, 9999; @q trap;";
    is_read(chain(2000, trap, 1));
    // Each level would double it.
    is_read(chain(24, "membar.gl;", 2));
}

#[test]
fn barriers() {
    let program = Nvcc::new("tests/programs/many_barriers.cu").program();
    let code = understudy().args(["compile", "--block", "96", "--emit", "llvm"]).arg(&program).run().expect_success();
    assert!(code.stdout.contains(r#"asm "", "=r,0""#), "the loop counters are not hidden from strength reduction");
    assert_eq!(understudy().args(["run", "--engine", "jit"]).arg(program).run().expect_success().stdout, "ok\n");
}
