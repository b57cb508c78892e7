__global__ void square(unsigned *results) { results[threadIdx.x] = threadIdx.x * threadIdx.x; }

extern "C" cudaError_t fill_with_squares(unsigned *results, unsigned count) {
    unsigned *device;
    cudaMalloc(&device, count * sizeof *device);
    square<<<1, count>>>(device);
    cudaMemcpy(results, device, count * sizeof *device, cudaMemcpyDeviceToHost);
    cudaFree(device);
    return cudaGetLastError();
}
