// A few of the cases of cases.cu through the driver API alone, for platforms where its harness cannot fork.
//
//     portable CASE
//
// It prints the start of the line that cases.cu prints for that case, and nothing for a crash.
#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define OK(call)                                \
    if (int code = (call)) {                    \
        std::printf("%s gave %d", #call, code); \
        return 1;                               \
    }

constexpr int WORDS = 256, UNTOUCHED = 7;
constexpr size_t BYTES = WORDS * sizeof(int), MiB = 1 << 20;

// Thread t writes 1 to word (t * factor + addend) % 256.
static std::string kernel_with(int factor, int addend) {
    return ".version 7.0\n.target sm_80\n.address_size 64\n"
           ".visible .entry mark(.param .u64 p) {\n.reg .b32 i;\n.reg .b64 at, offset;\nmov.u32 i, %tid.x;\n"
           "mad.lo.u32 i, i, " + std::to_string(factor) + ", " + std::to_string(addend) + ";\nand.b32 i, i, 255;\n"
           "ld.param.u64 at, [p];\nmul.wide.u32 offset, i, 4;\nadd.u64 at, at, offset;\nst.global.u32 [at], 1;\nret;\n}\n";
}

int main(int, char **argv) {
    const std::string name = argv[1];
    auto has = [&](const char *part) { return name.find(part) != std::string::npos; };
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr target, neighbour;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, (has("scatter") ? kernel_with(37, 11) : kernel_with(1, 0)).c_str()));
    OK(cuModuleGetFunction(&kernel, module, "mark"));
    OK(cuMemAlloc(&neighbour, BYTES));
    if (has("host_reads"))
        return std::printf("read %d", *(volatile int *)neighbour), 0;

    std::vector<int> heap(WORDS);
    int *host = has("freed") ? nullptr : heap.data();
    if (has("pinned"))
        OK(cuMemAllocHost((void **)&host, BYTES));
    if (has("registered"))
        OK(cuMemHostRegister(host, BYTES, 0));
    if (host) {
        std::fill_n(host, WORDS, UNTOUCHED);
        target = (CUdeviceptr)host;
    } else {
        OK(cuMemAlloc(&target, 32 * MiB));
        OK(cuMemsetD8(target, 0, 32 * MiB));
        OK(cuMemFree(target));
    }

    void *parameters[] = {&target};
    OK(cuLaunchKernel(kernel, 1, 1, 1, WORDS, 1, 1, 0, nullptr, parameters, nullptr));
    CUresult result = cuCtxSynchronize();
    const char *verdict = result == CUDA_ERROR_ILLEGAL_ADDRESS ? "cudaErrorIllegalAddress" : "another error";
    std::printf("%s: %s", name.c_str(), result ? verdict : "cudaSuccess");
    if (host)
        std::printf(", %d host words changed", WORDS - (int)std::count(host, host + WORDS, UNTOUCHED));
    std::printf("\n");
}
