// Shuffles and votes, in a two-dimensional block, in narrow segments and among some lanes only.
#include "sample.h"

constexpr unsigned ALL = 0xffffffff;
enum { SUM, PREFIX, NEXT, LEADER, BALLOT, VOTES, EVEN, RESULTS };

__global__ void exchange(const int *values, int *results) {
    int thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread % 32;
    int i = blockIdx.x * blockDim.x * blockDim.y + thread, value = values[i], *out = results + i * RESULTS;

    int sum = value, prefix = value;
    for (int distance = 1; distance < 32; distance *= 2) {
        sum += __shfl_xor_sync(ALL, sum, distance);
        int below = __shfl_up_sync(ALL, prefix, distance);
        if (lane >= distance) prefix += below;
    }
    out[SUM] = sum, out[PREFIX] = prefix;
    out[NEXT] = __shfl_down_sync(ALL, value, 1, 8);
    out[LEADER] = int(__shfl_sync(ALL, double(value), 0, 16));
    out[BALLOT] = __ballot_sync(ALL, value & 1);
    out[VOTES] = __any_sync(ALL, value > 97) + 2 * __all_sync(ALL, value > 1);
    if (lane % 2 == 0) out[EVEN] = __shfl_xor_sync(0x55555555, value, 2);
}

int main() {
    const int n = 8 * 96;
    auto values = random_integers(n, 100);
    std::vector<int> wanted(n * RESULTS);
    for (int i = 0; i < n; i++) {
        int lane = i % 32, *warp = &values[i - lane], *out = &wanted[i * RESULTS], any = 0, all = 1;
        for (int other = 0; other < 32; other++) {
            out[SUM] += warp[other];
            if (other <= lane) out[PREFIX] += warp[other];
            out[BALLOT] |= unsigned(warp[other] & 1) << other;
            any |= warp[other] > 97, all &= warp[other] > 1;
        }
        out[NEXT] = warp[lane % 8 == 7 ? lane : lane + 1];
        out[LEADER] = warp[lane & 16];
        out[VOTES] = any + 2 * all;
        if (lane % 2 == 0) out[EVEN] = warp[lane ^ 2];
    }

    Device<int> input(values), results(n * RESULTS);
    exchange<<<8, dim3(12, 8)>>>(input, results);
    SAME(results.read(), wanted);
    return passed();
}
