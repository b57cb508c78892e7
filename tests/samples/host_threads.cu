// Several host threads allocate, launch and copy at once, each on its own default stream.
// nvcc: --default-stream per-thread
#include "sample.h"

#include <thread>

__global__ void add(int *values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

void work(int id) {
    for (int round = 1; round <= 20; round++) {
        auto wanted = random_integers(round * 64, 1000);
        Device<int> values(wanted);
        add<<<round, 64>>>(values, id);
        add<<<round, 64>>>(values, round);
        for (int &value : wanted) value += id + round;
        SAME(values.read(), wanted);
    }
}

int main() {
    std::vector<std::thread> threads;
    for (int id = 0; id < 6; id++) threads.emplace_back(work, id);
    for (auto &thread : threads) thread.join();
    return passed();
}
