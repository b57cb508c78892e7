// Texture objects over an array and over linear memory, and a surface that a kernel writes.
#include "sample.h"

constexpr int WIDTH = 40, HEIGHT = 24;

__global__ void paint(cudaSurfaceObject_t surface, cudaTextureObject_t palette) {
    int x = threadIdx.x, y = blockIdx.x;
    surf2Dwrite(tex1Dfetch<float>(palette, (x * 7 + y * 3) % 64), surface, x * sizeof(float), y);
}

// Halfway between two texels, and one row too high, where the edge is clamped.
__global__ void resample(cudaTextureObject_t image, float *results) {
    int x = threadIdx.x, y = blockIdx.x;
    results[y * WIDTH + x] = tex2D<float>(image, x + 1.0f, y - 0.5f);
}

int main() {
    auto colours = random_integers<float>(64, 256);
    Device<float> palette(colours), results(WIDTH * HEIGHT);
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc linear = {cudaResourceTypeLinear}, array = {cudaResourceTypeArray};
    linear.res.linear = {palette.data, format, 64 * sizeof(float)};
    CHECK(cudaMallocArray(&array.res.array.array, &format, WIDTH, HEIGHT, cudaArraySurfaceLoadStore));

    cudaTextureDesc plain = {}, filtered = {{cudaAddressModeClamp, cudaAddressModeClamp}, cudaFilterModeLinear};
    cudaTextureObject_t fetched, sampled;
    cudaSurfaceObject_t surface;
    CHECK(cudaCreateTextureObject(&fetched, &linear, &plain, nullptr));
    CHECK(cudaCreateTextureObject(&sampled, &array, &filtered, nullptr));
    CHECK(cudaCreateSurfaceObject(&surface, &array));
    paint<<<HEIGHT, WIDTH>>>(surface, fetched);
    resample<<<HEIGHT, WIDTH>>>(sampled, results);

    auto texel = [&](int x, int y) { return colours[(min(x, WIDTH - 1) * 7 + max(y, 0) * 3) % 64]; };
    std::vector<float> wanted(WIDTH * HEIGHT);
    for (int i = 0; i < WIDTH * HEIGHT; i++)
        wanted[i] = (texel(i % WIDTH, i / WIDTH - 1) + texel(i % WIDTH + 1, i / WIDTH - 1)) / 2;
    SAME(results.read(), wanted);

    for (auto texture : {fetched, sampled}) CHECK(cudaDestroyTextureObject(texture));
    CHECK(cudaDestroySurfaceObject(surface));
    CHECK(cudaFreeArray(array.res.array.array));
    return passed();
}
