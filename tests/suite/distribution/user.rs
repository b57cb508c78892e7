//! A user with a bare account: no root, no checkout, a read-only home, and nothing on the search path.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use understudy_testkit::Run;

use crate::samples::Sample;

const NOBODY: u32 = 65534;

pub struct User(TempDir);

impl User {
    pub fn new() -> Self {
        let user = Self(tempfile::tempdir().unwrap());
        for (name, mode) in [("", 0o755), ("home", 0o555), ("bin", 0o555), ("tmp", 0o1777), ("work", 0o777)] {
            fs::create_dir_all(user.path(name)).unwrap();
            fs::set_permissions(user.path(name), Permissions::from_mode(mode)).unwrap();
        }
        user
    }

    /// A place that the user can read.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("work")).env_clear();
        command.envs([("HOME", "home"), ("PATH", "bin"), ("TMPDIR", "tmp")].map(|(name, dir)| (name, self.path(dir))));
        if self.0.path().metadata().unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Gives the user a copy of `file`. Another process writes it: if this one did, a child that it forked meanwhile
    /// could still have the file open for writing when it is run.
    pub fn give(&self, file: &Path) -> PathBuf {
        let copy = self.path("work").join(file.file_name().unwrap());
        Command::new("install").args([file, &copy]).run().expect_success();
        copy
    }

    /// A new, empty virtual environment. Returns its `bin`.
    pub fn virtual_environment(&self) -> PathBuf {
        let pythons: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap()).map(|dir| dir.join("python3")).collect();
        let create = |python: &PathBuf| self.command(python).args(["-m", "venv", "--without-pip", "venv"]).output();
        let created = pythons.iter().any(|python| create(python).is_ok_and(|output| output.status.success()));
        assert!(created, "no python3 on the search path makes a virtual environment for a user who is not root");
        self.path("work/venv/bin")
    }

    /// Runs a sample that nvcc built, as compiled code, through the installed command.
    #[track_caller]
    pub fn has_the_jit(&self, understudy: &Path) {
        let program = self.give(&Sample::named("vector_add").nvcc().program());
        let mut run = self.command(understudy);
        let outcome = run.args(["run", "--require-gpu-use", "--engine", "jit"]).arg(program).run().expect_success();
        assert_eq!(outcome.stdout, "ok\n", "{outcome}");
        assert_eq!(fs::read_dir(self.path("home")).unwrap().count(), 0);
        let needs = Command::new("readelf").arg("--dynamic").arg(understudy).run().expect_success().stdout;
        assert!(!needs.contains("LLVM"), "{needs}");
    }
}
