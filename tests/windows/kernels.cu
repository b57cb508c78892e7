// The kernels that Windows programs run. Each writes `out[i]` for its thread i, as `expected` in kernels.h says.
#define KERNEL(name) extern "C" __global__ void name(const int *in, int *out)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(scale) { out[THREAD] = 3 * in[THREAD] + 1; }

KERNEL(reverse_block) {
    __shared__ int tile[64];
    tile[threadIdx.x] = in[THREAD];
    __syncthreads();
    out[THREAD] = tile[63 - threadIdx.x];
}

KERNEL(sum_warp) {
    int sum = in[THREAD];
    for (int step = 1; step < 32; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
    out[THREAD] = sum;
}

KERNEL(histogram) { atomicAdd(&out[in[THREAD] % 16], 1); }

KERNEL(square_root) { out[THREAD] = int(1000 * sqrt(double(in[THREAD]))); }

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL(recurse) { out[THREAD] = fibonacci(in[THREAD] % 10); }

// Compiled code calls back into the driver for the heap, while it holds values in registers.
KERNEL(use_heap) {
    float kept = in[THREAD] * 0.5f;
    volatile int *cell = new int(in[THREAD]);
    out[THREAD] = *cell + int(kept * 2);
    delete cell;
}

KERNEL(greet) { printf("thread %d has %.1f and %lld\n", int(THREAD), 0.5, 1ll << 40); }
