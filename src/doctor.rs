//! `doctor`: says what works here, by running a kernel through the real library under each engine.
//!
//! Each trial is a child process, because the library reads its settings once and a broken one may crash.

use std::env;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;

use anyhow::{Context, Result, bail, ensure};
use cuda_types::*;
use libloading::Library;
use understudy_ir::Target;
use understudy_options::Engine;

use crate::settings::Settings;
use crate::{cache, library};

/// The hidden subcommand that calls [`self_test`].
pub const SELF_TEST: &str = "self-test";

const SQUARES: &std::ffi::CStr = c"
.version 7.0
.target sm_60
.address_size 64
.visible .entry squares(.param .u64 results) {
    .reg .b32 %thread, %square;
    .reg .b64 %address;
    mov.u32 %thread, %tid.x;
    mul.lo.u32 %square, %thread, %thread;
    ld.param.u64 %address, [results];
    mad.wide.u32 %address, %thread, 4, %address;
    st.global.u32 [%address], %square;
    ret;
}";

pub fn run(settings: &Settings, out: &mut impl Write) -> Result<()> {
    let library = library::folder(&settings.options)?.join(library::DRIVER.name);
    let vectors = match Target::host() {
        Some(Target::Avx512) => "AVX-512",
        Some(Target::Avx2) => "AVX2",
        None => "no AVX2, which the JIT needs",
    };
    writeln!(out, "version          {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "library          {}", library.display())?;
    writeln!(out, "processor        {}, {vectors}", env::consts::ARCH)?;
    writeln!(
        out,
        "cache            {}",
        cache::summary(&settings.options).unwrap_or_else(|error| format!("{error:#}"))
    )?;

    let mut all_work = true;
    for engine in [Engine::Interpreter, Engine::Jit] {
        let mut trial = Command::new(env::current_exe()?);
        trial.arg(SELF_TEST).arg(&library).envs(settings.variables.iter().cloned());
        let trial = trial.env("UNDERSTUDY_ENGINE", engine.to_string()).output()?;
        let verdict = if trial.status.success() { "works".to_owned() } else { format!("fails ({})", trial.status) };
        writeln!(out, "cpu {engine:12} {verdict}")?;
        for line in String::from_utf8_lossy(&trial.stderr).lines() {
            writeln!(out, "                 {}", line.trim_start_matches("understudy: "))?;
        }
        all_work &= trial.status.success();
    }
    ensure!(all_work, "not every engine works on this machine");
    Ok(())
}

/// Runs one small kernel on `library` and checks its results.
pub fn self_test(library: &Path) -> Result<()> {
    // SAFETY: our library does nothing when it is loaded or unloaded.
    let library = unsafe { Library::new(library) }.context("the library does not load")?;
    macro_rules! call {
        ($symbol:ident($($argument:expr => $ty:ty),*)) => {
            let function = library.get::<unsafe extern "system" fn($($ty),*) -> CUresult>(stringify!($symbol).as_bytes())?;
            match function($($argument),*) {
                CUDA_SUCCESS => {}
                error => bail!("{} gave {error:?}", stringify!($symbol)),
            }
        };
    }
    let (mut context, mut module, mut kernel, mut results) = Default::default();
    let mut squares = [0u32; 100];
    let (threads, bytes) = (squares.len() as u32, size_of_val(&squares));
    // SAFETY: the signatures are the API's, and every pointer is to a live local of the size that is passed.
    unsafe {
        call!(cuInit(0 => u32));
        call!(cuCtxCreate_v2(&mut context => *mut CUcontext, 0 => u32, 0 => CUdevice));
        call!(cuModuleLoadData(&mut module => *mut CUmodule, SQUARES.as_ptr() => *const c_char));
        call!(cuModuleGetFunction(&mut kernel => *mut CUfunction, module => CUmodule, c"squares".as_ptr() => *const c_char));
        call!(cuMemAlloc_v2(&mut results => *mut CUdeviceptr, bytes => usize));
        call!(cuLaunchKernel(
            kernel => CUfunction, 1 => u32, 1 => u32, 1 => u32, threads => u32, 1 => u32, 1 => u32, 0 => u32,
            CUstream::NULL => CUstream, &mut &raw mut results => *mut *mut CUdeviceptr, null_mut() => *mut *mut c_void
        ));
        call!(cuMemcpyDtoH_v2(squares.as_mut_ptr() => *mut u32, results => CUdeviceptr, bytes => usize));
    }
    ensure!((0..threads).map(|thread| thread * thread).eq(squares), "the kernel's results are wrong");
    Ok(())
}
