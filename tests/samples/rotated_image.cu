// Rotates an image through a filtered texture into a surface, and fetches from linear memory.
#include "sample.h"

const int width = 64, height = 48;

__host__ __device__ float2 source_of(int x, int y) { return {0.75f * x - 0.25f * y + 9, 0.25f * x + 0.75f * y - 4}; }

__global__ void rotate(cudaTextureObject_t image, cudaTextureObject_t gains, cudaSurfaceObject_t result) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float2 at = source_of(x, y);
    // The grid is wider than the surface, and there are fewer gains than rows.
    float value = tex2D<float>(image, at.x, at.y) * tex1Dfetch<int>(gains, y);
    surf2Dwrite(value, result, x * sizeof(float), y, cudaBoundaryModeZero);
}

int main() {
    auto pixels = random_integers<float>(width * height, 256);
    auto gains = random_integers(height - 3, 9);
    Device<int> device_gains(gains);
    cudaArray_t input, output;
    auto floats = cudaCreateChannelDesc<float>();
    CHECK(cudaMallocArray(&input, &floats, width, height));
    CHECK(cudaMallocArray(&output, &floats, width, height, cudaArraySurfaceLoadStore));
    const size_t row = width * sizeof(float);
    CHECK(cudaMemcpy2DToArray(input, 0, 0, pixels.data(), row, row, height, cudaMemcpyHostToDevice));

    cudaTextureObject_t image, gain;
    cudaSurfaceObject_t result;
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaTextureDesc plain = {}, filtered = {{cudaAddressModeClamp, cudaAddressModeBorder}, cudaFilterModeLinear};
    resource.res.array.array = input;
    CHECK(cudaCreateTextureObject(&image, &resource, &filtered, nullptr));
    resource.res.array.array = output;
    CHECK(cudaCreateSurfaceObject(&result, &resource));
    resource = {cudaResourceTypeLinear};
    resource.res.linear = {device_gains.data, cudaCreateChannelDesc<int>(), gains.size() * sizeof(int)};
    CHECK(cudaCreateTextureObject(&gain, &resource, &plain, nullptr));

    rotate<<<dim3(5, 6), dim3(16, 8)>>>(image, gain, result);
    CHECK(cudaDestroyTextureObject(gain));
    std::vector<float> got(pixels.size()), wanted;
    CHECK(cudaMemcpy2DFromArray(got.data(), row, output, 0, 0, row, height, cudaMemcpyDeviceToHost));

    // Every weight is a multiple of 1/16, so the hardware's eight bits lose nothing.
    auto pixel = [&](int x, int y) { return y < 0 || y >= height ? 0 : pixels[y * width + min(max(x, 0), width - 1)]; };
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) {
            float2 at = source_of(x, y);
            int left = floorf(at.x - 0.5f), top = floorf(at.y - 0.5f);
            float a = at.x - 0.5f - left, b = at.y - 0.5f - top;
            auto across = [&](int y) { return pixel(left, y) * (1 - a) + pixel(left + 1, y) * a; };
            wanted.push_back((across(top) * (1 - b) + across(top + 1) * b) * (y < gains.size() ? gains[y] : 0));
        }
    SAME(got, wanted);
    CHECK(cudaDestroyTextureObject(image));
    CHECK(cudaDestroySurfaceObject(result));
    return passed();
}
