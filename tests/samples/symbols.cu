// Constant and global variables: initial values, pointers to one another, and copies to and from the host.
#include "sample.h"

__constant__ int weights[5];
__constant__ short signs[2] = {1, -1};
__device__ int offset = 1000;
__device__ int *where_offset_is = &offset;
__device__ unsigned launches;

__global__ void filter(const int *values, int *results) {
    int i = threadIdx.x, sum = *where_offset_is;
    for (int k = 0; k < 5; k++) sum += weights[(i + k) % 5] * values[i + k];
    results[i] = sum * signs[i % 2];
    if (i == 0) launches++;
}

int main() {
    const int n = 200;
    auto values = random_integers(n + 4, 50);
    Device<int> input(values), results(n);
    for (int added : {1000, 7}) {
        auto chosen = random_integers(5, 10);
        CHECK(cudaMemcpyToSymbol(weights, chosen.data(), sizeof weights));
        if (added != 1000) CHECK(cudaMemcpyToSymbol(offset, &added, sizeof added));
        filter<<<1, n>>>(input, results);

        std::vector<int> wanted(n, added);
        for (int i = 0; i < n; i++) {
            for (int k = 0; k < 5; k++) wanted[i] += chosen[(i + k) % 5] * values[i + k];
            if (i % 2) wanted[i] = -wanted[i];
        }
        SAME(results.read(), wanted);
    }
    unsigned count;
    CHECK(cudaMemcpyFromSymbol(&count, launches, sizeof count));
    REQUIRE(count == 2);
    return passed();
}
