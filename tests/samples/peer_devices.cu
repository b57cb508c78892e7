// Two devices with budgets of their own, peer access and copies between them. Not run on NVIDIA's hardware.
// options: --devices 2 --memory 64MiB
#include "sample.h"

__global__ void add(int *to, const int *from) { to[threadIdx.x] += from[threadIdx.x]; }

int main() {
    const int n = 100;
    int count, reachable;
    CHECK(cudaGetDeviceCount(&count));
    CHECK(cudaDeviceCanAccessPeer(&reachable, 1, 0));
    REQUIRE(count == 2 && reachable);

    for (int device : {1, 0}) {
        void *most, *too_much;
        CHECK(cudaSetDevice(device));
        CHECK(cudaMalloc(&most, 40 << 20));
        EXPECT(cudaMalloc(&too_much, 40 << 20), cudaErrorMemoryAllocation);
    }
    auto wanted = random_integers(n, 1000);
    Device<int> first(wanted);
    CHECK(cudaSetDevice(1));
    Device<int> second(n);
    CHECK(cudaMemcpyPeer(second, 1, first, 0, n * sizeof(int)));

    EXPECT(cudaDeviceDisablePeerAccess(0), cudaErrorPeerAccessNotEnabled);
    CHECK(cudaDeviceEnablePeerAccess(0, 0));
    EXPECT(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
    cudaGetLastError();
    add<<<1, n>>>(second, first);
    for (int &value : wanted) value *= 2;
    SAME(second.read(), wanted);
    return passed();
}
