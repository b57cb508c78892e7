//! `malloc` and `free` in kernels.
//!
//! The heap is a mapping of its own with its metadata kept elsewhere, so a kernel that overruns an allocation cannot
//! damage the host's heap or ours. The first launch that allocates fixes its size.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;
use understudy_backend::FaultKind;
use understudy_backend::hooks::{self, ProcessHooks};
use understudy_backend::lanes::Operands;

use crate::exec::{ExecResult, ExecutionContext, LaunchState};
use crate::memory::{ChunkPlace, Chunks, FreeRanges, Zone};
use crate::sys::pages;

/// What CUDA promises of an allocation's address.
const ALIGNMENT: u64 = 16;

pub fn allocate(context: &ExecutionContext, operands: &mut Operands) {
    let mut heap = heap_of(context.launch()).lock();
    if heap.is_none() {
        *heap = Heap::map(context.launch());
    }
    for lane in operands.lanes() {
        let bytes = operands.arg(0, lane);
        let address = heap.as_mut().and_then(|heap| heap.allocate(bytes));
        if let Some(address) = address {
            context.hook(|hooks, warp| hooks.allocated(warp, lane, address, bytes));
        }
        operands.set_result(0, lane, address.unwrap_or(0));
    }
}

pub fn free(context: &ExecutionContext, operands: &mut Operands) -> ExecResult {
    let mut heap = heap_of(context.launch()).lock();
    for lane in operands.lanes() {
        let address = operands.arg(0, lane);
        if heap.as_mut().is_some_and(|heap| heap.free(address)) {
            context.hook(|hooks, warp| hooks.freed(warp, lane, address));
        } else if address != 0 {
            context.hook(|hooks, warp| hooks.free_refused(warp, lane, address));
            let cause = format!("freed {address:#x}, which is not a live block from `malloc` in a kernel");
            return Err(context.fault(FaultKind::LaunchFailed, Some(lane), cause));
        }
    }
    Ok(())
}

/// The heap of the launch's CUDA context. It is `None` until it has been mapped.
fn heap_of(launch: &LaunchState) -> &Mutex<Option<Heap>> {
    let slot = launch.heap.get_or_init(|| Box::new(Mutex::new(None::<Heap>)));
    slot.downcast_ref().expect("a context has one back end")
}

struct Heap {
    _chunks: Chunks,
    /// By the addresses that kernels have.
    range: Range<u64>,
    free: FreeRanges,
    /// The size of each live allocation, by its address.
    live: HashMap<u64, u64>,
    /// Set if the sanitizer checks the heap.
    hooks: Option<&'static dyn ProcessHooks>,
}

/// Under the sanitizer, each allocation is followed by a red zone of its own size, and the heap has room for those too.
fn with_red_zone(bytes: u64, hooks: Option<&dyn ProcessHooks>) -> Option<u64> {
    if hooks.is_some() { bytes.checked_mul(2) } else { Some(bytes) }
}

impl Heap {
    fn map(launch: &LaunchState) -> Option<Heap> {
        let hooks = hooks::installed().filter(|hooks| hooks.checks_heap());
        let bytes = with_red_zone(launch.heap_bytes.checked_next_multiple_of(pages::size())?, hooks)?;
        let chunks = Chunks::map(launch.space, ChunkPlace::Zone(Zone::Device(launch.device)), bytes.max(1))?;
        let start = launch.space.layout.to_program(chunks.range().start);
        let range = start..start + bytes;
        let mut free = FreeRanges::default();
        free.add(range.clone());
        if let Some(hooks) = hooks {
            hooks.heap_mapped(range.clone());
        }
        Some(Heap { _chunks: chunks, range, free, live: HashMap::new(), hooks })
    }

    fn allocate(&mut self, bytes: u64) -> Option<u64> {
        let bytes = with_red_zone(bytes.max(1).checked_next_multiple_of(ALIGNMENT)?, self.hooks)?;
        let address = self.free.take(bytes)?;
        self.live.insert(address, bytes);
        Some(address)
    }

    /// Gives false if no allocation starts at `address`.
    fn free(&mut self, address: u64) -> bool {
        let Some(bytes) = self.live.remove(&address) else { return false };
        self.free.add(address..address + bytes);
        true
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        if let Some(hooks) = self.hooks {
            hooks.heap_unmapped(self.range.clone());
        }
    }
}
