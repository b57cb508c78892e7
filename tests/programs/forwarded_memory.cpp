// `forwarded_memory SCENE` checks the budget or the cache, in front of NVIDIA's driver or one that stands in for it.
#include <cuda_runtime.h>

#include "../samples/sample.h"

#include <atomic>
#include <cuda.h>
#include <map>
#include <string>
#include <unistd.h>

constexpr size_t MiB = 1 << 20;

CUcontext context;

size_t free_memory() {
    size_t free, total;
    CHECK(cuMemGetInfo(&free, &total));
    return free;
}

CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr block;
    CHECK(cuMemAlloc(&block, bytes));
    return block;
}

// Run with --memory 64MiB.
void budget() {
    size_t total, pitch;
    CHECK(cuDeviceTotalMem(&total, 0));
    REQUIRE(total == 64 * MiB && free_memory() == total);

    CUdeviceptr block = allocate(40 * MiB), other = 1;
    REQUIRE(free_memory() == 24 * MiB);
    CUarray array;
    CUDA_ARRAY_DESCRIPTOR shape{4096, 2048, CU_AD_FORMAT_FLOAT, 1};
    CUmemGenericAllocationHandle physical;
    CUmemAllocationProp where{CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    EXPECT(cuMemAlloc(&other, 24 * MiB + 1), CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE(other == 0);
    EXPECT(cuMemAllocPitch(&other, &pitch, 1, 64 << 10, 4), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(cuMemAllocAsync(&other, 32 * MiB, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(cuArrayCreate(&array, &shape), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(cuMemCreate(&physical, 32 * MiB, &where, 0), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(cuMemFree(block + 256), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemFree(block));

    // Physical memory lasts until it is both released and unmapped.
    CHECK(cuMemCreate(&physical, 32 * MiB, &where, 0));
    CHECK(cuMemAddressReserve(&other, 32 * MiB, 0, 0, 0));
    CHECK(cuMemMap(other, 32 * MiB, 0, physical, 0));
    CHECK(cuMemRelease(physical));
    REQUIRE(free_memory() == 32 * MiB);
    CHECK(cuMemUnmap(other, 32 * MiB));

    // A context takes its memory with it.
    CHECK(cuArrayCreate(&array, &shape));
    allocate(32 * MiB);
    REQUIRE(free_memory() == 0);
    CHECK(cuDevicePrimaryCtxReset(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    REQUIRE(free_memory() == total);
}

// Makes and frees a block of one size 100 times. The driver's own trace shows how much of that reaches it.
void reuse() {
    for (int i = 0; i < 100; i++) CHECK(cuMemFree(allocate(8 * MiB)));
}

// All of this holds without the cache too.
void unnoticed() {
    size_t before = free_memory(), bytes;
    CUdeviceptr block = allocate(16 * MiB), base;
    CHECK(cuMemFree(block));
    REQUIRE(free_memory() >= before && free_memory() <= before + 2 * MiB);
    EXPECT(cuMemGetAddressRange(&base, &bytes, block + 8), CUDA_ERROR_NOT_FOUND);

    CHECK(cuMemFree(block = allocate(16 * MiB)));
    EXPECT(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemFree(block = allocate(16 * MiB)));
    EXPECT(cuMemsetD8(block, 0, 1), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemFree(allocate(1000)));
    block = allocate(999);
    CHECK(cuMemGetAddressRange(&base, &bytes, block));
    REQUIRE(base == block && bytes == 999);

    // Freeing waits for work, in any stream.
    static std::atomic<bool> has_run;
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuLaunchHostFunc(stream, [](void *) { usleep(100'000), has_run = true; }, nullptr));
    CHECK(cuMemsetD8Async(block, 1, 999, stream));
    CHECK(cuMemFree(block));
    REQUIRE(has_run);

    // A relaxed capture allows a free and survives it. A strict one forbids an allocation, even of a kept size.
    CUgraph graph;
    block = allocate(MiB);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(cuMemFree(block));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT(cuMemAlloc(&block, 999), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

    // Kept blocks die with their context.
    CHECK(cuMemFree(allocate(MiB)));
    CHECK(cuDevicePrimaryCtxReset(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuMemsetD8(allocate(MiB), 0, MiB));
}

// What the cache keeps is there for any kind of allocation that needs it.
void pressure() {
    size_t tenth = free_memory() / 10 / (2 * MiB) * (2 * MiB);
    CHECK(cuMemFree(allocate(2 * tenth)));
    CHECK(cuMemFree(allocate(9 * tenth)));
    CHECK(cuMemFree(allocate(2 * tenth)));
    CUmemGenericAllocationHandle physical;
    CUmemAllocationProp where{CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CHECK(cuMemCreate(&physical, 9 * tenth, &where, 0));
}

int main(int, char **words) {
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    std::map<std::string, void (*)()>{
        {"budget", budget}, {"reuse", reuse}, {"unnoticed", unnoticed}, {"pressure", pressure}}
        .at(words[1])();
    return passed();
}
