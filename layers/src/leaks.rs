//! Tells the sanitizer what the program creates and destroys, where the driver below is not ours and so does not.
//!
//! An object is reported as destroyed before the call that destroys it, since another thread may be given its handle at
//! once.

use std::sync::Mutex;

use cuda_types::*;
use rustc_hash::FxHashMap;

use crate::api::{Api, Below, interceptors, replace};
use crate::config::config;
use crate::contexts::registry;
use crate::per_process::{PerProcess, lock};
use crate::pointers::{ToU64, read_output};

static BELOW: Below = Below::new();

/// For each handle or address, the context whose destruction frees it.
static OWNERS: PerProcess<Mutex<FxHashMap<u64, CUcontext>>> = PerProcess::new(Mutex::default);

/// `description` starts with its article, as in "a stream".
pub fn created(handle: u64, description: &str, owner: Option<CUcontext>) {
    let Some(sanitizer) = config().sanitizer else { return };
    sanitizer.created_handle(handle as usize, handle, description);
    if let Some(owner) = owner {
        lock(&OWNERS).insert(handle, owner);
    }
}

pub fn destroyed(handle: u64) {
    let Some(sanitizer) = config().sanitizer else { return };
    sanitizer.destroyed_handle(handle as usize);
    lock(&OWNERS).remove(&handle);
}

pub fn forget_context(context: CUcontext) {
    let Some(sanitizer) = config().sanitizer else { return };
    let abandoned: Vec<_> = lock(&OWNERS).extract_if(|_, owner| *owner == context).collect();
    for (handle, _) in abandoned {
        sanitizer.abandoned_handle(handle as usize);
    }
}

/// For each type of handle: its description, the entry points that create one, and those that destroy one. A creator's
/// first parameter, which receives the handle, is left out.
macro_rules! handles {
    ($($handle:ty, $description:literal, $($create:ident($($parameter:ident: $ty:ty),*))+, $($destroy:ident)+;)*) => {
        pub fn install(api: &mut Api) {
            BELOW.set(api);
            replace!(api: $($($create)+ $($destroy)+)*);
        }

        $(interceptors! { BELOW;
            $(fn $create(out: *mut $handle, $($parameter: $ty),*) |forward| {
                let result = forward();
                if result == CUDA_SUCCESS {
                    // SAFETY: the call has succeeded, and `out` is its output parameter.
                    created(unsafe { read_output(out) }, $description, registry::current_owner());
                }
                result
            })+

            $(fn $destroy(handle: $handle) |forward| {
                destroyed(handle.to_u64());
                forward()
            })+
        })*
    };
}

handles! {
    CUstream, "a stream", cuStreamCreate(flags: u32) cuStreamCreateWithPriority(flags: u32, priority: i32),
        cuStreamDestroy cuStreamDestroy_v2;
    CUevent, "an event", cuEventCreate(flags: u32), cuEventDestroy cuEventDestroy_v2;
    CUgraphExec, "an executable graph",
        cuGraphInstantiateWithFlags(graph: CUgraph, flags: u64)
        cuGraphInstantiateWithParams(graph: CUgraph, parameters: *mut CUDA_GRAPH_INSTANTIATE_PARAMS)
        cuGraphInstantiateWithParams_ptsz(graph: CUgraph, parameters: *mut CUDA_GRAPH_INSTANTIATE_PARAMS),
        cuGraphExecDestroy;
}
