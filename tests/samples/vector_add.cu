// Adds two vectors whose length is no multiple of the block.
#include "sample.h"

__global__ void vector_add(const float *a, const float *b, float *sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}

int main() {
    const int n = 50000;
    auto a = random_reals(n), b = random_reals(n), wanted = a;
    for (int i = 0; i < n; i++) wanted[i] += b[i];

    Device<float> da(a), db(b), sum(n);
    vector_add<<<blocks_for(n, 256), 256>>>(da, db, sum, n);
    SAME(sum.read(), wanted);
    return passed();
}
