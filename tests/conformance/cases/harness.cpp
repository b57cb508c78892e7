// What cases use to prepare their objects.

#include "harness.h"
#include "system.h"

#include <chrono>

const char *const PTX = R"(
.version 7.0
.target sm_75
.address_size 64

.visible .global .align 4 .u32 counter = 5;
.visible .global .align 16 .b8 zeros[100];
.visible .const .align 4 .u32 table[3] = {1, 2, 3};

.visible .entry nothing() { ret; }
.visible .entry at_most_64() .maxntid 64, 1, 1 { ret; }
.visible .entry exactly_8_by_4() .reqntid 8, 4, 1 { ret; }
.visible .entry stop() { trap; }
.visible .entry mixed(.param .u8 a, .param .u64 b, .param .u16 c, .param .align 16 .b8 d[32]) { ret; }

// Every thread adds `amount` to the word at `target`.
.visible .entry add(.param .u64 target, .param .u32 amount) {
    .reg .b64 %a;
    .reg .b32 %r;
    ld.param.u64 %a, [target];
    ld.param.u32 %r, [amount];
    red.global.add.u32 [%a], %r;
    ret;
}

// Appends a decimal digit to the word at `target`, which shows the order of launches.
.visible .entry append(.param .u64 target, .param .u32 digit) {
    .reg .b64 %a;
    .reg .b32 %r<2>;
    ld.param.u64 %a, [target];
    ld.param.u32 %r0, [digit];
    ld.global.u32 %r1, [%a];
    mad.lo.u32 %r1, %r1, 10, %r0;
    st.global.u32 [%a], %r1;
    ret;
}

// Adds table[1] to counter.
.visible .entry bump() {
    .reg .b32 %r;
    ld.const.u32 %r, [table + 4];
    red.global.add.u32 [counter], %r;
    ret;
}

// Has 1024 bytes of static shared memory, and stores the size of its dynamic shared memory at `target`.
.visible .entry shares(.param .u64 target) {
    .shared .align 4 .b8 fixed[1024];
    .reg .b64 %a;
    .reg .b32 %r;
    mov.u32 %r, %dynamic_smem_size;
    st.volatile.shared.u32 [fixed + 1020], %r;
    ld.volatile.shared.u32 %r, [fixed + 1020];
    ld.param.u64 %a, [target];
    st.global.u32 [%a], %r;
    ret;
}
)";

Address device(size_t bytes) {
    CUdeviceptr memory;
    OK(cuMemAlloc(&memory, bytes));
    OK(cuMemsetD8(memory, 0, bytes));
    OK(cuStreamSynchronize(nullptr));
    return memory;
}

Address pinned(size_t bytes, unsigned flags) {
    void *memory;
    OK(cuMemHostAlloc(&memory, bytes, flags));
    return memset(memory, 0, bytes);
}

// A spare page follows, so that ranges which cases register never touch one another.
Address pageable(size_t bytes) { return map_pages(bytes + 4096); }

Address counting(size_t bytes) {
    uint8_t *memory = pageable(bytes);
    for (size_t i = 0; i < bytes; i++) memory[i] = uint8_t(i + 1);
    return memory;
}

Address counting_device(size_t bytes) {
    Address memory = device(bytes);
    OK(cuMemcpyHtoD(memory, counting(bytes), bytes));
    OK(cuStreamSynchronize(nullptr));
    return memory;
}

std::vector<uint8_t> download(Address from, size_t bytes) {
    std::vector<uint8_t> copy(bytes);
    OK(cuMemcpyDtoH(copy.data(), from, bytes));
    return copy;
}

unsigned word_at(Address from) { return Address(download(from, 4).data()).word(); }

// Calls a function whose first parameter is its result.
#define MAKE(Type, function, ...)                                                                                      \
    Type made;                                                                                                         \
    OK(function(&made, ##__VA_ARGS__));                                                                                \
    return made

CUcontext current() { MAKE(CUcontext, cuCtxGetCurrent); }
CUcontext new_context(unsigned flags) { MAKE(CUcontext, cuCtxCreate, nullptr, flags, 0); }
CUstream stream(unsigned flags) { MAKE(CUstream, cuStreamCreate, flags); }
CUevent event(unsigned flags) { MAKE(CUevent, cuEventCreate, flags); }
CUgraph graph() { MAKE(CUgraph, cuGraphCreate, 0); }
CUgraphExec instantiate(CUgraph graph, unsigned long long flags) {
    MAKE(CUgraphExec, cuGraphInstantiate, graph, flags);
}
CUmodule module() { MAKE(CUmodule, cuModuleLoadData, PTX); }
CUfunction kernel(const char *name) { MAKE(CUfunction, cuModuleGetFunction, module(), name); }

size_t node_count(CUgraph graph) {
    size_t count;
    OK(cuGraphGetNodes(graph, nullptr, &count));
    return count;
}

size_t edge_count(CUgraph graph) {
    size_t count;
    OK(cuGraphGetEdges(graph, nullptr, nullptr, nullptr, &count));
    return count;
}

void run_graph(CUgraphExec executable) {
    OK(cuGraphLaunch(executable, nullptr));
    OK(cuStreamSynchronize(nullptr));
}

void count_call(void *counter) { ++*static_cast<int *>(counter); }

// The state is never freed, since the stream may outlive the gate.
Gate::Gate(CUstream stream, int milliseconds) : state(new State{milliseconds}) {
    auto hold = [](void *shared) {
        auto state = static_cast<State *>(shared);
        for (int waited = 0; !state->is_open && waited < state->milliseconds; waited++)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        state->has_passed = true;
    };
    OK(cuLaunchHostFunc(stream, hold, state));
}
