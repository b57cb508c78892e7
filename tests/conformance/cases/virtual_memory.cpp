// Reserving addresses, creating physical memory and mapping one onto the other.

#include "harness.h"

#include <unistd.h>

using Handle = CUmemGenericAllocationHandle;

constexpr size_t PAGE = 2 * MiB;
constexpr CUmemAllocationHandleType DESCRIPTOR = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
static const CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
static const CUmemAllocationProp plain = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, here};

static Address reserved(size_t pages = 1) {
    CUdeviceptr range;
    OK(cuMemAddressReserve(&range, pages * PAGE, 0, 0, 0));
    return range;
}

static Handle physical(size_t pages = 1, CUmemAllocationHandleType shared_as = CU_MEM_HANDLE_TYPE_NONE) {
    CUmemAllocationProp wanted = plain;
    wanted.requestedHandleTypes = shared_as;
    Handle handle;
    OK(cuMemCreate(&handle, pages * PAGE, &wanted, 0));
    return handle;
}

static CUresult allow(Address at, size_t bytes = PAGE, CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    CUmemAccessDesc access = {here, flags};
    return cuMemSetAccess(at, bytes, &access, 1);
}

static Address mapped(Address at = reserved(), Handle handle = physical(), size_t pages = 1) {
    OK(cuMemMap(at, pages * PAGE, 0, handle, 0));
    return at;
}

static Address usable(Address at = reserved(), Handle handle = physical()) {
    OK(allow(mapped(at, handle)));
    return at;
}

CASE(granularity) {
    EACH (kind, 0, 1) CALL(cuMemGetAllocationGranularity(&size, &plain, kind)), SHOW(size);
}
CASE(granularity_misuse) {
    CALL(cuMemGetAllocationGranularity(&size, &plain, Any(9)));
    CALL(cuMemGetAllocationGranularity(0, &plain, Any(0)));
    CALL(cuMemGetAllocationGranularity(&size, 0, Any(0)));
}
CASE(reserve_and_free) {
    CALL(cuMemAddressReserve(&p, PAGE, 0, 0, 0));
    SHOW(p % PAGE);
    CALL(cuMemAddressFree(p, PAGE));
    CALL(cuMemAddressFree(p, PAGE));
}
CASE(reserve_sizes) {
    EACH (bytes, 0, 1, 4096, PAGE + 4096) CALL(cuMemAddressReserve(&p, bytes, 0, 0, 0));
}
CASE(reserve_a_lot) {
    CALL(cuMemAddressReserve(&p, 256 * 1024 * MiB, 0, 0, 0));
    CALL(cuMemAddressFree(p, 256 * 1024 * MiB));
    CALL(cuMemAddressReserve(&p, size_t(1) << 62, 0, 0, 0));
}
CASE(reserve_aligned) {
    CALL(cuMemAddressReserve(&p, PAGE, 64 * MiB, 0, 0));
    SHOW(p % (64 * MiB));
    CALL(cuMemAddressReserve(&p, PAGE, 3 * MiB, 0, 0));
    CALL(cuMemAddressReserve(&p, PAGE, 16, 0, 0));
}
CASE(reserve_at_taken_address) {
    auto at = reserved();
    CALL(cuMemAddressReserve(&p, PAGE, 0, at, 0));
    SHOW(p == at);
    CALL(cuMemAddressReserve(&p, PAGE, 0, at + 1, 0));
}
CASE(reserve_misuse) {
    CALL(cuMemAddressReserve(0, PAGE, 0, 0, 0));
    CALL(cuMemAddressReserve(&p, PAGE, 0, 0, 1));
}
CASE(free_part_of_range) {
    auto at = reserved(2);
    CALL(cuMemAddressFree(at, PAGE));
    CALL(cuMemAddressFree(at + PAGE, PAGE));
    CALL(cuMemAddressFree(at, 3 * PAGE));
    CALL(cuMemAddressFree(at, 2 * PAGE));
}
CASE(free_mapped_range) { CALL(cuMemAddressFree(mapped(), PAGE)); }
CASE(free_other_memory) {
    CALL(cuMemAddressFree(0, PAGE));
    CALL(cuMemAddressFree(0, 0));
    CALL(cuMemAddressFree(device(PAGE), PAGE));
}
CASE(plain_free_of_range) { CALL(cuMemFree(reserved())); }
CASE(create_and_release) {
    CALL(cuMemCreate(&id, PAGE, &plain, 0));
    CALL(cuMemRelease(id));
    CALL(cuMemRelease(0));
}
CASE(create_sizes) {
    EACH (bytes, 0, 4096, PAGE + 1, TOO_MUCH) CALL(cuMemCreate(&id, bytes, &plain, 0));
}
CASE(create_misuse) {
    CALL(cuMemCreate(0, PAGE, &plain, 0));
    CALL(cuMemCreate(&id, PAGE, 0, 0));
    CALL(cuMemCreate(&id, PAGE, &plain, 1));
}
CASE(create_bad_properties) {
    auto wanted = plain;
    wanted.location.id = 9;
    CALL(cuMemCreate(&id, PAGE, &wanted, 0));
    wanted.location = {};
    CALL(cuMemCreate(&id, PAGE, &wanted, 0));
    wanted = plain, wanted.type = Any(0);
    CALL(cuMemCreate(&id, PAGE, &wanted, 0));
}
CASE(properties_of_handle) {
    CUmemAllocationProp got = {};
    CALL(cuMemGetAllocationPropertiesFromHandle(&got, physical(1, DESCRIPTOR)));
    SHOW(got.type);
    SHOW(got.requestedHandleTypes);
    SHOW(got.location.type);
    SHOW(got.location.id);
}
NO_CONTEXT(no_context_is_needed) {
    auto at = usable();
    CALL(cuMemUnmap(at, PAGE));
    CALL(cuMemAddressFree(at, PAGE));
}
CASE(map_and_use) {
    auto at = usable();
    CALL(cuMemcpyHtoD(at + (PAGE - 4), counting(), 4));
    DEVICE_BYTES(at + (PAGE - 4), 4);
    CALL(cuMemUnmap(at, PAGE));
    CALL(cuMemAddressFree(at, PAGE));
}
CASE(kernel_uses_mapping) {
    auto at = usable();
    OK(cuMemsetD32(at, 1, 1));
    CALL(launch(kernel("add"), 0, 4, at, 2));
    SHOW(word_at(at));
}
CASE(aliases_share_bytes) {
    id = physical();
    auto one = usable(reserved(), id), two = usable(reserved(), id);
    OK(cuMemsetD8(one, 7, 4));
    DEVICE_BYTES(two, 4);
}
CASE(contents_survive_remapping) {
    id = physical();
    auto at = usable(reserved(), id);
    OK(cuMemsetD8(at, 8, 4));
    OK(cuCtxSynchronize());
    OK(cuMemUnmap(at, PAGE));
    DEVICE_BYTES(usable(reserved(), id), 4);
}
CASE(mapping_outlives_handle) {
    id = physical();
    auto at = usable(reserved(), id);
    CALL(cuMemRelease(id));
    CALL(cuMemsetD8(at, 9, 4));
    DEVICE_BYTES(at, 4);
    CALL(cuMemUnmap(at, PAGE));
}
CASE(copy_across_mappings) {
    auto at = reserved(3);
    usable(at), usable(at + PAGE);
    CALL(cuMemcpyHtoD(at + (PAGE - 4), counting(), 8));
    DEVICE_BYTES(at + PAGE, 4);
    CALL(cuMemsetD8(at, 0, 2 * PAGE));
    CALL(cuMemcpyHtoD(at + (2 * PAGE - 4), counting(), 8));
}
CASE(copy_to_unmapped) {
    CALL(cuMemsetD8(reserved(), 0, 4));
    CALL(cuMemcpyHtoD(reserved(), counting(), 4));
}
CASE(copy_without_access) { CALL(cuMemcpyHtoD(mapped(), counting(), 4)); }
CASE(map_with_offset) { CALL(cuMemMap(reserved(), PAGE, PAGE, physical(2), 0)); }
CASE(map_part_of_handle) { CALL(cuMemMap(reserved(), PAGE, 0, physical(2), 0)); }
CASE(map_more_than_handle) { CALL(cuMemMap(reserved(2), 2 * PAGE, 0, physical(), 0)); }
CASE(map_misaligned) {
    CALL(cuMemMap(reserved(2) + 4096, PAGE, 0, physical(), 0));
    CALL(cuMemMap(reserved(), 4096, 0, physical(), 0));
    CALL(cuMemMap(reserved(), 0, 0, physical(), 0));
}
CASE(map_twice) { CALL(cuMemMap(mapped(), PAGE, 0, physical(), 0)); }
CASE(map_misuse) {
    CALL(cuMemMap(0, PAGE, 0, physical(), 0));
    CALL(cuMemMap(reserved(), PAGE, 0, physical(), 1));
    CALL(cuMemMap(reserved(), PAGE, 0, 0, 0));
}
CASE(unmap_nothing_mapped) {
    CALL(cuMemUnmap(reserved(), PAGE));
    CALL(cuMemUnmap(reserved(), 0));
    CALL(cuMemUnmap(0, PAGE));
}
CASE(unmap_part) {
    auto at = mapped(reserved(2), physical(2), 2);
    CALL(cuMemUnmap(at, PAGE));
    CALL(cuMemUnmap(at + PAGE, PAGE));
    CALL(cuMemUnmap(at, 2 * PAGE));
}
CASE(unmap_several) {
    auto at = reserved(3);
    mapped(at), mapped(at + 2 * PAGE);
    CALL(cuMemUnmap(at, 3 * PAGE));
    CALL(cuMemAddressFree(at, 3 * PAGE));
}
CASE(access_is_reported) {
    auto at = mapped();
    CALL(cuMemGetAccess(&id, &here, at));
    SHOW(id);
    EACH (flags, 1, 3, 0) CALL(allow(at, PAGE, flags)), OK(cuMemGetAccess(&id, &here, at)), SHOW(id);
}
CASE(access_misuse) {
    CALL(allow(reserved()));
    CALL(allow(mapped(), PAGE, Any(2)));
    CALL(allow(mapped(), 4096));
    CALL(allow(mapped(reserved(2)), 2 * PAGE));
    CALL(cuMemSetAccess(mapped(), PAGE, 0, 0));
}
CASE(access_of_other_memory) {
    CALL(cuMemGetAccess(&id, &here, reserved()));
    CALL(cuMemGetAccess(&id, &here, pageable()));
    CALL(allow(device(PAGE)));
}
CASE(retain_handle) {
    id = physical();
    auto at = mapped(reserved(), id);
    CALL(cuMemRetainAllocationHandle(&other_id, at + 9));
    SHOW(id == other_id);
    CALL(cuMemRelease(id));
    CALL(cuMemRelease(id));
}
CASE(retain_of_other_memory) {
    CALL(cuMemRetainAllocationHandle(&id, reserved()));
    CALL(cuMemRetainAllocationHandle(&id, device()));
}
CASE(range_of_mapping) {
    auto at = reserved(3);
    usable(at + PAGE);
    CALL(cuMemGetAddressRange(&p, &size, at + (PAGE + 9)));
    SHOW(p - at.value);
    SHOW(size);
    CALL(cuMemGetAddressRange(&p, &size, at));
}
CASE(attributes_of_mapping) {
    auto at = reserved(3);
    usable(at + PAGE);
    EACH (which, 1, 2, 9, 10, 12, 13, 18) wide = 0, CALL(cuPointerGetAttribute(&wide, which, at + PAGE)), SHOW(wide);
}
CASE(attributes_of_reservation) {
    auto at = reserved();
    EACH (which, 2, 12, 13) wide = 0, CALL(cuPointerGetAttribute(&wide, which, at)), SHOW(wide);
}
CASE(export_and_import) {
    id = physical(1, DESCRIPTOR);
    OK(cuMemsetD8(usable(reserved(), id), 5, 4));
    CALL(cuMemExportToShareableHandle(&i, id, DESCRIPTOR, 0));
    CALL(cuMemImportFromShareableHandle(&other_id, Any(i), DESCRIPTOR));
    SHOW(close(i));
    DEVICE_BYTES(usable(reserved(), other_id), 4);
}
CASE(export_misuse) {
    CALL(cuMemExportToShareableHandle(&i, physical(), DESCRIPTOR, 0));
    CALL(cuMemExportToShareableHandle(&i, physical(1, DESCRIPTOR), DESCRIPTOR, 1));
    CALL(cuMemExportToShareableHandle(0, physical(1, DESCRIPTOR), DESCRIPTOR, 0));
}
CASE(import_closed_descriptor) { CALL(cuMemImportFromShareableHandle(&id, Any(999), DESCRIPTOR)); }
