//! Times allocation, copies and an empty launch through the C API, each beside its counterpart on the host.
//!
//! A figure is the best of many rounds, in which the two alternate. Allocations and copies are timed again with a
//! million allocations alive, which should cost at most twice as much.

#[path = "../calls/mod.rs"]
mod calls;
#[path = "../report/mod.rs"]
mod report;

use std::hint::black_box;
use std::ptr::null_mut;

use cuda_types::*;
use understudy_testkit::Driver;

use calls::{Comparison, EMPTY_KERNEL, compare, cu};

const KIB: usize = 1 << 10;
const LARGE: usize = 64 << 20;

fn allocate(driver: &Driver, bytes: usize) -> CUdeviceptr {
    let mut pointer = 0;
    cu!(driver.cuMemAlloc_v2(&mut pointer, bytes));
    pointer
}

fn measure(driver: &Driver) -> Vec<Comparison> {
    let malloc = |bytes| move || drop(black_box(Vec::<u8>::with_capacity(black_box(bytes))));
    let plain = |bytes| move || cu!(driver.cuMemFree_v2(allocate(driver, bytes)));
    let ordered = || {
        let mut pointer = 0;
        cu!(driver.cuMemAllocAsync(&mut pointer, 4 * KIB, CUstream::NULL));
        cu!(driver.cuMemFreeAsync(pointer, CUstream::NULL));
    };
    let [small, large, other] = [4 * KIB, LARGE, LARGE].map(|bytes| allocate(driver, bytes));
    let source = vec![1u8; LARGE];
    let mut target = vec![2u8; LARGE];
    let mut peer_target = vec![3u8; LARGE];
    let mut memcpy = |bytes: usize| black_box(&mut peer_target[..bytes]).copy_from_slice(&source[..black_box(bytes)]);
    let upload = |to, bytes| cu!(driver.cuMemcpyHtoD_v2(to, source.as_ptr().cast(), bytes));
    let mut download = |from, bytes| cu!(driver.cuMemcpyDtoH_v2(target.as_mut_ptr().cast(), from, bytes));
    let rows = vec![
        compare("Allocate and free 4 KiB", plain(4 * KIB), "`malloc`", malloc(4 * KIB)),
        compare("Allocate and free 64 MiB", plain(LARGE), "`malloc`", malloc(LARGE)),
        compare("Allocate and free 4 KiB in a stream", ordered, "`malloc`", malloc(4 * KIB)),
        compare("Copy 4 bytes to the device", || upload(small, 4), "`memcpy`", || memcpy(4)),
        compare("Copy 4 bytes from the device", || download(small, 4), "`memcpy`", || memcpy(4)),
        compare("Copy 64 MiB to the device", || upload(large, LARGE), "`memcpy`", || memcpy(LARGE)),
        compare("Copy 64 MiB from the device", || download(large, LARGE), "`memcpy`", || memcpy(LARGE)),
        compare(
            "Copy 64 MiB within the device",
            || cu!(driver.cuMemcpyDtoD_v2(other, large, LARGE)),
            "`memcpy`",
            || memcpy(LARGE),
        ),
    ];
    for pointer in [small, large, other] {
        cu!(driver.cuMemFree_v2(pointer));
    }
    rows
}

/// The baseline is a round trip to a sleeping thread, which is what a launch would cost if workers did not spin and
/// the waiting thread did not help.
fn measure_launch(driver: &Driver) -> Comparison {
    let mut module = CUmodule::NULL;
    let mut kernel = CUfunction::NULL;
    cu!(driver.cuModuleLoadData(&mut module, EMPTY_KERNEL.as_ptr().cast()));
    cu!(driver.cuModuleGetFunction(&mut kernel, module, c"empty".as_ptr()));
    let launch = || {
        cu!(driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, CUstream::NULL, null_mut(), null_mut()));
        cu!(driver.cuStreamSynchronize(CUstream::NULL));
    };
    static BARRIER: std::sync::Barrier = std::sync::Barrier::new(2);
    std::thread::spawn(|| {
        loop {
            BARRIER.wait();
        }
    });
    let round_trip = || {
        BARRIER.wait();
        BARRIER.wait();
    };
    compare("Launch an empty kernel and wait", launch, "Waking a thread", round_trip)
}

fn main() {
    let driver = Driver::ours();
    driver.enter();
    let mut rows = measure(driver);
    rows.push(measure_launch(driver));
    // Of 64 bytes to 4 KiB.
    for index in 0..1_000_000 {
        allocate(driver, 1 << (6 + index % 7));
    }
    let crowded = measure(driver);

    report::heading("Memory and launches");
    report::table(&["Operation", "Time", "Peer", "Peer's time", "Time / peer's", "With a million allocations alive"]);
    for (index, Comparison { name, ours, peer_name, peer }) in rows.into_iter().enumerate() {
        let crowded = crowded.get(index).map(|row| format!("{:.2}x", row.ours / ours)).unwrap_or_default();
        let ratio = format!("{:.2}x", ours / peer);
        report::row(name, [report::time(ours), peer_name.into(), report::time(peer), ratio, crowded]);
    }
}
