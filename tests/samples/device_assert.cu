// A failed assertion in a kernel prints its text and becomes CUDA's error; one that holds does nothing.
// stderr: Assertion `threadIdx.x < limit` failed
#include "sample.h"

#include <cassert>

__global__ void insist(unsigned limit) { assert(threadIdx.x < limit); }

int main() {
    insist<<<2, 40>>>(40);
    CHECK(cudaDeviceSynchronize());
    insist<<<1, 40>>>(39);
    EXPECT(cudaDeviceSynchronize(), cudaErrorAssert);
    return passed();
}
