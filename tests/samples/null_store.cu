// A kernel that stores to null gets CUDA's sticky error, with other warps at a barrier. The process lives on.
// stderr: store_to
#include "sample.h"

__global__ void store_to(int *target) {
    if (blockIdx.x == 2 && threadIdx.x == 70) *target = 1;
    __syncthreads();
}

int main() {
    store_to<<<4, 128>>>(nullptr);
    CHECK(cudaGetLastError());
    EXPECT(cudaDeviceSynchronize(), cudaErrorIllegalAddress);

    void *memory;
    int devices;
    EXPECT(cudaMalloc(&memory, 4), cudaErrorIllegalAddress);
    CHECK(cudaGetDeviceCount(&devices));
    return passed();
}
