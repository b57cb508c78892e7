// Graphs built node by node: their shape, the plain kinds of node, and instantiation.

#include "graphs.h"

#include <fstream>
#include <unistd.h>

static CUresult connect(CUgraph graph, CUgraphNode from, CUgraphNode to) {
    return cuGraphAddDependencies(graph, &from, &to, nullptr, 1);
}
static CUresult disconnect(CUgraph graph, CUgraphNode from, CUgraphNode to) {
    return cuGraphRemoveDependencies(graph, &from, &to, nullptr, 1);
}

CASE(create_and_destroy) {
    CALL(cuGraphCreate(&g, 0));
    SHOW(node_count(g));
    CALL(cuGraphDestroy(g));
    CALL(cuGraphCreate(&g, 1));
    CALL(cuGraphCreate(0, 0));
}
CASE(null_graph) {
    CALL(cuGraphDestroy(0));
    CALL(cuGraphAddEmptyNode(&n, 0, 0, 0));
    CALL(cuGraphGetNodes(0, 0, &count));
    CALL(cuGraphInstantiate(&x, 0, 0));
    CALL(cuGraphClone(&g, 0));
}
CASE(null_node) {
    CUgraphNodeType type;
    CALL(cuGraphDestroyNode(0));
    CALL(cuGraphNodeGetType(0, &type));
    CALL(cuGraphNodeGetDependencies(0, 0, 0, &count));
}
CASE(null_executable) {
    CALL(cuGraphLaunch(0, 0));
    CALL(cuGraphExecDestroy(0));
    CALL(cuGraphUpload(0, 0));
    CALL(cuGraphExecGetFlags(0, &wide));
}
CASE(add_misuse) {
    CALL(cuGraphAddEmptyNode(0, graph(), 0, 0));
    CALL(cuGraphAddEmptyNode(&n, graph(), 0, 1));
    CALL(cuGraphAddKernelNode(&n, graph(), 0, 0, 0));
}
CASE(dependency_from_other_graph) {
    auto stranger = empty_node(graph());
    g = graph();
    CALL(cuGraphAddEmptyNode(&n, g, &stranger, 1));
    SHOW(node_count(g));
    CALL(connect(g, stranger, empty_node(g)));
}
CASE(repeated_dependency) {
    g = graph(), n = empty_node(g);
    CUgraphNode twice[] = {n, n};
    CALL(cuGraphAddEmptyNode(&n, g, twice, 2));
    SHOW(node_count(g));
}
CASE(nodes_in_order_of_creation) {
    g = graph();
    Nodes made = {empty_node(g), empty_node(g), empty_node(g)};
    SHOW(nodes_of(g) == made);
}
CASE(node_list_sizes) {
    g = chain(device(), 12);
    CUgraphNode list[4] = {n, n, n, n};
    count = 1;
    CALL(cuGraphGetNodes(g, list, &count));
    SHOW(count);
    count = 4;
    CALL(cuGraphGetNodes(g, list, &count));
    SHOW(count);
    SHOW(list[3]);
    count = 0;
    CALL(cuGraphGetNodes(g, list, &count));
    CALL(cuGraphGetNodes(g, list, 0));
}
CASE(diamond) {
    g = graph();
    auto top = empty_node(g);
    n = empty_node(g, {empty_node(g, {top}), empty_node(g, {top})});
    SHOW(edge_count(g));
    CALL(cuGraphGetRootNodes(g, 0, &count));
    SHOW(count);
    CALL(cuGraphNodeGetDependencies(n, 0, 0, &count));
    SHOW(count);
    CALL(cuGraphNodeGetDependentNodes(top, 0, 0, &count));
    SHOW(count);
}
CASE(edge_lists) {
    g = chain(device(), 12);
    CUgraphNode from[2], to[2];
    count = 2;
    CALL(cuGraphGetEdges(g, from, to, 0, &count));
    SHOW(count);
    SHOW(Nodes{from[0], to[0]} == nodes_of(g));
    SHOW(from[1]);
    CALL(cuGraphGetEdges(g, from, 0, 0, &count));
}
CASE(order_of_edges) {
    g = graph();
    Nodes all = {empty_node(g), empty_node(g), empty_node(g)}, from(3), to(3);
    OK(connect(g, all[1], all[2])), OK(connect(g, all[0], all[2])), OK(connect(g, all[0], all[1]));
    OK(cuGraphGetEdges(g, from.data(), to.data(), 0, &(count = 3)));
    for (i = 0; i < 3; i++) SHOW(from[i] == all[1]), SHOW(to[i] == all[1]);
}
CASE(add_and_remove_edge) {
    g = graph();
    auto one = empty_node(g), two = empty_node(g);
    CALL(connect(g, one, two));
    CALL(connect(g, one, two));
    CALL(disconnect(g, two, one));
    CALL(disconnect(g, one, two));
    SHOW(edge_count(g));
}
CASE(edge_to_itself) {
    g = graph(), n = empty_node(g);
    CALL(connect(g, n, n));
    CALL(cuGraphAddDependencies(g, 0, 0, 0, 0));
    CALL(cuGraphAddDependencies(g, 0, 0, 0, 1));
}
CASE(cycle) {
    g = chain(device(), 12);
    auto all = nodes_of(g);
    CALL(connect(g, all[1], all[0]));
    CUDA_GRAPH_INSTANTIATE_PARAMS how = {};
    CALL(cuGraphInstantiateWithParams(&x, g, &how));
    SHOW(how.result_out);
}
CASE(destroy_node) {
    g = chain(device(), 123);
    CALL(cuGraphDestroyNode(nodes_of(g)[1]));
    SHOW(node_count(g));
    SHOW(edge_count(g));
}
CASE(clone) {
    auto d = device();
    auto original = chain(d, 12);
    CALL(cuGraphClone(&g, original));
    CALL(cuGraphNodeFindInClone(&n, nodes_of(original)[1], g));
    SHOW(n == nodes_of(g)[1]);
    CALL(cuGraphNodeFindInClone(&n, empty_node(original), g));
    OK(cuGraphDestroy(original));
    run_graph(instantiate(g));
    SHOW(word_at(d));
}
CASE(dot_file) {
    char path[] = "/tmp/conformance-XXXXXX";
    close(mkstemp(path));
    g = chain(device(), 12);
    CALL(cuGraphDebugDotPrint(g, path, 0));
    std::string word;
    std::ifstream(path) >> word;
    TEXT(word.c_str());
    unlink(path);
    CALL(cuGraphDebugDotPrint(g, "/nonexistent/graph.dot", 0));
    CALL(cuGraphDebugDotPrint(g, 0, 0));
}

CASE(empty_graph_runs) {
    CALL(cuGraphInstantiate(&x, graph(), 0));
    CALL(cuGraphUpload(x, 0));
    CALL(cuGraphLaunch(x, 0));
    CALL(cuGraphExecDestroy(x));
}
CASE(edges_give_the_order) {
    auto d = device();
    g = graph();
    auto last = Append(d, 2).add_to(g);
    OK(connect(g, Append(d, 1).add_to(g), last));
    x = instantiate(g);
    run_graph(x), run_graph(x);
    SHOW(word_at(d));
}
CASE(executable_is_a_snapshot) {
    auto d = device();
    g = chain(d, 12), x = instantiate(g);
    OK(cuGraphDestroy(g));
    run_graph(x);
    SHOW(word_at(d));
}
CASE(launch_is_ordered_in_stream) {
    auto d = device();
    x = instantiate(chain(d, 23)), s = stream();
    OK(launch(Append::function(), s, 1, d, 1));
    CALL(cuGraphLaunch(x, s));
    OK(launch(Append::function(), s, 1, d, 4));
    SHOW(word_at(d));
}
CASE(launches_of_one_executable_are_ordered) {
    auto d = device();
    x = instantiate(chain(d, 12)), s = stream();
    auto other = stream();
    Gate gate(s, Gate::SHORT);
    OK(launch(Append::function(), s, 1, d, 9));
    OK(cuGraphLaunch(x, s));
    OK(cuGraphLaunch(x, other));
    SHOW(word_at(d));
}
CASE(destroy_while_pending) {
    auto d = device();
    x = instantiate(chain(d, 12)), s = stream();
    Gate gate(s, Gate::SHORT);
    OK(cuGraphLaunch(x, s));
    CALL(cuGraphExecDestroy(x));
    SHOW(word_at(d));
}
CASE(instantiate_flags) {
    EACH (flags, 1, 8, 2, 0x100)
        if (!CALL(cuGraphInstantiate(&x, graph(), flags))) OK(cuGraphExecGetFlags(x, &wide)), SHOW(wide);
    CALL(cuGraphInstantiate(0, graph(), 0));
}

CASE(kernel_node) {
    Append append(device(), 7);
    n = append.add_to(graph());
    SHOW(type_of(n));
    CUDA_KERNEL_NODE_PARAMS got = {};
    CALL(cuGraphKernelNodeGetParams(n, &got));
    SHOW(got.func == append.func);
    SHOW(got.blockDimX);
    SHOW(got.kernelParams == append.list);
    SHOW(*(int *)got.kernelParams[1]);
}
CASE(kernel_node_bad_shape) {
    Append append(device(), 1);
    append.blockDimX = 2000;
    CALL(cuGraphAddKernelNode(&n, graph(), 0, 0, &append));
    append.blockDimX = 0;
    CALL(cuGraphAddKernelNode(&n, graph(), 0, 0, &append));
}
CASE(kernel_node_incomplete) {
    Append append(device(), 1);
    append.kernelParams = 0;
    CALL(cuGraphAddKernelNode(&n, graph(), 0, 0, &append));
    append.func = 0;
    CALL(cuGraphAddKernelNode(&n, graph(), 0, 0, &append));
}
CASE(kernel_node_from_library) {
    Append append(device(), 6);
    OK(cuLibraryLoadData(&lib, PTX, 0, 0, 0, 0, 0, 0));
    OK(cuLibraryGetKernel(&append.kern, lib, "append"));
    append.func = 0;
    append.add_to(g = graph());
    run_graph(instantiate(g));
    SHOW(word_at(append.target));
}
CASE(kernel_node_changed) {
    Append other(device(), 5);
    g = chain(other.target, 1), x = instantiate(g);
    CALL(cuGraphKernelNodeSetParams(nodes_of(g)[0], &other));
    run_graph(x), run_graph(instantiate(g));
    SHOW(word_at(other.target));
}
CASE(kernel_node_attributes) {
    CUkernelNodeAttrValue value = {};
    auto all = nodes_of(chain(device(), 12));
    value.priority = -1;
    CALL(cuGraphKernelNodeSetAttribute(all[0], Any(8), &value));
    CALL(cuGraphKernelNodeGetAttribute(all[0], Any(8), &(value = {})));
    SHOW(value.priority);
    CALL(cuGraphKernelNodeGetAttribute(all[0], Any(999), &value));
    CALL(cuGraphKernelNodeCopyAttributes(all[1], all[0]));
}
CASE(wrong_kind_of_node) {
    CUDA_KERNEL_NODE_PARAMS launch;
    CUDA_MEMSET_NODE_PARAMS set;
    CUDA_HOST_NODE_PARAMS host;
    n = empty_node(graph());
    CALL(cuGraphKernelNodeGetParams(n, &launch));
    CALL(cuGraphMemsetNodeGetParams(n, &set));
    CALL(cuGraphHostNodeGetParams(n, &host));
    CALL(cuGraphChildGraphNodeGetGraph(n, &g));
    CALL(cuGraphEventRecordNodeGetEvent(n, &e));
}
CASE(copy_node) {
    auto d = device();
    CALL(add_copy(n, g = graph(), copy(d, counting_device(), 3)));
    SHOW(type_of(n));
    run_graph(instantiate(g));
    DEVICE_BYTES(d, 4);
    CUDA_MEMCPY3D got;
    CALL(cuGraphMemcpyNodeGetParams(n, &got));
    SHOW(got.WidthInBytes);
}
CASE(copy_node_reads_at_launch) {
    auto d = device(), h = pageable();
    CALL(add_copy(n, g = graph(), copy(d, h, 4)));
    x = instantiate(g);
    h.word() = 9;
    run_graph(x);
    SHOW(word_at(d));
}
CASE(copy_node_misuse) {
    CALL(add_copy(n, graph(), copy(device(), device(), 65)));
    CALL(add_copy(n, graph(), copy(device(), device(), 0)));
}
CASE(memset_node) {
    auto d = device();
    CALL(add_memset(n, g = graph(), {d, 8, 0x1234, 2, 3, 2}));
    SHOW(type_of(n));
    run_graph(instantiate(g));
    DEVICE_BYTES(d, 16);
    CUDA_MEMSET_NODE_PARAMS got;
    CALL(cuGraphMemsetNodeGetParams(n, &got));
    SHOW(got.value);
    SHOW(got.pitch);
}
CASE(memset_node_misuse) {
    auto d = device();
    CALL(add_memset(n, graph(), {d, 0, 0, 3, 1, 1}));
    CALL(add_memset(n, graph(), {d, 0, 0, 1, 65, 1}));
    CALL(add_memset(n, graph(), {d, 0, 0, 1, 0, 1}));
    CALL(add_memset(n, graph(), {d, 0, 0, 1, 1, 0}));
    CALL(add_memset(n, graph(), {d, 0, 256, 1, 1, 1}));
}
CASE(host_node) {
    CUDA_HOST_NODE_PARAMS call = {count_call, &(i = 0)};
    CALL(cuGraphAddHostNode(&n, g = graph(), 0, 0, &call));
    SHOW(type_of(n));
    x = instantiate(g);
    run_graph(x);
    call.userData = &(j = 0);
    CALL(cuGraphExecHostNodeSetParams(x, n, &call));
    run_graph(x);
    SHOW(i);
    SHOW(j);
    call.fn = 0;
    CALL(cuGraphAddHostNode(&n, g, 0, 0, &call));
}
CASE(child_node) {
    auto d = device();
    auto child = chain(d, 23);
    g = chain(d, 1);
    CALL(cuGraphAddChildGraphNode(&n, g, nodes_of(g).data(), 1, child));
    SHOW(type_of(n));
    Append(d, 4).add_to(g, {n});
    OK(cuGraphDestroy(child));
    run_graph(instantiate(g));
    SHOW(word_at(d));
}
CASE(child_is_edited_in_place) {
    auto d = device();
    CUgraph child = graph(), inner;
    OK(cuGraphAddChildGraphNode(&n, g = graph(), 0, 0, child));
    CALL(cuGraphChildGraphNodeGetGraph(n, &inner));
    SHOW(inner == child);
    Append(d, 8).add_to(inner);
    run_graph(instantiate(g));
    SHOW(word_at(d));
    CALL(cuGraphDestroy(inner));
}
CASE(own_child) {
    g = graph();
    CALL(cuGraphAddChildGraphNode(&n, g, 0, 0, g));
    CALL(cuGraphAddChildGraphNode(&n, g, 0, 0, 0));
}
CASE(record_node) {
    e = event(), s = stream();
    CALL(cuGraphAddEventRecordNode(&n, g = graph(), 0, 0, e));
    SHOW(type_of(n));
    x = instantiate(g);
    run_graph(x);
    Gate gate(s);
    OK(cuGraphLaunch(x, s));
    CALL(cuEventQuery(e));
    gate.open();
    CALL(cuEventSynchronize(e));
}
CASE(wait_node) {
    auto d = device();
    e = event(), s = stream(1);
    CALL(cuGraphAddEventWaitNode(&n, g = graph(), 0, 0, e));
    SHOW(type_of(n));
    Append(d, 2).add_to(g, {n});
    x = instantiate(g);
    Gate gate(s, Gate::SHORT);
    OK(launch(Append::function(), s, 1, d, 1));
    OK(cuEventRecord(e, s));
    run_graph(x);
    SHOW(word_at(d));
}
CASE(event_node_changed) {
    auto other = event();
    OK(cuGraphAddEventRecordNode(&n, graph(), 0, 0, event()));
    CALL(cuGraphEventRecordNodeSetEvent(n, other));
    CALL(cuGraphEventRecordNodeGetEvent(n, &e));
    SHOW(e == other);
    CALL(cuGraphEventWaitNodeSetEvent(n, other));
    CALL(cuGraphAddEventWaitNode(&n, graph(), 0, 0, 0));
}
CASE(memory_operation_node) {
    auto d = device();
    CUstreamBatchMemOpParams op = {};
    op.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, d, {3}};
    CUDA_BATCH_MEM_OP_NODE_PARAMS batch = {current(), 1, &op};
    CALL(cuGraphAddBatchMemOpNode(&n, g = graph(), 0, 0, &batch));
    SHOW(type_of(n));
    run_graph(instantiate(g));
    SHOW(word_at(d));
}
CASE(generic_node) {
    auto d = device();
    CUgraphNodeParams any = {CU_GRAPH_NODE_TYPE_MEMSET};
    any.memset = {d, 0, 5, 4, 1, 1, current()};
    CALL(cuGraphAddNode(&n, g = graph(), 0, 0, 0, &any));
    any.memset.value = 6;
    CALL(cuGraphNodeSetParams(n, &any));
    run_graph(x = instantiate(g));
    SHOW(word_at(d));
    any.memset.value = 7;
    CALL(cuGraphExecNodeSetParams(x, n, &any));
    run_graph(x);
    SHOW(word_at(d));
}
CASE(generic_node_misuse) {
    CUgraphNodeParams any = {Any(99)};
    CALL(cuGraphAddNode(&n, graph(), 0, 0, 0, &any));
    any = {CU_GRAPH_NODE_TYPE_EMPTY, {1}};
    CALL(cuGraphAddNode(&n, graph(), 0, 0, 0, &any));
}
