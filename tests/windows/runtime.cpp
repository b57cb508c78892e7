// Runs every kernel through NVIDIA's runtime, after registering them as the code that nvcc writes would.
#include "kernels.h"

struct Dim3 {
    unsigned x, y = 1, z = 1;
};

// NVIDIA's headers for the runtime take only Microsoft's compiler on Windows.
extern "C" {
void **__cudaRegisterFatBinary(const void *wrapper);
void __cudaRegisterFatBinaryEnd(void **handle);
void __cudaUnregisterFatBinary(void **handle);
void __cudaRegisterFunction(void **handle, const void *key, const char *name, const char *, int, void *, void *, void *,
                            void *, int *);
int cudaMalloc(void **address, size_t bytes);
int cudaFree(void *address);
int cudaMemset(void *address, int value, size_t bytes);
int cudaMemcpy(void *to, const void *from, size_t bytes, int kind);
int cudaLaunchKernel(const void *key, Dim3 grid, Dim3 block, void **arguments, size_t shared, void *stream);
}

constexpr int TO_DEVICE = 1, TO_HOST = 2;

static const struct {
    unsigned magic = 0x466243b1, version = 1;
    const void *image = fatbin, *unused = nullptr;
} wrapper;

static void **handle;

int main() {
    const auto outputs = expected();
    handle = __cudaRegisterFatBinary(&wrapper);
    for (const auto &[name, _] : outputs) __cudaRegisterFunction(handle, &name, name.c_str(), name.c_str(), -1, 0, 0, 0, 0, 0);
    __cudaRegisterFatBinaryEnd(handle);
    atexit([] { __cudaUnregisterFatBinary(handle); });

    void *in, *out, *arguments[] = {&in, &out};
    if (int error = cudaMalloc(&in, BYTES)) return fprintf(stderr, "the runtime did not start: error %d\n", error), 2;
    CHECK(cudaMalloc(&out, BYTES));
    CHECK(cudaMemcpy(in, input().data(), BYTES, TO_DEVICE));
    for (const auto &[name, wanted] : outputs) {
        std::vector<int> found(COUNT);
        CHECK(cudaMemset(out, 0, BYTES));
        CHECK(cudaLaunchKernel(&name, {BLOCKS}, {BLOCK}, arguments, 0, nullptr));
        CHECK(cudaMemcpy(found.data(), out, BYTES, TO_HOST));
        printf("%s %s\n", name.c_str(), found == wanted ? "ok" : "WRONG");
    }
    CHECK(cudaFree(in));
    CHECK(cudaFree(out));
}
