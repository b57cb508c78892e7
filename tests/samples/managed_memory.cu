// Managed memory as the documentation describes it: one pointer for host and device, variables, advice, prefetching
// and attachment. Unlike the other samples, it has not been run on NVIDIA's hardware.
#include "sample.h"

__managed__ int offset = 3;

__global__ void add_offset(int *values) {
    values[threadIdx.x] += offset;
    __syncthreads();
    if (threadIdx.x == 0) offset *= 2;
}

int range_attribute(cudaMemRangeAttribute which, const void *start, size_t bytes) {
    int value;
    CHECK(cudaMemRangeGetAttribute(&value, sizeof value, which, start, bytes));
    return value;
}

int main() {
    const size_t n = 256, half = 1 << 20, bytes = 2 * half;
    int *values;
    CHECK(cudaMallocManaged(&values, bytes));
    auto wanted = random_integers(n, 1000);
    memcpy(values, wanted.data(), n * sizeof(int));

    cudaPointerAttributes attributes;
    CHECK(cudaPointerGetAttributes(&attributes, values + 1));
    REQUIRE(attributes.type == cudaMemoryTypeManaged && attributes.hostPointer == values + 1 &&
            attributes.devicePointer == values + 1);

    // An attribute holds for a range only when it holds for all of it.
    cudaMemLocation device = {cudaMemLocationTypeDevice, 0}, host = {cudaMemLocationTypeHost};
    REQUIRE(range_attribute(cudaMemRangeAttributeLastPrefetchLocation, values, bytes) == cudaInvalidDeviceId);
    CHECK(cudaMemAdvise(values, half, cudaMemAdviseSetReadMostly, device));
    CHECK(cudaMemAdvise(values, bytes, cudaMemAdviseSetPreferredLocation, host));
    CHECK(cudaMemPrefetchAsync(values, bytes, device, 0));
    REQUIRE(range_attribute(cudaMemRangeAttributeReadMostly, values, half) == 1);
    REQUIRE(range_attribute(cudaMemRangeAttributeReadMostly, values, bytes) == 0);
    REQUIRE(range_attribute(cudaMemRangeAttributePreferredLocation, values, bytes) == cudaCpuDeviceId);
    REQUIRE(range_attribute(cudaMemRangeAttributeLastPrefetchLocation, values, bytes) == 0);

    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamAttachMemAsync(stream, values));
    offset++;
    add_offset<<<1, n, 0, stream>>>(values);
    CHECK(cudaStreamSynchronize(stream));
    for (int &value : wanted) value += 4;
    SAME(std::vector<int>(values, values + n), wanted);
    REQUIRE(offset == 8);

    void *refused;
    EXPECT(cudaMallocManaged(&refused, 4, 0), cudaErrorInvalidValue);
    EXPECT(cudaStreamAttachMemAsync(stream, values, 4), cudaErrorInvalidValue);
    CHECK(cudaFree(values));
    return passed();
}
