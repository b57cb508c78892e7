// A graph whose conditional node repeats until a kernel in its body ends the loop.
#include "sample.h"

__global__ void collatz_step(cudaGraphConditionalHandle again, int *state) {
    state[0] = state[0] % 2 ? 3 * state[0] + 1 : state[0] / 2;
    cudaGraphSetConditional(again, ++state[1] < 1000 && state[0] != 1);
}

int main() {
    Device<int> state(std::vector<int>{27, 0});
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
    loop.conditional.type = cudaGraphCondTypeWhile, loop.conditional.size = 1;
    CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));

    void *arguments[] = {&loop.conditional.handle, &state.data};
    cudaKernelNodeParams step = {(void *)collatz_step, 1, 1, 0, arguments};
    CHECK(cudaGraphAddKernelNode(&node, loop.conditional.phGraph_out[0], nullptr, 0, &step));

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, nullptr));
    int steps = 0;
    for (int value = 27; value != 1; steps++) value = value % 2 ? 3 * value + 1 : value / 2;
    std::vector<int> wanted = {1, steps};
    SAME(state.read(), wanted);
    return passed();
}
