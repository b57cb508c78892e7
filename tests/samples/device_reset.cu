// A refused launch leaves no mark, and a reset gives kernels and variables a fresh start.
#include "sample.h"

__device__ int counter = 10;

__global__ void count(int *result) { *result = ++counter; }

int main() {
    for (int life = 0; life < 3; life++) {
        {
            Device<int> result(1);
            count<<<1, 2048>>>(result);
            REQUIRE(cudaGetLastError() != cudaSuccess);
            for (int wanted : {11, 12}) {
                count<<<1, 1>>>(result);
                SAME(result.read(), {wanted});
            }
        }
        CHECK(cudaDeviceReset());
    }
    return passed();
}
