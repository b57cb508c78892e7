// The strides and addresses that `wmma` accepts. README.md says how they are recorded.
#include <cuda_bf16.h>
#include <mma.h>

#include "harness.h"

using namespace nvcuda::wmma;

// What a case is made of: a fragment, the type in memory, and whether it is stored or loaded.
template <class Fragment, class Element> struct Operand {
    using Stored = Element;
    __device__ static int use(Element *p, int stride) {
        Fragment fragment;
        load_matrix_sync(fragment, p, stride);
        int sum = 0;
        for (int i = 0; i < sizeof fragment / sizeof(int); i++)
            sum += ((int *)&fragment)[i];
        return sum;
    }
};

template <class Fragment, class Element, layout_t LAYOUT, bool STORES> struct Accumulator {
    using Stored = Element;
    __device__ static int use(Element *p, int stride) {
        Fragment fragment;
        fill_fragment(fragment, Element(0));
        if (STORES)
            store_matrix_sync(p, fragment, stride, LAYOUT);
        else
            load_matrix_sync(fragment, p, stride, LAYOUT);
        int sum = 0;
        for (int i = 0; i < sizeof fragment / sizeof(int); i++)
            sum += ((int *)&fragment)[i];
        return sum;
    }
};

constexpr int TILE_BYTES = 16384;

template <class Kind, bool IS_SHARED> __global__ void access(char *global, int stride, int offset, int *out) {
    __shared__ __align__(128) char tile[TILE_BYTES];
    for (int i = threadIdx.x; i < TILE_BYTES; i += 32)
        tile[i] = global[i];
    __syncthreads();
    int sum = Kind::use((typename Kind::Stored *)(IS_SHARED ? tile : global) + offset, stride);
    __syncthreads();
    out[threadIdx.x] = sum + tile[threadIdx.x];
}

template <class Kind, bool IS_SHARED> void add_one(std::string name, int stride, int offset) {
    name += IS_SHARED ? "_shared" : "_global";
    add_case(name + "_stride_" + std::to_string(stride) + "_offset_" + std::to_string(offset), [=] {
        char *memory;
        OK(cudaMalloc(&memory, TILE_BYTES + 128));
        OK(cudaMemset(memory, 0, TILE_BYTES));
        access<Kind, IS_SHARED><<<1, 32>>>(memory, stride, offset, (int *)(memory + TILE_BYTES));
        finish();
    });
}

// Rows that are misaligned by 1, 2, 4 and 8 bytes, as far as the element allows, and rows that are not.
template <class Kind> void add(std::string name) {
    for (int bytes = sizeof(typename Kind::Stored); bytes <= 16; bytes *= 2) {
        int elements = bytes / sizeof(typename Kind::Stored);
        add_one<Kind, true>(name, 32 + elements, 0);
        add_one<Kind, false>(name, 32 + elements, 0);
        add_one<Kind, true>(name, 32, elements);
    }
}

template <class Use, class Element, class Layout> using Tile = Operand<fragment<Use, 16, 16, 16, Element, Layout>, Element>;
template <class Use, class Layout> using Tf32 = Operand<fragment<Use, 16, 16, 8, precision::tf32, Layout>, float>;
template <class Element, layout_t LAYOUT, bool STORES>
using Sums = Accumulator<fragment<accumulator, 16, 16, 16, Element>, Element, LAYOUT, STORES>;

int main(int argc, char **argv) {
    add<Tile<matrix_a, half, row_major>>("a_half_row");
    add<Tile<matrix_a, half, col_major>>("a_half_column");
    add<Tile<matrix_b, half, row_major>>("b_half_row");
    add<Tile<matrix_b, half, col_major>>("b_half_column");
    add<Tile<matrix_a, __nv_bfloat16, row_major>>("a_bf16_row");
    add<Tile<matrix_b, __nv_bfloat16, row_major>>("b_bf16_row");
    add<Tile<matrix_a, signed char, row_major>>("a_s8_row");
    add<Tile<matrix_b, signed char, row_major>>("b_s8_row");
    add<Tf32<matrix_a, row_major>>("a_tf32_row");
    add<Tf32<matrix_b, row_major>>("b_tf32_row");
    add<Operand<fragment<matrix_a, 8, 8, 4, double, row_major>, double>>("a_double_row");
    add<Sums<float, mem_row_major, false>>("load_float_row");
    add<Sums<float, mem_row_major, true>>("store_float_row");
    add<Sums<float, mem_col_major, true>>("store_float_column");
    add<Sums<half, mem_row_major, false>>("load_half_row");
    add<Sums<half, mem_col_major, false>>("load_half_column");
    add<Sums<half, mem_row_major, true>>("store_half_row");
    add<Sums<half, mem_col_major, true>>("store_half_column");
    add<Sums<int, mem_row_major, true>>("store_int_row");
    add<Accumulator<fragment<accumulator, 8, 8, 4, double>, double, mem_row_major, true>>("store_double_row");
    return run_cases(argc, argv);
}
