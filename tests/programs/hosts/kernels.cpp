// What each host runs: a kernel that answers, and one that faults. As a library it serves Python and Java.
#include <cuda.h>
#include <cuda_runtime.h>

#include "../../samples/sample.h"

static const char ptx[] = R"(.version 7.0
.target sm_75
.address_size 64
.entry answer(.param .u64 result) { .reg .b64 %at; ld.param.u64 %at, [result]; st.global.u32 [%at], 42; })";

static CUresult store_to(CUdeviceptr address) {
    CUmodule module;
    CUfunction kernel;
    void *arguments[] = {&address};
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&kernel, module, "answer"));
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    return cuCtxSynchronize();
}

extern "C" int answer() {
    CUcontext context;
    CUdeviceptr address;
    int result;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc(&address, sizeof result));
    CHECK(store_to(address));
    CHECK(cuMemcpyDtoH(&result, address, sizeof result));
    return result;
}

extern "C" void fault() { EXPECT(store_to(0), CUDA_ERROR_ILLEGAL_ADDRESS); }

extern "C" int Java_Host_answer() { return answer(); }
extern "C" void Java_Host_fault() { fault(); }

// When the library is preloaded, this comes before the host has installed any handler.
__attribute__((constructor)) static void launch_early() {
    if (getenv("LAUNCH_EARLY")) REQUIRE(answer() == 42);
}
