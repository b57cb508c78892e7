//! `--cache-allocations`: keeps blocks that the program frees, for its next `cuMemAlloc`.
//!
//! The program should not be able to tell. So a block serves only requests of exactly its size, which leaves the
//! driver's address ranges and its checks of copies true, and a kept block that the program names in any call is
//! really freed first, which leaves the driver to answer for it. Whenever in doubt, a call goes to the driver.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError, RwLock};

use cuda_types::*;

use super::{then, written};
use crate::api::{Api, Below, ask, call, replace};
use crate::contexts;
use crate::per_process::{PerProcess, lock};

/// The cache keeps at most this many blocks, and this fraction of the device: other processes cannot make it let go.
const MOST_BLOCKS: usize = 1024;
const DEVICE_FRACTION: u64 = 4;

/// NVIDIA's driver takes memory from the device in pages of this size.
const PAGE: u64 = 2 << 20;

#[derive(Clone, Copy)]
struct Block {
    address: u64,
    bytes: u64,
    context: CUcontext,
    /// Whether the program has freed it.
    is_kept: bool,
}

#[derive(Default)]
struct Cache {
    /// The blocks that are kept or may be, by address.
    blocks: BTreeMap<u64, Block>,
    /// Oldest first.
    kept: VecDeque<Block>,
    kept_bytes: u64,
    most_bytes: Option<u64>,
}

static BELOW: Below = Below::new();
static CACHE: PerProcess<Mutex<Cache>> = PerProcess::new(Mutex::default);

/// How many captures are going on. Waiting for a context ruins them all, so it is done only under this lock, at zero.
static CAPTURES: PerProcess<RwLock<usize>> = PerProcess::new(RwLock::default);

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuMemAlloc_v2 cuMemFree_v2 cuMemFreeAsync cuMemFreeAsync_ptsz cuMemGetInfo_v2);
    replace!(api: cuIpcGetMemHandle cuMemGetHandleForAddressRange);
    replace!(api: cuPointerSetAttribute cuPointerGetAttribute cuPointerGetAttributes);
}

impl Cache {
    fn containing(&self, address: u64) -> Option<Block> {
        let (_, block) = self.blocks.range(..=address).next_back()?;
        (address - block.address < block.bytes).then_some(*block)
    }

    fn keep(&mut self, block: Block) {
        self.blocks.insert(block.address, Block { is_kept: true, ..block });
        self.kept.push_back(block);
        self.kept_bytes += block.bytes;
    }

    fn take_at(&mut self, index: usize) -> Option<Block> {
        let block = self.kept.remove(index)?;
        self.kept_bytes -= block.bytes;
        self.blocks.remove(&block.address);
        Some(block)
    }

    /// Takes the newest kept block that is wanted.
    fn take(&mut self, is_wanted: impl Fn(&Block) -> bool) -> Option<Block> {
        self.take_at(self.kept.iter().rposition(is_wanted)?)
    }

    fn take_excess(&mut self) -> Option<Block> {
        let is_over = self.kept.len() > MOST_BLOCKS || Some(self.kept_bytes) > self.most_bytes;
        is_over.then(|| self.take_at(0))?
    }

    fn has_room_for(&mut self, block: &Block) -> bool {
        let total = || ask!(cuDeviceTotalMem_v2(_, contexts::device_of(block.context)?));
        self.most_bytes = self.most_bytes.or_else(|| total().map(|total: usize| total as u64 / DEVICE_FRACTION));
        Some(block.bytes) <= self.most_bytes
    }

    /// What the device would get back if the context's kept blocks were freed: the pages that only they touch.
    fn reclaimable(&self, context: CUcontext) -> u64 {
        let pages = |is_counted: &dyn Fn(&Block) -> bool| {
            let (mut count, mut next) = (0, 0);
            for block in self.blocks.values().filter(|block| block.context == context && is_counted(block)) {
                let end = (block.address + block.bytes).div_ceil(PAGE);
                count += end.saturating_sub(next.max(block.address / PAGE));
                next = next.max(end);
            }
            count
        };
        if self.kept.is_empty() { 0 } else { (pages(&|_| true) - pages(&|block| !block.is_kept)) * PAGE }
    }
}

/// Really frees the blocks that `next` takes out of the cache, and says whether there were any.
fn release(next: impl Fn(&mut Cache) -> Option<Block>) -> bool {
    let blocks = std::iter::from_fn(|| next(&mut lock(&CACHE)));
    let free = |block: Block| contexts::within(block.context, || call!(BELOW.cuMemFree_v2(block.address)));
    blocks.fold(false, |_, block| {
        contexts::beside_captures(|| free(block));
        true
    })
}

/// Gives everything back to the driver, and says whether that was anything.
pub fn empty() -> bool {
    release(|cache| cache.take_at(0))
}

/// The program is about to pass `address` to the driver.
pub fn mention(address: u64) {
    release(|cache| {
        let block = cache.containing(address).filter(|block| block.is_kept)?;
        cache.take(|kept| kept.address == block.address)
    });
}

pub fn count_captures(change: isize) {
    let mut captures = CAPTURES.write().unwrap_or_else(PoisonError::into_inner);
    *captures = captures.saturating_add_signed(change);
}

pub fn forget_context(context: CUcontext) {
    if let Some(mut cache) = CACHE.existing().map(lock) {
        while cache.take(|block| block.context == context).is_some() {}
        cache.blocks.retain(|_, block| block.context != context);
        cache.most_bytes = None;
    }
}

/// Leaves the block at `address` to the driver, because the program has changed it, shared it or learnt its identity.
fn disown(address: u64) {
    let mut cache = lock(&CACHE);
    if let Some(block) = cache.containing(address).filter(|block| !block.is_kept) {
        cache.blocks.remove(&block.address);
    }
}

/// Whether `call` succeeds, if no capture is going on.
fn outside_captures(call: impl FnOnce() -> Option<CUresult>) -> bool {
    CAPTURES.try_read().is_ok_and(|captures| *captures == 0 && call() == Some(CUDA_SUCCESS))
}

unsafe extern "system" fn cuMemAlloc_v2(out: *mut u64, bytes: usize) -> CUresult {
    let Some(context) = contexts::current().filter(|_| !out.is_null()) else {
        return call!(BELOW.cuMemAlloc_v2(out, bytes));
    };
    let enter = |address| {
        lock(&CACHE).blocks.insert(address, Block { address, bytes: bytes as u64, context, is_kept: false });
    };
    let kept = lock(&CACHE).take(|block| block.bytes == bytes as u64 && block.context == context);
    if let Some(block) = kept {
        // Freeing nothing fails where allocating would: after a fault, in a host function and during exit.
        if outside_captures(|| Some(call!(BELOW.cuMemFree_v2(0)))) {
            enter(block.address);
            // SAFETY: the program promises a place for the result.
            unsafe { out.write(block.address) };
            return CUDA_SUCCESS;
        }
        lock(&CACHE).keep(block);
    }
    then(call!(BELOW.cuMemAlloc_v2(out, bytes)), || enter(written(out)))
}

unsafe extern "system" fn cuMemFree_v2(address: u64) -> CUresult {
    let block = {
        let mut cache = lock(&CACHE);
        let is_live = cache.blocks.get(&address).is_some_and(|block| !block.is_kept);
        is_live.then(|| cache.blocks.remove(&address)).flatten().filter(|block| cache.has_room_for(block))
    };
    // With several contexts, only the driver knows whose work may be using the block.
    if let Some(block) = block.filter(|block| contexts::is_alone(block.context))
        && outside_captures(|| contexts::within(block.context, || call!(BELOW.cuCtxSynchronize())))
    {
        lock(&CACHE).keep(block);
        release(Cache::take_excess);
        return CUDA_SUCCESS;
    }
    call!(BELOW.cuMemFree_v2(address))
}

unsafe extern "system" fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) -> CUresult {
    then(call!(BELOW.cuMemGetInfo_v2(free, total)), || {
        let reclaimable = contexts::current().map_or(0, |context| lock(&CACHE).reclaimable(context));
        // SAFETY: the driver has just written there, unless the pointer is null.
        if let Some(free) = unsafe { free.as_mut() } {
            let sum = *free + reclaimable as usize;
            *free = if total.is_null() { sum } else { sum.min(written(total) as usize) };
        }
    })
}

macro_rules! disowning {
    ($($symbol:ident($($parameter:ident: $ty:ty),*) $address:ident if $condition:expr;)*) => {
        $(unsafe extern "system" fn $symbol($($parameter: $ty),*) -> CUresult {
            if $condition {
                disown($address);
            }
            call!(BELOW.$symbol($($parameter),*))
        })*
    };
}

/// Whether the attribute tells one allocation from the next at the same address.
fn identifies(attribute: CUpointer_attribute) -> bool {
    [CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_P2P_TOKENS].contains(&attribute)
}

disowning! {
    cuMemFreeAsync(address: u64, stream: CUstream) address if true;
    cuMemFreeAsync_ptsz(address: u64, stream: CUstream) address if true;
    cuIpcGetMemHandle(out: *mut CUipcMemHandle, address: u64) address if true;
    cuMemGetHandleForAddressRange(out: *mut c_void, address: u64, bytes: usize, kind: CUmemRangeHandleType, flags: u64)
        address if true;
    cuPointerSetAttribute(value: *const c_void, attribute: CUpointer_attribute, address: u64) address if true;
    cuPointerGetAttribute(out: *mut c_void, attribute: CUpointer_attribute, address: u64)
        address if identifies(attribute);
    cuPointerGetAttributes(count: u32, attributes: *mut CUpointer_attribute, out: *mut *mut c_void, address: u64)
        address if !attributes.is_null()
            && (0..count as usize).filter_map(|index| super::given(attributes.wrapping_add(index))).any(identifies);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_a_live_block_touches_is_not_reclaimable() {
        let context = CUcontext(8);
        let block = |address, bytes| Block { address, bytes, context, is_kept: false };
        let mut cache = Cache::default();
        for kept in [block(PAGE, 512), block(PAGE + 512, 512), block(4 * PAGE, 2 * PAGE + 1)] {
            cache.keep(kept);
        }
        assert_eq!(cache.reclaimable(context), 4 * PAGE);
        cache.blocks.insert(PAGE + 1024, block(PAGE + 1024, 512));
        assert_eq!([cache.reclaimable(context), cache.reclaimable(CUcontext(16))], [3 * PAGE, 0]);
    }
}
