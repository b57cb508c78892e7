// Cases that could not be recorded: they need two devices or managed memory, may hang a card, or ask about the process.
// Their answers follow from NVIDIA's documents; README.md says which.
#include <sys/resource.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "harness.h"

constexpr size_t MiB = 1 << 20;

__global__ void fill(int *p) { p[threadIdx.x] = 3; }
__global__ void scatter(int *p) { p[threadIdx.x * threadIdx.x % 32] = 3; }

void fill_and_read(int *words) {
    fill<<<1, 32>>>(words);
    scatter<<<1, 32>>>(words);
    if (finish()) {
        int word = 0;
        OK(cudaMemcpy(&word, words + 31, sizeof word, cudaMemcpyDefault));
        printf(", read %d", word);
    }
}

// ---- Two devices. Kernels run on device 0 unless a case says otherwise.

int *words_on_device_1() {
    int *words;
    OK(cudaSetDevice(1));
    OK(cudaMalloc(&words, 128));
    OK(cudaSetDevice(0));
    return words;
}

CASE(peer_without_access) { fill_and_read(words_on_device_1()); }
CASE(legal_peer_with_access) {
    int *words = words_on_device_1();
    OK(cudaDeviceEnablePeerAccess(1, 0));
    fill_and_read(words);
}
CASE(peer_with_access_the_other_way) {
    int *words = words_on_device_1();
    OK(cudaSetDevice(1));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    OK(cudaSetDevice(0));
    fill_and_read(words);
}
CASE(peer_with_access_disabled_again) {
    int *words = words_on_device_1();
    OK(cudaDeviceEnablePeerAccess(1, 0));
    fill<<<1, 32>>>(words);
    OK(cudaDeviceDisablePeerAccess(1));
    OK(cudaDeviceSynchronize());
    fill_and_read(words);
}

void use_pool_of_device_1(bool grants_access) {
    cudaMemPool_t pool;
    OK(cudaDeviceGetDefaultMemPool(&pool, 1));
    cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    if (grants_access)
        OK(cudaMemPoolSetAccess(pool, &access, 1));
    int *words;
    OK(cudaMallocFromPoolAsync(&words, 128, pool, 0));
    fill_and_read(words);
}
CASE(pool_of_peer_without_access) { use_pool_of_device_1(false); }
CASE(legal_pool_of_peer_with_access) { use_pool_of_device_1(true); }

CUmemAllocationProp properties(CUmemLocationType type = CU_MEM_LOCATION_TYPE_DEVICE) {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = type;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return properties;
}

CUmemGenericAllocationHandle create_chunk(CUmemLocationType type = CU_MEM_LOCATION_TYPE_DEVICE) {
    OK(cudaFree(nullptr));
    CUmemAllocationProp wanted = properties(type);
    CUmemGenericAllocationHandle memory;
    OK(cuMemCreate(&memory, 2 * MiB, &wanted, 0));
    return memory;
}

int *map_chunk(CUmemGenericAllocationHandle memory, std::vector<CUmemAccessDesc> access) {
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, 2 * MiB, 0, 0, 0));
    OK(cuMemMap(address, 2 * MiB, 0, memory, 0));
    OK(cuMemSetAccess(address, 2 * MiB, access.data(), access.size()));
    return (int *)address;
}

CUmemAccessDesc for_device(int device, CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    return {{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
}

CASE(mapping_for_another_device) { fill_and_read(map_chunk(create_chunk(), {for_device(1)})); }
CASE(mapping_writable_for_another_device) {
    fill_and_read(map_chunk(create_chunk(), {for_device(0, CU_MEM_ACCESS_FLAGS_PROT_READ), for_device(1)}));
}
CASE(legal_mapping_for_both_devices) { fill_and_read(map_chunk(create_chunk(), {for_device(0), for_device(1)})); }

CASE(legal_host_reads_its_own_mapping) {
    CUmemAccessDesc for_host = {{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    int *words = map_chunk(create_chunk(CU_MEM_LOCATION_TYPE_HOST_NUMA), {for_device(0), for_host});
    fill_and_read(words);
    printf(", host read %d", words[31]);
}

CASE(legal_pinned_memory_on_device_1) {
    int *words;
    OK(cudaMallocHost(&words, 128));
    OK(cudaSetDevice(1));
    fill_and_read(words);
}

// ---- Managed memory.

void use_managed_memory(int device) {
    int *words;
    OK(cudaMallocManaged(&words, 128));
    OK(cudaSetDevice(device));
    fill_and_read(words);
    printf(", host read %d", words[31]);
}
CASE(legal_managed_memory) { use_managed_memory(0); }
CASE(legal_managed_memory_on_device_1) { use_managed_memory(1); }

// ---- An atomic on local memory.

__device__ __noinline__ void bump(int *p) { atomicAdd(p, 1); }
__global__ void bump_own_variable(int *out, int is_own) {
    int mine = 10;
    bump(is_own ? &mine : out);
    out[threadIdx.x] = mine;
}
CASE(atomic_on_local_memory) {
    int *out;
    OK(cudaMalloc(&out, 128));
    bump_own_variable<<<1, 32>>>(out, 1);
    finish();
}

// ---- The process.

// The thread has run kernels itself just before it blocks the signal that the last one's fault raises.
CASE(fault_just_after_signals_are_blocked) {
    int *words;
    CUdeviceptr unmapped;
    OK(cudaMalloc(&words, 128));
    OK(cuMemAddressReserve(&unmapped, 2 * MiB, 0, 0, 0));
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    for (int round = 0; round < 100; round++) {
        fill<<<1, 32>>>(words);
        OK(cudaDeviceSynchronize());
    }
    pthread_sigmask(SIG_BLOCK, &faults, nullptr);
    fill_and_read((int *)unmapped);
}

CASE(legal_child_has_no_copy_of_device_memory) {
    constexpr size_t BYTES = 64 * MiB;
    char *block;
    OK(cudaMalloc(&block, BYTES));
    OK(cudaMemset(block, 1, BYTES));
    OK(cudaDeviceSynchronize());
    if (fork() == 0) {
        size_t pages = 0, resident_pages = 0;
        std::ifstream("/proc/self/statm") >> pages >> resident_pages;
        printf("the child has %s", resident_pages * getpagesize() < BYTES / 2 ? "no copy" : "a copy");
        _exit(0);
    }
    wait(nullptr);
}

CASE(legal_more_exportable_chunks_than_descriptors) {
    rlimit limit = {64, 64};
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    for (int index = 0; index < 100; index++)
        create_chunk();
    printf("a file %s", fopen("/dev/null", "r") ? "opens" : "does not open");
}

__global__ void count(int *counter) { atomicAdd(counter, 1); }

// Another thread counts in `counter`, and copies the count into the next word, while this one exports.
int writes_lost_by(int *counter, std::function<void()> export_memory) {
    OK(cudaMemset(counter, 0, 2 * sizeof(int)));
    OK(cudaDeviceSynchronize());
    std::atomic<int> launches{0};
    std::atomic<bool> must_stop{false};
    std::thread other([&] {
        for (int done = 1; !must_stop; done++) {
            count<<<1, 1, 0, cudaStreamPerThread>>>(counter);
            OK(cudaMemcpyAsync(counter + 1, &done, sizeof done, cudaMemcpyDefault, cudaStreamPerThread));
            OK(cudaStreamSynchronize(cudaStreamPerThread));
            launches = done;
        }
    });
    while (launches < 10)
        std::this_thread::yield();
    export_memory();
    must_stop = true;
    other.join();
    int found[2];
    OK(cudaMemcpy(found, counter, sizeof found, cudaMemcpyDefault));
    return 2 * launches - found[0] - found[1];
}

void export_blocks(size_t bytes, bool counts_in_neighbour) {
    int lost = 0;
    for (int round = 0; round < 10; round++) {
        int *block, *neighbour;
        OK(cudaMalloc(&block, bytes));
        OK(cudaMalloc(&neighbour, 8));
        OK(cudaMemset(block, 1, bytes));
        cudaIpcMemHandle_t handle;
        lost += writes_lost_by(counts_in_neighbour ? neighbour : block, [&] { OK(cudaIpcGetMemHandle(&handle, block)); });
        OK(cudaFree(block));
        OK(cudaFree(neighbour));
    }
    printf("lost %d writes", lost);
}
CASE(legal_export_of_a_block_in_use) { export_blocks(8 * MiB, false); }
CASE(legal_export_beside_a_block_in_use) { export_blocks(8, true); }

CASE(legal_export_of_a_mapping_in_use) {
    int lost = 0, wrong = 0;
    for (int round = 0; round < 10; round++) {
        CUmemGenericAllocationHandle memory = create_chunk(), imported;
        int *words = map_chunk(memory, {for_device(0)}), descriptor = -1;
        OK(cudaMemset(words, 1, 2 * MiB));
        auto type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        lost += writes_lost_by(words, [&] { OK(cuMemExportToShareableHandle(&descriptor, memory, type, 0)); });
        OK(cuMemImportFromShareableHandle(&imported, (void *)(size_t)descriptor, type));
        int *again = map_chunk(imported, {for_device(0)}), ends[2];
        fill<<<1, 32>>>(words);
        OK(cudaMemcpy(ends, again, sizeof(int), cudaMemcpyDefault));
        OK(cudaMemcpy(ends + 1, again + 2 * MiB / sizeof(int) - 1, sizeof(int), cudaMemcpyDefault));
        wrong += ends[0] != 3 || ends[1] != 0x01010101;
    }
    printf("lost %d writes, %d imports differ", lost, wrong);
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
