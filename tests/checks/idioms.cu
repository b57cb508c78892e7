// Correct programs that look like bugs. See planted.h: here each case has only its `fixed` version.
#include <atomic>

#include "planted.h"

#define T int(threadIdx.x)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)

__global__ void maximum_k(const float *in, float *out) {
    int *word = reinterpret_cast<int *>(out), old = *word, expected;
    do {
        expected = old;
        old = atomicCAS(word, expected, __float_as_int(fmaxf(in[I], __int_as_float(expected))));
    } while (old != expected);
}
CASE(plain_read_before_cas) {
    Device<float> in(256), out(1);
    maximum_k<<<4, 64>>>(in, out);
    REQUIRE(out.at(0) == 256);
}

__global__ void locked_k(int *lock, int *total) {
    while (atomicCAS(lock, 1, 2) != 1) {
    }
    __threadfence();
    ++*total;
    __threadfence();
    *lock = 1;
}
CASE(lock_opened_by_plain_write) {
    Device lock(1), total(1);
    locked_k<<<16, 1>>>(lock, total);
    REQUIRE(total.at(0) == 17);
}

struct alignas(16) Padded {
    char tag;
    double value;
};
__global__ void pad_k(Padded *out) {
    __shared__ Padded staged[32];
    staged[T].tag = T, staged[T].value = T;
    __syncthreads();
    for (int word = 0; word < 4; word++) reinterpret_cast<int *>(out + T)[word] = reinterpret_cast<volatile int *>(staged + 31 - T)[word];
}
CASE(padding_is_copied) {
    Device<Padded> out(32, {});
    pad_k<<<1, 32>>>(out);
    REQUIRE(out.at(0).value == 31);
}

__global__ void partial_tile_k(const int *in, int *out, int n) {
    __shared__ int tile[64], doubled[64];
    if (T < n) tile[T] = in[T];
    __syncthreads();
    doubled[T] = 2 * tile[T];
    __syncthreads();
    if (T < n) out[T] = doubled[n - 1 - T];
}
CASE(unused_part_of_a_tile) {
    Device in(50), out(50);
    partial_tile_k<<<1, 64>>>(in, out, 50);
    REQUIRE(out.at(0) == 100);
}

__global__ void leave_k(int *values, int n) {
    __shared__ int staged[64];
    if (T >= n) {
        values[T] = 0;
        return;
    }
    staged[T] = values[T];
    __syncthreads();
    values[T] = staged[n - 1 - T];
}
CASE(return_before_barrier) {
    Device values(64);
    leave_k<<<1, 64>>>(values, 40);
    REQUIRE(values.at(0) == 40 && values.at(40) == 0);
}

__global__ void hand_over_k(int *out) {
    __shared__ int staged[32];
    if (T < 32) {
        staged[T] = T;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[T - 32] = staged[63 - T];
    }
}
CASE(producer_and_consumer_warps) {
    Device out(32);
    hand_over_k<<<1, 64>>>(out);
    REQUIRE(out.at(0) == 31);
}

__global__ void bytes_k(char *out) { out[I] = I; }
CASE(threads_share_a_word) {
    Device<char> out(99, {});
    bytes_k<<<3, 33>>>(out);
    REQUIRE(out.at(98) == 98);
}

__global__ void count_k(int *values) { values[T] = T; }
CASE(pool_gives_a_block_again) {
    Stream stream;
    for (int count : {100, 20, 128}) {
        int *block;
        cudaMallocAsync(&block, count * sizeof(int), stream);
        count_k<<<1, count, 0, stream>>>(block);
        cudaFreeAsync(block, stream);
    }
}

CASE(buffer_partly_filled) {
    Device out(64, {});
    std::vector<int> host(64);
    count_k<<<1, 10>>>(out);
    cudaMemcpy(host.data(), out, out.bytes(), cudaMemcpyDeviceToHost);
    REQUIRE(host[9] == 9);
}

CASE(streams_take_alternate_columns) {
    Device<char> image(8 * 64);
    Stream left, right;
    cudaMemset2DAsync(image, 64, 1, 32, 8, left);
    cudaMemset2DAsync(image + 32, 64, 2, 32, 8, right);
    cudaDeviceSynchronize();
}

CASE(host_function_tells_of_progress) {
    Device values(32);
    Stream first, second;
    std::atomic<bool> is_done{false};
    count_k<<<1, 32, 0, first>>>(values);
    cudaLaunchHostFunc(first, [](void *flag) { *static_cast<std::atomic<bool> *>(flag) = true; }, &is_done);
    while (!is_done) {
    }
    cudaMemsetAsync(values, 0, values.bytes(), second);
}

CASE(stream_fills_its_own_source) {
    Device device(32), other(32);
    Stream stream;
    int *staging;
    cudaMallocHost(&staging, device.bytes());
    cudaMemcpyAsync(other, staging, device.bytes(), cudaMemcpyHostToDevice, stream);
    cudaMemcpyAsync(staging, device, device.bytes(), cudaMemcpyDeviceToHost, stream);
    cudaMemcpyAsync(other, staging, device.bytes(), cudaMemcpyHostToDevice, stream);
    cudaFreeHost(staging);
    REQUIRE(other.at(31) == 32);
}

__global__ void broadcast_k(int *values) {
    if (threadIdx.x == 0) values[0] = 42;
    __syncwarp();
    values[threadIdx.x] = values[0];
}
CASE(value_is_written_over_itself) {
    Device values(32);
    broadcast_k<<<1, 32>>>(values);
    REQUIRE(values.at(31) == 42);
}

__global__ void any_k(int *values) {
    __shared__ int found;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    if (values[threadIdx.x] % 32 == 0) found = 7;
    __syncthreads();
    values[threadIdx.x] = found;
}
CASE(warps_raise_one_flag) {
    Device values(128);
    any_k<<<1, 128>>>(values);
    REQUIRE(values.at(0) == 7);
}

struct Cache {
    void *block = nullptr;
    ~Cache() { cudaFree(block); }
} cache;
CASE(global_frees_after_exit) { cudaMalloc(&cache.block, 64); }
