// What the cases about graphs share.
#pragma once

#include "harness.h"

using Nodes = std::vector<CUgraphNode>;

inline CUgraphNode empty_node(CUgraph graph, Nodes after = {}) {
    CUgraphNode node;
    OK(cuGraphAddEmptyNode(&node, graph, after.data(), after.size()));
    return node;
}

inline Nodes nodes_of(CUgraph graph) {
    size_t count = node_count(graph);
    Nodes nodes(count);
    if (count) OK(cuGraphGetNodes(graph, nodes.data(), &count));
    return nodes;
}

inline CUgraphNodeType type_of(CUgraphNode node) {
    CUgraphNodeType type;
    OK(cuGraphNodeGetType(node, &type));
    return type;
}

// The parameters of a node that appends a decimal digit to the word at `target`.
struct Append : CUDA_KERNEL_NODE_PARAMS {
    Address target;
    unsigned digit;
    void *list[2] = {&target, &digit};

    Append(Address target, unsigned digit)
        : CUDA_KERNEL_NODE_PARAMS{function(), 1, 1, 1, 1, 1, 1, 0, list}, target(target), digit(digit) {}

    static CUfunction function() {
        static CUfunction append = kernel("append");
        return append;
    }

    CUgraphNode add_to(CUgraph graph, Nodes after = {}) const {
        CUgraphNode node;
        OK(cuGraphAddKernelNode(&node, graph, after.data(), after.size(), this));
        return node;
    }
};

// Appends the digits of `number`, each in a node that follows the last.
inline CUgraph chain(Address target, int number) {
    CUgraph made = graph();
    Nodes last;
    for (char digit : std::to_string(number)) last = {Append(target, digit - '0').add_to(made, last)};
    return made;
}

inline CUDA_MEMCPY3D copy(Address to, Address from, size_t bytes) {
    CUDA_MEMCPY3D copy = {};
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED, copy.srcDevice = from, copy.dstDevice = to;
    copy.WidthInBytes = bytes, copy.Height = copy.Depth = 1;
    return copy;
}

inline CUresult add_copy(CUgraphNode &node, CUgraph graph, CUDA_MEMCPY3D copy) {
    return cuGraphAddMemcpyNode(&node, graph, nullptr, 0, &copy, current());
}
inline CUresult add_memset(CUgraphNode &node, CUgraph graph, CUDA_MEMSET_NODE_PARAMS set) {
    return cuGraphAddMemsetNode(&node, graph, nullptr, 0, &set, current());
}
