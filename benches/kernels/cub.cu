// Times one of CUB's device-wide algorithms and a plain loop that does the same, alternately, and checks that they agree.
// It prints the best CPU time of each, in seconds.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <string>
#include <vector>

static void require(bool holds, const char *what) {
    if (!holds) fprintf(stderr, "%s\n", what), exit(1);
}

static void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

template <class Body> double seconds(Body body) {
    timespec start, end;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &start);
    body();
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &end);
    return (end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec);
}

// CUB's side takes its scratch memory and then the same arguments as the loop: input, output and their length.
template <class Cub, class Loop> void race(int n, int results, Cub cub, Loop loop) {
    std::vector<unsigned> input(n), wanted(results), found(results);
    for (unsigned &value : input) value = rand() * 2654435761u;
    unsigned *in, *out;
    void *scratch;
    size_t bytes = 0;
    check(cudaMalloc(&in, 4 * n));
    check(cudaMalloc(&out, 4 * results));
    check(cudaMemcpy(in, input.data(), 4 * n, cudaMemcpyHostToDevice));
    check(cub(nullptr, bytes, in, out, n));
    check(cudaMalloc(&scratch, bytes));
    double ours = 1e9, plain = 1e9;
    for (int round = 0; round < 11; round++) {
        check(cudaMemset(out, 0, 4 * results));
        check(cudaDeviceSynchronize());
        ours = std::min(ours, seconds([&] { check(cub(scratch, bytes, in, out, n)), check(cudaDeviceSynchronize()); }));
        plain = std::min(plain, seconds([&] { loop(input.data(), wanted.data(), n); }));
        check(cudaMemcpy(found.data(), out, 4 * results, cudaMemcpyDeviceToHost));
        require(found == wanted, "CUB's result differs from the loop's");
    }
    printf("%g %g\n", ours, plain);
}

static void scan(const unsigned *in, unsigned *out, int n) {
    unsigned sum = 0;
    for (int i = 0; i < n; i++) out[i] = sum += in[i];
}

static void reduce(const unsigned *in, unsigned *out, int n) {
    unsigned sum = 0;
    for (int i = 0; i < n; i++) sum += in[i];
    *out = sum;
}

static void radix_sort(const unsigned *in, unsigned *out, int n) {
    static std::vector<unsigned> spare(n);
    for (int shift = 0; shift < 32; shift += 8) {
        unsigned *to = shift & 8 ? out : spare.data(), starts[257] = {};
        for (int i = 0; i < n; i++) starts[(in[i] >> shift & 255) + 1]++;
        for (int digit = 0; digit < 256; digit++) starts[digit + 1] += starts[digit];
        for (int i = 0; i < n; i++) to[starts[in[i] >> shift & 255]++] = in[i];
        in = to;
    }
}

#define CUB(algorithm) [](void *at, size_t &bytes, auto... rest) { return cub::algorithm(at, bytes, rest...); }

int main(int count, char **arguments) {
    std::string name = count > 1 ? arguments[1] : "";
    if (name == "cub_scan") race(1 << 22, 1 << 22, CUB(DeviceScan::InclusiveSum), scan);
    else if (name == "cub_reduce") race(1 << 22, 1, CUB(DeviceReduce::Sum), reduce);
    else if (name == "cub_radix_sort") race(1 << 18, 1 << 18, CUB(DeviceRadixSort::SortKeys), radix_sort);
    else require(false, "name one of cub_scan, cub_reduce and cub_radix_sort");
}
