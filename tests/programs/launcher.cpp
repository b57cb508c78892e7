// launcher KERNEL GRID_X GRID_Y GRID_Z BLOCK_X BLOCK_Y BLOCK_Z PARAMETER... < PTX
//
// Launches a kernel for a test that cannot load the driver itself. A parameter is a number, or the path of a file that is
// copied to the device and back. The caller's rounding mode is unusual, and must be neither used nor changed.
#include <cuda.h>

#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#define CHECK(call)                                              \
    if (int code = (call)) {                                     \
        std::fprintf(stderr, "%s gave error %d\n", #call, code); \
        return 1;                                                \
    }

static std::string all_of(std::istream &&in) {
    std::ostringstream bytes;
    bytes << in.rdbuf();
    return bytes.str();
}

int main(int count, char **args) {
    const int first = 8;
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CHECK(std::fesetround(FE_UPWARD));
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, all_of(std::move(std::cin)).c_str()));
    CHECK(cuModuleGetFunction(&kernel, module, args[1]));

    std::vector<CUdeviceptr> values(count);
    std::vector<std::string> contents(count);
    std::vector<void *> parameters;
    for (int i = 2; i < count; i++) {
        values[i] = std::strtoull(args[i], nullptr, 10);
        if (i >= first) parameters.push_back(&values[i]);
        if (args[i][0] != '/') continue;
        contents[i] = all_of(std::ifstream(args[i], std::ios::binary));
        CHECK(cuMemAlloc(&values[i], contents[i].size()));
        CHECK(cuMemcpyHtoD(values[i], contents[i].data(), contents[i].size()));
    }
    CHECK(cuLaunchKernel(kernel, values[2], values[3], values[4], values[5], values[6], values[7], 0, nullptr,
                         parameters.data(), nullptr));
    for (int i = first; i < count; i++) {
        if (args[i][0] != '/') continue;
        CHECK(cuMemcpyDtoH(contents[i].data(), values[i], contents[i].size()));
        std::ofstream(args[i], std::ios::binary) << contents[i];
    }
    CHECK(std::fegetround() != FE_UPWARD);
}
