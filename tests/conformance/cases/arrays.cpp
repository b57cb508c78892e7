// Arrays and mipmapped arrays, and copies to and from them.

#include "harness.h"

constexpr CUarray_format BYTE = CU_AD_FORMAT_UNSIGNED_INT8, FLOAT = CU_AD_FORMAT_FLOAT;
constexpr unsigned LAYERED = CUDA_ARRAY3D_LAYERED, CUBEMAP = CUDA_ARRAY3D_CUBEMAP;

using Shape = CUDA_ARRAY3D_DESCRIPTOR;

static CUresult create(CUarray &array, Shape shape) { return cuArray3DCreate(&array, &shape); }
static CUresult create_flat(CUarray &array, CUDA_ARRAY_DESCRIPTOR shape) { return cuArrayCreate(&array, &shape); }

static CUarray array(Shape shape = {16, 0, 0, FLOAT, 1}) {
    CUarray made;
    OK(create(made, shape));
    return made;
}

// 64 bytes that hold 1, 2, 3...
static CUarray counting_array() {
    CUarray made = array();
    OK(cuMemcpyHtoA(made, 0, counting(), 64));
    return made;
}

static void describe(CUarray array) {
    Shape shape = {};
    CALL(cuArray3DGetDescriptor(&shape, array));
    SHOW(shape.Width), SHOW(shape.Height), SHOW(shape.Depth), SHOW(shape.Format), SHOW(shape.NumChannels),
        SHOW(shape.Flags);
}

// From packed, counting host memory to the array's corner.
static CUDA_MEMCPY3D upload(CUarray to, size_t bytes, size_t height, size_t depth) {
    CUDA_MEMCPY3D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = counting(), copy.srcPitch = bytes, copy.srcHeight = height;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = to;
    copy.WidthInBytes = bytes, copy.Height = height, copy.Depth = depth;
    return copy;
}

static Address contents(CUarray from, size_t bytes, size_t height = 1, size_t depth = 1) {
    CUDA_MEMCPY3D copy = upload(nullptr, bytes, height, depth);
    copy.srcMemoryType = CU_MEMORYTYPE_ARRAY, copy.srcArray = from;
    copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = pageable(), copy.dstPitch = bytes, copy.dstHeight = height;
    OK(cuMemcpy3D(&copy));
    return copy.dstHost;
}

static CUmipmappedArray mipmap;
static CUresult create_mipmap(Shape shape, unsigned levels) { return cuMipmappedArrayCreate(&mipmap, &shape, levels); }

CASE(create_and_destroy) {
    CALL(create_flat(a, {10, 5, FLOAT, 2}));
    describe(a);
    CALL(cuArrayDestroy(a));
}
CASE(one_dimension) { describe(array({7, 0, 0, BYTE, 4})); }
CASE(three_dimensions) { describe(array({3, 4, 5, CU_AD_FORMAT_HALF, 1, CUDA_ARRAY3D_SURFACE_LDST})); }
CASE(flat_descriptor) {
    CUDA_ARRAY_DESCRIPTOR flat = {};
    CALL(cuArrayGetDescriptor(&flat, array()));
    SHOW(flat.Width);
    SHOW(flat.Height);
    CALL(cuArrayGetDescriptor(&flat, array({2, 3, 4, BYTE, 1})));
    SHOW(flat.Width);
}
CASE(formats) {
    EACH (format, 1, 2, 3, 8, 9, 10, 0x10, 0x20, 0, 4, 0x7777) CALL(create(a, {4, 4, 0, format, 1}));
}
CASE(normalised_formats) {
    EACH (channels, 1, 2) CALL(create(a, {4, 4, 0, CU_AD_FORMAT_UNORM_INT8X2, channels}));
}
CASE(channels) {
    EACH (channels, 0, 1, 2, 3, 4, 5) CALL(create_flat(a, {4, 4, BYTE, channels}));
}
CASE(no_width) {
    CALL(create_flat(a, {0, 4, BYTE, 1}));
    CALL(create(a, {0, 0, 0, BYTE, 1}));
}
CASE(depth_without_height) {
    CALL(create(a, {4, 0, 4, BYTE, 1}));
    CALL(create(a, {4, 0, 4, BYTE, 1, LAYERED}));
}
CASE(layers_without_depth) { CALL(create(a, {4, 4, 0, BYTE, 1, LAYERED})); }
CASE(too_many_layers) {
    EACH (layers, 2048, 2049) CALL(create(a, {1, 1, layers, BYTE, 1, LAYERED}));
}
CASE(cubemaps) {
    CALL(create(a, {4, 4, 6, BYTE, 1, CUBEMAP}));
    CALL(create(a, {4, 5, 6, BYTE, 1, CUBEMAP}));
    CALL(create(a, {4, 4, 12, BYTE, 1, CUBEMAP}));
}
CASE(layered_cubemaps) {
    EACH (faces, 12, 13) CALL(create(a, {4, 4, faces, BYTE, 1, CUBEMAP | LAYERED}));
}
CASE(gather) {
    CALL(create(a, {4, 4, 0, BYTE, 1, CUDA_ARRAY3D_TEXTURE_GATHER}));
    CALL(create(a, {4, 4, 4, BYTE, 1, CUDA_ARRAY3D_TEXTURE_GATHER}));
}
CASE(unknown_flags) { CALL(create(a, {4, 4, 0, BYTE, 1, 1 << 20})); }
CASE(widest) {
    EACH (width, 131072, 131073) CALL(create(a, {width, 1, 0, BYTE, 1}));
}
CASE(tallest) {
    EACH (height, 65536, 65537) CALL(create(a, {1, height, 0, BYTE, 1}));
}
CASE(overflowing_size) {
    CALL(create(a, {SIZE_MAX, 2, 0, BYTE, 1}));
    CALL(create(a, {1 << 20, 1 << 20, 1 << 24, FLOAT, 4}));
}
CASE(null_arguments) {
    Shape shape = {4, 0, 0, BYTE, 1};
    CALL(cuArray3DCreate(0, &shape));
    CALL(cuArray3DCreate(&a, 0));
    CALL(cuArray3DGetDescriptor(0, array()));
}
CASE(null_array) {
    Shape shape;
    CALL(cuArrayDestroy(0));
    CALL(cuArray3DGetDescriptor(&shape, 0));
    CALL(cuMemcpyHtoA(0, 0, counting(), 4));
    CALL(cuMemcpyAtoH(pageable(), 0, 0, 4));
}
CASE(without_context) {
    a = array();
    on_new_thread([&] {
        CUarray other;
        CALL(create(other, {4, 0, 0, BYTE, 1}));
        CALL(cuMemcpyHtoA(a, 0, &i, 4));
        CALL(cuArrayDestroy(a));
    });
}
CASE(ordinary_array_queries) {
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs;
    CUDA_ARRAY_SPARSE_PROPERTIES sparse;
    CALL(cuArrayGetMemoryRequirements(&needs, array(), 0));
    CALL(cuArrayGetSparseProperties(&sparse, array()));
    CALL(cuArrayGetPlane(&a, array(), 0));
}

CASE(to_host) {
    auto h = pageable();
    CALL(cuMemcpyAtoH(h, counting_array(), 8, 8));
    HOST_BYTES(h, 12);
}
CASE(inside_an_element) {
    a = counting_array();
    CALL(cuMemcpyHtoA(a, 1, counting() + 100, 2));
    HOST_BYTES(contents(a, 8), 8);
}
CASE(to_and_from_device) {
    auto d = device();
    a = counting_array();
    CALL(cuMemcpyDtoA(a, 4, d, 4));
    CALL(cuMemcpyAtoD(d, a, 0, 12));
    DEVICE_BYTES(d, 12);
}
CASE(between_arrays) {
    a = counting_array();
    CALL(cuMemcpyAtoA(a, 4, counting_array(), 32, 4));
    HOST_BYTES(contents(a, 12), 12);
}
CASE(between_formats) {
    a = array({8, 0, 0, BYTE, 1});
    CALL(cuMemcpyAtoA(a, 0, counting_array(), 4, 8));
    HOST_BYTES(contents(a, 8), 8);
}
CASE(asynchronous) {
    auto h = pinned();
    a = array(), s = stream();
    CALL(cuMemcpyHtoAAsync(a, 0, counting(), 8, s));
    CALL(cuMemcpyAtoHAsync(h, a, 4, 4, s));
    OK(cuStreamSynchronize(s));
    HOST_BYTES(h, 8);
}
CASE(nothing_copied) {
    CALL(cuMemcpyHtoA(array(), 0, 0, 0));
    CALL(cuMemcpyHtoA(array(), 999, counting(), 0));
    CALL(cuMemcpyHtoA(0, 0, 0, 0));
}
CASE(past_the_end) {
    a = array();
    CALL(cuMemcpyHtoA(a, 0, counting(), 65));
    CALL(cuMemcpyAtoH(pageable(), a, 61, 4));
    CALL(cuMemcpyAtoA(a, 4, array(), 0, 64));
    CALL(cuMemcpyAtoD(device(8), a, 0, 12));
}
CASE(pageable_as_device) {
    CALL(cuMemcpyDtoA(array(), 0, counting(), 4));
    CALL(cuMemcpyAtoD(pageable(), array(), 0, 4));
}
CASE(first_row_only) {
    a = array({8, 4, 0, BYTE, 1});
    CALL(cuMemcpyHtoA(a, 0, counting(), 8));
    CALL(cuMemcpyHtoA(a, 0, counting(), 9));
    CALL(cuMemcpyHtoA(a, 8, counting(), 4));
}
CASE(volume) {
    auto c = upload(array({4, 2, 3, BYTE, 1}), 4, 2, 3);
    CALL(cuMemcpy3D(&c));
    HOST_BYTES(contents(c.dstArray, 2, 2, 3), 12);
}
CASE(volume_with_offsets) {
    auto c = upload(array({4, 2, 2, BYTE, 1}), 4, 2, 2);
    OK(cuMemcpy3D(&c));
    c = upload(c.dstArray, 2, 1, 1), c.dstXInBytes = c.dstY = c.dstZ = 1;
    CALL(cuMemcpy3D(&c));
    HOST_BYTES(contents(c.dstArray, 4, 2, 2), 16);
}
CASE(volume_overrun) {
    a = array({4, 2, 3, BYTE, 1});
    for (auto c : {upload(a, 5, 2, 3), upload(a, 4, 3, 1), upload(a, 4, 2, 4)}) CALL(cuMemcpy3D(&c));
}
CASE(volume_inside_an_element) {
    auto c = upload(array({4, 2, 0, FLOAT, 1}), 6, 2, 1);
    CALL(cuMemcpy3D(&c));
    c.WidthInBytes = 4, c.dstXInBytes = 2;
    CALL(cuMemcpy3D(&c));
}
CASE(layers) {
    auto c = upload(array({4, 0, 3, BYTE, 1, LAYERED}), 4, 1, 3);
    CALL(cuMemcpy3D(&c));
    HOST_BYTES(contents(c.dstArray, 4, 1, 3), 12);
}
CASE(layers_of_one_row_from_taller_slices) {
    auto c = upload(array({4, 0, 2, BYTE, 1, LAYERED}), 4, 1, 2);
    c.srcMemoryType = CU_MEMORYTYPE_UNIFIED, c.srcHeight = 3, c.srcZ = 1;
    for (Address from : {counting(), Address(memcpy(pinned(), counting(), 64)), counting_device()}) {
        c.srcDevice = from;
        CALL(cuMemcpy3D(&c));
        HOST_BYTES(contents(c.dstArray, 4, 1, 2), 8);
    }
}
CASE(plane) {
    CUDA_MEMCPY2D c = {};
    c.srcMemoryType = CU_MEMORYTYPE_DEVICE, c.srcDevice = counting_device(), c.srcPitch = 8;
    c.dstMemoryType = CU_MEMORYTYPE_ARRAY, c.dstArray = array({2, 3, 0, BYTE, 2}), c.WidthInBytes = 4, c.Height = 3;
    CALL(cuMemcpy2D(&c));
    HOST_BYTES(contents(c.dstArray, 4, 3), 12);
    c.dstY = 1;
    CALL(cuMemcpy2D(&c));
    c.dstY = 0, c.dstArray = 0;
    CALL(cuMemcpy2D(&c));
}

CASE(mipmap_levels) {
    CALL(create_mipmap({16, 5, 0, BYTE, 1}, 5));
    EACH (level, 1, 4) OK(cuMipmappedArrayGetLevel(&a, mipmap, level)), describe(a);
    CALL(cuMipmappedArrayGetLevel(&a, mipmap, 5));
    CALL(cuMipmappedArrayDestroy(mipmap));
}
CASE(mipmap_too_many_levels) {
    if (!CALL(create_mipmap({8, 8, 0, BYTE, 1}, 10)))
        EACH (level, 3, 4) CALL(cuMipmappedArrayGetLevel(&a, mipmap, level));
}
CASE(mipmap_no_levels) {
    if (!CALL(create_mipmap({8, 8, 0, BYTE, 1}, 0)))
        EACH (level, 0, 1) CALL(cuMipmappedArrayGetLevel(&a, mipmap, level));
}
CASE(mipmap_layers_do_not_shrink) {
    OK(create_mipmap({8, 8, 6, BYTE, 1, LAYERED}, 2));
    OK(cuMipmappedArrayGetLevel(&a, mipmap, 1));
    describe(a);
}
CASE(mipmap_level_is_one_handle) {
    CUarray again;
    OK(create_mipmap({8, 0, 0, BYTE, 1}, 2));
    OK(cuMipmappedArrayGetLevel(&a, mipmap, 1));
    OK(cuMipmappedArrayGetLevel(&again, mipmap, 1));
    SHOW(a == again);
    CALL(cuMemcpyHtoA(a, 0, counting(), 4));
    HOST_BYTES(contents(a, 4), 4);
}
CASE(mipmap_null) {
    CALL(cuMipmappedArrayDestroy(0));
    CALL(cuMipmappedArrayGetLevel(&a, 0, 0));
    CALL(cuMipmappedArrayCreate(&mipmap, 0, 1));
}
CASE(destroy_mipmap_level) {
    OK(create_mipmap({8, 0, 0, BYTE, 1}, 2));
    OK(cuMipmappedArrayGetLevel(&a, mipmap, 1));
    CALL(cuArrayDestroy(a));
}
CASE(block_compressed_sizes) {
    EACH (width, 8, 6) CALL(create(a, {width, 8, 0, CU_AD_FORMAT_BC1_UNORM, 4}));
    CALL(create(a, {8, 8, 0, CU_AD_FORMAT_BC1_UNORM, 1}));
    CALL(create(a, {8, 0, 0, CU_AD_FORMAT_BC1_UNORM, 4}));
}

constexpr Shape LATER = {64, 64, 0, BYTE, 1, CUDA_ARRAY3D_DEFERRED_MAPPING};

static CUmemGenericAllocationHandle tiles(unsigned short usage = CU_MEM_CREATE_USAGE_TILE_POOL) {
    CUmemAllocationProp wanted = {
        CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    wanted.allocFlags.usage = usage;
    CUmemGenericAllocationHandle made;
    OK(cuMemCreate(&made, 4 << 20, &wanted, 0));
    return made;
}

// No pool means unmapping.
static CUresult map(CUarray array, CUmemGenericAllocationHandle pool, size_t offset = 0, unsigned devices = 1) {
    CUarrayMapInfo change = {CU_RESOURCE_TYPE_ARRAY};
    change.resource.array = array, change.memHandle.memHandle = pool;
    change.memOperationType = pool ? CU_MEM_OPERATION_TYPE_MAP : CU_MEM_OPERATION_TYPE_UNMAP;
    change.offset = offset, change.deviceBitMask = devices;
    return cuMemMapArrayAsync(&change, 1, nullptr);
}

ALONE(mapped_later) {
    CUarray one = array(LATER), two = array(LATER);
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs;
    CALL(cuArrayGetMemoryRequirements(&needs, one, 0));
    SHOW(needs.size >= 64 * 64 && (2 << 20) % needs.alignment == 0);
    id = tiles();
    CALL(map(one, id, 2 << 20));
    CALL(map(two, id, 2 << 20));
    auto c = upload(one, 4, 2, 1);
    CALL(cuMemcpy3D(&c));
    HOST_BYTES(contents(two, 4, 2), 8);
    CALL(map(one, 0));
    CALL(cuArrayDestroy(one));
    CALL(cuArrayDestroy(two));
    CALL(cuMemRelease(id));
}
ALONE(mapped_later_misuse) {
    CALL(map(array({64, 64, 0, BYTE, 1}), tiles()));
    CALL(map(array(LATER), tiles(0)));
    CALL(map(array(LATER), tiles(), 1));
    CALL(map(array(LATER), tiles(), 4 << 20));
    CALL(map(array(LATER), tiles(), 0, 0));
    CALL(map(array(LATER), 0));
    CALL(cuMemMapArrayAsync(nullptr, 0, nullptr));
    OK(cuMemAddressReserve(&p, 4 << 20, 0, 0, 0));
    CALL(cuMemMap(p, 4 << 20, 0, tiles(), 0));
}
CASE(captured_copies_name_their_array) {
    CUDA_ARRAY_DESCRIPTOR line = {64, 0, CU_AD_FORMAT_FLOAT, 1};
    OK(cuArrayCreate(&a, &line));
    Address host = pinned(256), memory = device(256);
    CUDA_MEMCPY2D flat = {};
    flat.srcMemoryType = CU_MEMORYTYPE_DEVICE, flat.srcDevice = memory, flat.WidthInBytes = 16, flat.Height = 1;
    flat.dstMemoryType = CU_MEMORYTYPE_ARRAY, flat.dstArray = a, flat.dstXInBytes = 8;
    CUDA_MEMCPY3D solid = {};
    solid.srcMemoryType = CU_MEMORYTYPE_ARRAY, solid.srcArray = a, solid.srcXInBytes = 8;
    solid.dstMemoryType = CU_MEMORYTYPE_DEVICE, solid.dstDevice = memory;
    solid.WidthInBytes = 16, solid.Height = solid.Depth = 1;
    s = stream();
    EACH (call, 0, 1, 2, 3) {
        OK(cuStreamBeginCapture(s, CU_STREAM_CAPTURE_MODE_RELAXED));
        if (call.value == 0) CALL(cuMemcpyHtoAAsync(a, 8, host, 16, s));
        if (call.value == 1) CALL(cuMemcpyAtoHAsync(host, a, 8, 16, s));
        if (call.value == 2) CALL(cuMemcpy2DAsync(&flat, s));
        if (call.value == 3) CALL(cuMemcpy3DAsync(&solid, s));
        CUDA_MEMCPY3D found;
        count = 1;
        if (CALL(cuStreamEndCapture(s, &g)) || cuGraphGetNodes(g, &n, &count) || count == 0) continue;
        OK(cuGraphMemcpyNodeGetParams(n, &found));
        SHOW(found.srcMemoryType), SHOW(found.srcArray == a), SHOW(found.srcXInBytes);
        SHOW(found.dstMemoryType), SHOW(found.dstArray == a), SHOW(found.dstXInBytes);
        SHOW(found.WidthInBytes), SHOW(found.Height), SHOW(found.Depth);
    }
}
