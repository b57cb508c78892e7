// Multiplies matrices through tiles in shared memory. No dimension is a multiple of the tile.
#include "sample.h"

constexpr int TILE = 16;

__global__ void matrix_product(const float *a, const float *b, float *c, int rows, int inner, int columns) {
    __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < inner; start += TILE) {
        tile_a[y][x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0;
        tile_b[y][x] = column < columns && start + y < inner ? b[(start + y) * columns + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += tile_a[y][k] * tile_b[k][x];
        __syncthreads();
    }
    if (row < rows && column < columns) c[row * columns + column] = sum;
}

int main() {
    const int rows = 70, inner = 90, columns = 100;
    auto a = random_reals(rows * inner), b = random_reals(inner * columns);
    std::vector<float> wanted(rows * columns);
    for (int i = 0; i < rows * columns; i++)
        for (int k = 0; k < inner; k++)
            wanted[i] = fmaf(a[i / columns * inner + k], b[k * columns + i % columns], wanted[i]);

    Device<float> da(a), db(b), c(rows * columns);
    dim3 grid(blocks_for(columns, TILE), blocks_for(rows, TILE));
    matrix_product<<<grid, dim3(TILE, TILE)>>>(da, db, c, rows, inner, columns);
    SAME(c.read(), wanted);
    return passed();
}
