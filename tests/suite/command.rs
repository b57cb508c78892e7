//! The subcommands, as a user at a shell meets them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use understudy_testkit::{ProcessOutput, Product, Run, TIME_LIMIT, command, understudy, with_test_settings};

use crate::samples::Sample;

/// Runs a script in which `$0` is the command and `$1` is `argument`.
fn shell(script: &str, argument: impl AsRef<OsStr>) -> ProcessOutput {
    with_test_settings(&mut Command::new("sh")).args(["-c", script]).arg(command()).arg(argument).run()
}

fn printed(arguments: &[&str], file: &Path) -> String {
    understudy().args(arguments).arg(file).run().expect_success().stdout
}

#[test]
fn run_leaves_the_arguments_alone() {
    let arguments = ["--engine", "", "a b", "--", "--help", "$HOME"];
    for separator in [None, Some("--")] {
        let outcome = understudy().arg("run").args(separator).args(["printf", "[%s]"]).args(arguments).run();
        assert_eq!(outcome.stdout, "[--engine][][a b][--][--help][$HOME]");
    }
    let mut run = understudy();
    run.args(["run", "sh", "-c", r#"printf %s "$0" | od -An -tx1"#]).arg(OsStr::from_bytes(b"\xff\n"));
    assert_eq!(run.run().stdout.trim(), "ff 0a");
}

#[test]
fn run_leaves_the_streams_and_the_status_alone() {
    let outcome = understudy().args(["run", "sh", "-c", "cat; echo err >&2; exit 42"]).run_with(b"in", TIME_LIMIT);
    assert_eq!((outcome.status.code(), &*outcome.stdout, &*outcome.stderr), (Some(42), "in", "err\n"));
}

#[test]
fn run_leaves_signals_alone() {
    assert_eq!(understudy().args(["run", "sh", "-c", "kill -TERM $$"]).run().status.signal(), Some(libc::SIGTERM));
    for traps in ["", "trap '' PIPE HUP;"] {
        let [bare, ours] =
            ["", r#""$0" run"#].map(|run| shell(&format!("{traps} {run} grep SigIgn /proc/self/status"), ""));
        assert_eq!(bare.expect_success().stdout, ours.stdout);
    }
}

#[test]
fn run_reports_a_program_that_cannot_start_as_a_shell_does() {
    for (program, status) in [("/nonexistent/a.out", 127), ("/dev/null", 126)] {
        let outcome = understudy().args(["run", program]).run();
        assert!(outcome.status.code() == Some(status) && outcome.stderr.contains(program), "{outcome}");
    }
    let dir = tempfile::tempdir().unwrap();
    let outcome = shell(r#"cd "$1" && touch a.out && "$0" run a.out"#, dir.path());
    assert!(outcome.stderr.contains("write ./a.out"), "{outcome}");
}

#[test]
fn a_flag_beats_its_variable_and_paths_become_absolute() {
    let mut run = understudy();
    let folder = tempfile::tempdir().unwrap();
    let expected = format!("jit\n{}/here\n", folder.path().canonicalize().unwrap().display());
    run.current_dir(&folder).env("UNDERSTUDY_ENGINE", "nonsense");
    run.args(["run", "--engine", "jit", "--cache-dir", "here"]);
    assert_eq!(run.args(["printenv", "UNDERSTUDY_ENGINE", "UNDERSTUDY_CACHE_DIR"]).run().stdout, expected);
}

#[test]
fn env_keeps_what_the_user_had_and_can_be_applied_twice() {
    let script = r#"export LD_LIBRARY_PATH="$1" LD_PRELOAD=libm.so.6
        eval "$("$0" env)"; once=$(env); eval "$("$0" env)"; [ "$once" = "$(env)" ] && printenv LD_LIBRARY_PATH LD_PRELOAD"#;
    let printed = shell(script, "/it's $here").expect_success().stdout;
    assert!(printed.contains(":/it's $here\nlibm.so.6:") && printed.ends_with("libcuda.so.1\n"), "{printed}");
}

#[test]
fn env_is_enough_to_run_a_program() {
    let sample = Sample::named("vector_add");
    let program = sample.nvcc().program();
    sample.judge(shell(r#"eval "$("$0" env --engine jit)" && "$1""#, &program));

    let plain = understudy().args(["env", "--format", "plain", "--engine", "jit"]).run().expect_success().stdout;
    sample.judge(Command::new(program).env_clear().envs(plain.lines().filter_map(|line| line.split_once('='))).run());
}

#[test]
fn inspect_reads_programs_fatbins_and_ptx() {
    for product in [Product::Program, Product::Fatbin, Product::Ptx] {
        let listing = printed(&["inspect"], &Sample::named("vector_add").nvcc().build(product));
        assert_eq!(listing, "fast     _Z10vector_addPKfS0_Pfi\n1 of 1 kernel can run\n");
    }
}

#[test]
fn inspect_says_which_form_a_kernel_gets_and_why() {
    for (sample, start) in
        [("matrix_product", "fast "), ("reduction", "fast "), ("warp_lock", "fast "), ("recursion", "general ")]
    {
        let listing = printed(&["inspect"], &Sample::named(sample).nvcc().program());
        assert!(listing.starts_with(start), "{listing}");
        assert_eq!(listing.contains("it has recursion"), sample == "recursion", "{listing}");
    }
}

#[test]
fn compile_fills_the_cache_that_a_run_reads() {
    let sample = Sample::named("virtual_call");
    let cache = tempfile::tempdir().unwrap();
    let program = sample.nvcc().program();
    let cache_dir = cache.path().to_str().unwrap();
    let compile = ["compile", "--block", "100", "--cache-dir", cache_dir];
    let cache_command = |action| printed(&["cache", action, "--cache-dir"], cache.path());

    assert_eq!(printed(&compile, &program), "Compiled 2 kernels; 0 already in the cache\n");
    assert_eq!(printed(&compile, &program), "Compiled 0 kernels; 2 already in the cache\n");
    let before = cache_command("show");
    sample.passes(&program, &["--engine", "jit", "--cache-dir", cache_dir]);
    assert_eq!(cache_command("show"), before, "the run compiled something");

    assert!(cache_command("list").contains("build_all"));
    assert!(cache_command("clear").starts_with("Removed "));
    assert!(cache_command("show").contains(": 0 objects, 0 B"));
}

#[test]
fn compile_shows_each_stage_of_the_chosen_kernel() {
    let program = Sample::named("scan").nvcc().program();
    let emit = |stage| printed(&["compile", "--kernel", "add_offsets", "--block", "256", "--emit", stage], &program);
    let ir = emit("ir");
    assert!(ir.contains("add_offsets") && !ir.contains("scan_blocks"), "{ir}");
    assert!(emit("llvm").contains("<32 x i32>"));
    assert!(emit("asm").contains("vpaddd"));
}

#[test]
fn vector_add_compiles_to_contiguous_loads() {
    let program = Sample::named("vector_add").nvcc().program();
    let assembly = printed(&["compile", "--block", "256", "--emit", "asm"], &program);
    assert!(assembly.contains("vaddps") && !assembly.contains("gather") && !assembly.contains("vaddss"), "{assembly}");
    let llvm = printed(&["compile", "--block", "256", "--emit", "llvm"], &program);
    assert!(llvm.contains("load volatile <16 x ") && !llvm.contains("gather"), "{llvm}");
}

#[test]
fn doctor_tries_each_engine() {
    let healthy = understudy().arg("doctor").run().expect_success().stdout;
    assert!(healthy.contains("cpu interpreter  works\ncpu jit          works\n"), "{healthy}");

    let outcome = understudy().args(["doctor", "--compiler", "/nonexistent/understudy"]).run();
    assert_eq!(outcome.status.code(), Some(1));
    assert!(outcome.stdout.contains("cpu interpreter  works\ncpu jit          fails"), "{outcome}");
    assert!(outcome.stdout.contains("not found at /nonexistent/understudy"), "{outcome}");
}
