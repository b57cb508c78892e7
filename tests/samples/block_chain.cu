// Each block spins until the one before it has published its total, as single-pass scans do.
#include "sample.h"

__global__ void chain(const int *values, volatile int *totals, unsigned *tickets) {
    __shared__ int ticket, sum;
    if (threadIdx.x == 0) ticket = atomicAdd(tickets, 1), sum = 0;
    __syncthreads();
    atomicAdd(&sum, values[ticket * blockDim.x + threadIdx.x] + 1);
    __syncthreads();
    if (threadIdx.x > 0) return;
    int before = 0;
    while (ticket > 0 && (before = totals[ticket - 1]) == 0) {
    }
    totals[ticket] = before + sum;
}

int main() {
    const int blocks = 300, threads = 64;
    auto values = random_integers(blocks * threads, 100);
    std::vector<int> wanted(blocks);
    for (int i = 0, total = 0; i < blocks * threads; i++) wanted[i / threads] = total += values[i] + 1;

    Device<int> input(values), totals(blocks);
    Device<unsigned> tickets(1);
    chain<<<blocks, threads>>>(input, totals, tickets);
    SAME(totals.read(), wanted);
    return passed();
}
