// Calls functions and uses variables of another source file, with `-rdc=true`.
#include "../../samples/sample.h"
#include "linked.h"

static __device__ int own = 5;

__global__ void use(int *out) {
    int t = threadIdx.x;
    Pair pair = scaled({3, 1, {1, 2, 4}}, t % 3);
    out[t] = int(pair.values[t % 3]) + pair.tag + twice(own + t) + offset + shape(t & 1)->area(t);
}

// Numba reaches the grid's barrier through these two functions of the device runtime.
__global__ void pass_round(int *values) {
    auto grid = cudaCGGetIntrinsicHandle(cudaCGScopeGrid);
    for (int step = 0; step < 3; step++) {
        int next = values[(blockIdx.x + 1) % gridDim.x];
        cudaCGSynchronize(grid, 0);
        if (threadIdx.y == 7) values[blockIdx.x] = next;
        cudaCGSynchronize(grid, 0);
    }
}

__global__ void use_heap(int *out) {
    int *block;
    out[0] = cudaMalloc(&block, size_t(1) << 40) == cudaErrorMemoryAllocation;
    out[1] = cudaMalloc(&block, sizeof *block) == cudaSuccess;
    *block = 1;
    out[2] = cudaFree(block) == cudaSuccess;
}

int main() {
    Device<int> out(40);
    use<<<1, 40>>>(out);
    std::vector<int> wanted(40);
    for (int t = 0; t < 40; t++) wanted[t] = (6 << t % 3) + 101 + 2 * (5 + t) + 7 + (t & 1 ? t * t : t * t / 2);
    SAME(out.read(), wanted);
    int count;
    CHECK(cudaMemcpyFromSymbol(&count, calls, sizeof count));
    REQUIRE(count == 40);

    Device<int> outcomes(3);
    use_heap<<<1, 1>>>(outcomes);
    SAME(outcomes.read(), std::vector<int>(3, 1));

    Device<int> ring(std::vector<int>{1, 2, 3, 4, 5});
    void *arguments[] = {&ring.data};
    CHECK(cudaLaunchCooperativeKernel((void *)pass_round, 5, dim3(5, 8), arguments));
    SAME(ring.read(), (std::vector<int>{4, 5, 1, 2, 3}));
    return passed();
}
