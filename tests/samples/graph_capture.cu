// Captures a fork and a join with stream-ordered memory into a graph, and replays it.
#include "sample.h"

__global__ void fill(int *values, int factor) { values[threadIdx.x] = factor * threadIdx.x; }

__global__ void accumulate(int *totals, const int *a, const int *b) {
    totals[threadIdx.x] += a[threadIdx.x] * b[threadIdx.x];
}

int main() {
    const int n = 200, replays = 5;
    Device<int> totals(n), right(n);
    cudaStream_t trunk, branch;
    cudaEvent_t fork, join;
    for (auto stream : {&trunk, &branch}) CHECK(cudaStreamCreate(stream));
    for (auto event : {&fork, &join}) CHECK(cudaEventCreateWithFlags(event, cudaEventDisableTiming));

    int *left;
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal));
    CHECK(cudaEventRecord(fork, trunk));
    CHECK(cudaStreamWaitEvent(branch, fork));
    CHECK(cudaMallocAsync(&left, n * sizeof(int), trunk));
    fill<<<1, n, 0, trunk>>>(left, 2);
    fill<<<1, n, 0, branch>>>(right, 3);
    CHECK(cudaEventRecord(join, branch));
    CHECK(cudaStreamWaitEvent(trunk, join));
    accumulate<<<1, n, 0, trunk>>>(totals, left, right);
    CHECK(cudaFreeAsync(left, trunk));
    CHECK(cudaStreamEndCapture(trunk, &graph));

    std::vector<int> wanted(n);
    SAME(totals.read(), wanted);

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));
    for (int i = 0; i < replays; i++) CHECK(cudaGraphLaunch(executable, trunk));
    for (int i = 0; i < n; i++) wanted[i] = replays * 6 * i * i;
    SAME(totals.read(), wanted);
    CHECK(cudaGraphExecDestroy(executable));
    return passed();
}
