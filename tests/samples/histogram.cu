// Counts bytes with atomics, first in shared memory and then in global memory.
#include "sample.h"

__global__ void histogram(const uint8_t *bytes, int n, unsigned *counts) {
    __shared__ unsigned local[256];
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) local[bin] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&local[bytes[i]], 1);
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) atomicAdd(&counts[bin], local[bin]);
}

int main() {
    const int n = 200000;
    auto bytes = random_integers<uint8_t>(n, 256);
    memset(bytes.data(), 7, n / 4); // Whole warps that hit one bin.
    std::vector<unsigned> wanted(256);
    for (uint8_t byte : bytes) wanted[byte]++;

    Device<uint8_t> input(bytes);
    Device<unsigned> counts(256);
    histogram<<<30, 96>>>(input, n, counts);
    SAME(counts.read(), wanted);
    return passed();
}
