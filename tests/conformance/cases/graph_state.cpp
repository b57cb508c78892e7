// What changes over a graph's life: memory nodes, conditional nodes, updates and user objects.

#include "graphs.h"

#include <unistd.h>

struct Allocation : CUDA_MEM_ALLOC_NODE_PARAMS {
    CUgraphNode node;
    explicit Allocation(size_t bytes = 64)
        : CUDA_MEM_ALLOC_NODE_PARAMS{
              {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE}}, nullptr, 0, bytes} {}
    CUresult add_to(CUgraph graph) { return cuGraphAddMemAllocNode(&node, graph, nullptr, 0, this); }
};

static void update(CUgraphExec executable, CUgraph with) {
    CUgraphExecUpdateResultInfo info = {};
    CALL(cuGraphExecUpdate(executable, with, &info)), SHOW(info.result), SHOW(!info.errorNode);
}

struct Conditional : CUgraphNodeParams {
    Conditional(CUgraph graph, CUgraphConditionalNodeType kind, unsigned bodies, unsigned value)
        : CUgraphNodeParams{CU_GRAPH_NODE_TYPE_CONDITIONAL} {
        conditional = {0, kind, bodies, nullptr, current()};
        OK(cuGraphConditionalHandleCreate(&conditional.handle, graph, current(), value, CU_GRAPH_COND_ASSIGN_DEFAULT));
    }
    CUresult add_to(CUgraph graph) {
        CUgraphNode node;
        return cuGraphAddNode(&node, graph, nullptr, nullptr, 0, this);
    }
};

// Which body runs, counting from 1.
static unsigned branch_taken(CUgraphConditionalNodeType kind, unsigned bodies, unsigned value) {
    Address target = device();
    CUgraph outer = graph();
    Conditional choice(outer, kind, bodies, value);
    OK(choice.add_to(outer));
    for (unsigned body = 0; body < bodies; body++)
        Append(target, body + 1).add_to(choice.conditional.phGraph_out[body]);
    run_graph(instantiate(outer));
    return word_at(target);
}

// Its destructor may run on another thread, a little later.
struct UserObject {
    CUuserObject handle;
    int *calls = new int(0);
    explicit UserObject(unsigned references = 1) {
        OK(cuUserObjectCreate(&handle, calls, count_call, references, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    }
    int destroyed_within(int milliseconds) {
        while (!*(volatile int *)calls && milliseconds--) usleep(1000);
        return *calls;
    }
};

CASE(allocation_and_free) {
    Allocation block;
    CALL(block.add_to(g = graph()));
    SHOW(type_of(block.node));
    n = Append(block.dptr, 1).add_to(g, {block.node});
    auto last = n;
    CALL(cuGraphAddMemFreeNode(&n, g, &last, 1, block.dptr));
    SHOW(type_of(n));
    CALL(cuGraphMemFreeNodeGetParams(n, &p));
    SHOW(p == block.dptr);
    x = instantiate(g);
    run_graph(x), run_graph(x);
}
CASE(allocation_outlives_launch) {
    Allocation block;
    OK(block.add_to(g = graph()));
    run_graph(x = instantiate(g));
    CALL(cuMemsetD8(block.dptr, 3, 4));
    DEVICE_BYTES(block.dptr, 4);
    CALL(cuGraphLaunch(x, 0));
    CALL(cuMemFree(block.dptr));
    CALL(cuGraphLaunch(x, 0));
}
CASE(allocation_freed_on_launch) {
    Allocation block;
    OK(block.add_to(g = graph()));
    run_graph(x = instantiate(g, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    CALL(cuGraphLaunch(x, 0));
    CALL(cuMemFreeAsync(block.dptr, 0));
}
CASE(allocation_restricts_graph) {
    Allocation block;
    OK(block.add_to(g = graph()));
    CUgraph other;
    CALL(cuGraphClone(&other, g));
    CALL(cuGraphAddChildGraphNode(&n, graph(), 0, 0, g));
    CALL(cuGraphDestroyNode(block.node));
    instantiate(g);
    CALL(cuGraphInstantiate(&x, g, 0));
}
CASE(allocation_misuse) {
    CALL(Allocation(0).add_to(graph()));
    CALL(cuGraphAddMemFreeNode(&n, graph(), 0, 0, device()));
    CALL(cuGraphAddMemFreeNode(&n, graph(), 0, 0, 0));
}
CASE(freed_twice_in_graph) {
    Allocation block;
    OK(block.add_to(g = graph()));
    EACH (round, 1, 2) CALL(cuGraphAddMemFreeNode(&n, g, &block.node, 1, block.dptr));
}
ALONE(graph_memory_counters) {
    EACH (which, 0, 1, 2, 3, 9) CALL(cuDeviceGetGraphMemAttribute(0, which, &wide)), SHOW(wide);
    CALL(cuDeviceSetGraphMemAttribute(0, Any(1), &wide));
    CALL(cuDeviceSetGraphMemAttribute(0, Any(0), &wide));
    CALL(cuDeviceGraphMemTrim(0));
    CALL(cuDeviceGraphMemTrim(9));
}

CASE(conditional_if) {
    EACH (value, 0, 5) SHOW(branch_taken(CU_GRAPH_COND_TYPE_IF, 1, value));
}
CASE(conditional_if_else) {
    EACH (value, 0, 1) SHOW(branch_taken(CU_GRAPH_COND_TYPE_IF, 2, value));
}
CASE(conditional_switch) {
    EACH (value, 0, 2, 3) SHOW(branch_taken(CU_GRAPH_COND_TYPE_SWITCH, 3, value));
}
CASE(conditional_while_false) { SHOW(branch_taken(CU_GRAPH_COND_TYPE_WHILE, 1, 0)); }
CASE(conditional_sizes) {
    g = graph();
    EACH (bodies, 0, 3) CALL(Conditional(g, CU_GRAPH_COND_TYPE_IF, bodies, 0).add_to(g));
    CALL(Conditional(g, CU_GRAPH_COND_TYPE_WHILE, 2, 0).add_to(g));
}
CASE(conditional_restricts_graph) {
    CUgraph other;
    g = graph();
    Conditional choice(g, CU_GRAPH_COND_TYPE_IF, 1, 0);
    OK(choice.add_to(g));
    CALL(cuGraphClone(&other, g));
    CALL(choice.add_to(g));
}
CASE(conditional_handle_unused) {
    g = graph();
    Conditional(g, CU_GRAPH_COND_TYPE_IF, 1, 0);
    CALL(cuGraphInstantiate(&x, g, 0));
}

CASE(executable_kernel_changed) {
    Append other(device(), 5);
    g = chain(other.target, 12), x = instantiate(g);
    CALL(cuGraphExecKernelNodeSetParams(x, nodes_of(g)[0], &other));
    run_graph(x), run_graph(instantiate(g));
    SHOW(word_at(other.target));
    CALL(cuGraphExecKernelNodeSetParams(x, other.add_to(g), &other));
}
CASE(change_spares_pending_launch) {
    Append other(device(), 5);
    g = chain(other.target, 1), x = instantiate(g), s = stream();
    Gate gate(s, Gate::SHORT);
    OK(cuGraphLaunch(x, s));
    CALL(cuGraphExecKernelNodeSetParams(x, nodes_of(g)[0], &other));
    OK(cuGraphLaunch(x, s));
    SHOW(word_at(other.target));
}
CASE(executable_copy_changed) {
    auto d = device(), from = counting_device();
    OK(add_copy(n, g = graph(), copy(d, from, 2)));
    x = instantiate(g);
    auto other = copy(d + 1, from + 4, 3);
    CALL(cuGraphExecMemcpyNodeSetParams(x, n, &other, current()));
    run_graph(x);
    DEVICE_BYTES(d, 4);
}
CASE(executable_child_changed) {
    auto d = device();
    OK(cuGraphAddChildGraphNode(&n, g = graph(), 0, 0, chain(d, 12)));
    x = instantiate(g);
    CALL(cuGraphExecChildGraphNodeSetParams(x, n, chain(d, 34)));
    run_graph(x);
    SHOW(word_at(d));
    CALL(cuGraphExecChildGraphNodeSetParams(x, n, chain(d, 5)));
}
CASE(disabled_node) {
    auto d = device();
    g = chain(d, 123), n = nodes_of(g)[1], x = instantiate(g);
    CALL(cuGraphNodeSetEnabled(x, n, 0));
    CALL(cuGraphNodeGetEnabled(x, n, &u));
    SHOW(u);
    run_graph(x);
    CALL(cuGraphNodeSetEnabled(x, n, 1));
    run_graph(x);
    SHOW(word_at(d));
}
CASE(disable_empty_node) {
    n = empty_node(g = graph());
    CALL(cuGraphNodeSetEnabled(instantiate(g), n, 0));
}
CASE(update_parameters) {
    auto d = device();
    x = instantiate(chain(d, 12));
    update(x, chain(d, 34));
    run_graph(x);
    SHOW(word_at(d));
}
CASE(update_with_more_nodes) {
    auto d = device();
    x = instantiate(chain(d, 12));
    update(x, chain(d, 345));
    run_graph(x);
    SHOW(word_at(d));
}
CASE(update_with_other_edges) {
    auto d = device();
    g = graph();
    Append(d, 1).add_to(g), Append(d, 2).add_to(g);
    update(instantiate(chain(d, 12)), g);
}
CASE(update_with_other_kind) {
    auto d = device();
    OK(add_memset(n, g = graph(), {d, 0, 0, 1, 1, 1}));
    update(instantiate(chain(d, 1)), g);
}
CASE(update_with_other_function) {
    Append other(device(), 3);
    other.func = kernel("add"), other.blockDimX = 2;
    other.add_to(g = graph());
    x = instantiate(chain(other.target, 1));
    update(x, g);
    run_graph(x);
    SHOW(word_at(other.target));
}

CASE(user_object_is_counted) {
    UserObject object(2);
    CALL(cuUserObjectRetain(object.handle, 1));
    CALL(cuUserObjectRelease(object.handle, 2));
    SHOW(object.destroyed_within(30));
    CALL(cuUserObjectRelease(object.handle, 1));
    SHOW(object.destroyed_within(4000));
}
CASE(user_object_misuse) {
    CUuserObject object;
    CALL(cuUserObjectCreate(&object, &i, count_call, 0, 1));
    CALL(cuUserObjectCreate(&object, &i, count_call, 1, 0));
    CALL(cuUserObjectCreate(&object, &i, 0, 1, 1));
    CALL(cuUserObjectRetain(UserObject().handle, 0));
    CALL(cuUserObjectRelease(0, 1));
}
CASE(user_object_moves_to_graph) {
    UserObject object;
    CALL(cuGraphRetainUserObject(g = graph(), object.handle, 1, CU_GRAPH_USER_OBJECT_MOVE));
    x = instantiate(g);
    OK(cuGraphDestroy(g));
    SHOW(object.destroyed_within(30));
    OK(cuGraphExecDestroy(x));
    SHOW(object.destroyed_within(4000));
}
CASE(user_object_released_by_graph) {
    UserObject object;
    OK(cuGraphRetainUserObject(g = graph(), object.handle, 1, 0));
    OK(cuUserObjectRelease(object.handle, 1));
    SHOW(object.destroyed_within(30));
    CALL(cuGraphReleaseUserObject(g, object.handle, 1));
    SHOW(object.destroyed_within(4000));
}
CASE(disable_host_node) {
    CUDA_HOST_NODE_PARAMS call = {count_call, &i};
    OK(cuGraphAddHostNode(&n, g = graph(), 0, 0, &call));
    CALL(cuGraphNodeSetEnabled(instantiate(g), n, 0));
}
