//! The Python package, installed from the wheel and tried in the clients' environments. The tests themselves are
//! pytest's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use understudy_testkit::{Run, Tool, client_environment, command, repository, with_test_settings};

use super::{pip_install, wheel};

fn python(client: &str) -> PathBuf {
    let environment = client_environment(client);
    assert!(environment.join(Tool::STAMP).exists(), "{client} is not installed: run `cargo xtask setup`");
    environment.join("bin/python")
}

/// The package's folder, for `PYTHONPATH`. The loader's variables have no way to quote the space.
fn site() -> &'static Path {
    static SITE: LazyLock<PathBuf> = LazyLock::new(|| {
        let wheel = wheel();
        let dir = command().with_file_name("test site");
        let _ = fs::remove_dir_all(&dir);
        pip_install(&python("numba-cuda")).args(["--no-index", "--target"]).args([&dir, &wheel]).run().expect_success();
        dir
    });
    &SITE
}

/// Caches start cold, so that no client can use what it compiled under `understudy run`.
#[track_caller]
fn pytest_passes(client: &str, arguments: &[&str]) {
    let cache = tempfile::tempdir().unwrap();
    let mut pytest = Command::new(python(client));
    with_test_settings(&mut pytest).env("UNDERSTUDY_CACHE_DIR", cache.path()).env("PYTHONPATH", site());
    pytest.env_remove("PYTHONDONTWRITEBYTECODE").env_remove("CUDA_PATH").env_remove("CUDA_HOME");
    if client == "cupy" {
        pytest.env("CUDA_PATH", Tool::Cuda13.prefix()).env("LD_LIBRARY_PATH", Tool::Cuda13.prefix().join("lib"));
    }
    pytest.current_dir(repository()).args(["-m", "pytest", "--quiet", "-p", "no:cacheprovider"]).args(arguments);
    let outcome = pytest.run().expect_success();
    assert!(outcome.stdout.contains(" passed") && !outcome.stdout.contains("skipped"), "{outcome}");
}

#[test]
fn activation() {
    pytest_passes("numba-cuda", &["python/tests/test_activation.py"]);
}

#[test]
fn the_pytest_options() {
    pytest_passes("numba-cuda", &["python/tests/test_options.py"]);
}

#[test]
fn numba_and_cuda_python() {
    pytest_passes("numba-cuda", &["--understudy", "python/tests/clients/test_numba.py", "tests/clients/cuda-python"]);
}

#[test]
fn cupy() {
    pytest_passes("cupy", &["--understudy", "python/tests/clients/test_cupy.py"]);
}

#[test]
fn triton() {
    pytest_passes("triton", &["--understudy", "tests/clients/triton/test_kernels.py::test_vector_add"]);
}
