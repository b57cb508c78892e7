// What the programs with planted bugs share. `PROGRAM CASE bug` runs a bug, and `PROGRAM CASE fixed` its fix.
//
// The line that a finding must point to ends in `// CASE: RULE`. Fixed versions check their results and leak nothing.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

inline bool bug;
inline std::map<std::string, void (*)()> cases;

#define CASE(name)                                                                                                     \
    void name();                                                                                                       \
    static bool has_##name = cases.emplace(#name, name).second;                                                        \
    void name()

// Launches one of a kernel's two versions.
#define LAUNCH(kernel, ...) (bug ? kernel<true> : kernel<false>)<<<__VA_ARGS__>>>

#define REQUIRE(condition) (bug || (condition) ? (void)0 : (fprintf(stderr, "line %d failed\n", __LINE__), exit(2)))

struct Uninitialised {};

template <class T = int> struct Device {
    T *data;
    size_t count;

    Device(size_t count, Uninitialised) : count(count) { cudaMalloc(&data, count * sizeof(T)); }
    // Holds 1, 2, 3...
    explicit Device(size_t count) : Device(count, {}) {
        std::vector<T> values(count);
        for (size_t i = 0; i < count; i++) values[i] = T(i + 1);
        cudaMemcpy(data, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
    }
    Device(const Device &) = delete;
    ~Device() { cudaFree(data); }

    operator T *() const { return data; }
    size_t bytes() const { return count * sizeof(T); }

    T at(size_t index) const {
        T value{};
        cudaMemcpy(&value, data + index, sizeof(T), cudaMemcpyDeviceToHost);
        return value;
    }
};

struct Stream {
    cudaStream_t handle;
    Stream() { cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking); }
    Stream(const Stream &) = delete;
    ~Stream() { cudaStreamDestroy(handle); }
    operator cudaStream_t() const { return handle; }

    void wait_for(const Stream &other) const {
        cudaEvent_t event;
        cudaEventCreate(&event);
        cudaEventRecord(event, other);
        cudaStreamWaitEvent(handle, event);
        cudaEventDestroy(event);
    }
};

int main(int count, char **arguments) {
    if (count != 3 || !cases.count(arguments[1])) return 2;
    bug = !strcmp(arguments[2], "bug");
    cases[arguments[1]]();
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess && cudaGetLastError() == cudaSuccess);
}
