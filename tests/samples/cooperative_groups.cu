// Cooperative groups: tiles, the lanes that took a branch, and a barrier across the whole grid.
#include "sample.h"

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

constexpr int BLOCKS = 2, THREADS = 128, N = BLOCKS * THREADS, ROUNDS = 5;

__global__ void mix(int *values, int *odd_count) {
    cg::grid_group grid = cg::this_grid();
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int i = grid.thread_rank();
    for (int round = 0; round < ROUNDS; round++) {
        int opposite = values[N - 1 - i];
        grid.sync();
        values[i] = (cg::inclusive_scan(tile, opposite) + cg::reduce(tile, opposite, cg::greater<int>())) % 1000;
        grid.sync();
    }
    if (values[i] % 2) {
        cg::coalesced_group odd = cg::coalesced_threads();
        if (odd.thread_rank() == 0) atomicAdd(odd_count, odd.size());
    }
}

int main() {
    auto wanted = random_integers(N, 1000);
    Device<int> values(wanted), odd_count(1);
    void *arguments[] = {&values.data, &odd_count.data};
    CHECK(cudaLaunchCooperativeKernel(mix, BLOCKS, THREADS, arguments));

    for (int round = 0; round < ROUNDS; round++) {
        std::vector<int> opposite(wanted.rbegin(), wanted.rend());
        for (int i = 0; i < N; i++) {
            int prefix = 0, greatest = 0;
            for (int j = i / 8 * 8; j < i / 8 * 8 + 8; j++)
                prefix += j <= i ? opposite[j] : 0, greatest = max(greatest, opposite[j]);
            wanted[i] = (prefix + greatest) % 1000;
        }
    }
    int odd = 0;
    for (int value : wanted) odd += value % 2;
    SAME(values.read(), wanted);
    SAME(odd_count.read(), {odd});
    return passed();
}
