//! nncombinator's allocators and its memory pool allocate, copy and free. Each test has a process to itself.

#![cfg(test)]

use nncombinator::cuda::allocator::*;
use nncombinator::cuda::mem::{Alloctype, MemoryPool};
use nncombinator::cuda::{AsPtr, CudaPtr, MemoryMoveTo, ReadMemory, WriteMemory};

const GIB: usize = 1 << 30;

unsafe extern "C" {
    safe fn cudaMemGetInfo(free: &mut usize, total: &mut usize) -> i32;
}

fn free_bytes() -> usize {
    let mut free = 0;
    let mut total = 0;
    assert_eq!(cudaMemGetInfo(&mut free, &mut total), 0);
    free
}

fn values(start: u32) -> Vec<u32> {
    (start..start + 1001).collect()
}

/// Fills two buffers that are alive together, and reads both back.
fn round_trip<A: CudaAllocator>(allocator: &A) -> [CudaPtr<u32, A>; 2]
where
    CudaPtr<u32, A>: WriteMemory<u32> + ReadMemory<u32>,
{
    let contents = [values(0), values(5000)];
    let buffers = contents.each_ref().map(|content| {
        let mut buffer = CudaPtr::new(content.len(), allocator).unwrap();
        buffer.memcpy(content.as_ptr(), content.len()).unwrap();
        buffer
    });
    assert_eq!(buffers.each_ref().map(|buffer| buffer.read_to_vec().unwrap()), contents);
    buffers
}

#[test]
fn the_device_allocator_copies_and_frees() {
    let before = free_bytes();
    let [first, mut second] = round_trip(&DeviceAllocator::new());
    first.memcpy_to(&mut second, values(0).len()).unwrap();
    assert_eq!(second.read_to_vec().unwrap(), values(0));
    assert!(free_bytes() < before);
    drop((first, second));
    assert_eq!(free_bytes(), before);
}

#[test]
fn the_host_allocator_gives_memory_that_the_host_can_read() {
    let [_, second] = round_trip(&HostAllocator::new(0));
    // SAFETY: the buffer is host memory, and was just filled.
    assert_eq!(unsafe { second.as_ptr().read() }, 5000);
}

#[test]
fn a_device_pool_takes_one_block_and_gives_it_back() {
    let before = free_bytes();
    let pool = MemoryPoolAllocator::new(DeviceAlloc::new()).unwrap();
    let buffers = round_trip(&pool);
    assert_eq!(free_bytes(), before - GIB);
    drop((buffers, pool));
    assert_eq!(free_bytes(), before);
}

#[test]
fn a_host_pool_copies() {
    round_trip(&MemoryPoolAllocator::with_size(1 << 20, HostAlloc::new(0)).unwrap());
}

#[test]
fn a_pool_as_large_as_those_of_its_own_tests_reuses_what_is_freed() {
    let mut pool = MemoryPool::with_size(8 * GIB, Alloctype::Device).unwrap();
    let first = pool.alloc_device::<u8>(5 * GIB).unwrap();
    assert!(pool.alloc_device::<u8>(5 * GIB).is_err());
    pool.deallocate(first).unwrap();
    assert_eq!(pool.alloc_device::<u8>(5 * GIB).unwrap(), first);
}

#[test]
fn more_than_the_device_has_is_an_error() {
    assert!(DeviceAllocator::new().allocate::<u8>(free_bytes() + GIB).is_err());
    round_trip(&DeviceAllocator::new());
}
