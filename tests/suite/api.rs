//! The driver API, called through the built library: what the conformance cases cannot ask of NVIDIA's driver.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::thread;

use cuda_types::*;
use understudy_testkit::{Driver, check, isolated};

/// Calls `create` with an output parameter, expects success, and gives what it wrote.
fn output_of<T: Default>(create: impl FnOnce(&mut T) -> CUresult) -> T {
    let mut result = T::default();
    check(create(&mut result));
    result
}

fn kernel(cu: &Driver, body: &str) -> CUfunction {
    let text = format!(".version 7.0\n.target sm_75\n.address_size 64\n.entry k() {{ {body} }}\0");
    // SAFETY: both strings end in a NUL.
    unsafe {
        let module = output_of(|module| cu.cuModuleLoadData(module, text.as_ptr().cast()));
        output_of(|function| cu.cuModuleGetFunction(function, module, c"k".as_ptr()))
    }
}

fn launch(cu: &Driver, function: CUfunction, stream: CUstream) -> CUresult {
    // SAFETY: the kernel has no parameters.
    unsafe { cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, null_mut(), null_mut()) }
}

#[test]
fn no_entry_point_crashes_on_zeroes() {
    macro_rules! call_all {
        ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
            // SAFETY: every argument may be zero as a value, and the driver promises to refuse a null pointer.
            [$((stringify!($symbol), (|cu| unsafe { cu.$symbol($(std::mem::zeroed::<$ty>()),*) }) as fn(&Driver) -> CUresult)),*]
        };
    }
    isolated(&[], || {
        for (symbol, call) in entry_points!(call_all) {
            let cu = Driver::ours();
            cu.enter();
            let result = call(cu);
            assert!(result.name().is_some() && result != CUDA_ERROR_UNKNOWN, "{symbol} gave {result:?}");
        }
    });
}

#[test]
fn an_unsupported_entry_point_says_so_once() {
    let outcome = isolated(&[], || {
        let cu = Driver::ours();
        cu.enter();
        // SAFETY: it has no parameters.
        assert_eq!([(); 2].map(|()| unsafe { cu.cuGLInit() }), [CUDA_ERROR_NOT_SUPPORTED; 2]);
    });
    if let Some(outcome) = outcome {
        assert_eq!(outcome.stderr, "understudy: cuGLInit is not supported\n");
    }
}

#[test]
fn hiding_every_device_fails_initialisation_quietly() {
    let outcome = isolated(&[("CUDA_VISIBLE_DEVICES", "")], || {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { Driver::ours().cuInit(0) }, CUDA_ERROR_NO_DEVICE)
    });
    if let Some(outcome) = outcome {
        assert_eq!(outcome.stderr, "");
    }
}

#[test]
fn eager_loading_is_reported_and_has_kernels_loaded() {
    isolated(&[("CUDA_MODULE_LOADING", "eager")], || {
        let cu = Driver::ours();
        let text = c".version 7.0\n.target sm_75\n.address_size 64\n.entry k() { ret; }";
        cu.enter();
        // SAFETY: the text ends in a NUL, and each result is a live local.
        unsafe {
            let module = output_of(|module| cu.cuModuleLoadData(module, text.as_ptr().cast()));
            let function = output_of(|function| cu.cuModuleEnumerateFunctions(function, 1, module));
            assert_eq!(output_of(|mode| cu.cuModuleGetLoadingMode(mode)), CU_MODULE_EAGER_LOADING);
            assert_eq!(output_of(|state| cu.cuFuncIsLoaded(state, function)), CU_FUNCTION_LOADING_STATE_LOADED);
        }
    });
}

#[test]
fn the_log_gives_the_cause_of_a_failure() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    extern "system" fn count_call(_: *mut c_void, _: CUlogLevel, _: *mut c_char, _: usize) {
        CALLS.fetch_add(1, Ordering::Relaxed);
    }
    const LINE: &str = "[CUDA][E] cuStreamCreate returned CUDA_ERROR_INVALID_VALUE: unknown stream flags\n";
    // SAFETY: every pointer is to a live local of the right size.
    let outcome = isolated(&[("CUDA_LOG_FILE", "stderr")], || unsafe {
        let cu = Driver::ours();
        cu.enter();
        let listener = output_of(|handle| cu.cuLogsRegisterCallback(Some(count_call), null_mut(), handle));
        let mut iterator = output_of(|iterator| cu.cuLogsCurrent(iterator, 0));
        cu.cuStreamCreate(&mut CUstream::default(), 77);
        check(cu.cuLogsUnregisterCallback(listener));
        for expected in [LINE, ""] {
            let mut text = [1; 256];
            let mut size = 256;
            check(cu.cuLogsDumpToMemory(&mut iterator, text.as_mut_ptr(), &mut size, 0));
            assert_eq!((CStr::from_ptr(text.as_ptr()).to_str(), size), (Ok(expected), expected.len()));
        }
        assert_eq!(CALLS.load(Ordering::Relaxed), 1);
    });
    if let Some(outcome) = outcome {
        assert_eq!(outcome.stderr, LINE);
    }
}

#[test]
fn a_callback_behind_a_fault_is_told_of_it() {
    static STATUS: AtomicU32 = AtomicU32::new(u32::MAX);
    extern "system" fn record_status(_: CUstream, status: CUresult, _: *mut c_void) {
        STATUS.store(status.0, Ordering::Release);
    }
    // SAFETY: the word is the driver's own pinned memory.
    isolated(&[], || unsafe {
        let cu = Driver::ours();
        cu.enter();
        let gate: *mut c_void = output_of(|gate| cu.cuMemAllocHost_v2(gate, 4));
        gate.cast::<u32>().write_volatile(0);
        check(cu.cuStreamWaitValue32_v2(CUstream::NULL, gate as u64, 1, CU_STREAM_WAIT_VALUE_EQ.0));
        check(launch(cu, kernel(cu, ".reg .b64 p; mov.b64 p, 0; st.global.u32 [p], 1;"), CUstream::NULL));
        check(cu.cuStreamAddCallback(CUstream::NULL, Some(record_status), null_mut(), 0));
        gate.cast::<u32>().write_volatile(1);
        while STATUS.load(Ordering::Acquire) == u32::MAX {
            thread::yield_now();
        }
        assert_eq!(CUresult(STATUS.load(Ordering::Acquire)), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_green_context_reports_its_share_and_runs_the_primary_contexts_kernels() {
    // SAFETY: every pointer is to a live local.
    isolated(&[("UNDERSTUDY_MULTIPROCESSORS", "3")], || unsafe {
        let cu = Driver::ours();
        let primary = cu.enter();
        let function = kernel(cu, "ret;");
        let whole = output_of(|whole| cu.cuDeviceGetDevResource(0, whole, CU_DEV_RESOURCE_TYPE_SM));
        let mut groups = 1;
        let mut rest = CUdevResource::default();
        let mut part = output_of(|part| cu.cuDevSmResourceSplitByCount(part, &mut groups, &whole, &mut rest, 0, 2));
        assert_eq!([part, rest].map(|it| it.inner.sm.smCount), [2, whole.inner.sm.smCount - 2]);

        let descriptor = output_of(|descriptor| cu.cuDevResourceGenerateDesc(descriptor, &mut part, 1));
        let green = output_of(|green| cu.cuGreenCtxCreate(green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM.0));
        let stream = output_of(|stream| cu.cuGreenCtxStreamCreate(stream, green, CU_STREAM_NON_BLOCKING.0, 0));
        assert_eq!(output_of(|it| cu.cuStreamGetDevResource(stream, it, CU_DEV_RESOURCE_TYPE_SM)).inner.sm.smCount, 2);
        let mut owner = CUcontext::NULL;
        let mut green_owner = CUgreenCtx::NULL;
        check(cu.cuStreamGetCtx_v2(stream, &mut owner, &mut green_owner));
        assert_eq!((owner, green_owner), (primary, green));
        check(launch(cu, function, stream));

        check(cu.cuCtxSetCurrent(output_of(|context| cu.cuCtxFromGreenCtx(context, green))));
        let memory = output_of(|memory| cu.cuMemAlloc_v2(memory, 4));
        check(cu.cuGreenCtxDestroy(green));
        check(cu.cuCtxSetCurrent(primary));
        check(cu.cuMemFree_v2(memory));
        check(cu.cuStreamDestroy_v2(stream));
    });
}

#[test]
fn handles_can_be_destroyed_under_a_thread_that_uses_them() {
    let cu = Driver::ours();
    cu.enter();
    let function = kernel(cu, "ret;");
    let latest_stream = AtomicUsize::new(0);
    let latest_event = AtomicUsize::new(0);
    // SAFETY: every pointer is to a live local; handles are never followed.
    thread::scope(|scope| unsafe {
        let destroyer = scope.spawn(|| {
            cu.enter();
            for _ in 0..2000 {
                let stream = output_of(|it| cu.cuStreamCreate(it, 1));
                let event = output_of(|it| cu.cuEventCreate(it, 0));
                cu.cuStreamDestroy_v2(CUstream(latest_stream.swap(stream.0, Ordering::Relaxed)));
                cu.cuEventDestroy_v2(CUevent(latest_event.swap(event.0, Ordering::Relaxed)));
            }
        });
        while !destroyer.is_finished() {
            let stream = CUstream(latest_stream.load(Ordering::Relaxed));
            let event = CUevent(latest_event.load(Ordering::Relaxed));
            for result in [launch(cu, function, stream), cu.cuEventRecord(event, stream), cu.cuEventSynchronize(event)]
            {
                assert!([CUDA_SUCCESS, CUDA_ERROR_INVALID_HANDLE].contains(&result), "{result:?}");
            }
        }
    });
}
