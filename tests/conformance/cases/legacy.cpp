// The un-suffixed entry points from before CUDA 3.2, with 32-bit pointers and sizes.

// With this, the header declares every symbol under its exported name.
#define __CUDA_API_VERSION_INTERNAL
#include "harness.h"

// A four-byte result, followed by four bytes that must stay as they are.
struct Narrow {
    unsigned value = 77, guard = 77;
};

// A case in an old context, which NVIDIA's driver makes only in a process that has no other.
#define OLD(name)                                                                                                      \
    struct Old_##name : Results {                                                                                      \
        Narrow x, y;                                                                                                   \
        void run();                                                                                                    \
    };                                                                                                                 \
    NO_CONTEXT(name) { OK(cuCtxCreate(&ctx, 0, 0)), Old_##name().run(); }                                              \
    void Old_##name::run()

static unsigned old_block(unsigned bytes = 64) {
    unsigned block;
    OK(cuMemAlloc(&block, bytes));
    OK(cuMemcpyHtoD(block, counting(bytes), bytes));
    return block;
}

static Address contents(unsigned block, unsigned bytes) {
    Address copy = pageable();
    OK(cuMemcpyDtoH(copy, block, bytes));
    return copy;
}

static CUarray old_array(unsigned width = 64, unsigned height = 0) {
    CUDA_ARRAY_DESCRIPTOR_v1 shape = {width, height, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    CUarray made;
    OK(cuArrayCreate(&made, &shape));
    return made;
}

CASE(total_memory) {
    Narrow x;
    CALL(cuDeviceTotalMem(&x.value, 0));
    OK(cuDeviceTotalMem_v2(&size, 0));
    SHOW(x.value == (size > UINT32_MAX ? UINT32_MAX : size));
    SHOW(x.guard);
}
CASE(old_context_beside_new) { CALL(cuCtxCreate(&ctx, 0, 0)); }
OLD(further_contexts_beside_old) {
    CALL(cuCtxCreate(&ctx, 0, 0));
    CALL(cuCtxCreate_v2(&ctx, 0, 0));
    CALL(cuDevicePrimaryCtxRetain(&ctx, 0));
}
NO_CONTEXT(create_and_destroy) {
    auto below = current();
    CALL(cuCtxCreate(&ctx, 0, 0));
    CALL(cuCtxGetApiVersion(ctx, &u));
    SHOW(u);
    CALL(cuCtxDestroy(ctx));
    SHOW(current() == below);
}
CASE(old_allocation_in_new_context) {
    CALL(cuMemAlloc(&u, 64));
    SHOW(u);
    CALL(cuMemAllocPitch(&u, &w, 4, 4, 4));
    CALL(cuMemGetInfo(&u, &w));
    CALL(cuMemAllocHost(&v, 64));
    CALL(cuMemFree(0));
}
CASE(old_copies_in_new_context) {
    CALL(cuMemcpyHtoD(4096, &i, 4));
    CALL(cuMemcpyDtoH(&i, 4096, 4));
    CALL(cuMemsetD8(4096, 0, 4));
    CALL(cuMemcpyHtoD(0, 0, 0));
}
CASE(old_array_in_new_context) {
    CUDA_ARRAY_DESCRIPTOR_v1 shape = {4, 0, CU_AD_FORMAT_FLOAT, 1};
    CALL(cuArrayCreate(&a, &shape));
}
CASE(old_global_in_new_context) { CALL(cuModuleGetGlobal(&u, &w, module(), "counter")); }
CASE(old_stack_calls_on_new_context) {
    ctx = current();
    CALL(cuCtxPopCurrent(&ctx));
    SHOW(current() == ctx);
    CALL(cuCtxPushCurrent(ctx));
    SHOW(current() == ctx);
}
CASE(old_destroy_calls) {
    CALL(cuStreamDestroy(stream()));
    CALL(cuEventDestroy(event()));
}
CASE(old_registration) {
    auto h = pageable();
    CALL(cuMemHostRegister(h, 4096, 0));
    CALL(cuMemHostUnregister(h));
}
OLD(new_allocation_in_old_context) {
    CALL(cuMemAlloc_v2(&p, 64));
    CALL(cuMemGetInfo_v2(&size, &count));
    CALL(cuMemAllocHost_v2(&v, 64));
    CALL(cuMemFree_v2(old_block()));
}
OLD(new_copies_in_old_context) {
    CALL(cuMemcpyHtoD_v2(old_block(), &i, 4));
    CALL(cuMemsetD8_v2(old_block(), 0, 4));
}
OLD(unversioned_calls_in_old_context) {
    CALL(cuStreamCreate(&s, 0));
    CALL(cuEventCreate(&e, 0));
    CALL(cuEventRecord(e, s));
    CALL(cuCtxSynchronize());
    CALL(cuCtxGetDevice(&i));
    CALL(cuMemHostAlloc(&v, 64, 0));
}
OLD(allocate_and_free) {
    CALL(cuMemAlloc(&x.value, 100));
    SHOW(x.value != 0);
    SHOW(x.value % 256);
    SHOW(x.guard);
    CALL(cuMemFree(x.value));
}
OLD(allocate_nothing) {
    CALL(cuMemAlloc(&x.value, 0));
    CALL(cuMemAlloc(0, 4));
}
OLD(allocate_too_much) { CALL(cuMemAlloc(&x.value, UINT32_MAX)); }
OLD(free_misuse) {
    u = old_block();
    CALL(cuMemFree(0));
    CALL(cuMemFree(u + 4));
    CALL(cuMemFree(u));
    CALL(cuMemFree(u));
}
OLD(memory_information) {
    CALL(cuMemGetInfo(&x.value, &y.value));
    SHOW(x.value <= y.value);
    SHOW(x.guard);
    SHOW(y.guard);
}
OLD(pitch) {
    CALL(cuMemAllocPitch(&x.value, &y.value, 100, 3, 4));
    SHOW(y.value);
    SHOW(x.guard);
    SHOW(y.guard);
}
OLD(address_range) {
    u = old_block(100);
    CALL(cuMemGetAddressRange(&x.value, &y.value, u + 9));
    SHOW(x.value == u);
    SHOW(y.value);
    SHOW(x.guard);
    SHOW(y.guard);
}
OLD(pinned_memory) {
    CALL(cuMemAllocHost(&v, 64));
    CALL(cuMemcpyDtoH(v, old_block(), 4));
    HOST_BYTES(v, 4);
    CALL(cuMemFreeHost(v));
}
OLD(there_and_back) { HOST_BYTES(contents(old_block() + 2, 6), 8); }
OLD(device_to_device) {
    u = old_block();
    CALL(cuMemcpyDtoD(u, old_block() + 8, 4));
    HOST_BYTES(contents(u, 8), 8);
}
OLD(one_byte_too_many) {
    CALL(cuMemcpyHtoD(old_block(), counting(), 65));
    CALL(cuMemcpyDtoH(pageable(), old_block() + 1, 64));
    CALL(cuMemsetD8(old_block(), 0, 65));
}
OLD(asynchronous_copies) {
    OK(cuMemAllocHost(&v, 64));
    u = old_block(), s = stream();
    CALL(cuMemcpyDtoDAsync(u, u + 8, 4, s));
    CALL(cuMemcpyDtoHAsync(v, u, 8, s));
    CALL(cuMemcpyHtoDAsync(u + 8, v, 4, s));
    OK(cuStreamSynchronize(s));
    HOST_BYTES(contents(u, 12), 12);
}
OLD(memsets) {
    u = old_block();
    CALL(cuMemsetD8(u, 0xaa, 3));
    CALL(cuMemsetD16(u + 4, 0xbb, 1));
    CALL(cuMemsetD32(u + 8, 0xcc, 1));
    HOST_BYTES(contents(u, 16), 16);
}
OLD(memset_rows) {
    u = old_block();
    CALL(cuMemsetD2D8(u, 4, 0xaa, 1, 2));
    CALL(cuMemsetD2D16(u + 8, 4, 0xbb, 1, 2));
    CALL(cuMemsetD2D32(u + 16, 8, 0xcc, 1, 2));
    HOST_BYTES(contents(u, 32), 32);
}
OLD(array_descriptor) {
    CUDA_ARRAY_DESCRIPTOR_v1 shape[2] = {};
    CALL(cuArrayGetDescriptor(shape, old_array(5, 3)));
    HOST_BYTES(shape, 32);
}
OLD(volume_descriptor) {
    CUDA_ARRAY3D_DESCRIPTOR_v1 shape = {2, 3, 4, CU_AD_FORMAT_FLOAT, 2}, got[2] = {};
    CALL(cuArray3DCreate(&a, &shape));
    CALL(cuArray3DGetDescriptor(got, a));
    HOST_BYTES(got, 32);
    CALL(cuArrayDestroy(a));
}
OLD(array_and_host) {
    auto h = pageable();
    a = old_array();
    CALL(cuMemcpyHtoA(a, 4, counting(), 8));
    CALL(cuMemcpyAtoH(h, a, 6, 4));
    HOST_BYTES(h, 4);
    CALL(cuMemcpyHtoA(a, 60, counting(), 8));
}
OLD(array_and_device) {
    u = old_block(), a = old_array();
    CALL(cuMemcpyDtoA(a, 0, u + 16, 8));
    CALL(cuMemcpyAtoD(u, a, 4, 4));
    HOST_BYTES(contents(u, 8), 8);
}
OLD(array_to_array) {
    auto h = pageable();
    auto from = old_array();
    a = old_array();
    OK(cuMemcpyHtoA(from, 0, counting(), 64));
    CALL(cuMemcpyAtoA(a, 8, from, 16, 4));
    OK(cuMemcpyAtoH(h, a, 8, 4));
    HOST_BYTES(h, 4);
}
OLD(plane) {
    CUDA_MEMCPY2D_v1 c = {};
    c.srcMemoryType = CU_MEMORYTYPE_DEVICE, c.srcDevice = old_block(), c.srcPitch = 8, c.srcY = 1;
    c.dstMemoryType = CU_MEMORYTYPE_HOST, c.dstHost = pageable(), c.dstPitch = 4, c.WidthInBytes = 3, c.Height = 2;
    CALL(cuMemcpy2D(&c));
    HOST_BYTES(c.dstHost, 8);
    c.srcXInBytes = 1;
    CALL(cuMemcpy2DUnaligned(&c));
    HOST_BYTES(c.dstHost, 8);
}
OLD(box) {
    CUDA_MEMCPY3D_v1 c = {};
    c.srcMemoryType = CU_MEMORYTYPE_DEVICE, c.srcDevice = old_block(), c.srcPitch = 8, c.srcHeight = 3;
    c.dstMemoryType = CU_MEMORYTYPE_HOST, c.dstHost = pageable(),
    c.dstPitch = c.WidthInBytes = c.dstHeight = c.Height = c.Depth = 2;
    CALL(cuMemcpy3D(&c));
    HOST_BYTES(c.dstHost, 8);
}
OLD(pop_and_push) {
    auto old = current();
    CALL(cuCtxPopCurrent(&ctx));
    SHOW(ctx == old);
    CALL(cuCtxPushCurrent(old));
    CALL(cuMemAlloc(&u, 4));
}
NO_CONTEXT(old_release_of_unretained_primary) { CALL(cuDevicePrimaryCtxRelease(0)); }
ALONE(old_flags_of_active_primary) {
    CALL(cuDevicePrimaryCtxSetFlags(0, 4));
    CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
    SHOW(u);
}
ALONE(old_reset_of_primary) {
    OK(cuDevicePrimaryCtxSetFlags_v2(0, 4));
    CALL(cuDevicePrimaryCtxReset(0));
    CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
    SHOW(u);
    SHOW(i);
    CALL(cuMemAlloc_v2(&p, 4));
    CALL(cuDevicePrimaryCtxRelease_v2(0));
    CALL(cuDevicePrimaryCtxRelease_v2(0));
}
OLD(new_array_calls_in_old_context) {
    CUDA_ARRAY_DESCRIPTOR shape = {4, 0, CU_AD_FORMAT_FLOAT, 1};
    CALL(cuArrayCreate_v2(&a, &shape));
    CALL(cuArrayGetDescriptor_v2(&shape, old_array()));
    CALL(cuMemcpyHtoA_v2(old_array(), 0, &i, 4));
}
OLD(later_calls_in_old_context) {
    u = old_block();
    CALL(cuMemcpy(u, u + 4, 4));
    CALL(cuMemsetD8Async(u, 0, 4, 0));
    CALL(cuMemAllocAsync(&p, 4, 0));
    CALL(cuPointerGetAttribute(&w, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, u));
}
OLD(mapped_host_memory) {
    OK(cuMemHostAlloc(&v, 64, CU_MEMHOSTALLOC_DEVICEMAP));
    CALL(cuMemHostGetDevicePointer(&x.value, v, 0));
    SHOW(x.guard);
}
OLD(global) {
    CALL(cuModuleLoadData(&m, ".version 3.0\n.target sm_20\n.address_size 64\n.global .u32 seven = 7;"));
    if (!CALL(cuModuleGetGlobal(&x.value, &y.value, m, "seven")))
        SHOW(y.value), SHOW(x.guard), HOST_BYTES(contents(x.value, 4), 4);
}
CASE(old_queries_in_new_context) {
    CUDA_ARRAY_DESCRIPTOR shape = {4, 0, CU_AD_FORMAT_FLOAT, 1};
    CUDA_ARRAY_DESCRIPTOR_v1 got;
    OK(cuArrayCreate_v2(&a, &shape));
    CALL(cuArrayGetDescriptor(&got, a));
    CALL(cuMemcpyHtoA(a, 0, &i, 4));
    CALL(cuMemGetAddressRange(&u, &w, 4096));
    CALL(cuMemHostGetDevicePointer(&u, pinned(), 0));
}
