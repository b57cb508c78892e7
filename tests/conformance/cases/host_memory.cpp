// Pinned, mapped and registered host memory.

#include "harness.h"
#include "system.h"

static Address registered(size_t bytes = 64, unsigned flags = 0) {
    Address memory = pageable(bytes);
    OK(cuMemHostRegister(memory, bytes, flags));
    return memory;
}

CASE(allocate_and_free) {
    CALL(cuMemAllocHost(&v, 100));
    SHOW(Address(v).value % 256);
    CALL(cuMemFreeHost(v));
}
CASE(allocate_nothing) {
    CALL(cuMemAllocHost(&v, 0));
    SHOW(v);
}
CASE(allocate_nothing_with_flags) {
    CALL(cuMemHostAlloc(&v, 0, 1));
    SHOW(v);
}
CASE(allocate_into_null) {
    CALL(cuMemAllocHost(0, 4));
    CALL(cuMemHostAlloc(0, 4, 0));
}
CASE(allocate_too_much) {
    CALL(cuMemAllocHost(&v, TOO_MUCH));
    CALL(cuMemHostAlloc(&v, SIZE_MAX, 0));
}
CASE(allocate_bad_flags) {
    EACH (flags, 8, 0x100) CALL(cuMemHostAlloc(&v, 4, flags));
}
CASE(allocate_without_context) {
    on_new_thread([&] {
        CALL(cuMemAllocHost(&v, 4));
        CALL(cuMemHostAlloc(&v, 4, 1));
        CALL(cuMemHostRegister(pageable(), 4, 0));
    });
}
CASE(flags_of_allocations) {
    EACH (flags, 0, 1, 2, 4, 7) CALL(cuMemHostGetFlags(&u, pinned(64, flags))), SHOW(u);
}
CASE(flags_of_interior) {
    CALL(cuMemHostGetFlags(&u, pinned() + 63));
    SHOW(u);
}
CASE(flags_of_registered) {
    EACH (flags, 0, 1, 2, 3) CALL(cuMemHostGetFlags(&u, registered(64, flags))), SHOW(u);
}
CASE(flags_of_other_memory) {
    CALL(cuMemHostGetFlags(&u, pageable()));
    CALL(cuMemHostGetFlags(&u, device()));
    CALL(cuMemHostGetFlags(&u, 0));
    CALL(cuMemHostGetFlags(0, pinned()));
}
CASE(free_null) { CALL(cuMemFreeHost(0)); }
CASE(free_twice) {
    auto h = pinned();
    OK(cuMemFreeHost(h));
    CALL(cuMemFreeHost(h));
}
CASE(free_interior) {
    auto h = pinned();
    CALL(cuMemFreeHost(h + 8));
    CALL(cuMemFreeHost(h));
}
CASE(free_other_memory) {
    CALL(cuMemFreeHost(pageable()));
    CALL(cuMemFreeHost(device()));
}
CASE(free_registered) {
    auto h = registered();
    CALL(cuMemFreeHost(h));
    CALL(cuMemHostUnregister(h));
}
CASE(free_without_context) {
    auto h = pinned();
    on_new_thread([&] { CALL(cuMemFreeHost(h)); });
}
CASE(free_waits_for_work) {
    auto h = pinned(), d = device();
    s = stream(1);
    Gate gate(s, Gate::SHORT);
    OK(cuMemcpyHtoDAsync(d, h, 4, s));
    CALL(cuMemFreeHost(h));
    SHOW(gate.passed());
}
CASE(device_pointer) {
    auto h = pinned();
    CALL(cuMemHostGetDevicePointer(&p, h + 9, 0));
    SHOW(p - h.value);
}
CASE(device_pointer_of_registered) {
    auto h = registered(64, 2);
    CALL(cuMemHostGetDevicePointer(&p, h + 9, 0));
    SHOW(p - h.value);
}
CASE(device_pointer_past_the_end) {
    CALL(cuMemHostGetDevicePointer(&p, pinned(100) + 100, 0));
    CALL(cuMemHostGetDevicePointer(&p, registered(100) + 100, 0));
}
CASE(device_pointer_of_other_memory) {
    CALL(cuMemHostGetDevicePointer(&p, pageable(), 0));
    CALL(cuMemHostGetDevicePointer(&p, device(), 0));
    CALL(cuMemHostGetDevicePointer(&p, 0, 0));
}
CASE(device_pointer_misuse) {
    CALL(cuMemHostGetDevicePointer(&p, pinned(), 1));
    CALL(cuMemHostGetDevicePointer(0, pinned(), 0));
}
CASE(kernel_writes_pinned) {
    auto h = pinned();
    CALL(launch(kernel("append"), 0, 1, h, 7));
    CALL(cuCtxSynchronize());
    SHOW(h.word());
}
CASE(kernel_writes_registered) {
    auto h = registered(64, 2);
    OK(cuMemHostGetDevicePointer(&p, h, 0));
    CALL(launch(kernel("append"), 0, 1, p, 7));
    CALL(cuCtxSynchronize());
    SHOW(h.word());
}
CASE(memset_of_pinned) {
    auto h = pinned();
    CALL(cuMemsetD8(h, 5, 3));
    HOST_BYTES(h, 4);
    CALL(cuMemsetD8(h, 5, 65));
}
CASE(memset_of_registered) {
    auto h = registered();
    CALL(cuMemsetD8(h, 5, 3));
    OK(cuCtxSynchronize());
    HOST_BYTES(h, 4);
    CALL(cuMemsetD8(h, 5, 65));
}

CASE(register_and_unregister) {
    auto h = pageable();
    EACH (round, 1, 2) CALL(cuMemHostRegister(h, 4096, 0)), CALL(cuMemHostUnregister(h));
}
CASE(register_keeps_contents) {
    auto h = counting();
    OK(cuMemHostRegister(h, 4096, 0));
    HOST_BYTES(h, 4);
    OK(cuMemHostUnregister(h));
    HOST_BYTES(h, 4);
}
CASE(register_unaligned) {
    auto h = pageable(8192) + 4093;
    CALL(cuMemHostRegister(h, 7, 0));
    CALL(cuMemHostUnregister(h));
}
CASE(register_nothing) { CALL(cuMemHostRegister(pageable(), 0, 0)); }
CASE(register_null) { CALL(cuMemHostRegister(0, 64, 0)); }
CASE(register_bad_flags) {
    EACH (flags, 0x10, 0x100) CALL(cuMemHostRegister(pageable(), 64, flags));
}
CASE(register_overflowing_size) { CALL(cuMemHostRegister(pageable(), SIZE_MAX, 0)); }
CASE(register_unmapped) {
    auto h = pageable();
    unmap_pages(h, 4096);
    CALL(cuMemHostRegister(h, 64, 0));
}
CASE(register_twice) { CALL(cuMemHostRegister(registered(), 64, 0)); }
CASE(register_overlapping) {
    auto h = pageable();
    OK(cuMemHostRegister(h + 100, 100, 0));
    CALL(cuMemHostRegister(h, 101, 0));
    CALL(cuMemHostRegister(h + 199, 9, 0));
    CALL(cuMemHostRegister(h + 120, 9, 0));
    CALL(cuMemHostRegister(h, 400, 0));
}
CASE(register_neighbours) {
    auto h = pageable();
    EACH (offset, 100, 0, 200) CALL(cuMemHostRegister(h + offset.value, 100, 0));
    CALL(cuMemHostUnregister(h + 100));
    CALL(cuMemcpyDtoD(h, counting_device(), 4));
    OK(cuCtxSynchronize());
    HOST_BYTES(h, 4);
}
CASE(register_pinned) { CALL(cuMemHostRegister(pinned(), 64, 0)); }
CASE(register_device) { CALL(cuMemHostRegister(device(), 64, 0)); }
CASE(register_stack) {
    char local[100];
    CALL(cuMemHostRegister(local, 100, 0));
    CALL(cuMemHostUnregister(local));
}
CASE(unregister_null) { CALL(cuMemHostUnregister(0)); }
CASE(unregister_unknown) { CALL(cuMemHostUnregister(pageable())); }
CASE(unregister_twice) {
    auto h = registered();
    OK(cuMemHostUnregister(h));
    CALL(cuMemHostUnregister(h));
}
CASE(unregister_interior) {
    auto h = registered();
    CALL(cuMemHostUnregister(h + 1));
    CALL(cuMemHostUnregister(h + 64));
    CALL(cuMemHostUnregister(h));
}
CASE(unregister_other_memory) {
    CALL(cuMemHostUnregister(pinned()));
    CALL(cuMemHostUnregister(device()));
}
CASE(unregister_after_munmap) {
    auto h = registered();
    unmap_pages(h, 4096);
    CALL(cuMemHostUnregister(h));
}
CASE(unregister_without_context) {
    auto h = registered();
    on_new_thread([&] { CALL(cuMemHostUnregister(h)); });
}
CASE(unregister_waits_for_work) {
    auto h = registered(), d = device();
    s = stream(1);
    Gate gate(s, Gate::SHORT);
    OK(cuMemcpyHtoDAsync(d, h, 4, s));
    CALL(cuMemHostUnregister(h));
    SHOW(gate.passed());
}
CASE(copy_out_of_a_range) {
    auto h = registered(), d = device(200);
    CALL(cuMemcpyHtoD(d, h, 64));
    CALL(cuMemcpyHtoD(d, h, 65));
    CALL(cuMemcpyDtoH(h + 1, d, 64));
}
CASE(copy_across_two_ranges) {
    auto h = registered();
    OK(cuMemHostRegister(h + 64, 64, 0));
    CALL(cuMemcpyHtoD(device(200), h, 128));
}
CASE(copy_into_a_range) {
    auto h = counting(), d = device(200);
    OK(cuMemHostRegister(h + 4, 64, 0));
    CALL(cuMemcpyHtoD(d, h, 100));
    DEVICE_BYTES(d, 8);
}
