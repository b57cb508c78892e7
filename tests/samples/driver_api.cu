// A program that links the driver itself, loads PTX text and launches it with both kinds of argument list.
// nvcc: -lcuda
#include "sample.h"

#include <cuda.h>

const char *PTX = R"(
.version 7.0
.target sm_75
.address_size 64

.global .align 4 .f32 bias = 0f3f000000;

.visible .entry saxpy(.param .u64 x, .param .u64 y, .param .f32 a, .param .u32 n) {
    .reg .pred %outside;
    .reg .b32 %r<4>;
    .reg .b64 %rd<3>;
    .reg .f32 %f<4>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r0, %r0, %r1, %r2;
    ld.param.u32 %r3, [n];
    setp.ge.u32 %outside, %r0, %r3;
    @%outside ret;
    mul.wide.u32 %rd0, %r0, 4;
    ld.param.u64 %rd1, [x];
    ld.param.u64 %rd2, [y];
    add.u64 %rd1, %rd1, %rd0;
    add.u64 %rd2, %rd2, %rd0;
    ld.param.f32 %f0, [a];
    ld.global.f32 %f1, [%rd1];
    ld.global.f32 %f2, [%rd2];
    ld.global.f32 %f3, [bias];
    fma.rn.f32 %f2, %f0, %f1, %f2;
    add.rn.f32 %f2, %f2, %f3;
    st.global.f32 [%rd2], %f2;
    ret;
}
)";

int main() {
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction saxpy;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuCtxCreate(&context, nullptr, 0, device));
    CHECK(cuModuleLoadData(&module, PTX));
    CHECK(cuModuleGetFunction(&saxpy, module, "saxpy"));

    struct {
        CUdeviceptr x, y;
        float a;
        unsigned n;
    } packed = {0, 0, 2.5f, 1000};
    size_t bytes = packed.n * sizeof(float), packed_size = sizeof packed;
    auto x = random_reals(packed.n), y = random_reals(packed.n), wanted = y;
    CHECK(cuMemAlloc(&packed.x, bytes));
    CHECK(cuMemAlloc(&packed.y, bytes));
    CHECK(cuMemcpyHtoD(packed.x, x.data(), bytes));
    CHECK(cuMemcpyHtoD(packed.y, y.data(), bytes));

    void *arguments[] = {&packed.x, &packed.y, &packed.a, &packed.n};
    CHECK(cuLaunchKernel(saxpy, 8, 1, 1, 128, 1, 1, 0, nullptr, arguments, nullptr));

    CUdeviceptr bias;
    float new_bias = -3;
    CHECK(cuModuleGetGlobal(&bias, nullptr, module, "bias"));
    CHECK(cuMemcpyHtoD(bias, &new_bias, sizeof new_bias));
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &packed_size,
                     CU_LAUNCH_PARAM_END};
    CHECK(cuLaunchKernel(saxpy, 8, 1, 1, 128, 1, 1, 0, nullptr, nullptr, extra));

    for (float added : {0.5f, new_bias})
        for (unsigned i = 0; i < packed.n; i++) wanted[i] = fmaf(packed.a, x[i], wanted[i]) + added;
    CHECK(cuMemcpyDtoH(y.data(), packed.y, bytes));
    SAME(y, wanted);

    CHECK(cuMemFree(packed.x));
    CHECK(cuMemFree(packed.y));
    CHECK(cuModuleUnload(module));
    CHECK(cuCtxDestroy(context));
    return passed();
}
