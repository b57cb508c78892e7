//! The device's runtime library: what [`Intrinsic`] names, for both engines.

mod heap;
mod pair;
mod print;
#[cfg(all(test, target_arch = "x86_64"))]
mod random;
mod tensor;
mod texture;
#[cfg(target_arch = "x86_64")]
mod vector;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime};

use understudy_backend::{HeapSlot, Launch};
use understudy_ir::Intrinsic;

use super::call::Call;
use super::machine::Outcome;
pub use print::flush_output;

/// What the kernels of one device share.
#[derive(Default)]
pub struct Services {
    launches: AtomicU64,
}

/// What the threads of one launch share.
pub struct LaunchServices {
    heap: HeapSlot,
    heap_bytes: u64,
    pub number: u64,
    /// See [`Intrinsic::GridWorkspace`]. It does not move while blocks run, since they borrow it.
    workspace: AtomicU64,
}

impl Services {
    pub(super) fn for_launch(&self, launch: &Launch) -> LaunchServices {
        let number = self.launches.fetch_add(1, Ordering::Relaxed) + 1;
        LaunchServices {
            heap: Arc::clone(&launch.heap),
            heap_bytes: launch.heap_bytes,
            number,
            workspace: AtomicU64::new(0),
        }
    }
}

impl LaunchServices {
    pub(super) fn workspace_address(&self) -> u64 {
        self.workspace.as_ptr() as u64
    }
}

pub(super) fn call(routine: Intrinsic, call: &mut Call) -> Outcome {
    match routine {
        Intrinsic::Printf => print::print(call),
        Intrinsic::AssertFail => print::fail_assertion(call),
        Intrinsic::GlobalTimer => same_in_every_lane(call, time()),
        Intrinsic::Malloc => heap::allocate(call),
        Intrinsic::Free => heap::free(call),
        Intrinsic::Sample(sample) => texture::sample(call, sample),
        Intrinsic::SurfaceStore => texture::store_texel(call),
        Intrinsic::Instrument(number) => instrumentation_point(call, number),
        Intrinsic::AtomicSwap128 => pair::swap(call),
        Intrinsic::GridWorkspace => same_in_every_lane(call, call.machine.services.workspace_address()),
        Intrinsic::LaunchNumber => same_in_every_lane(call, call.machine.services.number),
        Intrinsic::LoadMatrix(load) => tensor::load_tiles(call, load),
        Intrinsic::Wave(_) => unreachable!("only code for AMD's GPUs has waves"),
        Intrinsic::Mma(product) => {
            tensor::multiply(call, product);
            Ok(())
        }
    }
}

fn instrumentation_point(call: &mut Call, point: u32) -> Outcome {
    let machine = call.machine;
    let kernel = machine.instrumented.expect("only an instrumented kernel has instrumentation points");
    if kernel.is_counter(point) {
        kernel.hooks.count(point, call.mask().count_ones());
        return Ok(());
    }
    machine.try_hook(|hooks, warp| hooks.point_reached(warp, point, call))
}

fn same_in_every_lane(call: &mut Call, result: u64) -> Outcome {
    call.lanes().for_each(|lane| call.set_result(0, lane, result));
    Ok(())
}

fn time() -> u64 {
    static START: LazyLock<(Instant, u64)> =
        LazyLock::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)));
    START.1 + START.0.elapsed().as_nanos() as u64
}
