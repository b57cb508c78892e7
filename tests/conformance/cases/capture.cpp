// Capturing streams into graphs, and what invalidates a capture.

#include "graphs.h"

constexpr CUstreamCaptureMode GLOBAL = CU_STREAM_CAPTURE_MODE_GLOBAL,
                              THREAD_LOCAL = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                              RELAXED = CU_STREAM_CAPTURE_MODE_RELAXED;

static CUstreamCaptureStatus status_of(CUstream stream) {
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    return status;
}

// A stream that is capturing, with what cases need made beforehand, while that is still allowed.
struct Capture {
    Address word = device(), host = pinned();
    CUfunction function = Append::function();
    CUevent fork = event(), join = event();
    CUstream origin, side = stream();
    CUgraph graph = nullptr;

    explicit Capture(CUstreamCaptureMode mode = GLOBAL, CUstream on = stream()) : origin(on) {
        OK(cuStreamBeginCapture(origin, mode));
    }
    ~Capture() { end(); }
    CUresult end() { return cuStreamEndCapture(origin, &graph); }
    CUresult append(unsigned digit, CUstream on = nullptr) {
        return launch(function, on ? on : origin, 1, word, digit);
    }
    void fork_side() { OK(cuEventRecord(fork, origin)), OK(cuStreamWaitEvent(side, fork, 0)); }
    void join_side() { OK(cuEventRecord(join, side)), OK(cuStreamWaitEvent(origin, join, 0)); }
    unsigned replay() { return run_graph(instantiate(graph)), word_at(word); }
    void describe() {
        OK(end());
        for (CUgraphNode node : nodes_of(graph)) SHOW(type_of(node));
        SHOW(edge_count(graph));
    }
};

// Makes a call during a capture, and shows what that did to the capture.
#define DURING(mode, ...)                                                                                              \
    {                                                                                                                  \
        Capture c(mode, stream());                                                                                     \
        CALL(__VA_ARGS__);                                                                                             \
        SHOW(status_of(c.origin));                                                                                     \
    }

CASE(nothing_captured) {
    Capture c;
    SHOW(status_of(c.origin));
    CALL(c.end());
    SHOW(node_count(c.graph));
    SHOW(status_of(c.origin));
}
CASE(work_is_not_run) {
    Capture c;
    CALL(c.append(1));
    CALL(c.append(2));
    c.describe();
    SHOW(word_at(c.word));
    SHOW(c.replay());
}
CASE(copies_and_memsets) {
    Capture c;
    CALL(cuMemsetD8Async(c.word, 1, 2, c.origin));
    CALL(cuMemcpyDtoHAsync(c.host, c.word, 4, c.origin));
    c.describe();
    c.replay();
    HOST_BYTES(c.host, 4);
}
CASE(empty_copy) {
    Capture c;
    CALL(cuMemcpyDtoHAsync(c.host, c.word, 0, c.origin));
    CALL(cuMemsetD8Async(c.word, 0, 0, c.origin));
    c.describe();
}
CASE(pageable_copy) {
    auto h = pageable();
    Capture c;
    CALL(cuMemcpyHtoDAsync(c.word, h, 4, c.origin));
    c.describe();
    h.word() = 8;
    SHOW(c.replay());
}
CASE(host_function) {
    Capture c;
    CALL(cuLaunchHostFunc(c.origin, count_call, &(i = 0)));
    c.describe();
    SHOW(i);
    c.replay();
    SHOW(i);
}
CASE(write_value) {
    Capture c;
    CALL(cuStreamWriteValue32(c.origin, c.word, 4, 0));
    c.describe();
    SHOW(c.replay());
}
CASE(ordered_allocation) {
    Capture c;
    CALL(cuMemAllocAsync(&p, 64, c.origin));
    CALL(cuMemsetD32Async(p, 6, 1, c.origin));
    CALL(cuMemcpyDtoDAsync(c.word, p, 4, c.origin));
    CALL(cuMemFreeAsync(p, c.origin));
    c.describe();
    SHOW(c.replay());
}
CASE(free_of_outside_memory) {
    OK(cuMemAllocAsync(&p, 64, 0));
    DURING(GLOBAL, cuMemFreeAsync(p, c.origin))
}
CASE(graph_launch) {
    x = instantiate(graph());
    DURING(GLOBAL, cuGraphLaunch(x, c.origin))
}
CASE(callback) {
    DURING(GLOBAL, cuStreamAddCallback(c.origin, [](CUstream, CUresult, void *) {}, 0, 0))
}
CASE(per_thread_stream) {
    Capture c(GLOBAL, CU_STREAM_PER_THREAD);
    CALL(c.append(3));
    CALL(c.end());
    SHOW(c.replay());
}
CASE(legacy_stream) {
    EACH (handle, 0, 1) CALL(cuStreamBeginCapture(handle, GLOBAL));
    SHOW(status_of(0));
}
CASE(unknown_mode) { CALL(cuStreamBeginCapture(stream(), Any(9))); }
CASE(begin_twice) { DURING(GLOBAL, cuStreamBeginCapture(c.origin, GLOBAL)) }
CASE(end_without_begin) {
    CALL(cuStreamEndCapture(stream(), &g));
    SHOW(g);
}
CASE(end_into_null) { DURING(GLOBAL, cuStreamEndCapture(c.origin, 0)) }
CASE(status_into_null) {
    CALL(cuStreamIsCapturing(stream(), 0));
    CALL(cuStreamGetCaptureInfo(stream(), 0, 0, 0, 0, 0, 0));
}
CASE(stream_is_usable_afterwards) {
    Capture c;
    OK(c.end());
    CALL(c.append(5));
    SHOW(word_at(c.word));
    CALL(cuStreamBeginCapture(c.origin, GLOBAL));
}
CASE(fork_and_join) {
    Capture c;
    OK(c.append(1));
    c.fork_side();
    SHOW(status_of(c.side));
    OK(c.append(2, c.side));
    c.join_side();
    OK(c.append(3));
    c.describe();
    SHOW(status_of(c.side));
    SHOW(c.replay());
}
CASE(parallel_branches) {
    Capture c;
    c.fork_side();
    OK(c.append(1));
    OK(c.append(2, c.side));
    c.join_side();
    OK(c.append(3));
    c.describe();
}
CASE(unjoined_branch) {
    Capture c;
    c.fork_side();
    OK(c.append(1, c.side));
    CALL(c.end());
    SHOW(c.graph);
    SHOW(status_of(c.origin));
    SHOW(status_of(c.side));
}
CASE(unjoined_idle_branch) {
    Capture c;
    c.fork_side();
    CALL(c.end());
    SHOW(status_of(c.side));
}
CASE(end_on_branch) {
    Capture c;
    c.fork_side();
    CALL(cuStreamEndCapture(c.side, &g));
    SHOW(status_of(c.origin));
}
CASE(merge_two_captures) {
    Capture one(RELAXED, stream(1)), two(RELAXED, stream(1));
    OK(cuEventRecord(one.fork, one.origin));
    CALL(cuStreamWaitEvent(two.origin, one.fork, 0));
    SHOW(status_of(one.origin));
    SHOW(status_of(two.origin));
}
CASE(wait_for_outside_event) {
    e = event();
    OK(cuEventRecord(e, stream()));
    DURING(GLOBAL, cuStreamWaitEvent(c.origin, e, 0))
}
CASE(wait_for_unrecorded_event) { DURING(GLOBAL, cuStreamWaitEvent(c.origin, c.fork, 0)) }
CASE(external_events) {
    Capture c;
    CALL(cuStreamWaitEvent(c.origin, c.fork, CU_EVENT_WAIT_EXTERNAL));
    CALL(cuEventRecordWithFlags(c.join, c.origin, CU_EVENT_RECORD_EXTERNAL));
    c.describe();
}
CASE(query_captured_event) {
    Capture c;
    c.fork_side();
    CALL(cuEventQuery(c.fork));
    SHOW(status_of(c.origin));
}
CASE(synchronize_captured_event) {
    Capture c(RELAXED);
    c.fork_side();
    CALL(cuEventSynchronize(c.fork));
    SHOW(status_of(c.origin));
}
CASE(captured_event_afterwards) {
    Capture c;
    OK(cuEventRecord(c.fork, c.origin));
    OK(c.end());
    CALL(cuEventQuery(c.fork));
    CALL(cuStreamWaitEvent(c.side, c.fork, 0));
    CALL(cuEventRecord(c.fork, c.side));
    CALL(cuEventSynchronize(c.fork));
}
CASE(legacy_stream_joins) {
    Capture c;
    OK(cuEventRecord(c.fork, c.origin));
    CALL(cuStreamWaitEvent(0, c.fork, 0));
    SHOW(status_of(c.origin));
}
CASE(query_ruins) {
    Capture c;
    CALL(cuStreamQuery(c.origin));
    SHOW(status_of(c.origin));
    CALL(c.append(1));
    CALL(cuEventRecord(c.fork, c.origin));
    CALL(c.end());
    SHOW(c.graph);
    CALL(c.append(2));
    SHOW(word_at(c.word));
}
CASE(stream_synchronize) { DURING(RELAXED, cuStreamSynchronize(c.origin)) }
CASE(context_synchronize) {
    EACH (mode, GLOBAL, RELAXED) DURING(mode, cuCtxSynchronize())
}
CASE(other_stream_synchronize) {
    EACH (mode, GLOBAL, RELAXED) DURING(mode, cuStreamSynchronize(c.side))
}
CASE(other_stream_works) { DURING(GLOBAL, c.append(1, c.side)) }
CASE(legacy_work) {
    DURING(RELAXED, cuMemsetD8Async(c.word, 0, 4, 0))
    DURING(RELAXED, cuMemcpyDtoH(c.host, c.word, 4))
}
CASE(legacy_work_beside_non_blocking) {
    Capture c(GLOBAL, stream(1));
    CALL(cuMemsetD8Async(c.word, 0, 4, 0));
    SHOW(status_of(c.origin));
}
CASE(legacy_status) {
    CUstreamCaptureStatus status;
    DURING(GLOBAL, cuStreamIsCapturing(0, &status))
}
CASE(allocation) {
    EACH (mode, GLOBAL, THREAD_LOCAL, RELAXED) DURING(mode, cuMemAlloc(&p, 64))
}
CASE(free) {
    EACH (mode, GLOBAL, RELAXED) {
        auto d = device();
        DURING(mode, cuMemFree(d))
    }
}
CASE(pinning) {
    DURING(GLOBAL, cuMemAllocHost(&v, 64))
    DURING(GLOBAL, cuMemHostRegister(pageable(), 64, 0))
}
CASE(harmless_calls) {
    DURING(GLOBAL, cuStreamCreate(&s, 0))
    DURING(GLOBAL, cuEventCreate(&e, 0))
    DURING(GLOBAL, cuMemGetInfo(&size, &count))
    DURING(GLOBAL, cuStreamGetPriority(c.origin, &i))
    DURING(GLOBAL, cuModuleLoadData(&m, PTX))
}
CASE(refused_launch) { DURING(GLOBAL, launch(c.function, c.origin, 2000, c.word, 1)) }
CASE(refused_copy) { DURING(GLOBAL, cuMemcpyDtoHAsync(c.host, c.word, 65, c.origin)) }
CASE(allocation_on_other_thread) {
    ctx = current();
    EACH (mode, GLOBAL, THREAD_LOCAL) {
        Capture c(mode, stream());
        on_new_thread([&] {
            OK(cuCtxSetCurrent(ctx));
            CALL(cuMemAlloc(&p, 64));
        });
        SHOW(status_of(c.origin));
    }
}
CASE(end_on_other_thread) {
    ctx = current();
    EACH (mode, RELAXED, THREAD_LOCAL, GLOBAL) {
        Capture c(mode, stream());
        on_new_thread([&] {
            OK(cuCtxSetCurrent(ctx));
            CALL(c.end());
        });
        SHOW(status_of(c.origin));
    }
}
CASE(exchange_mode) {
    auto mode = RELAXED;
    CALL(cuThreadExchangeStreamCaptureMode(&mode));
    SHOW(mode);
    DURING(GLOBAL, cuMemAlloc(&p, 64))
    CALL(cuThreadExchangeStreamCaptureMode(&mode));
    SHOW(mode);
    mode = Any(9);
    CALL(cuThreadExchangeStreamCaptureMode(&mode));
    CALL(cuThreadExchangeStreamCaptureMode(0));
}
CASE(information) {
    Capture c;
    CUstreamCaptureStatus status;
    const CUgraphNode *last;
    OK(c.append(1));
    CALL(cuStreamGetCaptureInfo(c.origin, &status, &wide, &g, &last, 0, &count));
    SHOW(status);
    SHOW(count);
    SHOW(last[0] == nodes_of(g)[0]);
    OK(c.end());
    SHOW(g == c.graph);
    CALL(cuStreamGetCaptureInfo(c.origin, &status, 0, 0, 0, 0, 0));
    SHOW(status);
}
CASE(graph_belongs_to_capture) {
    Capture c;
    CUstreamCaptureStatus status;
    OK(cuStreamGetCaptureInfo(c.origin, &status, 0, &g, 0, 0, 0));
    CALL(cuGraphDestroy(g));
}
CASE(node_added_by_hand) {
    Capture c;
    CUstreamCaptureStatus status;
    OK(cuStreamGetCaptureInfo(c.origin, &status, 0, &g, 0, 0, 0));
    n = Append(c.word, 1).add_to(g);
    CALL(cuStreamUpdateCaptureDependencies(c.origin, &n, 0, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    OK(c.append(2));
    c.describe();
    SHOW(c.replay());
}
CASE(dependencies_misuse) {
    n = empty_node(graph());
    CALL(cuStreamUpdateCaptureDependencies(stream(), &n, 0, 1, 0));
    DURING(GLOBAL, cuStreamUpdateCaptureDependencies(c.origin, &n, 0, 1, 0))
    DURING(GLOBAL, cuStreamUpdateCaptureDependencies(c.origin, 0, 0, 0, 9))
}
CASE(into_existing_graph) {
    auto d = device();
    auto mine = graph();
    n = Append(d, 1).add_to(mine), s = stream();
    CALL(cuStreamBeginCaptureToGraph(s, mine, &n, 0, 1, GLOBAL));
    CALL(launch(Append::function(), s, 1, d, 2));
    CALL(cuStreamEndCapture(s, &g));
    SHOW(g == mine);
    run_graph(instantiate(g));
    SHOW(word_at(d));
}
CASE(other_stream_queries) {
    e = event();
    OK(cuEventRecord(e, stream()));
    OK(cuCtxSynchronize());
    DURING(GLOBAL, cuStreamQuery(c.side))
    DURING(GLOBAL, cuEventQuery(e))
    DURING(GLOBAL, cuEventSynchronize(e))
    DURING(GLOBAL, cuStreamWaitEvent(c.origin, e, 0))
}
CASE(blocking_copy_beside_non_blocking) {
    Capture c(GLOBAL, stream(1));
    CALL(cuMemcpyHtoD(c.word, &i, 4));
    SHOW(status_of(c.origin));
}
