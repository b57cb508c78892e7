// A graph counts Collatz steps with a `while` node round an `if`, in memory that the graph allocates.
// nvcc: -arch=sm_75
#include <atomic>
#include <thread>

#include "sample.h"

using Condition = cudaGraphConditionalHandle;

struct State {
    unsigned value, steps;
};

__global__ void begin(State *state, unsigned value) { *state = {value, 0}; }
__global__ void choose(State *state, Condition is_odd) { cudaGraphSetConditional(is_odd, state->value % 2); }
__global__ void rise(State *state) { state->value = 3 * state->value + 1; }
__global__ void fall(State *state) { state->value /= 2; }
__global__ void count(State *state, Condition goes_on) {
    state->steps++;
    cudaGraphSetConditional(goes_on, state->value != 1);
}

// Captures what `work` puts in a stream into an existing graph.
template <class Work> void fill(cudaGraph_t graph, Work work) {
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed));
    work(stream);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaStreamDestroy(stream));
}

// Adds a conditional node at a capturing stream's end, and gives its bodies.
cudaGraph_t *branch(cudaStream_t stream, Condition condition, cudaGraphConditionalNodeType type, unsigned bodies) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    cudaGraphNode_t node;
    const cudaGraphNode_t *last;
    size_t count;
    CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, nullptr, &count));
    cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
    params.conditional = {condition, type, bodies};
    CHECK(cudaGraphAddNode(&node, graph, last, nullptr, count, &params));
    CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
    return params.conditional.phGraph_out;
}

cudaGraph_t collatz(unsigned value, State *result) {
    cudaGraph_t graph, *loop, *arms;
    Condition goes_on, is_odd;
    State *state;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphConditionalHandleCreate(&goes_on, graph, 1, cudaGraphCondAssignDefault));
    fill(graph, [&](cudaStream_t stream) {
        CHECK(cudaMallocAsync(&state, sizeof *state, stream));
        begin<<<1, 1, 0, stream>>>(state, value);
        loop = branch(stream, goes_on, cudaGraphCondTypeWhile, 1);
        CHECK(cudaMemcpyAsync(result, state, sizeof *state, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaFreeAsync(state, stream));
    });
    CHECK(cudaGraphConditionalHandleCreate(&is_odd, loop[0]));
    fill(loop[0], [&](cudaStream_t stream) {
        choose<<<1, 1, 0, stream>>>(state, is_odd);
        arms = branch(stream, is_odd, cudaGraphCondTypeIf, 2);
        count<<<1, 1, 0, stream>>>(state, goes_on);
    });
    fill(arms[0], [&](cudaStream_t stream) { rise<<<1, 1, 0, stream>>>(state); });
    fill(arms[1], [&](cudaStream_t stream) { fall<<<1, 1, 0, stream>>>(state); });
    return graph;
}

std::atomic<bool> is_released;

int main() {
    State *result;
    CHECK(cudaMallocHost(&result, sizeof *result));
    cudaGraph_t graph = collatz(27, result);
    cudaUserObject_t object;
    CHECK(
        cudaUserObjectCreate(&object, nullptr, [](void *) { is_released = true; }, 1, cudaUserObjectNoDestructorSync));
    CHECK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));

    for (bool is_last : {false, true}) {
        *result = {};
        CHECK(cudaGraphLaunch(executable, 0));
        REQUIRE(!is_released);
        if (is_last) CHECK(cudaGraphExecDestroy(executable));
        CHECK(cudaDeviceSynchronize());
        REQUIRE(result->value == 1 && result->steps == 111);
    }
    while (!is_released) std::this_thread::yield();
    return passed();
}
