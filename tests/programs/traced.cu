// `traced SCENARIO` does something for the trace and the summary to show.
#include "../samples/sample.h"

#include <csignal>
#include <cuda.h>
#include <map>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

constexpr size_t MiB = 1 << 20;
constexpr char EMPTY_KERNEL[] = ".version 7.0\n.target sm_60\n.address_size 64\n.entry empty() { ret; }";

__global__ void scale(float *values, int count) {
    if (threadIdx.x < count) values[threadIdx.x] *= 2;
}

__global__ void linger(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}

// Two streams, copies in several forms, a graph, and one allocation that is never freed.
void work() {
    float *values, *leaked;
    std::vector<float> host(1024, 1);
    cudaStream_t stream;
    CHECK(cudaMalloc(&values, 3 * MiB));
    CHECK(cudaMalloc(&leaked, MiB));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMemcpy(values, host.data(), 4096, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpy2D(leaked, 512, values, 512, 100, 3, cudaMemcpyDeviceToDevice));
    scale<<<2, 64>>>(leaked, 37);
    CHECK(cudaDeviceSynchronize());

    // The second launch keeps its name, though other code is unloaded before it.
    CUmodule module;
    CHECK(cuModuleLoadData(&module, EMPTY_KERNEL));
    linger<<<1, 1, 0, stream>>>(50'000'000);
    CHECK(cuModuleUnload(module));
    linger<<<1, 1, 0, stream>>>(50'000'000);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    scale<<<1, 32, 0, stream>>>(values, 32);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));

    std::thread([&] { CHECK(cudaMemcpy(host.data(), values, 2048, cudaMemcpyDefault)); }).join();
    REQUIRE(host[0] == 2 && host[32] == 1);
    CHECK(cudaFree(values));
}

// Arguments of each kind, in calls that succeed and in calls that fail.
void arguments() {
    CUmodule module;
    CUfunction function;
    CUevent event;
    CUarray array;
    CUtexObject texture;
    // The call is refused before anything reads the name.
    EXPECT(cuModuleLoad(&module, (const char *)0x10000), CUDA_ERROR_NOT_INITIALIZED);
    CHECK(cudaFree(nullptr));
    CHECK(cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
    CUDA_ARRAY_DESCRIPTOR shape{16, 8, CU_AD_FORMAT_FLOAT, 1};
    CHECK(cuArrayCreate(&array, &shape));
    CUDA_RESOURCE_DESC resource{CU_RESOURCE_TYPE_ARRAY, {array}};
    CUDA_TEXTURE_DESC sampling{};
    sampling.borderColor[1] = NAN;
    CHECK(cuTexObjectCreate(&texture, &resource, &sampling, nullptr));

    CHECK(cuModuleLoadData(&module, EMPTY_KERNEL));
    EXPECT(cuModuleGetFunction(&function, module, "a\"\\\n\x1b[2J\xff"), CUDA_ERROR_NOT_FOUND);
    CHECK(cuModuleGetFunction(&function, module, "empty"));
    CUlaunchAttribute priority{CU_LAUNCH_ATTRIBUTE_PRIORITY};
    priority.value.priority = -1;
    CUlaunchConfig config{1, 1, 1, 4096, 1, 1, 0, nullptr, &priority, 1};
    EXPECT(cuLaunchKernelEx(&config, function, nullptr, nullptr), CUDA_ERROR_INVALID_VALUE);
}

// Is killed in the middle of a call.
void killed() {
    scale<<<1, 1>>>(Device<float>(1), 1);
    CHECK(cudaLaunchHostFunc(0, [](void *) { usleep(300'000), kill(getpid(), SIGKILL); }, nullptr));
    cudaDeviceSynchronize();
}

// Each of three processes makes calls on two threads. The driver has been called before the fork, but not started.
void family() {
    int version, status;
    CHECK(cuDriverGetVersion(&version));
    for (int child = 0; child < 3; child++) {
        if (fork() != 0) continue;
        CHECK(cuInit(0));
        auto count = [] {
            for (int i = 0, devices; i < 1000; i++) CHECK(cuDeviceGetCount(&devices));
        };
        std::thread other(count);
        count();
        other.join();
        exit(0);
    }
    while (wait(&status) > 0) REQUIRE(status == 0);
}

// Frees in every way that there is, the last time after `main`, and leaves one block to a reset.
void tidy() {
    static struct Late {
        CUdeviceptr block;
        ~Late() { cuMemFree(block); }
    } late;
    void *block;
    CHECK(cudaMalloc(&block, 5 * MiB));
    CHECK(cudaDeviceReset());
    CHECK(cudaMallocAsync(&block, 2 * MiB, 0));
    CHECK(cudaFreeAsync(block, 0));
    CHECK(cudaMallocHost(&block, MiB));
    CHECK(cudaFreeHost(block));
    CHECK(cuMemAlloc(&late.block, 4 * MiB));
}

int main(int, char **words) {
    std::map<std::string, void (*)()>{
        {"work", work}, {"arguments", arguments}, {"killed", killed}, {"family", family}, {"tidy", tidy}}
        .at(words[1])();
    return passed();
}
