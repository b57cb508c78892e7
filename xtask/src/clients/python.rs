//! The clients that are Python packages, and the checks of our own Python files.
//!
//! Each has a virtual environment in the tools folder, made from the pins in its `requirements.txt`, and runs under
//! pytest with the plugin `tests/clients/plugins/outcomes.py`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use understudy_testkit::{client_environment, repository};

use super::run::{ClientRun, Extent};
use crate::{install, shell};

/// A test that takes longer has hung.
const SECONDS_FOR_A_TEST: u32 = 900;

pub struct PythonSuite {
    /// The folder of `tests/clients` whose `requirements.txt` installs it.
    environment: &'static str,
    toolkit: Toolkit,
    tests: TestSource,
    variables: &'static [(&'static str, &'static str)],
    /// For pytest, beside the paths.
    options: &'static [&'static str],
    /// The paths of the whole suite.
    paths: &'static [&'static str],
    /// What CI has time for.
    slice: Selection,
}

/// A percentage of the tests under some paths.
#[derive(Clone, Copy)]
struct Selection {
    paths: &'static [&'static str],
    percentage: f64,
}

/// How the client gets NVIDIA's tools.
enum Toolkit {
    /// It finds the wheels that it depends on.
    Own,
    /// From the one that our other tests use.
    Shared,
    /// It has no wheel. pip builds this release against the environment's toolkit, whose nvcc it also runs.
    BuiltAgainst(&'static str),
}

enum TestSource {
    /// In the client's folder of `tests/clients`.
    Ours,
    /// In that of another client.
    Borrowed(&'static str),
    /// In this folder of the installed package.
    Installed(&'static str),
    /// These parts of the package's source archive.
    Archived { release: &'static str, parts: &'static [&'static str] },
}

pub const NUMBA_CUDA: PythonSuite = PythonSuite {
    environment: "numba-cuda",
    toolkit: Toolkit::Own,
    tests: TestSource::Installed("numba_cuda/numba/cuda/tests"),
    variables: &[],
    options: &[
        "-pnumba_fixtures",
        "--override-ini=consider_namespace_packages=true",
        "--benchmark-disable",
        "--dist=loadscope",
        "--pyargs",
    ],
    paths: &["numba.cuda.tests"],
    slice: Selection { paths: &["numba.cuda.tests"], percentage: 3.0 },
};

pub const CUPY: PythonSuite = PythonSuite {
    environment: "cupy",
    toolkit: Toolkit::Shared,
    tests: TestSource::Archived { release: "cupy==14.2.0", parts: &["tests", "pyproject.toml"] },
    variables: &[],
    options: &["-m", "not slow and not multi_gpu"],
    paths: &[
        "tests/cupy_tests/core_tests",
        "tests/cupy_tests/creation_tests",
        "tests/cupy_tests/indexing_tests",
        "tests/cupy_tests/manipulation_tests",
        "tests/cupy_tests/math_tests",
        "tests/cupy_tests/sorting_tests",
    ],
    slice: Selection { paths: &["tests/cupy_tests/indexing_tests", "tests/cupy_tests/sorting_tests"], percentage: 1.0 },
};

const PYCUDA_RELEASE: &str = "pycuda==2026.1";

pub const PYCUDA: PythonSuite = PythonSuite {
    environment: "pycuda",
    toolkit: Toolkit::BuiltAgainst(PYCUDA_RELEASE),
    tests: TestSource::Archived { release: PYCUDA_RELEASE, parts: &["test"] },
    // Five tests fill a larger device, and need as much again on the host. On this one they skip themselves.
    variables: &[("UNDERSTUDY_MEMORY", "4GiB")],
    options: &["--ignore=test/undistributed"],
    paths: &["test"],
    slice: Selection { paths: &["test/test_driver.py"], percentage: 30.0 },
};

pub const TRITON: PythonSuite = PythonSuite { environment: "triton", ..CUDA_PYTHON };

pub const TORCH: PythonSuite = PythonSuite { environment: "torch", ..CUDA_PYTHON };

pub const TORCH_NEWEST: PythonSuite =
    PythonSuite { environment: "torch-newest", tests: TestSource::Borrowed("torch"), ..TORCH };

pub const CUDA_PYTHON: PythonSuite = PythonSuite {
    environment: "numba-cuda",
    toolkit: Toolkit::Own,
    tests: TestSource::Ours,
    variables: &[],
    options: &[],
    paths: &["."],
    slice: Selection { paths: &["."], percentage: 100.0 },
};

impl PythonSuite {
    pub fn run(&self, run: &ClientRun) -> Result<()> {
        let environment = Environment::ensure(self.environment, |environment| self.finish_install(environment, run))?;
        let root = match self.tests {
            TestSource::Ours => run.sources.clone(),
            TestSource::Borrowed(client) => run.sources.with_file_name(client),
            TestSource::Installed(folder) => environment.packages()?.join(folder),
            TestSource::Archived { .. } => environment.0.join("source"),
        };
        let Selection { paths, percentage } = match run.options.extent {
            Extent::Whole => Selection { paths: self.paths, percentage: 100.0 },
            Extent::Sample(percentage) => Selection { paths: self.paths, percentage },
            Extent::Slice => self.slice,
        };

        let mut pytest = run.command(environment.python())?;
        match self.toolkit {
            Toolkit::Own => pytest.env_remove("CUDA_PATH").env_remove("CUDA_HOME"),
            Toolkit::Shared => use_toolkit(&mut pytest, &install::nvcc()?)?,
            Toolkit::BuiltAgainst(_) => use_toolkit(&mut pytest, &environment.toolkit()?)?,
        };
        // An installed package's folder must not be the current one, where its modules would hide others.
        if !matches!(self.tests, TestSource::Installed(_)) {
            pytest.current_dir(&root);
        }
        // The packages are installed uncompiled, and some tests give a new interpreter little time to import them.
        pytest.env_remove("PYTHONDONTWRITEBYTECODE");
        pytest.env("PYTHONPATH", env::join_paths([&repository().join("tests/clients/plugins"), &run.sources])?);
        pytest.args(["-m", "pytest", "-p", "outcomes", "-p", "no:cacheprovider", "--quiet", "--tb=short"]);
        pytest.args(["-o", &format!("faulthandler_timeout={SECONDS_FOR_A_TEST}")]);
        pytest.args(["-o", "faulthandler_exit_on_timeout=true", "--max-worker-restart=100"]);
        pytest.arg(format!("--numprocesses={}", run.options.jobs)).arg(format!("--sample={percentage}"));
        if run.options.check {
            // Each finding is then shown under the test that raised it.
            pytest.arg("-rP");
        }
        for (option, path) in [("rootdir", root), ("outcomes", run.outcomes()), ("settled", run.settled())] {
            pytest.arg(format!("--{option}={}", path.display()));
        }
        let status = pytest.envs(self.variables.iter().copied()).args(self.options).args(paths).status()?;
        // All passed, some failed, or none was left to run.
        ensure!(matches!(status.code(), Some(0 | 1 | 5)), "pytest ended with {status}: see {}", run.log().display());
        Ok(())
    }

    /// Adds what does not come as a wheel: a package that must be built, and the tests.
    fn finish_install(&self, environment: &Environment, run: &ClientRun) -> Result<()> {
        if let Toolkit::BuiltAgainst(release) = self.toolkit {
            let libraries = environment.toolkit()?.join("lib");
            symlink("libcurand.so.10", libraries.join("libcurand.so"))?;
            let mut pip = environment.pip()?;
            use_toolkit(&mut pip, &environment.toolkit()?)?.env("LIBRARY_PATH", run.options.library.with_file_name(""));
            // The bindings do next to nothing, and optimising them takes minutes.
            pip.envs(["CFLAGS", "CXXFLAGS"].map(|flags| (flags, "-O0 -g0 -w")));
            shell::run(pip.args(["--no-build-isolation", "--no-deps", release]))?;
        }
        self.fetch_tests(environment)
    }

    fn fetch_tests(&self, environment: &Environment) -> Result<()> {
        if let TestSource::Archived { release, parts } = self.tests {
            // pip cannot fetch an archive without running the build script in it.
            let source = environment.0.join("source");
            let mut fetch = Command::new(tools()?.python());
            fetch.args(["-m", "unearth", "--no-binary", release, "--download"]).arg(&source);
            if let Some(index) = install::pip_index() {
                fetch.args(["--index-url", &index]);
            }
            shell::output(&mut fetch).with_context(|| format!("{fetch:?} failed"))?;
            let name = release.replace("==", "-");
            let mut tar = Command::new("tar");
            tar.current_dir(source).args(["--strip-components=1", "-xf", &format!("{name}.tar.gz")]);
            shell::run(tar.args(parts.iter().map(|part| format!("{name}/{part}"))))?;
        }
        Ok(())
    }
}

/// Installs the clients that need no build, on which the suite tries our Python package.
pub fn install_wheels() -> Result<()> {
    for suite in [NUMBA_CUDA, CUPY, TRITON] {
        Environment::ensure(suite.environment, |environment| suite.fetch_tests(environment))?;
    }
    Ok(())
}

/// Checks the formatting and lints of every Python file, and the types of those that are not tests.
pub fn lint() -> Result<()> {
    let python = tools()?.python();
    for check in ["ruff format --check", "ruff check", "mypy"] {
        eprintln!("Running {check}");
        shell::run(Command::new(&python).current_dir(repository()).arg("-m").args(check.split(' ')))?;
    }
    Ok(())
}

fn tools() -> Result<Environment> {
    Environment::ensure("tools", |_| Ok(()))
}

/// A virtual environment's folder.
struct Environment(PathBuf);

impl Environment {
    /// Made again whenever its pins change. `finish_install` runs after the wheels are installed.
    fn ensure(name: &str, finish_install: impl FnOnce(&Self) -> Result<()>) -> Result<Self> {
        let requirements = repository().join("tests/clients").join(name).join("requirements.txt");
        let environment = Self(client_environment(name));
        let fill = |dir: &Path| {
            install::python_for_clients()?;
            shell::run(Command::new(install::python()?).args(["-m", "venv", "--without-pip"]).arg(dir))?;
            shell::run(environment.pip()?.args(["--only-binary=:all:", "--requirement"]).arg(&requirements))?;
            finish_install(&environment)
        };
        let what = format!("the Python packages for {name}");
        install::once_in(&environment.0, &fs::read_to_string(&requirements)?, &what, fill)?;
        Ok(environment)
    }

    fn python(&self) -> PathBuf {
        self.0.join("bin/python")
    }

    fn pip(&self) -> Result<Command> {
        let mut pip = Command::new(install::python()?);
        pip.args(["-m", "pip", "--python"]).arg(self.python());
        pip.args(["install", "--quiet", "--disable-pip-version-check", "--no-compile"]);
        Ok(pip)
    }

    fn packages(&self) -> Result<PathBuf> {
        let ask = "import sysconfig; print(sysconfig.get_path('platlib'))";
        shell::output(Command::new(self.python()).args(["-c", ask])).map(PathBuf::from).context("Python does not start")
    }

    fn toolkit(&self) -> Result<PathBuf> {
        Ok(self.packages()?.join("nvidia/cu13"))
    }
}

fn use_toolkit<'a>(command: &'a mut Command, toolkit: &Path) -> Result<&'a mut Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    command.env("PATH", env::join_paths([toolkit.join("bin")].into_iter().chain(env::split_paths(&path)))?);
    Ok(command.envs([("CUDA_PATH", toolkit), ("CUDA_HOME", toolkit), ("LD_LIBRARY_PATH", &toolkit.join("lib"))]))
}
