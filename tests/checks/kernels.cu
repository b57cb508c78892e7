// Bugs in kernels, each with a fixed version. See planted.h.
#include "planted.h"

#define KERNEL template <bool BUG> __global__ void
#define T int(threadIdx.x)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)

constexpr unsigned ALL = 0xffffffff;

// Memory

KERNEL fill_k(int *out, int n) {
    if (BUG ? I <= n : I < n) out[I] = I; // write_past_end: out-of-bounds
}
CASE(write_past_end) {
    Device out(100);
    LAUNCH(fill_k, 2, 64)(out, 100);
    REQUIRE(out.at(99) == 99);
}

KERNEL difference_k(const int *in, int *out) {
    if (BUG || I > 0) out[I] = in[I] - in[I - 1]; // read_before_start: out-of-bounds
}
CASE(read_before_start) {
    Device out(64), in(64);
    LAUNCH(difference_k, 1, 64)(in, out);
    REQUIRE(out.at(63) == 1);
}

__global__ void rows_k(int *values, int rows) {
#pragma unroll 1
    for (int row = 0; row < rows; row++) values[row * 32 + T] = row; // last_trip_past_end: out-of-bounds
}
CASE(last_trip_past_end) {
    Device values(8 * 32 - bug);
    rows_k<<<1, 32>>>(values, 8);
    REQUIRE(values.at(255) == 7);
}

KERNEL terminate_k(char *text, int length) {
    text[BUG ? length : length - 1] = 0; // one_byte_over: out-of-bounds
}
CASE(one_byte_over) {
    Device<char> text(13);
    LAUNCH(terminate_k, 1, 1)(text, 13);
    REQUIRE(text.at(12) == 0);
}

KERNEL quads_k(const int *in, int *out, int n) {
    if (4 * T + (BUG ? 0 : 3) >= n) return;
    int4 four = reinterpret_cast<const int4 *>(in)[T]; // vector_over_end: out-of-bounds
    out[T] = four.x + four.y + four.z + four.w;
}
CASE(vector_over_end) {
    Device in(30), out(8);
    LAUNCH(quads_k, 1, 8)(in, out, 30);
    REQUIRE(out.at(0) == 10);
}

KERNEL bins_k(const int *in, int *bins) {
    atomicAdd(&bins[BUG ? in[T] : in[T] % 32], 1); // atomic_past_end: out-of-bounds
}
CASE(atomic_past_end) {
    Device in(32), bins(32);
    LAUNCH(bins_k, 1, 32)(in, bins);
    REQUIRE(bins.at(0) == 2);
}

KERNEL neighbour_k(int *out, int shift) {
    __shared__ int first[32], second[32];
    second[T] = 7;
    __syncthreads();
    first[BUG ? T + shift : (T + shift) % 32] = T; // shared_into_neighbour: out-of-bounds
    __syncthreads();
    out[T] = first[1 + T % 31] + second[T];
}
CASE(shared_into_neighbour) {
    Device out(32);
    LAUNCH(neighbour_k, 1, 32)(out, 1);
    REQUIRE(out.at(0) == 7);
}

__global__ void stage_k(int *out) {
    extern __shared__ int staged[];
    staged[T] = T; // dynamic_shared_too_small: out-of-bounds
    __syncthreads();
    out[T] = staged[T / 2];
}
CASE(dynamic_shared_too_small) {
    Device out(32);
    stage_k<<<1, 32, (bug ? 31 : 32) * sizeof(int)>>>(out);
    REQUIRE(out.at(31) == 15);
}

KERNEL table_k(int *out, int n) {
    int table[7];
    for (int i = 0; i < (BUG ? n + 1 : n); i++) table[i] = i * T; // local_past_end: out-of-bounds
    out[T] = table[out[T] % 7];
}
CASE(local_past_end) {
    Device out(32);
    LAUNCH(table_k, 1, 32)(out, 7);
    REQUIRE(out.at(2) == 6);
}

__constant__ int weights[5] = {1, 2, 3, 4, 5};
KERNEL weigh_k(int *out) {
    out[T] = weights[T % (BUG ? 6 : 5)]; // constant_past_end: out-of-bounds
}
CASE(constant_past_end) {
    Device out(32);
    LAUNCH(weigh_k, 1, 32)(out);
    REQUIRE(out.at(5) == 1);
}

__device__ int totals[30];
KERNEL variable_k() {
    if (BUG || T < 30) totals[T] = T; // variable_past_end: out-of-bounds
}
CASE(variable_past_end) { LAUNCH(variable_k, 1, 32)(); }

KERNEL heap_overrun_k(int *out, int n) {
    volatile int *block = static_cast<int *>(malloc((BUG ? n - 1 : n) * sizeof(int)));
    for (int i = 0; i < n; i++) block[i] = i; // heap_past_end: out-of-bounds
    out[T] = block[2];
    free(const_cast<int *>(block));
}
CASE(heap_past_end) {
    Device out(2);
    LAUNCH(heap_overrun_k, 1, 2)(out, 5);
    REQUIRE(out.at(1) == 2);
}

KERNEL heap_reuse_k(int *out) {
    volatile int *block = static_cast<int *>(malloc(16));
    block[0] = 5;
    if (BUG) free(const_cast<int *>(block));
    *out = block[0]; // heap_use_after_free: use-after-free
    if (!BUG) free(const_cast<int *>(block));
}
CASE(heap_use_after_free) {
    Device out(1);
    LAUNCH(heap_reuse_k, 1, 1)(out);
    REQUIRE(out.at(0) == 5);
}

__global__ void clear_k(int *out) {
    out[T] = 0; // use_after_free: use-after-free
}
CASE(use_after_free) {
    int *old, *fresh;
    cudaMalloc(&old, 128);
    cudaFree(old);
    cudaMalloc(&fresh, 128);
    clear_k<<<1, 32>>>(bug ? old : fresh);
    cudaFree(fresh);
}

__global__ void mark_k(int *out) {
    out[T] = 1; // use_after_free_async: use-after-free
}
CASE(use_after_free_async) {
    Stream stream;
    int *block;
    cudaMallocAsync(&block, 128, stream);
    if (!bug) mark_k<<<1, 32, 0, stream>>>(block);
    cudaFreeAsync(block, stream);
    if (bug) mark_k<<<1, 32, 0, stream>>>(block);
    cudaStreamSynchronize(stream);
}

__global__ void increase_k(int *values) {
    values[T]++; // pageable_pointer: invalid-address
}
CASE(pageable_pointer) {
    std::vector<int> host(32);
    Device device(32);
    increase_k<<<1, 32>>>(bug ? host.data() : device.data);
    REQUIRE(device.at(0) == 2);
}

KERNEL optional_k(int *out, const int *offsets) {
    out[T] += BUG || offsets ? offsets[T] : 0; // null_pointer: invalid-address
}
CASE(null_pointer) {
    Device out(32);
    LAUNCH(optional_k, 1, 32)(out, nullptr);
    REQUIRE(out.at(0) == 1);
}

__global__ void unpack_k(const char *bytes, int offset, int *out) {
    *out = *reinterpret_cast<const int *>(bytes + offset); // misaligned_global: misaligned
}
CASE(misaligned_global) {
    Device<char> bytes(16);
    Device out(1);
    unpack_k<<<1, 1>>>(bytes, bug ? 2 : 4, out);
    REQUIRE(out.at(0) == 0x08070605);
}

__global__ void carve_k(double *out, int ints) {
    extern __shared__ double memory[];
    double *sums = reinterpret_cast<double *>(reinterpret_cast<int *>(memory) + ints);
    sums[T] = T; // misaligned_shared: misaligned
    __syncthreads();
    out[T] = sums[31 - T];
}
CASE(misaligned_shared) {
    Device<double> out(32);
    carve_k<<<1, 32, 512>>>(out, bug ? 3 : 4);
    REQUIRE(out.at(0) == 31);
}

// Uninitialised memory

__global__ void accumulate_k(const float *in, float *sums) {
    sums[T] += in[T]; // unset_accumulator: uninitialised-read
}
CASE(unset_accumulator) {
    Device<float> in(32), sums(32, {});
    if (!bug) cudaMemset(sums, 0, sums.bytes());
    accumulate_k<<<1, 32>>>(in, sums);
    REQUIRE(sums.at(3) == 4);
}

__global__ void copy_k(const int *in, int *out) {
    out[T] = in[T]; // memset_in_elements: uninitialised-read
}
CASE(memset_in_elements) {
    Device in(64, {}), out(64);
    cudaMemset(in, 0, bug ? in.count : in.bytes());
    copy_k<<<1, 64>>>(in, out);
    REQUIRE(out.at(63) == 0);
}

__global__ void tally_k(int *counter) {
    atomicAdd(counter, 1); // unset_counter: uninitialised-read
}
CASE(unset_counter) {
    Device counter(1, {});
    if (!bug) cudaMemset(counter, 0, counter.bytes());
    tally_k<<<2, 32>>>(counter);
    REQUIRE(counter.at(0) == 64);
}

__global__ void filter_k(const int *flags, int *out) {
    if (flags[T] == 0) out[T] = 9; // branch_on_unset: uninitialised-read
}
CASE(branch_on_unset) {
    Device source(32, {}), flags(32, {}), out(32);
    if (!bug) cudaMemset(source, 0, source.bytes());
    cudaMemcpy(flags, source, flags.bytes(), cudaMemcpyDeviceToDevice);
    filter_k<<<1, 32>>>(flags, out);
    REQUIRE(out.at(0) == 9);
}

KERNEL sum_k(const int *in, int *out, int n) {
    __shared__ int partial[64];
    if (T < n || !BUG) partial[T] = T < n ? in[T] : 0;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (T < half) partial[T] += partial[T + half]; // unset_shared_tail: uninitialised-read
    }
    if (T == 0) *out = partial[0];
}
CASE(unset_shared_tail) {
    Device in(50), out(1);
    LAUNCH(sum_k, 1, 64)(in, out, 50);
    REQUIRE(out.at(0) == 1275);
}

KERNEL histogram_k(const int *in, int *out) {
    __shared__ int bins[8];
    if (!BUG && T < 8) bins[T] = 0;
    __syncthreads();
    atomicAdd(&bins[in[T] % 8], 1); // unset_shared_bins: uninitialised-read
    __syncthreads();
    if (T < 8) out[T] = bins[T];
}
CASE(unset_shared_bins) {
    Device in(64), out(8);
    LAUNCH(histogram_k, 1, 64)(in, out);
    REQUIRE(out.at(0) == 8);
}

KERNEL halo_k(const int *in, int *out) {
    __shared__ int tile[33];
    tile[T] = in[T];
    if (!BUG && T == 0) tile[32] = 0;
    __syncthreads();
    out[T] = tile[T + 1]; // unset_shared_halo: uninitialised-read
}
CASE(unset_shared_halo) {
    Device in(32), out(32);
    LAUNCH(halo_k, 1, 32)(in, out);
    REQUIRE(out.at(0) == 2);
}

KERNEL late_block_k(int *out) {
    __shared__ int tile[64];
    if (!BUG || blockIdx.x < 63) tile[T] = T;
    __syncthreads();
    out[I] = tile[63 - T]; // unset_in_last_block: uninitialised-read
}
CASE(unset_in_last_block) {
    Device out(64 * 64);
    LAUNCH(late_block_k, 64, 64)(out);
    REQUIRE(out.at(63 * 64) == 63);
}

// Races

KERNEL reverse_k(int *values) {
    __shared__ int staged[64];
    staged[T] = values[T]; // missing_barrier: data-race
    if (!BUG) __syncthreads();
    values[T] = staged[63 - T];
}
CASE(missing_barrier) {
    Device values(64);
    LAUNCH(reverse_k, 1, 64)(values);
    REQUIRE(values.at(0) == 64);
}

KERNEL tiles_k(const int *in, int *out, int tiles) {
    __shared__ int tile[64];
    int sum = 0;
    for (int at = 0; at < tiles; at++) {
        tile[T] = in[at * 64 + T]; // tile_overwritten: data-race
        __syncthreads();
        sum += tile[63 - T];
        if (!BUG) __syncthreads();
    }
    out[T] = sum;
}
CASE(tile_overwritten) {
    Device in(128), out(64);
    LAUNCH(tiles_k, 1, 64)(in, out, 2);
    REQUIRE(out.at(0) == 192);
}

KERNEL lockstep_k(int *values) {
    __shared__ int staged[32];
    staged[T] = values[T];
    if (!BUG) __syncwarp();
    values[T] = staged[T ^ 1]; // missing_syncwarp: data-race
}
CASE(missing_syncwarp) {
    Device values(32);
    LAUNCH(lockstep_k, 1, 32)(values);
    REQUIRE(values.at(0) == 2);
}

KERNEL warps_k(int *values) {
    __shared__ int staged[64];
    staged[T] = values[T]; // syncwarp_for_block: data-race
    BUG ? __syncwarp() : __syncthreads();
    values[T] = staged[T ^ 32];
}
CASE(syncwarp_for_block) {
    Device values(64);
    LAUNCH(warps_k, 1, 64)(values);
    REQUIRE(values.at(0) == 33);
}

KERNEL shared_sum_k(const int *in, int *out) {
    __shared__ int sum;
    if (T == 0) sum = 0;
    __syncthreads();
    BUG ? sum += in[T] : atomicAdd(&sum, in[T]); // shared_sum_not_atomic: data-race
    __syncthreads();
    if (T == 0) *out = sum;
}
CASE(shared_sum_not_atomic) {
    Device in(64), out(1);
    LAUNCH(shared_sum_k, 1, 64)(in, out);
    REQUIRE(out.at(0) == 2080);
}

KERNEL early_total_k(int *out) {
    __shared__ int total;
    if (T == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, 1);
    if (!BUG) __syncthreads();
    out[T] = total; // read_during_atomics: data-race
}
CASE(read_during_atomics) {
    Device out(64);
    LAUNCH(early_total_k, 1, 64)(out);
    REQUIRE(out.at(0) == 64);
}

KERNEL count_k(int *counter) {
    if (T == 0) BUG ? ++*counter : atomicAdd(counter, 1); // counter_between_blocks: data-race
}
CASE(counter_between_blocks) {
    Device counter(1);
    LAUNCH(count_k, 8, 32)(counter);
    REQUIRE(counter.at(0) == 9);
}

__global__ void shift_k(const int *in, int *out) {
    out[I] = in[I + 1]; // shift_in_place: data-race
}
CASE(shift_in_place) {
    Device in(129), out(128);
    shift_k<<<2, 64>>>(in, bug ? in : out);
    REQUIRE(out.at(0) == 2);
}

KERNEL many_readers_k(int *table, int *out) {
    out[I] = table[T];
    if (BUG && blockIdx.x == gridDim.x - 1) table[T] = 0; // write_after_many_readers: data-race
}
CASE(write_after_many_readers) {
    Device table(64), out(64 * 64);
    LAUNCH(many_readers_k, 64, 64)(table, out);
    REQUIRE(out.at(64 * 64 - 1) == 64);
}

KERNEL index_k(int *out) {
    out[BUG ? T : I] = I; // forgotten_block_index: data-race
}
CASE(forgotten_block_index) {
    Device out(128);
    LAUNCH(index_k, 2, 64)(out);
    REQUIRE(out.at(127) == 127);
}

__global__ void reset_and_add_k(int *sum, bool resets) {
    if (resets && I == 0) *sum = 0;
    __syncthreads();
    atomicAdd(sum, 1); // reset_in_same_launch: data-race
}
CASE(reset_in_same_launch) {
    Device sum(1);
    if (!bug) cudaMemset(sum, 0, sum.bytes());
    reset_and_add_k<<<4, 32>>>(sum, bug);
    REQUIRE(sum.at(0) == 128);
}

// The last block to finish adds up what all have written.
template <int FENCE> __device__ void finish(int *parts, int *tickets, int *out) {
    parts[blockIdx.x] = 10;
    if (FENCE == 1) __threadfence_block();
    if (FENCE == 2) __threadfence();
    if (atomicAdd(tickets, 1) != gridDim.x) return;
    __threadfence();
    for (int block = 0; block < gridDim.x; block++) *out += parts[block];
}
KERNEL unfenced_k(int *parts, int *tickets, int *out) {
    finish<BUG ? 0 : 2>(parts, tickets, out); // missing_fence: data-race
}
CASE(missing_fence) {
    Device parts(4), tickets(1), out(1);
    LAUNCH(unfenced_k, 4, 1)(parts, tickets, out);
    REQUIRE(out.at(0) == 41);
}

KERNEL narrow_fence_k(int *parts, int *tickets, int *out) {
    finish<BUG ? 1 : 2>(parts, tickets, out); // fence_of_block_scope: data-race
}
CASE(fence_of_block_scope) {
    Device parts(4), tickets(1), out(1);
    LAUNCH(narrow_fence_k, 4, 1)(parts, tickets, out);
    REQUIRE(out.at(0) == 41);
}

// The fixed version is the common way to say "some thread found one".
KERNEL any_k(const int *in, int *found) {
    if (in[I] % 16 == 0) *found = BUG ? I : 77; // last_writer_wins: data-race
}
CASE(last_writer_wins) {
    Device in(128), found(1);
    LAUNCH(any_k, 2, 64)(in, found);
    REQUIRE(found.at(0) == 77);
}

// Barriers and warp operations

KERNEL skip_k(int *out) {
    __shared__ int staged[64];
    staged[T] = T;
    if (!BUG || T < 16) __syncthreads(); // barrier_skipped: divergent-barrier
    out[T] = T < 16 ? staged[15 - T] : 0;
    out[T + 64] = T;
}
CASE(barrier_skipped) {
    Device out(128);
    LAUNCH(skip_k, 1, 64)(out);
    REQUIRE(out.at(0) == 15);
}

KERNEL extra_k(int *out) {
    if (!BUG || T < 32) {
        out[T] = 1;
        __syncthreads(); // extra_barrier: divergent-barrier
    }
    out[T] += 2;
    __syncthreads();
    out[T] *= 2;
}
CASE(extra_barrier) {
    Device out(64);
    LAUNCH(extra_k, 1, 64)(out);
    REQUIRE(out.at(63) == 6);
}

KERNEL sides_k(int *even, int *odd) {
    if (T % 2 == 0) {
        even[T] = 1;
        if (BUG) __syncthreads(); // barrier_in_each_branch: divergent-barrier
        even[T + 1] = 2;
    } else {
        atomicAdd(odd, 1);
        if (BUG) __syncthreads();
        atomicMax(odd + 1, T);
    }
    if (!BUG) __syncthreads();
}
CASE(barrier_in_each_branch) {
    Device even(32), odd(2);
    LAUNCH(sides_k, 1, 32)(even, odd);
    REQUIRE(odd.at(1) == 31);
}

__global__ void vote_k(int *out, unsigned mask) {
    out[T] = __ballot_sync(mask, T % 2); // lane_outside_mask: warp-mask
}
CASE(lane_outside_mask) {
    Device out(32);
    vote_k<<<1, 32>>>(out, bug ? 0xffff : ALL);
    REQUIRE(out.at(0) == int(0xaaaaaaaa));
}

KERNEL partial_k(int *out) {
    int value = out[T];
    if (T < 16) value = __shfl_xor_sync(BUG ? ALL : 0xffff, value, 1); // mask_names_absent_lanes: warp-mask
    __syncthreads();
    out[T] = value;
}
CASE(mask_names_absent_lanes) {
    Device out(32);
    LAUNCH(partial_k, 1, 32)(out);
    REQUIRE(out.at(0) == 2);
}

KERNEL named_k() {
    int barrier = BUG ? 1 + T / 32 : 1;
    asm volatile("bar.sync %0, 64;" : : "r"(barrier)); // barriers_never_complete: deadlock
}
CASE(barriers_never_complete) { LAUNCH(named_k, 1, 64)(); }

KERNEL lock_k(int *lock, int *total) {
    while (atomicCAS(lock, 1, 2) != 1) { // lock_never_released: deadlock
    }
    __threadfence();
    ++*total;
    __threadfence();
    if (!BUG) atomicExch(lock, 1);
}
CASE(lock_never_released) {
    Device lock(1), total(1);
    LAUNCH(lock_k, 2, 1)(lock, total);
    REQUIRE(total.at(0) == 3);
}
