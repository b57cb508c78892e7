// The kernels as operators. `contiguous` and `zeros_like` are PyTorch's operators, called from C++.

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

void launch_forward(const double *x, double *y, long count, cudaStream_t stream);
void launch_backward(const double *x, const double *dy, double *dx, long count, cudaStream_t stream);
void launch_overrun(double *y, long count, cudaStream_t stream);

static at::Tensor forward(const at::Tensor &input) {
    at::Tensor x = input.contiguous(), y = at::empty_like(x);
    launch_forward(x.data_ptr<double>(), y.data_ptr<double>(), x.numel(), c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}

static at::Tensor backward(const at::Tensor &input, const at::Tensor &gradient) {
    at::Tensor x = input.contiguous(), dy = gradient.contiguous(), dx = at::zeros_like(x);
    launch_backward(x.data_ptr<double>(), dy.data_ptr<double>(), dx.data_ptr<double>(), x.numel(),
                    c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return dx;
}

static at::Tensor overrun(const at::Tensor &like) {
    at::Tensor y = at::empty_like(like);
    launch_overrun(y.data_ptr<double>(), y.numel(), c10::cuda::getCurrentCUDAStream());
    return y;
}

TORCH_LIBRARY(swish, library) {
    library.def("forward", forward);
    library.def("backward", backward);
    library.def("overrun", overrun);
}
