// A language binding of 2010. It has no header: it finds un-suffixed names with dlsym, keeps device pointers in 32
// bits, and copies between the host, the device and arrays in every direction.
#include "sample.h"

#include <dlfcn.h>

using Pointer = uint32_t;
using Handle = void *;

template <class... Arguments> int call(const char *name, Arguments... arguments) {
    static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : nullptr;
    if (!function) FAIL("%s", dlerror());
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

// Makes a call whose first parameter is a four-byte result, and checks that it writes no further.
template <class... Arguments> uint32_t result_of(const char *name, Arguments... arguments) {
    uint32_t result[2] = {0, 0xfeedface};
    CHECK(call(name, result, arguments...));
    REQUIRE(result[1] == 0xfeedface);
    return result[0];
}

int main() {
    const uint32_t n = 1000, bytes = 4 * n, half = bytes / 2;
    Handle context, first, second;
    CHECK(call("cuInit", 0));
    int device = result_of("cuDeviceGet", 0);
    REQUIRE(result_of("cuDeviceTotalMem", device) > bytes);
    CHECK(call("cuCtxCreate", &context, 0, device));

    struct {
        uint32_t width, height, format, channels;
    } shape = {n, 0, 3, 1};
    CHECK(call("cuArrayCreate", &first, &shape));
    CHECK(call("cuArrayCreate", &second, &shape));
    Pointer source = result_of("cuMemAlloc", bytes), target = result_of("cuMemAlloc", bytes);

    auto values = random_integers<uint32_t>(n, ~0u), wanted = values, got = values;
    CHECK(call("cuMemcpyHtoD", source, values.data(), bytes));
    CHECK(call("cuMemcpyDtoA", first, 0, source + half, half));
    CHECK(call("cuMemcpyHtoA", first, half, values.data(), half));
    for (uint32_t i = 0; i < n; i++) wanted[i] = values[(i + n / 2) % n];
    CHECK(call("cuMemcpyAtoH", got.data(), first, 0, bytes));
    SAME(got, wanted);

    CHECK(call("cuMemcpyAtoA", second, 0, first, half, half));
    CHECK(call("cuMemcpyAtoA", second, half, first, 0, half));
    CHECK(call("cuMemcpyAtoD", target, second, 0, bytes));
    CHECK(call("cuMemsetD32", source, 7, n));
    CHECK(call("cuMemcpyDtoD", target + 4, source, 4));
    CHECK(call("cuMemcpyDtoH", got.data(), target, bytes));
    values[1] = 7;
    SAME(got, values);

    for (Pointer block : {source, target}) CHECK(call("cuMemFree", block));
    for (Handle array : {first, second}) CHECK(call("cuArrayDestroy", array));
    CHECK(call("cuCtxDestroy", context));
    return passed();
}
