// The toolkit's C++ library: a split barrier in shared memory, asynchronous copies into it, and scoped atomics.
// nvcc: -arch=sm_80
#include "sample.h"

#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>

constexpr int THREADS = 64, TILES = 4;

__global__ void reverse_and_add(const int *values, int *results, int *total) {
    using Barrier = cuda::barrier<cuda::thread_scope_block>;
    alignas(16) __shared__ int tile[THREADS];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ Barrier barrier;
    auto block = cooperative_groups::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, THREADS);
    block.sync();

    int sum = 0;
    for (int index = 0; index < TILES; index++) {
        cuda::memcpy_async(block, tile, values + (blockIdx.x * TILES + index) * THREADS, sizeof tile, barrier);
        barrier.arrive_and_wait();
        sum += tile[THREADS - 1 - threadIdx.x];
        barrier.wait(barrier.arrive());
    }
    results[blockIdx.x * THREADS + threadIdx.x] = sum;
    cuda::atomic_ref<int, cuda::thread_scope_device>(*total).fetch_add(sum, cuda::memory_order_acq_rel);
}

int main() {
    const int blocks = 5;
    auto values = random_integers(blocks * TILES * THREADS, 1000);
    std::vector<int> wanted(blocks * THREADS), wanted_total(1);
    for (size_t i = 0; i < values.size(); i++) {
        wanted[i / (TILES * THREADS) * THREADS + THREADS - 1 - i % THREADS] += values[i];
        wanted_total[0] += values[i];
    }

    Device<int> input(values), results(blocks * THREADS), total(1);
    reverse_and_add<<<blocks, THREADS>>>(input, results, total);
    SAME(results.read(), wanted);
    SAME(total.read(), wanted_total);
    return passed();
}
