// Arrays that touch an inaccessible page at either end. Lanes that a guard turns off would be beyond it, and must neither
// fault nor write.
#include <sys/mman.h>

#include <algorithm>

#include "sample.h"

constexpr int PAGE = 4096;

template <class T> __global__ void shift_up(const T *in, T *out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * width + x;
    if (x < width && y < height && i > 0) out[i] = in[i - 1];
}

// A page of mapped host memory between two that nobody may use.
unsigned char *fenced_page() {
    auto start = static_cast<unsigned char *>(mmap(nullptr, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(start != MAP_FAILED && mprotect(start + PAGE, PAGE, PROT_READ | PROT_WRITE) == 0);
    CHECK(cudaHostRegister(start + PAGE, PAGE, cudaHostRegisterMapped));
    return start + PAGE;
}

template <class T> T *on_device(unsigned char *host) {
    void *device;
    CHECK(cudaHostGetDevicePointer(&device, host, 0));
    return static_cast<T *>(device);
}

template <class T> void try_edges(unsigned char *in, unsigned char *out, dim3 block) {
    for (int width : {1, 7, 33, 45}) {
        int height = block.y == 1 ? 1 : 3, bytes = width * height * sizeof(T);
        for (int start : {0, PAGE - bytes}) {
            std::vector<unsigned char> wanted(PAGE, 0xee);
            std::copy(wanted.begin(), wanted.end(), out);
            std::copy(in + start, in + start + bytes - sizeof(T), &wanted[start] + sizeof(T));
            shift_up<<<blocks_for(width, block.x), block>>>(on_device<T>(in + start), on_device<T>(out + start), width,
                                                            height);
            CHECK(cudaDeviceSynchronize());
            SAME(std::vector<unsigned char>(out, out + PAGE), wanted);
        }
    }
}

int main() {
    unsigned char *in = fenced_page(), *out = fenced_page();
    for (int i = 0; i < PAGE; i++) in[i] = i * 7 + i / 256;
    for (dim3 block : {dim3(64), dim3(16, 4)}) {
        try_edges<unsigned char>(in, out, block);
        try_edges<int>(in, out, block);
        try_edges<long long>(in, out, block);
        try_edges<int4>(in, out, block);
    }
    return passed();
}
