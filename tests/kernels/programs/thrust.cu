// Thrust's sort, scan, reduction, selection and transform, and CUB's histogram.
#include "../../samples/sample.h"

#include <algorithm>
#include <cub/device/device_histogram.cuh>
#include <numeric>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

struct IsOdd {
    __host__ __device__ bool operator()(int value) const { return value & 1; }
};

struct Triple {
    __host__ __device__ int operator()(int value) const { return 3 * value + 1; }
};

template <class T> std::vector<T> read(const thrust::device_vector<T> &values) {
    std::vector<T> copy(values.size());
    thrust::copy(values.begin(), values.end(), copy.begin());
    return copy;
}

int main() {
    const int n = 20011;
    auto values = random_integers(n, 1000);
    thrust::device_vector<int> input(values), output(n);
    std::vector<int> wanted(n);

    thrust::transform(input.begin(), input.end(), output.begin(), Triple());
    std::transform(values.begin(), values.end(), wanted.begin(), Triple());
    SAME(read(output), wanted);

    REQUIRE(thrust::reduce(input.begin(), input.end()) == std::accumulate(values.begin(), values.end(), 0));

    // With 64-bit sums, the status that one block leaves for the next takes 16 bytes.
    thrust::device_vector<long long> sums(n);
    std::vector<long long> wanted_sums(n);
    thrust::exclusive_scan(input.begin(), input.end(), sums.begin(), 1ll << 40);
    std::exclusive_scan(values.begin(), values.end(), wanted_sums.begin(), 1ll << 40);
    SAME(read(sums), wanted_sums);

    output.erase(thrust::copy_if(input.begin(), input.end(), output.begin(), IsOdd()), output.end());
    wanted.erase(std::copy_if(values.begin(), values.end(), wanted.begin(), IsOdd()), wanted.end());
    SAME(read(output), wanted);

    Device<int> bins(10);
    std::vector<int> wanted_bins(10);
    size_t bytes = 0;
    CHECK(cub::DeviceHistogram::HistogramEven(nullptr, bytes, input.data().get(), bins.data, 11, 0, 1000, n));
    Device<char> scratch(bytes);
    CHECK(cub::DeviceHistogram::HistogramEven(scratch.data, bytes, input.data().get(), bins.data, 11, 0, 1000, n));
    for (int value : values) wanted_bins[value / 100]++;
    SAME(bins.read(), wanted_bins);

    thrust::sort(input.begin(), input.end());
    std::sort(values.begin(), values.end());
    SAME(read(input), values);
    return passed();
}
