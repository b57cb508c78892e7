// A correct program for the tools beside `--check`. It prints the order in which its blocks, warps and streams ran, or
// which of its allocations fail.
#include <cstdio>
#include <cstring>

__device__ int next, order[64];

__device__ int doubled(int value) {
    return 2 * value; // inlined
}

__global__ void take_turns(int first) {
    if (threadIdx.x % 32 == 0) {
        order[atomicAdd(&next, 1)] = first + doubled(blockIdx.x) + threadIdx.x / 32; // each warp
    }
    if (first < 0) {
        printf("%d\n", first); // never
    }
}

__global__ void unused(int *out) {
    *out = 1; // never launched
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "allocate")) {
        void *blocks[4] = {};
        int codes[] = {cudaMalloc(blocks, 8), cudaMallocHost(blocks + 1, 8), cudaMallocManaged(blocks + 2, 8),
                       cudaMallocAsync(blocks + 3, 8, 0)};
        return printf("%d %d %d %d\n", codes[0], codes[1], codes[2], codes[3]) < 0;
    }
    cudaStream_t streams[4];
    for (auto &stream : streams) cudaStreamCreate(&stream);
    for (int at = 0; at < 4; at++) take_turns<<<8, 64, 0, streams[at]>>>(16 * at);
    int turns[64];
    if (cudaMemcpyFromSymbol(turns, order, sizeof turns) != cudaSuccess) return 1;
    for (int turn : turns) printf("%d ", turn);
    for (auto stream : streams) cudaStreamDestroy(stream);
}
