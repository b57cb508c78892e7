// Heat diffusion on a plate with clamped edges, in two-dimensional blocks whose rows are not warps.
#include "sample.h"

__host__ __device__ float diffuse(const float *plate, int x, int y, int width, int height) {
    auto at = [=](int x, int y) { return plate[min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)]; };
    return 0.5f * at(x, y) + 0.125f * (at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1));
}

__global__ void step(const float *__restrict__ from, float *__restrict__ to, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) to[y * width + x] = diffuse(from, x, y, width, height);
}

int main() {
    const int width = 131, height = 77;
    auto wanted = random_reals(width * height, 0, 100), next = wanted;
    Device<float> even(wanted), odd(width * height);
    dim3 block(12, 7), grid(blocks_for(width, block.x), blocks_for(height, block.y));
    for (int round = 0; round < 10; round++) {
        step<<<grid, block>>>(round % 2 ? odd : even, round % 2 ? even : odd, width, height);
        for (int i = 0; i < width * height; i++) next[i] = diffuse(wanted.data(), i % width, i / width, width, height);
        wanted.swap(next);
    }
    SAME(even.read(), wanted);
    return passed();
}
