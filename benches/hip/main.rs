//! Times what the driver adds to a call of HIP. Its calls go to a HIP that does nothing, and alternate with the same
//! calls made directly.

#[path = "../calls/mod.rs"]
mod calls;
#[path = "../report/mod.rs"]
mod report;

use std::env;
use std::process::Command;
use std::ptr::null_mut;

use cuda_types::{CUevent, CUfunction, CUmodule, CUstream};
use hip_runtime_sys::Hip;
use understudy_testkit::{Driver, Nvcc, hip, with_test_settings};

use calls::{EMPTY_KERNEL, compare, cu};

const LIBRARY: &str = "UNDERSTUDY_HIP_LIBRARY";
const WORKER: &str = "--worker";

fn main() {
    if env::args().any(|argument| argument == WORKER) {
        return measure();
    }
    let real = hip::library();
    let link = format!("-Xlinker=--no-as-needed,{},-rpath,{}", real.display(), real.with_file_name("").display());
    let no_op =
        Nvcc::new("benches/hip/no_op.c").flags(["-shared", "-Xcompiler=-fPIC", "-cudart=none", "-O2", &link]).program();
    let mut worker = Command::new(env::current_exe().expect("the running program has a path"));
    with_test_settings(&mut worker).envs(hip::variables("gfx1100")).env(LIBRARY, no_op).arg(WORKER);
    assert!(worker.status().expect("the benchmark can start itself").success());
}

fn measure() {
    let driver = Driver::ours();
    driver.enter();
    let mut module = CUmodule::NULL;
    let mut kernel = CUfunction::NULL;
    let mut stream = CUstream::NULL;
    let mut event = CUevent::NULL;
    let mut words = 0;
    cu!(driver.cuModuleLoadData(&mut module, EMPTY_KERNEL.as_ptr().cast()));
    cu!(driver.cuModuleGetFunction(&mut kernel, module, c"empty".as_ptr()));
    cu!(driver.cuStreamCreate(&mut stream, 0));
    cu!(driver.cuEventCreate(&mut event, 0));
    // SAFETY: the library is the one that the driver has loaded.
    let hip = unsafe { libloading::Library::new(env::var_os(LIBRARY).expect("it is set")).and_then(|it| Hip::of(it)) };
    let hip = hip.expect("it has HIP's functions");
    macro_rules! direct {
        ($($function:ident $arguments:tt),*) => {
            // SAFETY: these functions do nothing, but for one that writes its result.
            || unsafe { $((hip.$function) $arguments;)* }
        };
    }

    let allocate = || {
        cu!(driver.cuMemAlloc_v2(&mut words, 4096));
        cu!(driver.cuMemFree_v2(words));
    };
    // The name of each baseline is the number of HIP calls that it makes.
    let mut rows = vec![compare("Allocate and free", allocate, "2", direct!(hipMalloc(&mut 0, 4096), hipFree(0)))];
    cu!(driver.cuMemAlloc_v2(&mut words, 4096));
    let launch = || cu!(driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, stream, null_mut(), null_mut()));
    let copy = || cu!(driver.cuMemcpyDtoDAsync_v2(words, words + 4, 4, stream));
    let memset = || cu!(driver.cuMemsetD32Async(words, 0, 1, stream));
    let memset_and_wait = || {
        memset();
        cu!(driver.cuStreamSynchronize(stream));
    };
    let record = direct!(hipEventCreateWithFlags(&mut 0, 0), hipEventRecord(0, 0), hipEventDestroy(0));
    launch();
    rows.extend([
        compare(
            "Launch",
            launch,
            "1",
            direct!(hipModuleLaunchKernel(0, 1, 1, 1, 32, 1, 1, 0, 0, null_mut(), null_mut())),
        ),
        compare("Copy", copy, "1", direct!(hipMemcpyAsync(0, 0, 4, 0, 0))),
        compare("Memset", memset, "1", direct!(hipMemsetD32Async(0, 0, 1, 0))),
        compare(
            "Memset and wait",
            memset_and_wait,
            "2",
            direct!(hipMemsetD32Async(0, 0, 1, 0), hipStreamSynchronize(0)),
        ),
        compare("Record an event", || cu!(driver.cuEventRecord(event, stream)), "3", record),
    ]);

    report::heading("Calls through HIP");
    report::table(&["Operation", "Calls of HIP", "Through the driver", "Directly", "Added"]);
    for row in rows {
        let times = [row.ours, row.peer, row.ours - row.peer].map(report::time);
        report::row(row.name, [row.peer_name.to_owned()].into_iter().chain(times));
    }
}
