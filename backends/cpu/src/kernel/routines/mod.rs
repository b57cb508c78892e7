//! The device's runtime library: what [`Routine`] names, for both engines.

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
use understudy_ir::Routine;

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
    /// See [`Routine::GridWorkspace`]. It does not move while blocks run, since they borrow it.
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

pub(super) fn call(routine: Routine, call: &mut Call) -> Outcome {
    match routine {
        Routine::Print => print::print(call),
        Routine::AssertFail => print::fail_assertion(call),
        Routine::Time => same_in_every_lane(call, time()),
        Routine::Allocate => heap::allocate(call),
        Routine::Free => heap::free(call),
        Routine::Sample(sample) => texture::sample(call, sample),
        Routine::StoreTexel => texture::store_texel(call),
        Routine::Probe(number) => super::watch::probe(call, number),
        Routine::SwapPair => pair::swap(call),
        Routine::GridWorkspace => same_in_every_lane(call, call.machine.services.workspace_address()),
        Routine::LaunchNumber => same_in_every_lane(call, call.machine.services.number),
        Routine::LoadTiles(load) => tensor::load_tiles(call, load),
        Routine::Wave(_) => unreachable!("only code for AMD's GPUs has waves"),
        Routine::Multiply(product) => {
            tensor::multiply(call, product);
            Ok(())
        }
    }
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
