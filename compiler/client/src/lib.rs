//! Asks the compiler process for objects and caches them.
//!
//! LLVM stays out of the library, so that a host's own LLVM cannot clash with it and its crashes cannot kill the
//! program. Each compile is one run of the `understudy` command. Requests and objects are opaque bytes here.

mod cache;
mod error;
mod executable;
mod frame;
mod host;
mod process;
mod protocol;
mod sys;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use understudy_options::Options;
use understudy_options::message::{Escaped, say_once};

pub use cache::{Cache, CacheEntry};
pub use error::CompileError;
pub use host::host_target;
pub use protocol::{SUBCOMMAND, serve};

use cache::CacheKey;
use executable::Executable;

/// The library's client of the compiler process. Making one touches no file.
pub struct Compiler {
    /// The user's choice of executable, if any.
    chosen_path: Option<PathBuf>,
    executable: OnceLock<Result<Executable, CompileError>>,
    cache: Option<Cache>,
}

impl Compiler {
    pub fn new(options: &Options) -> Self {
        Self {
            chosen_path: options.compiler.clone(),
            executable: OnceLock::new(),
            cache: if options.nvidia.cache_disabled { None } else { Cache::new(options) },
        }
    }

    /// The executable that compiles, or why there is none.
    pub fn path(&self) -> Result<&Path, CompileError> {
        Ok(&self.executable()?.path)
    }

    /// The object for `request`, if the cache has it.
    pub fn cached(&self, request: &[u8]) -> Option<Vec<u8>> {
        self.cache.as_ref()?.load(&CacheKey::new(&self.executable().ok()?.identity, request))
    }

    /// The object for `request`, from the cache or else from one compiler process. `label` names the kernel to the user.
    pub fn compile(&self, request: &[u8], label: &str) -> Result<Vec<u8>, CompileError> {
        let executable = self.executable()?;
        let key = CacheKey::new(&executable.identity, request);
        if let Some(object) = self.cache.as_ref().and_then(|cache| cache.load(&key)) {
            return Ok(object);
        }
        let object = process::compile(&executable.path, request, label, process::TIME_LIMIT)?;
        if let Some(cache) = &self.cache
            && let Err(error) = cache.store(&key, label, &object)
        {
            say_once(format_args!(
                "compiled kernels cannot be kept in {}: {}; set UNDERSTUDY_CACHE_DIR to a folder that you can write",
                Escaped(cache.dir().display()),
                error.kind()
            ));
        }
        Ok(object)
    }

    fn executable(&self) -> Result<&Executable, CompileError> {
        self.executable.get_or_init(|| Executable::find(self.chosen_path.as_deref())).as_ref().map_err(Clone::clone)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::time::Duration;

    use super::*;

    /// A folder in which a shell script plays the compiler. A child process writes it: a file that this process had
    /// open for writing could still be held by another test's child at the moment it is run.
    fn compiler_running(script: &str) -> (tempfile::TempDir, Compiler) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("stand in");
        let written = std::process::Command::new("sh")
            .args(["-c", r#"printf '#!/bin/sh\ncd "${0%%/*}"; %s\n' "$1" > "$0" && chmod +x "$0""#])
            .args([path.as_os_str(), script.as_ref()])
            .status();
        assert!(written.unwrap().success());
        let options = Options { compiler: Some(path), cache_dir: Some(dir.path().into()), ..Options::default() };
        (dir, Compiler::new(&options))
    }

    fn answer_with(dir: &Path, answer: Result<Vec<u8>, String>) {
        protocol::write_answer(&mut fs::File::create(dir.join("answer")).unwrap(), &answer).unwrap();
    }

    #[test]
    fn the_second_compile_comes_from_the_cache() {
        let (dir, compiler) = compiler_running("cat answer; cat > /dev/null");
        answer_with(dir.path(), Ok(b"object".to_vec()));
        assert_eq!(compiler.cached(b"request"), None);
        assert_eq!(compiler.compile(b"request", "add").unwrap(), b"object");
        answer_with(dir.path(), Err("no such instruction".into()));
        assert_eq!(compiler.compile(b"request", "add").unwrap(), b"object");
        assert_eq!(compiler.compile(b"another", "mul").unwrap_err().to_string(), "no such instruction");
    }

    #[test]
    fn a_compiler_that_dies_before_reading_is_an_error() {
        let (_dir, compiler) = compiler_running("kill -9 $$");
        let error = compiler.compile(&vec![0; 8 << 20], "add").unwrap_err();
        assert!(matches!(&error, CompileError::NoAnswer(how) if how.contains("SIGKILL")), "{error}");
    }

    #[test]
    fn a_compiler_that_prints_something_else_is_an_error() {
        let (_dir, compiler) = compiler_running("yes | head -c 4000");
        assert!(matches!(compiler.compile(b"request", "add"), Err(CompileError::NoAnswer(_))));
    }

    #[test]
    fn a_compiler_that_hangs_is_stopped() {
        let (_dir, compiler) = compiler_running("exec sleep 600");
        let result = process::compile(compiler.path().unwrap(), b"request", "add", Duration::from_millis(50));
        assert!(matches!(result, Err(CompileError::TimedOut(_))));
    }

    #[test]
    fn a_missing_compiler_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("gone");
        symlink("nowhere", &path).unwrap();
        let compiler = Compiler::new(&Options { compiler: Some(path.clone()), ..Options::default() });
        assert!(matches!(compiler.compile(b"request", "add"), Err(CompileError::NotFound(at)) if at == path));
    }
}
