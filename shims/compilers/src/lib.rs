//! Stands between a program and NVRTC and nvJitLink, so that the cubins that they make carry their PTX.
//!
//! NVIDIA's assembler copies the PTX into the cubin when it is asked for line information, so that is what we ask for.
//! The compiler still does all of its work: its errors and logs are the ones that a machine with a GPU would give, and
//! the cubin is genuine, so it can be linked again, cached, and loaded by NVIDIA's driver.
//!
//! The library is preloaded into every process, so it does nothing until one of the few calls in [`Intercepted`]
//! arrives. `sys` catches those however the program finds them, and `route` leads each to the compiler that the program
//! meant, since a process may hold several releases.

mod linker;
mod nvrtc;
mod option_list;
mod route;
mod sys;

// Its constructor does the same job for nvcc.
use understudy_nvcc as _;

/// A function of NVIDIA's that we stand in front of.
#[derive(Clone, Copy)]
enum Intercepted {
    CompileProgram,
    CreateLink,
    AddData,
    AddFile,
}

impl Intercepted {
    /// This sees every `dlsym` of the process, those of an allocator that is starting up too. It must not allocate.
    fn named(symbol: &[u8]) -> Option<Self> {
        // nvJitLink's header turns `nvJitLinkCreate` into `__nvJitLinkCreate_13_0`.
        let plain = match symbol.strip_prefix(b"__") {
            Some(versioned) => versioned.split(|&byte| byte == b'_').next()?,
            None => symbol,
        };
        match plain {
            b"nvrtcCompileProgram" => Some(Self::CompileProgram),
            b"nvJitLinkCreate" => Some(Self::CreateLink),
            b"nvJitLinkAddData" => Some(Self::AddData),
            b"nvJitLinkAddFile" => Some(Self::AddFile),
            _ => None,
        }
    }
}
