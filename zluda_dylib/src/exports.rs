//! Every exported symbol, and our own driver's function for each, made from the table of entry points.

use cuda_types::*;
use understudy_layers::Api;
use zluda_api::{Error, Result};

use crate::call::guard;
use crate::{ApiCall, FromCuda, route};

/// What an entry point's fallback returns.
pub struct Missing;

/// What the method behind an entry point returns.
pub trait MethodResult {
    fn into_result(self, base: &'static str) -> Result;
}

impl MethodResult for Result {
    #[inline]
    fn into_result(self, _: &'static str) -> Result {
        self
    }
}

impl MethodResult for Missing {
    fn into_result(self, base: &'static str) -> Result {
        Err(Error::unsupported(base))
    }
}

/// The few entry points that work before `cuInit`, after `fork` and during exit.
#[rustfmt::skip]
macro_rules! needs_driver {
    (cuInit) => { false };
    (cuDriverGetVersion) => { false };
    (cuGetErrorName) => { false };
    (cuGetErrorString) => { false };
    (cuGetProcAddress) => { false };
    (cuGetExportTable) => { false };
    ($other:ident) => { true };
}

/// Whether a host function may never make this call. Other calls are refused only if they need a context or would wait.
const fn is_forbidden_in_host_functions(base: &str) -> bool {
    const FAMILIES: &[&str] = &[
        "cuCtx",
        "cuDevice",
        "cuFunc",
        "cuGraphCreate",
        "cuGraphDestroy",
        "cuGraphExecDestroy",
        "cuLaunchKernel",
        "cuMemFree",
        "cuModule",
        "cuOccupancy",
        "cuPointer",
    ];
    let mut index = 0;
    while index < FAMILIES.len() {
        let family = FAMILIES[index];
        if matches!(base.split_at_checked(family.len()), Some((start, _)) if start.eq_ignore_ascii_case(family)) {
            return true;
        }
        index += 1;
    }
    false
}

/// Calls the method behind a symbol. Those listed here mean the same as a sibling with the same signature.
#[rustfmt::skip]
macro_rules! dispatch {
    ($call:ident.cuCtxDestroy $arguments:tt) => { $call.cuCtxDestroy_v2 $arguments };
    ($call:ident.cuCtxPopCurrent $arguments:tt) => { $call.cuCtxPopCurrent_v2 $arguments };
    ($call:ident.cuCtxPushCurrent $arguments:tt) => { $call.cuCtxPushCurrent_v2 $arguments };
    ($call:ident.cuDeviceGetUuid $arguments:tt) => { $call.cuDeviceGetUuid_v2 $arguments };
    ($call:ident.cuEventDestroy $arguments:tt) => { $call.cuEventDestroy_v2 $arguments };
    ($call:ident.cuEventElapsedTime $arguments:tt) => { $call.cuEventElapsedTime_v2 $arguments };
    ($call:ident.cuLinkAddData $arguments:tt) => { $call.cuLinkAddData_v2 $arguments };
    ($call:ident.cuLinkAddFile $arguments:tt) => { $call.cuLinkAddFile_v2 $arguments };
    ($call:ident.cuLinkCreate $arguments:tt) => { $call.cuLinkCreate_v2 $arguments };
    ($call:ident.cuStreamDestroy $arguments:tt) => { $call.cuStreamDestroy_v2 $arguments };
    ($call:ident.cuGraphInstantiate $arguments:tt) => { $call.cuGraphInstantiate_v2 $arguments };
    ($call:ident.cuGraphNodeSetParams $arguments:tt) => { $call.cuGraphNodeSetParams_v2 $arguments };
    ($call:ident.cuStreamBatchMemOp $arguments:tt) => { $call.cuStreamBatchMemOp_v2 $arguments };
    ($call:ident.cuStreamWaitValue32 $arguments:tt) => { $call.cuStreamWaitValue32_v2 $arguments };
    ($call:ident.cuStreamWaitValue64 $arguments:tt) => { $call.cuStreamWaitValue64_v2 $arguments };
    ($call:ident.cuStreamWriteValue32 $arguments:tt) => { $call.cuStreamWriteValue32_v2 $arguments };
    ($call:ident.cuStreamWriteValue64 $arguments:tt) => { $call.cuStreamWriteValue64_v2 $arguments };
    ($call:ident.cuGraphAddNode_v2 $arguments:tt) => { $call.cuGraphAddNode_v3 $arguments };
    ($call:ident.cuTexRefSetAddress2D_v2 $arguments:tt) => { $call.cuTexRefSetAddress2D_v3 $arguments };
    ($call:ident.$method:ident $arguments:tt) => { $call.$method $arguments };
}

macro_rules! exports {
    ($($symbol:ident [$base:ident, $since:literal, $stream:ident, $plain:ident, $area:ident]
       ($($parameter:ident: $ty:ty),*);)*) => {
        /// Rust prefers a type's own method to a trait's, so these are reached only where `ApiCall` has none.
        #[allow(dead_code, reason = "a fallback is unused once its entry point is implemented")]
        pub trait Fallback: Sized {
            $(fn $symbol(self, $(_: $ty),*) -> Missing {
                Missing
            })*
        }

        mod exported {
            use super::*;

            $(#[unsafe(no_mangle)]
            pub unsafe extern "system" fn $symbol($($parameter: $ty),*) -> CUresult {
                // SAFETY: the route leads to a function with this signature and contract, given the same arguments.
                unsafe { (route::api().$symbol)($($parameter),*) }
            })*
        }

        /// What the program sees.
        pub static EXPORTED: Api = Api { $($symbol: exported::$symbol),* };

        /// Our own driver.
        pub static OWN: Api = Api { $($symbol),* };

        $(#[allow(unused_unsafe, reason = "a safe method without parameters needs none")]
        unsafe extern "system" fn $symbol($($parameter: $ty),*) -> CUresult {
            guard(stringify!($base), || {
                let call = ApiCall::new(DefaultStream::$stream);
                if needs_driver!($base) {
                    call.driver()?;
                }
                if const { is_forbidden_in_host_functions(stringify!($base)) } {
                    call.driver()?.check_caller()?;
                }
                // SAFETY: this function's contract is the CUDA API's, which is that of the conversions and the method.
                unsafe { dispatch!(call.$plain($(FromCuda::<$ty>::from_cuda($parameter, call)?),*)) }
                    .into_result(stringify!($base))
            })
        })*

        /// For each row of [`ENTRY_POINTS`], whether its fallback is what a call reaches.
        #[cfg(test)]
        #[allow(unused_unsafe, reason = "a safe method without parameters needs none")]
        pub fn missing() -> Vec<bool> {
            fn gives_missing<Arguments, R: 'static>(_: fn(ApiCall, Arguments) -> Result<R>) -> bool {
                std::any::TypeId::of::<R>() == std::any::TypeId::of::<Missing>()
            }
            // SAFETY: these are never called.
            vec![$(gives_missing(|call, ($($parameter,)*): ($($ty,)*)| unsafe {
                Ok(dispatch!(call.$plain($(FromCuda::<$ty>::from_cuda($parameter, call)?),*)))
            })),*]
        }
    };
}

entry_points!(exports);

impl Fallback for ApiCall {}
