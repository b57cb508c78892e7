// The context stack, primary contexts, limits, flags, and what a fault leaves behind.

#include "harness.h"

static CUcontext retained() {
    CUcontext primary;
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    return primary;
}

// Makes something in a second context, which is left off the stack.
template <class Make> static auto elsewhere(Make make) {
    static CUcontext other;
    if (other)
        OK(cuCtxPushCurrent(other));
    else
        other = new_context();
    auto made = make();
    OK(cuCtxPopCurrent(nullptr));
    return made;
}

CASE(thread_starts_with_none) {
    on_new_thread([&] {
        CALL(cuCtxGetCurrent(&ctx));
        SHOW(ctx);
        CALL(cuCtxPopCurrent(&ctx));
        CALL(cuCtxSetCurrent(0));
    });
}
CASE(queries_without_context) {
    on_new_thread([&] {
        CALL(cuCtxGetDevice(&i));
        CALL(cuCtxGetFlags(&u));
        CALL(cuCtxSynchronize());
        CALL(cuCtxGetApiVersion(0, &u));
        CALL(cuCtxGetId(0, &id));
        CALL(cuCtxGetLimit(&size, CU_LIMIT_STACK_SIZE));
        CALL(cuCtxGetStreamPriorityRange(&i, &j));
    });
}
CASE(work_without_context) {
    on_new_thread([&] {
        CALL(cuStreamCreate(&s, 0));
        CALL(cuEventCreate(&e, 0));
        CALL(cuModuleLoadData(&m, PTX));
        CALL(cuStreamSynchronize(0));
        CALL(cuStreamQuery(CU_STREAM_PER_THREAD));
        CALL(cuGraphCreate(&g, 0));
    });
}
CASE(handles_without_context) {
    s = stream(), e = event(), m = module(), f = kernel("nothing");
    on_new_thread([&] {
        CALL(cuStreamQuery(s));
        CALL(cuEventRecord(e, s));
        CALL(cuEventSynchronize(e));
        CALL(cuModuleGetFunction(&f, m, "nothing"));
        CALL(launch(f, s, 1));
        CALL(launch(f, 0, 1));
        CALL(cuStreamSynchronize(s));
        CALL(cuEventDestroy(e));
        CALL(cuStreamDestroy(s));
    });
}
CASE(null_results) {
    CALL(cuCtxGetCurrent(0));
    CALL(cuCtxGetDevice(0));
    CALL(cuCtxGetFlags(0));
    CALL(cuCtxGetLimit(0, Any(0)));
    CALL(cuCtxGetId(0, 0));
    CALL(cuCtxGetApiVersion(0, 0));
}
CASE(null_context) {
    CALL(cuCtxPushCurrent(0));
    CALL(cuCtxDestroy(0));
}
CASE(push_and_pop) {
    auto mine = current();
    CALL(cuCtxPushCurrent(mine));
    CALL(cuCtxPopCurrent(&ctx));
    SHOW(ctx == mine);
    SHOW(current() == mine);
    CALL(cuCtxPopCurrent(0));
    SHOW(current());
    CALL(cuCtxPopCurrent(&ctx));
    SHOW(ctx == mine);
}
CASE(set_null_pops_one) {
    auto mine = current();
    OK(cuCtxPushCurrent(mine));
    CALL(cuCtxSetCurrent(0));
    SHOW(current() == mine);
    CALL(cuCtxSetCurrent(0));
    SHOW(current());
}
CASE(set_replaces_the_top) {
    ctx = elsewhere(current);
    CALL(cuCtxSetCurrent(ctx));
    CALL(cuCtxPopCurrent(0));
    SHOW(current());
}
CASE(current_on_two_threads) {
    ctx = current();
    on_new_thread([&] {
        CALL(cuCtxPushCurrent(ctx));
        CALL(cuCtxSynchronize());
    });
    SHOW(current() == ctx);
}
CASE(device_of_context) {
    CALL(cuCtxGetDevice(&i));
    SHOW(i);
    CALL(cuCtxGetDevice_v2(&j, elsewhere(current)));
    SHOW(j);
    CALL(cuCtxGetDevice_v2(&j, 0));
}
CASE(synchronize_named_context) {
    CALL(cuCtxSynchronize_v2(0));
    ctx = current();
    on_new_thread([&] {
        CALL(cuCtxSynchronize_v2(ctx));
        CALL(cuCtxSynchronize_v2(0));
    });
}
CASE(api_version) {
    CALL(cuCtxGetApiVersion(0, &u));
    SHOW(u);
    CALL(cuCtxGetApiVersion(elsewhere(current), &w));
    SHOW(w);
}
CASE(ids) {
    CALL(cuCtxGetId(0, &id));
    CALL(cuCtxGetId(current(), &other_id));
    SHOW(id == other_id);
    CALL(cuCtxGetId(elsewhere(current), &other_id));
    SHOW(id == other_id);
}
CASE(priority_range) {
    CALL(cuCtxGetStreamPriorityRange(&i, &j));
    SHOW(i);
    SHOW(j);
    CALL(cuCtxGetStreamPriorityRange(0, 0));
}
CASE(create_and_destroy) {
    auto below = current();
    CALL(cuCtxCreate(&ctx, 0, 0, 0));
    SHOW(current() == ctx);
    CALL(cuCtxDestroy(ctx));
    SHOW(current() == below);
}
CASE(create_misuse) {
    CALL(cuCtxCreate(0, 0, 0, 0));
    CALL(cuCtxCreate(&ctx, 0, 0, 9));
    EACH (flags, 3, 7, 0x100) CALL(cuCtxCreate(&ctx, 0, flags, 0));
}
CASE(created_flags) {
    EACH (flags, 0, 4, 0x18) ctx = new_context(flags), CALL(cuCtxGetFlags(&u)), SHOW(u), OK(cuCtxDestroy(ctx));
}
CASE(create_with_empty_parameters) {
    CUctxCreateParams parameters = {};
    if (!CALL(cuCtxCreate(&ctx, &parameters, 0, 0))) CALL(cuCtxDestroy(ctx));
}
CASE(destroy_lower_in_stack) {
    auto primary = current();
    ctx = new_context();
    OK(cuCtxPushCurrent(primary));
    CALL(cuCtxDestroy(ctx));
    SHOW(current() == primary);
    CALL(cuCtxPopCurrent(0));
    SHOW(current() == ctx);
    CALL(cuMemAlloc(&p, 4));
    CALL(cuCtxPopCurrent(0));
    SHOW(current() == primary);
}
CASE(destroyed_by_another_thread) {
    ctx = new_context();
    on_new_thread([&] { CALL(cuCtxDestroy(ctx)); });
    SHOW(current() == ctx);
    CALL(cuMemAlloc(&p, 4));
    CALL(cuCtxSynchronize());
    CALL(cuCtxGetDevice(&i));
    CALL(cuStreamCreate(&s, 0));
    CALL(cuCtxGetApiVersion(ctx, &u));
}
CASE(memory_dies_with_context) {
    ctx = new_context();
    auto d = device(), h = pinned();
    OK(cuCtxDestroy(ctx));
    CALL(cuMemsetD8(d, 0, 1));
    CALL(cuMemFree(d));
    CALL(cuMemFreeHost(h));
}
CASE(registration_dies_with_context) {
    auto h = pageable();
    ctx = new_context();
    OK(cuMemHostRegister(h, 64, 0));
    OK(cuCtxDestroy(ctx));
    CALL(cuMemHostUnregister(h));
}
CASE(attach_and_detach) {
    auto below = current(), made = new_context();
    CALL(cuCtxAttach(&ctx, 1));
    CALL(cuCtxAttach(&ctx, 0));
    SHOW(ctx == made);
    CALL(cuCtxDetach(made));
    SHOW(current() == made);
    CALL(cuCtxDetach(made));
    SHOW(current() == below);
}

CASE(foreign_memory) {
    auto d = elsewhere([] { return counting_device(); });
    DEVICE_BYTES(d, 4);
    CALL(cuMemsetD8(d, 9, 2));
    DEVICE_BYTES(d, 4);
    CALL(cuMemFree(d));
}
CASE(foreign_pinned_memory) {
    auto h = elsewhere([] { return pinned(); });
    CALL(cuMemHostGetDevicePointer(&p, h, 0));
    CALL(cuMemFreeHost(h));
}
CASE(foreign_stream) {
    s = elsewhere([] { return stream(); });
    CALL(cuStreamSynchronize(s));
    CALL(cuEventRecord(event(), s));
    CALL(launch(kernel("nothing"), s, 1));
    CALL(cuMemsetD8Async(device(), 0, 4, s));
    CALL(cuStreamSynchronize(s));
    CALL(cuStreamDestroy(s));
}
CASE(foreign_event) {
    e = elsewhere([] { return event(); });
    CALL(cuEventRecord(e, 0));
    CALL(cuStreamWaitEvent(0, e, 0));
    CALL(cuEventQuery(e));
    CALL(cuEventDestroy(e));
}
CASE(foreign_function) {
    f = elsewhere([] { return kernel("nothing"); });
    CALL(launch(f, 0, 1));
    CALL(cuFuncGetAttribute(&i, Any(0), f));
}
CASE(foreign_module) {
    m = elsewhere(module);
    CALL(cuModuleGetFunction(&f, m, "nothing"));
    CALL(cuModuleGetGlobal(&p, 0, m, "counter"));
    CALL(cuModuleUnload(m));
}
CASE(time_between_contexts) {
    auto recorded = [] {
        auto e = event();
        OK(cuEventRecord(e, 0));
        OK(cuEventSynchronize(e));
        return e;
    };
    CALL(cuEventElapsedTime(&real, recorded(), elsewhere(recorded)));
}
CASE(peer_copy) {
    auto d = elsewhere([] { return device(); });
    CALL(cuMemcpyPeer(d, elsewhere(current), counting_device(), current(), 6));
    OK(cuCtxSynchronize());
    DEVICE_BYTES(d, 8);
    CALL(cuMemcpyPeer(d, elsewhere(current), device(), current(), 65));
}
CASE(peer_copy_without_contexts) { CALL(cuMemcpyPeer(device(), 0, device(), 0, 4)); }
CASE(peer_access_on_one_device) {
    ctx = elsewhere(current);
    CALL(cuCtxEnablePeerAccess(current(), 0));
    CALL(cuCtxEnablePeerAccess(ctx, 1));
    CALL(cuCtxDisablePeerAccess(ctx));
    CALL(cuCtxEnablePeerAccess(0, 0));
    CALL(cuCtxEnablePeerAccess(ctx, 0));
}
CASE(context_event) {
    s = stream(1), e = event();
    Gate gate(s);
    CALL(cuCtxRecordEvent(current(), e));
    CALL(cuEventQuery(e));
    gate.open();
    CALL(cuEventSynchronize(e));
    CALL(cuCtxWaitEvent(current(), e));
}

CASE(default_limits) {
    EACH (limit, 0, 1, 2, 3, 4, 5) CALL(cuCtxGetLimit(&size, limit)), SHOW(size);
}
CASE(unknown_limit) {
    CALL(cuCtxGetLimit(&size, Any(99)));
    CALL(cuCtxSetLimit(Any(99), 1));
}
ALONE(stack_limit) {
    EACH (bytes, 2048, 1001, 0, 1 << 30)
        CALL(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, bytes)), OK(cuCtxGetLimit(&size, CU_LIMIT_STACK_SIZE)), SHOW(size);
}
ALONE(buffer_limits) {
    EACH (limit, 1, 2) CALL(cuCtxSetLimit(limit, 16 * MiB)), OK(cuCtxGetLimit(&size, limit)), SHOW(size);
}
ALONE(cache_configuration) {
    CUfunc_cache cache;
    CALL(cuCtxGetCacheConfig(&cache));
    SHOW(cache);
    CALL(cuCtxSetCacheConfig(Any(2)));
    CALL(cuCtxGetCacheConfig(&cache));
    SHOW(cache);
    CALL(cuCtxSetCacheConfig(Any(9)));
    CALL(cuCtxResetPersistingL2Cache());
}
ALONE(bank_configuration) {
    CUsharedconfig banks;
    CALL(cuCtxGetSharedMemConfig(&banks));
    SHOW(banks);
    CALL(cuCtxSetSharedMemConfig(Any(2)));
    CALL(cuCtxGetSharedMemConfig(&banks));
    SHOW(banks);
    CALL(cuCtxSetSharedMemConfig(Any(9)));
}
ALONE(set_flags) {
    EACH (flags, 4, 0x80, 3, 0x100) CALL(cuCtxSetFlags(flags)), OK(cuCtxGetFlags(&u)), SHOW(u);
}

NO_CONTEXT(primary_state) {
    CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
    SHOW(u);
    SHOW(i);
    retained();
    SHOW(current());
    CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
    SHOW(u);
    SHOW(i);
}
NO_CONTEXT(primary_is_counted) {
    SHOW(retained() == retained());
    EACH (round, 1, 2, 3) CALL(cuDevicePrimaryCtxRelease(0)), OK(cuDevicePrimaryCtxGetState(0, &u, &i)), SHOW(i);
}
NO_CONTEXT(primary_never_retained) {
    CALL(cuDevicePrimaryCtxRelease(0));
    CALL(cuDevicePrimaryCtxReset(0));
}
NO_CONTEXT(primary_flags) {
    CALL(cuDevicePrimaryCtxSetFlags(0, 4));
    OK(cuCtxSetCurrent(retained()));
    CALL(cuCtxGetFlags(&u));
    SHOW(u);
    CALL(cuDevicePrimaryCtxSetFlags(0, 1));
    CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
    SHOW(u);
}
NO_CONTEXT(primary_bad_flags) {
    EACH (flags, 3, 8, 0x100) CALL(cuDevicePrimaryCtxSetFlags(0, flags));
}
CASE(primary_of_unknown_device) {
    CALL(cuDevicePrimaryCtxRetain(&ctx, 9));
    CALL(cuDevicePrimaryCtxRelease(9));
    CALL(cuDevicePrimaryCtxReset(9));
    CALL(cuDevicePrimaryCtxGetState(9, &u, &i));
    CALL(cuDevicePrimaryCtxSetFlags(9, 0));
}
CASE(primary_null_results) {
    CALL(cuDevicePrimaryCtxRetain(0, 0));
    CALL(cuDevicePrimaryCtxGetState(0, 0, &i));
    CALL(cuDevicePrimaryCtxGetState(0, &u, 0));
}
ALONE(destroy_primary) {
    CALL(cuCtxDestroy(current()));
    CALL(cuMemAlloc(&p, 4));
}
ALONE(released_primary_revives) {
    ctx = current();
    auto d = device();
    CALL(cuDevicePrimaryCtxRelease(0));
    SHOW(current() == ctx);
    CALL(cuMemAlloc(&p, 4));
    CALL(cuCtxSynchronize());
    SHOW(retained() == ctx);
    CALL(cuMemFree(d));
    CALL(cuMemAlloc(&p, 4));
}
ALONE(reset_primary) {
    ctx = current();
    CALL(cuDevicePrimaryCtxReset(0));
    CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
    SHOW(i);
    CALL(cuMemAlloc(&p, 4));
    CALL(cuCtxGetDevice(&i));
    CALL(cuCtxGetApiVersion(ctx, &u));
    CALL(cuCtxSetCurrent(ctx));
    SHOW(retained() == ctx);
    CALL(cuMemAlloc(&p, 4));
}
ALONE(inactive_primary) {
    ctx = current();
    OK(cuDevicePrimaryCtxRelease(0));
    CALL(cuCtxGetDevice(&i));
    CALL(cuCtxGetFlags(&u));
    CALL(cuCtxGetApiVersion(ctx, &u));
    CALL(cuCtxGetId(ctx, &id));
    CALL(cuCtxPushCurrent(ctx));
}
ALONE(reset_keeps_the_count) {
    OK(cuDevicePrimaryCtxReset(0));
    CALL(cuDevicePrimaryCtxRelease(0));
    CALL(cuDevicePrimaryCtxRelease(0));
}
ALONE(reset_forgets_settings) {
    OK(cuCtxSetLimit(Any(0), 4096));
    OK(cuDevicePrimaryCtxSetFlags(0, 4));
    OK(cuCtxGetId(0, &id));
    OK(cuDevicePrimaryCtxReset(0));
    retained();
    CALL(cuCtxGetLimit(&size, Any(0)));
    SHOW(size);
    CALL(cuCtxGetFlags(&u));
    SHOW(u);
    OK(cuCtxGetId(0, &other_id));
    SHOW(id == other_id);
}

ALONE(fault_is_sticky) {
    auto d = device();
    s = stream(), e = event(), f = kernel("nothing");
    CALL(launch(kernel("add"), 0, 1, CUdeviceptr(0), 1));
    CALL(cuCtxSynchronize());
    CALL(cuCtxSynchronize());
    CALL(cuMemAlloc(&p, 4));
    CALL(cuMemFree(d));
    CALL(cuStreamQuery(s));
    CALL(cuEventRecord(e, s));
    CALL(launch(f, s, 1));
    CALL(cuStreamDestroy(s));
    CALL(cuModuleLoadData(&m, PTX));
    CALL(cuDeviceGetCount(&i));
    CALL(cuCtxGetCurrent(&ctx));
    CALL(cuCtxGetDevice(&i));
    CALL(cuCtxPopCurrent(&ctx));
}
ALONE(what_outlives_a_fault) {
    auto d = device();
    m = module(), g = graph(), x = instantiate(graph());
    OK(launch(kernel("stop"), 0, 1));
    CALL(cuCtxSynchronize());
    CALL(cuPointerGetAttribute(&u, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, d));
    CALL(cuModuleGetFunction(&f, m, "add"));
    CALL(cuGraphAddEmptyNode(&n, g, nullptr, 0));
    CALL(cuGraphExecDestroy(x));
    CALL(cuGraphDestroy(g));
    CALL(cuGraphCreate(&g, 0));
    CALL(cuCtxSetFlags(0));
    CALL(cuDevicePrimaryCtxRetain(&ctx, 0));
    CALL(cuDevicePrimaryCtxReset(0));
    CALL(cuDevicePrimaryCtxRetain(&ctx, 0));
}
ALONE(trap) {
    s = stream();
    CALL(launch(kernel("stop"), s, 32));
    CALL(cuStreamSynchronize(s));
    CALL(cuStreamQuery(s));
}
ALONE(misaligned_store) {
    e = event();
    CALL(launch(kernel("append"), 0, 1, device() + 1, 1));
    cuEventRecord(e, 0);
    CALL(cuCtxSynchronize());
    CALL(cuEventQuery(e));
}
ALONE(fault_surfaces_in_copy) {
    auto d = device();
    OK(launch(kernel("stop"), 0, 1));
    CALL(cuMemcpyDtoH(&i, d, 4));
    SHOW(i);
}
