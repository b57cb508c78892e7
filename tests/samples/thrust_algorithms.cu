// Thrust's containers and algorithms: a merge sort by key, compaction, a segmented sum and a search.
#include "sample.h"

#include <algorithm>
#include <map>
#include <thrust/binary_search.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

struct Descending {
    __host__ __device__ bool operator()(int a, int b) const { return a > b; }
};

struct IsOdd {
    __host__ __device__ bool operator()(int value) const { return value % 2; }
};

std::vector<int> first(size_t count, const thrust::device_vector<int> &values) {
    std::vector<int> copy(count);
    thrust::copy_n(values.begin(), count, copy.begin());
    return copy;
}

int main() {
    const int n = 10000;
    auto keys = random_integers(n, 300), values = random_integers(n, 1000);
    thrust::device_vector<int> sorted(keys), carried(values), unique(n), sums(n), odd(n);

    std::vector<int> wanted_odd, wanted_keys, wanted_sums;
    std::copy_if(values.begin(), values.end(), std::back_inserter(wanted_odd), IsOdd());
    SAME(first(thrust::copy_if(carried.begin(), carried.end(), odd.begin(), IsOdd()) - odd.begin(), odd), wanted_odd);

    std::map<int, int, Descending> totals;
    for (int i = 0; i < n; i++) totals[keys[i]] += values[i];
    for (auto [key, total] : totals) wanted_keys.push_back(key), wanted_sums.push_back(total);
    thrust::stable_sort_by_key(sorted.begin(), sorted.end(), carried.begin(), Descending());
    auto ends = thrust::reduce_by_key(sorted.begin(), sorted.end(), carried.begin(), unique.begin(), sums.begin());
    SAME(first(ends.first - unique.begin(), unique), wanted_keys);
    SAME(first(ends.second - sums.begin(), sums), wanted_sums);

    auto above = thrust::lower_bound(sorted.begin(), sorted.end(), 100, Descending()) - sorted.begin();
    REQUIRE(above == std::count_if(keys.begin(), keys.end(), [](int key) { return key > 100; }));
    return passed();
}
