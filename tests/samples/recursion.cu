// Direct and mutual recursion to a different depth in each lane, with locals whose addresses are passed down.
#include "sample.h"

__host__ __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__host__ __device__ void descend_odd(int depth, int *result);

__host__ __device__ __noinline__ void descend_even(int depth, int *result) {
    int below = 1;
    if (depth > 0) descend_odd(depth - 1, &below);
    *result = 2 * below + depth;
}

__host__ __device__ __noinline__ void descend_odd(int depth, int *result) {
    int below = 5;
    if (depth > 0) descend_even(depth - 1, &below);
    *result = below - depth;
}

__host__ __device__ int both(int i) {
    int result;
    descend_even(i % 11, &result);
    return 1000 * fibonacci(i % 13) + result;
}

__global__ void recurse(int *results) {
    results[blockIdx.x * blockDim.x + threadIdx.x] = both(blockIdx.x + threadIdx.x);
}

int main() {
    const int blocks = 3, threads = 70;
    std::vector<int> wanted(blocks * threads);
    for (int i = 0; i < blocks * threads; i++) wanted[i] = both(i / threads + i % threads);

    CHECK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
    Device<int> results(blocks * threads);
    recurse<<<blocks, threads>>>(results);
    SAME(results.read(), wanted);
    return passed();
}
