// Every kind of atomic on one record, from many blocks at once.
#include "sample.h"

struct Tally {
    unsigned long long wide_sum;
    double real_sum, product;
    float halves;
    int least, greatest, difference;
    unsigned all_bits, any_bits, parity, wrapped;
};

__global__ void tally(const int *values, Tally *t) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, value = values[i];
    atomicAdd(&t->wide_sum, (unsigned long long)value << 20);
    atomicAdd(&t->real_sum, double(value));
    atomicAdd(&t->halves, 0.5f);
    atomicMin(&t->least, value), atomicMax(&t->greatest, value), atomicSub(&t->difference, value);
    atomicAnd(&t->all_bits, value | 0x500), atomicOr(&t->any_bits, value & 0xf0f), atomicXor(&t->parity, value);
    atomicInc(&t->wrapped, 99);
    if (i % 100 < 2) {
        auto bits = reinterpret_cast<unsigned long long *>(&t->product);
        for (unsigned long long seen = *bits, expected = ~seen; seen != expected;) {
            expected = seen;
            seen = atomicCAS(bits, expected, __double_as_longlong(2 * __longlong_as_double(expected)));
        }
    }
}

int main() {
    const int n = 4096;
    auto values = random_reals<int>(n, -1e5, 1e5);
    Tally wanted = {0, 0, 1, 0, 0, 0, 0, ~0u, 0, 0, 0};
    Device<int> input(values);
    Device<Tally> result(std::vector<Tally>{wanted});
    tally<<<n / 128, 128>>>(input, result);

    for (int i = 0; i < n; i++) {
        int value = values[i];
        wanted.wide_sum += (unsigned long long)value << 20, wanted.real_sum += value, wanted.difference -= value;
        wanted.least = min(wanted.least, value), wanted.greatest = max(wanted.greatest, value);
        wanted.all_bits &= value | 0x500, wanted.any_bits |= value & 0xf0f, wanted.parity ^= value;
        if (i % 100 < 2) wanted.product *= 2;
    }
    Tally got = result.read()[0];
    REQUIRE(got.wide_sum == wanted.wide_sum && got.real_sum == wanted.real_sum && got.difference == wanted.difference);
    REQUIRE(got.least == wanted.least && got.greatest == wanted.greatest);
    REQUIRE(got.all_bits == wanted.all_bits && got.any_bits == wanted.any_bits && got.parity == wanted.parity);
    REQUIRE(got.halves == n / 2 && got.wrapped == n % 100 && got.product == wanted.product);
    return passed();
}
