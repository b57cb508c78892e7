// Calls of NVML, right and wrong, against NVIDIA's own header. It prints only what every device has in common, so its
// output can be compared with nvml_calls.txt, which is what NVIDIA's library made it print.
#include <nvml.h>

#include <cstdio>
#include <cstring>
#include <string>

#define SHOW(expression) std::printf("%s -> %lld\n", #expression, static_cast<long long>(expression))

static unsigned number;
static int major, minor;
static char text[256];
static nvmlDevice_t device, other;

static void before_init() {
    SHOW(nvmlDeviceGetCount(&number));
    SHOW(nvmlDeviceGetHandleByIndex(0, &device));
    SHOW(nvmlSystemGetDriverVersion(text, sizeof text));
    SHOW(nvmlSystemGetNVMLVersion(text, sizeof text));
    SHOW(nvmlSystemGetCudaDriverVersion(&major));
    SHOW(nvmlSystemGetCudaDriverVersion_v2(&major));
    SHOW(nvmlDeviceGetFanSpeed(device, &number));
    SHOW(nvmlShutdown());
}

static void system_queries() {
    SHOW(nvmlDeviceGetCount(nullptr));
    SHOW(nvmlDeviceGetCount(&number));
    SHOW(number);
    SHOW(nvmlUnitGetCount(&number));
    SHOW(number);
    SHOW(nvmlGetExcludedDeviceCount(&number));
    SHOW(number);
    SHOW(nvmlSystemGetDriverVersion(nullptr, 80));
    SHOW(nvmlSystemGetDriverVersion(text, 0));
    SHOW(nvmlSystemGetDriverVersion(text, 3));
    SHOW(nvmlSystemGetDriverVersion(text, sizeof text));
    std::string driver = text;
    SHOW(nvmlSystemGetNVMLVersion(text, 3));
    SHOW(nvmlSystemGetNVMLVersion(text, sizeof text));
    SHOW(text == "13." + driver);
    SHOW(nvmlSystemGetCudaDriverVersion(nullptr));
    SHOW(nvmlSystemGetCudaDriverVersion(&major));
    SHOW(NVML_CUDA_DRIVER_VERSION_MAJOR(major));
}

static void handles() {
    SHOW(nvmlDeviceGetHandleByIndex(1, &device));
    SHOW(nvmlDeviceGetHandleByIndex(0, nullptr));
    SHOW(nvmlDeviceGetHandleByIndex(0, &device));
    SHOW(nvmlDeviceGetIndex(nullptr, &number));
    SHOW(nvmlDeviceGetIndex(device, nullptr));
    SHOW(nvmlDeviceGetIndex(device, &number));
    SHOW(number);

    SHOW(nvmlDeviceGetUUID(device, text, 40));
    SHOW(nvmlDeviceGetUUID(device, text, 41));
    std::string uuid = text;
    SHOW(nvmlDeviceGetHandleByUUID(uuid.c_str(), &other));
    SHOW(other == device);
    SHOW(nvmlDeviceGetHandleByUUID(uuid.substr(4).c_str(), &other));
    SHOW(nvmlDeviceGetHandleByUUID(uuid.substr(0, 12).c_str(), &other));
    SHOW(nvmlDeviceGetHandleByUUID("GPU-00000000-0000-0000-0000-000000000000", &other));
    SHOW(nvmlDeviceGetHandleByUUID("nonsense", &other));
    SHOW(nvmlDeviceGetHandleByUUID(nullptr, &other));

    nvmlPciInfo_t pci;
    SHOW(nvmlDeviceGetPciInfo(device, nullptr));
    SHOW(nvmlDeviceGetPciInfo(device, &pci));
    SHOW(std::strlen(pci.busId));
    SHOW(std::strlen(pci.busIdLegacy));
    SHOW(nvmlDeviceGetHandleByPciBusId(pci.busId, &other));
    SHOW(other == device);
    SHOW(nvmlDeviceGetHandleByPciBusId(pci.busIdLegacy, &other));
    SHOW(nvmlDeviceGetHandleByPciBusId("0000:fe:1f.0", &other));
    SHOW(nvmlDeviceGetHandleByPciBusId("nonsense", &other));
    SHOW(nvmlDeviceGetHandleByPciBusId(nullptr, &other));
}

static void device_queries() {
    SHOW(nvmlDeviceGetName(nullptr, text, sizeof text));
    SHOW(nvmlDeviceGetName(device, nullptr, sizeof text));
    SHOW(nvmlDeviceGetName(device, text, 0));
    SHOW(nvmlDeviceGetName(device, text, 4));
    SHOW(nvmlDeviceGetName(device, text, sizeof text));
    SHOW(nvmlDeviceGetCudaComputeCapability(device, &major, nullptr));
    SHOW(nvmlDeviceGetCudaComputeCapability(device, &major, &minor));

    nvmlMemory_t memory;
    SHOW(nvmlDeviceGetMemoryInfo(device, nullptr));
    SHOW(nvmlDeviceGetMemoryInfo(device, &memory));
    SHOW(memory.total == memory.free + memory.used);
    nvmlMemory_v2_t detailed = {};
    SHOW(nvmlDeviceGetMemoryInfo_v2(device, &detailed));
    detailed.version = nvmlMemory_v2;
    SHOW(nvmlDeviceGetMemoryInfo_v2(device, &detailed));
    SHOW(detailed.version == nvmlMemory_v2);
    SHOW(detailed.total == memory.total);
    SHOW(detailed.total == detailed.free + detailed.used + detailed.reserved);

    nvmlComputeMode_t mode;
    SHOW(nvmlDeviceGetComputeMode(device, &mode));
    SHOW(mode);
    SHOW(nvmlDeviceIsMigDeviceHandle(device, &number));
    SHOW(number);
    number = 0;
    SHOW(nvmlDeviceGetComputeRunningProcesses(device, nullptr, nullptr));
    SHOW(nvmlDeviceGetComputeRunningProcesses(device, &number, nullptr));
    SHOW(number);
    SHOW(nvmlDeviceGetGraphicsRunningProcesses(device, &number, nullptr));
    SHOW(number);
    SHOW(nvmlDeviceGetFanSpeed(device, &number));
}

int main() {
    for (int code = 0; code <= 29; code++) std::printf("%d: %s\n", code, nvmlErrorString(nvmlReturn_t(code)));
    std::printf("999: %s\n", nvmlErrorString(NVML_ERROR_UNKNOWN));
    before_init();
    SHOW(nvmlInit());
    SHOW(nvmlInitWithFlags(0));
    SHOW(nvmlShutdown());
    system_queries();
    handles();
    device_queries();
    SHOW(nvmlShutdown());
    SHOW(nvmlDeviceGetIndex(device, &number));
    SHOW(nvmlShutdown());
}
