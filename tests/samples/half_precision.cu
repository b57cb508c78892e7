// Packed half arithmetic and conversions to bfloat16, against the toolkit's host conversions.
#include "sample.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

__global__ void blend(const float2 *values, float2 *results) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    __half2 pair = __float22half2_rn(values[i]);
    float2 wide = __half22float2(__hfma2(pair, __lowhigh2highlow(pair), pair));
    results[i] = {wide.x, __bfloat162float(__float2bfloat16(wide.y))};
}

int main() {
    const int n = 2048;
    auto values = random_reals(n, -10, 10), wanted = values;
    for (int i = 0; i < n; i++) {
        double self = __half2float(__float2half(values[i])), other = __half2float(__float2half(values[i ^ 1]));
        wanted[i] = __half2float(__double2half(self * other + self));
        if (i % 2) wanted[i] = __bfloat162float(__float2bfloat16(wanted[i]));
    }

    Device<float> input(values), results(n);
    blend<<<n / 256, 128>>>((float2 *)input.data, (float2 *)results.data);
    SAME(results.read(), wanted);
    return passed();
}
