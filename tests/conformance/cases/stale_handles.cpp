// What the driver does with the handle of an object that is gone. Only what NVIDIA's does in every run is here.

#include "graphs.h"
#include "pools.h"

static CUstream dead_stream() {
    CUstream made = stream();
    OK(cuStreamDestroy(made));
    return made;
}

static CUevent dead_event() {
    CUevent made = event();
    OK(cuEventRecord(made, nullptr)), OK(cuEventSynchronize(made)), OK(cuEventDestroy(made));
    return made;
}

static CUlibrary library() {
    CUlibrary made;
    OK(cuLibraryLoadData(&made, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    return made;
}

static CUkernel dead_kernel() {
    CUlibrary owner = library();
    CUkernel found;
    OK(cuLibraryGetKernel(&found, owner, "nothing")), OK(cuLibraryUnload(owner));
    return found;
}

static CUgraph dead_graph() {
    CUgraph made = graph();
    empty_node(made);
    OK(cuGraphDestroy(made));
    return made;
}

static CUgraphExec dead_executable() {
    CUgraphExec made = instantiate(chain(device(), 1));
    OK(cuGraphExecDestroy(made));
    return made;
}

static CUgraphNode dead_node() {
    CUgraphNode made = empty_node(graph());
    OK(cuGraphDestroyNode(made));
    return made;
}

constexpr CUDA_ARRAY3D_DESCRIPTOR PLANE = {4, 4, 0, CU_AD_FORMAT_FLOAT, 1};

static CUarray dead_array() {
    CUarray made;
    OK(cuArray3DCreate(&made, &PLANE)), OK(cuArrayDestroy(made));
    return made;
}

static CUmipmappedArray dead_mipmapped_array() {
    CUmipmappedArray made;
    OK(cuMipmappedArrayCreate(&made, &PLANE, 2)), OK(cuMipmappedArrayDestroy(made));
    return made;
}

static CUmemoryPool dead_pool() {
    CUmemoryPool made = new_pool();
    OK(cuMemPoolDestroy(made));
    return made;
}

static CUmemGenericAllocationHandle physical_memory() {
    CUmemAllocationProp wanted = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, here};
    CUmemGenericAllocationHandle made;
    OK(cuMemCreate(&made, 2 * MiB, &wanted, 0));
    return made;
}

static CUcontext dead_context() {
    CUcontext made = new_context();
    OK(cuCtxDestroy(made));
    return made;
}

ALONE(stream_destroyed_twice) { CALL(cuStreamDestroy(dead_stream())); }
ALONE(stream_synchronized) { CALL(cuStreamSynchronize(dead_stream())); }
ALONE(stream_given_a_launch) { f = kernel("nothing"), CALL(launch(f, dead_stream(), 1)); }
ALONE(stream_destroyed_while_busy) {
    s = stream();
    Gate gate(s);
    OK(cuStreamDestroy(s));
    CALL(cuStreamQuery(s));
}
ALONE(event_destroyed_twice) { CALL(cuEventDestroy(dead_event())); }
ALONE(event_queried) { CALL(cuEventQuery(dead_event())); }
ALONE(event_recorded) { CALL(cuEventRecord(dead_event(), nullptr)); }
ALONE(event_awaited) { CALL(cuStreamWaitEvent(nullptr, dead_event(), 0)); }
ALONE(module_and_function) {
    m = module();
    OK(cuModuleGetFunction(&f, m, "nothing")), OK(cuModuleUnload(m));
    CALL(launch(f, nullptr, 1));
    CALL(cuFuncGetAttribute(&i, CU_FUNC_ATTRIBUTE_NUM_REGS, f));
    CALL(cuModuleGetFunction(&f, m, "nothing")), CALL(cuModuleGetGlobal(&p, &size, m, "counter"));
    CALL(cuModuleUnload(m));
}
ALONE(library_searched) { OK(cuLibraryUnload(lib = library())), CALL(cuLibraryGetKernel(&k, lib, "nothing")); }
ALONE(library_unloaded_twice) { OK(cuLibraryUnload(lib = library())), CALL(cuLibraryUnload(lib)); }
ALONE(kernel_launched) { CALL(launch((CUfunction)dead_kernel(), nullptr, 1)); }
ALONE(kernel_queried) { CALL(cuKernelGetFunction(&f, dead_kernel())); }
ALONE(graph_destroyed_twice) { CALL(cuGraphDestroy(dead_graph())); }
ALONE(graph_queried) { CALL(cuGraphGetNodes(dead_graph(), nullptr, &count)); }
ALONE(graph_instantiated) { CALL(cuGraphInstantiate(&x, dead_graph(), 0)); }
ALONE(executable_destroyed_twice) { CALL(cuGraphExecDestroy(dead_executable())); }
ALONE(executable_launched) { CALL(cuGraphLaunch(dead_executable(), nullptr)); }
ALONE(node_destroyed_twice) { CALL(cuGraphDestroyNode(dead_node())); }
ALONE(node_queried) {
    CUgraphNodeType type;
    CALL(cuGraphNodeGetType(dead_node(), &type));
}
ALONE(node_of_a_destroyed_graph_in_an_update) {
    Address word = device();
    n = Append(word, 1).add_to(g = graph());
    x = instantiate(g);
    Append changed(word, 2);
    OK(cuGraphDestroy(g));
    CALL(cuGraphExecKernelNodeSetParams(x, n, &changed));
    run_graph(x), SHOW(word_at(word));
}
ALONE(array_destroyed_twice) { CALL(cuArrayDestroy(dead_array())); }
ALONE(array_queried) {
    CUDA_ARRAY3D_DESCRIPTOR layout;
    CALL(cuArray3DGetDescriptor(&layout, dead_array()));
}
ALONE(mipmapped_array_destroyed_twice) { CALL(cuMipmappedArrayDestroy(dead_mipmapped_array())); }
ALONE(mipmapped_array_queried) { CALL(cuMipmappedArrayGetLevel(&a, dead_mipmapped_array(), 0)); }
ALONE(pool_destroyed_twice) { CALL(cuMemPoolDestroy(dead_pool())); }
ALONE(pool_queried) { CALL(cuMemPoolGetAttribute(dead_pool(), USED, &wide)); }
ALONE(pool_allocated_from) { CALL(cuMemAllocFromPoolAsync(&p, 4, dead_pool(), nullptr)); }
ALONE(pool_destroyed_with_memory_in_use) {
    take(pool = new_pool());
    OK(cuMemPoolDestroy(pool));
    CALL(cuMemPoolGetAttribute(pool, USED, &wide)), CALL(cuMemAllocFromPoolAsync(&p, 4, pool, nullptr));
    CALL(cuMemPoolDestroy(pool));
}
ALONE(physical_memory_released_twice) { OK(cuMemRelease(id = physical_memory())), CALL(cuMemRelease(id)); }
ALONE(physical_memory_mapped) {
    OK(cuMemAddressReserve(&p, 2 * MiB, 0, 0, 0)), OK(cuMemRelease(id = physical_memory()));
    CALL(cuMemMap(p, 2 * MiB, 0, id, 0));
}
ALONE(physical_memory_released_while_mapped) {
    CUmemAllocationProp found;
    OK(cuMemAddressReserve(&p, 4 * MiB, 0, 0, 0)), OK(cuMemMap(p, 2 * MiB, 0, id = physical_memory(), 0));
    OK(cuMemRelease(id));
    CALL(cuMemGetAllocationPropertiesFromHandle(&found, id)), CALL(cuMemMap(p + 2 * MiB, 2 * MiB, 0, id, 0));
    CALL(cuMemRelease(id));
}
ALONE(context_destroyed_twice) { CALL(cuCtxDestroy(dead_context())); }
ALONE(context_queried) { CALL(cuCtxGetApiVersion(dead_context(), &u)); }
ALONE(stream_of_a_destroyed_context) {
    ctx = new_context(), s = stream();
    OK(cuCtxDestroy(ctx));
    CALL(cuStreamDestroy(s));
}
ALONE(event_of_a_destroyed_context) {
    ctx = new_context(), e = event();
    OK(cuCtxDestroy(ctx));
    CALL(cuEventDestroy(e));
}
