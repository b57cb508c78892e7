//! Interposes on NVRTC and nvJitLink, so that the cubins that they make carry their PTX.
//!
//! NVIDIA's assembler copies the PTX into the cubin when it is asked for line information, so that is what we ask for.
//! The compiler still does all of its work: its errors and logs are the ones that a machine with a GPU would give, and
//! the cubin is genuine, so it can be linked again, cached, and loaded by NVIDIA's driver.
//!
//! The library is preloaded into every process, so it does nothing until one of the few calls in `intercepted` arrives.
//! `sys::exports` catches those however the program finds them, and `interposers` leads each to the compiler that the
//! program meant, since a process may hold several releases.

mod intercepted;
mod interposers;
mod linker;
mod nvrtc;
mod option_list;
mod originals;
mod sys;

// Its constructor does the same job for nvcc.
use understudy_nvcc as _;
