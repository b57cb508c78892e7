// A neural-network library's allocator: one huge device block and one large pinned block, carved up by the program
// and shared by its threads. Copies and kernels use interior pointers, and only touched pages may become resident.
// options: --memory 16GiB
#include "sample.h"

#include <map>
#include <mutex>
#include <thread>

constexpr size_t MiB = 1 << 20, DEVICE_BYTES = 8192 * MiB, HOST_BYTES = 256 * MiB;

// First fit on 256-byte bounds, with neighbours merged on release.
class Arena {
    std::mutex lock;
    std::map<char *, size_t> gaps;

    static size_t rounded(size_t bytes) { return (bytes + 255) / 256 * 256; }

public:
    Arena(void *base, size_t bytes) : gaps{{static_cast<char *>(base), bytes}} {}

    float *take(size_t bytes) {
        std::lock_guard<std::mutex> held(lock);
        for (auto [start, size] : gaps) {
            if (size < rounded(bytes)) continue;
            gaps.erase(start);
            if (size > rounded(bytes)) gaps[start + rounded(bytes)] = size - rounded(bytes);
            return reinterpret_cast<float *>(start);
        }
        return FAIL("the arena has no room for %zu bytes", bytes), nullptr;
    }

    void release(float *block, size_t bytes) {
        std::lock_guard<std::mutex> held(lock);
        gaps[reinterpret_cast<char *>(block)] = rounded(bytes);
        for (auto gap = gaps.begin(); gap != gaps.end(); ++gap)
            for (auto next = std::next(gap); next != gaps.end() && gap->first + gap->second == next->first;
                 next = gaps.erase(next))
                gap->second += next->second;
    }

    size_t gap_count() const { return gaps.size(); }
};

__global__ void activate(const float *inputs, float *outputs, float bias, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) outputs[i] = fmaxf(inputs[i] + bias, 0);
}

size_t resident_bytes() {
    size_t kilobytes = 0;
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, "VmRSS: %zu", &kilobytes);
    REQUIRE(kilobytes > 0 && fclose(status) == 0);
    return kilobytes * 1024;
}

void train(Arena &device, Arena &host, int id) {
    // Weights that are never touched push the threads' tensors gigabytes apart.
    size_t weight_bytes = 1500 * MiB + id;
    float *weights = device.take(weight_bytes);
    for (int step = 0; step < 40; step++) {
        int n = 1 + random_bits() % 5000;
        size_t bytes = n * sizeof(float);
        float *staging = host.take(bytes), *inputs = weights + step * 8 * MiB, *outputs = device.take(bytes);
        auto wanted = random_reals(n);
        memcpy(staging, wanted.data(), bytes);
        CHECK(cudaMemcpyAsync(inputs, staging, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread));
        activate<<<blocks_for(n, 128), 128, 0, cudaStreamPerThread>>>(inputs, outputs, id / 8.f, n);
        CHECK(cudaMemcpyAsync(staging, outputs, bytes, cudaMemcpyDeviceToHost, cudaStreamPerThread));
        CHECK(cudaStreamSynchronize(cudaStreamPerThread));
        for (float &value : wanted) value = fmaxf(value + id / 8.f, 0);
        SAME(std::vector<float>(staging, staging + n), wanted);
        device.release(outputs, bytes), host.release(staging, bytes);
    }
    device.release(weights, weight_bytes);
}

int main() {
    CHECK(cudaFree(nullptr));
    size_t before = resident_bytes();
    char *device_block, *host_block;
    CHECK(cudaMalloc(&device_block, DEVICE_BYTES));
    CHECK(cudaHostAlloc(&host_block, HOST_BYTES, cudaHostAllocDefault));
    Arena device(device_block, DEVICE_BYTES), host(host_block, HOST_BYTES);

    std::vector<std::thread> threads;
    for (int id = 0; id < 4; id++) threads.emplace_back(train, std::ref(device), std::ref(host), id);
    for (auto &thread : threads) thread.join();
    REQUIRE(device.gap_count() == 1 && host.gap_count() == 1);

    CHECK(cudaMemset(device_block + DEVICE_BYTES - 1, 1, 1));
    EXPECT(cudaMemset(device_block + DEVICE_BYTES - 1, 1, 2), cudaErrorInvalidValue);

    // A real card has to lock the pinned block into memory. A device that is part of the host does not.
    cudaDeviceProp properties;
    CHECK(cudaGetDeviceProperties(&properties, 0));
    size_t allowed = 64 * MiB + (strstr(properties.name, "NVIDIA") ? HOST_BYTES : 0), grown = resident_bytes() - before;
    if (grown > allowed) FAIL("%zu MiB became resident", grown / MiB);

    CHECK(cudaFreeHost(host_block));
    CHECK(cudaFree(device_block));
    return passed();
}
