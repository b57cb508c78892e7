// driver [fault | overrun | greet]: runs every kernel through the driver API, or does what the word says.
#include <cuda.h>
#include <windows.h>

#include "kernels.h"

static CUmodule module;

static CUresult run(const std::string &name, CUdeviceptr in, CUdeviceptr out, int blocks = BLOCKS, int block = BLOCK) {
    CUfunction kernel;
    void *arguments[] = {&in, &out};
    CHECK(cuModuleGetFunction(&kernel, module, name.c_str()));
    CHECK(cuLaunchKernel(kernel, blocks, 1, 1, block, 1, 1, 0, nullptr, arguments, nullptr));
    return cuCtxSynchronize();
}

static LONG WINAPI own_fault(EXCEPTION_POINTERS *) { puts("the program's own fault"), exit(0); }

int main(int count, char **words) {
    const std::string scenario = count > 1 ? words[1] : "";
    CUcontext context;
    CUdeviceptr in, out;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, fatbin));
    CHECK(cuMemAlloc(&in, BYTES));
    CHECK(cuMemAlloc(&out, scenario == "overrun" ? BYTES - 4 : BYTES));
    CHECK(cuMemcpyHtoD(in, input().data(), BYTES));
    if (scenario == "fault") {
        SetUnhandledExceptionFilter(own_fault);
        REQUIRE(run("scale", in, 0) == CUDA_ERROR_ILLEGAL_ADDRESS);
        puts("the kernel's fault");
        return *(volatile int *)nullptr;
    } else if (scenario == "overrun") {
        run("scale", in, out);
    } else if (scenario == "greet") {
        puts("before");
        CHECK(run("greet", in, out, 1, 2));
    } else {
        for (const auto &[name, wanted] : expected()) {
            std::vector<int> found(COUNT);
            CHECK(cuMemsetD8(out, 0, BYTES));
            CHECK(run(name, in, out));
            CHECK(cuMemcpyDtoH(found.data(), out, BYTES));
            printf("%s %s\n", name.c_str(), found == wanted ? "ok" : "WRONG");
        }
    }
    cuMemFree(in), cuMemFree(out);
}
