// Linear, 2D, 3D and batched copies, and memsets.

#include "harness.h"

constexpr CUmemorytype HOST = CU_MEMORYTYPE_HOST, DEVICE = CU_MEMORYTYPE_DEVICE, UNIFIED = CU_MEMORYTYPE_UNIFIED;

// Rows of 4 bytes, 8 apart, from counting host memory to 64 bytes of device memory.
template <class Copy> static Copy rows(size_t height) {
    Copy copy = {};
    copy.srcMemoryType = HOST, copy.srcHost = counting(), copy.dstMemoryType = DEVICE, copy.dstDevice = device();
    copy.srcPitch = copy.dstPitch = 8, copy.WidthInBytes = 4, copy.Height = height;
    return copy;
}

static CUDA_MEMCPY2D plane() { return rows<CUDA_MEMCPY2D>(3); }

template <class Copy = CUDA_MEMCPY3D> static Copy box() {
    auto copy = rows<Copy>(2);
    copy.Depth = 2, copy.srcHeight = copy.dstHeight = 3;
    return copy;
}

CASE(there_and_back) {
    auto d = device(), h = pageable();
    CALL(cuMemcpyHtoD(d + 1, counting(), 6));
    CALL(cuMemcpyDtoH(h + 1, d, 8));
    HOST_BYTES(h, 12);
}
CASE(device_to_device) {
    auto d = device();
    CALL(cuMemcpyDtoD(d + 3, counting_device() + 1, 4));
    DEVICE_BYTES(d, 8);
}
CASE(within_one_block) {
    auto d = counting_device();
    CALL(cuMemcpyDtoD(d + 4, d, 4));
    CALL(cuMemcpyDtoD(d, d, 8));
    DEVICE_BYTES(d, 8);
}
CASE(large_round_trip) {
    size = 9 * MiB + 3;
    auto h = counting(size), d = device(size), other = device(size);
    OK(cuMemcpyHtoD(d, h, size));
    OK(cuMemcpyDtoD(other, d, size));
    SHOW(memcmp(download(other, size).data(), h, size));
}
CASE(unified_in_every_direction) {
    auto d = device(), h = pinned(), last = pageable();
    CALL(cuMemcpy(d, counting(), 4));
    CALL(cuMemcpy(d + 4, d, 4));
    CALL(cuMemcpy(h, d, 8));
    CALL(cuMemcpy(last, h, 8));
    HOST_BYTES(last, 8);
}
CASE(unified_between_pageable) {
    auto h = pageable();
    CALL(cuMemcpy(h, counting(), 4));
    HOST_BYTES(h, 4);
}
CASE(nothing_between_nulls) {
    CALL(cuMemcpyHtoD(0, 0, 0));
    CALL(cuMemcpyDtoH(0, 0, 0));
    CALL(cuMemcpyDtoD(0, 0, 0));
    CALL(cuMemcpy(0, 0, 0));
    CALL(cuMemcpyAsync(0, 0, 0, 0));
}
CASE(null_device_side) {
    CALL(cuMemcpyHtoD(0, counting(), 4));
    CALL(cuMemcpyDtoH(pageable(), 0, 4));
    CALL(cuMemcpyDtoD(device(), 0, 4));
    CALL(cuMemcpyDtoD(0, device(), 4));
}
CASE(null_host_source) { CALL(cuMemcpyHtoD(device(), 0, 4)); }
CASE(null_host_destination) { CALL(cuMemcpyDtoH(0, device(), 4)); }
CASE(null_unified) {
    CALL(cuMemcpy(device(), 0, 4));
    CALL(cuMemcpy(0, device(), 4));
}
CASE(one_byte_too_many_in) {
    auto d = device(100);
    CALL(cuMemcpyHtoD(d, counting(), 101));
    CALL(cuMemcpyHtoD(d + 99, counting(), 2));
    DEVICE_BYTES(d + 96, 4);
    CALL(cuMemcpyHtoD(d + 99, counting(), 1));
}
CASE(one_byte_too_many_out) {
    auto h = pageable();
    CALL(cuMemcpyDtoH(h, counting_device(100), 101));
    HOST_BYTES(h, 4);
}
CASE(one_byte_too_many_across) {
    CALL(cuMemcpyDtoD(device(100), device(99), 100));
    CALL(cuMemcpyDtoD(device(99), device(100), 100));
    CALL(cuMemcpy(device(99), device(100), 100));
}
CASE(one_byte_too_many_pinned) {
    CALL(cuMemcpyHtoD(device(200), pinned(100), 101));
    CALL(cuMemcpyDtoH(pinned(100), device(200), 101));
}
CASE(one_byte_too_many_async) {
    s = stream();
    CALL(cuMemcpyHtoDAsync(device(), counting(), 65, s));
    CALL(cuMemcpyDtoDAsync(device(), device(), 65, s));
    CALL(cuStreamSynchronize(s));
}
CASE(freed_memory) {
    auto keep = device(), d = device();
    OK(cuMemFree(d));
    CALL(cuMemcpyHtoD(d, counting(), 4));
    CALL(cuMemcpyDtoD(keep, d, 4));
    CALL(cuMemsetD8(d, 0, 4));
}
CASE(device_as_host_source) {
    auto d = device();
    CALL(cuMemcpyHtoD(d, counting_device(), 4));
    DEVICE_BYTES(d, 4);
}
CASE(device_as_host_destination) {
    auto d = device();
    CALL(cuMemcpyDtoH(d, counting_device(), 4));
    DEVICE_BYTES(d, 4);
}
CASE(pinned_as_device) {
    auto h = pinned();
    CALL(cuMemcpyHtoD(h, counting(), 2));
    CALL(cuMemcpyDtoD(h + 2, counting_device(), 2));
    OK(cuCtxSynchronize());
    HOST_BYTES(h, 4);
    CALL(cuMemcpyDtoH(&i, h, 4));
}
CASE(pageable_as_device) {
    CALL(cuMemcpyHtoD(pageable(), counting(), 4));
    CALL(cuMemcpyDtoH(pageable(), counting(), 4));
    CALL(cuMemcpyDtoD(device(), counting(), 4));
}
CASE(copy_without_context) {
    auto d = device();
    on_new_thread([&] {
        CALL(cuMemcpyHtoD(d, &i, 4));
        CALL(cuMemcpy(d, d + 4, 4));
        CALL(cuMemsetD8(d, 0, 4));
        CALL(cuMemcpyHtoD(0, 0, 0));
    });
}
CASE(copy_on_stream_without_context) {
    auto d = device();
    s = stream();
    on_new_thread([&] {
        CALL(cuMemcpyDtoDAsync(d, d + 4, 4, s));
        CALL(cuMemsetD8Async(d, 0, 4, s));
    });
}
CASE(pageable_source_is_captured) {
    auto h = counting(), d = device();
    s = stream();
    Gate gate(s, Gate::SHORT);
    CALL(cuMemcpyHtoDAsync(d, h, 4, s));
    h.word() = 0;
    gate.open();
    DEVICE_BYTES(d, 4);
}
CASE(pageable_destination_is_complete) {
    auto h = pageable(), d = counting_device();
    s = stream();
    Gate gate(s, Gate::SHORT);
    CALL(cuMemcpyDtoHAsync(h, d, 4, s));
    HOST_BYTES(h, 4);
}
CASE(pinned_source_is_read_late) {
    auto h = pinned(), d = device();
    s = stream();
    Gate gate(s);
    CALL(cuMemcpyHtoDAsync(d, h, 4, s));
    h.word() = 9;
    gate.open();
    DEVICE_BYTES(d, 4);
}
CASE(pinned_destination_is_written_late) {
    auto h = pinned(), d = counting_device();
    s = stream();
    Gate gate(s);
    CALL(cuMemcpyDtoHAsync(h, d, 4, s));
    HOST_BYTES(h, 4);
    gate.open();
    OK(cuStreamSynchronize(s));
    HOST_BYTES(h, 4);
}
CASE(copy_waits_for_blocking_streams) {
    auto d = device();
    Gate gate(stream(), Gate::SHORT);
    CALL(cuMemcpyDtoH(&i, d, 4));
    SHOW(gate.passed());
}
CASE(copy_ignores_non_blocking_streams) {
    auto d = device();
    Gate gate(stream(1));
    CALL(cuMemcpyDtoH(&i, d, 4));
    SHOW(gate.passed());
}
CASE(device_copy_does_not_wait) {
    auto d = device();
    Gate gate(0);
    CALL(cuMemcpyDtoD(d, d + 4, 4));
    SHOW(gate.passed());
}

CASE(memset_widths) {
    auto d = device();
    CALL(cuMemsetD8(d + 1, 0xab, 2));
    CALL(cuMemsetD16(d + 4, 0x1234, 3));
    CALL(cuMemsetD32(d + 12, 0x01020304, 2));
    DEVICE_BYTES(d, 24);
}
CASE(memset_async_widths) {
    auto d = device();
    s = stream();
    CALL(cuMemsetD8Async(d, 1, 3, s));
    CALL(cuMemsetD16Async(d + 4, 2, 1, s));
    CALL(cuMemsetD32Async(d + 8, 3, 1, s));
    DEVICE_BYTES(d, 12);
}
CASE(memset_nothing) {
    CALL(cuMemsetD8(0, 0, 0));
    CALL(cuMemsetD32(0, 0, 0));
    CALL(cuMemsetD32(device() + 1, 0, 0));
}
CASE(memset_misaligned) {
    auto d = device();
    CALL(cuMemsetD16(d + 1, 1, 1));
    CALL(cuMemsetD32(d + 2, 1, 1));
    DEVICE_BYTES(d, 8);
}
CASE(memset_too_long) {
    auto d = device();
    CALL(cuMemsetD8(d, 1, 65));
    CALL(cuMemsetD16(d, 1, 33));
    CALL(cuMemsetD32(d + 4, 1, 16));
    DEVICE_BYTES(d + 60, 4);
}
CASE(memset_other_memory) {
    CALL(cuMemsetD8(0, 0, 4));
    CALL(cuMemsetD8(pageable(), 0, 4));
}
CASE(memset_does_not_wait) {
    auto d = device();
    Gate gate(0);
    CALL(cuMemsetD8(d, 1, 4));
    SHOW(gate.passed());
}
CASE(memset_rows) {
    auto d = device();
    CALL(cuMemsetD2D8(d, 5, 1, 3, 2));
    CALL(cuMemsetD2D16(d + 16, 6, 2, 2, 2));
    CALL(cuMemsetD2D32(d + 32, 12, 3, 2, 2));
    DEVICE_BYTES(d, 56);
}
CASE(memset_rows_async) {
    auto d = device();
    s = stream();
    CALL(cuMemsetD2D8Async(d, 4, 1, 1, 2, s));
    CALL(cuMemsetD2D16Async(d + 8, 4, 2, 1, 2, s));
    CALL(cuMemsetD2D32Async(d + 16, 8, 3, 1, 2, s));
    DEVICE_BYTES(d, 32);
}
CASE(memset_no_rows) {
    CALL(cuMemsetD2D8(device(), 8, 1, 0, 2));
    CALL(cuMemsetD2D8(device(), 8, 1, 2, 0));
    CALL(cuMemsetD2D8(0, 0, 1, 0, 0));
}
CASE(memset_narrow_pitch) {
    CALL(cuMemsetD2D8(device(), 3, 1, 4, 2));
    CALL(cuMemsetD2D8(device(), 3, 1, 4, 1));
    CALL(cuMemsetD2D32(device(), 4, 1, 2, 2));
}
CASE(memset_misaligned_pitch) {
    CALL(cuMemsetD2D32(device(), 10, 1, 2, 2));
    CALL(cuMemsetD2D16(device(), 5, 1, 2, 2));
    CALL(cuMemsetD2D32(device(), 10, 1, 2, 1));
}
CASE(memset_last_row) {
    CALL(cuMemsetD2D8(device(), 30, 1, 4, 3));
    CALL(cuMemsetD2D8(device(), 30, 1, 5, 3));
}

CASE(plane) {
    auto c = plane();
    CALL(cuMemcpy2D(&c));
    DEVICE_BYTES(c.dstDevice, 24);
}
CASE(plane_with_offsets) {
    auto c = plane();
    c.srcXInBytes = 1, c.srcY = 2, c.dstXInBytes = 3, c.dstY = 1;
    CALL(cuMemcpy2D(&c));
    DEVICE_BYTES(c.dstDevice, 32);
}
CASE(plane_unaligned) {
    auto c = plane();
    c.srcPitch = 5, c.dstPitch = 7;
    CALL(cuMemcpy2DUnaligned(&c));
    DEVICE_BYTES(c.dstDevice, 20);
}
CASE(plane_async) {
    auto c = plane();
    CALL(cuMemcpy2DAsync(&c, stream()));
    DEVICE_BYTES(c.dstDevice, 24);
}
CASE(plane_on_device) {
    auto c = plane();
    c.srcMemoryType = DEVICE, c.srcDevice = counting_device(), c.srcPitch = 5;
    CALL(cuMemcpy2D(&c));
    DEVICE_BYTES(c.dstDevice, 24);
}
CASE(plane_on_host) {
    auto c = plane();
    c.dstMemoryType = HOST, c.dstHost = pageable();
    CALL(cuMemcpy2D(&c));
    HOST_BYTES(c.dstHost, 24);
}
CASE(plane_unified) {
    auto c = plane();
    c.srcMemoryType = c.dstMemoryType = UNIFIED, c.srcDevice = counting();
    CALL(cuMemcpy2D(&c));
    DEVICE_BYTES(c.dstDevice, 12);
}
CASE(plane_empty) {
    auto c = plane();
    c.Height = 0;
    CALL(cuMemcpy2D(&c));
    c.Height = 3, c.WidthInBytes = 0;
    CALL(cuMemcpy2D(&c));
    c = {};
    CALL(cuMemcpy2D(&c));
}
CASE(plane_null) { CALL(cuMemcpy2D(0)); }
CASE(plane_bad_type) {
    auto c = plane();
    EACH (type, 0, 5) c.srcMemoryType = type, CALL(cuMemcpy2D(&c));
}
CASE(plane_pageable_as_device) {
    auto c = plane();
    c.dstDevice = pageable();
    CALL(cuMemcpy2D(&c));
}
CASE(plane_narrow_pitch) {
    auto c = plane();
    c.dstPitch = 3;
    CALL(cuMemcpy2D(&c));
    c.dstPitch = 8, c.srcPitch = 3;
    CALL(cuMemcpy2D(&c));
}
CASE(plane_zero_pitch) {
    auto c = plane();
    c.dstPitch = 0;
    CALL(cuMemcpy2D(&c));
    DEVICE_BYTES(c.dstDevice, 12);
}
CASE(plane_one_row) {
    auto c = plane();
    c.Height = 1;
    EACH (pitch, 0, 1) c.srcPitch = c.dstPitch = pitch, CALL(cuMemcpy2D(&c));
}
CASE(plane_offset_beyond_pitch) {
    auto c = plane();
    c.dstXInBytes = 5;
    CALL(cuMemcpy2D(&c));
    c.Height = 1;
    CALL(cuMemcpy2D(&c));
}
CASE(plane_last_row) {
    auto c = plane();
    c.dstPitch = 30;
    CALL(cuMemcpy2D(&c));
    c.WidthInBytes = 5;
    CALL(cuMemcpy2D(&c));
}
CASE(plane_starts_too_low) {
    auto c = plane();
    c.dstY = 6;
    CALL(cuMemcpy2D(&c));
    DEVICE_BYTES(c.dstDevice + 48, 4);
}
CASE(plane_huge_pitch) {
    auto c = plane();
    c.dstPitch = size_t(1) << 32;
    CALL(cuMemcpy2D(&c));
    c.Height = 1;
    CALL(cuMemcpy2D(&c));
}

CASE(box) {
    auto c = box();
    CALL(cuMemcpy3D(&c));
    DEVICE_BYTES(c.dstDevice, 40);
}
CASE(box_with_offsets) {
    auto c = box();
    c.srcZ = 2, c.srcY = 1, c.dstXInBytes = 2, c.dstY = 1;
    CALL(cuMemcpy3D(&c));
    DEVICE_BYTES(c.dstDevice, 48);
}
CASE(box_async) {
    auto c = box();
    CALL(cuMemcpy3DAsync(&c, stream()));
    DEVICE_BYTES(c.dstDevice, 40);
}
CASE(box_between_peers) {
    auto c = box<CUDA_MEMCPY3D_PEER>();
    c.srcMemoryType = DEVICE, c.srcDevice = counting_device(), c.srcContext = c.dstContext = current();
    CALL(cuMemcpy3DPeer(&c));
    DEVICE_BYTES(c.dstDevice, 40);
}
CASE(box_empty) {
    auto c = box();
    c.Depth = 0;
    CALL(cuMemcpy3D(&c));
    DEVICE_BYTES(c.dstDevice, 4);
    CALL(cuMemcpy3D(0));
}
CASE(box_low_slices) {
    auto c = box();
    c.dstHeight = 1;
    CALL(cuMemcpy3D(&c));
    c.Depth = 1;
    CALL(cuMemcpy3D(&c));
}
CASE(box_zero_height) {
    auto c = box();
    c.dstHeight = 0;
    CALL(cuMemcpy3D(&c));
    DEVICE_BYTES(c.dstDevice, 32);
    c.Depth = 1;
    CALL(cuMemcpy3D(&c));
}
CASE(box_too_deep) {
    auto c = box();
    c.Depth = 3;
    CALL(cuMemcpy3D(&c));
    c.Depth = 4;
    CALL(cuMemcpy3D(&c));
}
CASE(box_reserved_fields) {
    auto c = box();
    c.srcLOD = 1;
    CALL(cuMemcpy3D(&c));
    c.srcLOD = 0, c.reserved0 = &c;
    CALL(cuMemcpy3D(&c));
}

// Two copies, of 2 and 3 bytes, into one block.
struct Batch {
    CUdeviceptr block = device(), to[2] = {block, block + 4}, from[2] = {counting_device(), counting()};
    size_t sizes[2] = {2, 3}, first = 0, count = 2, attribute_count = 1;
    CUmemcpyAttributes attributes = {CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUresult copy(CUstream on) {
        return cuMemcpyBatchAsync(to, from, sizes, count, &attributes, &first, attribute_count, on);
    }
};

CASE(batch) {
    Batch b;
    CALL(b.copy(stream()));
    DEVICE_BYTES(b.block, 8);
}
CASE(batch_on_legacy_stream) {
    CALL(Batch().copy(0));
    CALL(Batch().copy(CU_STREAM_PER_THREAD));
}
CASE(batch_empty) {
    Batch b;
    b.count = 0;
    CALL(b.copy(stream()));
}
CASE(batch_with_empty_copy) {
    Batch b;
    b.sizes[0] = 0;
    CALL(b.copy(stream()));
}
CASE(batch_bad_attributes) {
    Batch b;
    b.first = 1;
    CALL(b.copy(stream()));
    b.first = b.attribute_count = 0;
    CALL(b.copy(stream()));
    b.attribute_count = 1, b.attributes = {};
    CALL(b.copy(stream()));
}
CASE(batch_with_one_too_long) {
    Batch b;
    b.sizes[1] = 61;
    CALL(b.copy(stream()));
    DEVICE_BYTES(b.block, 8);
}
CASE(batch_of_boxes) {
    CUDA_MEMCPY3D_BATCH_OP op = {};
    auto d = device();
    op.src.type = op.dst.type = CU_MEMCPY_OPERAND_TYPE_POINTER, op.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    op.src.op.ptr = {counting_device()}, op.dst.op.ptr = {d, 4, 3}, op.extent = {3, 2, 2};
    CALL(cuMemcpy3DBatchAsync(1, &op, 0, stream()));
    DEVICE_BYTES(d, 24);
    CALL(cuMemcpy3DBatchAsync(1, &op, 1, stream()));
    op.dst.op.ptr.rowLength = 2;
    CALL(cuMemcpy3DBatchAsync(1, &op, 0, stream()));
}
