// Surface objects and references, and how kernels read and write through them.

#include "textures.h"

constexpr Layout PLANE = {4, 4, 0, F32, 1, SURFACE};

static CUsurfObject surface(Layout layout = PLANE, const void *texels = ramp()) {
    CUDA_RESOURCE_DESC resource = of(layout, texels);
    CUsurfObject object;
    OK(cuSurfObjectCreate(&object, &resource));
    return object;
}

CASE(object_describes_itself) {
    CUDA_RESOURCE_DESC resource;
    CUsurfObject t = surface();
    CALL(cuSurfObjectGetResourceDesc(&resource, t)), SHOW(resource.resType), CALL(cuSurfObjectDestroy(t));
    CALL(cuSurfObjectDestroy(0));
}
CASE(bad_resources) {
    CUDA_RESOURCE_DESC plain = of({4, 4, 0, F32, 1}), levels = mipmapped(PLANE, 2);
    CUsurfObject t;
    CALL(cuSurfObjectCreate(&t, &plain)), CALL(cuSurfObjectCreate(&t, &levels)), CALL(cuSurfObjectCreate(&t, 0));
}
CASE(out_of_range) {
    execute("suld.b.2d.b32.clamp {d0}, [t, {a0,a1}]", surface(), {{4, 1}, {-4, 1}, {16, 1}, {4, 9}, {4, -1}});
    execute("suld.b.2d.b32.zero {d0}, [t, {a0,a1}]", surface(), {{4, 1}, {-4, 1}, {16, 1}, {4, 9}});
}
ALONE(trap) { execute("suld.b.2d.b32.trap {d0}, [t, {a0,a1}]", surface(), {{16, 1}}); }
ALONE(misaligned) { execute("suld.b.2d.b32.zero {d0}, [t, {a0,a1}]", surface(), {{2, 1}}); }
ALONE(other_sizes_than_the_texel) {
    execute("suld.b.2d.b8.trap {h0}, [t, {a0,a1}]; cvt.u32.u16 d0, h0", surface(PLANE, counting()), {{5, 1}});
    execute("suld.b.2d.v4.b32.trap " D ", [t, {a0,a1}]", surface(), {{0, 2}}, 4);
    execute("suld.b.2d.b64.clamp {w0}, [t, {a0,a1}]; mov.b64 {d0,d1}, w0", surface(), {{8, 1}, {64, 1}}, 2);
}
ALONE(geometries) {
    execute("suld.b.1d.b32.trap {d0}, [t, {a0}]", surface({4, 0, 0, F32, 1, SURFACE}), {{8}});
    execute("suld.b.3d.b32.clamp {d0}, [t, {a0,a1,a2,a2}]", surface({4, 4, 4, F32, 1, SURFACE}),
            {{4, 2, 3}, {4, 2, 9}});
    execute("suld.b.a1d.b32.zero {d0}, [t, {a0,a1}]", surface({4, 0, 3, F32, 1, SURFACE | LAYERS}), {{2, 4}, {3, 4}});
    execute("suld.b.a2d.b32.clamp {d0}, [t, {a0,a1,a2,a2}]", surface({4, 4, 3, F32, 1, SURFACE | LAYERS}),
            {{2, 4, 1}, {3, 4, 1}});
}
ALONE(stores) {
    CUsurfObject t = surface();
    execute("sust.b.2d.b32.zero [t, {a0,a1}], {a2}", t, {{0, 0, 7}, {16, 0, 8}}, 0);
    execute("sust.b.2d.v2.b32.clamp [t, {a0,a1}], {a2,a3}", t, {{64, -1, 5, 6}}, 0);
    execute("suld.b.2d.v4.b32.trap " D ", [t, {a0,a1}]", t, {{0, 0}}, 4);
}
ALONE(formatted_stores) {
    EACH (format, U8, S8, U16, HALF, U32, F32) {
        CUsurfObject t = surface({4, 4, 0, format, 2, SURFACE}, pageable());
        execute("sust.p.2d.v2.b32.trap [t, {a0,a1}], {a2,a3}", t, {{0, 1, 300, 1.5}}, 0);
        execute("suld.b.2d.v4.b16.trap {h0,h1,h2,h3}, [t, {a0,a1}]; cvt.u32.u16 d0, h0; cvt.u32.u16 d1, h1; "
                "cvt.u32.u16 d2, h2; cvt.u32.u16 d3, h3",
                t, {{0, 1}}, 4);
    }
}
ALONE(reductions) {
    CUsurfObject t = surface({4, 4, 0, U32, 1, SURFACE}, pageable());
    execute("sured.b.add.2d.u32.trap [t, {a0,a1}], a2", t, {{0, 1, 3}, {0, 1, 4}}, 0);
    execute("sured.b.min.2d.s32.zero [t, {a0,a1}], a2", t, {{4, 1, -3}, {64, 1, -4}}, 0);
    execute("sured.p.or.2d.b32.trap [t, {a0,a1}], a2", t, {{2, 1, 5}}, 0);
    execute("suld.b.2d.v4.b32.trap " D ", [t, {a0,a1}]", t, {{0, 1}}, 4);
}
CASE(queries) {
    execute("suq.width.b32 d0, [t]; suq.height.b32 d1, [t]; suq.depth.b32 d2, [t]", surface({5, 3, 2, F32, 1, SURFACE}),
            {{}}, 3);
}
ALONE(reference) {
    m = module_for("suld.b.2d.b32.trap {d0}, [image, {a0,a1}]", ".global .surfref image;\n");
    CUsurfref r;
    CUarray array = array_of(PLANE);
    OK(cuModuleGetSurfRef(&r, m, "image"));
    CALL(cuSurfRefGetArray(&a, r)), CALL(cuSurfRefSetArray(r, array, 1)), CALL(cuSurfRefSetArray(r, array, 0));
    CALL(cuSurfRefGetArray(&a, r)), SHOW(a == array), show("read", results(m, 0, {{4, 1}}), 1);
    CALL(cuSurfRefSetArray(r, array_of({4, 4, 0, F32, 1}), 0));
}
