// The algorithms of kernels.cu. The benchmark builds this with and without WIDE_INDEX and keeps each peer's better time.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#ifdef WIDE_INDEX
typedef long index;
#define INDEX(axis) get_global_id(axis)
#define LOCAL(axis) get_local_id(axis)
#else
typedef int index;
#define INDEX(axis) ((int)get_group_id(axis) * (int)get_local_size(axis) + (int)get_local_id(axis))
#define LOCAL(axis) ((int)get_local_id(axis))
#endif
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define IN global const

kernel void vector_add(IN float *a, IN float *b, global float *out, int n) {
    index i = INDEX(0);
    if (i < n) out[i] = a[i] + b[i];
}

kernel void triad_float4(IN float4 *a, IN float4 *b, global float4 *out, int n) {
    index i = INDEX(0);
    if (i >= n) return;
    out[i] = a[i] + 3 * b[i];
}

kernel void stencil_2d(IN float *a, IN float *b, global float *out, int n) {
    index x = INDEX(0), y = INDEX(1), i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1) out[i] = 0.2f * (a[i] + a[i - 1] + a[i + 1] + a[i - n] + a[i + n]);
}

kernel void stencil_3d(IN float *a, IN float *b, global float *out, int n) {
    index x = INDEX(0), y = INDEX(1), z = INDEX(2), i = (z * n + y) * n + x;
    if (x > 0 && y > 0 && z > 0 && x < n - 1 && y < n - 1 && z < n - 1)
        out[i] = 0.4f * a[i] + 0.1f * (a[i - 1] + a[i + 1] + a[i - n] + a[i + n] + a[i - n * n] + a[i + n * n]);
}

kernel void tiled_product(IN float *a, IN float *b, global float *out, int n) {
    local float left[16][16], right[16][16];
    index tx = LOCAL(0), ty = LOCAL(1), column = INDEX(0), row = INDEX(1);
    float sum = 0;
    for (int tile = 0; tile < n; tile += 16) {
        left[ty][tx] = a[row * n + tile + tx];
        right[ty][tx] = b[(tile + ty) * n + column];
        SYNC;
#pragma unroll
        for (int k = 0; k < 16; k++) sum += left[ty][k] * right[k][tx];
        SYNC;
    }
    out[row * n + column] = sum;
}

kernel void transpose(IN float *a, IN float *b, global float *out, int n) {
    local float tile[32][33];
    index tx = LOCAL(0), ty = LOCAL(1), x = get_group_id(0) * 32, y = get_group_id(1) * 32;
#pragma unroll
    for (int j = 0; j < 32; j += 8) tile[ty + j][tx] = a[(y + ty + j) * n + x + tx];
    SYNC;
#pragma unroll
    for (int j = 0; j < 32; j += 8) out[(x + ty + j) * n + y + tx] = tile[tx][ty + j];
}

kernel void tree_reduction(IN float *a, IN float *b, global float *out, int n) {
    local float sums[256];
    index t = LOCAL(0), i = INDEX(0);
    sums[t] = i < n ? a[i] : 0;
    SYNC;
    for (int width = get_local_size(0) / 2; width > 0; width /= 2) {
        if (t < width) sums[t] += sums[t + width];
        SYNC;
    }
    if (t == 0) out[get_group_id(0)] = sums[0];
}

__attribute__((intel_reqd_sub_group_size(32)))
kernel void shuffle_reduction(IN float *a, IN float *b, global float *out, int n) {
    index i = INDEX(0);
    float sum = a[i];
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += sub_group_shuffle_xor(sum, distance);
    if (LOCAL(0) % 32 == 0) out[i / 32] = sum;
}

kernel void block_scan(IN float *a, IN float *b, global float *out, int n) {
    local float sums[256];
    index t = LOCAL(0), i = INDEX(0);
    sums[t] = a[i];
    SYNC;
    for (int distance = 1; distance < get_local_size(0); distance *= 2) {
        float before = t >= distance ? sums[t - distance] : 0;
        SYNC;
        sums[t] += before;
        SYNC;
    }
    out[i] = sums[t];
}

kernel void shared_atomics(IN uchar *a, IN float *b, global int *out, int n) {
    local int bins[256];
    bins[LOCAL(0)] = 0;
    SYNC;
    for (index i = INDEX(0); i < n; i += get_global_size(0)) atomic_add(&bins[a[i]], 1);
    SYNC;
    atomic_add(&out[LOCAL(0)], bins[LOCAL(0)]);
}

kernel void global_atomics(IN ushort *a, IN float *b, global int *out, int n) {
    index i = INDEX(0);
    if (i < n) atomic_add(&out[a[i]], 1);
}

kernel void divergent_loop(IN float *a, IN float *b, global int *out, int n) {
    index x = INDEX(0), y = INDEX(1);
    int steps = 0;
    float cr = (int)x * (3.0f / 512) - 2, ci = (int)y * (3.0f / 512) - 1.5f, zr = 0, zi = 0;
    while (steps < 256 && fma(zr, zr, zi * zi) < 4) {
        float next = fma(zr, zr, fma(-zi, zi, cr));
        zi = fma(2 * zr, zi, ci);
        zr = next;
        steps++;
    }
    out[y * n + x] = steps;
}

kernel void transcendental(IN float *a, IN float *b, global float *out, int n) {
    index i = INDEX(0);
    if (i < n) out[i] = exp(-a[i]) * sin(6 * b[i]) + log(1 + a[i]) * cos(3 * b[i]);
}

kernel void all_pairs(IN float4 *a, IN float *b, global float4 *out, int n) {
    index i = INDEX(0);
    float4 own = a[i];
    float fx = 0, fy = 0, fz = 0;
    for (int j = 0; j < n; j++) {
        float4 other = a[j];
        float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
        float inverse = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f), pull = other.w * inverse * inverse * inverse;
        fx += dx * pull, fy += dy * pull, fz += dz * pull;
    }
    out[i] = (float4)(fx, fy, fz, 0);
}

kernel void sparse_rows(IN int *a, IN float *b, global float *out, int n) {
    index row = INDEX(0);
    if (row >= n) return;
    IN int *columns = a + n + 1;
    IN float *values = b + n;
    float sum = 0;
    for (int k = a[row]; k < a[row + 1]; k++) sum += values[k] * b[columns[k]];
    out[row] = sum;
}

kernel void sorting_network(IN float *a, IN float *b, global float *out, int n) {
    local float keys[256];
    index t = LOCAL(0), i = INDEX(0);
    keys[t] = a[i];
    SYNC;
    for (int size = 2; size <= get_local_size(0); size *= 2) {
        for (int distance = size / 2; distance > 0; distance /= 2) {
            index partner = t ^ distance;
            if (partner > t) {
                float own = keys[t], other = keys[partner];
                if ((own > other) == ((t & size) == 0)) keys[t] = other, keys[partner] = own;
            }
            SYNC;
        }
    }
    out[i] = keys[t];
}

kernel void double_product(IN double *a, IN double *b, global double *out, int n) {
    index column = INDEX(0), row = INDEX(1);
    if (row >= n || column >= n) return;
    double sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    out[row * n + column] = sum;
}

kernel void image_blur(IN uchar *a, IN float *b, global uchar *out, int n) {
    index x = INDEX(0), y = INDEX(1);
    int sum = 0;
    if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
#pragma unroll
    for (int dy = -1; dy <= 1; dy++)
#pragma unroll
        for (int dx = -1; dx <= 1; dx++) sum += a[(y + dy) * n + x + dx] * (2 - dx * dx) * (2 - dy * dy);
    out[y * n + x] = sum / 16;
}

kernel void empty(IN float *a, IN float *b, global float *out, int n) {}
