// Kernels that lack the barrier after a value that all warps read from shared memory. A GPU's warps run side by side, so
// all have read it long before any overwrites it.
#include "../../samples/sample.h"

#include <algorithm>
#include <numeric>

constexpr int ROWS = 12, BLOCKS = 3, WIDTH = 1500;

__device__ int warp_sum(int value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

struct Tree {
    static __device__ int sum(int value) {
        extern __shared__ int cells[];
        cells[threadIdx.x] = value;
        __syncthreads();
        for (int half = blockDim.x / 2; half; half /= 2) {
            if (threadIdx.x < half) cells[threadIdx.x] += cells[threadIdx.x + half];
            __syncthreads();
        }
        return cells[0];
    }
};

struct EveryWarp {
    static __device__ int sum(int value) {
        __shared__ int parts[32];
        int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        value = warp_sum(value);
        if (lane == 0) parts[warp] = value;
        __syncthreads();
        return warp_sum(lane < blockDim.x / 32 ? parts[lane] : 0);
    }
};

struct EveryThread {
    static __device__ int sum(int value) {
        __shared__ int parts[32];
        value = warp_sum(value);
        if (threadIdx.x % warpSize == 0) parts[threadIdx.x / warpSize] = value;
        __syncthreads();
        int total = 0;
        for (int warp = 0; warp < blockDim.x / warpSize; warp++) total += parts[warp];
        return total;
    }
};

struct Scan {
    static __device__ int sum(int value) {
        extern __shared__ int cells[];
        cells[threadIdx.x] = value;
        __syncthreads();
        for (int distance = 1; distance < blockDim.x; distance *= 2) {
            if (threadIdx.x >= distance) value += cells[threadIdx.x - distance];
            __syncthreads();
            cells[threadIdx.x] = value;
            __syncthreads();
        }
        return cells[blockDim.x - 1];
    }
};

// Each row's second sum depends on its first, and the next row's first follows at once.
template <class Block> __global__ void spread(int *out, const int *in) {
    for (int row = blockIdx.x; row < ROWS; row += gridDim.x) {
        int own = 0;
        for (int at = threadIdx.x; at < WIDTH; at += blockDim.x) own += in[row * WIDTH + at];
        int mean = Block::sum(own) / WIDTH;
        own = 0;
        for (int at = threadIdx.x; at < WIDTH; at += blockDim.x) own += abs(in[row * WIDTH + at] - mean);
        int total = Block::sum(own);
        for (int at = threadIdx.x; at < WIDTH; at += blockDim.x) out[row * WIDTH + at] = total + mean;
    }
}

// One thread draws the next row for all.
__global__ void drawn(int *out, const int *in, int *next) {
    __shared__ int drawn_row;
    while (true) {
        if (threadIdx.x == 0) drawn_row = atomicAdd(next, 1);
        __syncthreads();
        int row = drawn_row;
        if (row >= ROWS) return;
        for (int at = threadIdx.x; at < WIDTH; at += blockDim.x) out[row * WIDTH + at] = in[row * WIDTH + at] + row;
    }
}

int main() {
    std::vector<int> in(ROWS * WIDTH), spreads = in, shifted = in;
    for (int at = 0; at < ROWS * WIDTH; at++) in[at] = at * 7919 % 1000 + at / WIDTH * 50;
    for (int row = 0; row < ROWS; row++) {
        auto first = in.begin() + row * WIDTH;
        int mean = std::accumulate(first, first + WIDTH, 0) / WIDTH, total = 0;
        for (int at = 0; at < WIDTH; at++) total += abs(first[at] - mean), shifted[row * WIDTH + at] = first[at] + row;
        std::fill_n(spreads.begin() + row * WIDTH, WIDTH, total + mean);
    }

    Device<int> input(in);
    for (int threads : {64, 256, 1024}) {
        for (auto kernel : {spread<Tree>, spread<EveryWarp>, spread<EveryThread>, spread<Scan>}) {
            Device<int> out(in.size());
            kernel<<<BLOCKS, threads, threads * sizeof(int)>>>(out, input);
            SAME(out.read(), spreads);
        }
        Device<int> out(in.size()), next(std::vector<int>{0});
        drawn<<<BLOCKS, threads>>>(out, input, next);
        SAME(out.read(), shifted);
    }
    return passed();
}
