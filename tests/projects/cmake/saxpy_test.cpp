#include <cuda.h>
#include <cuda_runtime.h>
#include <gtest/gtest.h>

void saxpy(int count, float a, const float *x, float *y);

TEST(Driver, HasADevice) {
    int count = 0;
    ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
    ASSERT_EQ(cuDeviceGetCount(&count), CUDA_SUCCESS);
    EXPECT_GT(count, 0);
}

TEST(Saxpy, AddsAMultiple) {
    const int count = 300;
    float values[count], *device;
    for (int i = 0; i < count; i++) values[i] = i;
    ASSERT_EQ(cudaMalloc(&device, sizeof values), cudaSuccess);
    ASSERT_EQ(cudaMemcpy(device, values, sizeof values, cudaMemcpyHostToDevice), cudaSuccess);
    saxpy(count, 2, device, device);
    ASSERT_EQ(cudaGetLastError(), cudaSuccess);
    ASSERT_EQ(cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost), cudaSuccess);
    for (int i = 0; i < count; i++) EXPECT_EQ(values[i], 3 * i);
}
