// An exclusive prefix sum: an up-sweep and a down-sweep in each block, then the same over the blocks' totals.
#include "sample.h"

constexpr int THREADS = 128, SPAN = 2 * THREADS;

__global__ void scan_blocks(int *values, int *totals, int n) {
    __shared__ int tree[SPAN];
    int t = threadIdx.x, base = blockIdx.x * SPAN;
    for (int i = t; i < SPAN; i += THREADS) tree[i] = base + i < n ? values[base + i] : 0;
    for (int stride = 1; stride < SPAN; stride *= 2) {
        __syncthreads();
        int right = (2 * t + 2) * stride - 1;
        if (right < SPAN) tree[right] += tree[right - stride];
    }
    if (t == 0) totals[blockIdx.x] = tree[SPAN - 1], tree[SPAN - 1] = 0;
    for (int stride = THREADS; stride > 0; stride /= 2) {
        __syncthreads();
        int right = (2 * t + 2) * stride - 1;
        if (right < SPAN) {
            int left = tree[right - stride];
            tree[right - stride] = tree[right];
            tree[right] += left;
        }
    }
    __syncthreads();
    for (int i = t; i < SPAN && base + i < n; i += THREADS) values[base + i] = tree[i];
}

__global__ void add_offsets(int *values, const int *offsets, int n) {
    int i = blockIdx.x * SPAN + threadIdx.x;
    if (i < n) values[i] += offsets[blockIdx.x];
}

void scan(int *values, int n) {
    int blocks = blocks_for(n, SPAN);
    Device<int> totals(blocks);
    scan_blocks<<<blocks, THREADS>>>(values, totals, n);
    if (blocks == 1) return;
    scan(totals, blocks);
    add_offsets<<<blocks, SPAN>>>(values, totals, n);
}

int main() {
    const int n = 70001;
    auto values = random_integers(n, 100);
    std::vector<int> wanted(n);
    for (int i = 1; i < n; i++) wanted[i] = wanted[i - 1] + values[i - 1];

    Device<int> data(values);
    scan(data, n);
    SAME(data.read(), wanted);
    return passed();
}
