// The gravity between all pairs of bodies, with tiles of float4 in shared memory.
#include "sample.h"

constexpr int THREADS = 128;
constexpr float SOFTENING = 0.01f;

__global__ void accelerate(const float4 *bodies, float *accelerations, int n) {
    __shared__ float4 tile[THREADS];
    int i = blockIdx.x * THREADS + threadIdx.x;
    float4 self = bodies[i];
    float3 sum = {0, 0, 0};
    for (int start = 0; start < n; start += THREADS) {
        tile[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
#pragma unroll 4
        for (int j = 0; j < THREADS; j++) {
            float x = tile[j].x - self.x, y = tile[j].y - self.y, z = tile[j].z - self.z;
            float inverse = rsqrtf(x * x + y * y + z * z + SOFTENING), pull = tile[j].w * inverse * inverse * inverse;
            sum.x += x * pull, sum.y += y * pull, sum.z += z * pull;
        }
        __syncthreads();
    }
    accelerations[3 * i] = sum.x, accelerations[3 * i + 1] = sum.y, accelerations[3 * i + 2] = sum.z;
}

int main() {
    const int n = 4 * THREADS;
    auto bodies = random_reals(4 * n, 0, 1);
    std::vector<float> wanted(3 * n);
    for (int i = 0; i < n; i++) {
        double sum[3] = {};
        for (int j = 0; j < n; j++) {
            double delta[3], squared = SOFTENING;
            for (int k = 0; k < 3; k++)
                delta[k] = bodies[4 * j + k] - bodies[4 * i + k], squared += delta[k] * delta[k];
            for (int k = 0; k < 3; k++) sum[k] += delta[k] * bodies[4 * j + 3] / (squared * sqrt(squared));
        }
        for (int k = 0; k < 3; k++) wanted[3 * i + k] = sum[k];
    }

    Device<float> input(bodies), accelerations(3 * n);
    accelerate<<<n / THREADS, THREADS>>>((float4 *)input.data, accelerations, n);
    CLOSE(accelerations.read(), wanted, 1e-3);
    return passed();
}
