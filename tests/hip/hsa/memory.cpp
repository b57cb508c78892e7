// Memory of every pool is the host's own, and so is what is mapped or shared.

#include "stand_in.h"

#include <fcntl.h>
#include <map>
#include <mutex>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

namespace {

constexpr int READ_WRITE = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr hsa_status_t FULL = HSA_STATUS_ERROR_OUT_OF_RESOURCES, INVALID = HSA_STATUS_ERROR_INVALID_ARGUMENT;

std::mutex lock;
auto &sizes = *new std::map<void *, size_t>;

hsa_status_t map(void **address, size_t size, int flags, int file) {
    *address = mmap(nullptr, size, READ_WRITE, flags, file, 0);
    if (*address == MAP_FAILED) return *address = nullptr, FULL;
    std::lock_guard held(lock);
    return sizes[*address] = size, OK;
}

hsa_status_t replace(void *address, size_t size, int access, int flags, int file, size_t offset = 0) {
    return mmap(address, size, access, flags | MAP_FIXED, file, offset) == MAP_FAILED ? INVALID : OK;
}

// Does what a copy engine would, on a thread of its own.
hsa_status_t later(uint32_t count, const hsa_signal_t *signals, hsa_signal_t done, std::function<void()> work) {
    std::thread([=, before = std::vector(signals, signals + count)] {
        for (hsa_signal_t signal : before) await(signal, [](hsa_signal_value_t value) { return value <= 0; });
        uint64_t started = nanoseconds();
        work();
        complete(done, started);
    }).detach();
    return OK;
}

} // namespace

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t, size_t size, uint32_t, void **address) {
    return map(address, size, PRIVATE, -1);
}

hsa_status_t hsa_amd_memory_pool_free(void *address) {
    std::lock_guard held(lock);
    auto found = sizes.extract(address);
    return found && munmap(address, found.mapped()) == 0 ? OK : INVALID;
}

hsa_status_t hsa_amd_memory_lock_to_pool(void *address, size_t size, hsa_agent_t *, int, hsa_amd_memory_pool_t,
                                         uint32_t, void **on_device) {
    size_t within_page = reinterpret_cast<uintptr_t>(address) % 4096;
    bool is_mapped = msync(static_cast<char *>(address) - within_page, size + within_page, MS_ASYNC) == 0;
    return is_mapped ? give(on_device, address) : HSA_STATUS_ERROR;
}

// The GPU reaches all of the process's memory anyway.
hsa_status_t hsa_amd_memory_unlock(void *) { return OK; }
hsa_status_t hsa_amd_agents_allow_access(uint32_t, const hsa_agent_t *, const uint32_t *, const void *) { return OK; }
hsa_status_t hsa_amd_svm_attributes_set(void *, size_t, hsa_amd_svm_attribute_pair_t *, size_t) { return OK; }

hsa_status_t hsa_amd_pointer_info(const void *, hsa_amd_pointer_info_t *info, void *(*)(size_t), uint32_t *,
                                  hsa_agent_t **) {
    return info->type = HSA_EXT_POINTER_TYPE_UNKNOWN, OK;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size) { return memmove(to, from, size), OK; }

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t *engines) { return *engines = 3, OK; }

hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t, const void *from, hsa_agent_t, size_t size,
                                       uint32_t count, const hsa_signal_t *signals, hsa_signal_t done) {
    return later(count, signals, done, [=] { memmove(to, from, size); });
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void *to, hsa_agent_t, const void *from, hsa_agent_t, size_t size,
                                                 uint32_t count, const hsa_signal_t *signals, hsa_signal_t done,
                                                 hsa_amd_sdma_engine_id_t, bool) {
    return hsa_amd_memory_async_copy(to, {}, from, {}, size, count, signals, done);
}

hsa_status_t hsa_amd_memory_async_copy_rect(const hsa_pitched_ptr_t *to, const hsa_dim3_t *to_corner,
                                            const hsa_pitched_ptr_t *from, const hsa_dim3_t *from_corner,
                                            const hsa_dim3_t *extent, hsa_agent_t, hsa_amd_copy_direction_t,
                                            uint32_t count, const hsa_signal_t *signals, hsa_signal_t done) {
    auto rows_of = [](hsa_pitched_ptr_t side, hsa_dim3_t at) {
        return [=](size_t y, size_t z) {
            return static_cast<char *>(side.base) + at.x + (at.y + y) * side.pitch + (at.z + z) * side.slice;
        };
    };
    return later(count, signals, done, [to = rows_of(*to, *to_corner), from = rows_of(*from, *from_corner), box = *extent] {
        for (size_t z = 0; z < box.z; z++)
            for (size_t y = 0; y < box.y; y++) memmove(to(y, z), from(y, z), box.x);
    });
}

// The memory moves into a file, which another process opens through this one's descriptor.
hsa_status_t hsa_amd_ipc_memory_create(void *address, size_t size, hsa_amd_ipc_memory_t *handle) {
    int file = memfd_create("shared", MFD_CLOEXEC);
    if (write(file, address, size) != ssize_t(size)) return FULL;
    *handle = {{uint32_t(getpid()), uint32_t(file)}};
    return replace(address, size, READ_WRITE, MAP_SHARED, file);
}

hsa_status_t hsa_amd_ipc_memory_attach(const hsa_amd_ipc_memory_t *handle, size_t size, uint32_t, const hsa_agent_t *,
                                       void **address) {
    auto path = "/proc/" + std::to_string(handle->handle[0]) + "/fd/" + std::to_string(handle->handle[1]);
    int file = open(path.c_str(), O_RDWR);
    if (file < 0) return INVALID;
    hsa_status_t status = map(address, size, MAP_SHARED, file);
    return close(file), status;
}

hsa_status_t hsa_amd_ipc_memory_detach(void *address) { return hsa_amd_memory_pool_free(address); }

hsa_status_t hsa_amd_vmem_address_reserve(void **address, size_t size, uint64_t hint, uint64_t) {
    *address = mmap(reinterpret_cast<void *>(hint), size, PROT_NONE, PRIVATE, -1, 0);
    return *address == MAP_FAILED ? FULL : OK;
}

hsa_status_t hsa_amd_vmem_address_free(void *address, size_t size) { return munmap(address, size) ? INVALID : OK; }

hsa_status_t hsa_amd_vmem_handle_create(hsa_amd_memory_pool_t, size_t size, hsa_amd_memory_type_t, uint64_t,
                                        hsa_amd_vmem_alloc_handle_t *memory) {
    memory->handle = memfd_create("physical", MFD_CLOEXEC);
    return ftruncate(memory->handle, size) ? FULL : OK;
}

hsa_status_t hsa_amd_vmem_handle_release(hsa_amd_vmem_alloc_handle_t memory) { return close(memory.handle) ? INVALID : OK; }

hsa_status_t hsa_amd_vmem_map(void *address, size_t size, size_t offset, hsa_amd_vmem_alloc_handle_t memory, uint64_t) {
    return replace(address, size, PROT_NONE, MAP_SHARED, memory.handle, offset);
}

hsa_status_t hsa_amd_vmem_unmap(void *address, size_t size) { return replace(address, size, PROT_NONE, PRIVATE, -1); }

hsa_status_t hsa_amd_vmem_set_access(void *address, size_t size, const hsa_amd_memory_access_desc_t *access, size_t) {
    int allowed = access->permissions == HSA_ACCESS_PERMISSION_RW ? READ_WRITE : PROT_READ;
    return mprotect(address, size, access->permissions == HSA_ACCESS_PERMISSION_NONE ? PROT_NONE : allowed) ? INVALID : OK;
}
