//! Device memory, used through the built library: what depends on the CPU device or on settings, and so has no
//! recorded answer.

use std::ptr::null_mut;

use cuda_types::*;
use understudy_testkit::{Driver, check, isolated};

const MIB: usize = 1 << 20;
const DEVICE: CUmemLocation =
    CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, inner: CUmemLocation_v1_inner { id: 0 } };

/// Calls the driver and expects success.
macro_rules! cu {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: every pointer in these tests is to a live local of the size that the call needs.
        check(unsafe { Driver::ours().$name($($argument),*) })
    };
}

fn try_allocate(bytes: usize) -> Result<CUdeviceptr, CUresult> {
    let mut pointer = 0;
    // SAFETY: the pointer is to a live local.
    let result = unsafe { Driver::ours().cuMemAlloc_v2(&mut pointer, bytes) };
    if result == CUDA_SUCCESS { Ok(pointer) } else { Err(result) }
}

fn download(pointer: CUdeviceptr, bytes: usize) -> Vec<u8> {
    let mut host = vec![0; bytes];
    cu!(cuMemcpyDtoH_v2(host.as_mut_ptr().cast(), pointer, bytes));
    host
}

fn free_and_total() -> (usize, usize) {
    let mut free = 0;
    let mut total = 0;
    cu!(cuMemGetInfo_v2(&mut free, &mut total));
    (free, total)
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

fn physical(bytes: usize) -> CUmemGenericAllocationHandle {
    let properties =
        CUmemAllocationProp { type_: CU_MEM_ALLOCATION_TYPE_PINNED, location: DEVICE, ..Default::default() };
    let mut handle = 0;
    cu!(cuMemCreate(&mut handle, bytes, &properties, 0));
    handle
}

#[test]
fn every_kind_of_device_memory_comes_out_of_the_budget() {
    isolated(&[("UNDERSTUDY_MEMORY", "64 MiB")], || {
        Driver::ours().enter();
        assert_eq!(free_and_total(), (64 * MIB, 64 * MIB));
        let plain = try_allocate(16 * MIB).unwrap();
        let handle = physical(16 * MIB);
        let mut pooled = 0;
        let mut array = CUarray::NULL;
        cu!(cuMemAllocAsync(&mut pooled, 16 * MIB, CUstream::NULL));
        let shape = CUDA_ARRAY_DESCRIPTOR { Width: 2048, Height: 2048, Format: CU_AD_FORMAT_FLOAT, NumChannels: 1 };
        cu!(cuArrayCreate_v2(&mut array, &shape));
        assert_eq!((free_and_total().0, try_allocate(1)), (0, Err(CUDA_ERROR_OUT_OF_MEMORY)));

        cu!(cuMemFree_v2(plain));
        cu!(cuMemRelease(handle));
        cu!(cuMemFreeAsync(pooled, CUstream::NULL));
        cu!(cuArrayDestroy(array));
        try_allocate(64 * MIB).unwrap();
    });
}

#[test]
fn freed_memory_returns_to_the_system() {
    isolated(&[("UNDERSTUDY_MEMORY", "256M")], || {
        Driver::ours().enter();
        let before = resident_bytes();
        for bytes in [24 << 10, 3 * MIB, 96 * MIB] {
            let allocations: Vec<_> = (0..192 * MIB / bytes).map(|_| try_allocate(bytes).unwrap()).collect();
            for &allocation in &allocations {
                cu!(cuMemsetD8_v2(allocation, 1, bytes));
            }
            assert!(resident_bytes() > before + 180 * MIB);
            for allocation in allocations {
                cu!(cuMemFree_v2(allocation));
            }
            // An eighth of the budget may stay cached.
            assert!(resident_bytes() < before + 48 * MIB, "allocations of {bytes}");
        }
    });
}

#[test]
fn large_3d_copies_and_memsets_are_complete_with_any_number_of_threads() {
    for threads in ["1", "7"] {
        isolated(&[("UNDERSTUDY_THREADS", threads)], || {
            Driver::ours().enter();
            let width = 1001;
            let height = 700;
            let depth = 5;
            let pitch = 1028;
            let rows = 703;
            let source: Vec<u8> = (0..width * height * depth).map(|at| (at % 251) as u8).collect();
            let bytes = pitch * rows * depth;
            let allocation = try_allocate(bytes + 4).unwrap();
            cu!(cuMemsetD32_v2(allocation + 4, 0x0403_0201, bytes / 4));
            let copy = CUDA_MEMCPY3D {
                srcMemoryType: CU_MEMORYTYPE_HOST,
                srcHost: source.as_ptr().cast(),
                dstMemoryType: CU_MEMORYTYPE_DEVICE,
                dstDevice: allocation + 4,
                dstXInBytes: 3,
                dstY: 2,
                dstPitch: pitch,
                dstHeight: rows,
                WidthInBytes: width,
                Height: height,
                Depth: depth,
                ..Default::default()
            };
            cu!(cuMemcpy3D_v2(&copy));
            let mut expected = [1, 2, 3, 4].repeat(bytes / 4);
            for (index, row) in source.chunks(width).enumerate() {
                expected[(index / height * rows + index % height + 2) * pitch + 3..][..width].copy_from_slice(row);
            }
            assert!(download(allocation + 4, bytes) == expected);

            cu!(cuMemcpyDtoD_v2(allocation, allocation + 4, bytes));
            assert!(download(allocation, bytes) == expected, "a copy onto itself");
        });
    }
}

#[test]
fn a_buffer_grows_by_more_pieces_than_there_are_descriptors() {
    isolated(&[("UNDERSTUDY_MEMORY", "16G")], || {
        Driver::ours().enter();
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        let piece = 2 * MIB;
        let pieces = 2000;
        let mut start = 0;
        cu!(cuMemAddressReserve(&mut start, pieces * piece, 0, 0, 0));
        for at in (start..).step_by(piece).take(pieces) {
            let handle = physical(piece);
            cu!(cuMemMap(at, piece, 0, handle, 0));
            cu!(cuMemRelease(handle));
        }
        let grant = CUmemAccessDesc { location: DEVICE, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        cu!(cuMemSetAccess(start, pieces * piece, &grant, 1));
        let boundaries = || (start + piece as u64 - 2..).step_by(piece).take(pieces - 1).zip(0u16..);
        for (boundary, index) in boundaries() {
            cu!(cuMemsetD16_v2(boundary, index, 2));
        }
        for (boundary, index) in boundaries() {
            assert_eq!(download(boundary, 4), index.to_le_bytes().repeat(2));
        }
        assert!(descriptors() <= before + 1);
        cu!(cuMemUnmap(start, pieces * piece));
        assert_eq!(free_and_total().0, 16 << 30);
    });
}

#[test]
fn a_pointer_imported_through_a_pool_is_the_same_memory() {
    Driver::ours().enter();
    let type_ = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    let properties = CUmemPoolProps {
        allocType: CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: type_,
        location: DEVICE,
        ..Default::default()
    };
    let mut pool = CUmemoryPool::NULL;
    let mut imported = CUmemoryPool::NULL;
    let mut descriptor = 0i32;
    cu!(cuMemPoolCreate(&mut pool, &properties));
    cu!(cuMemPoolExportToShareableHandle((&raw mut descriptor).cast(), pool, type_, 0));
    cu!(cuMemPoolImportFromShareableHandle(&mut imported, descriptor as usize as *mut c_void, type_, 0));

    let mut original = 0;
    let mut view = 0;
    let mut data = CUmemPoolPtrExportData::default();
    cu!(cuMemAllocFromPoolAsync(&mut original, 10_000, pool, CUstream::NULL));
    cu!(cuMemsetD8_v2(original, 1, 10_000));
    cu!(cuMemPoolExportPointer(&mut data, original));
    cu!(cuMemPoolImportPointer(&mut view, imported, &mut data));
    cu!(cuMemsetD8_v2(view + 9999, 2, 1));
    assert_ne!(view, original);
    assert_eq!([view, original].map(|start| download(start + 9998, 2)), [[1, 2]; 2]);
    for pointer in [view, original] {
        cu!(cuMemFreeAsync(pointer, CUstream::NULL));
    }
    for pool in [imported, pool] {
        cu!(cuMemPoolDestroy(pool));
    }
}

#[test]
fn a_32_bit_call_writes_four_bytes_and_its_pointers_work() {
    isolated(&[("UNDERSTUDY_MEMORY", "8G")], || {
        const UNTOUCHED: u32 = 0xaaaa_aaaa;
        let mut context = CUcontext::NULL;
        cu!(cuInit(0));
        cu!(cuCtxCreate(&mut context, 0, 0));
        // Each result is followed by a word that a 64-bit write would overwrite.
        let mut words = [UNTOUCHED; 14];
        let [pointer, pitch, base, size, free, total, mapped] = std::array::from_fn(|index| &raw mut words[2 * index]);
        let mut host = null_mut();
        cu!(cuMemAllocPitch(pointer, pitch, 100, 3, 4));
        cu!(cuMemGetAddressRange(base, size, *pointer + 7));
        cu!(cuMemGetInfo(free, total));
        cu!(cuMemAllocHost(&mut host, 4));
        cu!(cuMemHostGetDevicePointer(mapped, host, 0));
        cu!(cuMemsetD2D8(*pointer, *pitch, 5, 100, 3));
        cu!(cuMemcpyDtoD(*mapped, *pointer + 2 * *pitch + 96, 4));

        // SAFETY: this is the pinned allocation of four bytes.
        assert_eq!(unsafe { host.cast::<u32>().read() }, 0x0505_0505);
        let (results, guards): (Vec<_>, Vec<_>) = words.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
        assert_eq!(results[1..6], [512, results[0], 1536, u32::MAX, u32::MAX]);
        assert_eq!(guards, [UNTOUCHED; 7]);
    });
}
