// x * sigmoid(x) and its derivative. Nothing here includes PyTorch's headers, which nvcc takes minutes over.

#include <cuda_runtime.h>

constexpr int THREADS = 128;

__global__ void forward_kernel(const double *x, double *y, long count) {
    long at = blockIdx.x * THREADS + threadIdx.x;
    if (at < count) y[at] = x[at] / (1 + exp(-x[at]));
}

__global__ void backward_kernel(const double *x, const double *dy, double *dx, long count) {
    long at = blockIdx.x * THREADS + threadIdx.x;
    if (at >= count) return;
    double sigmoid = 1 / (1 + exp(-x[at]));
    dx[at] = dy[at] * sigmoid * (1 + x[at] * (1 - sigmoid));
}

__global__ void overrun_kernel(double *y, long count) {
    long at = blockIdx.x * THREADS + threadIdx.x;
    if (at <= count) y[at] = 1; // one too many
}

static unsigned blocks(long count) { return (count + THREADS - 1) / THREADS; }

void launch_forward(const double *x, double *y, long count, cudaStream_t stream) {
    forward_kernel<<<blocks(count), THREADS, 0, stream>>>(x, y, count);
}

void launch_backward(const double *x, const double *dy, double *dx, long count, cudaStream_t stream) {
    backward_kernel<<<blocks(count), THREADS, 0, stream>>>(x, dy, dx, count);
}

void launch_overrun(double *y, long count, cudaStream_t stream) {
    overrun_kernel<<<blocks(count), THREADS, 0, stream>>>(y, count);
}
