// nvcc 13 launches kernels through two functions that the runtime 11.8 lacks. These make the call that nvcc 11.8 made.

#include <cuda_runtime_api.h>

extern "C" cudaError_t __cudaGetKernel(const void **handle, const void *stub) {
    *handle = stub;
    return cudaSuccess;
}

extern "C" cudaError_t __cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
                                          cudaStream_t stream) {
    return cudaLaunchKernel(stub, grid, block, arguments, shared, stream);
}
