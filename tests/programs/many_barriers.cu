// A kernel with more barriers in a row than the compiler optimises in the usual way.
#include "../samples/sample.h"

constexpr int THREADS = 96, ROUNDS = 40;

__global__ void pass_round(unsigned *values) {
    __shared__ unsigned ring[THREADS];
    unsigned value = values[threadIdx.x];
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        ring[threadIdx.x] = value;
        __syncthreads();
        value = 3 * value + ring[(threadIdx.x + round) % THREADS];
        __syncthreads();
    }
    values[threadIdx.x] = value;
}

int main() {
    auto wanted = random_integers<unsigned>(THREADS, 1000);
    Device<unsigned> values(wanted);
    pass_round<<<1, THREADS>>>(values);
    for (int round = 0; round < ROUNDS; round++) {
        const auto ring = wanted;
        for (int i = 0; i < THREADS; i++) wanted[i] = 3 * ring[i] + ring[(i + round) % THREADS];
    }
    SAME(values.read(), wanted);
    return passed();
}
