// A running kernel and the host take turns through mapped memory, while another stream makes progress.
#include "sample.h"

constexpr int TURNS = 20;

// The clock bounds the wait, so that a broken driver fails the sample rather than hanging it.
__global__ void answer(volatile int *question, volatile int *reply) {
    long long start = clock64();
    for (int turn = 1; turn <= TURNS; turn++) {
        while (*question != turn)
            if (clock64() - start > 100'000'000'000) __trap();
        *reply = turn * turn;
        __threadfence_system();
    }
}

__global__ void count(int *counter) { ++*counter; }

int main() {
    volatile int *mailbox;
    CHECK(cudaHostAlloc((void **)&mailbox, 2 * sizeof(int), cudaHostAllocMapped));
    mailbox[0] = mailbox[1] = 0;
    Device<int> counter(1);
    // Loading a kernel may wait for the device, so the first launch comes before the long one.
    count<<<1, 1>>>(counter);
    CHECK(cudaDeviceSynchronize());

    cudaStream_t talking, working;
    for (auto stream : {&talking, &working}) CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
    answer<<<1, 1, 0, talking>>>(mailbox, mailbox + 1);
    for (int turn = 1; turn <= TURNS; turn++) {
        count<<<1, 1, 0, working>>>(counter);
        CHECK(cudaStreamSynchronize(working));
        mailbox[0] = turn;
        while (mailbox[1] != turn * turn) {
            cudaError_t state = cudaStreamQuery(talking);
            REQUIRE(state == cudaErrorNotReady || mailbox[1] == turn * turn);
        }
    }
    CHECK(cudaStreamSynchronize(talking));
    cudaGetLastError();
    SAME(counter.read(), {1 + TURNS});
    return passed();
}
