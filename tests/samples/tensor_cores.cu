// A matrix product of halves through the warp matrix functions. Its numbers are small, so the sums are exact.
#include "sample.h"

#include <mma.h>

namespace wmma = nvcuda::wmma;

constexpr int SIDE = 48, TILE = 16;

__global__ void multiply(const half *a, const half *b, float *c) {
    wmma::fragment<wmma::matrix_a, TILE, TILE, TILE, half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, TILE, TILE, TILE, half, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, TILE, TILE, TILE, float> sum;
    int row = blockIdx.x * TILE, column = threadIdx.y * TILE;
    wmma::fill_fragment(sum, 1);
    for (int k = 0; k < SIDE; k += TILE) {
        wmma::load_matrix_sync(left, a + row * SIDE + k, SIDE);
        wmma::load_matrix_sync(right, b + column * SIDE + k, SIDE);
        wmma::mma_sync(sum, left, right, sum);
    }
    for (int i = 0; i < sum.num_elements; i++) sum.x[i] *= 2;
    wmma::store_matrix_sync(c + row * SIDE + column, sum, SIDE, wmma::mem_row_major);
}

int main() {
    auto a = random_integers(SIDE * SIDE, 9), b = random_integers(SIDE * SIDE, 9);
    std::vector<float> wanted(SIDE * SIDE, 2);
    for (int i = 0; i < SIDE * SIDE; i++)
        for (int k = 0; k < SIDE; k++) wanted[i] += 2 * a[i / SIDE * SIDE + k] * b[i % SIDE * SIDE + k];

    Device<half> left(std::vector<half>(a.begin(), a.end())), right(std::vector<half>(b.begin(), b.end()));
    Device<float> product(SIDE * SIDE);
    multiply<<<SIDE / TILE, dim3(32, SIDE / TILE)>>>(left, right, product);
    SAME(product.read(), wanted);
    return passed();
}
