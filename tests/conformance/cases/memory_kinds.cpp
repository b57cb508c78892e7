// The same calls on every kind of memory. NVIDIA's driver checks some kinds more strictly than others.

#include "harness.h"

constexpr size_t BYTES = 100, PAGE = 2 * MiB;
static const CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, 0};

static Address pooled(CUstream on = nullptr) {
    CUdeviceptr memory;
    OK(cuMemAllocAsync(&memory, BYTES, on));
    return memory;
}

static Address of_a_graph() {
    CUstream capturing = stream();
    CUgraph captured;
    OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
    Address memory = pooled(capturing);
    OK(cuStreamEndCapture(capturing, &captured));
    run_graph(instantiate(captured));
    return memory;
}

static Address mapped() {
    CUmemAllocationProp wanted = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, here};
    CUmemAccessDesc access = {here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr range;
    OK(cuMemAddressReserve(&range, PAGE, 0, 0, 0));
    OK(cuMemCreate(&handle, PAGE, &wanted, 0));
    OK(cuMemMap(range, PAGE, 0, handle, 0));
    OK(cuMemSetAccess(range, PAGE, &access, 1));
    return range;
}

static Address variable() {
    CUdeviceptr memory;
    OK(cuModuleGetGlobal(&memory, nullptr, module(), "zeros"));
    return memory;
}

static Address registered() {
    Address memory = pageable();
    OK(cuMemHostRegister(memory, BYTES, 0));
    return memory;
}

// Two slices of two rows of two bytes, into slices of two rows of four.
static CUDA_MEMCPY3D box_into(Address to) {
    CUDA_MEMCPY3D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE, copy.srcDevice = counting_device();
    copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED, copy.dstDevice = to, copy.dstPitch = 4, copy.dstHeight = 2;
    copy.WidthInBytes = copy.Height = copy.Depth = 2;
    return copy;
}

// Shows what a copy leaves in the first bytes of its target.
static void try_box(const char *label, CUDA_MEMCPY3D copy) {
    OK(cuMemcpy(copy.dstDevice, pageable(), 28));
    ask(label);
    if (answer(cuMemcpy3D(&copy))) return;
    Address seen = pageable();
    OK(cuMemcpy(seen, copy.dstDevice, 28));
    HOST_BYTES(seen, 28);
}
#define BOX(...) (c = box_into(memory), __VA_ARGS__, try_box(#__VA_ARGS__, c))

static void boxes(Address memory) {
    CUDA_MEMCPY3D c;
    CUgraphNode node;
    BOX(c.dstXInBytes = 2);
    BOX(c.dstXInBytes = 3);
    BOX(c.dstXInBytes = 9);
    CALL(cuGraphAddMemcpyNode(&node, graph(), nullptr, 0, &c, current()));
    BOX(c.dstY = 1);
    BOX(c.dstPitch = 1);
    BOX(c.dstHeight = 1);
    BOX(c.dstXInBytes = 1, c.dstY = 1, c.dstPitch = c.dstHeight = 0);
    BOX(c.dstPitch = size_t(1) << 32, c.Height = c.Depth = 1);
    BOX(c.dstDevice += 1, c.dstXInBytes = 2);

    c = box_into(device());
    c.srcMemoryType = CU_MEMORYTYPE_UNIFIED, c.srcDevice = memory, c.srcPitch = 4, c.srcXInBytes = 9;
    CALL(cuMemcpy3D(&c));
}

static void commands(Address memory) {
    CUgraphNode node;
    CUDA_MEMSET_NODE_PARAMS fill = {memory, 0, 1, 1, 4, 1};
    CUstreamBatchMemOpParams write = {};
    write.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, write.writeValue.address = memory;
    CUDA_BATCH_MEM_OP_NODE_PARAMS batch = {current(), 1, &write};
    CALL(cuMemcpyHtoD(memory, counting(), 8));
    CALL(cuMemcpyDtoH(pageable(), memory, 8));
    CALL(cuMemcpyDtoD(memory + 8, memory, 8));
    CALL(cuMemcpyPeer(memory + 8, current(), memory, current(), 8));
    CALL(cuMemsetD8(memory + 1, 1, 8));
    CALL(cuMemsetD32(memory + 2, 1, 2));
    CALL(cuMemsetD2D8(memory + 7, 8, 1, 4, 2));
    CALL(cuMemsetD2D8(memory, 2, 1, 4, 2));
    CALL(cuGraphAddMemsetNode(&node, graph(), nullptr, 0, &fill, current()));
    CALL(cuStreamWaitValue32(nullptr, memory, 0, CU_STREAM_WAIT_VALUE_GEQ));
    CALL(cuStreamWriteValue32(nullptr, memory, 1, 0));
    CALL(cuStreamWriteValue64(stream(), memory, 1, 0));
    CALL(cuStreamBatchMemOp(nullptr, 1, &write, 0));
    CALL(cuGraphAddBatchMemOpNode(&node, graph(), nullptr, 0, &batch));
    CALL(cuCtxSynchronize());
}

#define ATTRIBUTE(name)                                                                                                \
    (flags = 0, CALL(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_##name, memory)), SHOW(flags))

static void queries(Address memory) {
    CUdeviceptr base = 0;
    void *host;
    unsigned flags = 77;
    CALL(cuMemGetAddressRange(&base, nullptr, memory + 5)), SHOW(base == memory);
    if (!CALL(cuMemHostGetDevicePointer(&base, memory + 5, 0))) SHOW(base - memory.value);
    if (!CALL(cuMemHostGetFlags(&flags, memory))) SHOW(flags);
    CALL(cuPointerGetAttribute(&host, CU_POINTER_ATTRIBUTE_HOST_POINTER, memory));
    ATTRIBUTE(MEMORY_TYPE), ATTRIBUTE(IS_MANAGED), ATTRIBUTE(MAPPED), ATTRIBUTE(ACCESS_FLAGS);
    CALL(cuPointerSetAttribute(&(flags = 1), CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory)), ATTRIBUTE(SYNC_MEMOPS);
}

static void past_the_end(Address memory) {
    CUDA_MEMCPY3D c = box_into(memory + (BYTES - 13));
    CALL(cuMemcpy3D(&c));
    CALL(cuMemcpy(pageable(), memory, BYTES + 1));
    CALL(cuMemsetD8(memory, 0, BYTES + 1));
}

#define KIND(name, memory)                                                                                             \
    CASE(name##_boxes) { boxes(memory); }                                                                              \
    CASE(name##_commands) { commands(memory); }                                                                        \
    CASE(name##_queries) { queries(memory); }                                                                          \
    CASE(name##_past_the_end) { past_the_end(memory); }                                                                \
    CASE(name##_released) {                                                                                            \
        CALL(cuMemFree(memory));                                                                                       \
        CALL(cuMemFreeAsync(memory, nullptr));                                                                         \
        CALL(cuMemFreeHost(memory));                                                                                   \
        CALL(cuMemHostUnregister(memory));                                                                             \
    }

KIND(plain, device(BYTES))
KIND(pooled, pooled())
KIND(graph, of_a_graph())
KIND(mapped, mapped())
KIND(variable, variable())
KIND(pinned, pinned(BYTES))
KIND(registered, registered())
CASE(pageable_boxes) { boxes(pageable()); }
