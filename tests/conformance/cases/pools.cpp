// Stream-ordered allocation and its pools.

#include "pools.h"

#include <unistd.h>

CASE(allocate_use_and_free) {
    s = stream();
    CALL(cuMemAllocAsync(&p, 100, s));
    SHOW(p % 256);
    CALL(cuMemsetD8Async(p, 3, 100, s));
    DEVICE_BYTES(p + 96, 4);
    CALL(cuMemFreeAsync(p, s));
    CALL(cuStreamSynchronize(s));
}
CASE(allocate_nothing) {
    CALL(cuMemAllocAsync(&p, 0, 0));
    SHOW(p);
    CALL(cuMemAllocFromPoolAsync(&q, 0, new_pool(), 0));
    SHOW(q);
}
CASE(allocate_into_null) { CALL(cuMemAllocAsync(0, 4, 0)); }
CASE(allocate_too_much) {
    CALL(cuMemAllocAsync(&p, TOO_MUCH, 0));
    CALL(cuMemAllocAsync(&p, SIZE_MAX, 0));
}
CASE(allocate_from_null_pool) { CALL(cuMemAllocFromPoolAsync(&p, 4, 0, 0)); }
CASE(allocate_without_context) {
    s = stream();
    on_new_thread([&] {
        CALL(cuMemAllocAsync(&p, 4, 0));
        CALL(cuMemAllocAsync(&p, 4, s));
    });
}
CASE(neither_call_waits) {
    pool = new_pool(), s = stream();
    take(pool);
    Gate gate(s);
    CALL(cuMemFreeAsync(take(pool, 100, s), s));
    SHOW(gate.passed());
}
CASE(free_null) { CALL(cuMemFreeAsync(0, 0)); }
CASE(free_twice) {
    pool = new_pool();
    take(pool);
    auto d = take(pool);
    give_back(d);
    CALL(cuMemFreeAsync(d, 0));
    CALL(cuMemFree(d));
}
CASE(free_interior) { CALL(cuMemFreeAsync(take(new_pool()) + 4, 0)); }
CASE(free_other_memory) {
    CALL(cuMemFreeAsync(pageable(), 0));
    CALL(cuMemFreeAsync(pinned(), 0));
}
CASE(plain_free_of_pool_memory) {
    pool = new_pool();
    CALL(cuMemFree(take(pool)));
    SHOW(get(pool, USED));
}
CASE(ordered_free_of_plain_memory) {
    auto d = device();
    CALL(cuMemFreeAsync(d, 0));
    OK(cuCtxSynchronize());
    CALL(cuMemFree(d));
}
CASE(free_on_another_stream) {
    auto d = take(new_pool());
    OK(cuCtxSynchronize());
    CALL(cuMemFreeAsync(d, stream()));
}
CASE(copies_are_bounded) {
    auto d = take(new_pool());
    CALL(cuMemcpyHtoD(d, counting(), 100));
    CALL(cuMemcpyHtoD(d, counting(), 101));
    CALL(cuMemGetAddressRange(&p, &size, d + 9));
    SHOW(p == d);
    SHOW(size);
}
CASE(copy_after_free) {
    pool = new_pool();
    take(pool);
    auto d = take(pool);
    give_back(d);
    CALL(cuMemsetD8(d, 0, 4));
}
CASE(same_stream_reuses_at_once) {
    pool = new_pool(), s = stream();
    auto d = take(pool, MiB, s);
    Gate gate(s);
    OK(cuMemFreeAsync(d, s));
    SHOW(take(pool, MiB, s).value == d);
}
CASE(other_stream_does_not_reuse_pending) {
    pool = new_pool(), s = stream();
    auto other = stream();
    auto d = take(pool, MiB, s);
    Gate gate(s);
    OK(cuMemFreeAsync(d, s));
    SHOW(take(pool, MiB, other).value == d);
}
CASE(owner_of_pool_memory) {
    pool = new_pool();
    auto d = take(pool);
    CALL(cuPointerGetAttribute(&v, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, d));
    SHOW(v == pool);
    CALL(cuPointerGetAttribute(&ctx, CU_POINTER_ATTRIBUTE_CONTEXT, d));
    SHOW(ctx);
}
CASE(legacy_ipc_of_pool_memory) {
    CUipcMemHandle handle;
    CALL(cuIpcGetMemHandle(&handle, take(new_pool())));
}

CASE(default_is_current) {
    CALL(cuDeviceGetMemPool(&pool, 0));
    SHOW(pool == default_pool());
}
CASE(default_misuse) {
    CALL(cuDeviceGetDefaultMemPool(&pool, 9));
    CALL(cuDeviceGetDefaultMemPool(0, 0));
    CALL(cuDeviceGetMemPool(&pool, 9));
    CALL(cuDeviceSetMemPool(0, 0));
    CALL(cuDeviceSetMemPool(9, default_pool()));
}
CASE(default_by_location) {
    CALL(cuMemGetDefaultMemPool(&pool, &here, CU_MEM_ALLOCATION_TYPE_PINNED));
    SHOW(pool == default_pool());
    CALL(cuMemGetMemPool(&pool, &here, CU_MEM_ALLOCATION_TYPE_PINNED));
    SHOW(pool == default_pool());
    CALL(cuMemGetMemPool(&pool, &here, Any(0)));
}
CASE(destroy_default) {
    CALL(cuMemPoolDestroy(default_pool()));
    CALL(cuMemPoolDestroy(0));
}
NO_CONTEXT(pools_need_no_context) {
    auto wanted = properties();
    CALL(cuDeviceGetDefaultMemPool(&pool, 0));
    CALL(cuMemPoolCreate(&pool, &wanted));
    CALL(cuMemPoolTrimTo(pool, 0));
    CALL(cuMemPoolDestroy(pool));
}
ALONE(change_current_pool) {
    auto mine = new_pool();
    CALL(cuDeviceSetMemPool(0, mine));
    OK(cuMemAllocAsync(&p, 100, 0));
    SHOW(get(mine, USED));
    give_back(p);
    CALL(cuMemPoolDestroy(mine));
    OK(cuDeviceGetMemPool(&pool, 0));
    SHOW(pool == default_pool());
}
CASE(create_null) {
    auto wanted = properties();
    CALL(cuMemPoolCreate(0, &wanted));
    CALL(cuMemPoolCreate(&pool, 0));
}
CASE(create_bad_type) {
    auto wanted = properties();
    wanted.allocType = Any(0);
    CALL(cuMemPoolCreate(&pool, &wanted));
}
CASE(create_bad_location) {
    auto wanted = properties();
    wanted.location.id = 9;
    CALL(cuMemPoolCreate(&pool, &wanted));
    wanted.location = {};
    CALL(cuMemPoolCreate(&pool, &wanted));
}
CASE(create_windows_handles) {
    auto wanted = properties();
    wanted.handleTypes = CU_MEM_HANDLE_TYPE_WIN32;
    CALL(cuMemPoolCreate(&pool, &wanted));
}
CASE(host_pool) {
    auto wanted = properties();
    wanted.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    auto h = take(new_pool(wanted));
    OK(cuCtxSynchronize());
    h.word() = 5;
    CALL(cuPointerGetAttribute(&u, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, h));
    SHOW(u);
}
CASE(maximum_size) {
    auto wanted = properties();
    wanted.maxSize = 64 * MiB;
    pool = new_pool(wanted);
    CALL(cuMemAllocFromPoolAsync(&p, 48 * MiB, pool, 0));
    CALL(cuMemAllocFromPoolAsync(&q, 48 * MiB, pool, 0));
    give_back(p);
    CALL(cuMemAllocFromPoolAsync(&q, 48 * MiB, pool, 0));
}
CASE(memory_outlives_pool) {
    pool = new_pool();
    auto d = take(pool);
    CALL(cuMemPoolDestroy(pool));
    CALL(cuMemsetD8(d, 4, 4));
    DEVICE_BYTES(d, 4);
    CALL(cuMemFreeAsync(d, 0));
}

CASE(fresh_attributes) {
    pool = new_pool();
    EACH (which, 1, 2, 3, 4, 5, 6, 7, 8) SHOW(get(pool, which));
}
CASE(attribute_widths) {
    pool = new_pool();
    EACH (which, 1, 4) wide = ~0ull, OK(cuMemPoolGetAttribute(pool, which, &wide)), HOST_BYTES(&wide, 8);
}
CASE(reuse_policies) {
    pool = new_pool();
    EACH (which, 1, 2, 3)
        CALL(set(pool, which, 0)), SHOW(get(pool, which)), CALL(set(pool, which, 5)), SHOW(get(pool, which));
}
CASE(attribute_misuse) {
    pool = new_pool();
    CALL(cuMemPoolGetAttribute(pool, Any(99), &wide));
    CALL(cuMemPoolGetAttribute(pool, USED, 0));
    CALL(cuMemPoolGetAttribute(0, USED, &wide));
    CALL(set(pool, Any(99), 0));
    CALL(cuMemPoolSetAttribute(pool, THRESHOLD, 0));
}
CASE(counters_are_read_only) {
    pool = new_pool();
    CALL(set(pool, USED, 0));
    CALL(set(pool, RESERVED, 0));
    CALL(set(pool, USED_HIGH, 1));
    CALL(set(pool, RESERVED_HIGH, 1));
}
CASE(use_is_counted) {
    pool = new_pool();
    auto d = take(pool, 100);
    take(pool, 1000);
    SHOW(get(pool, USED));
    SHOW(get(pool, RESERVED) >= 1100);
    give_back(d);
    SHOW(get(pool, USED));
    SHOW(get(pool, USED_HIGH));
}
CASE(use_falls_when_free_is_queued) {
    pool = new_pool(), s = stream();
    auto d = take(pool, 100, s);
    Gate gate(s);
    OK(cuMemFreeAsync(d, s));
    SHOW(get(pool, USED));
}
CASE(high_mark_resets) {
    pool = new_pool();
    take(pool, 100);
    give_back(take(pool, 1000));
    CALL(set(pool, USED_HIGH, 0));
    SHOW(get(pool, USED_HIGH));
}
CASE(synchronising_releases) {
    pool = new_pool();
    give_back(take(pool, MiB));
    SHOW(get(pool, RESERVED));
    SHOW(get(pool, RESERVED_HIGH) >= MiB);
}
CASE(threshold_keeps_memory) {
    pool = new_pool();
    CALL(set(pool, THRESHOLD, ~0ull));
    SHOW(get(pool, THRESHOLD));
    give_back(take(pool, MiB));
    SHOW(get(pool, RESERVED) >= MiB);
    CALL(cuMemPoolTrimTo(pool, TOO_MUCH));
    SHOW(get(pool, RESERVED) >= MiB);
    CALL(cuMemPoolTrimTo(pool, 0));
    SHOW(get(pool, RESERVED));
}
CASE(trim_keeps_live_memory) {
    pool = new_pool();
    auto d = take(pool);
    OK(cuMemsetD8(d, 6, 4));
    CALL(cuMemPoolTrimTo(pool, 0));
    DEVICE_BYTES(d, 4);
    CALL(cuMemPoolTrimTo(0, 0));
}
CASE(own_access) {
    CUmemAccess_flags flags;
    CALL(cuMemPoolGetAccess(&flags, new_pool(), &here));
    SHOW(flags);
    CUmemLocation far = {here.type, 9};
    CALL(cuMemPoolGetAccess(&flags, new_pool(), &far));
}
CASE(set_own_access) {
    EACH (flags, 3, 1, 0) {
        CUmemAccessDesc access = {here, flags};
        CALL(cuMemPoolSetAccess(new_pool(), &access, 1));
    }
    CALL(cuMemPoolSetAccess(new_pool(), 0, 0));
}
CASE(export_private_pool) {
    CUmemPoolPtrExportData data;
    CALL(cuMemPoolExportToShareableHandle(&i, new_pool(), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    CALL(cuMemPoolExportPointer(&data, take(new_pool())));
    CALL(cuMemPoolExportPointer(&data, device()));
}
CASE(export_shareable_pool) {
    CUmemPoolPtrExportData data;
    auto wanted = properties();
    wanted.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    pool = new_pool(wanted);
    if (!CALL(cuMemPoolExportToShareableHandle(&i, pool, wanted.handleTypes, 0))) SHOW(close(i));
    CALL(cuMemPoolExportPointer(&data, take(pool)));
}
