// Lanes of one warp contend for a spin lock, so the lane that holds it must run while the others spin.
#include "sample.h"

__device__ void add_under_lock(int *lock, volatile int *total, int amount) {
    while (atomicCAS(lock, 0, 1) != 0) {
    }
    __threadfence();
    *total = *total + amount;
    __threadfence();
    atomicExch(lock, 0);
}

__global__ void count(int *lock, int *total) {
    __shared__ int block_lock, block_total;
    if (threadIdx.x == 0) block_lock = block_total = 0;
    __syncthreads();
    add_under_lock(&block_lock, &block_total, threadIdx.x);
    __syncthreads();
    add_under_lock(lock, total, block_total);
}

int main() {
    const int blocks = 4, threads = 64;
    Device<int> lock(1), total(1);
    count<<<blocks, threads>>>(lock, total);
    SAME(total.read(), {blocks * threads * (threads * (threads - 1) / 2)});
    SAME(lock.read(), {0});
    return passed();
}
