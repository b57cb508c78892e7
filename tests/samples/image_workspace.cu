// An image pipeline's workspace: pitched images of 1 to 4 channels in 8- to 64-bit types, a signal of row sums, and
// scratch buffers that are handed to asynchronous work and recycled after the stream is synchronised.
#include "sample.h"

class Workspace {
    struct Buffer {
        void *memory;
        size_t bytes;
    };
    std::vector<Buffer> idle, in_flight;

public:
    cudaStream_t stream;
    int allocations = 0;

    Workspace() { CHECK(cudaStreamCreate(&stream)); }
    ~Workspace() {
        for (Buffer buffer : idle) CHECK(cudaFree(buffer.memory));
        CHECK(cudaStreamDestroy(stream));
    }

    void *scratch(size_t bytes) {
        auto found = idle.begin();
        while (found != idle.end() && found->bytes < bytes) ++found;
        if (found == idle.end()) {
            in_flight.push_back({nullptr, bytes}), allocations++;
            CHECK(cudaMalloc(&in_flight.back().memory, bytes));
        } else {
            in_flight.push_back(*found), idle.erase(found);
        }
        return in_flight.back().memory;
    }

    void synchronise() {
        CHECK(cudaStreamSynchronize(stream));
        idle.insert(idle.end(), in_flight.begin(), in_flight.end());
        in_flight.clear();
    }
};

template <class T> __global__ void mirror(const char *image, size_t pitch, T *packed, int width, int channels) {
    const T *row = reinterpret_cast<const T *>(image + blockIdx.x * pitch);
    for (int i = threadIdx.x; i < width * channels; i += blockDim.x)
        packed[blockIdx.x * width * channels + i] = row[(width - 1 - i / channels) * channels + i % channels];
}

template <class T> __global__ void sum_rows(const T *packed, double *signal, int length) {
    for (int i = 0; i < length; i++) signal[threadIdx.x] += double(packed[threadIdx.x * length + i]) * (i % 3);
}

template <class T> void process(Workspace &workspace, int channels) {
    const int width = 67, height = 23, length = width * channels;
    const size_t row_bytes = length * sizeof(T), border = channels * sizeof(T);
    auto pixels = random_integers<T>(length * height, 100), mirrored = pixels, got = pixels;
    cudaStream_t stream = workspace.stream;

    char *image;
    size_t pitch;
    CHECK(cudaMallocPitch(&image, &pitch, row_bytes, height));
    REQUIRE(pitch >= row_bytes);
    CHECK(cudaMemcpy2DAsync(image, pitch, pixels.data(), row_bytes, row_bytes, height, cudaMemcpyHostToDevice, stream));
    CHECK(cudaMemset2DAsync(image + row_bytes - border, pitch, 0, border, height, stream));

    T *packed = static_cast<T *>(workspace.scratch(row_bytes * height));
    double *signal = static_cast<double *>(workspace.scratch(height * sizeof(double)));
    std::vector<double> sums(height), wanted_sums(height);
    CHECK(cudaMemsetAsync(signal, 0, height * sizeof(double), stream));
    mirror<<<height, 64, 0, stream>>>(image, pitch, packed, width, channels);
    sum_rows<<<1, height, 0, stream>>>(packed, signal, length);
    CHECK(cudaMemcpy2DAsync(image, pitch, packed, row_bytes, row_bytes, height, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaMemcpyAsync(sums.data(), signal, height * sizeof(double), cudaMemcpyDeviceToHost, stream));
    workspace.synchronise();
    CHECK(cudaMemcpy2D(got.data(), row_bytes, image, pitch, row_bytes, height, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(image));

    for (int y = 0; y < height; y++)
        for (int i = 0; i < length; i++) {
            mirrored[y * length + i] =
                i < channels ? 0 : pixels[y * length + (width - 1 - i / channels) * channels + i % channels];
            wanted_sums[y] += double(mirrored[y * length + i]) * (i % 3);
        }
    SAME(got, mirrored);
    SAME(sums, wanted_sums);
}

int main() {
    Workspace workspace;
    for (int channels = 4; channels >= 1; channels--) {
        process<double>(workspace, channels);
        process<float>(workspace, channels);
        process<int16_t>(workspace, channels);
        process<uint8_t>(workspace, channels);
    }
    REQUIRE(workspace.allocations == 2);
    return passed();
}
