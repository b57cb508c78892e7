// Launches one kernel and checks it. The argument chooses how it goes on from there.

#include <signal.h>
#include <string.h>
#include <unistd.h>

__global__ void answer(int *result) { *result = 42; }

int main(int count, char **arguments) {
    auto is_asked = [&](const char *word) { return count > 1 && !strcmp(arguments[1], word); };
    int *result, copy = 0;
    cudaStream_t stream;
    cudaMalloc(&result, sizeof copy);
    cudaStreamCreate(&stream);
    if (is_asked("allocate")) return 0;

    bool captures = is_asked("capture") || is_asked("replay");
    if (captures) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    answer<<<1, 1, 0, stream>>>(result);
    if (captures) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamEndCapture(stream, &graph);
        if (cudaGraphInstantiate(&executable, graph) != cudaSuccess) return 1;
        if (is_asked("capture")) return 0;
        for (int i = 0; i < 3; i++) cudaGraphLaunch(executable, stream);
    }
    cudaMemcpy(&copy, result, sizeof copy, cudaMemcpyDeviceToHost);

    if (is_asked("kill")) raise(SIGKILL);
    if (is_asked("_exit")) _exit(0);
    return copy == 42 ? 0 : 1;
}
