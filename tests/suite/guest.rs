//! The driver as a guest in a process that forks, closes descriptors or handles signals, or that runs short of
//! resources. The scenarios are in `tests/programs/guest.cu`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use understudy_testkit::{Nvcc, ProcessOutput, Run, TIME_LIMIT, command, understudy};

use crate::samples::Sample;

/// One folder that serves as a run's working directory, temporary folder and cache.
pub struct Scratch(pub TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("a höme ").tempdir().unwrap())
    }

    /// `understudy run`, ready for more options and the program.
    pub fn command(&self) -> Command {
        let mut run = understudy();
        run.current_dir(&self.0).env("TMPDIR", self.0.path()).args(["run", "--engine", "jit", "--cache-dir", "."]);
        run
    }

    fn guest(&self, scenario: &str, options: &[&str]) -> Command {
        let program = Nvcc::new("tests/programs/guest.cu").flags(["-Xlinker=--export-dynamic"]).program();
        let mut run = self.command();
        run.args(options).arg(program).arg(scenario);
        run
    }

    /// The files in the kernel cache.
    pub fn entries(&self) -> Vec<std::path::PathBuf> {
        fs::read_dir(self.0.path().join("kernels")).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// Writes a script to be run in the compiler's place. `$REAL` is the compiler.
    fn compiler(&self, script: &str) -> [&str; 2] {
        // A file that this process had open for writing could be held by another test's child when it is run.
        let text = format!("#!/bin/sh\nREAL='{}'\n{script}\n", command().display());
        let mut write = Command::new("sh");
        write.current_dir(&self.0).args(["-c", r#"printf %s "$0" > compiler && chmod +x compiler"#, &text]);
        write.run().expect_success();
        ["--compiler", "compiler"]
    }
}

/// Asserts that the program passed, and that standard error has `message`, or nothing if that is empty.
#[track_caller]
pub fn passes_saying(outcome: ProcessOutput, message: &str) {
    let is_said = if message.is_empty() { outcome.stderr.is_empty() } else { outcome.stderr.contains(message) };
    assert!(outcome.status.success() && outcome.stdout == "ok\n" && is_said, "{outcome}");
}

#[track_caller]
fn fails_saying(outcome: ProcessOutput, message: &str) {
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains(message), "{outcome}");
}

#[test]
fn a_host_may_fork_exec_exit_unload_us_and_reap_our_children() {
    for scenario in ["fork_before", "fork_after", "exec", "exit", "dlclose", "reap_all"] {
        for engine in ["jit", "auto"] {
            passes_saying(Scratch::new().guest(scenario, &["--engine", engine]).run(), "");
        }
    }
}

#[test]
fn a_host_may_close_all_descriptors_in_mid_compile() {
    let scratch = Scratch::new();
    let compiler = scratch.compiler(
        r#"mkdir once 2>/dev/null && touch waiting; while [ -e waiting ]; do sleep 0.02; done; exec "$REAL" "$@""#,
    );
    passes_saying(scratch.guest("close_all", &compiler).run(), "");
}

#[test]
fn an_interrupt_ends_an_endless_kernel() {
    let outcome = Scratch::new().guest("interrupt", &[]).run();
    assert_eq!(outcome.status.signal(), Some(libc::SIGINT), "{outcome}");
}

#[test]
fn the_hosts_handler_gets_its_own_faults_and_no_kernels() {
    for engine in ["jit", "interpreter"] {
        for scenario in ["own_handler", "late_handler", "chaining_handler"] {
            passes_saying(Scratch::new().guest(scenario, &["--engine", engine]).run(), "illegal address");
        }
    }
}

#[test]
fn a_timeout_ends_a_kernel_that_loops_or_waits_for_ever() {
    for (scenario, kernel) in [("runaway", "endless"), ("starved", "waits_in_vain")] {
        for engine in ["jit", "interpreter"] {
            let outcome = Scratch::new().guest(scenario, &["--engine", engine, "--timeout", "300ms"]).run();
            assert!(outcome.stderr.contains(kernel), "{outcome}");
            passes_saying(outcome, "was stopped after 300ms, as --timeout");
        }
    }
    passes_saying(Scratch::new().guest("plain", &["--timeout", "1h"]).run(), "");
}

#[test]
fn limits_end_in_the_right_answer_or_a_clear_error() {
    let run = |scenario, engine| Scratch::new().guest(scenario, &["--engine", engine]).run();
    passes_saying(run("small_address_space", "jit"), "");
    passes_saying(run("out_of_address_space", "jit"), "");
    passes_saying(run("no_descriptors", "auto"), "");
    fails_saying(run("no_descriptors", "jit"), "Too many open files");
    fails_saying(run("no_threads", "auto"), "a thread could not be started");
}

#[test]
fn a_killed_compiler_is_an_error_that_says_so() {
    let scratch = Scratch::new();
    fails_saying(scratch.guest("plain", &scratch.compiler("kill -9 $$")).run(), "SIGKILL");
}

#[test]
fn a_hung_compiler_holds_up_neither_the_interpreter_nor_the_exit() {
    let scratch = Scratch::new();
    // Like the real one, it ends when the library is gone.
    let compiler = scratch.compiler("touch waiting; cat > /dev/null; rm waiting");
    passes_saying(scratch.guest("hot", &[compiler, ["--engine", "auto"]].concat()).run(), "");
    let started = Instant::now();
    while scratch.0.path().join("waiting").exists() {
        assert!(started.elapsed() < TIME_LIMIT, "the compiler is left behind");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_missing_cache_is_made() {
    let scratch = Scratch::new();
    passes_saying(scratch.guest("cache_removed", &[]).run(), "");
    assert_eq!(scratch.entries().len(), 1);
    passes_saying(scratch.guest("plain", &["--cache-dir", "not/there yet"]).run(), "");
    assert_eq!(fs::read_dir(scratch.0.path().join("not/there yet/kernels")).unwrap().count(), 1);
}

#[test]
fn a_read_only_cache_serves_what_it_has() {
    let scratch = Scratch::new();
    let compiler = scratch.compiler(r#"echo >> compiles; exec "$REAL" "$@""#);
    let set_mode = |mode| fs::set_permissions(scratch.0.path().join("kernels"), Permissions::from_mode(mode)).unwrap();
    passes_saying(scratch.guest("plain", &compiler).run(), "");
    set_mode(0o500);
    passes_saying(scratch.guest("unprivileged", &compiler).run(), "permission denied; set UNDERSTUDY_CACHE_DIR");
    set_mode(0o700);
    assert_eq!((scratch.entries().len(), fs::read(scratch.0.path().join("compiles")).unwrap().len()), (1, 2));
}

#[test]
fn another_users_entry_is_never_loaded() {
    let scratch = Scratch::new();
    let compiler = scratch.compiler(r#"mkdir once 2> /dev/null && exec "$REAL" "$@""#);
    for _ in 0..2 {
        passes_saying(scratch.guest("plain", &compiler).run(), "");
    }
    let entry = scratch.entries().remove(0);
    let is_root = fs::metadata(&entry).unwrap().uid() == 0;
    if is_root {
        chown(entry, Some(65534), None).unwrap();
    }
    fails_saying(scratch.guest(if is_root { "plain" } else { "stranger" }, &compiler).run(), "without an answer");
}

#[test]
fn a_pipe_in_an_entrys_place_is_replaced() {
    let scratch = Scratch::new();
    passes_saying(scratch.guest("plain", &[]).run(), "");
    let entry = scratch.entries().remove(0);
    fs::remove_file(&entry).unwrap();
    Command::new("mkfifo").arg(&entry).run().expect_success();
    passes_saying(scratch.guest("plain", &[]).run(), "");
    assert!(entry.is_file());
}

#[test]
fn a_write_that_fails_or_is_killed_leaves_nothing_in_the_cache() {
    let scratch = Scratch::new();
    passes_saying(scratch.guest("full_disk", &[]).run(), "compiled kernels cannot be kept");
    assert_eq!(scratch.guest("killed_in_mid_write", &[]).run().status.signal(), Some(libc::SIGXFSZ));
    assert_eq!(scratch.entries(), [] as [&Path; 0]);
}

#[test]
fn an_entry_that_is_damaged_or_open_to_others_is_replaced() {
    let scratch = Scratch::new();
    passes_saying(scratch.guest("plain", &[]).run(), "");
    let [entry] = &scratch.entries()[..] else { panic!("{:?}", scratch.entries()) };
    let intact = fs::read(entry).unwrap();
    for (bytes, mode) in [(&intact[..intact.len() / 2], 0o600), (&intact[..], 0o666)] {
        fs::write(entry, bytes).unwrap();
        fs::set_permissions(entry, Permissions::from_mode(mode)).unwrap();
        passes_saying(scratch.guest("plain", &[]).run(), "");
        assert!(fs::read(entry).unwrap() == intact && fs::metadata(entry).unwrap().permissions().mode() & 0o077 == 0);
    }
}

#[test]
fn many_processes_share_one_cache() {
    let scratch = Scratch::new();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| passes_saying(scratch.guest("plain", &[]).run(), ""));
        }
    });
    assert_eq!(scratch.entries().len(), 1);
}

#[test]
fn eager_loading_does_not_stumble_over_unused_machine_code() {
    let machine_code =
        Nvcc::new("tests/programs/missing_ptx.cu").flags(["-c", "-gencode=arch=compute_80,code=sm_80"]).program();
    let sample = Sample::named("vector_add");
    let program = sample.nvcc().flags([format!("-Xlinker={}", machine_code.display())]).program();
    sample.judge(understudy().env("CUDA_MODULE_LOADING", "EAGER").arg("run").arg(program).run());
}

#[test]
fn nvidias_variables_are_obeyed() {
    let scratch = Scratch::new();
    passes_saying(scratch.guest("plain", &[]).env("CUDA_CACHE_DISABLE", "1").run(), "");
    assert_eq!(scratch.entries().len(), 0);
    passes_saying(scratch.guest("blocking", &[]).env("CUDA_LAUNCH_BLOCKING", "1").run(), "illegal address");
    for sample in ["graph_capture", "textures"].map(Sample::named) {
        let mut run = understudy();
        run.envs([("CUDA_LAUNCH_BLOCKING", "1"), ("CUDA_MODULE_LOADING", "EAGER")]);
        sample.judge(run.arg("run").arg(sample.nvcc().program()).run());
    }
}
