// The streaming kernels as the loops that a C programmer would write. The compiler vectorises them.

void vector_add(const float *restrict a, const float *restrict b, float *restrict out, int n) {
    for (int i = 0; i < n; i++) out[i] = a[i] + b[i];
}

void triad_float4(const float *restrict a, const float *restrict b, float *restrict out, int n) {
    for (int i = 0; i < 4 * n; i++) out[i] = a[i] + 3 * b[i];
}
