// What the samples share. A sample checks its own result against the host, prints "ok" and exits with 0.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define FAIL(...) (fprintf(stderr, "line %d: ", __LINE__), fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(1))

#define REQUIRE(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

// Takes calls of the runtime and of the driver alike.
#define EXPECT(call, wanted)                                                                                           \
    do {                                                                                                               \
        int code_ = (call);                                                                                            \
        if (code_ != (int)(wanted)) FAIL("%s gave %d, not %s", #call, code_, #wanted);                                 \
    } while (0)

#define CHECK(call) EXPECT(call, 0)

#define SAME(got, wanted) compare(__LINE__, got, wanted, 0)

// The tolerance is relative, and absolute below 1.
#define CLOSE(got, wanted, tolerance) compare(__LINE__, got, wanted, tolerance)

template <class T> void compare(int line, const std::vector<T> &got, const std::vector<T> &wanted, double tolerance) {
    REQUIRE(got.size() == wanted.size());
    for (size_t i = 0; i < got.size(); i++) {
        double a = got[i], b = wanted[i];
        if (got[i] == wanted[i] || (tolerance > 0 && fabs(a - b) <= tolerance * fmax(1.0, fabs(b)))) continue;
        fprintf(stderr, "line %d: element %zu is %.17g, not %.17g\n", line, i, a, b);
        exit(1);
    }
}

// Repeatable pseudo-random numbers (xorshift), one sequence per thread.
inline uint32_t random_bits() {
    static thread_local uint32_t state = 0x9e3779b9;
    state ^= state << 13, state ^= state >> 17, state ^= state << 5;
    return state;
}

template <class T = int> std::vector<T> random_integers(size_t count, uint32_t limit) {
    std::vector<T> values(count);
    for (T &value : values) value = T(random_bits() % limit);
    return values;
}

template <class T = float> std::vector<T> random_reals(size_t count, double low = -1, double high = 1) {
    std::vector<T> values(count);
    for (T &value : values) value = T(low + (high - low) * (random_bits() / 4294967296.0));
    return values;
}

inline unsigned blocks_for(size_t count, unsigned block) { return unsigned((count + block - 1) / block); }

inline int passed() { return puts("ok") < 0; }

// An array in device memory.
template <class T> struct Device {
    T *data;
    size_t count;

    explicit Device(size_t count) : count(count) {
        CHECK(cudaMalloc(&data, count * sizeof(T)));
        CHECK(cudaMemset(data, 0, count * sizeof(T)));
    }
    explicit Device(const std::vector<T> &values) : count(values.size()) {
        CHECK(cudaMalloc(&data, count * sizeof(T)));
        CHECK(cudaMemcpy(data, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    }
    Device(const Device &) = delete;
    ~Device() { CHECK(cudaFree(data)); }

    operator T *() const { return data; }

    // Also reports a launch that was refused or that failed.
    std::vector<T> read() const {
        std::vector<T> values(count);
        CHECK(cudaGetLastError());
        CHECK(cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost));
        return values;
    }
};
