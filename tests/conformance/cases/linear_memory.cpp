// Allocating device memory, and what pointers say about themselves.

#include "harness.h"

#include <algorithm>

// Attributes are of several widths, so the result starts as zero.
static CUresult attribute(cuuint64_t &value, CUpointer_attribute which, Address of) {
    return cuPointerGetAttribute(&(value = 0), which, of);
}

// Each attribute that is a small number: memory type, sync memops, managed, ordinal, legacy IPC, mapped, access.
#define DESCRIBE(pointer)                                                                                              \
    EACH (which, 2, 6, 8, 9, 10, 13, 16) CALL(attribute(wide, which, pointer)), SHOW(wide)

static Address freed() {
    device(); // Keeps the block's neighbourhood mapped.
    Address memory = device();
    OK(cuMemFree(memory));
    return memory;
}

CASE(allocate_and_free) {
    CALL(cuMemAlloc(&p, 100));
    SHOW(p % 256);
    CALL(cuMemFree(p));
}
CASE(sizes_are_aligned) {
    EACH (bytes, 1, 255, 257, 4097, MiB + 1, 33 * MiB) CALL(cuMemAlloc(&p, bytes)), SHOW(p % 256), CALL(cuMemFree(p));
}
CASE(blocks_do_not_overlap) {
    std::vector<CUdeviceptr> all;
    for (i = 0; i < 200; i++) all.push_back(device(300));
    std::sort(all.begin(), all.end());
    for (i = 1, j = 0; i < 200; i++) j += all[i] - all[i - 1] < 300;
    SHOW(j);
}
CASE(allocate_nothing) {
    CALL(cuMemAlloc(&p, 0));
    SHOW(p);
}
CASE(allocate_into_null) { CALL(cuMemAlloc(0, 4)); }
CASE(allocate_too_much) {
    CALL(cuMemAlloc(&p, TOO_MUCH));
    SHOW(p);
    CALL(cuMemAlloc(&p, 4));
}
CASE(allocate_overflowing_size) {
    EACH (bytes, -1, -255, -4096, INT64_MIN) CALL(cuMemAlloc(&p, bytes));
}
CASE(allocate_without_context) {
    on_new_thread([&] {
        CALL(cuMemAlloc(&p, 4));
        CALL(cuMemAlloc(&p, 0));
        CALL(cuMemAlloc(0, 4));
        CALL(cuMemGetInfo(&size, &count));
        CALL(cuMemAllocPitch(&p, &size, 4, 4, 4));
    });
}
CASE(free_null) { CALL(cuMemFree(0)); }
CASE(free_twice) { CALL(cuMemFree(freed())); }
CASE(free_interior) {
    auto d = device(1024);
    EACH (offset, 1, 256, 1023) CALL(cuMemFree(d + offset.value));
    CALL(cuMemFree(d));
}
CASE(free_pageable) {
    CALL(cuMemFree(pageable()));
    CALL(cuMemFree(1));
}
CASE(free_pinned) {
    auto h = pinned();
    CALL(cuMemFree(h));
    CALL(cuMemFreeHost(h));
}
CASE(free_module_global) {
    OK(cuModuleGetGlobal(&p, 0, module(), "counter"));
    CALL(cuMemFree(p));
}
CASE(free_without_context) {
    auto d = device();
    on_new_thread([&] {
        CALL(cuMemFree(d));
        CALL(cuMemFree(0));
    });
}
CASE(free_waits_for_work) {
    auto d = device();
    s = stream(1);
    Gate gate(s, Gate::SHORT);
    OK(cuMemsetD8Async(d, 1, 4, s));
    CALL(cuMemFree(d));
    SHOW(gate.passed());
}
CASE(allocate_does_not_wait) {
    device();
    Gate gate(stream());
    CALL(cuMemAlloc(&p, 64));
    SHOW(gate.passed());
}
CASE(memory_information) {
    CALL(cuMemGetInfo(&size, &count));
    SHOW(size <= count);
    OK(cuDeviceTotalMem(&size, 0));
    SHOW(size == count);
}
CASE(memory_information_into_null) {
    CALL(cuMemGetInfo(0, &count));
    CALL(cuMemGetInfo(&size, 0));
    CALL(cuMemGetInfo(0, 0));
}

CASE(pitch) {
    EACH (width, 1, 512, 513, 5000) CALL(cuMemAllocPitch(&p, &size, width, 3, 4)), SHOW(size), SHOW(p % 512);
}
CASE(pitch_element_sizes) {
    EACH (element, 0, 1, 2, 3, 4, 8, 16, 32) CALL(cuMemAllocPitch(&p, &size, 64, 2, element));
}
CASE(pitch_of_nothing) {
    CALL(cuMemAllocPitch(&p, &size, 0, 4, 4));
    CALL(cuMemAllocPitch(&p, &size, 4, 0, 4));
    SHOW(size);
}
CASE(pitch_into_null) {
    CALL(cuMemAllocPitch(0, &size, 4, 4, 4));
    CALL(cuMemAllocPitch(&p, 0, 4, 4, 4));
}
CASE(pitch_too_much) {
    CALL(cuMemAllocPitch(&p, &size, MiB, 1 << 30, 4));
    CALL(cuMemAllocPitch(&p, &size, TOO_MUCH, 1, 4));
}
CASE(pitch_extent) {
    OK(cuMemAllocPitch(&p, &size, 100, 3, 4));
    CALL(cuMemGetAddressRange(0, &count, p));
    SHOW(count);
    CALL(cuMemsetD8(p, 0, 3 * size));
    CALL(cuMemsetD8(p, 0, 3 * size + 1));
}

CASE(range_of_base) {
    auto d = device(100);
    CALL(cuMemGetAddressRange(&p, &size, d));
    SHOW(p == d);
    SHOW(size);
}
CASE(range_of_interior) {
    auto d = device(100);
    CALL(cuMemGetAddressRange(&p, &size, d + 99));
    SHOW(p == d);
    SHOW(size);
}
CASE(range_past_the_end) { CALL(cuMemGetAddressRange(&p, &size, device(100) + 100)); }
CASE(range_into_null) { CALL(cuMemGetAddressRange(0, 0, device())); }
CASE(range_of_unknown) {
    CALL(cuMemGetAddressRange(&p, &size, pageable()));
    CALL(cuMemGetAddressRange(&p, &size, 0));
    CALL(cuMemGetAddressRange(&p, &size, freed()));
    SHOW(size);
}
CASE(range_of_pinned) {
    auto h = pinned(100);
    CALL(cuMemGetAddressRange(&p, &size, h + 5));
    SHOW(p == h);
    SHOW(size);
}
CASE(range_of_registered) {
    auto h = pageable() + 8;
    OK(cuMemHostRegister(h, 100, 0));
    CALL(cuMemGetAddressRange(&p, &size, h + 5));
    SHOW(p == h);
    SHOW(size);
}
CASE(range_of_global) {
    OK(cuModuleGetGlobal(&q, 0, module(), "zeros"));
    CALL(cuMemGetAddressRange(&p, &size, q + 5));
    SHOW(p == q);
    SHOW(size);
}
CASE(range_without_context) {
    auto d = device();
    on_new_thread([&] { CALL(cuMemGetAddressRange(&p, &size, d)); });
}

CASE(attributes_of_device) {
    auto d = device();
    DESCRIBE(d);
}
CASE(attributes_of_pinned) {
    auto h = pinned();
    DESCRIBE(h);
}
CASE(attributes_of_registered) {
    auto h = pageable();
    OK(cuMemHostRegister(h, 64, 0));
    DESCRIBE(h);
}
CASE(attributes_of_pool_memory) {
    OK(cuMemAllocAsync(&p, 64, 0));
    OK(cuCtxSynchronize());
    DESCRIBE(p);
}
CASE(attributes_of_global) {
    OK(cuModuleGetGlobal(&p, 0, module(), "zeros"));
    DESCRIBE(p);
}
CASE(attributes_of_pageable) {
    auto h = pageable();
    DESCRIBE(h);
}
CASE(attributes_of_freed) { CALL(attribute(wide, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, freed())); }
CASE(attributes_of_null) { CALL(attribute(wide, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CUdeviceptr(0))); }
CASE(context_of_pointer) {
    CALL(cuPointerGetAttribute(&ctx, CU_POINTER_ATTRIBUTE_CONTEXT, device()));
    SHOW(ctx == current());
    CALL(cuPointerGetAttribute(&ctx, CU_POINTER_ATTRIBUTE_CONTEXT, pinned()));
    SHOW(ctx == current());
}
CASE(both_sides_of_device) {
    auto d = device() + 3;
    CALL(attribute(wide, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, d));
    SHOW(wide == d);
    CALL(attribute(wide, CU_POINTER_ATTRIBUTE_HOST_POINTER, d));
    SHOW(wide);
}
CASE(both_sides_of_pinned) {
    auto h = pinned() + 3;
    EACH (which, 3, 4) CALL(attribute(wide, which, h)), SHOW(wide == h);
}
CASE(range_attributes) {
    auto d = device(100);
    CALL(attribute(wide, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, d + 7));
    SHOW(wide == d);
    CALL(attribute(wide, CU_POINTER_ATTRIBUTE_RANGE_SIZE, d + 7));
    SHOW(wide);
}
CASE(buffer_ids_are_never_reused) {
    auto d = device();
    OK(cuPointerGetAttribute(&id, Any(7), d));
    OK(cuPointerGetAttribute(&other_id, Any(7), d + 9));
    SHOW(id == other_id);
    OK(cuMemFree(d));
    OK(cuPointerGetAttribute(&other_id, Any(7), device()));
    SHOW(id == other_id);
}
CASE(attribute_widths) {
    auto d = device();
    EACH (which, 2, 6, 8, 9, 10, 13, 16) wide = ~0ull, OK(cuPointerGetAttribute(&wide, which, d)), HOST_BYTES(&wide, 8);
}
CASE(pool_of_plain_pointer) {
    CALL(attribute(wide, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, device()));
    SHOW(wide);
}
CASE(handle_types_of_plain_pointer) {
    CALL(attribute(wide, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, device()));
    SHOW(wide);
}
CASE(unknown_attribute) {
    EACH (which, 0, 999) CALL(attribute(wide, which, device()));
    CALL(cuPointerGetAttribute(0, Any(2), device()));
}
CASE(attribute_without_context) {
    auto d = device();
    on_new_thread([&] {
        EACH (which, 1, 2, 3, 9) CALL(attribute(wide, which, d));
    });
}
CASE(set_sync_memops) {
    auto d = device();
    u = 1;
    CALL(cuPointerSetAttribute(&u, Any(6), d));
    CALL(attribute(wide, Any(6), d + 4));
    SHOW(wide);
    CALL(cuPointerSetAttribute(&u, Any(2), d));
    CALL(cuPointerSetAttribute(&u, Any(6), pageable()));
    CALL(cuPointerSetAttribute(0, Any(6), d));
}

#define ASK_SEVERAL(pointer)                                                                                           \
    CUpointer_attribute which[] = {Any(1), Any(2), Any(3), Any(4), Any(8), Any(9), Any(12)};                           \
    void *into[] = {&ctx, &u, &p, &v, &w, &i, &size};                                                                  \
    Address at = pointer;                                                                                              \
    CALL(cuPointerGetAttributes(7, which, into, at));                                                                  \
    SHOW(ctx == current()), SHOW(!ctx), SHOW(u), SHOW(p == at), SHOW(!p), SHOW(Address(v).value == at), SHOW(!v),      \
        SHOW(w), SHOW(i), SHOW(size)

CASE(several_of_device) { ASK_SEVERAL(device()); }
CASE(several_of_pinned) { ASK_SEVERAL(pinned()); }
CASE(several_of_pageable) { ASK_SEVERAL(pageable()); }
CASE(several_of_null) { ASK_SEVERAL(CUdeviceptr(0)); }
CASE(several_misused) {
    CUpointer_attribute which = Any(999);
    v = &wide;
    auto d = device();
    CALL(cuPointerGetAttributes(1, &which, &v, d));
    which = Any(2);
    CALL(cuPointerGetAttributes(0, &which, &v, d));
    CALL(cuPointerGetAttributes(1, 0, &v, d));
    CALL(cuPointerGetAttributes(1, &which, 0, d));
}

CASE(ipc_handle) {
    CUipcMemHandle handle;
    auto d = device();
    CALL(cuIpcGetMemHandle(&handle, d));
    CALL(cuIpcGetMemHandle(&handle, d + 8));
    CALL(cuIpcGetMemHandle(0, d));
}
CASE(ipc_handle_of_other_memory) {
    CUipcMemHandle handle;
    CALL(cuIpcGetMemHandle(&handle, pageable()));
    CALL(cuIpcGetMemHandle(&handle, pinned()));
    CALL(cuIpcGetMemHandle(&handle, 0));
}
CASE(ipc_open_own_handle) {
    CUipcMemHandle handle;
    OK(cuIpcGetMemHandle(&handle, device()));
    CALL(cuIpcOpenMemHandle(&p, handle, 1));
    CALL(cuIpcOpenMemHandle(&p, handle, 8));
}
CASE(ipc_open_empty_handle) { CALL(cuIpcOpenMemHandle(&p, {}, 1)); }
CASE(ipc_close_unopened) {
    CALL(cuIpcCloseMemHandle(0));
    CALL(cuIpcCloseMemHandle(pageable()));
}
CASE(widths_of_every_attribute) {
    OK(cuMemAllocAsync(&p, 64, 0));
    OK(cuCtxSynchronize());
    for (Address at : {device(), pinned(), Address(p)})
        EACH (which, 14, 15)
            wide = ~0ull, CALL(cuPointerGetAttribute(&wide, which, at)), HOST_BYTES((char *)&wide + 1, 7);
}
CASE(widths_in_several) {
    for (Address at : {device(), pageable()})
        EACH (which, 2, 6, 8, 9, 10, 13, 16, 17) {
            CUpointer_attribute asked = which;
            wide = 0xaaaaaaaaaaaaaaaa, v = &wide;
            OK(cuPointerGetAttributes(1, &asked, &v, at));
            HOST_BYTES(&wide, 8);
        }
}
