// The toolkit's math library, which arrives as PTX, against the host's, in single and double precision.
#include "sample.h"

constexpr int FUNCTIONS = 14;

template <class T> __host__ __device__ void evaluate(T x, T *out) {
    T positive = fabs(x) + T(0.125);
    out[0] = sin(x), out[1] = cos(x * 1048576), out[2] = exp(x), out[3] = log(positive), out[4] = sqrt(positive);
    out[5] = pow(positive, x / 4), out[6] = atan2(x, T(0.75)), out[7] = tanh(x), out[8] = erf(x), out[9] = cbrt(x);
    out[10] = fmod(x, T(0.625)), out[11] = floor(x) + rint(x), out[12] = 1 / positive, out[13] = asin(x / 8);
}

template <class T> __global__ void evaluate_all(const T *values, T *results) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    evaluate(values[i], results + i * FUNCTIONS);
}

template <class T> void test(double tolerance) {
    const int n = 512;
    auto values = random_reals<T>(n, -8, 8);
    std::vector<T> wanted(n * FUNCTIONS);
    for (int i = 0; i < n; i++) evaluate(values[i], &wanted[i * FUNCTIONS]);

    Device<T> input(values), results(n * FUNCTIONS);
    evaluate_all<T><<<n / 128, 128>>>(input, results);
    CLOSE(results.read(), wanted, tolerance);
}

int main() {
    test<float>(1e-6);
    test<double>(2e-15);
    return passed();
}
