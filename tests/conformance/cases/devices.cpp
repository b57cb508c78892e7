// Start-up, entry points, error names and device queries.

#include "harness.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#undef cuGetProcAddress
extern "C" CUresult cuGetProcAddress(const char *, void **, int, cuuint64_t);

static CUdriverProcAddressQueryResult status;

// The exported name of what a look-up gives, among the forms of that name. NVIDIA's look-ups give the exports.
static const char *symbol_for(const std::string &name, int version, int flags = 0) {
    static std::string found;
    void *function = nullptr;
    OK(cuGetProcAddress_v2(name.c_str(), &function, version, flags, &status));
    for (auto form : {"", "_v2", "_v3", "_v4"})
        for (auto stream : {"", "_ptds", "_ptsz"})
            if (function && function == dlsym(RTLD_DEFAULT, (found = name + form + stream).c_str()))
                return found.c_str();
    return function ? "not an export" : nullptr;
}

static int attribute(CUdevice_attribute which) {
    int value;
    OK(cuDeviceGetAttribute(&value, which, 0));
    return value;
}

static void in_child(std::function<void()> body) {
    pid_t child = fork();
    if (child == 0) body(), _exit(0);
    int child_status;
    waitpid(child, &child_status, 0);
    SHOW(child_status);
}

BEFORE_INIT(version_before_init) {
    CALL(cuDriverGetVersion(&i));
    SHOW(i >= 13000);
    CALL(cuDriverGetVersion(0));
}
BEFORE_INIT(devices_before_init) {
    CALL(cuDeviceGetCount(&i));
    SHOW(i);
    CALL(cuDeviceGet(&i, 0));
    CALL(cuDeviceTotalMem(&size, 0));
}
BEFORE_INIT(null_results_before_init) {
    CALL(cuDeviceGetCount(0));
    CALL(cuMemAlloc(0, 4));
    CALL(cuCtxGetCurrent(0));
}
BEFORE_INIT(contexts_before_init) {
    CALL(cuCtxGetCurrent(&ctx));
    CALL(cuCtxSetCurrent(0));
    CALL(cuCtxCreate(&ctx, 0, 0, 0));
    CALL(cuDevicePrimaryCtxRetain(&ctx, 0));
    CALL(cuCtxSynchronize());
    CALL(cuCtxPopCurrent(&ctx));
    CALL(cuDevicePrimaryCtxGetState(0, &u, &i));
}
BEFORE_INIT(memory_before_init) {
    CALL(cuMemAlloc(&p, 4));
    CALL(cuMemFree(0));
    CALL(cuMemAllocHost(&v, 4));
    CALL(cuMemGetInfo(&size, &count));
    CALL(cuMemsetD8(0, 0, 0));
    CALL(cuPointerGetAttribute(&u, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 4096));
}
BEFORE_INIT(work_before_init) {
    CALL(cuStreamCreate(&s, 0));
    CALL(cuStreamSynchronize(0));
    CALL(cuEventCreate(&e, 0));
    CALL(cuModuleLoadData(&m, PTX));
    CALL(cuGraphCreate(&g, 0));
    CALL(cuLibraryLoadData(&lib, PTX, 0, 0, 0, 0, 0, 0));
}
BEFORE_INIT(look_up_before_init) {
    TEXT(symbol_for("cuInit", 2000));
    SHOW(status);
}
BEFORE_INIT(init_with_flags) {
    CALL(cuInit(1));
    CALL(cuDeviceGetCount(&i));
    CALL(cuInit(0));
    CALL(cuInit(0));
    CALL(cuInit(1));
}
BEFORE_INIT(fork_before_init) {
    OK(cuDriverGetVersion(&i));
    in_child([&] {
        CALL(cuInit(0));
        CALL(cuDeviceGetCount(&i));
    });
}
NO_CONTEXT(fork_after_init) {
    in_child([&] {
        CALL(cuDeviceGetCount(&i));
        CALL(cuInit(0));
        CALL(cuDriverGetVersion(&i));
    });
}

CASE(error_names) {
    EACH (code, 0, 1, 2, 3, 100, 201, 209, 400, 600, 700, 801, 900, 999) CALL(cuGetErrorName(code, &text)), TEXT(text);
}
CASE(unknown_error_name) {
    CALL(cuGetErrorName(Any(12345), &text));
    TEXT(text);
}
CASE(unknown_error_string) {
    CALL(cuGetErrorString(Any(12345), &text));
    TEXT(text);
}
CASE(error_strings_exist) {
    EACH (code, 0, 2, 700) CALL(cuGetErrorString(code, &text)), SHOW(strlen(text) > 5);
}
CASE(error_name_into_null) { CALL(cuGetErrorName(CUDA_SUCCESS, 0)); }

CASE(look_up_by_version) {
    EACH (version, 2000, 3010, 3020, 12000) TEXT(symbol_for("cuMemAlloc", version));
}
CASE(look_up_context_creation) {
    EACH (version, 2000, 3020, 11030, 11040, 12050, 13000) TEXT(symbol_for("cuCtxCreate", version));
}
CASE(look_up_stream_forms) {
    EACH (flags, 0, 1, 2)
        TEXT(symbol_for("cuMemcpyHtoD", 7000, flags)), TEXT(symbol_for("cuLaunchKernel", 12000, flags));
}
CASE(look_up_without_stream_form) { TEXT(symbol_for("cuMemAlloc", 12000, 2)); }
CASE(look_up_stream_form_too_early) {
    TEXT(symbol_for("cuMemcpyHtoD", 3020, 2));
    SHOW(status);
}
CASE(look_up_itself) {
    EACH (version, 11030, 12000) TEXT(symbol_for("cuGetProcAddress", version));
}
CASE(look_up_changed_in_13) {
    EACH (version, 12090, 13000)
        TEXT(symbol_for("cuCtxSynchronize", version)), TEXT(symbol_for("cuCtxGetDevice", version));
}
CASE(look_up_graph_functions) {
    EACH (version, 10000, 11000, 12000, 12030)
        TEXT(symbol_for("cuGraphInstantiate", version)), TEXT(symbol_for("cuGraphGetEdges", version));
}
CASE(look_up_unknown_name) {
    CALL(cuGetProcAddress_v2("cuNothing", &v, 12000, 0, &status));
    SHOW(v);
    SHOW(status);
}
CASE(look_up_empty_name) {
    CALL(cuGetProcAddress_v2("", &v, 0, 0, 0));
    SHOW(v);
}
CASE(look_up_suffixed_name) {
    CALL(cuGetProcAddress_v2("cuMemAlloc_v2", &v, 12000, 0, &status));
    SHOW(v);
    SHOW(status);
}
CASE(look_up_too_early) {
    CALL(cuGetProcAddress_v2("cuMemAllocAsync", &v, 10000, 0, &status));
    SHOW(v);
    SHOW(status);
}
CASE(look_up_too_late) { CALL(cuGetProcAddress_v2("cuInit", &v, 99000, 0, &status)); }
CASE(look_up_bad_flags) {
    EACH (flags, 3, 4) CALL(cuGetProcAddress_v2("cuInit", &v, 12000, flags, &status));
}
CASE(look_up_with_nulls) {
    CALL(cuGetProcAddress_v2("cuInit", 0, 12000, 0, 0));
    CALL(cuGetProcAddress_v2(0, &v, 12000, 0, 0));
}
CASE(old_look_up) {
    CALL(cuGetProcAddress("cuInit", &v, 11030, 0));
    CALL(cuGetProcAddress("cuNothing", &v, 11030, 0));
    SHOW(v != 0);
    CALL(cuGetProcAddress("cuMemAllocAsync", &v, 10000, 0));
}
CASE(unknown_export_table) {
    CUuuid uuid = {{1, 2, 3}};
    const void *table;
    CALL(cuGetExportTable(&table, &uuid));
    CALL(cuGetExportTable(0, &uuid));
    CALL(cuGetExportTable(&table, 0));
}

CASE(device_count) {
    CALL(cuDeviceGetCount(&i));
    SHOW(i);
    CALL(cuDeviceGetCount(0));
}
CASE(device_by_ordinal) {
    EACH (ordinal, -1, 1, 1000, 0) CALL(cuDeviceGet(&i, ordinal)), SHOW(i);
    CALL(cuDeviceGet(0, 0));
}
CASE(device_name) {
    char name[256];
    CALL(cuDeviceGetName(name, 256, 0));
    SHOW(strlen(name) > 4);
    CALL(cuDeviceGetName(name, 256, 9));
    CALL(cuDeviceGetName(0, 256, 0));
}
CASE(device_name_cut_short) {
    char name[] = "xxxxxxxx";
    CALL(cuDeviceGetName(name, 4, 0));
    SHOW(strlen(name));
    TEXT(name + 4);
}
CASE(device_name_without_room) {
    char name[256] = "x";
    EACH (length, 0, -1) CALL(cuDeviceGetName(name, length, 0));
}
CASE(total_memory) {
    CALL(cuDeviceTotalMem(&size, 0));
    SHOW(size > MiB);
    CALL(cuDeviceTotalMem(&size, 9));
    CALL(cuDeviceTotalMem(0, 0));
}
CASE(uuid) {
    CUuuid uuid = {}, zero = {};
    CALL(cuDeviceGetUuid(&uuid, 0));
    SHOW(!memcmp(&uuid, &zero, 16));
    CALL(cuDeviceGetUuid(&uuid, 9));
    CALL(cuDeviceGetUuid(0, 0));
}
CASE(launch_limits) {
    EACH (which, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12) SHOW(attribute(which));
}
CASE(memory_features) {
    SHOW(attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING));
    SHOW(attribute(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY));
    SHOW(attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED));
    SHOW(attribute(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED));
    SHOW(attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));
    SHOW(attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT));
}
CASE(every_attribute_answers) {
    int refused = 0;
    for (int which = 1; which < 144; which++) refused += cuDeviceGetAttribute(&i, Any(which), 0) != 0;
    SHOW(refused);
}
CASE(unknown_attribute) {
    EACH (which, 0, -1, 5000) CALL(cuDeviceGetAttribute(&i, which, 0));
    SHOW(i);
}
CASE(attribute_misuse) {
    CALL(cuDeviceGetAttribute(&i, Any(1), 9));
    CALL(cuDeviceGetAttribute(0, Any(1), 0));
    CALL(cuDeviceGetAttribute(&i, Any(5000), 9));
}
CASE(compute_capability) {
    CALL(cuDeviceComputeCapability(&i, &j, 0));
    SHOW(i == attribute(Any(75)) && j == attribute(Any(76)));
    CALL(cuDeviceComputeCapability(&i, 0, 0));
    CALL(cuDeviceComputeCapability(&i, &j, 9));
}
CASE(old_properties) {
    CUdevprop all;
    CALL(cuDeviceGetProperties(&all, 0));
    SHOW(all.maxThreadsPerBlock);
    SHOW(all.SIMDWidth);
    SHOW(all.maxGridSize[1]);
    SHOW(all.sharedMemPerBlock);
    CALL(cuDeviceGetProperties(0, 0));
}
CASE(bus_id_round_trip) {
    char bus[32];
    CALL(cuDeviceGetPCIBusId(bus, 32, 0));
    SHOW(strlen(bus));
    CALL(cuDeviceGetByPCIBusId(&i, bus));
    SHOW(i);
}
CASE(bus_id_cut_short) {
    char bus[32] = "";
    CALL(cuDeviceGetPCIBusId(bus, 5, 0));
    SHOW(strlen(bus));
    CALL(cuDeviceGetPCIBusId(bus, 0, 0));
    CALL(cuDeviceGetPCIBusId(bus, 32, 9));
}
CASE(unknown_bus_id) {
    CALL(cuDeviceGetByPCIBusId(&i, "7777:fe:1f.0"));
    CALL(cuDeviceGetByPCIBusId(&i, "junk"));
    CALL(cuDeviceGetByPCIBusId(&i, 0));
}
CASE(own_peer) {
    CALL(cuDeviceCanAccessPeer(&i, 0, 0));
    SHOW(i);
    CALL(cuDeviceCanAccessPeer(&i, 0, 9));
    CALL(cuDeviceCanAccessPeer(0, 0, 0));
}
CASE(own_peer_attribute) {
    CALL(cuDeviceGetP2PAttribute(&i, Any(2), 0, 0));
    CALL(cuDeviceGetP2PAttribute(&i, Any(2), 0, 9));
}
CASE(loading_mode) {
    CUmoduleLoadingMode mode;
    CALL(cuModuleGetLoadingMode(&mode));
    SHOW(mode);
    CALL(cuModuleGetLoadingMode(0));
}
