// Two streams hand work to each other through events, with pinned copies and a host function.
#include "sample.h"

__global__ void scale_and_add(int *values, int factor, int addend) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    values[i] = values[i] * factor + addend;
}

const int n = 16384;
long long total_seen_by_host_function;

void add_up(void *values) {
    for (int i = 0; i < n; i++) total_seen_by_host_function += static_cast<int *>(values)[i];
}

int main() {
    auto wanted = random_integers(n, 100);
    int *pinned;
    CHECK(cudaMallocHost(&pinned, n * sizeof(int)));
    memcpy(pinned, wanted.data(), n * sizeof(int));
    Device<int> data(n);
    CHECK(cudaDeviceSynchronize());

    cudaStream_t streams[2];
    cudaEvent_t start, handed_over, end;
    for (auto &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (auto event : {&start, &handed_over, &end}) CHECK(cudaEventCreate(event));

    CHECK(cudaEventRecord(start, streams[0]));
    CHECK(cudaMemcpyAsync(data, pinned, n * sizeof(int), cudaMemcpyHostToDevice, streams[0]));
    for (int round = 0; round < 10; round++) {
        scale_and_add<<<n / 256, 256, 0, streams[round % 2]>>>(data, 2, round);
        CHECK(cudaEventRecord(handed_over, streams[round % 2]));
        CHECK(cudaStreamWaitEvent(streams[1 - round % 2], handed_over));
        for (int &value : wanted) value = value * 2 + round;
    }
    CHECK(cudaMemcpyAsync(pinned, data, n * sizeof(int), cudaMemcpyDeviceToHost, streams[0]));
    CHECK(cudaLaunchHostFunc(streams[0], add_up, pinned));
    CHECK(cudaEventRecord(end, streams[0]));
    CHECK(cudaEventSynchronize(end));

    SAME(std::vector<int>(pinned, pinned + n), wanted);
    long long total = 0;
    for (int value : wanted) total += value;
    REQUIRE(total_seen_by_host_function == total);
    float milliseconds;
    CHECK(cudaEventElapsedTime(&milliseconds, start, end));
    REQUIRE(milliseconds > 0);
    CHECK(cudaEventQuery(handed_over));

    for (auto stream : streams) CHECK(cudaStreamDestroy(stream));
    for (auto event : {start, handed_over, end}) CHECK(cudaEventDestroy(event));
    CHECK(cudaFreeHost(pinned));
    return passed();
}
