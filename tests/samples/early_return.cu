// Threads that return before a barrier count as having arrived, whether they are whole warps or part of one.
#include "sample.h"

constexpr int THREADS = 128;

__global__ void reverse_blocks(int *values, int n) {
    __shared__ int copy[THREADS];
    int base = blockIdx.x * THREADS, i = base + threadIdx.x;
    if (i >= n) return;
    copy[threadIdx.x] = values[i];
    __syncthreads();
    values[i] = copy[min(THREADS, n - base) - 1 - threadIdx.x];
}

int main() {
    for (int n : {1, 32, 45, 128, 1000}) {
        auto values = random_integers(n, 1 << 30), wanted = values;
        for (int i = 0; i < n; i++) {
            int base = i / THREADS * THREADS;
            wanted[i] = values[base + min(THREADS, n - base) - 1 - i % THREADS];
        }
        Device<int> data(values);
        reverse_blocks<<<blocks_for(n, THREADS) + 1, THREADS>>>(data, n);
        SAME(data.read(), wanted);
    }
    return passed();
}
