// Launches 1,024 threads of kernels that keep 96 values live, but only 8 when compiled for compute capability 7.5 with
// -DFEW_ON_75. Prints whether each launch had the registers.
#include "../samples/sample.h"

#if defined(FEW_ON_75) && __CUDA_ARCH__ == 750
constexpr int LIVE = 8;
#else
constexpr int LIVE = 96;
#endif

__device__ __forceinline__ void stir(float *p, int rounds) {
    float v[LIVE];
#pragma unroll
    for (int i = 0; i < LIVE; i++) v[i] = p[i * 1024 + threadIdx.x];
#pragma unroll 1
    for (int r = 0; r < rounds; r++)
#pragma unroll
        for (int i = 0; i < LIVE; i++) v[i] = v[i] * v[(i + 37) % LIVE] + 1;
#pragma unroll
    for (int i = 0; i < LIVE; i++) p[i * 1024 + threadIdx.x] = v[i];
}

__device__ __noinline__ void stir_apart(float *p, int rounds) { stir(p, rounds); }

__global__ void unbounded(float *p, int rounds) { stir(p, rounds); }
__global__ void calling(float *p, int rounds) { stir_apart(p, rounds); }
__global__ void __launch_bounds__(1024) bounded(float *p, int rounds) { stir(p, rounds); }
__global__ void __maxnreg__(64) capped(float *p, int rounds) { stir(p, rounds); }

int main() {
    for (auto kernel : {unbounded, calling, bounded, capped}) {
        Device<float> values(96 * 1024);
        kernel<<<1, 1024>>>(values, 1);
        cudaError_t error = cudaGetLastError();
        bool ran = error == cudaSuccess;
        REQUIRE(ran || error == cudaErrorLaunchOutOfResources);
        REQUIRE(values.read()[0] == ran);
        printf("%s ", ran ? "ran" : "refused");

        cudaFuncAttributes attributes;
        CHECK(cudaFuncGetAttributes(&attributes, kernel));
        REQUIRE(ran == (attributes.numRegs <= 64) && ran == (attributes.maxThreadsPerBlock == 1024));
        if (ran) continue;
        REQUIRE(attributes.numRegs > 96);
        kernel<<<1, attributes.maxThreadsPerBlock + 1>>>(values, 1);
        EXPECT(cudaGetLastError(), cudaErrorLaunchOutOfResources);
        kernel<<<1, attributes.maxThreadsPerBlock>>>(values, 1);
        REQUIRE(values.read()[0] == 1);
    }
}
