// The handles of texture and surface objects: when one is issued again, and what a destroyed one does.

#include "textures.h"

#include <algorithm>

constexpr Layout PLANE = {4, 4, 0, F32, 1, SURFACE};
constexpr const char *LOAD = "suld.b.2d.b32.trap {d0}, [t, {a0,a1}]", *STORE = "sust.b.2d.b32.trap [t, {a0,a1}], {a2}";

// Linear memory that holds first, first + 1...
static CUDA_RESOURCE_DESC linear(float first) {
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_LINEAR};
    resource.res.linear = {device(), F32, 1, 64};
    OK(cuMemcpyHtoD(resource.res.linear.devPtr, ramp(first), 64));
    return resource;
}

static CUsurfObject surface(CUDA_RESOURCE_DESC resource) {
    CUsurfObject object;
    OK(cuSurfObjectCreate(&object, &resource));
    return object;
}

static CUtexObject destroyed_texture(CUDA_RESOURCE_DESC resource) {
    CUtexObject object = texture(resource);
    OK(cuTexObjectDestroy(object));
    return object;
}

static CUsurfObject destroyed_surface(CUDA_RESOURCE_DESC resource) {
    CUsurfObject object = surface(resource);
    OK(cuSurfObjectDestroy(object));
    return object;
}

// Work that stays in a stream of its own until the gate is opened.
struct PendingWork {
    Address word = device();
    CUstream on = stream(CU_STREAM_NON_BLOCKING);
    Gate gate{on};

    PendingWork() { OK(cuMemsetD8Async(word, 0, 4, on)); }
};

static CUtexObject settled_texture(CUDA_RESOURCE_DESC resource) {
    CUtexObject object = texture(resource);
    OK(cuCtxSynchronize());
    return object;
}

ALONE(issued_again_at_once_when_idle) {
    CUDA_RESOURCE_DESC resource = of(PLANE);
    CUtexObject t = settled_texture(resource);
    OK(cuTexObjectDestroy(t));
    SHOW(surface(resource) == t);
}
ALONE(issued_again_after_a_synchronization) {
    CUDA_RESOURCE_DESC resource = of(PLANE);
    CUtexObject t = destroyed_texture(resource);
    OK(cuCtxSynchronize());
    PendingWork later;
    SHOW(texture(resource) == t);
}
ALONE(not_issued_again_while_earlier_work_is_pending) {
    CUDA_RESOURCE_DESC resource = of(PLANE);
    CUtexObject t = settled_texture(resource);
    PendingWork earlier;
    OK(cuTexObjectDestroy(t));
    SHOW(texture(resource) == t);
    OK(cuStreamSynchronize(nullptr));
    SHOW(texture(resource) == t), SHOW(earlier.gate.passed());
    earlier.gate.open();
    OK(cuCtxSynchronize());
    SHOW(texture(resource) == t);
}
ALONE(the_oldest_handle_is_issued_first) {
    CUDA_RESOURCE_DESC resource = of(PLANE);
    std::vector<CUtexObject> handles;
    for (int made = 0; made < 5; made++) handles.push_back(settled_texture(resource));
    for (int at : {3, 0, 4, 1}) OK(cuTexObjectDestroy(handles[at]));
    OK(cuCtxSynchronize());
    for (int made = 0; made < 5; made++)
        SHOW(std::find(handles.begin(), handles.end(), texture(resource)) - handles.begin());
}
ALONE(read_after_destruction) {
    execute(FETCH, destroyed_texture(linear(10)), {{1}});
    execute(TEX2, destroyed_texture(of(PLANE)), {{1.5, 1.5}});
    execute("txq.width.b32 d0, [t]", destroyed_texture(of(PLANE)), {{}});
}
ALONE(read_after_others_are_created) {
    CUtexObject t = destroyed_texture(linear(10));
    CUDA_RESOURCE_DESC other = linear(20);
    EACH (others, 1, 10, 100) {
        for (int made = 0; made < others.value; made++) texture(other);
        execute(FETCH, t, {{1}});
    }
}
ALONE(read_after_use_destruction_and_a_write) {
    CUDA_RESOURCE_DESC resource = linear(10);
    CUtexObject t = texture(resource);
    execute(FETCH, t, {{1}});
    CALL(cuTexObjectDestroy(t)), CALL(cuCtxSynchronize());
    OK(cuMemcpyHtoD(resource.res.linear.devPtr, ramp(30), 64));
    execute(FETCH, t, {{1}});
}
ALONE(surface_after_destruction) {
    CUDA_RESOURCE_DESC resource = of(PLANE);
    CUsurfObject other = surface(resource), t = destroyed_surface(resource);
    execute(LOAD, t, {{4, 1}});
    execute(STORE, t, {{4, 1, 9}}, 0);
    execute(LOAD, other, {{4, 1}});
}
ALONE(destroyed_under_a_queued_launch) {
    CUtexObject t = texture(linear(10));
    CUDA_RESOURCE_DESC other = linear(20);
    Address in = device(), out = device();
    OK(cuModuleGetFunction(&f, module_for(FETCH), "run"));
    OK(launch(f, nullptr, 1, t, in.value, device().value)), OK(cuCtxSynchronize());
    s = stream();
    Gate gate(s);
    OK(launch(f, s, 1, t, in.value, out.value));
    CALL(cuTexObjectDestroy(t)), SHOW(gate.passed());
    SHOW(texture(other) == t), SHOW(gate.passed());
    gate.open();
    DEVICE_BYTES(out, 4);
}
ALONE(surface_destroyed_under_queued_work) {
    CUsurfObject t = surface(of(PLANE));
    PendingWork earlier;
    CALL(cuSurfObjectDestroy(t)), SHOW(earlier.gate.passed());
}
ALONE(texture_destroyed_twice) {
    CUtexObject t = destroyed_texture(linear(10));
    CALL(cuTexObjectDestroy(t));
    CUtexObject other = texture(linear(20));
    CALL(cuTexObjectDestroy(t));
    CUDA_RESOURCE_DESC resource;
    SHOW(other == t), CALL(cuTexObjectGetResourceDesc(&resource, other));
    execute(FETCH, other, {{1}});
}
ALONE(surface_destroyed_twice) { CALL(cuSurfObjectDestroy(destroyed_surface(of(PLANE)))); }
ALONE(texture_queried_after_destruction) {
    CUDA_RESOURCE_DESC resource = {};
    CUDA_TEXTURE_DESC how = {};
    CUDA_RESOURCE_VIEW_DESC view = {};
    CUtexObject t = destroyed_texture(linear(10));
    CALL(cuTexObjectGetResourceDesc(&resource, t)), SHOW(resource.resType), SHOW(resource.res.linear.sizeInBytes);
    CALL(cuTexObjectGetTextureDesc(&how, t)), SHOW(how.addressMode[0]);
    CALL(cuTexObjectGetResourceViewDesc(&view, t));
}
ALONE(surface_queried_after_destruction) {
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_PITCH2D};
    CALL(cuSurfObjectGetResourceDesc(&resource, destroyed_surface(of(PLANE)))), SHOW(resource.resType);
}
ALONE(destroy_what_was_never_issued) {
    texture(linear(10));
    EACH (t, 77, 5000, 1 << 20, 0x7f1234567890, -1) CALL(cuTexObjectDestroy(t)), CALL(cuSurfObjectDestroy(t));
}
ALONE(query_what_was_never_issued) {
    CUDA_RESOURCE_DESC resource;
    texture(linear(10));
    EACH (t, 0, 77, 5000) CALL(cuTexObjectGetResourceDesc(&resource, t)), CALL(cuSurfObjectGetResourceDesc(&resource, t));
}
ALONE(texture_as_a_surface) {
    CUDA_RESOURCE_DESC resource = of(PLANE);
    CUtexObject t = texture(resource);
    CALL(cuSurfObjectGetResourceDesc(&resource, t)), CALL(cuSurfObjectDestroy(t));
    CALL(cuTexObjectGetResourceDesc(&resource, t));
}
ALONE(surface_as_a_texture) {
    CUDA_RESOURCE_DESC resource = of(PLANE);
    CUsurfObject t = surface(resource);
    CALL(cuTexObjectGetResourceDesc(&resource, t)), CALL(cuTexObjectDestroy(t));
    CALL(cuSurfObjectGetResourceDesc(&resource, t));
}
ALONE(array_destroyed_first) {
    CUDA_RESOURCE_DESC resource = of(PLANE), found = {};
    CUtexObject t = texture(resource);
    CUsurfObject image = surface(resource);
    CALL(cuArrayDestroy(resource.res.array.hArray));
    CALL(cuTexObjectGetResourceDesc(&found, t)), SHOW(found.resType), SHOW(found.res.array.hArray == nullptr);
    CALL(cuTexObjectDestroy(t)), CALL(cuSurfObjectDestroy(image));
}
ALONE(read_after_a_small_array_is_destroyed) {
    array_of(PLANE);
    CUDA_RESOURCE_DESC resource = of(PLANE);
    CUtexObject t = texture(resource);
    OK(cuArrayDestroy(resource.res.array.hArray));
    execute(TEX2, t, {{1.5, 1.5}});
}
ALONE(read_after_a_large_array_is_destroyed) {
    CUDA_RESOURCE_DESC resource = of({2048, 2048, 0, F32, 1}, ramp(1, 2048 * 2048));
    CUtexObject t = texture(resource);
    m = module_for(TEX2);
    show("before", results(m, t, {{1.5, 1.5}}), 1);
    OK(cuArrayDestroy(resource.res.array.hArray));
    show("after", results(m, t, {{1.5, 1.5}}), 1);
}
ALONE(read_after_the_object_and_a_large_array_are_destroyed) {
    CUDA_RESOURCE_DESC resource = of({2048, 2048, 0, F32, 1}, ramp(1, 2048 * 2048));
    CUtexObject t = texture(resource);
    m = module_for(TEX2);
    show("before", results(m, t, {{1.5, 1.5}}), 1);
    OK(cuTexObjectDestroy(t)), OK(cuArrayDestroy(resource.res.array.hArray));
    show("after", results(m, t, {{1.5, 1.5}}), 1);
}
ALONE(read_through_null) {
    execute(FETCH, 0, {{1}}, 4);
    execute(TEX2, 0, {{1.5, 1.5}}, 4);
}
ALONE(read_through_what_was_never_issued) { texture(linear(10)), execute(FETCH, 77, {{1}}); }
ALONE(load_through_null) { surface(of(PLANE)), execute(LOAD, 0, {{4, 1}}); }
ALONE(in_another_context) {
    CUDA_RESOURCE_DESC resource = linear(10);
    CUtexObject t = texture(resource);
    ctx = new_context();
    CALL(cuTexObjectGetResourceDesc(&resource, t)), CALL(cuTexObjectDestroy(t));
    OK(cuCtxDestroy(ctx));
    CALL(cuTexObjectGetResourceDesc(&resource, t));
}
ALONE(after_its_context) {
    ctx = new_context();
    CUtexObject t = texture(linear(10));
    OK(cuCtxDestroy(ctx));
    CALL(cuTexObjectDestroy(t));
}
