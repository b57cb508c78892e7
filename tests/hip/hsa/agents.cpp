// What the machine looks like: a CPU and a GPU, one PCIe hop apart.

#include "stand_in.h"

#include <array>

namespace {

std::string target() { return getenv("HSA_STAND_IN_GPU") ?: "gfx1100"; }
bool is_cdna() { return target().rfind("gfx9", 0) == 0; }
std::string isa() { return "amdgcn-amd-amdhsa--" + target() + (is_cdna() ? ":sramecc+:xnack-" : ""); }

hsa_status_t give_text(void *to, const std::string &text) { return strcpy(static_cast<char *>(to), text.c_str()), OK; }

hsa_status_t unknown(const char *what, int attribute) {
    fprintf(stderr, "the stand-in HSA runtime does not know %s %#x\n", what, attribute);
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

template <class Handle>
hsa_status_t each(std::vector<uint64_t> handles, hsa_status_t (*visit)(Handle, void *), void *data) {
    for (uint64_t handle : handles)
        if (hsa_status_t status = visit({handle}, data)) return status;
    return OK;
}

} // namespace

hsa_status_t hsa_init() { return OK; }
hsa_status_t hsa_shut_down() { return OK; }

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value) {
    switch (int(attribute)) {
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY: return give<uint64_t>(value, 1000000000);
    case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
    case HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED: return give(value, true);
    case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT: return give(value, false);
    }
    return unknown("system attribute", attribute);
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
    return each({CPU, GPU}, visit, data);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
    switch (int(attribute)) {
    case HSA_AGENT_INFO_DEVICE: return give(value, agent.handle == CPU ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_NAME: return give_text(value, target());
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME: return give_text(value, "Stand-in GPU");
    case HSA_AMD_AGENT_INFO_UUID: return give_text(value, "GPU-0123456789abcdef");
    case HSA_AGENT_INFO_PROFILE: return give(value, HSA_PROFILE_BASE);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR: return give<uint16_t>(value, 1);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE: return give(value, is_cdna() ? 64 : 32);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE: return give(value, 1024);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM: return give(value, std::array<uint16_t, 3>{1024, 1024, 1024});
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE: return give(value, 1 << 17);
    case HSA_AGENT_INFO_CACHE_SIZE: return give(value, std::array<uint32_t, 4>{32 << 10, 4 << 20});
    case HSA_AGENT_INFO_EXTENSIONS: return give(value, std::array<uint8_t, 128>{});
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES: return give<uint64_t>(value, 0);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH: return give(value, hsa_amd_hdp_flush_t{});
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES: return give(value, true);
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS: return give(value, false);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT: return give(value, 4);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU: return give(value, is_cdna() ? 4 : 2);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU: return give(value, 32);
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE: return give(value, 64);
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH: return give(value, 256);
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY: return give(value, 1000);
    case HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY: return give<uint64_t>(value, 100000000);
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL: return give(value, DEVICE_BYTES);
    case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG: return give(value, 2);
    case HSA_AMD_AGENT_INFO_BDFID: return give(value, 0x300);
    case HSA_AMD_AGENT_INFO_CHIP_ID:
    case HSA_AMD_AGENT_INFO_ASIC_REVISION:
    case HSA_AMD_AGENT_INFO_DOMAIN:
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID: return give(value, 0);
    }
    return unknown("agent attribute", attribute);
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void *), void *data) {
    return each({1}, visit, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t, hsa_isa_info_t attribute, void *value) {
    return attribute == HSA_ISA_INFO_NAME_LENGTH ? give<uint32_t>(value, isa().size()) : give_text(value, isa());
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent,
                                                hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *data) {
    if (agent.handle == CPU) return each({FINE_POOL, KERNARG_POOL, COARSE_POOL}, visit, data);
    return each({DEVICE_POOL, GROUP_POOL}, visit, data);
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute,
                                          void *value) {
    bool is_group = pool.handle == GROUP_POOL;
    uint32_t flags = pool.handle > KERNARG_POOL ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED
                                                : HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
    if (pool.handle == KERNARG_POOL) flags |= HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
    switch (int(attribute)) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT: return give(value, is_group ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS: return give(value, flags);
    case HSA_AMD_MEMORY_POOL_INFO_SIZE: return give<size_t>(value, is_group ? 64 << 10 : DEVICE_BYTES);
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE: return give<size_t>(value, 4096);
    }
    return unknown("pool attribute", attribute);
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute, void *value) {
    bool is_own = (agent.handle == GPU) == (pool.handle >= DEVICE_POOL);
    hsa_amd_memory_pool_link_info_t link = {};
    link.atomic_support_32bit = link.atomic_support_64bit = true;
    link.link_type = HSA_AMD_LINK_INFO_TYPE_PCIE;
    link.numa_distance = 20;
    switch (attribute) {
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS:
        if (is_own) return give(value, HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT);
        return give(value, agent.handle == CPU ? HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED
                                               : HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS: return give(value, is_own ? 0 : 1);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO: return give(value, link);
    }
    return unknown("link attribute", attribute);
}
