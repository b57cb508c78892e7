// A growing vector that keeps its storage registered: unregister, reallocate, register again, thousands of times
// from several threads. Its buffers are unaligned, sometimes empty, share pages, and pass through a recycler.
#include "sample.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

std::atomic<int> registrations;

class PinnedVector {
    uint8_t *storage = nullptr;
    size_t capacity = 0;

    void reallocate(size_t bytes) {
        if (capacity > 0) CHECK(cudaHostUnregister(data()));
        storage = static_cast<uint8_t *>(realloc(storage, bytes + 1)), capacity = bytes;
        REQUIRE(storage);
        EXPECT(cudaHostRegister(data(), capacity, cudaHostRegisterDefault),
               capacity ? cudaSuccess : cudaErrorInvalidValue);
        registrations++;
    }

public:
    size_t size = 0;

    ~PinnedVector() { shrink_to_nothing(), free(storage); }
    uint8_t *data() const { return storage + 1; }
    void shrink_to_nothing() { size = 0, reallocate(0); }
    void push(uint8_t byte) {
        if (size == capacity) reallocate(capacity * 3 / 2 + 3);
        data()[size++] = byte;
    }
};

class Recycler {
    std::mutex lock;
    std::vector<std::unique_ptr<PinnedVector>> spares;

public:
    std::unique_ptr<PinnedVector> take() {
        std::lock_guard<std::mutex> held(lock);
        if (spares.empty()) return std::make_unique<PinnedVector>();
        auto spare = std::move(spares.back());
        spares.pop_back();
        return spare;
    }

    void give(std::unique_ptr<PinnedVector> used) {
        std::lock_guard<std::mutex> held(lock);
        used->size = 0;
        spares.push_back(std::move(used));
    }
};

__global__ void invert(uint8_t *bytes, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) bytes[i] = ~bytes[i];
}

void process_packets(Recycler &recycler, int id) {
    const size_t longest = 6000;
    Device<uint8_t> staging(longest);
    for (int round = 0; round < 100; round++) {
        auto packet = recycler.take();
        if ((round + id) % 3) packet->shrink_to_nothing();
        auto wanted = random_integers<uint8_t>(round % 10 ? random_bits() % longest : 0, 256);
        for (uint8_t &byte : wanted) packet->push(~byte);

        CHECK(cudaMemcpyAsync(staging, packet->data(), packet->size, cudaMemcpyHostToDevice, cudaStreamPerThread));
        invert<<<1, 64, 0, cudaStreamPerThread>>>(staging, packet->size);
        CHECK(cudaMemcpyAsync(packet->data(), staging, packet->size, cudaMemcpyDeviceToHost, cudaStreamPerThread));
        CHECK(cudaStreamSynchronize(cudaStreamPerThread));
        SAME(std::vector<uint8_t>(packet->data(), packet->data() + packet->size), wanted);
        recycler.give(std::move(packet));
    }
}

int main() {
    Recycler recycler;
    std::vector<std::thread> threads;
    for (int id = 0; id < 4; id++) threads.emplace_back(process_packets, std::ref(recycler), id);
    for (auto &thread : threads) thread.join();
    REQUIRE(registrations > 2000);
    return passed();
}
