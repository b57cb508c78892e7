// Addresses and divisors that only the run shows to be regular, or nearly so, in small and in large kernels.
#include "../../samples/sample.h"

#include <numeric>

constexpr int THREADS = 96, COUNT = 2 * THREADS;

template <class T, int Values> struct alignas(Values * sizeof(T)) Item {
    T values[Values];
};

// With an even multiplier that is read at run time, the padding leaves a zero that no compiler can foresee.
template <int Padding> __device__ int zero(unsigned even) {
    unsigned product = even;
#pragma unroll
    for (int step = 0; step < Padding; step++) product = product * (product + 2 * step);
    return Padding ? product : 0;
}

// Threads whose index is negative stay idle. Each item goes through shared memory, and has its values rotated.
template <class T, int Values, int Padding>
__global__ void move(Item<T, Values> *to, const Item<T, Values> *from, const int *indices, unsigned even) {
    __shared__ Item<T, Values> middle[COUNT];
    int index = indices[threadIdx.x] + zero<Padding>(even);
    if (index >= 0) {
        Item<T, Values> item = from[index], rotated;
        for (int at = 0; at < Values; at++) rotated.values[at] = item.values[(at + 1) % Values] + at;
        middle[index] = rotated;
    }
    __syncthreads();
    if (index >= 0) to[index] = middle[index];
}

static std::vector<std::vector<int>> patterns() {
    std::vector<std::vector<int>> all(6, std::vector<int>(THREADS));
    for (auto &indices : all) std::iota(indices.begin(), indices.end(), 0);
    for (int thread = 0; thread < THREADS; thread++) {
        all[1][thread] += 37;
        all[2][thread] = COUNT - 1 - 2 * thread;
        all[3][thread] = thread % 5 ? thread : -1;
        all[4][thread] -= 3;
    }
    std::swap(all[5][13], all[5][14]);
    return all;
}

template <class T, int Values, int Padding> void moves() {
    std::vector<T> input = random_integers<T>(COUNT * Values, 100);
    for (const std::vector<int> &indices : patterns()) {
        std::vector<T> wanted(input.size(), 111);
        Device<T> to(wanted), from(input);
        for (int index : indices)
            for (int at = 0; index >= 0 && at < Values; at++)
                wanted[index * Values + at] = input[index * Values + (at + 1) % Values] + at;
        using Moved = Item<T, Values>;
        move<T, Values, Padding><<<1, THREADS>>>((Moved *)(T *)to, (Moved *)(T *)from, Device<int>(indices), 2);
        SAME(to.read(), wanted);
    }
}

template <int Padding> void moves_of_each_size() {
    moves<uint8_t, 4, Padding>();
    moves<uint16_t, 2, Padding>();
    moves<uint32_t, 1, Padding>();
    moves<uint32_t, 4, Padding>();
    moves<uint64_t, 2, Padding>();
}

__global__ void take_tickets(int *counters, float *sums, int *tickets, const int *queues) {
    int queue = queues[threadIdx.x];
    if (queue >= 0) tickets[threadIdx.x] = atomicAdd(counters + queue, 1), atomicAdd(sums + queue, float(threadIdx.x));
}

// Neighbouring lanes share an address, in runs of each length that inactive lanes interrupt.
static void tickets() {
    for (int run = 1; run <= 33; run++) {
        std::vector<int> queues(THREADS), counts(3);
        std::vector<float> totals(3);
        for (int thread = 0; thread < THREADS; thread++) {
            int queue = queues[thread] = run % 2 && thread % 7 == 0 ? -1 : thread / run % 3;
            if (queue >= 0) counts[queue]++, totals[queue] += thread;
        }
        Device<int> counters(std::vector<int>(3)), taken(THREADS);
        Device<float> sums(std::vector<float>(3));
        take_tickets<<<1, THREADS>>>(counters, sums, taken, Device<int>(queues));
        SAME(counters.read(), counts);
        SAME(sums.read(), totals);
        std::vector<int> tickets = taken.read(), seen(3 * THREADS);
        for (int thread = 0; thread < THREADS; thread++)
            if (int queue = queues[thread]; queue >= 0)
                REQUIRE(tickets[thread] < counts[queue] && !seen.at(queue * THREADS + tickets[thread])++);
    }
}

// Each block's row starts one word later, so blocks meet at every alignment.
template <class T> __global__ void add_rows(T *sums, T *found, int rounds) {
    T all = 0;
    for (int round = 0; round < rounds; round++) all += atomicAdd(sums + blockIdx.x + threadIdx.x, T(1));
    found[blockIdx.x * THREADS + threadIdx.x] = all;
}

// Every addition to a word finds another count.
template <class T> void rows() {
    const int blocks = 12, rounds = 200;
    std::vector<T> counts(blocks + THREADS), triangles = counts, totals = counts;
    Device<T> sums(counts), found(blocks * THREADS);
    add_rows<T><<<blocks, THREADS>>>(sums, found, rounds);
    std::vector<T> each = found.read();
    for (int at = 0; at < blocks * THREADS; at++) {
        int word = at / THREADS + at % THREADS;
        totals[word] += each[at];
        for (int round = 0; round < rounds; round++) triangles[word] += counts[word]++;
    }
    SAME(sums.read(), counts);
    SAME(totals, triangles);
}

template <class T> __global__ void divide(T *results, const T *dividends, T divisor) {
    results[threadIdx.x] = dividends[threadIdx.x] / divisor;
}

// A quotient that is rounded wrongly shows next to a multiple of the divisor.
template <class T> void quotients() {
    for (int round = 0; round < 1000; round++) {
        T divisor = round < 100 ? round + 1 : (T(random_bits()) >> round % 30) | 2;
        if (divisor == T(-1)) continue;
        std::vector<T> dividends(THREADS), wanted(THREADS);
        for (int at = 0; at < THREADS; at++) {
            T near = at < 3 ? 0x7fffffff : at < 6 ? 0x80000000 : at < 9 ? 0xffffffff : random_bits();
            dividends[at] = uint32_t(near / divisor * divisor) + at % 3 - 1;
            wanted[at] = dividends[at] / divisor;
        }
        Device<T> results(THREADS);
        divide<T><<<1, THREADS>>>(results, Device<T>(dividends), divisor);
        SAME(results.read(), wanted);
    }
}

int main() {
    moves_of_each_size<0>();
    moves_of_each_size<400>();
    tickets();
    rows<float>(), rows<double>(), rows<unsigned>(), rows<unsigned long long>();
    quotients<int32_t>();
    quotients<uint32_t>();
    return passed();
}
