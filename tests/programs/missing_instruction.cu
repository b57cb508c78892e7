// One kernel needs an instruction that Understudy lacks. It must fail by itself, while its neighbour runs.

__global__ void needs_hopper() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("wgmma.fence.sync.aligned;");
#endif
}

__global__ void neighbour(int *result) { *result = 7; }

int main() {
    for (int attempt = 0; attempt < 2; attempt++) {
        needs_hopper<<<1, 128>>>();
        if (cudaGetLastError() == cudaSuccess) return 1;
    }
    int *result, copy = 0;
    cudaMalloc(&result, sizeof copy);
    neighbour<<<1, 1>>>(result);
    cudaMemcpy(&copy, result, sizeof copy, cudaMemcpyDeviceToHost);
    return copy == 7 ? 0 : 2;
}
