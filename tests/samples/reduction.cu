// Sums an array by a tree in dynamic shared memory, at several block sizes.
#include "sample.h"

__global__ void reduce(const int *values, int *sums, int n) {
    extern __shared__ int partial[];
    int sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += values[i];
    partial[threadIdx.x] = sum;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
        __syncthreads();
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

int main() {
    const int n = 100003, blocks = 20;
    auto values = random_integers(n, 1000);
    int wanted = 0;
    for (int value : values) wanted += value;

    Device<int> input(values);
    for (int threads : {1, 16, 64, 128, 256, 1024}) {
        Device<int> sums(blocks), total(1);
        reduce<<<blocks, threads, threads * sizeof(int)>>>(input, sums, n);
        reduce<<<1, threads, threads * sizeof(int)>>>(sums, total, blocks);
        SAME(total.read(), {wanted});
    }
    return passed();
}
