// A reset of the device forgets the blocks of the kernels' heap, and its size.
#include "../../samples/sample.h"

__global__ void leak(size_t bytes, int *succeeded) { *succeeded = malloc(bytes) != nullptr; }

bool can_leak(size_t bytes) {
    Device<int> succeeded(1);
    leak<<<1, 1>>>(bytes, succeeded);
    return succeeded.read()[0];
}

int main() {
    REQUIRE(can_leak(5 << 20));
    REQUIRE(!can_leak(5 << 20));
    CHECK(cudaDeviceReset());
    REQUIRE(can_leak(5 << 20));
    CHECK(cudaDeviceReset());
    CHECK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
    REQUIRE(can_leak(32 << 20));
    return passed();
}
