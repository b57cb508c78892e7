// One process waits for an event that another has recorded behind work that is still held up.
#include <sys/wait.h>
#include <unistd.h>

#include "sample.h"

int to_child[2], to_parent[2];

template <class T> void send(int *pipe, T message) {
    REQUIRE(write(pipe[1], &message, sizeof message) == sizeof message);
}

template <class T> T receive(int *pipe) {
    T message;
    REQUIRE(read(pipe[0], &message, sizeof message) == sizeof message);
    return message;
}

void child() {
    close(to_child[1]);
    cudaEvent_t event;
    int *word, seen;
    CHECK(cudaIpcOpenEventHandle(&event, receive<cudaIpcEventHandle_t>(to_child)));
    CHECK(cudaIpcOpenMemHandle((void **)&word, receive<cudaIpcMemHandle_t>(to_child), cudaIpcMemLazyEnablePeerAccess));
    for (int round = 1; round <= 2; round++) {
        receive<char>(to_child);
        EXPECT(cudaEventQuery(event), cudaErrorNotReady);
        CHECK(cudaStreamWaitEvent(0, event));
        send(to_parent, 'g');
        CHECK(cudaMemcpy(&seen, word, sizeof seen, cudaMemcpyDeviceToHost));
        REQUIRE(seen == round);
        CHECK(cudaEventQuery(event));
        send(to_parent, 'd');
    }
    exit(0);
}

int main() {
    REQUIRE(!pipe(to_child) && !pipe(to_parent));
    if (!fork()) child();
    close(to_parent[1]);
    Device<int> word(1);
    cudaEvent_t event;
    cudaIpcEventHandle_t event_handle;
    cudaIpcMemHandle_t memory_handle;
    CHECK(cudaIpcGetMemHandle(&memory_handle, word));
    CHECK(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    CHECK(cudaIpcGetEventHandle(&event_handle, event));
    send(to_child, event_handle), send(to_child, memory_handle);
    for (int round = 1; round <= 2; round++) {
        CHECK(cudaLaunchHostFunc(0, [](void *) { receive<char>(to_parent); }, nullptr));
        CHECK(cudaMemsetAsync(word, round, 1));
        CHECK(cudaEventRecord(event));
        send(to_child, 'r');
        CHECK(cudaEventSynchronize(event));
        receive<char>(to_parent);
    }
    int status;
    REQUIRE(wait(&status) > 0 && status == 0);
    return passed();
}
