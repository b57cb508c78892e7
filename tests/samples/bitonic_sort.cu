// Sorts 64-bit keys in shared memory with a network of compare-and-swap steps between barriers.
#include "sample.h"

#include <algorithm>

constexpr int SPAN = 512;

__global__ void sort_blocks(long long *keys) {
    __shared__ long long local[SPAN];
    unsigned t = threadIdx.x;
    local[t] = keys[blockIdx.x * SPAN + t];
    for (unsigned run = 2; run <= SPAN; run *= 2)
        for (unsigned distance = run / 2; distance > 0; distance /= 2) {
            __syncthreads();
            unsigned partner = t ^ distance;
            if (partner > t && (local[t] > local[partner]) == !(t & run)) {
                long long mine = local[t];
                local[t] = local[partner], local[partner] = mine;
            }
        }
    __syncthreads();
    keys[blockIdx.x * SPAN + t] = local[t];
}

int main() {
    const int blocks = 6;
    auto wanted = random_reals<long long>(blocks * SPAN, -1e18, 1e18);
    Device<long long> keys(wanted);
    sort_blocks<<<blocks, SPAN>>>(keys);
    for (auto first = wanted.begin(); first != wanted.end(); first += SPAN) std::sort(first, first + SPAN);
    SAME(keys.read(), wanted);
    return passed();
}
