// A median filter that sorts a window in each thread's local memory, and structures passed and returned by value.
#include "sample.h"

constexpr int WINDOW = 15;

struct Settings {
    char stride;
    double gain;
    short taps[3];
};

struct Spread {
    short low, median, high;
};

__host__ __device__ __noinline__ Spread spread(short *window) {
    for (int i = 1; i < WINDOW; i++) {
        short value = window[i];
        int j = i;
        for (; j > 0 && window[j - 1] > value; j--) window[j] = window[j - 1];
        window[j] = value;
    }
    return {window[0], window[WINDOW / 2], window[WINDOW - 1]};
}

__host__ __device__ int filter_one(const short *signal, int i, const Settings &settings) {
    short window[WINDOW];
    for (int k = 0; k < WINDOW; k++) window[k] = signal[i + k * settings.stride];
    Spread found = spread(window);
    return int(settings.gain * found.median) + settings.taps[i % 3] * (found.high - found.low);
}

__global__ void filter(Settings settings, const short *signal, int *results) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    results[i] = filter_one(signal, i, settings);
}

int main() {
    const int n = 1024;
    Settings settings = {2, 1.5, {3, -4, 5}};
    auto signal = random_reals<short>(n + 2 * WINDOW, -30000, 30000);
    std::vector<int> wanted(n);
    for (int i = 0; i < n; i++) wanted[i] = filter_one(signal.data(), i, settings);

    Device<short> input(signal);
    Device<int> results(n);
    filter<<<n / 64, 64>>>(settings, input, results);
    SAME(results.read(), wanted);
    return passed();
}
