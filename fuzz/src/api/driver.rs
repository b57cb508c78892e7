//! The driver's exports. They are linked in, so that a fuzzer sees which of their branches are taken.

use std::time::{Duration, Instant};

use cuda as _;
use cuda_types::*;

macro_rules! declare {
    ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
        unsafe extern "system" { $(pub fn $symbol($($parameter: $ty),*) -> CUresult;)* }
    };
}

entry_points!(declare);

/// Makes a call. Without `=> EXPECTED` it must succeed; with it, this gives whether it did.
macro_rules! cu {
    ($name:ident $arguments:tt) => {{
        _ = cu!($name $arguments => CUDA_SUCCESS);
    }};
    ($name:ident $arguments:tt => $expected:expr) => {{
        let expected = $expected;
        // SAFETY: each pointer into our own memory is to a live value of the right size. The driver checks the others.
        assert_eq!(unsafe { $crate::api::driver::$name $arguments }, expected, stringify!($name));
        expected == CUDA_SUCCESS
    }};
}

/// Makes the primary context current on this thread.
pub fn enter() {
    let mut context = CUcontext::NULL;
    cu!(cuInit(0));
    cu!(cuDevicePrimaryCtxRetain(&mut context, 0));
    cu!(cuCtxSetCurrent(context));
}

/// The device's free memory, once all work is done and the pools have given back what they hold.
pub fn free_bytes() -> usize {
    let mut free = 0;
    let mut total = 0;
    cu!(cuCtxSynchronize());
    cu!(cuMemGetInfo_v2(&mut free, &mut total));
    free
}

/// Waits until exactly `bytes` are free. It has to wait, since an executable graph that is destroyed while it runs
/// releases its modules a moment after the launch has ended.
pub fn expect_free(bytes: usize) {
    let started = Instant::now();
    while free_bytes() != bytes {
        assert!(started.elapsed() < Duration::from_secs(30), "{bytes} bytes were free, and now {} are", free_bytes());
        std::thread::sleep(Duration::from_millis(1));
    }
}
