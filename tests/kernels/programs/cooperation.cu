// Cooperative groups, libcu++'s barrier and pipeline, and wmma, through their C++ interfaces.
#include "../../samples/sample.h"

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
#include <mma.h>

namespace cg = cooperative_groups;

// Every step reads what another block wrote in the step before.
__global__ void rotate(int *values, int steps) {
    cg::grid_group grid = cg::this_grid();
    for (int step = 0; step < steps; step++) {
        int next = values[(grid.thread_rank() + 100) % grid.size()];
        grid.sync();
        values[grid.thread_rank()] = next;
        grid.sync();
    }
}

__global__ void sum_odd_by_tile(const int *values, int *sums) {
    __shared__ alignas(16) int staged[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> arrived;
    cg::thread_block block = cg::this_thread_block();
    if (block.thread_rank() == 0) init(&arrived, block.size());
    block.sync();
    cuda::memcpy_async(block, staged, values + blockIdx.x * 128, cuda::aligned_size_t<16>(sizeof staged), arrived);
    arrived.arrive_and_wait();

    int value = staged[127 - block.thread_rank()];
    auto tile = cg::tiled_partition<16>(block);
    auto alike = cg::binary_partition(tile, value & 1);
    int sum = cg::reduce(alike, value, cg::plus<int>());
    if (value & 1 && alike.thread_rank() == 0) sums[blockIdx.x * 8 + 7 - tile.meta_group_rank()] = sum;
}

// Tiles of several warps use shared memory that the driver sets aside.
__global__ void sum_by_wide_tile(const int *values, int *sums) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = values[threadIdx.x];
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    int sum = cg::reduce(tile, staged[threadIdx.x], cg::plus<int>());
    if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = sum - staged[threadIdx.x];
}

// One warp for each 16 by 16 tile of the product.
__global__ void multiply(const half *a, const half *b, float *c, int n) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    int row = blockIdx.x * 16, column = threadIdx.y * 16;
    fill_fragment(sums, 0);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(left, a + row * n + k, n);
        load_matrix_sync(right, b + k * n + column, n);
        mma_sync(sums, left, right, sums);
    }
    for (float &sum : sums.x) sum *= 2;
    store_matrix_sync(c + row * n + column, sums, n, mem_row_major);
}

int main() {
    int per_multiprocessor, multiprocessors, steps = 5;
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, rotate, 64, 0));
    CHECK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    int blocks = per_multiprocessor * multiprocessors, count = blocks * 64;
    auto values = random_integers(count, 1000), wanted = values;
    Device<int> ring(values);
    void *arguments[] = {&ring.data, &steps};
    CHECK(cudaLaunchCooperativeKernel((void *)rotate, blocks, 64, arguments));
    for (int i = 0; i < count; i++) wanted[i] = values[(i + 100 * steps) % count];
    SAME(ring.read(), wanted);

    values = random_integers(512, 1000);
    Device<int> input(values), sums(32);
    sum_odd_by_tile<<<4, 128>>>(input, sums);
    wanted.assign(32, 0);
    for (int i = 0; i < 512; i++) wanted[i / 16] += values[i] & 1 ? values[i] : 0;
    SAME(sums.read(), wanted);

    Device<int> wide_sums(4);
    sum_by_wide_tile<<<1, 256, 1024>>>(input, wide_sums);
    wanted.assign(4, 0);
    for (int i = 0; i < 256; i++) wanted[i / 64] += i % 64 ? values[i] : 0;
    SAME(wide_sums.read(), wanted);

    const int n = 48;
    auto a = random_integers<float>(n * n, 9), b = random_integers<float>(n * n, 9);
    Device<half> left(std::vector<half>(a.begin(), a.end())), right(std::vector<half>(b.begin(), b.end()));
    Device<float> product(n * n);
    multiply<<<n / 16, dim3(32, n / 16)>>>(left, right, product, n);
    std::vector<float> wanted_product(n * n);
    for (int i = 0; i < n * n; i++)
        for (int k = 0; k < n; k++) wanted_product[i] += 2 * a[i / n * n + k] * b[k * n + i % n];
    SAME(product.read(), wanted_product);
    return passed();
}
