//! The GitHub action's scripts, in a stand-in for a runner's job.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;
use understudy_testkit::{Nvcc, ProcessOutput, Run, Tool, distribution, repository, with_test_settings};

use super::{release, tarball};

struct Job(TempDir);

impl Job {
    fn new() -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        for dir in ["project/project", "_temp", "tools/understudy-cuda", "server/owner/name/releases/download"] {
            fs::create_dir_all(job.path(dir)).unwrap();
        }
        job
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Where the action looks for its release.
    fn published(&self) -> PathBuf {
        self.path(concat!("server/owner/name/releases/download/v", env!("CARGO_PKG_VERSION")))
    }

    /// A step, with what earlier ones have added to the environment and the search path.
    fn step(&self) -> Command {
        let mut bash = Command::new("bash");
        with_test_settings(&mut bash).env_remove("UNDERSTUDY_CACHE_DIR").current_dir(self.path("project/project"));
        for name in ["GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"] {
            bash.env(name, self.path(name));
        }
        bash.env("GITHUB_WORKSPACE", self.path("project/project")).env("GITHUB_JOB", "test");
        bash.env("RUNNER_TEMP", self.path("_temp")).env("RUNNER_TOOL_CACHE", self.path("tools"));
        bash.env("GITHUB_SERVER_URL", format!("file://{}", self.path("server").display()));
        let variables = self.read("GITHUB_ENV");
        let added = self.read("GITHUB_PATH");
        bash.envs(variables.lines().map(|line| line.split_once('=').unwrap()).collect::<BTreeMap<_, _>>());
        let path = env::var("PATH").unwrap();
        bash.env("PATH", added.lines().rev().chain([&*path]).collect::<Vec<_>>().join(":"));
        bash
    }

    fn set_up(&self, inputs: &[(&str, &str)]) -> ProcessOutput {
        let mut step = self.step();
        step.env("ACTION_REPOSITORY", "owner/name").envs(inputs.iter().copied());
        step.arg(repository().join("action/setup.sh")).run()
    }

    fn summary(&self) -> String {
        assert!(self.path("project/project/../../_temp/understudy/summary/action.yml").exists());
        self.step().arg(self.path("_temp/understudy/summary.sh")).run().expect_success();
        self.read("GITHUB_STEP_SUMMARY")
    }
}

fn builds_and_tests_the_cmake_project(job: &Job, cuda_version: &str) {
    symlink(release(), job.published()).unwrap();
    job.set_up(&[("INPUT_CUDA_VERSION", cuda_version)]).expect_success();
    let script = "cmake -S \"$0\" -B . -DCMAKE_CUDA_ARCHITECTURES=native; cmake --build .; UNDERSTUDY_ENGINE=jit ctest";
    let outcome =
        job.step().args(["-ec", script]).arg(repository().join("tests/projects/cmake")).run().expect_success();
    assert!(outcome.stdout.contains("100% tests passed") && outcome.stdout.contains("2/2 Test"), "{outcome}");

    assert!(job.summary().contains("| Kernels launched | Refused |\n|---|---|\n| 1 | 0 |\n"), "{}", job.summary());
    let prefix = concat!("cache-prefix=understudy-", env!("CARGO_PKG_VERSION"), "-test-0-\n");
    assert_eq!(job.read("GITHUB_OUTPUT"), format!("summary=true\n{prefix}"));
    let cached = job.step().args(["-c", "ls \"$UNDERSTUDY_CACHE_DIR/kernels\""]).run().expect_success();
    assert!(cached.stdout.contains(".kernel"), "{cached}");
}

/// The toolkit that the other tests use was laid out by the action's script too.
#[test]
fn the_action_then_the_cmake_project() {
    let job = Job::new();
    symlink(Tool::Cuda13.dir(), job.path("tools/understudy-cuda/13.0")).unwrap();
    builds_and_tests_the_cmake_project(&job, "13");
}

#[test]
#[ignore = "downloads a toolkit: `cargo xtask dist --check` runs it"]
fn the_action_with_a_toolkit_of_its_own_then_the_cmake_project() {
    builds_and_tests_the_cmake_project(&Job::new(), "13.0");
}

#[test]
fn the_summary_gives_refusals_as_plain_text() {
    let job = Job::new();
    job.set_up(&[("INPUT_ARCHIVE", tarball().to_str().unwrap())]).expect_success();
    let program = Nvcc::new("tests/programs/one_kernel.cu").program();
    let mut step = job.step();
    step.env("UNDERSTUDY_ENGINE", "jit").env("UNDERSTUDY_COMPILER", "/<b>no</b>").args(["-c", "\"$0\""]).arg(program);
    assert!(!step.run().status.success());
    let summary = job.summary();
    assert!(summary.contains("| 0 | 1 |") && summary.contains("No kernel ran"), "{summary}");
    assert!(summary.lines().any(|line| line.starts_with("    ") && line.contains("/<b>no</b>")), "{summary}");
}

#[test]
fn bad_inputs_and_downloads_are_named_and_activate_nothing() {
    let job = Job::new();
    let refuses = |inputs: &[(&str, &str)], cause| {
        let outcome = job.set_up(inputs);
        let is_one_error = outcome.stdout.starts_with("::error ") && outcome.stdout.lines().count() == 1;
        assert!(!outcome.status.success() && is_one_error && outcome.stdout.contains(cause), "{outcome}");
        assert_eq!(job.read("GITHUB_ENV"), "");
    };
    refuses(&[("INPUT_CUDA_VERSION", "12.9")], "only from CUDA 13.0");
    refuses(&[("INPUT_CUDA_VERSION", "13.0\nlatest")], "is not a cuda-version");
    refuses(&[("INPUT_ARCHIVE", "missing.tar.gz")], "cannot unpack missing.tar.gz");
    refuses(&[("ACTION_REPOSITORY", "")], "give it an archive");
    refuses(&[], "use the action at the tag of a release");

    fs::create_dir(job.published()).unwrap();
    fs::copy(release().join("SHA256SUMS"), job.published().join("SHA256SUMS")).unwrap();
    fs::write(job.published().join(distribution::TARBALL), "cut short").unwrap();
    refuses(&[], "does not match its checksum");
}
