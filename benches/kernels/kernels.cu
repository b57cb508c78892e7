// The benchmark's kernels, written as a CUDA programmer would. kernels.cl has the same algorithms.
#define KERNEL extern "C" __global__ void
#define INDEX(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)

KERNEL vector_add(const float *a, const float *b, float *out, int n) {
    int i = INDEX(x);
    if (i < n) out[i] = a[i] + b[i];
}

KERNEL triad_float4(const float4 *a, const float4 *b, float4 *out, int n) {
    int i = INDEX(x);
    if (i >= n) return;
    float4 x = a[i], y = b[i];
    out[i] = make_float4(x.x + 3 * y.x, x.y + 3 * y.y, x.z + 3 * y.z, x.w + 3 * y.w);
}

KERNEL stencil_2d(const float *a, const float *, float *out, int n) {
    int x = INDEX(x), y = INDEX(y), i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1) out[i] = 0.2f * (a[i] + a[i - 1] + a[i + 1] + a[i - n] + a[i + n]);
}

KERNEL stencil_3d(const float *a, const float *, float *out, int n) {
    int x = INDEX(x), y = INDEX(y), z = INDEX(z), i = (z * n + y) * n + x;
    if (x > 0 && y > 0 && z > 0 && x < n - 1 && y < n - 1 && z < n - 1)
        out[i] = 0.4f * a[i] + 0.1f * (a[i - 1] + a[i + 1] + a[i - n] + a[i + n] + a[i - n * n] + a[i + n * n]);
}

KERNEL tiled_product(const float *a, const float *b, float *out, int n) {
    __shared__ float left[16][16], right[16][16];
    int tx = threadIdx.x, ty = threadIdx.y, column = INDEX(x), row = INDEX(y);
    float sum = 0;
    for (int tile = 0; tile < n; tile += 16) {
        left[ty][tx] = a[row * n + tile + tx];
        right[ty][tx] = b[(tile + ty) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += left[ty][k] * right[k][tx];
        __syncthreads();
    }
    out[row * n + column] = sum;
}

KERNEL transpose(const float *a, const float *, float *out, int n) {
    __shared__ float tile[32][33];
    int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * 32, y = blockIdx.y * 32;
    for (int j = 0; j < 32; j += 8) tile[ty + j][tx] = a[(y + ty + j) * n + x + tx];
    __syncthreads();
    for (int j = 0; j < 32; j += 8) out[(x + ty + j) * n + y + tx] = tile[tx][ty + j];
}

KERNEL tree_reduction(const float *a, const float *, float *out, int n) {
    __shared__ float sums[256];
    int t = threadIdx.x, i = INDEX(x);
    sums[t] = i < n ? a[i] : 0;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half) sums[t] += sums[t + half];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = sums[0];
}

KERNEL shuffle_reduction(const float *a, const float *, float *out, int) {
    int i = INDEX(x);
    float sum = a[i];
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) out[i / 32] = sum;
}

KERNEL block_scan(const float *a, const float *, float *out, int) {
    __shared__ float sums[256];
    int t = threadIdx.x, i = INDEX(x);
    sums[t] = a[i];
    __syncthreads();
    for (int distance = 1; distance < blockDim.x; distance *= 2) {
        float before = t >= distance ? sums[t - distance] : 0;
        __syncthreads();
        sums[t] += before;
        __syncthreads();
    }
    out[i] = sums[t];
}

KERNEL shared_atomics(const unsigned char *a, const float *, int *out, int n) {
    __shared__ int bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = INDEX(x); i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[a[i]], 1);
    __syncthreads();
    atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

KERNEL global_atomics(const unsigned short *a, const float *, int *out, int n) {
    int i = INDEX(x);
    if (i < n) atomicAdd(&out[a[i]], 1);
}

KERNEL divergent_loop(const float *, const float *, int *out, int n) {
    int x = INDEX(x), y = INDEX(y), steps = 0;
    float cr = x * (3.0f / 512) - 2, ci = y * (3.0f / 512) - 1.5f, zr = 0, zi = 0;
    while (steps < 256 && fmaf(zr, zr, zi * zi) < 4) {
        float next = fmaf(zr, zr, fmaf(-zi, zi, cr));
        zi = fmaf(2 * zr, zi, ci);
        zr = next;
        steps++;
    }
    out[y * n + x] = steps;
}

KERNEL transcendental(const float *a, const float *b, float *out, int n) {
    int i = INDEX(x);
    if (i < n) out[i] = expf(-a[i]) * sinf(6 * b[i]) + logf(1 + a[i]) * cosf(3 * b[i]);
}

KERNEL all_pairs(const float4 *a, const float *, float4 *out, int n) {
    int i = INDEX(x);
    float4 own = a[i], force = {};
    for (int j = 0; j < n; j++) {
        float4 other = a[j];
        float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
        float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), pull = other.w * inverse * inverse * inverse;
        force.x += dx * pull, force.y += dy * pull, force.z += dz * pull;
    }
    out[i] = force;
}

// `a` has the rows' starts and then the columns; `b` has the vector and then the values.
KERNEL sparse_rows(const int *a, const float *b, float *out, int n) {
    int row = INDEX(x);
    if (row >= n) return;
    const int *columns = a + n + 1;
    const float *values = b + n;
    float sum = 0;
    for (int k = a[row]; k < a[row + 1]; k++) sum += values[k] * b[columns[k]];
    out[row] = sum;
}

KERNEL sorting_network(const float *a, const float *, float *out, int) {
    __shared__ float keys[256];
    int t = threadIdx.x, i = INDEX(x);
    keys[t] = a[i];
    __syncthreads();
    for (int size = 2; size <= blockDim.x; size *= 2) {
        for (int distance = size / 2; distance > 0; distance /= 2) {
            int partner = t ^ distance;
            if (partner > t) {
                float own = keys[t], other = keys[partner];
                if ((own > other) == ((t & size) == 0)) keys[t] = other, keys[partner] = own;
            }
            __syncthreads();
        }
    }
    out[i] = keys[t];
}

KERNEL double_product(const double *a, const double *b, double *out, int n) {
    int column = INDEX(x), row = INDEX(y);
    if (row >= n || column >= n) return;
    double sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    out[row * n + column] = sum;
}

KERNEL image_blur(const unsigned char *a, const float *, unsigned char *out, int n) {
    int x = INDEX(x), y = INDEX(y), sum = 0;
    if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) sum += a[(y + dy) * n + x + dx] * (2 - dx * dx) * (2 - dy * dy);
    out[y * n + x] = sum / 16;
}

KERNEL empty(const float *, const float *, float *, int) {}
