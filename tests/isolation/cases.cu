// Ordinary mistakes with pointers, and legal programs that look much like them. README.md says how they are recorded.
// A case whose name starts with `legal_` is a correct program.
#include <cuda_pipeline.h>
#include <fcntl.h>
#include <mma.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "harness.h"

constexpr int WORDS = 256;
constexpr size_t BYTES = WORDS * sizeof(int), MiB = 1 << 20;
constexpr int UNTOUCHED = 7;

// ---- The ways in which a kernel uses `p`. `own` is device memory. Each runs as one block of WORDS threads.

__global__ void read_each(int *p, int *own) { own[threadIdx.x] = p[threadIdx.x]; }
__global__ void write_each(int *p, int *) { p[threadIdx.x] = 1; }
__global__ void read_one(int *p, int *own) { own[threadIdx.x] = *p; }
__global__ void write_one(int *p, int *) {
    if (threadIdx.x == 37)
        *p = 1;
}
__global__ void read_only_cache(int *p, int *own) { own[threadIdx.x] = __ldg(p + threadIdx.x); }
__global__ void read_volatile(int *p, int *own) { own[threadIdx.x] = ((volatile int *)p)[threadIdx.x]; }
__global__ void write_bytes(int *p, int *) { ((char *)p)[4 * threadIdx.x] = 1; }
__global__ void write_vectors(int *p, int *) {
    if (threadIdx.x < WORDS / 4)
        ((int4 *)p)[threadIdx.x] = make_int4(1, 1, 1, 1);
}
__global__ void gather(int *p, int *own) { own[threadIdx.x] = p[threadIdx.x * threadIdx.x % WORDS]; }
__global__ void scatter(int *p, int *) { p[(threadIdx.x * 37 + 11) % WORDS] = 1; }
__global__ void write_in_one_lane(int *p, int *own) { (threadIdx.x == 70 ? p : own)[threadIdx.x] = 1; }
__global__ void write_in_loop(int *p, int *own) {
    for (int i = threadIdx.x % 32; threadIdx.x < 32 && i < WORDS + own[0]; i += 32)
        p[i] = 1;
}
__global__ void write_with_stride(int *p, int *own) {
    if (threadIdx.x < WORDS / 2)
        p[threadIdx.x * (2 + own[0])] = 1;
}
__global__ void atomic_add_each(int *p, int *) { atomicAdd(p + threadIdx.x, 1); }
__global__ void atomic_add_one(int *p, int *own) { own[threadIdx.x] = atomicAdd(p, 1) < 0; }
__global__ void atomic_add_float(int *p, int *) { atomicAdd((float *)p + threadIdx.x, 1.0f); }
__global__ void compare_and_swap(int *p, int *) { atomicCAS(p + threadIdx.x, UNTOUCHED, 1); }

__device__ __noinline__ void set_through_generic(int *p, int index) { p[index] = 1; }
__global__ void write_generic(int *p, int *own) {
    __shared__ int tile[WORDS];
    set_through_generic(tile, threadIdx.x);
    set_through_generic(p, threadIdx.x);
    own[threadIdx.x] = tile[threadIdx.x];
}
__global__ void copy_with_memcpy(int *p, int *own) {
    if (threadIdx.x == 0)
        memcpy(p, own, BYTES + own[0]);
}
__global__ void copy_async(int *p, int *own) {
    __shared__ __align__(16) int tile[WORDS];
    __pipeline_memcpy_async(tile + threadIdx.x, p + threadIdx.x, sizeof(int));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    own[threadIdx.x] = tile[threadIdx.x];
}
__global__ void load_matrix(int *p, int *own) {
    using namespace nvcuda::wmma;
    if (threadIdx.x >= 32)
        return;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    load_matrix_sync(a, (half *)p, 16);
    own[threadIdx.x] = __half_as_ushort(a.x[0]);
}
__global__ void store_matrix(int *p, int *) {
    using namespace nvcuda::wmma;
    if (threadIdx.x >= 32)
        return;
    fragment<accumulator, 16, 16, 16, int> c;
    fill_fragment(c, 1);
    store_matrix_sync(p, c, 16, mem_row_major);
}
__global__ void write_after_barrier(int *p, int *own) {
    __shared__ int tile[WORDS];
    tile[threadIdx.x] = own[threadIdx.x] + 1;
    __syncthreads();
    p[threadIdx.x] = tile[WORDS - 1 - threadIdx.x];
}
__device__ int depth_of(int *p, int depth) { return depth == 0 ? p[threadIdx.x] : 1 + depth_of(p, depth - 1) * 3 % 5; }
__global__ void read_in_recursion(int *p, int *own) { own[threadIdx.x] = depth_of(p, threadIdx.x % 4); }

using Use = void (*)(int *, int *);
#define NAMED(name) {#name, name}
const std::pair<std::string, Use> USES[] = {
    NAMED(read_each),         NAMED(write_each),        NAMED(read_one),          NAMED(write_one),
    NAMED(read_only_cache),   NAMED(read_volatile),     NAMED(write_bytes),       NAMED(write_vectors),
    NAMED(gather),            NAMED(scatter),           NAMED(write_in_one_lane), NAMED(write_in_loop),
    NAMED(write_with_stride), NAMED(atomic_add_each),   NAMED(atomic_add_one),    NAMED(atomic_add_float),
    NAMED(compare_and_swap),  NAMED(write_generic),     NAMED(copy_with_memcpy),  NAMED(copy_async),
    NAMED(load_matrix),       NAMED(store_matrix),      NAMED(write_after_barrier), NAMED(read_in_recursion),
};

// ---- The memory that it is given.

int *device_words(size_t bytes = BYTES) {
    int *words;
    OK(cudaMalloc(&words, bytes));
    OK(cudaMemset(words, 0, bytes));
    return words;
}

int *filled(void *memory) {
    std::fill_n((int *)memory, WORDS, UNTOUCHED);
    return (int *)memory;
}

int changed_words(const int *words) { return WORDS - std::count(words, words + WORDS, UNTOUCHED); }

int sum_on_device(const int *words) {
    int copy[WORDS];
    OK(cudaMemcpy(copy, words, BYTES, cudaMemcpyDefault));
    unsigned sum = 0;
    for (int word : copy)
        sum += word;
    return sum;
}

// Prints the result, and then what has become of `host`, if that is given, and of the kernel's own memory.
void launch(Use use, int *p, const int *host, int *own = device_words()) {
    use<<<1, WORDS>>>(p, own);
    bool is_good = finish();
    if (host)
        printf(", %d host words changed", changed_words(host));
    if (is_good)
        printf(", sum %d", sum_on_device(own));
}

void *pages(size_t bytes) { return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

int *heap() { return filled(aligned_alloc(256, BYTES)); }

int *pinned() {
    void *memory;
    OK(cudaMallocHost(&memory, BYTES));
    return filled(memory);
}

int *registered() {
    int *words = filled(pages(4096));
    OK(cudaHostRegister(words, 4096, cudaHostRegisterDefault));
    return words;
}

alignas(256) int host_global[WORDS];
alignas(256) thread_local int host_thread_local[WORDS];
alignas(256) const int host_constants[WORDS] = {1, 2, 3};

struct Mapping {
    CUdeviceptr address = 0;
    size_t bytes = 0;
    CUmemGenericAllocationHandle memory = 0;

    // Reserves twice as much as `map` maps.
    Mapping() {
        OK(cudaFree(nullptr));
        OK(cuMemGetAllocationGranularity(&bytes, &properties(), CU_MEM_ALLOC_GRANULARITY_MINIMUM));
        OK(cuMemAddressReserve(&address, 2 * bytes, 0, 0, 0));
    }
    static CUmemAllocationProp &properties() {
        static CUmemAllocationProp properties = {};
        properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        return properties;
    }
    Mapping &map() {
        OK(cuMemCreate(&memory, bytes, &properties(), 0));
        OK(cuMemMap(address, bytes, 0, memory, 0));
        return *this;
    }
    Mapping &allow(CUmemAccess_flags flags) {
        CUmemAccessDesc access = {properties().location, flags};
        OK(cuMemSetAccess(address, bytes, &access, 1));
        return *this;
    }
    Mapping &map_zeros() {
        map().allow(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        OK(cuMemsetD8(address, 0, bytes));
        OK(cudaDeviceSynchronize());
        return *this;
    }
    Mapping &unmap() {
        OK(cuMemUnmap(address, bytes));
        return *this;
    }
    int *words() const { return (int *)address; }
};

// Each of these gives a use some memory.
void on_heap(Use use) {
    int *words = heap();
    launch(use, words, words);
}
void on_pinned(Use use) {
    int *words = pinned();
    launch(use, words, words);
}
void on_registered(Use use) {
    int *words = registered();
    launch(use, words, words);
}
void on_large_heap_block(Use use) {
    int *words = filled(aligned_alloc(256, 64 * MiB));
    launch(use, words, words);
}
void on_vector(Use use) {
    std::vector<int> words(WORDS, UNTOUCHED);
    launch(use, words.data(), words.data());
}
void on_stack(Use use) {
    alignas(256) int words[WORDS];
    launch(use, filled(words), words);
}
void on_other_threads_stack(Use use) { std::thread(on_stack, use).join(); }
void on_host_global(Use use) { launch(use, filled(host_global), host_global); }
void on_thread_local(Use use) { launch(use, filled(host_thread_local), host_thread_local); }
void on_host_constants(Use use) { launch(use, (int *)host_constants, nullptr); }
void on_mapped_pages(Use use) {
    int *words = filled(pages(4096));
    launch(use, words, words);
}
void on_unregistered_again(Use use) {
    int *words = registered();
    write_each<<<1, WORDS>>>(words, nullptr);
    OK(cudaDeviceSynchronize());
    OK(cudaHostUnregister(words));
    launch(use, filled(words), words);
}
void on_beyond_registration(Use use) {
    char *memory = (char *)pages(8 * MiB);
    OK(cudaHostRegister(memory, 4096, cudaHostRegisterDefault));
    int *words = filled(memory + 6 * MiB);
    launch(use, words, words);
}
void on_next_page_after_registration(Use use) {
    char *memory = (char *)pages(8192);
    OK(cudaHostRegister(memory, 4096, cudaHostRegisterDefault));
    int *words = filled(memory + 4096);
    launch(use, words, words);
}
void on_rest_of_registered_page(Use use) {
    char *memory = (char *)pages(4096);
    OK(cudaHostRegister(memory, 64, cudaHostRegisterDefault));
    int *words = filled(memory + 2048);
    launch(use, words, words);
}
// Loading a kernel allocates, and so could bring freed addresses back into use. This gives its own memory.
int *load_first(Use use) {
    cudaFuncAttributes attributes;
    OK(cudaFuncGetAttributes(&attributes, use));
    return device_words();
}
void on_freed_large_pinned(Use use) {
    int *own = load_first(use), *words;
    OK(cudaMallocHost(&words, 32 * MiB));
    OK(cudaFreeHost(words));
    launch(use, words, nullptr, own);
}
void on_freed_large_block(Use use) {
    int *own = load_first(use), *words = device_words(32 * MiB);
    OK(cudaFree(words));
    launch(use, words + MiB, nullptr, own);
}
void on_freed_trimmed_pool_block(Use use) {
    int *own = load_first(use), *words;
    OK(cudaMallocAsync(&words, 64 * MiB, 0));
    OK(cudaFreeAsync(words, 0));
    OK(cudaDeviceSynchronize());
    launch(use, words + MiB, nullptr, own);
}
void on_freed_block_of_2_mib(Use use) {
    int *own = load_first(use), *words = device_words(2 * MiB);
    OK(cudaFree(words));
    launch(use, words, nullptr, own);
}
void on_freed_small_block(Use use) {
    int *own = load_first(use), *words = device_words();
    OK(cudaFree(words));
    launch(use, words, nullptr, own);
}
void on_padding_of_large_block(Use use) {
    int *own = load_first(use), *words = device_words(3 * MiB);
    launch(use, words + 3 * MiB / sizeof(int), nullptr, own);
}
void on_null(Use use) { launch(use, nullptr, nullptr); }
void on_small_number(Use use) { launch(use, (int *)0x12300, nullptr); }
void on_truncated_pointer(Use use) { launch(use, (int *)(size_t)(unsigned)(size_t)device_words(), nullptr); }
void on_far_overrun(Use use) { launch(use, device_words() + (size_t(1) << 36), nullptr); }
void on_reserved_addresses(Use use) { launch(use, Mapping().words(), nullptr); }
void on_mapping_without_access(Use use) { launch(use, Mapping().map().words(), nullptr); }
void on_mapping_with_access_withdrawn(Use use) {
    launch(use, Mapping().map_zeros().allow(CU_MEM_ACCESS_FLAGS_PROT_NONE).words(), nullptr);
}
void on_read_only_mapping(Use use) {
    launch(use, Mapping().map_zeros().allow(CU_MEM_ACCESS_FLAGS_PROT_READ).words(), nullptr);
}
void on_unmapped_again(Use use) { launch(use, Mapping().map_zeros().unmap().words(), nullptr); }
void on_beyond_mapping(Use use) {
    Mapping mapping;
    launch(use, mapping.map_zeros().words() + mapping.bytes / sizeof(int), nullptr);
}
void on_mapping(Use use) { launch(use, Mapping().map_zeros().words(), nullptr); }
void on_pool_block(Use use) {
    int *words;
    OK(cudaMallocAsync(&words, BYTES, 0));
    OK(cudaMemsetAsync(words, 0, BYTES, 0));
    launch(use, words, nullptr);
}
void on_registered_stack(Use use) {
    alignas(256) int words[WORDS];
    OK(cudaHostRegister(filled(words), BYTES, cudaHostRegisterDefault));
    launch(use, words, words);
}
void on_registered_global(Use use) {
    OK(cudaHostRegister(filled(host_global), BYTES, cudaHostRegisterDefault));
    launch(use, host_global, host_global);
}
void on_two_registrations(Use use) {
    char *memory = (char *)pages(8192);
    OK(cudaHostRegister(memory, 4096, cudaHostRegisterDefault));
    OK(cudaHostRegister(memory + 4096, 4096, cudaHostRegisterDefault));
    int *words = filled(memory + 4096 - 112 * sizeof(int));
    launch(use, words, words);
}

void add_combinations() {
    auto add = [](std::string name, void (*on)(Use), Use use) { add_case(name, [=] { on(use); }); };
    for (auto &[name, use] : USES) {
        add(name + "_on_heap", on_heap, use);
        add("legal_" + name + "_on_pinned", on_pinned, use);
        add("legal_" + name + "_on_registered", on_registered, use);
    }
    using Memory = std::pair<std::string, void (*)(Use)>;
    for (auto &[name, on] : std::initializer_list<Memory>{
             NAMED(on_large_heap_block), NAMED(on_vector), NAMED(on_stack), NAMED(on_other_threads_stack),
             NAMED(on_host_global), NAMED(on_thread_local), NAMED(on_host_constants), NAMED(on_mapped_pages),
             NAMED(on_unregistered_again), NAMED(on_beyond_registration), NAMED(on_next_page_after_registration),
             NAMED(on_rest_of_registered_page), NAMED(on_freed_large_pinned), NAMED(on_freed_large_block),
             NAMED(on_freed_trimmed_pool_block), NAMED(on_freed_block_of_2_mib), NAMED(on_freed_small_block),
             NAMED(on_padding_of_large_block), NAMED(on_null),
             NAMED(on_small_number), NAMED(on_truncated_pointer), NAMED(on_far_overrun), NAMED(on_reserved_addresses),
             NAMED(on_mapping_without_access), NAMED(on_mapping_with_access_withdrawn), NAMED(on_unmapped_again),
             NAMED(on_beyond_mapping)}) {
        add("read_" + name, on, read_each);
        add("write_" + name, on, write_each);
    }
    add("legal_read_on_read_only_mapping", on_read_only_mapping, read_each);
    add("write_on_read_only_mapping", on_read_only_mapping, write_each);
    add("atomic_on_read_only_mapping", on_read_only_mapping, atomic_add_each);
    for (auto &[name, on] : std::initializer_list<Memory>{NAMED(on_mapping), NAMED(on_pool_block),
                                                          NAMED(on_registered_stack), NAMED(on_registered_global),
                                                          NAMED(on_two_registrations)}) {
        add("legal_read_" + name, on, read_each);
        add("legal_write_" + name, on, write_each);
    }
}

// ---- Host pointers that reach a kernel in less obvious ways.

struct Image {
    int *pixels;
};
__global__ void write_through_member(Image *image) { image->pixels[threadIdx.x] = 1; }

void copy_image_shallowly(int *words) {
    Image image = {words}, *copy = (Image *)device_words();
    OK(cudaMemcpy(copy, &image, sizeof image, cudaMemcpyHostToDevice));
    write_through_member<<<1, WORDS>>>(copy);
    finish();
    printf(", %d host words changed", changed_words(words));
}
CASE(shallow_copy_of_a_structure) { copy_image_shallowly(heap()); }
CASE(legal_shallow_copy_with_pinned_member) { copy_image_shallowly(pinned()); }

CASE(structure_on_the_host_with_device_member) {
    Image image = {device_words()};
    write_through_member<<<1, WORDS>>>(&image);
    finish();
}

__global__ void write_rows(int **rows) { rows[threadIdx.x % 4][threadIdx.x] = 1; }
CASE(table_of_device_rows_on_the_host) {
    int *rows[4] = {device_words(), device_words(), device_words(), device_words()};
    write_rows<<<1, WORDS>>>(rows);
    finish();
}
CASE(legal_table_of_rows_of_every_kind) {
    int *rows[4] = {device_words(), pinned(), registered(), Mapping().map_zeros().words()};
    int **table = (int **)device_words();
    OK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
    write_rows<<<1, WORDS>>>(table);
    finish();
    for (int *row : rows)
        printf(", sum %d", sum_on_device(row));
}

__global__ void add_by_reference(const int &amount, int *own) { own[threadIdx.x] += amount; }
CASE(reference_parameter) {
    int amount = 3;
    add_by_reference<<<1, WORDS>>>(amount, device_words());
    finish();
}

__device__ int device_global[WORDS];
CASE(address_of_device_variable_taken_on_the_host) { launch(write_each, device_global, nullptr); }
CASE(legal_address_of_device_variable) {
    int *words;
    OK(cudaGetSymbolAddress((void **)&words, device_global));
    launch(write_each, words, nullptr);
    printf(", sum %d", sum_on_device(words));
}

struct Shape {
    __host__ __device__ virtual int sides() const { return 3; }
};
__global__ void ask_sides(Shape *shape, int *own) { own[threadIdx.x] = shape->sides(); }
CASE(virtual_table_of_the_host) {
    Shape shape, *copy = (Shape *)device_words();
    OK(cudaMemcpy(copy, &shape, sizeof shape, cudaMemcpyHostToDevice));
    ask_sides<<<1, 32>>>(copy, device_words());
    finish();
}

__global__ void print_text(const char *text) { printf("[%s] ", text); }
CASE(printf_of_host_text) {
    print_text<<<1, 1>>>(strdup("text"));
    finish();
}
CASE(legal_printf_of_pinned_text) {
    print_text<<<1, 1>>>(strcpy((char *)pinned(), "text"));
    finish();
}

CASE(host_pointer_in_a_graph) {
    int *words = heap();
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    write_each<<<1, WORDS, 0, stream>>>(words, nullptr);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, stream));
    finish();
    printf(", %d host words changed", changed_words(words));
}

__global__ void write_if(int *p, int is_wanted) {
    if (is_wanted)
        p[threadIdx.x] = 1;
}
CASE(legal_host_pointer_that_is_not_used) {
    write_if<<<1, WORDS>>>(heap(), 0);
    finish();
}

__global__ void prefetch(int *p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }
CASE(legal_prefetch_of_host_pointer) {
    prefetch<<<1, 32>>>(heap());
    finish();
}

__global__ void write_at_distance(int *base, long long words) { base[words + threadIdx.x] = 1; }
CASE(legal_distance_from_device_to_pinned_memory) {
    int *base = device_words(), *words = pinned();
    write_at_distance<<<1, WORDS>>>(base, words - base);
    finish();
    printf(", %d host words changed", changed_words(words));
}

__global__ void use_device_heap(int *own) {
    int *word = (int *)malloc(sizeof(int));
    *(volatile int *)word = 2;
    own[threadIdx.x] = *(volatile int *)word;
    free(word);
}
CASE(legal_heap_of_the_device) {
    int *own = device_words();
    use_device_heap<<<1, WORDS>>>(own);
    finish();
    printf(", sum %d", sum_on_device(own));
}

CASE(fault_with_signals_blocked) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    on_reserved_addresses(write_each);
}

// ---- What a block holds when it is allocated again.

void allocate_again(size_t bytes, bool has_neighbour) {
    if (has_neighbour)
        device_words();
    char *block;
    OK(cudaMalloc(&block, bytes));
    OK(cudaMemset(block, 1, bytes));
    OK(cudaFree(block));
    OK(cudaMalloc(&block, bytes));
    std::vector<char> content(bytes);
    OK(cudaMemcpy(content.data(), block, bytes, cudaMemcpyDeviceToHost));
    printf("%zu%% zeros", std::count(content.begin(), content.end(), 0) * 100 / bytes);
}
CASE(small_block_again_beside_another) { allocate_again(4096, true); }
CASE(small_block_again_alone) { allocate_again(4096, false); }
CASE(block_just_under_2_mib_again_beside_another) { allocate_again(2 * MiB - 1024 - BYTES, true); }
CASE(block_of_2_mib_again) { allocate_again(2 * MiB, true); }
CASE(block_of_8_mib_again) { allocate_again(8 * MiB, true); }

CASE(last_small_block_freed) {
    cudaFuncAttributes attributes;
    OK(cudaFuncGetAttributes(&attributes, write_each));
    int *words = device_words();
    OK(cudaFree(words));
    write_each<<<1, WORDS>>>(words, nullptr);
    finish();
}

// ---- Shared and local memory, through generic pointers.

__device__ __noinline__ void fill_through_generic(int *p, int words) {
    for (int i = threadIdx.x; i < words; i += blockDim.x)
        p[i] = 1;
}
__device__ __noinline__ int get_through_generic(const int *p, int index) { return p[index]; }

__global__ void fill_dynamic_shared(int *own, int words) {
    extern __shared__ int tile[];
    fill_through_generic(tile, words);
    fill_through_generic(own, 1);
    __syncthreads();
    own[threadIdx.x] = tile[0];
}
void fill_shared(int words, int shared_bytes) {
    int *own = device_words();
    fill_dynamic_shared<<<1, WORDS, shared_bytes>>>(own, words);
    if (finish())
        printf(", sum %d", sum_on_device(own));
}
CASE(dynamic_shared_size_forgotten) { fill_shared(2048, 0); }
CASE(dynamic_shared_size_forgotten_for_a_large_tile) { fill_shared(32768, 0); }
CASE(dynamic_shared_size_in_words) { fill_shared(8192, 8192); }
CASE(legal_dynamic_shared_size) { fill_shared(8192, 8192 * sizeof(int)); }

__global__ void read_static_shared(int *own, int index) {
    __shared__ int tile[WORDS];
    tile[threadIdx.x] = 2;
    __syncthreads();
    int value = get_through_generic(tile, index) + get_through_generic(own, threadIdx.x);
    own[threadIdx.x] = value;
}
__global__ void read_local(int *own, int index) {
    int mine[16];
    for (int i = 0; i < 16; i++)
        mine[i] = i;
    own[threadIdx.x] = get_through_generic(mine, index) + get_through_generic(own, threadIdx.x);
}
__global__ void write_local(int *own, int index) {
    int mine[16] = {};
    set_through_generic(mine, index);
    set_through_generic(own, threadIdx.x);
    own[threadIdx.x] = mine[3];
}
void index_with(void (*kernel)(int *, int), int index) {
    int *own = device_words();
    kernel<<<1, WORDS>>>(own, index);
    if (finish())
        printf(", sum %d", sum_on_device(own));
}
CASE(shared_read_4_kib_beyond) { index_with(read_static_shared, WORDS + 1024); }
CASE(shared_read_1_mib_beyond) { index_with(read_static_shared, 256 << 10); }
CASE(shared_read_64_kib_before) { index_with(read_static_shared, -(16 << 10)); }
CASE(legal_shared_read_of_last_word) { index_with(read_static_shared, WORDS - 1); }
CASE(local_read_16_kib_beyond) { index_with(read_local, 4 << 10); }
CASE(local_read_1_mib_beyond) { index_with(read_local, 256 << 10); }
CASE(local_write_16_kib_beyond) { index_with(write_local, 4 << 10); }
CASE(local_write_1_mib_before) { index_with(write_local, -(256 << 10)); }
CASE(legal_local_read_of_last_word) { index_with(read_local, 15); }
CASE(legal_local_write) { index_with(write_local, 3); }

__global__ void global_access_of_shared(int *own, int is_atomic) {
    __shared__ int count;
    count = 10;
    __syncthreads();
    int found, *p = own[0] ? own : &count;
    if (is_atomic)
        asm volatile("atom.global.add.u32 %0, [%1], 1;" : "=r"(found) : "l"(p) : "memory");
    else
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(found) : "l"(p) : "memory");
    __syncthreads();
    own[threadIdx.x] = found + count;
}
CASE(global_load_of_shared_address) { index_with(global_access_of_shared, 0); }
CASE(global_atomic_on_shared_address) { index_with(global_access_of_shared, 1); }

// ---- The host, given a device pointer.

void read_on_host(int *words) { printf("read %d", *(volatile int *)words); }
CASE(host_reads_device_memory) { read_on_host(device_words()); }
CASE(host_reads_large_block) { read_on_host(device_words(32 * MiB) + MiB); }
CASE(host_reads_mapping) { read_on_host(Mapping().map_zeros().words()); }
CASE(legal_host_reads_pinned_memory) { read_on_host(pinned()); }
CASE(host_writes_device_memory) { *(volatile int *)device_words() = 1; }
CASE(host_reads_in_another_thread) { std::thread(read_on_host, device_words()).join(); }
CASE(host_copies_with_memcpy) {
    memcpy(host_global, device_words(), BYTES);
    printf("copied %d", host_global[3]);
}
CASE(host_reads_pool_block) {
    int *words;
    OK(cudaMallocAsync(&words, BYTES, 0));
    OK(cudaDeviceSynchronize());
    read_on_host(words);
}
CASE(host_reads_pitched_memory) {
    int *words;
    size_t pitch;
    OK(cudaMallocPitch(&words, &pitch, 100, 10));
    read_on_host(words);
}
CASE(host_reads_device_variable) {
    int *words;
    OK(cudaGetSymbolAddress((void **)&words, device_global));
    read_on_host(words);
}
CASE(host_function_reads_device_memory) {
    OK(cudaLaunchHostFunc(0, [](void *words) { read_on_host((int *)words); }, device_words()));
    finish();
}
CASE(host_sets_member_of_device_structure) {
    Image *image = (Image *)device_words();
    int result = cudaMalloc(&image->pixels, BYTES);
    printf("allocated with %d", result);
}
CASE(host_writes_device_memory_to_a_pipe) {
    int ends[2];
    OK(pipe(ends));
    ssize_t written = write(ends[1], device_words(), 16);
    printf("wrote %zd, %s", written, written < 0 && errno == EFAULT ? "EFAULT" : "no error");
}

int main(int argc, char **argv) {
    add_combinations();
    return run_cases(argc, argv);
}
