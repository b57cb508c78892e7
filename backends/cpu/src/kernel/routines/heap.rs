//! `malloc` and `free` in kernels.
//!
//! The heap is a mapping of its own with its books kept elsewhere, so a kernel that overruns a block cannot damage
//! the host's heap or ours. The first launch that allocates fixes its size.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;
use understudy_backend::FaultKind;
use understudy_backend::hooks::{self, ProcessHooks};

use super::{Call, LaunchServices, Outcome};
use crate::memory::FreeRanges;
use crate::sys::pages::{self, Protection};

/// What CUDA promises of a block's address.
const ALIGNMENT: u64 = 16;

/// `None` until it has been mapped.
type Heap = Mutex<Option<Mapped>>;

fn heap(services: &LaunchServices) -> &Heap {
    let heap = services.heap.get_or_init(|| Box::new(Heap::default()));
    heap.downcast_ref().expect("a context has one back end")
}

fn heap_hooks() -> Option<&'static dyn ProcessHooks> {
    hooks::installed().filter(|hooks| hooks.checks_heap())
}

struct Mapped {
    range: Range<u64>,
    free: FreeRanges,
    /// The size of each live block, by its address.
    live: HashMap<u64, u64>,
    /// Under checks the heap and its blocks are twice their size, so that an overrun meets no other block.
    spread: u64,
}

impl Mapped {
    fn new(bytes: u64) -> Option<Mapped> {
        let spread = 1 + u64::from(heap_hooks().is_some());
        let bytes = bytes.checked_next_multiple_of(pages::size())?.checked_mul(spread)?;
        let start = pages::map(bytes, pages::size(), Protection::ReadWrite).ok()?;
        let mut free = FreeRanges::default();
        free.add(start..start + bytes);
        if let Some(hooks) = heap_hooks() {
            hooks.heap_mapped(start..start + bytes);
        }
        Some(Mapped { range: start..start + bytes, free, live: HashMap::new(), spread })
    }

    fn take(&mut self, bytes: u64) -> Option<u64> {
        let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT)?.checked_mul(self.spread)?;
        let address = self.free.take(bytes)?;
        self.live.insert(address, bytes);
        Some(address)
    }

    fn give_back(&mut self, address: u64) -> Option<()> {
        self.live.remove(&address).map(|bytes| self.free.add(address..address + bytes))
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        if let Some(hooks) = heap_hooks() {
            hooks.heap_unmapped(self.range.clone());
        }
        // SAFETY: the mapping is ours, and every launch that could use it holds the heap.
        unsafe { pages::unmap(self.range.clone()) };
    }
}

pub(super) fn allocate(call: &mut Call) -> Outcome {
    let services = call.machine.services;
    let mut heap = heap(services).lock();
    if heap.is_none() {
        *heap = Mapped::new(services.heap_bytes);
    }
    for lane in call.lanes() {
        let address = heap.as_mut().and_then(|heap| heap.take(call.arg(0, lane)));
        if let Some(address) = address {
            call.machine.hook(|hooks, warp| hooks.allocated(warp, lane, address, call.arg(0, lane)));
        }
        call.set_result(0, lane, address.unwrap_or(0));
    }
    Ok(())
}

pub(super) fn free(call: &mut Call) -> Outcome {
    let mut heap = heap(call.machine.services).lock();
    for lane in call.lanes() {
        let address = call.arg(0, lane);
        if heap.as_mut().and_then(|heap| heap.give_back(address)).is_some() {
            call.machine.hook(|hooks, warp| hooks.freed(warp, lane, address));
        } else if address != 0 {
            call.machine.hook(|hooks, warp| hooks.free_refused(warp, lane, address));
            let what = format!("freed {address:#x}, which is not a live block from `malloc` in a kernel");
            return Err(call.machine.fault(FaultKind::LaunchFailed, Some(lane), what));
        }
    }
    Ok(())
}
