// Destroyed, forged and wrong-type handles give error codes, and the program carries on.
// This sample is for Understudy alone: NVIDIA's driver follows such handles and may crash.
// nvcc: -lcuda
#include "sample.h"

#include <cuda.h>
#include <functional>

const char *PTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }";

struct Kind {
    const char *name;
    std::function<CUresult(void **)> create;
    std::function<CUresult(void *)> use, destroy;
};

#define KIND(Type, creation, usage, destruction)                                                                       \
    Kind {                                                                                                             \
        #Type,                                                                                                         \
            [&](void **result) {                                                                                       \
                Type *made = (Type *)result;                                                                           \
                return creation;                                                                                       \
            },                                                                                                         \
            [&](void *raw) {                                                                                           \
                Type handle = (Type)raw;                                                                               \
                return usage;                                                                                          \
            },                                                                                                         \
            [&](void *raw) {                                                                                           \
                Type handle = (Type)raw;                                                                               \
                return destruction;                                                                                    \
            }                                                                                                          \
    }

void refuse(const Kind &kind, void *handle, const char *why) {
    if (!kind.use(handle) || !kind.destroy(handle)) FAIL("%s was taken for a %s", why, kind.name);
}

int main() {
    CHECK(cudaFree(nullptr));
    unsigned number;
    size_t count;
    CUfunction function;
    CUgraph empty;
    CHECK(cuGraphCreate(&empty, 0));
    CUDA_ARRAY_DESCRIPTOR shape = {4, 4, CU_AD_FORMAT_FLOAT, 1};
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE}};
    auto create_context = [](CUcontext *made) {
        return CUresult(cuCtxCreate(made, nullptr, 0, 0) | cuCtxPopCurrent(nullptr));
    };

    Kind kinds[] = {
        KIND(CUcontext, create_context(made), cuCtxGetApiVersion(handle, &number), cuCtxDestroy(handle)),
        KIND(CUstream, cuStreamCreate(made, 0), cuStreamSynchronize(handle), cuStreamDestroy(handle)),
        KIND(CUevent, cuEventCreate(made, 0), cuEventRecord(handle, nullptr), cuEventDestroy(handle)),
        KIND(CUmodule, cuModuleLoadData(made, PTX), cuModuleGetFunction(&function, handle, "nothing"),
             cuModuleUnload(handle)),
        KIND(CUlibrary, cuLibraryLoadData(made, PTX, 0, 0, 0, 0, 0, 0), cuLibraryGetKernelCount(&number, handle),
             cuLibraryUnload(handle)),
        KIND(CUarray, cuArrayCreate(made, &shape), cuArrayGetDescriptor(&shape, handle), cuArrayDestroy(handle)),
        KIND(CUmemoryPool, cuMemPoolCreate(made, &properties), cuMemPoolTrimTo(handle, 0), cuMemPoolDestroy(handle)),
        KIND(CUgraph, cuGraphCreate(made, 0), cuGraphGetNodes(handle, nullptr, &count), cuGraphDestroy(handle)),
        KIND(CUgraphExec, cuGraphInstantiate(made, empty, 0), cuGraphLaunch(handle, nullptr),
             cuGraphExecDestroy(handle)),
    };
    for (const Kind &kind : kinds) {
        void *handle, *successor;
        CHECK(kind.create(&handle));
        for (const Kind &other : kinds)
            if (&other != &kind) refuse(other, handle, kind.name);
        for (void *forged : {(void *)0xdeadbeef0, (void *)-8, (void *)&count, (void *)((char *)handle + 1)})
            refuse(kind, forged, "a forged handle");
        CHECK(kind.use(handle));
        CHECK(kind.destroy(handle));
        refuse(kind, handle, "a destroyed handle");

        CHECK(kind.create(&successor));
        refuse(kind, handle, "a handle whose slot is in use again");
        CHECK(kind.use(successor));
    }

    CUmodule module;
    CHECK(cuModuleLoadData(&module, PTX));
    CHECK(cuModuleGetFunction(&function, module, "nothing"));
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    CHECK(cuModuleUnload(module));
    EXPECT(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr), CUDA_ERROR_INVALID_HANDLE);
    CHECK(cudaDeviceSynchronize());
    return passed();
}
