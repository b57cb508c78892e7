// Streams, events, host functions and stream memory operations.

#include "harness.h"

constexpr unsigned NON_BLOCKING = CU_STREAM_NON_BLOCKING;

extern "C" CUresult cuStreamQuery_ptsz(CUstream), cuStreamGetId_ptsz(CUstream, unsigned long long *);

// Whether work put on `later` has to wait for work on `earlier`.
static bool waits_for(CUstream later, CUstream earlier) {
    CUevent after = event();
    Gate gate(earlier, Gate::SHORT * 10);
    OK(cuEventRecord(after, later));
    OK(cuEventSynchronize(after));
    return gate.passed();
}

static CUevent recorded(unsigned flags = 0, CUstream on = nullptr) {
    CUevent made = event(flags);
    OK(cuEventRecord(made, on));
    OK(cuEventSynchronize(made));
    return made;
}

static void in_host_function(std::function<void()> body) {
    OK(cuLaunchHostFunc(nullptr, [](void *body) { (*static_cast<std::function<void()> *>(body))(); }, &body));
    OK(cuStreamSynchronize(nullptr));
}

CASE(create_and_destroy) {
    CALL(cuStreamCreate(&s, 0));
    CALL(cuStreamQuery(s));
    CALL(cuStreamSynchronize(s));
    CALL(cuStreamDestroy(s));
}
CASE(create_misuse) {
    CALL(cuStreamCreate(0, 0));
    EACH (flags, 2, 0x100) CALL(cuStreamCreate(&s, flags));
}
CASE(destroy_built_in) {
    EACH (handle, 0, 1, 2) CALL(cuStreamDestroy(handle));
}
CASE(flags) {
    EACH (flags, 0, 1) CALL(cuStreamGetFlags(stream(flags), &u)), SHOW(u);
    CALL(cuStreamGetFlags(stream(), 0));
}
CASE(built_in_streams) {
    EACH (handle, 0, 1, 2)
        CALL(cuStreamGetFlags(handle, &u)), SHOW(u), CALL(cuStreamGetPriority(handle, &i)), SHOW(i),
            CALL(cuStreamGetCtx(handle, &ctx)), SHOW(ctx == current());
}
CASE(priorities_are_clamped) {
    EACH (priority, 0, -1, -100, 100)
        CALL(cuStreamCreateWithPriority(&s, 0, priority)), OK(cuStreamGetPriority(s, &i)), SHOW(i);
}
CASE(owner) {
    s = stream();
    CALL(cuStreamGetCtx(s, &ctx));
    SHOW(ctx == current());
    CALL(cuStreamGetDevice(s, &i));
    SHOW(i);
    CALL(cuStreamGetCtx(s, 0));
}
CASE(no_green_context) {
    CUgreenCtx green;
    CALL(cuStreamGetCtx_v2(stream(), &ctx, &green));
    SHOW(green);
}
CASE(ids_differ) {
    CALL(cuStreamGetId(stream(), &id));
    CALL(cuStreamGetId(stream(), &other_id));
    SHOW(id == other_id);
    CALL(cuStreamGetId(0, 0));
}
CASE(null_is_legacy) {
    OK(cuStreamGetId(0, &id));
    OK(cuStreamGetId(CU_STREAM_LEGACY, &other_id));
    SHOW(id == other_id);
}
CASE(null_is_per_thread_with_suffix) {
    OK(cuStreamGetId_ptsz(0, &id));
    OK(cuStreamGetId(CU_STREAM_PER_THREAD, &other_id));
    SHOW(id == other_id);
    Gate gate(CU_STREAM_PER_THREAD);
    CALL(cuStreamQuery_ptsz(0));
}
CASE(each_thread_has_its_own) {
    ctx = current();
    Gate gate(CU_STREAM_PER_THREAD);
    on_new_thread([&] {
        OK(cuCtxSetCurrent(ctx));
        CALL(cuStreamQuery(CU_STREAM_PER_THREAD));
    });
}
CASE(attributes) {
    CUstreamAttrValue value = {};
    s = stream();
    CALL(cuStreamGetAttribute(s, Any(3), &value));
    SHOW(value.syncPolicy);
    value.syncPolicy = Any(3);
    CALL(cuStreamSetAttribute(s, Any(3), &value));
    auto other = stream();
    CALL(cuStreamCopyAttributes(other, s));
    value = {};
    OK(cuStreamGetAttribute(other, Any(3), &value));
    SHOW(value.syncPolicy);
}
CASE(priority_attribute) {
    CUstreamAttrValue value = {};
    s = stream();
    value.priority = -1;
    CALL(cuStreamSetAttribute(s, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value));
    OK(cuStreamGetPriority(s, &i));
    SHOW(i);
}
CASE(attribute_misuse) {
    CUstreamAttrValue value = {};
    EACH (which, 2, 999)
        CALL(cuStreamGetAttribute(stream(), which, &value)), CALL(cuStreamSetAttribute(stream(), which, &value));
    CALL(cuStreamGetAttribute(stream(), Any(3), 0));
}
CASE(busy_stream) {
    s = stream();
    Gate gate(s);
    CALL(cuStreamQuery(s));
    gate.open();
    CALL(cuStreamSynchronize(s));
    CALL(cuStreamQuery(s));
}
CASE(work_runs_in_order) {
    auto d = device();
    f = kernel("append"), s = stream();
    for (i = 1; i < 7; i++) OK(launch(f, s, 1, d, i));
    SHOW(word_at(d));
}
CASE(destroy_lets_work_finish) {
    auto d = device();
    s = stream();
    Gate gate(s);
    OK(cuMemsetD8Async(d, 1, 2, s));
    CALL(cuStreamDestroy(s));
    SHOW(gate.passed());
    gate.open();
    OK(cuCtxSynchronize());
    DEVICE_BYTES(d, 4);
}
CASE(legacy_waits_for_blocking) { SHOW(waits_for(0, stream())); }
CASE(blocking_waits_for_legacy) { SHOW(waits_for(stream(), 0)); }
CASE(legacy_waits_for_per_thread) { SHOW(waits_for(0, CU_STREAM_PER_THREAD)); }
CASE(non_blocking_ignores_legacy) {
    SHOW(waits_for(stream(NON_BLOCKING), 0));
    SHOW(waits_for(0, stream(NON_BLOCKING)));
}
CASE(blocking_streams_are_independent) {
    SHOW(waits_for(stream(), stream()));
    SHOW(waits_for(CU_STREAM_PER_THREAD, stream()));
}
CASE(legacy_query_sees_blocking) {
    Gate gate(stream());
    CALL(cuStreamQuery(0));
}
CASE(blocking_query_and_legacy_work) {
    s = stream();
    Gate gate(0);
    CALL(cuStreamQuery(s));
}
CASE(legacy_synchronize_waits_for_blocking) {
    Gate gate(stream(), Gate::SHORT);
    CALL(cuStreamSynchronize(0));
    SHOW(gate.passed());
}
CASE(context_waits_for_all) {
    Gate gate(stream(NON_BLOCKING), Gate::SHORT);
    CALL(cuCtxSynchronize());
    SHOW(gate.passed());
}
CASE(kernel_overtakes_held_stream) {
    auto d = device();
    f = kernel("append"), s = stream();
    OK(launch(f, s, 1, d, 1));
    OK(cuStreamSynchronize(s));
    auto held = stream();
    Gate gate(held);
    OK(launch(f, held, 1, d, 3));
    OK(launch(f, s, 1, d, 2));
    OK(cuStreamSynchronize(s));
    gate.open();
    SHOW(word_at(d));
}

CASE(event_flags) {
    EACH (flags, 0, 1, 2, 3, 4, 6, 8) CALL(cuEventCreate(&e, flags));
    CALL(cuEventCreate(0, 0));
}
CASE(null_event) {
    CALL(cuEventRecord(0, 0));
    CALL(cuEventQuery(0));
    CALL(cuEventSynchronize(0));
    CALL(cuEventDestroy(0));
    CALL(cuStreamWaitEvent(0, 0, 0));
    CALL(cuEventElapsedTime(&real, 0, recorded()));
}
CASE(event_never_recorded) {
    e = event();
    CALL(cuEventQuery(e));
    CALL(cuEventSynchronize(e));
    CALL(cuStreamWaitEvent(0, e, 0));
    CALL(cuEventElapsedTime(&real, e, recorded()));
}
CASE(event_pending) {
    s = stream(), e = event();
    auto start = recorded();
    Gate gate(s);
    OK(cuEventRecord(e, s));
    CALL(cuEventQuery(e));
    CALL(cuEventElapsedTime(&real, start, e));
    gate.open();
    CALL(cuEventSynchronize(e));
    CALL(cuEventQuery(e));
}
CASE(event_recorded_again) {
    s = stream(), e = event();
    auto idle = stream();
    Gate gate(s);
    OK(cuEventRecord(e, s));
    OK(cuEventRecord(e, idle));
    CALL(cuEventSynchronize(e));
    SHOW(gate.passed());
}
CASE(wait_takes_the_record_of_its_time) {
    s = stream(), e = event();
    auto waiter = stream(), idle = stream();
    Gate gate(s);
    OK(cuEventRecord(e, s));
    OK(cuStreamWaitEvent(waiter, e, 0));
    OK(cuEventRecord(e, idle));
    OK(cuEventSynchronize(e));
    CALL(cuStreamQuery(waiter));
}
CASE(wait_orders_two_streams) {
    auto d = device();
    f = kernel("append"), s = stream(), e = event();
    auto other = stream();
    Gate gate(s, Gate::SHORT);
    OK(launch(f, s, 1, d, 1));
    OK(cuEventRecord(e, s));
    CALL(cuStreamWaitEvent(other, e, 0));
    OK(launch(f, other, 1, d, 2));
    SHOW(word_at(d));
}
CASE(destroy_pending_event) {
    s = stream(), e = event();
    auto waiter = stream();
    Gate gate(s);
    OK(cuEventRecord(e, s));
    OK(cuStreamWaitEvent(waiter, e, 0));
    CALL(cuEventDestroy(e));
    SHOW(gate.passed());
    gate.open();
    CALL(cuStreamSynchronize(waiter));
}
CASE(event_outlives_stream) {
    s = stream(), e = recorded(0, s);
    OK(cuStreamDestroy(s));
    CALL(cuEventQuery(e));
    CALL(cuEventElapsedTime(&real, e, e));
    SHOW(real == 0);
}
CASE(wait_flags) {
    EACH (flags, 1, 2) CALL(cuStreamWaitEvent(stream(), recorded(), flags));
}
CASE(record_flags) {
    EACH (flags, 0, 1, 2) CALL(cuEventRecordWithFlags(event(), stream(), flags));
}
CASE(elapsed_time) {
    auto start = recorded();
    Gate gate(0, 20);
    e = recorded();
    CALL(cuEventElapsedTime(&real, start, e));
    SHOW(real >= 19);
    CALL(cuEventElapsedTime(&real, e, start));
    SHOW(real <= -19);
}
CASE(elapsed_time_misuse) {
    CALL(cuEventElapsedTime(&real, recorded(CU_EVENT_DISABLE_TIMING), recorded()));
    CALL(cuEventElapsedTime(0, recorded(), recorded()));
}
CASE(ipc_event) {
    CUipcEventHandle handle;
    CALL(cuIpcGetEventHandle(&handle, event()));
    CALL(cuIpcGetEventHandle(&handle, event(6)));
    CALL(cuIpcOpenEventHandle(&e, handle));
}
CASE(refused_exports_and_their_handles) {
    CUipcEventHandle of_event = {{77}};
    CUipcMemHandle of_memory = {{77}};
    SHOW(!cuIpcGetEventHandle(&of_event, event())), SHOW(of_event.reserved[0]);
    SHOW(!cuIpcGetMemHandle(&of_memory, pinned())), SHOW(of_memory.reserved[0]);
}

CASE(host_function_runs_once) {
    i = 0;
    CALL(cuLaunchHostFunc(0, count_call, &i));
    CALL(cuStreamSynchronize(0));
    SHOW(i);
}
CASE(host_function_null) { CALL(cuLaunchHostFunc(0, 0, 0)); }
CASE(host_function_thread) {
    auto caller = std::this_thread::get_id();
    in_host_function([&] { SHOW(std::this_thread::get_id() == caller); });
}
CASE(host_function_sees_earlier_work) {
    auto h = pinned();
    OK(launch(kernel("append"), 0, 1, h, 4));
    in_host_function([&] { SHOW(h.word()); });
}
CASE(host_function_may_not_call) {
    s = stream(), e = event();
    auto d = device();
    in_host_function([&] {
        CALL(cuMemAlloc(&p, 4));
        CALL(cuStreamQuery(s));
        CALL(cuEventQuery(e));
        CALL(cuMemsetD8Async(d, 0, 4, s));
        CALL(cuDeviceGetCount(&i));
        CALL(cuDriverGetVersion(&i));
        CALL(cuCtxGetCurrent(&ctx));
    });
}
ALONE(host_function_may_not_use_contexts_or_devices) {
    CUcontext primary = current(), other = new_context();
    OK(cuCtxSetCurrent(primary));
    in_host_function([&] {
        CALL(cuCtxGetDevice(&i));
        CALL(cuCtxGetFlags(&u));
        CALL(cuCtxGetId(primary, &id));
        CALL(cuCtxGetApiVersion(primary, &u));
        CALL(cuCtxSetCurrent(primary));
        CALL(cuCtxPushCurrent(primary));
        CALL(cuCtxPopCurrent(&ctx));
        CALL(cuCtxDestroy(other));
        CALL(cuDeviceGet(&i, 0));
        CALL(cuDeviceGetAttribute(&i, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0));
        CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
        CALL(cuDevicePrimaryCtxRelease(0));
        CALL(cuDevicePrimaryCtxReset(0));
    });
}
ALONE(host_function_and_other_objects) {
    auto d = device();
    s = stream(), e = event(), m = module(), f = kernel("nothing"), g = graph(), x = instantiate(graph());
    in_host_function([&] {
        CALL(cuPointerGetAttribute(&u, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, d));
        CALL(cuMemGetAddressRange(&p, &size, d));
        CALL(cuMemFreeAsync(d, s));
        CALL(cuFuncGetAttribute(&i, CU_FUNC_ATTRIBUTE_NUM_REGS, f));
        CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&i, f, 32, 0));
        CALL(launch(f, s, 1));
        CALL(cuModuleGetFunction(&f, m, "add"));
        CALL(cuModuleGetFunctionCount(&u, m));
        CALL(cuModuleUnload(m));
        CALL(cuGraphAddEmptyNode(&n, g, nullptr, 0));
        CALL(cuGraphLaunch(x, s));
        CALL(cuGraphUpload(x, s));
        CALL(cuGraphExecDestroy(x));
        CALL(cuGraphDestroy(g));
        CALL(cuStreamGetFlags(s, &u));
        CALL(cuEventRecord(e, s));
        CALL(cuEventDestroy(e));
        CALL(cuStreamDestroy(s));
    });
}
CASE(callback) {
    static CUstream seen;
    s = stream();
    CALL(cuStreamAddCallback(
        s, [](CUstream on, CUresult status, void *into) { seen = on, *(int *)into = status; }, &i, 0));
    OK(cuStreamSynchronize(s));
    SHOW(i);
    SHOW(seen == s);
}
CASE(callback_on_null_stream) {
    OK(cuStreamAddCallback(0, [](CUstream on, CUresult, void *into) { *(CUstream *)into = on; }, &s, 0));
    OK(cuCtxSynchronize());
    SHOW(s);
}
CASE(callback_misuse) {
    CALL(cuStreamAddCallback(0, [](CUstream, CUresult, void *) {}, 0, 1));
    CALL(cuStreamAddCallback(0, 0, 0, 0));
}

// Every wait below is already satisfied or is satisfied by the next statements, so that no stream is left stuck.
CASE(write_values) {
    auto d = device();
    s = stream();
    CALL(cuStreamWriteValue32(s, d, 0x01020304, 0));
    CALL(cuStreamWriteValue64(s, d + 8, 0x1122334455667788, 0));
    DEVICE_BYTES(d, 16);
}
CASE(write_misaligned) {
    CALL(cuStreamWriteValue32(0, device() + 2, 1, 0));
    CALL(cuStreamWriteValue64(0, device() + 4, 1, 0));
}
CASE(write_misuse) {
    CALL(cuStreamWriteValue32(0, 0, 1, 0));
    CALL(cuStreamWriteValue32(0, device(), 1, 0x100));
    CALL(cuStreamWaitValue32(0, 0, 0, 0));
}
CASE(satisfied_waits) {
    auto d = device();
    s = stream();
    OK(cuStreamWriteValue32(s, d, 6, 0));
    CALL(cuStreamWaitValue32(s, d, 5, CU_STREAM_WAIT_VALUE_GEQ));
    CALL(cuStreamWaitValue32(s, d, 6, CU_STREAM_WAIT_VALUE_EQ));
    CALL(cuStreamWaitValue32(s, d, 3, CU_STREAM_WAIT_VALUE_AND));
    CALL(cuStreamWaitValue64(s, d, 1, CU_STREAM_WAIT_VALUE_NOR));
    CALL(cuStreamSynchronize(s));
}
CASE(wait_for_the_host) {
    auto h = pinned();
    s = stream();
    CALL(cuStreamWaitValue32(s, h, 1, CU_STREAM_WAIT_VALUE_EQ));
    CALL(cuStreamQuery(s));
    h.word() = 1;
    CALL(cuStreamSynchronize(s));
}
CASE(batch_of_operations) {
    auto d = device();
    CUstreamBatchMemOpParams ops[2] = {};
    ops[0].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, d, {3}},
    ops[1].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, d, {0}};
    CALL(cuStreamBatchMemOp(0, 2, ops, 0));
    DEVICE_BYTES(d, 4);
    CALL(cuStreamBatchMemOp(0, 0, ops, 0));
    CALL(cuStreamBatchMemOp(0, 2, ops, 1));
    ops[1].operation = Any(99);
    CALL(cuStreamBatchMemOp(0, 2, ops, 0));
}
