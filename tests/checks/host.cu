// Bugs in what the host asks for, each with a fixed version. See planted.h.
#include <sys/mman.h>

#include "planted.h"

constexpr int N = 256, BYTES = N * sizeof(int);

struct Pinned {
    int *data;
    Pinned() { cudaMallocHost(&data, BYTES), memset(data, 0, BYTES); }
    Pinned(const Pinned &) = delete;
    ~Pinned() { cudaFreeHost(data); }
    operator int *() const { return data; }
};

__global__ void produce(int *out) { out[threadIdx.x] = 7; }

// Frees and handles

CASE(double_free) {
    int *block;
    cudaMalloc(&block, BYTES);
    cudaFree(block);
    if (bug) cudaFree(block); // double_free: double-free
}

CASE(pinned_freed_as_device) {
    int *block;
    cudaMallocHost(&block, BYTES);
    if (bug) cudaFree(block); // pinned_freed_as_device: invalid-free
    cudaFreeHost(block);
}

CASE(interior_pointer_freed) {
    int *block;
    cudaMalloc(&block, BYTES);
    if (bug) cudaFree(block + 8); // interior_pointer_freed: invalid-free
    cudaFree(block);
}

CASE(copy_too_long) {
    Device device(N - 1);
    std::vector<int> host(N);
    cudaMemcpy(device, host.data(), bug ? BYTES : device.bytes(), cudaMemcpyHostToDevice); // copy_too_long: out-of-bounds
}

CASE(copy_after_free) {
    int *block, value;
    cudaMalloc(&block, BYTES);
    cudaMemset(block, 0, BYTES);
    if (bug) cudaFree(block);
    cudaMemcpy(&value, block, sizeof value, cudaMemcpyDeviceToHost); // copy_after_free: use-after-free
    if (!bug) cudaFree(block);
}

CASE(freed_in_other_stream) {
    Stream owner, user;
    int *block;
    cudaMallocAsync(&block, BYTES, owner);
    user.wait_for(owner);
    cudaMemsetAsync(block, 0, BYTES, user);
    if (!bug) owner.wait_for(user);
    cudaFreeAsync(block, owner); // freed_in_other_stream: use-after-free
}

CASE(destroyed_stream) {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    if (bug) cudaStreamDestroy(stream);
    cudaStreamSynchronize(stream); // destroyed_stream: stale-handle
    if (!bug) cudaStreamDestroy(stream);
}

CASE(destroyed_event) {
    cudaEvent_t event;
    cudaEventCreate(&event);
    cudaEventDestroy(event);
    if (bug) cudaEventDestroy(event); // destroyed_event: stale-handle
}

CASE(freed_while_registered) {
    void *buffer = mmap(nullptr, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cudaHostRegister(buffer, 1 << 20, 0); // freed_while_registered: freed-while-registered
    if (bug) munmap(buffer, 1 << 20);
    cudaHostUnregister(buffer);
    if (!bug) munmap(buffer, 1 << 20);
}

// Leaks

CASE(leaked_memory) {
    int *block;
    for (int round = 0; round < 3; round++) {
        cudaMalloc(&block, BYTES); // leaked_memory: leak
        if (!bug) cudaFree(block);
    }
    cudaDeviceReset();
}

CASE(leaked_pinned) {
    int *block;
    cudaMallocHost(&block, BYTES); // leaked_pinned: leak
    if (!bug) cudaFreeHost(block);
}

CASE(leaked_stream) {
    cudaStream_t stream;
    cudaStreamCreate(&stream); // leaked_stream: leak
    if (!bug) cudaStreamDestroy(stream);
}

CASE(leaked_event) {
    cudaEvent_t event;
    cudaEventCreate(&event); // leaked_event: leak
    if (!bug) cudaEventDestroy(event);
}

// Copies and streams

CASE(result_never_written) {
    Device out(N, {});
    std::vector<int> host(N);
    produce<<<1, bug ? 2048 : N>>>(out);
    cudaMemcpy(host.data(), out, BYTES, cudaMemcpyDeviceToHost); // result_never_written: uninitialised-copy
    REQUIRE(host[N - 1] == 7);
}

CASE(pinned_reused_too_soon) {
    Device device(N);
    Pinned staging;
    Stream stream;
    cudaMemcpyAsync(device, staging, BYTES, cudaMemcpyHostToDevice, stream); // pinned_reused_too_soon: buffer-changed
    if (!bug) cudaStreamSynchronize(stream);
    staging[0] = 1;
    cudaStreamSynchronize(stream);
    REQUIRE(device.at(0) == 0);
}

__global__ void consume(const int *in, int *out) {
    out[threadIdx.x] = in[threadIdx.x] + 1; // missing_wait_for_kernel: stream-race
}
CASE(missing_wait_for_kernel) {
    Device middle(N), out(N);
    Stream first, second;
    produce<<<1, N, 0, first>>>(middle);
    if (!bug) second.wait_for(first);
    consume<<<1, N, 0, second>>>(middle, out);
    cudaDeviceSynchronize();
    REQUIRE(out.at(0) == 8);
}

__global__ void twice(int *values) {
    values[threadIdx.x] *= 2; // missing_wait_for_upload: stream-race
}
CASE(missing_wait_for_upload) {
    Device device(N);
    Pinned staging;
    Stream upload, work;
    cudaMemcpyAsync(device, staging, BYTES, cudaMemcpyHostToDevice, upload);
    if (!bug) work.wait_for(upload);
    twice<<<1, N, 0, work>>>(device);
    cudaDeviceSynchronize();
    REQUIRE(device.at(0) == 0);
}

__global__ void square(int *values) {
    values[threadIdx.x] *= values[threadIdx.x]; // default_stream_does_not_wait: stream-race
}
CASE(default_stream_does_not_wait) {
    Device device(N);
    Stream work;
    square<<<1, N, 0, work>>>(device);
    if (!bug) cudaStreamSynchronize(work);
    int value = device.at(2);
    REQUIRE(value == 9);
}

// In the fixed version the halves only touch.
CASE(overlapping_halves) {
    Device device(N);
    Stream first, second;
    cudaMemsetAsync(device, 1, BYTES / 2 + bug, first);
    cudaMemsetAsync(device + N / 2, 2, BYTES / 2, second); // overlapping_halves: stream-race
    cudaDeviceSynchronize();
}

CASE(host_reads_device_pointer) {
    Device device(N);
    int first = bug ? device.data[0] : device.at(0); // host_reads_device_pointer: host-access
    REQUIRE(first == 1);
}
