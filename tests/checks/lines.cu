// A kernel in which gdb must stop at each marked line, though parts of some are never run.
#include <cuda_runtime.h>

__global__ void walk(int *values, int count, int rounds) {
    int i = blockIdx.x * blockDim.x + threadIdx.x; // stop
    if (i < count) values[i] = i;                  // stop
    if (values[i] < 0) values[i + 1] = 7;          // stop
    for (int round = 0; round < rounds; round++)   // stop
        atomicAdd(&values[round], i);              // stop
    __syncthreads();
    values[i] *= 3; // stop
}

int main() {
    int *values;
    cudaMalloc(&values, 65 * sizeof(int));
    cudaMemset(values, 0, 65 * sizeof(int));
    walk<<<1, 64>>>(values, 50, 2);
    return cudaFree(values);
}
