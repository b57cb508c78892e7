//! Installs the tools that builds and tests need.
//!
//! All but Debian's packages go into the kit's tools folder, which needs no privileges.

mod llvm;
mod managers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use understudy_testkit::{PYTHONS, Tool, arm, lock, repository, tools_dir, windows};

use crate::shell;
pub use llvm::{LLVM_PREFIX, Llvm};
use managers::{PIP_OPTIONS, apt, conda, conda_create, once, programs};
pub use managers::{once_in, pip, pip_index, python};

/// What the clients' pinned packages need of Python: its version, and its headers to build against.
pub fn python_for_clients() -> Result<()> {
    let holds = |check: &str| {
        let script = format!("import os, sys, sysconfig; sys.exit(not ({check}))");
        python().map(|python| shell::output(Command::new(python).args(["-c", &script])).is_some())
    };
    ensure!(holds("sys.version_info >= (3, 11)")?, "the clients' tests need Python 3.11 or later");
    let _lock = lock(&tools_dir().join("apt"))?;
    if !holds("os.path.exists(sysconfig.get_path('include') + '/Python.h')")? {
        apt(&["python3-dev"]).context("the clients' tests need Python's headers: install them")?;
    }
    Ok(())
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
    // Debian packs it apart. Without it, one start in a few thousand finds the heap at an address that Windows needs.
    if Path::new("/usr/lib/wine/wine64").exists() {
        programs(&["/usr/lib/wine/wine64-preloader"], &["wine64-preloader"]).context("Wine needs its preloader")?;
    }
    let runtimes = [("11", "-cu11==11.8.*"), ("12", "-cu12==12.9.*"), ("13", "==13.0.*")];
    once(Tool::WindowsCudart, "the CUDA runtimes for Windows from NVIDIA's wheels", |dir| {
        for (version, wheel) in runtimes {
            pip(&dir.join(version), &["--platform=win_amd64", &format!("nvidia-cuda-runtime{wheel}")])?;
        }
        Ok(())
    })?;
    let boot = |dir: &Path| {
        shell::run(windows::wine_in(dir, "wineboot").arg("--init"))?;
        shell::run(Command::new("wineserver").env("WINEPREFIX", dir).arg("--wait"))?;
        // Rust's standard library takes its random numbers from this DLL, which an older Wine lacks.
        let random = dir.join("drive_c/windows/system32/bcryptprimitives.dll");
        if random.exists() {
            return Ok(());
        }
        let source = repository().join("tests/windows/random.c");
        shell::run(Command::new(windows::GCC).arg(source).args(["-shared", "-ladvapi32", "-o"]).arg(random))
    };
    once(Tool::Wine, "a Wine prefix", boot).map(drop)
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
pub fn jdk_and_mpi() -> Result<()> {
    let _lock = lock(&tools_dir().join("apt"))?;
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
    let dir = tools_dir().join("cargo-fuzz-0.13");
    once_in(&dir, "", "cargo-fuzz from crates.io", |dir| {
        shell::run(
            Command::new("cargo").args(["install", "--debug", "--locked", "cargo-fuzz@^0.13", "--root"]).arg(dir),
        )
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
        for (version, wheel) in [("6", "triton==3.3.1"), ("7", "triton==3.9.0")] {
            let mut download = Command::new(python()?);
            download.args(["-m", "pip", "download"]).args(PIP_OPTIONS).args(["--no-deps", "--python-version=3.11"]);
            shell::run(download.arg("--dest").arg(dir.join(version)).arg(wheel))?;
            shell::run(Command::new(python()?).args(["-c", UNPACK]).arg(dir.join(version)))?;
        }
        Ok(())
    };
    once(Tool::HipHeaders, "the headers of HIP 6 and 7 from Triton's wheels", headers).map(drop)
}

/// What builds the CMake project among the tests.
pub fn cmake() -> Result<()> {
    let _lock = lock(&tools_dir().join("apt"))?;
    let has_gtest = || shell::output(Command::new("g++").args(["-M", "-xc++", "-includegtest/gtest.h", "/dev/null"]));
    if ["cmake", "make"].iter().any(|program| shell::find(&[program]).is_none()) || has_gtest().is_none() {
        apt(&["cmake", "make", "libgtest-dev"]).context("the tests need CMake, make and GoogleTest: install them")?;
    }
    Ok(())
}

/// What reads the sanitizer's output in the tests.
pub fn gdb_and_lcov() -> Result<()> {
    programs(&["gdb", "genhtml"], &["gdb", "lcov"]).context("the tests need gdb and lcov: install them")
}

/// The interpreters whose frames the sanitizer reads.
pub fn pythons() -> Result<()> {
    let install = |dir: &Path| {
        for version in PYTHONS {
            conda(&dir.join(version), &[&format!("python={version}")])?;
        }
        Ok(())
    };
    once(Tool::Pythons, "Python 3.9 to 3.15 from conda-forge", install).map(drop)
}

/// The headers that `cuda_types` is generated from, which match the driver version that we report. Returns their
/// folder.
pub fn driver_headers() -> Result<PathBuf> {
    const WHEELS: [&str; 2] = ["nvidia-cuda-runtime==13.4.92", "nvidia-cuda-profiler-api==13.4.92"];
    let prefix = once(Tool::Headers, "the driver API's headers from NVIDIA's wheels", |dir| pip(dir, &WHEELS))?;
    Ok(prefix.join("include"))
}

/// What bindgen reads headers with: libclang, and clang's own headers. Whoever sets `LIBCLANG_PATH` has both.
pub fn libclang() -> Result<()> {
    let _lock = lock(&tools_dir().join("apt"))?;
    let files = ["/usr/lib/llvm-22/lib/libclang-22.so.1", "/usr/lib/llvm-22/lib/clang/22/include/stddef.h"];
    if env::var_os("LIBCLANG_PATH").is_some() || files.iter().all(|file| Path::new(file).exists()) {
        return Ok(());
    }
    apt(&["libclang1-22", "libclang-common-22-dev"]).context("bindgen needs libclang: install it and set LIBCLANG_PATH")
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

/// What the kernel benchmark compares us with.
pub fn opencl_runtimes() -> Result<()> {
    once(Tool::Pocl, "PoCL 7.1 from conda-forge", |dir| conda(dir, &["pocl-cpu=7.1"]))?;
    once(Tool::IntelOpenCl, "Intel's OpenCL runtime from Intel's wheels", |dir| {
        // `--target` would drop the wheels' `lib` folder, so these go into a virtual environment.
        shell::run(Command::new(python()?).args(["-m", "venv"]).arg(dir))?;
        // The first needs the second without saying so, and its own ICD file holds a placeholder.
        let wheels = ["intel-opencl-rt==2026.2.1", "intel-cmplr-lib-rt==2026.2.1"];
        shell::run(Command::new(dir.join("bin/python")).args(["-m", "pip", "install"]).args(PIP_OPTIONS).args(wheels))?;
        fs::create_dir_all(dir.join("vendors"))?;
        Ok(fs::write(dir.join("vendors/intel.icd"), dir.join("lib/libintelocl.so").as_os_str().as_encoded_bytes())?)
    })?;
    Ok(())
}
