// Texture objects and references, and what kernels read through them.

#include "textures.h"

constexpr Layout LINE = {4, 0, 0, F32, 1}, PLANE = {4, 4, 0, F32, 1}, VOLUME = {4, 4, 4, F32, 1};

static CUDA_RESOURCE_DESC linear(Address at, size_t bytes, CUarray_format format = F32, unsigned channels = 1) {
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_LINEAR};
    return resource.res.linear = {at, format, channels, bytes}, resource;
}

static CUDA_RESOURCE_DESC pitched(Address at, size_t width, size_t height, size_t pitch) {
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_PITCH2D};
    return resource.res.pitch2D = {at, F32, 1, width, height, pitch}, resource;
}

static Address device_ramp() {
    Address d = device(4096);
    OK(cuMemcpyHtoD(d, ramp(), 4096));
    return d;
}

static CUresult create(CUDA_RESOURCE_DESC resource, CUDA_TEXTURE_DESC how = sampler()) {
    CUtexObject object;
    return cuTexObjectCreate(&object, &resource, &how, nullptr);
}

CASE(object_describes_itself) {
    CUDA_RESOURCE_DESC given = of(PLANE), resource;
    CUDA_TEXTURE_DESC how;
    CUDA_RESOURCE_VIEW_DESC view;
    CUtexObject t = texture(given, sampler(LINEAR, MIRROR, UNIT));
    CALL(cuTexObjectGetResourceDesc(&resource, t)), SHOW(resource.res.array.hArray == given.res.array.hArray);
    CALL(cuTexObjectGetTextureDesc(&how, t)), SHOW(how.addressMode[1]), SHOW(how.filterMode), SHOW(how.flags);
    CALL(cuTexObjectGetResourceViewDesc(&view, t));
    CALL(cuTexObjectDestroy(t));
}
CASE(null_object) {
    CUDA_RESOURCE_DESC resource = of(LINE);
    CUDA_TEXTURE_DESC how = sampler();
    CUtexObject t;
    CALL(cuTexObjectCreate(0, &resource, &how, 0)), CALL(cuTexObjectCreate(&t, 0, &how, 0));
    CALL(cuTexObjectDestroy(0)), CALL(cuTexObjectGetResourceDesc(&resource, 0));
}
CASE(bad_linear_resources) {
    CALL(create(linear(device(1024), 1024))), CALL(create(linear(device(1024) + 4, 64)));
    CALL(create(linear(device(1024), 2048))), CALL(create(linear(device(), 0))), CALL(create(linear(device(), 6)));
    CALL(create(linear(device(), 48, F32, 3))), CALL(create(linear(pageable(), 64)));
    CALL(create(linear(device(), 64), sampler(LINEAR, WRAP, UNIT)));
}
CASE(bad_pitched_resources) {
    CALL(create(pitched(device(1024), 4, 4, 32))), CALL(create(pitched(device(1024), 4, 4, 16)));
    CALL(create(pitched(device(1024), 9, 4, 32))), CALL(create(pitched(device(1024), 4, 0, 32)));
    CALL(create(pitched(device(1024) + 32, 4, 4, 32))), CALL(create(pitched(device(1024), 4, 64, 32)));
}
CASE(bad_samplers) {
    CALL(create(of(PLANE), sampler(Any(2)))), CALL(create(of(PLANE), sampler(POINT, Any(4))));
    CALL(create(of(PLANE), sampler(POINT, CLAMP, 0x1000))), CALL(create(of(PLANE), sampler(POINT, CLAMP, RAW)));
    CALL(create(of({4, 4, 0, U8, 1}), sampler(LINEAR, CLAMP, RAW))), CALL(create(of({4, 4, 0, U32, 1})));
    CALL(create(of(CUarray(0)))), CALL(create(mipmapped(PLANE, 2)));
}
CASE(fetch_from_linear_memory) {
    execute(FETCH, texture(linear(device_ramp(), 16)), {{-1}, {0}, {3}, {4}}, 4);
    execute(FETCH, texture(linear(device_ramp(), 32, F32, 2), sampler(LINEAR, WRAP, UNIT)), {{1}, {4}}, 4);
    execute(TEX1, texture(linear(device_ramp(), 16)), {{-1.}, {1.5}, {9.}});
}
CASE(pitched_memory) {
    execute(TEX2, texture(pitched(device_ramp(), 3, 2, 32), sampler(LINEAR)), {{1., 1.}, {9., 9.}});
}
CASE(integer_coordinates) {
    EACH (mode, WRAP, CLAMP, BORDER)
        execute("tex.2d.v4.f32.s32 " D ", [t, {a0,a1}]", texture(of(PLANE), sampler(LINEAR, mode, UNIT)),
                {{1, 2}, {-1, 0}, {4, 1}});
}
CASE(address_modes) {
    EACH (filter, POINT, LINEAR)
        EACH (mode, WRAP, CLAMP, MIRROR, BORDER) {
            execute(TEX2, texture(of(PLANE), sampler(filter, mode, UNIT)),
                    {{-1.3, .125}, {-.01, .125}, {0., .125}, {.25, .125}, {.99, .125}, {1., .125}, {1.3, 2.3}});
            execute(TEX2, texture(of(PLANE), sampler(filter, mode)), {{-1.3, .5}, {.25, .5}, {4., .5}, {5.5, 3.75}});
        }
}
CASE(unusual_coordinates) {
    EACH (filter, POINT, LINEAR)
        EACH (mode, WRAP, CLAMP, BORDER)
            execute(TEX2, texture(of(PLANE), sampler(filter, mode, UNIT)),
                    {{NAN, .375}, {INFINITY, .375}, {-INFINITY, .375}, {1e20, .375}});
}
CASE(one_dimension) {
    EACH (mode, CLAMP, BORDER) execute(TEX1, texture(of(LINE), sampler(LINEAR, mode)), {{.25}, {1.5}, {2.2}});
}
CASE(three_dimensions) {
    EACH (filter, POINT, LINEAR)
        execute(TEX3, texture(of(VOLUME), sampler(filter)), {{1.5, 2.5, 3.5}, {1., 1.75, 2.25}, {1.1, 2.2, 3.3}});
}
ALONE(other_dimensions_than_the_array) {
    execute(TEX1, texture(of(PLANE)), {{2.5}});
    execute(TEX2, texture(of(LINE)), {{2.5, 3.}});
}
CASE(missing_channels) {
    EACH (channels, 1, 2, 4)
        execute(TEX2, texture(of({2, 2, 0, F32, channels}), sampler(POINT, BORDER)), {{1., 1.}, {5., 5.}}, 4);
}
CASE(formats) {
    const uint16_t texels[] = {0x8000, 0x7fff, 0x3c81, 0xffff, 0x0001, 0x8180, 0x1234, 0x7c00};
    EACH (format, U8, S8, U16, S16, HALF)
        EACH (flags, 0, RAW)
            execute(TEX1, texture(of({2, 0, 0, format, 4}, texels), sampler(POINT, CLAMP, flags)), {{0.}, {1.}}, 4);
}
CASE(border_of_integers) {
    CUDA_TEXTURE_DESC how = sampler(POINT, BORDER);
    how.borderColor[0] = .3, how.borderColor[1] = 2, how.borderColor[2] = -.3, how.borderColor[3] = Word(300).real();
    EACH (format, U8, S16, HALF)
        EACH (flags, 0, RAW) how.flags = flags, execute(TEX2, texture(of({2, 2, 0, format, 4}), how), {{5., 5.}}, 4);
}
CASE(standard_rgb) {
    const uint8_t texels[] = {0, 5, 128, 128, 200, 255, 64, 64};
    execute(TEX1, texture(of({2, 0, 0, U8, 4}, texels), sampler(POINT, CLAMP, CU_TRSF_SRGB)), {{0.}, {1.}}, 4);
}
CASE(half_results) {
    execute("tex.2d.v4.f16.f32 {h0,h1,h2,h3}, [t, {a0,a1}]; cvt.u32.u16 d0, h0", texture(of(PLANE)), {{1., 1.}});
    execute("tex.2d.v2.f16x2.f32 {d0,d1}, [t, {a0,a1}]", texture(of({2, 2, 0, F32, 4})), {{1., 1.}}, 2);
}
CASE(layers) {
    execute("tex.a1d.v4.f32.f32 " D ", [t, {a0,a1}]", texture(of({4, 0, 3, F32, 1, LAYERS}), sampler(LINEAR)),
            {{1, 1.}, {7, 1.}, {-1, 1.}});
    execute("tex.a2d.v4.f32.f32 " D ", [t, {a0,a1,a2,a2}]",
            texture(of({4, 4, 3, F32, 1, LAYERS}), sampler(POINT, BORDER)), {{1, 1., 2.}, {7, 1., 2.}});
}
CASE(cube_faces) {
    std::vector<Inputs> rays = {{1., .3, .6},  {-1., .3, .6}, {.3, 1., .6}, {.3, -1., .6}, {.3, .6, 1.},
                                {.3, .6, -1.}, {1., 1., 0.},  {1., 0., 1.}, {0., 1., 1.},  {2., 1.75, 0.}};
    EACH (filter, POINT, LINEAR)
        EACH (mode, WRAP, CLAMP)
            execute(TEXCUBE, texture(of({4, 4, 6, F32, 1, CUBE}), sampler(filter, mode, UNIT)), rays);
    execute(TEXCUBE, texture(of({4, 4, 6, F32, 1, CUBE})), rays);
    execute(TEXCUBE, texture(of({4, 4, 6, F32, 1, CUBE}), sampler(LINEAR, CLAMP, UNIT | CU_TRSF_SEAMLESS_CUBEMAP)),
            rays);
    execute("tex.acube.v4.f32.f32 " D ", [t, {a0,a1,a2,a3}]", texture(of({2, 2, 12, F32, 1, CUBE | LAYERS})),
            {{1, .3, 1., .6}});
}
CASE(offsets) {
    execute("tex.2d.v4.f32.f32 " D ", [t, {a0,a1}], {a2,a3}", texture(of(PLANE)),
            {{1., 1., 1, 2}, {1., 1., -1, -8}, {1., 1., 17, 0}});
}
CASE(gather) {
    CUtexObject t = texture(of({4, 4, 0, F32, 2, CUDA_ARRAY3D_TEXTURE_GATHER}));
    execute("tld4.r.2d.v4.f32.f32 " D ", [t, {a0,a1}]", t, {{1., 1.}, {1.499, 2.49}, {0., 4.}}, 4);
    execute("tld4.g.2d.v4.f32.f32 " D ", [t, {a0,a1}]", t, {{1., 1.}}, 4);
}
CASE(levels_of_detail) {
    CUDA_TEXTURE_DESC how = sampler(POINT, CLAMP, UNIT | CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION);
    std::vector<Inputs> at = {{.9, .9, -1.}, {.9, .9, .25}, {.9, .9, .5}, {.9, .9, 1.}, {.9, .9, 1.75}, {.9, .9, 9.}};
    EACH (filter, POINT, LINEAR)
        how.mipmapFilterMode = filter, execute(LEVEL2, texture(mipmapped({8, 8, 0, F32, 1}, 4), how), at);
    how.mipmapLevelBias = .5, how.minMipmapLevelClamp = .75, how.maxMipmapLevelClamp = 2;
    execute(LEVEL2, texture(mipmapped({8, 8, 0, F32, 1}, 4), how), at);
    execute(TEX2, texture(mipmapped({8, 8, 0, F32, 1}, 4), how), {{.9, .9}});
}
CASE(gradients) {
    execute(GRADIENT2, texture(mipmapped({8, 8, 0, F32, 1}, 4), sampler(POINT, CLAMP, UNIT)),
            {{.9, .9, 0., 0., 0., 0.}, {.9, .9, .25, 0., 0., .25}, {.9, .9, .125, 0., 0., -.5}});
}
CASE(view_of_levels_and_layers) {
    CUDA_RESOURCE_DESC resource = mipmapped({8, 8, 3, F32, 1, LAYERS}, 3);
    CUDA_RESOURCE_VIEW_DESC view = {CU_RES_VIEW_FORMAT_FLOAT_1X32, 8, 8, 3, 1, 2, 1, 2}, got;
    CUDA_TEXTURE_DESC how = sampler(POINT, CLAMP, UNIT);
    CUtexObject t;
    OK(cuTexObjectCreate(&t, &resource, &how, &view));
    CALL(cuTexObjectGetResourceViewDesc(&got, t)), SHOW(got.firstLayer);
    execute("tex.level.a2d.v4.f32.f32 " D ", [t, {a0,a1,a1,a1}], a2", t, {{0, 0., 0.}, {1, 0., 1.}});
}

struct Reference {
    CUmodule loaded = module_for("tex.2d.v4.f32.f32 " D ", [image, {a0,a1}]", ".global .texref image;\n");
    CUtexref handle;
    Reference() { OK(cuModuleGetTexRef(&handle, loaded, "image")); }
    operator CUtexref() const { return handle; }
    void read(std::vector<Inputs> at) const { show("read", results(loaded, 0, at), 1); }
};

CASE(reference_defaults) {
    Reference r;
    CUaddress_mode mode;
    CUfilter_mode filter;
    CUarray_format format;
    CALL(cuTexRefGetAddressMode(&mode, r, 0)), SHOW(mode), CALL(cuTexRefGetAddressMode(&mode, r, 3));
    CALL(cuTexRefGetFilterMode(&filter, r)), SHOW(filter), CALL(cuTexRefGetFlags(&u, r)), SHOW(u);
    CALL(cuTexRefGetFormat(&format, &i, r)), SHOW(format), SHOW(i), CALL(cuTexRefGetMaxAnisotropy(&j, r)), SHOW(j);
    CALL(cuTexRefGetArray(&a, r)), CALL(cuTexRefGetAddress(&p, r));
}
CASE(reference_to_array) {
    Reference r;
    CUarray array = array_of(PLANE);
    CALL(cuTexRefSetArray(r, array, CU_TRSA_OVERRIDE_FORMAT)), r.read({{1., 1.}});
    CALL(cuTexRefSetFilterMode(r, LINEAR)), r.read({{1., 1.}});
    CALL(cuTexRefSetFlags(r, UNIT)), CALL(cuTexRefSetAddressMode(r, 0, MIRROR)), r.read({{1.375, .125}});
    CALL(cuTexRefGetArray(&a, r)), SHOW(a == array);
}
CASE(reference_to_memory) {
    Reference r;
    Address d = device_ramp();
    CUDA_ARRAY_DESCRIPTOR shape = {3, 2, F32, 1};
    CALL(cuTexRefSetFormat(r, F32, 1)), CALL(cuTexRefSetAddress2D(r, &shape, d, 32)), r.read({{1., 1.}});
    CALL(cuTexRefSetAddress(&size, r, d + 8, 64)), SHOW(size), CALL(cuTexRefGetAddress(&p, r)), SHOW(p - d.value);
    CALL(cuTexRefSetAddress(0, r, d + 8, 64));
}
CASE(reference_misuse) {
    Reference r;
    CALL(cuTexRefSetFilterMode(r, Any(2))), CALL(cuTexRefSetAddressMode(r, 3, WRAP)), CALL(cuTexRefSetFlags(r, 0x1000));
    CALL(cuTexRefSetFormat(r, F32, 3)), CALL(cuTexRefSetArray(r, 0, 1)), CALL(cuTexRefSetFlags(0, 0));
}
CASE(reference_of_its_own) {
    CUtexref r;
    CALL(cuTexRefCreate(&r)), CALL(cuTexRefSetFlags(r, UNIT)), CALL(cuTexRefDestroy(r));
}
// Coordinates of 0.5 less one unit in the 21st, 22nd and 23rd bit, against textures whose middle lies just before.
CASE(precision_of_normalized_coordinates) {
    EACH (half, 4096, 4097, 8192, 8193, 16384, 16385, 32768, 32769) {
        size_t width = 2 * half.value;
        CUtexObject t = texture(of({width, 0, 0, F32, 1}, ramp(-half.value, width)), sampler(LINEAR, CLAMP, UNIT));
        execute(TEX1, t, {{.5 - 0x1p-21}, {.5 - 0x1p-22}, {.5 - 0x1p-23}, {.5 - 0x1p-24}});
    }
}
CASE(rounding_to_halves) {
    const float texels[] = {.3f, -.3f, 70000, 1e-7f};
    execute("tex.1d.v4.f16.f32 {h0,h1,h2,h3}, [t, {a0}]; cvt.u32.u16 d0, h0", texture(of(LINE, texels)),
            {{0.}, {1.}, {2.}, {3.}});
}
CASE(border_of_layers_and_volumes) {
    execute("tex.a1d.v4.f32.f32 " D ", [t, {a0,a1}]", texture(of({4, 0, 3, F32, 1, LAYERS}), sampler(LINEAR, BORDER)),
            {{1, 1.}, {1, .25}});
    execute(TEX3, texture(of(VOLUME), sampler(LINEAR, BORDER)), {{1., 1., .25}, {.1, 3.9, 4.2}});
}
CASE(levels_of_volumes) {
    CUDA_TEXTURE_DESC how = sampler(LINEAR, WRAP, UNIT);
    how.mipmapFilterMode = LINEAR;
    execute("tex.level.3d.v4.f32.f32 " D ", [t, {a0,a1,a2,a2}], a3", texture(mipmapped({8, 8, 8, F32, 1}, 3), how),
            {{.3, .6, .9, .4}, {.11, .52, .37, 1.7}});
    execute("tex.level.2d.v4.f32.s32 " D ", [t, {a0,a1}], a2", texture(mipmapped({8, 8, 0, F32, 1}, 3), how),
            {{1, 2, 1}, {1, 1, 2}, {0, 0, 3}});
}

CASE(filtered_bytes) {
    std::vector<uint8_t> bytes(256);
    std::vector<Inputs> at;
    for (int i = 0; i < 256; i++) bytes[i] = i * 167 + 13, at.push_back({.5 + i * 59 % 3840 / 256., .5 + i * 15 / 256.});
    execute(TEX2, texture(of({16, 16, 0, S8, 1}, bytes.data()), sampler(LINEAR)), at);
    execute(TEX2, texture(of({16, 16, 0, U8, 1}, bytes.data()), sampler(LINEAR, CLAMP, CU_TRSF_SRGB)), at);
}

static const Layout SHAPES[] = {{5, 0, 0, F32, 1},         {5, 3, 0, U8, 2},          {5, 3, 2, HALF, 4},
                                {5, 3, 1, F32, 1},         {5, 0, 2, S16, 1, LAYERS}, {5, 3, 2, U32, 1, LAYERS},
                                {4, 4, 6, U16, 1, CUBE},   {4, 4, 12, F32, 2, CUBE | LAYERS}};
CASE(queries_of_size) {
    auto sizes = [](CUDA_RESOURCE_DESC resource) {
        execute("txq.width.b32 d0, [t]; txq.height.b32 d1, [t]; txq.depth.b32 d2, [t]", texture(resource), {{}}, 3);
    };
    for (Layout layout : SHAPES) sizes(of(layout));
    sizes(mipmapped({8, 4, 0, F32, 1}, 3));
    CUDA_RESOURCE_DESC linear = {CU_RESOURCE_TYPE_LINEAR}, pitched = {CU_RESOURCE_TYPE_PITCH2D};
    linear.res.linear = {device(4096), F32, 2, 80}, pitched.res.pitch2D = {device(4096), F32, 1, 7, 3, 512};
    sizes(linear), sizes(pitched);
}
CASE(queries_of_levels) {
    EACH (depth, 0, 16)
        execute("txq.level.width.b32 d0, [t], a0; txq.level.height.b32 d1, [t], a0; txq.level.depth.b32 d2, [t], a0",
                texture(mipmapped({8, 2, size_t(depth), F32, 1}, 3)), {{0}, {1}, {2}, {3}, {40}, {-1}}, 3);
}
CASE(queries_of_surfaces) {
    for (Layout layout : SHAPES) {
        layout.Flags |= SURFACE;
        CUsurfObject t;
        CUDA_RESOURCE_DESC resource = of(layout);
        OK(cuSurfObjectCreate(&t, &resource));
        execute("suq.width.b32 d0, [t]; suq.height.b32 d1, [t]; suq.depth.b32 d2, [t]", t, {{}}, 3);
    }
}
