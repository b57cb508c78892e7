//! Copies of consecutive bytes, between host, device and arrays.

use cuda_types::*;
use understudy_backend::Extent;
use zluda_api::context::Api::{V3010, V3020};

use zluda_api::memory::copy::{Claim, End, Place, Plan};
use zluda_api::{Context, Result, StreamRef};

use super::Order;
use crate::Call;

impl Order {
    /// # Safety
    /// Whatever pageable memory the copy names is valid for it.
    #[inline]
    pub(super) unsafe fn submit(&self, plan: Option<Plan>) -> Result {
        // SAFETY: the caller's promise is the same.
        plan.map_or(Ok(()), |plan| unsafe { plan.submit(&self.stream, self.completion) })
    }

    /// # Safety
    /// As for [`Order::submit`].
    #[inline]
    unsafe fn linear(&self, to: (u64, Claim), from: (u64, Claim), bytes: u64) -> Result {
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(self.memory().plan_linear(to, from, bytes)?) }
    }

    /// A copy that has an array at one end or both, and reaches only its first row.
    ///
    /// # Safety
    /// As for [`Order::submit`].
    unsafe fn row(&self, to: impl IntoEnd, from: impl IntoEnd, bytes: u64) -> Result {
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(self.memory().plan_box(&to.into_end(), &from.into_end(), Extent::linear(bytes))?) }
    }
}

trait IntoEnd {
    fn into_end(self) -> End;
}

impl IntoEnd for (u64, Claim) {
    fn into_end(self) -> End {
        End::row(self.0, self.1)
    }
}

impl IntoEnd for (CUarray, u64) {
    fn into_end(self) -> End {
        End { place: Place::Array(self.0), origin: [self.1, 0, 0] }
    }
}

/// The host's side of a copy may in fact be any memory, so the direction in a call's name is only half enforced.
fn host(pointer: *const c_void) -> (u64, Claim) {
    (pointer as u64, Claim::Any)
}

fn device(pointer: impl Into<u64>) -> (u64, Claim) {
    (pointer.into(), Claim::Device)
}

/// Defines one direction of copy in both generations, and in stream order too if it has those names. `Pointer` and
/// `Size` stand for the generation's types.
macro_rules! copies {
    ($($old:ident $new:ident $(, $old_async:ident $new_async:ident)?: $parameters:tt => $how:ident $arguments:tt;)*) => {
        mod old {
            use super::*;
            type Pointer = CUdeviceptr_v1;
            type Size = u32;
            $(copies!(@define V3010 $old [$($old_async)?] $parameters $how $arguments);)*
        }

        mod new {
            use super::*;
            type Pointer = CUdeviceptr;
            type Size = usize;
            $(copies!(@define V3020 $new [$($new_async)?] $parameters $how $arguments);)*
        }
    };
    (@define $api:ident $name:ident [] ($($parameter:ident: $type:ty),*) $how:ident ($($argument:expr),*)) => {
        impl Call {
            #[inline]
            pub unsafe fn $name(self, $($parameter: $type),*) -> Result {
                // SAFETY: the program vouches for its own memory.
                unsafe { self.synchronous()?.serving($api)?.$how($($argument),*) }
            }
        }
    };
    (@define $api:ident $name:ident [$in_stream:ident] ($($parameter:ident: $type:ty),*) $how:ident ($($argument:expr),*)) => {
        copies!(@define $api $name [] ($($parameter: $type),*) $how ($($argument),*));

        impl Call {
            #[inline]
            pub unsafe fn $in_stream(self, $($parameter: $type,)* stream: StreamRef) -> Result {
                // SAFETY: the program vouches for its own memory.
                unsafe { Order::in_stream(stream).serving($api)?.$how($($argument),*) }
            }
        }
    };
}

copies! {
    cuMemcpyHtoD cuMemcpyHtoD_v2, cuMemcpyHtoDAsync cuMemcpyHtoDAsync_v2:
        (to: Pointer, from: *const c_void, bytes: Size) => linear(device(to), host(from), bytes as u64);
    cuMemcpyDtoH cuMemcpyDtoH_v2, cuMemcpyDtoHAsync cuMemcpyDtoHAsync_v2:
        (to: *mut c_void, from: Pointer, bytes: Size) => linear(host(to), device(from), bytes as u64);
    cuMemcpyDtoD cuMemcpyDtoD_v2, cuMemcpyDtoDAsync cuMemcpyDtoDAsync_v2:
        (to: Pointer, from: Pointer, bytes: Size) => linear(device(to), device(from), bytes as u64);
    cuMemcpyHtoA cuMemcpyHtoA_v2, cuMemcpyHtoAAsync cuMemcpyHtoAAsync_v2:
        (to: CUarray, at: Size, from: *const c_void, bytes: Size) => row((to, at as u64), host(from), bytes as u64);
    cuMemcpyAtoH cuMemcpyAtoH_v2, cuMemcpyAtoHAsync cuMemcpyAtoHAsync_v2:
        (to: *mut c_void, from: CUarray, at: Size, bytes: Size) => row(host(to), (from, at as u64), bytes as u64);
    cuMemcpyDtoA cuMemcpyDtoA_v2:
        (to: CUarray, at: Size, from: Pointer, bytes: Size) => row((to, at as u64), device(from), bytes as u64);
    cuMemcpyAtoD cuMemcpyAtoD_v2:
        (to: Pointer, from: CUarray, at: Size, bytes: Size) => row(device(to), (from, at as u64), bytes as u64);
    cuMemcpyAtoA cuMemcpyAtoA_v2:
        (to: CUarray, to_at: Size, from: CUarray, from_at: Size, bytes: Size)
        => row((to, to_at as u64), (from, from_at as u64), bytes as u64);
}

impl Call {
    #[inline]
    pub unsafe fn cuMemcpy(self, to: CUdeviceptr, from: CUdeviceptr, bytes: usize) -> Result {
        // SAFETY: the program vouches for its own memory.
        unsafe { self.synchronous()?.serving(V3020)?.linear((to, Claim::Any), (from, Claim::Any), bytes as u64) }
    }

    #[inline]
    pub unsafe fn cuMemcpyAsync(self, to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: StreamRef) -> Result {
        // SAFETY: the program vouches for its own memory.
        unsafe { Order::in_stream(stream).serving(V3020)?.linear((to, Claim::Any), (from, Claim::Any), bytes as u64) }
    }

    /// It is ordered with the work of both contexts as well as the current one's.
    pub fn cuMemcpyPeer(
        self,
        to: CUdeviceptr,
        to_context: CUcontext,
        from: CUdeviceptr,
        from_context: CUcontext,
        bytes: usize,
    ) -> Result {
        let order = self.synchronous()?;
        let plan = order.memory().plan_linear(device(to), device(from), bytes as u64)?;
        // SAFETY: the copy names no pageable memory.
        unsafe { order.submit_between(plan, [to_context, from_context]) }
    }

    pub fn cuMemcpyPeerAsync(
        self,
        to: CUdeviceptr,
        to_context: CUcontext,
        from: CUdeviceptr,
        from_context: CUcontext,
        bytes: usize,
        stream: StreamRef,
    ) -> Result {
        peers([to_context, from_context])?;
        // SAFETY: the copy names no pageable memory.
        unsafe { Order::in_stream(stream).serving(V3020)?.linear(device(to), device(from), bytes as u64) }
    }
}

/// The contexts that a copy between peers names. They may be null, since an address says where its memory is.
pub(super) fn peers(contexts: [CUcontext; 2]) -> Result<Vec<&'static Context>> {
    let named = contexts.into_iter().filter(|&context| context != CUcontext::NULL);
    named.map(|context| Context::find(context)?.active()).collect()
}

impl Order {
    /// A synchronous copy between peers, which follows the earlier work of both and precedes their later work.
    ///
    /// # Safety
    /// As for [`Order::submit`].
    pub(super) unsafe fn submit_between(&self, plan: Option<Plan>, contexts: [CUcontext; 2]) -> Result {
        let peers = peers(contexts)?;
        if plan.is_none() {
            return Ok(());
        }
        peers.into_iter().try_for_each(|peer| peer.legacy_stream().synchronize())?;
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(plan) }?;
        self.stream.synchronize()
    }
}
