// What the cases about pools share.
#pragma once

#include "harness.h"

constexpr CUmemPool_attribute THRESHOLD = CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                              RESERVED = CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                              RESERVED_HIGH = CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
                              USED = CU_MEMPOOL_ATTR_USED_MEM_CURRENT, USED_HIGH = CU_MEMPOOL_ATTR_USED_MEM_HIGH;

inline CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, 0};

inline CUmemPoolProps properties() { return {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, here}; }

inline CUmemoryPool new_pool(CUmemPoolProps wanted = properties()) {
    CUmemoryPool made;
    OK(cuMemPoolCreate(&made, &wanted));
    return made;
}

inline CUmemoryPool default_pool() {
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    return pool;
}

inline Address take(CUmemoryPool pool, size_t bytes = 100, CUstream on = nullptr) {
    CUdeviceptr memory;
    OK(cuMemAllocFromPoolAsync(&memory, bytes, pool, on));
    return memory;
}

inline cuuint64_t get(CUmemoryPool pool, CUmemPool_attribute which) {
    cuuint64_t value = 0;
    OK(cuMemPoolGetAttribute(pool, which, &value));
    return value;
}

inline CUresult set(CUmemoryPool pool, CUmemPool_attribute which, cuuint64_t value) {
    return cuMemPoolSetAttribute(pool, which, &value);
}

inline void give_back(Address memory) {
    OK(cuMemFreeAsync(memory, nullptr));
    OK(cuStreamSynchronize(nullptr));
}
