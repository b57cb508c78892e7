//! Installs the tools that builds and tests need.
//!
//! All but Debian's packages go into the kit's tools folder, which needs no privileges. Each installation holds a
//! lock and ends by writing a stamp, so tasks may run at once and an interrupted one leaves nothing half usable.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use understudy_testkit::{Tool, arm, lock, repository, tools_dir, windows};

use crate::shell;

/// Runs `fill` on the tool's empty folder, unless the tool is already there. Returns its prefix.
fn once(tool: Tool, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    once_in(&tool.dir(), "", what, fill)?;
    Ok(tool.prefix())
}

/// Runs `fill` on the emptied folder `dir`, unless it was filled for the same `pins`.
pub fn once_in(dir: &Path, pins: &str, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _alone = lock(dir).with_context(|| format!("cannot write to {}", tools_dir().display()))?;
    let stamp = dir.join(Tool::STAMP);
    if !fs::read_to_string(&stamp).is_ok_and(|present| present == pins) {
        eprintln!("Installing {what} into {}", dir.display());
        if dir.exists() {
            fs::remove_dir_all(dir)?;
        }
        fill(dir).with_context(|| format!("cannot install {what}"))?;
        fs::write(stamp, pins)?;
    }
    Ok(())
}

const PIP_INSTALL: [&str; 6] =
    ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"];

pub fn python() -> Result<PathBuf> {
    shell::find(&["python3", "python"]).context("Python 3 is not on the search path")
}

/// What the clients' pinned packages need of Python: its version, and its headers to build against.
pub fn python_for_clients() -> Result<()> {
    let holds = |check: &str| {
        let script = format!("import os, sys, sysconfig; sys.exit(not ({check}))");
        python().map(|python| shell::output(Command::new(python).args(["-c", &script])).is_some())
    };
    ensure!(holds("sys.version_info >= (3, 11)")?, "the clients' tests need Python 3.11 or later");
    let _alone = lock(&tools_dir().join("apt"))?;
    if !holds("os.path.exists(sysconfig.get_path('include') + '/Python.h')")? {
        apt(&["python3-dev"]).context("the clients' tests need Python's headers: install them")?;
    }
    Ok(())
}

/// The package index that pip has been told to use in place of its default.
pub fn pip_index() -> Option<String> {
    let configured =
        || shell::output(Command::new(python().ok()?).args(["-m", "pip", "config", "get", "global.index-url"]));
    env::var("PIP_INDEX_URL").ok().or_else(configured)
}

pub fn pip(dir: &Path, requirements: &[&str]) -> Result<()> {
    let python = python()?;
    let has_pip = shell::output(Command::new(&python).args(["-m", "pip", "--version"])).is_some();
    ensure!(has_pip, "Python has no pip: install it (`python3-pip` on Debian and Ubuntu)");
    let mut pip = Command::new(python);
    pip.args(PIP_INSTALL).arg("--target");
    shell::run(pip.arg(dir).args(requirements).env("PIP_ROOT_USER_ACTION", "ignore"))
}

fn conda(dir: &Path, packages: &[&str]) -> Result<()> {
    shell::run(conda_create(dir)?.args(packages))
}

fn conda_create(dir: &Path) -> Result<Command> {
    let conda = shell::find(&["micromamba", "mamba", "conda"]).context("it needs micromamba, mamba or conda")?;
    let options = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    let mut create = Command::new(conda);
    create.args(options).arg(dir);
    Ok(create)
}

/// Installs Debian packages, as root or through a sudo that asks for no password.
fn apt(packages: &[&str]) -> Result<()> {
    let apt_get = shell::find(&["apt-get"]).context("there is no apt-get")?;
    let is_root = shell::output(Command::new("id").arg("-u")).is_some_and(|id| id == "0");
    let can_install = is_root || shell::output(Command::new("sudo").args(["-n", "true"])).is_some();
    ensure!(can_install, "apt-get needs root");
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.arg("DEBIAN_FRONTEND=noninteractive").arg(&apt_get).args(["-qq", "-o", "DPkg::Lock::Timeout=600"]);
        shell::run(command.args(arguments))
    };
    eprintln!("Installing {} with apt-get", packages.join(", "));
    // One broken source fails the update while the others are refreshed, so let the installation decide.
    if let Err(error) = apt(&["update"]) {
        eprintln!("{error:#}");
    }
    apt(&[&["install", "--yes", "--no-install-recommends"], packages].concat())
}

/// nvcc 13.0 from NVIDIA's wheels, and the C++ compiler that it drives. Returns the toolkit's prefix.
pub fn nvcc() -> Result<PathBuf> {
    once(Tool::Cuda13, "nvcc 13.0 from NVIDIA's wheels", |dir| {
        shell::run(Command::new("bash").arg(repository().join("action/toolkit.sh")).arg("13.0").arg(dir))
    })?;
    programs(&["g++"], &["g++"]).context("nvcc needs g++: install it and try again")?;
    Ok(Tool::Cuda13.prefix())
}

/// The shared runtimes of earlier toolkits.
pub fn older_runtimes() -> Result<()> {
    once(Tool::Cudart12, "the CUDA runtime 12.9 from NVIDIA's wheels", |dir| {
        pip(dir, &["nvidia-cuda-runtime-cu12==12.9.*"])
    })?;
    once(Tool::Cudart11, "the CUDA runtime 11.8 from NVIDIA's wheels", |dir| {
        pip(dir, &["nvidia-cuda-runtime-cu11==11.8.*"])
    })?;
    Ok(())
}

/// What builds for Arm and runs the result.
pub fn arm() -> Result<()> {
    once(Tool::ArmCudart, "the CUDA runtime for Arm from NVIDIA's wheels", |dir| {
        pip(dir, &["--platform=manylinux2014_aarch64", "nvidia-cuda-runtime==13.0.*"])
    })?;
    rust_source()?;
    programs(&[arm::GXX, arm::QEMU], &["g++-aarch64-linux-gnu", "qemu-user"])
        .context("the tests need qemu-user and a GCC for aarch64")
}

/// What builds for Windows.
pub fn mingw() -> Result<()> {
    rust_source()?;
    let packages = ["g++-mingw-w64-x86-64-win32", "g++-mingw-w64-x86-64-posix"];
    programs(&[windows::GCC, windows::TESTS_GXX], &packages).context("building for Windows needs MinGW")
}

/// What builds for Windows and runs the result.
pub fn windows() -> Result<()> {
    mingw()?;
    let packages = ["wine", "wine64", "wine64-tools", "libwine-dev"];
    programs(&["wine", windows::WINEGCC], &packages).context("the tests need Wine and its compiler")?;
    once(Tool::WindowsCudart, "the CUDA runtime for Windows from NVIDIA's wheels", |dir| {
        pip(dir, &["--platform=win_amd64", "nvidia-cuda-runtime-cu12==12.9.*"])
    })?;
    let boot = |dir: &Path| {
        shell::run(windows::wine_in(dir, "wineboot").arg("--init"))?;
        shell::run(Command::new("wineserver").env("WINEPREFIX", dir).arg("--wait"))?;
        let random = dir.join("drive_c/windows/system32/bcryptprimitives.dll");
        if random.exists() {
            return Ok(());
        }
        let source = repository().join("tests/windows/random.c");
        shell::run(Command::new(windows::GCC).arg(source).args(["-shared", "-ladvapi32", "-o"]).arg(random))
    };
    once(Tool::Wine, "Wine's Windows", boot).map(drop)
}

/// Installs Debian's `packages` unless all of `names` are on the search path.
fn programs(names: &[&str], packages: &[&str]) -> Result<()> {
    let _alone = lock(&tools_dir().join("apt"))?;
    if names.iter().all(|name| shell::find(&[name]).is_some()) { Ok(()) } else { apt(packages) }
}

/// The sources of this Rust's standard library. Returns their prefix.
pub fn rust_source() -> Result<PathBuf> {
    let rustc = shell::output(Command::new("rustc").arg("--version")).context("rustc does not run")?;
    let source = format!("rust-src={}", rustc.split(' ').nth(1).context("rustc gives no version")?);
    let dir = Tool::RustSource.dir();
    once_in(&dir, &source, "Rust's sources from conda-forge", |dir| conda(dir, &["--no-deps", &source]))?;
    Ok(dir)
}

/// The programs that the tests run the driver inside.
pub fn hosts() -> Result<()> {
    let _alone = lock(&tools_dir().join("apt"))?;
    let has_mpi = || shell::output(Command::new("mpicxx").args(["-M", "-xc++", "-includempi.h", "/dev/null"]));
    if ["javac", "mpirun"].iter().any(|program| shell::find(&[program]).is_none()) || has_mpi().is_none() {
        apt(&["default-jdk-headless", "libopenmpi-dev", "openmpi-bin"])
            .context("the tests need a JDK and Open MPI: install them")?;
    }
    Ok(())
}

/// Returns the program.
pub fn cargo_deny() -> Result<PathBuf> {
    let dir = tools_dir().join("cargo-deny-0.19");
    once_in(&dir, "", "cargo-deny from conda-forge", |dir| conda(dir, &["cargo-deny=0.19"]))?;
    Ok(dir.join("bin/cargo-deny"))
}

/// Returns the program.
pub fn cargo_fuzz() -> Result<PathBuf> {
    let (dir, install) = (tools_dir().join("cargo-fuzz-0.13"), "install --debug --locked cargo-fuzz@^0.13 --root");
    once_in(&dir, "", "cargo-fuzz from crates.io", |dir| {
        shell::run(Command::new("cargo").args(install.split(' ')).arg(dir))
    })?;
    Ok(dir.join("bin/cargo-fuzz"))
}

/// What the tests of NVML are written against.
pub fn nvml() -> Result<PathBuf> {
    once(Tool::Nvml, "NVML's header and binding from NVIDIA's wheels", |dir| {
        pip(dir, &["nvidia-nvml-dev==13.4.92", "nvidia-ml-py==13.615.71"])
    })
}

/// AMD's runtime, and the headers that the bindings are held to. conda-forge has none, and Triton's wheels carry them.
pub fn hip() -> Result<()> {
    const UNPACK: &str = "import glob, os, sys, zipfile
[wheel] = glob.glob(glob.escape(sys.argv[1]) + '/*.whl')
with zipfile.ZipFile(wheel) as files:
    files.extractall(sys.argv[1], [name for name in files.namelist() if '/amd/include/hip/' in name])
os.remove(wheel)
os.rename(sys.argv[1] + '/triton/backends/amd/include', sys.argv[1] + '/include')";
    once(Tool::Hip, "AMD's HIP runtime 6.3 from conda-forge", |dir| conda(dir, &["hip-runtime-amd=6.3.3"]))?;
    let headers = |dir: &Path| {
        [("6", "triton==3.3.1"), ("7", "triton==3.9.0")].into_iter().try_for_each(|(version, wheel)| {
            let mut pip = Command::new(python()?);
            pip.args(["-m", "pip", "download"]).args(&PIP_INSTALL[3..]).args(["--no-deps", "--python-version=3.11"]);
            shell::run(pip.arg("--dest").arg(dir.join(version)).arg(wheel))?;
            shell::run(Command::new(python()?).args(["-c", UNPACK]).arg(dir.join(version)))
        })
    };
    once(Tool::HipHeaders, "the headers of HIP 6 and 7 from Triton's wheels", headers).map(drop)
}

/// What builds the CMake project among the tests.
pub fn cmake() -> Result<()> {
    let _alone = lock(&tools_dir().join("apt"))?;
    let has_gtest = || shell::output(Command::new("g++").args(["-M", "-xc++", "-includegtest/gtest.h", "/dev/null"]));
    if ["cmake", "make"].iter().any(|program| shell::find(&[program]).is_none()) || has_gtest().is_none() {
        apt(&["cmake", "make", "libgtest-dev"]).context("the tests need CMake, make and GoogleTest: install them")?;
    }
    Ok(())
}

/// What reads the checker's output in the tests.
pub fn gdb_and_lcov() -> Result<()> {
    programs(&["gdb", "genhtml"], &["gdb", "lcov"]).context("the tests need gdb and lcov: install them")
}

/// The headers that `cuda_types` is generated from. Returns their folder.
pub fn headers(wheels: &[&str]) -> Result<PathBuf> {
    Ok(once(Tool::Headers, "the driver API's headers from NVIDIA's wheels", |dir| pip(dir, wheels))?.join("include"))
}

/// What releases are built with. Returns its prefix.
pub fn portable_toolchain() -> Result<PathBuf> {
    once(Tool::Portable, "LLVM 22 and a GCC for glibc 2.17 from conda-forge", |dir| {
        let packages = ["llvmdev=22", "gxx_linux-64=14", "sysroot_linux-64=2.17", "zlib", "zstd-static"];
        // The licences are only in the unpacked packages, so those stay where no cleaning of conda's cache reaches.
        let mut create = conda_create(&Tool::Portable.expected_prefix())?;
        shell::run(create.env("CONDA_PKGS_DIRS", dir.join("packages")).args(packages))
    })
}

/// Returns the folder for `PYTHONPATH`.
pub fn auditwheel() -> Result<PathBuf> {
    once(Tool::Auditwheel, "auditwheel from PyPI", |dir| pip(dir, &["auditwheel==6.*"]))
}

/// Returns `actionlint` and `shellcheck`: the system's, or else conda-forge's.
pub fn workflow_linters() -> Result<[PathBuf; 2]> {
    const NAMES: [&str; 2] = ["actionlint", "shellcheck"];
    if let [Some(actionlint), Some(shellcheck)] = NAMES.map(|name| shell::find(&[name])) {
        return Ok([actionlint, shellcheck]);
    }
    let what = "actionlint and shellcheck from conda-forge";
    let prefix = once(Tool::Actionlint, what, |dir| conda(dir, &["actionlint=1", "shellcheck"]))?;
    Ok(NAMES.map(|name| prefix.join("bin").join(name)))
}

/// The peers in the kernel benchmark.
pub fn peers() -> Result<()> {
    once(Tool::Pocl, "PoCL 7.1 from conda-forge", |dir| conda(dir, &["pocl-cpu=7.1"]))?;
    once(Tool::IntelOpenCl, "Intel's OpenCL runtime from Intel's wheels", |dir| {
        // `--target` would drop the wheels' `lib` folder, so these go into a virtual environment.
        shell::run(Command::new(python()?).args(["-m", "venv"]).arg(dir))?;
        // The first needs the second without saying so, and its own ICD file holds a placeholder.
        let wheels = ["intel-opencl-rt==2026.2.1", "intel-cmplr-lib-rt==2026.2.1"];
        shell::run(Command::new(dir.join("bin/python")).args(PIP_INSTALL).args(wheels))?;
        fs::create_dir_all(dir.join("vendors"))?;
        Ok(fs::write(dir.join("vendors/intel.icd"), dir.join("lib/libintelocl.so").as_os_str().as_encoded_bytes())?)
    })?;
    Ok(())
}

/// Where a build finds LLVM 22.
pub enum Llvm {
    /// Where llvm-sys looks by itself.
    System,
    /// conda-forge's, under this prefix.
    Private(PathBuf),
}

pub const LLVM_PREFIX: &str = "LLVM_SYS_221_PREFIX";

impl Llvm {
    /// Finds LLVM 22, or installs Debian's, or else conda-forge's.
    pub fn ensure() -> Result<Self> {
        let _alone = lock(&tools_dir().join("apt"))?;
        if env::var_os(LLVM_PREFIX).is_some() || system_has_llvm() {
            return Ok(Self::System);
        }
        if !Tool::Llvm.stamp().exists() {
            match apt(&["llvm-22-dev", "libpolly-22-dev", "libzstd-dev", "zlib1g-dev", "libffi-dev", "libxml2-dev"]) {
                Ok(()) => return Ok(Self::System),
                Err(error) => eprintln!("The system's packages do not give LLVM 22: {error:#}"),
            }
        }
        let packages = ["llvmdev=22", "zlib", "zstd", "libffi", "libxml2-devel"];
        once(Tool::Llvm, "LLVM 22 from conda-forge", |dir| conda(dir, &packages)).map(Self::Private).context(
            "LLVM 22 is missing. Install `llvm-22-dev` and `libpolly-22-dev` (https://apt.llvm.org has them for \
             Debian and Ubuntu), or put micromamba on the search path, or set LLVM_SYS_221_PREFIX to an installation",
        )
    }

    /// A cargo command, in the repository, that builds against this LLVM.
    pub fn cargo(&self) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(repository());
        if let Self::Private(prefix) = self {
            let flags = env::var("RUSTFLAGS").unwrap_or_default();
            let run_path = format!("-Clink-arg=-Wl,-rpath,{}", prefix.join("lib").display());
            let flags: Vec<_> = flags.split_whitespace().chain([&*run_path]).collect();
            cargo.env(LLVM_PREFIX, prefix).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        }
        cargo
    }
}

/// Debian's `llvm-22` brings `llvm-config-22` without the headers or Polly's archive, so look for those too.
fn system_has_llvm() -> bool {
    ["llvm-config-22", "llvm-config"].into_iter().any(|config| {
        let ask = |question| shell::output(Command::new(config).arg(question)).unwrap_or_default();
        ask("--version").starts_with("22.")
            && Path::new(&ask("--includedir")).join("llvm-c/Core.h").exists()
            && static_libraries_exist(config)
    })
}

fn static_libraries_exist(config: &str) -> bool {
    let files = shell::output(Command::new(config).args(["--link-static", "--libfiles"]));
    files.is_some_and(|files| files.split_whitespace().all(|file| Path::new(file).exists()))
}
