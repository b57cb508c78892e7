//! The self-test's cases of memory and streams.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use cuda_types::*;

use super::driver::{BYTES, Driver, THREADS, call, code};
use super::kernels::{SQUARES, module};

pub struct MemoryCase {
    pub name: &'static str,
    /// The case is skipped on a device without this feature.
    pub needs: Option<CUdevice_attribute>,
    pub run: fn(&Driver) -> Result<()>,
}

pub const CASES: [MemoryCase; 9] = [
    MemoryCase { name: "copies", needs: None, run: copies },
    MemoryCase { name: "pitched fills", needs: None, run: pitched_fills },
    MemoryCase { name: "pinned memory", needs: None, run: pinned },
    MemoryCase { name: "registered", needs: Some(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED), run: registered },
    MemoryCase { name: "managed memory", needs: Some(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY), run: managed },
    MemoryCase { name: "pools", needs: Some(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED), run: pools },
    MemoryCase {
        name: "virtual memory",
        needs: Some(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
        run: virtual_memory,
    },
    MemoryCase { name: "streams", needs: None, run: streams },
    MemoryCase {
        name: "waits for values",
        needs: Some(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS),
        run: values,
    },
];

/// Has a kernel write at `on_device`, and looks for its results at `address`.
fn kernel_reaches(cu: &Driver, on_device: CUdeviceptr, address: CUdeviceptr) -> Result<()> {
    // SAFETY: callers give a word for each thread.
    unsafe { cu.launch(module(SQUARES), on_device, CUstream::NULL) }?;
    cu.expect(address, |g| g * g)
}

fn stream(cu: &Driver) -> Result<CUstream> {
    let mut stream = CUstream::NULL;
    // SAFETY: the result goes to a live local.
    unsafe { call!(cu.cuStreamCreate(&raw mut stream, CU_STREAM_NON_BLOCKING.0)) };
    Ok(stream)
}

fn copies(cu: &Driver) -> Result<()> {
    let numbers: Vec<u32> = (0..THREADS).collect();
    let first = cu.words()?;
    let second = cu.words()?;
    // SAFETY: `numbers` and both allocations have `BYTES` bytes.
    unsafe {
        call!(cu.cuMemcpyHtoD_v2(first, numbers.as_ptr(), BYTES));
        call!(cu.cuMemcpyDtoD_v2(second + 4, first, BYTES - 4));
    }
    cu.expect(second, |index| index.saturating_sub(1))
}

fn pitched_fills(cu: &Driver) -> Result<()> {
    let words = cu.words()?;
    // SAFETY: the rows lie within the allocation.
    unsafe { call!(cu.cuMemsetD2D16_v2(words, 64usize, 0x1234u16, 5usize, BYTES / 64)) };
    cu.expect(words, |index| [0x1234_1234, 0x1234_1234, 0x1234].get(index as usize % 16).copied().unwrap_or(0))
}

fn pinned(cu: &Driver) -> Result<()> {
    let mut words: CUdeviceptr = 0;
    // SAFETY: the result goes to a live local.
    unsafe { call!(cu.cuMemAllocHost_v2(&raw mut words, BYTES)) };
    kernel_reaches(cu, words, words)
}

fn registered(cu: &Driver) -> Result<()> {
    let words = vec![0u32; THREADS as usize].leak().as_mut_ptr();
    let mut on_device = 0;
    // SAFETY: the memory has `BYTES` bytes and is never freed, and the result goes to a live local.
    unsafe {
        call!(cu.cuMemHostRegister_v2(words, BYTES, CU_MEMHOSTREGISTER_DEVICEMAP));
        call!(cu.cuMemHostGetDevicePointer_v2(&raw mut on_device, words, 0u32));
    }
    kernel_reaches(cu, on_device, words as CUdeviceptr)
}

fn managed(cu: &Driver) -> Result<()> {
    let mut words = 0;
    // SAFETY: the result goes to a live local.
    unsafe { call!(cu.cuMemAllocManaged(&raw mut words, BYTES, CU_MEM_ATTACH_GLOBAL.0)) };
    kernel_reaches(cu, words, words)?;
    // SAFETY: the host may read managed memory while no kernel runs.
    let seen = unsafe { (words as *const u32).add(9).read() };
    ensure!(seen == 81, "the host does not see what the kernel wrote");
    Ok(())
}

fn pools(cu: &Driver) -> Result<()> {
    let mut words = 0;
    // SAFETY: the result goes to a live local.
    unsafe { call!(cu.cuMemAllocAsync(&raw mut words, BYTES, CUstream::NULL)) };
    kernel_reaches(cu, words, words)
}

fn virtual_memory(cu: &Driver) -> Result<()> {
    let location = CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, ..Default::default() };
    let properties = CUmemAllocationProp { type_: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
    let access = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    let mut bytes = 0usize;
    let mut words = 0;
    let mut memory = 0u64;
    // SAFETY: every pointer is to a live local of the API's type.
    unsafe {
        call!(cu.cuMemGetAllocationGranularity(
            &raw mut bytes,
            &raw const properties,
            CU_MEM_ALLOC_GRANULARITY_MINIMUM
        ));
        call!(cu.cuMemAddressReserve(&raw mut words, bytes, 0usize, 0u64, 0u64));
        call!(cu.cuMemCreate(&raw mut memory, bytes, &raw const properties, 0u64));
        call!(cu.cuMemMap(words, bytes, 0usize, memory, 0u64));
        call!(cu.cuMemSetAccess(words, bytes, &raw const access, 1usize));
    }
    kernel_reaches(cu, words, words)
}

/// A copy in one stream waits, through an event, for a slow host function and a kernel in another.
fn streams(cu: &Driver) -> Result<()> {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    extern "system" fn sleep_briefly(_: *mut c_void) {
        std::thread::sleep(std::time::Duration::from_millis(50));
        HAS_RUN.store(true, Ordering::SeqCst);
    }
    let first = stream(cu)?;
    let second = stream(cu)?;
    let words = cu.words()?;
    let copy = cu.words()?;
    let mut event = CUevent::NULL;
    // SAFETY: the host function has the API's signature, and the kernel and the copy keep to allocations of `BYTES`.
    unsafe {
        call!(cu.cuEventCreate(&raw mut event, 0u32));
        call!(cu.cuLaunchHostFunc(first, sleep_briefly as extern "system" fn(_), 0usize));
        cu.launch(module(SQUARES), words, first)?;
        call!(cu.cuEventRecord(event, first));
        call!(cu.cuStreamWaitEvent(second, event, 0u32));
        call!(cu.cuMemcpyAsync(copy, words, BYTES, second));
        call!(cu.cuStreamSynchronize(second));
    }
    ensure!(HAS_RUN.load(Ordering::SeqCst), "the second stream did not wait for the first");
    cu.expect(copy, |g| g * g)
}

/// The wait is for a counter that has wrapped.
fn values(cu: &Driver) -> Result<()> {
    let stream = stream(cu)?;
    let words = cu.words()?;
    // SAFETY: the values lie within the allocation, and no host memory is passed.
    unsafe {
        call!(cu.cuStreamWriteValue32_v2(stream, words, 5u32, 0u32));
        call!(cu.cuStreamWaitValue32_v2(stream, words, u32::MAX, CU_STREAM_WAIT_VALUE_GEQ.0));
        call!(cu.cuStreamWriteValue64_v2(stream, words + 8, 7u64 << 32 | 6, 0u32));
    }
    cu.expect(words, |index| [5, 0, 6, 7].get(index as usize).copied().unwrap_or(0))
}
