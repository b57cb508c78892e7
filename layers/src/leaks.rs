//! Tells `--check` what the program makes and gives back, where the driver below is not ours and so does not.
//!
//! A thing is struck off before the call that ends it, since another thread may be given its handle at once.

use std::sync::Mutex;

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_sanitizer::Sanitizer;

use crate::api::{Api, Below, call, replace};
use crate::contexts;
use crate::memory::{Word, written};
use crate::per_process::{PerProcess, lock};

static BELOW: Below = Below::new();

/// The context that each thing dies with.
static OWNERS: PerProcess<Mutex<FxHashMap<u64, CUcontext>>> = PerProcess::new(Mutex::default);

pub fn sanitizer() -> Option<&'static Sanitizer> {
    crate::wanted().sanitizer
}

/// `noun` has its article.
pub fn made(value: u64, noun: &str, context: Option<CUcontext>) {
    if let Some(sanitizer) = sanitizer() {
        sanitizer.created(value as usize, value, noun);
        lock(&OWNERS).extend(context.map(|context| (value, context)));
    }
}

pub fn given_back(value: u64) {
    if let Some(sanitizer) = sanitizer() {
        sanitizer.destroyed(value as usize);
        lock(&OWNERS).remove(&value);
    }
}

pub fn forget_context(context: CUcontext) {
    if let Some(sanitizer) = sanitizer() {
        let dead: Vec<_> = lock(&OWNERS).extract_if(|_, owner| *owner == context).collect();
        dead.into_iter().for_each(|(value, _)| sanitizer.abandoned_handle(value as usize));
    }
}

macro_rules! handles {
    ($($handle:ty, $noun:literal, $($create:ident($($parameter:ident: $ty:ty),*))+, $($destroy:ident)+;)*) => {
        pub fn install(api: &mut Api) {
            BELOW.set(api);
            replace!(api: $($($create)+ $($destroy)+)*);
        }

        $($(unsafe extern "system" fn $create(out: *mut $handle, $($parameter: $ty),*) -> CUresult {
            let result = call!(BELOW.$create(out, $($parameter),*));
            if result == CUDA_SUCCESS {
                made(written(out), $noun, contexts::current().map(contexts::owner));
            }
            result
        })+

        $(unsafe extern "system" fn $destroy(handle: $handle) -> CUresult {
            given_back(handle.widen());
            call!(BELOW.$destroy(handle))
        })+)*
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
