// usage: device_model limits|occupancy|cooperative
// `limits` prints the device's, and the others check the device against them. Build it with NVIDIA's cuda_occupancy.h.
#include "../samples/sample.h"

#include <cooperative_groups.h>
#include <cuda.h>
#include <string>

static cudaDeviceProp device;

// It would like more registers than it may have, and so has exactly that many.
template <int REGISTERS, int SHARED> __global__ void __maxnreg__(REGISTERS) hungry(float *p, int rounds) {
    __shared__ float staged[SHARED];
    float v[160];
    staged[threadIdx.x % SHARED] = p[0];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 160; i++) v[i] = p[i * 1024 + threadIdx.x];
#pragma unroll 1
    for (int r = 0; r < rounds; r++)
#pragma unroll
        for (int i = 0; i < 160; i++) v[i] = v[i] * v[(i + 37) % 160] + staged[r];
#pragma unroll
    for (int i = 0; i < 160; i++) p[i * 1024 + threadIdx.x] = v[i];
}

__global__ void last_shared_byte(int *result, int bytes) {
    extern __shared__ char dynamic[];
    if (threadIdx.x == 0) dynamic[bytes - 1] = 7;
    __syncthreads();
    if (threadIdx.x == 1) *result = dynamic[bytes - 1];
}

// Each block counts itself on its multiprocessor, and after the barrier sees every block counted.
__global__ void meet(int *blocks_on, int *seen) {
    unsigned id, count;
    asm("mov.u32 %0, %%smid;" : "=r"(id));
    asm("mov.u32 %0, %%nsmid;" : "=r"(count));
    if (threadIdx.x == 0) atomicAdd(&blocks_on[id], 1);
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0)
        for (unsigned i = 0; i < count; i++) seen[blockIdx.y * gridDim.x + blockIdx.x] += blocks_on[i];
}

static void print_limits() {
    int most = device.sharedMemPerBlockOptin;
    printf("%d.%d %d %d %d %zu %zu %d %zu %d\n", device.major, device.minor, device.multiProcessorCount,
           device.maxThreadsPerMultiProcessor, device.maxBlocksPerMultiProcessor, device.sharedMemPerMultiprocessor,
           device.sharedMemPerBlock, most, device.reservedSharedMemPerBlock, device.l2CacheSize);

    auto limit = cudaFuncAttributeMaxDynamicSharedMemorySize;
    EXPECT(cudaFuncSetAttribute(last_shared_byte, limit, most + 1), cudaErrorInvalidValue);
    cudaGetLastError();
    CHECK(cudaFuncSetAttribute(last_shared_byte, limit, most));
    Device<int> result(1);
    last_shared_byte<<<1, 2, most>>>(result, most);
    REQUIRE(result.read()[0] == 7);
}

static void compare_with_calculator(const void *kernel, const cudaOccDeviceState &state) {
    cudaFuncAttributes given;
    CUfunction function;
    CHECK(cudaFuncGetAttributes(&given, kernel));
    CHECK(cudaGetFuncBySymbol(&function, kernel));
    cudaOccDeviceProp gpu = device;
    cudaOccFuncAttributes attributes = given;
    for (size_t shared : {0, 1, 2900, 7168, 16384, 33000, 49152, 65536, 90000, 160000}) {
        for (int threads : {1, 32, 33, 96, 160, 256, 288, 416, 500, 640, 800, 896, 897, 1024, 1025}) {
            cudaOccResult wanted;
            int blocks;
            CHECK(cudaOccMaxActiveBlocksPerMultiprocessor(&wanted, &gpu, &attributes, &state, threads, shared));
            CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, threads, shared));
            if (blocks != wanted.activeBlocksPerMultiprocessor)
                FAIL("%d registers, %d threads, %zu bytes: %d blocks, not %d", given.numRegs, threads, shared, blocks,
                     wanted.activeBlocksPerMultiprocessor);
            if (shared == 0 && threads <= 1024) REQUIRE((blocks > 0) == (threads <= given.maxThreadsPerBlock));
        }
        int grid, block, wanted_grid, wanted_block;
        CHECK(cudaOccMaxPotentialOccupancyBlockSize(&wanted_grid, &wanted_block, &gpu, &attributes, &state, shared));
        CHECK(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, nullptr, shared, 0));
        REQUIRE(grid == wanted_grid && block == wanted_block);
    }
    for (int blocks = 1; blocks <= 33; blocks++) {
        size_t bytes = 0, wanted = 0;
        bool fits = cudaOccAvailableDynamicSMemPerBlock(&wanted, &gpu, &attributes, &state, blocks, 32) == 0;
        EXPECT(cuOccupancyAvailableDynamicSMemPerBlock(&bytes, function, blocks, 32), !fits);
        if (bytes != wanted) FAIL("%d blocks: %zu spare bytes, not %zu", blocks, bytes, wanted);
    }
}

static void check_occupancy(const void *kernel, int registers) {
    cudaFuncAttributes given;
    CHECK(cudaFuncGetAttributes(&given, kernel));
    REQUIRE(registers == 0 || given.numRegs == registers);
    cudaOccDeviceState state;
    compare_with_calculator(kernel, state);

    int most = device.sharedMemPerBlockOptin - given.sharedSizeBytes;
    CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    for (int cache : {CACHE_PREFER_NONE, CACHE_PREFER_SHARED, CACHE_PREFER_EQUAL, CACHE_PREFER_L1}) {
        state.cacheConfig = cudaOccCacheConfig(cache);
        CHECK(cudaFuncSetCacheConfig(kernel, cudaFuncCache(cache)));
        compare_with_calculator(kernel, state);
    }
    for (int percent : {0, 9, 33, 65, 81, 100}) {
        state.carveoutConfig = percent;
        CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, percent));
        compare_with_calculator(kernel, state);
    }
}

static void check_cooperative(int threads) {
    int each, multiprocessors = device.multiProcessorCount;
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, meet, threads, 0));
    int blocks = each * multiprocessors;
    Device<int> blocks_on(multiprocessors), seen(blocks);
    void *arguments[] = {&blocks_on.data, &seen.data};
    EXPECT(cudaLaunchCooperativeKernel((void *)meet, blocks + 1, threads, arguments), cudaErrorCooperativeLaunchTooLarge);
    cudaGetLastError();
    CHECK(cudaLaunchCooperativeKernel((void *)meet, dim3(each, multiprocessors), threads, arguments));
    SAME(blocks_on.read(), std::vector<int>(multiprocessors, each));
    SAME(seen.read(), std::vector<int>(blocks, blocks));
}

int main(int, char **argv) {
    CHECK(cudaGetDeviceProperties(&device, 0));
    std::string mode = argv[1];
    if (mode == "limits") {
        print_limits();
        return 0;
    }
    if (mode == "occupancy") {
        check_occupancy((void *)last_shared_byte, 0);
        check_occupancy((void *)hungry<41, 4>, 41);
        check_occupancy((void *)hungry<72, 1100>, 72);
        check_occupancy((void *)hungry<136, 5000>, 136);
    } else {
        for (int threads : {64, 1024}) check_cooperative(threads);
    }
    return passed();
}
