//! The jobs that the benchmark runs in a child process. Each job prints its figures on one line.

use std::ffi::CString;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cuda_types::*;
use understudy_testkit::{Driver, check};

use crate::generate::{Kernel, THREADS, input};

pub const IDLE: Duration = Duration::from_secs(2);

/// Loads the image, runs the kernel once on `blocks` and checks it. Gives the time from the load to the result.
fn run(image: &str, kernel: &Kernel, blocks: u32) -> Duration {
    let mut image = std::fs::read(image).expect("the parent wrote it");
    image.push(0);
    let driver = Driver::ours();
    let name = CString::new(kernel.name()).expect("no NUL");
    driver.enter();
    let mut data: Vec<u32> = (0..THREADS).map(input).collect();
    let mut module = CUmodule::NULL;
    let mut function = CUfunction::NULL;
    let mut source = 0;
    let mut result = 0;
    let bytes = 4 * data.len();
    let start = Instant::now();
    // SAFETY: each pointer is to live memory of the size that goes with it, and the arguments are the kernel's.
    unsafe {
        check(driver.cuModuleLoadData(&mut module, image.as_ptr().cast()));
        check(driver.cuModuleGetFunction(&mut function, module, name.as_ptr()));
        check(driver.cuMemAlloc_v2(&mut source, bytes));
        check(driver.cuMemAlloc_v2(&mut result, bytes));
        check(driver.cuMemcpyHtoD_v2(source, data.as_ptr().cast(), bytes));
        let mut arguments = [(&raw mut source).cast(), (&raw mut result).cast()];
        let arguments = arguments.as_mut_ptr();
        check(driver.cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, CUstream::NULL, arguments, null_mut()));
        check(driver.cuMemcpyDtoH_v2(data.as_mut_ptr().cast(), result, bytes));
    }
    let elapsed = start.elapsed();
    assert!(data.into_iter().eq((0..THREADS).map(|thread| kernel.answer(thread))), "the kernel's result is wrong");
    elapsed
}

/// A number from a file of `/proc` that has one to a line, after its name.
fn status(file: impl AsRef<std::path::Path>, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// Prints the seconds to the first result, and the peak memory in bytes. The peak that the parent gets from `wait`
/// would include the parent's own.
pub fn first_result(image: &str, kernel: &Kernel) {
    let elapsed = run(image, kernel, 1);
    println!("{} {}", elapsed.as_secs_f64(), status("/proc/self/status", "VmHWM:").expect("Linux gives it") << 10);
}

/// What the threads other than the main one have used so far.
struct ThreadUsage {
    cpu_nanoseconds: u64,
    wake_ups: u64,
}

fn usage_of_other_threads() -> ThreadUsage {
    let mut usage = ThreadUsage { cpu_nanoseconds: 0, wake_ups: 0 };
    let threads = std::fs::read_dir("/proc/self/task").expect("Linux lists threads").flatten();
    for thread in threads.filter(|thread| thread.file_name() != *std::process::id().to_string()) {
        let read = |file, name| status(thread.path().join(file), name).expect("the thread lives");
        usage.cpu_nanoseconds += read("schedstat", "");
        usage.wake_ups += read("status", "voluntary_ctxt_switches:");
    }
    usage
}

/// Works enough to start the driver's threads. Prints the CPU seconds that they then use while the program sleeps, and
/// how often they wake.
pub fn idle(image: &str, kernel: &Kernel) {
    run(image, kernel, 64);
    std::thread::sleep(IDLE / 10);
    let before = usage_of_other_threads();
    std::thread::sleep(IDLE);
    let after = usage_of_other_threads();
    let seconds = (after.cpu_nanoseconds - before.cpu_nanoseconds) as f64 / 1e9;
    println!("{seconds} {}", after.wake_ups - before.wake_ups);
}
