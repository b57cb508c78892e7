// CUB's device-wide sum, scan and radix sort: large kernels that someone else wrote.
#include "sample.h"

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <numeric>

// CUB is called twice: for the size of its scratch memory, and to do the work.
template <class Algorithm> void with_scratch(Algorithm algorithm) {
    size_t bytes = 0;
    CHECK(algorithm(nullptr, bytes));
    Device<char> scratch(bytes);
    CHECK(algorithm(scratch.data, bytes));
}

int main() {
    const int n = 30000;
    auto values = random_integers(n, 50000), wanted = values;
    Device<int> input(values), output(n), total(1);

    with_scratch(
        [&](void *at, size_t &bytes) { return cub::DeviceScan::InclusiveSum(at, bytes, input.data, output.data, n); });
    std::partial_sum(values.begin(), values.end(), wanted.begin());
    SAME(output.read(), wanted);

    with_scratch([&](void *at, size_t &bytes) { return cub::DeviceReduce::Sum(at, bytes, input.data, total.data, n); });
    SAME(total.read(), {wanted.back()});

    with_scratch(
        [&](void *at, size_t &bytes) { return cub::DeviceRadixSort::SortKeys(at, bytes, input.data, output.data, n); });
    std::sort(values.begin(), values.end());
    SAME(output.read(), values);
    return passed();
}
