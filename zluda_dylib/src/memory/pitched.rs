//! Copies in two and three dimensions. Every form of the description is widened to a `CUDA_MEMCPY3D`.

use cuda_types::*;
use zluda_api::context::Api::{V3010, V3020};
use zluda_api::{Result, StreamRef};

use super::Order;
use super::copy::peers;
use crate::Call;

trait Widen {
    fn widen(&self) -> CUDA_MEMCPY3D;
}

/// The fields that all forms share, and those that the 3D forms add.
macro_rules! widen {
    (2D: $($type:ty),*) => {
        $(widen!(@fields $type, [], CUDA_MEMCPY3D { Depth: 1, ..Default::default() });)*
    };
    (3D: $($type:ty),*) => {
        $(widen!(@fields $type, [srcZ  srcHeight dstZ  dstHeight Depth], Default::default());)*
    };
    (@fields $type:ty, [$($number:ident)*], $rest:expr) => {
        widen!(@define $type, $rest,
            [srcXInBytes srcY srcDevice srcPitch dstXInBytes dstY dstDevice dstPitch WidthInBytes Height $($number)*]
            [srcMemoryType srcHost srcArray dstMemoryType dstHost dstArray]);
    };
    (@define $type:ty, $rest:expr, [$($number:ident)*] [$($other:ident)*]) => {
        impl Widen for $type {
            fn widen(&self) -> CUDA_MEMCPY3D {
                CUDA_MEMCPY3D { $($number: self.$number as _,)* $($other: self.$other,)* ..$rest }
            }
        }
    };
}

widen!(2D: CUDA_MEMCPY2D_v1, CUDA_MEMCPY2D_v2);
widen!(3D: CUDA_MEMCPY3D_v1, CUDA_MEMCPY3D_v2, CUDA_MEMCPY3D_PEER);

impl Order {
    /// # Safety
    /// As for [`Order::submit`].
    unsafe fn pitched(&self, copy: &impl Widen) -> Result {
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(self.memory().plan_3d(&copy.widen())?) }
    }
}

macro_rules! pitched_copies {
    ($($api:ident $type:ty: $($name:ident)+, $in_stream:ident;)*) => {
        impl Call {$(
            $(pub unsafe fn $name(self, copy: &$type) -> Result {
                // SAFETY: the program vouches for its own memory.
                unsafe { self.synchronous()?.serving($api)?.pitched(copy) }
            })+

            pub unsafe fn $in_stream(self, copy: &$type, stream: StreamRef) -> Result {
                // SAFETY: the program vouches for its own memory.
                unsafe { Order::in_stream(stream).serving($api)?.pitched(copy) }
            }
        )*}
    };
}

pitched_copies! {
    V3010 CUDA_MEMCPY2D_v1: cuMemcpy2D cuMemcpy2DUnaligned, cuMemcpy2DAsync;
    V3020 CUDA_MEMCPY2D_v2: cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2, cuMemcpy2DAsync_v2;
    V3010 CUDA_MEMCPY3D_v1: cuMemcpy3D, cuMemcpy3DAsync;
    V3020 CUDA_MEMCPY3D_v2: cuMemcpy3D_v2, cuMemcpy3DAsync_v2;
}

impl Call {
    pub unsafe fn cuMemcpy3DPeer(self, copy: &CUDA_MEMCPY3D_PEER) -> Result {
        let order = self.synchronous()?;
        // SAFETY: the program vouches for its own memory.
        unsafe { order.submit_between(order.memory().plan_3d(&copy.widen())?, [copy.dstContext, copy.srcContext]) }
    }

    pub unsafe fn cuMemcpy3DPeerAsync(self, copy: &CUDA_MEMCPY3D_PEER, stream: StreamRef) -> Result {
        peers([copy.dstContext, copy.srcContext])?;
        // SAFETY: the program vouches for its own memory.
        unsafe { Order::in_stream(stream).pitched(copy) }
    }
}
