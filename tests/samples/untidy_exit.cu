// A program that starts other processes and then exits untidily: with work still queued, and a global
// whose destructor frees device memory.
#include "sample.h"

#include <sys/wait.h>
#include <unistd.h>

struct FreedLate {
    void *memory = nullptr;
    ~FreedLate() {
        cudaError_t result = cudaFree(memory);
        if (result != cudaSuccess && result != cudaErrorCudartUnloading) _exit(3);
    }
} freed_late;

__global__ void churn(unsigned *state) {
    for (int i = 0; i < 2000; i++) state[threadIdx.x] = state[threadIdx.x] * 1664525 + 1013904223;
}

int main() {
    CHECK(cudaMalloc(&freed_late.memory, 64 * sizeof(unsigned)));
    unsigned *state = static_cast<unsigned *>(freed_late.memory);
    for (int i = 0; i < 50; i++) churn<<<1, 64>>>(state);

    int status;
    REQUIRE(WEXITSTATUS(system("exit 5")) == 5);
    pid_t child = fork();
    if (child == 0) _exit(6);
    REQUIRE(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 6);
    CHECK(cudaDeviceSynchronize());

    for (int i = 0; i < 50; i++) churn<<<1, 64>>>(state);
    CHECK(cudaGetLastError());
    return passed();
}
