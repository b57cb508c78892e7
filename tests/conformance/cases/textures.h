// What the cases about textures and surfaces share.
#pragma once

#include <array>
#include <cmath>

#include "harness.h"

constexpr CUarray_format U8 = CU_AD_FORMAT_UNSIGNED_INT8, S8 = CU_AD_FORMAT_SIGNED_INT8,
                         U16 = CU_AD_FORMAT_UNSIGNED_INT16, S16 = CU_AD_FORMAT_SIGNED_INT16,
                         U32 = CU_AD_FORMAT_UNSIGNED_INT32, HALF = CU_AD_FORMAT_HALF, F32 = CU_AD_FORMAT_FLOAT;
constexpr CUaddress_mode WRAP = CU_TR_ADDRESS_MODE_WRAP, CLAMP = CU_TR_ADDRESS_MODE_CLAMP,
                         MIRROR = CU_TR_ADDRESS_MODE_MIRROR, BORDER = CU_TR_ADDRESS_MODE_BORDER;
constexpr CUfilter_mode POINT = CU_TR_FILTER_MODE_POINT, LINEAR = CU_TR_FILTER_MODE_LINEAR;
constexpr unsigned RAW = CU_TRSF_READ_AS_INTEGER, UNIT = CU_TRSF_NORMALIZED_COORDINATES, LAYERS = CUDA_ARRAY3D_LAYERED,
                   CUBE = CUDA_ARRAY3D_CUBEMAP, SURFACE = CUDA_ARRAY3D_SURFACE_LDST;

// The bits of an integer or a float.
struct Word {
    uint32_t bits;
    Word(int value = 0) : bits(value) {}
    Word(unsigned value) : bits(value) {}
    Word(float value) { memcpy(&bits, &value, 4); }
    Word(double value) : Word(float(value)) {}
    float real() const { return *(const float *)&bits; }
};
using Inputs = std::array<Word, 12>;
using Outputs = std::array<Word, 4>;
using Layout = CUDA_ARRAY3D_DESCRIPTOR;

// A module whose kernel runs `code` once for each set of inputs. They are in a0 to a11 and the handle in t; the
// results go in d0 to d3. h0 to h3 have 16 bits, w0 and w1 have 64.
inline CUmodule module_for(std::string code, std::string declarations = "") {
    std::string text =
        ".version 7.0\n.target sm_75\n.address_size 64\n" + declarations +
        ".entry run(.param .u64 handle, .param .u64 in, .param .u64 out) {\n"
        ".reg .b32 a<12>, d<4>, i; .reg .b16 h<4>; .reg .b64 t, p, w<2>; .reg .pred q;\n"
        "mov.u32 i, %ctaid.x; ld.param.u64 t, [handle]; ld.param.u64 p, [in]; mad.wide.u32 p, i, 48, p;\n"
        "ld.v4.b32 {a0,a1,a2,a3}, [p]; ld.v4.b32 {a4,a5,a6,a7}, [p+16]; ld.v4.b32 {a8,a9,a10,a11}, [p+32];\n"
        "mov.b32 d0, 0; mov.b32 d1, 0; mov.b32 d2, 0; mov.b32 d3, 0;\n" +
        code + ";\nld.param.u64 p, [out]; mad.wide.u32 p, i, 16, p; st.v4.b32 [p], {d0,d1,d2,d3}; }";
    CUmodule loaded;
    OK(cuModuleLoadData(&loaded, text.c_str()));
    return loaded;
}

inline std::vector<Outputs> results(CUmodule loaded, uint64_t handle, const std::vector<Inputs> &inputs) {
    CUfunction function;
    std::vector<Outputs> outputs(inputs.size());
    CUdeviceptr in = device(inputs.size() * sizeof(Inputs)), out = device(outputs.size() * sizeof(Outputs));
    void *list[] = {&handle, &in, &out};
    OK(cuModuleGetFunction(&function, loaded, "run"));
    OK(cuMemcpyHtoD(in, inputs.data(), inputs.size() * sizeof(Inputs)));
    OK(cuLaunchKernel(function, inputs.size(), 1, 1, 1, 1, 1, 0, 0, list, nullptr));
    OK(cuMemcpyDtoH(outputs.data(), out, outputs.size() * sizeof(Outputs)));
    return outputs;
}

// Prints the first `count` results for each set of inputs: as numbers if they are small integers, else as floats.
inline void show(const char *label, const std::vector<Outputs> &outputs, int count) {
    std::string text;
    for (const Outputs &words : outputs)
        for (int at = 0; at < count; at++) {
            char number[32];
            Word word = words[at];
            word.bits + 0x10000 < 0x20000 ? snprintf(number, 32, "#%d", word.bits)
                                          : snprintf(number, 32, "%.9g", word.real());
            text += (at ? "," : text.empty() ? "" : " ") + std::string(number);
        }
    ask(label), answer(text.c_str());
}

inline void execute(const char *code, uint64_t handle, std::vector<Inputs> inputs, int count = 1) {
    show(code, results(module_for(code), handle, inputs), count);
}

inline size_t texel_bytes(Layout layout) {
    int format = layout.Format;
    return layout.NumChannels * (format == U8 || format == S8 ? 1 : format == U32 || format == F32 ? 4 : 2);
}

inline void upload(CUarray array, const void *texels) {
    Layout layout;
    OK(cuArray3DGetDescriptor(&layout, array));
    CUDA_MEMCPY3D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = texels;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = array;
    copy.srcPitch = copy.WidthInBytes = layout.Width * texel_bytes(layout);
    copy.srcHeight = copy.Height = std::max<size_t>(layout.Height, 1), copy.Depth = std::max<size_t>(layout.Depth, 1);
    OK(cuMemcpy3D(&copy));
}

// The floats first, first + 1, first + 2...
inline const float *ramp(float first = 1, size_t count = 4096) {
    float *values = new float[count];
    for (size_t at = 0; at < count; at++) values[at] = first + at;
    return values;
}

inline CUarray array_of(Layout layout, const void *texels = ramp()) {
    CUarray array;
    OK(cuArray3DCreate(&array, &layout));
    return upload(array, texels), array;
}

inline CUDA_RESOURCE_DESC of(CUarray array) {
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY};
    return resource.res.array.hArray = array, resource;
}

inline CUDA_RESOURCE_DESC of(Layout layout, const void *texels = ramp()) { return of(array_of(layout, texels)); }

// The texels of level n count up from 100 n, or with `flat` are all n.
inline CUDA_RESOURCE_DESC mipmapped(Layout layout, unsigned levels, bool flat = false) {
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_MIPMAPPED_ARRAY};
    OK(cuMipmappedArrayCreate(&resource.res.mipmap.hMipmappedArray, &layout, levels));
    for (unsigned level = 0; level < levels; level++) {
        CUarray array;
        OK(cuMipmappedArrayGetLevel(&array, resource.res.mipmap.hMipmappedArray, level));
        upload(array, flat ? std::vector<float>(1 << 16, level).data() : ramp(100 * level));
    }
    return resource;
}

inline CUDA_TEXTURE_DESC sampler(CUfilter_mode filter = POINT, CUaddress_mode mode = CLAMP, unsigned flags = 0) {
    return {{mode, mode, mode}, filter, flags, 0, POINT, 0, 0, 16, {-8, -7, -6, -5}};
}

inline CUtexObject texture(CUDA_RESOURCE_DESC resource, CUDA_TEXTURE_DESC how = sampler()) {
    CUtexObject object;
    OK(cuTexObjectCreate(&object, &resource, &how, nullptr));
    return object;
}

#define D "{d0,d1,d2,d3}"
constexpr const char *TEX1 = "tex.1d.v4.f32.f32 " D ", [t, {a0}]", *TEX2 = "tex.2d.v4.f32.f32 " D ", [t, {a0,a1}]",
                     *TEX3 = "tex.3d.v4.f32.f32 " D ", [t, {a0,a1,a2,a2}]",
                     *TEXCUBE = "tex.cube.v4.f32.f32 " D ", [t, {a0,a1,a2,a2}]",
                     *LEVEL2 = "tex.level.2d.v4.f32.f32 " D ", [t, {a0,a1}], a2",
                     *GRADIENT2 = "tex.grad.2d.v4.f32.f32 " D ", [t, {a0,a1}], {a2,a3}, {a4,a5}",
                     *FETCH = "tex.1d.v4.f32.s32 " D ", [t, {a0}]";
