// A child process opens its parent's device memory through an IPC handle, and each sees what the other writes.
#include "sample.h"

#include <sys/wait.h>
#include <unistd.h>

__global__ void triple(int *values) { values[threadIdx.x] *= 3; }

int main() {
    const int n = 500;
    int channel[2], status;
    cudaIpcMemHandle_t handle;
    REQUIRE(pipe(channel) == 0);
    pid_t child = fork();
    if (child == 0) {
        int *borrowed;
        close(channel[1]);
        REQUIRE(read(channel[0], &handle, sizeof handle) == sizeof handle);
        CHECK(cudaIpcOpenMemHandle((void **)&borrowed, handle, cudaIpcMemLazyEnablePeerAccess));
        triple<<<1, n>>>(borrowed);
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaIpcCloseMemHandle(borrowed));
        return 0;
    }

    auto wanted = random_integers(n, 1000), untouched = wanted;
    Device<int> neighbour(untouched), lent(wanted);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaIpcGetMemHandle(&handle, lent));
    REQUIRE(write(channel[1], &handle, sizeof handle) == sizeof handle);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    for (int &value : wanted) value *= 3;
    SAME(lent.read(), wanted);
    SAME(neighbour.read(), untouched);
    return passed();
}
