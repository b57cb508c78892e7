// Asks NVRTC and nvJitLink for machine code in every way that matters, and runs the result.
//
// Usage: PROGRAM NVRTC NVJITLINK DEVICE_RUNTIME STEP_FILE...
// With -DLINKED the first two are ignored. Otherwise they are opened, as names or as paths.
#include <cuda.h>
#include <dlfcn.h>
#include <nvJitLink.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <vector>

#define REQUIRE(condition) ((condition) ? void() : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define CHECK(call) REQUIRE((call) == 0)

#ifdef LINKED
#define RTC(name) nvrtc##name
#define LINK(name) nvJitLink##name
#else
static void *nvrtc_library, *link_library;
#define RTC(name) reinterpret_cast<decltype(&nvrtc##name)>(dlsym(nvrtc_library, "nvrtc" #name))
#define LINK(name) reinterpret_cast<decltype(&nvJitLink##name)>(dlsym(link_library, "nvJitLink" #name))
#endif

using Options = std::vector<const char *>;

const std::string STEP = "extern \"C\" __device__ int step(int value) { return 3 * value + 1; }";
const std::string KERNEL = R"(
extern "C" __device__ int step(int);
extern "C" __global__ void advance(int *values) { values[blockIdx.x] = step(blockIdx.x); })";
// Each block stores what its neighbour should get, and they swap after the barrier.
const std::string GRID_KERNEL = R"(
__device__ int swapped[2];
extern "C" __global__ void advance(int *values) {
    swapped[1 - blockIdx.x] = 3 * (1 - blockIdx.x) + 1;
    cudaCGSynchronize(cudaCGGetIntrinsicHandle(cudaCGScopeGrid), 0);
    values[blockIdx.x] = swapped[blockIdx.x];
})";

template <class Handle, class Size, class Get> std::string fetch(Handle handle, Size size, Get get) {
    size_t bytes;
    CHECK(size(handle, &bytes));
    std::string result(bytes, 0);
    CHECK(get(handle, result.data()));
    return result;
}

nvrtcProgram compile(const std::string &source, Options options = {}) {
    nvrtcProgram program;
    options.push_back("-arch=sm_86");
    CHECK(RTC(CreateProgram)(&program, source.c_str(), "source.cu", 0, nullptr, nullptr));
    CHECK(RTC(CompileProgram)(program, options.size(), options.data()));
    REQUIRE(fetch(program, RTC(GetProgramLogSize), RTC(GetProgramLog))[0] == 0);
    return program;
}

std::string cubin(nvrtcProgram program) { return fetch(program, RTC(GetCUBINSize), RTC(GetCUBIN)); }
std::string ptx(nvrtcProgram program) { return fetch(program, RTC(GetPTXSize), RTC(GetPTX)); }
std::string lto(nvrtcProgram program) { return fetch(program, RTC(GetLTOIRSize), RTC(GetLTOIR)); }

using Input = std::function<nvJitLinkResult(nvJitLinkHandle)>;

Input data(nvJitLinkInputType kind, std::string bytes) {
    return [=](nvJitLinkHandle link) { return LINK(AddData)(link, kind, bytes.data(), bytes.size(), "input"); };
}

Input file(nvJitLinkInputType kind, const char *path) {
    return [=](nvJitLinkHandle link) { return LINK(AddFile)(link, kind, path); };
}

std::string linked(Input first, Input second, Options options = {}) {
    nvJitLinkHandle link;
    options.push_back("-arch=sm_86");
    CHECK(LINK(Create)(&link, options.size(), options.data()));
    CHECK(first(link));
    CHECK(second(link));
    CHECK(LINK(Complete)(link));
    std::string result = fetch(link, LINK(GetLinkedCubinSize), LINK(GetLinkedCubin));
    CHECK(LINK(Destroy)(&link));
    return result;
}

void run(const std::string &image) {
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr values;
    void *arguments[] = {&values};
    int results[2];
    REQUIRE(image.substr(1, 3) == "ELF");
    CHECK(cuModuleLoadData(&module, image.data()));
    CHECK(cuModuleGetFunction(&kernel, module, "advance"));
    // Generated launch code does this whatever the device.
    CHECK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    CHECK(cuMemAlloc(&values, sizeof results));
    CHECK(cuLaunchCooperativeKernel(kernel, 2, 1, 1, 1, 1, 1, 0, nullptr, arguments));
    CHECK(cuMemcpyDtoH(results, values, sizeof results));
    REQUIRE(results[0] == 1 && results[1] == 4);
}

int main(int argc, char **argv) {
    // The loader must still know who is asking, and must not find a compiler that is not there.
    REQUIRE(dlsym(RTLD_NEXT, "dlsym") == reinterpret_cast<void *>(&dlsym));
#ifndef LINKED
    REQUIRE(!dlsym(RTLD_DEFAULT, "nvrtcCompileProgram") && dlerror());
    REQUIRE((nvrtc_library = dlopen(argv[1], RTLD_NOW)) && (link_library = dlopen(argv[2], RTLD_NOW)));
    REQUIRE(!dlsym(nvrtc_library, "nvJitLinkCreate") && dlerror());
#endif
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));

    run(cubin(compile(STEP + KERNEL)));
    run(cubin(compile(STEP + KERNEL, {"-G"})));

    nvrtcProgram kernel = compile(KERNEL, {"-rdc=true"});
    REQUIRE(ptx(kernel).find(".loc\t") == std::string::npos);
    Input as_cubin = data(NVJITLINK_INPUT_CUBIN, cubin(kernel));
    Input as_lto = data(NVJITLINK_INPUT_LTOIR, lto(compile(KERNEL, {"-dlto"})));
    run(linked(as_lto, data(NVJITLINK_INPUT_LTOIR, lto(compile(STEP, {"-dlto"}))), {"-lto"}));
    for (int index = 4; index < argc; index++) {
        std::ifstream stream(argv[index]);
        run(linked(as_cubin, data(NVJITLINK_INPUT_ANY, std::string(std::istreambuf_iterator<char>(stream), {}))));
        run(linked(as_lto, file(NVJITLINK_INPUT_ANY, argv[index]), {"-lto"}));
    }

    Input device_runtime = file(NVJITLINK_INPUT_LIBRARY, argv[3]);
    run(linked(data(NVJITLINK_INPUT_PTX, ptx(compile(GRID_KERNEL, {"-rdc=true"}))), device_runtime));
    run(linked(data(NVJITLINK_INPUT_LTOIR, lto(compile(GRID_KERNEL, {"-dlto"}))), device_runtime, {"-lto"}));
    puts("ok");
}
