// Launches a kernel with as many blocks and rounds as its arguments say, again and again until its input is closed.
#include <poll.h>

#include <cstdio>
#include <cstdlib>

__host__ __device__ unsigned churn(unsigned state, int rounds) {
    for (int round = 0; round < rounds; round++) state = state * 1664525u + (state >> 7) + round;
    return state;
}

__global__ void churn_all(unsigned *out, int rounds) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = churn(threadIdx.x, rounds);
}

int main(int, char **argv) {
    int blocks = atoi(argv[1]), rounds = atoi(argv[2]);
    unsigned *out, last, expected = churn(31, rounds);
    if (cudaMalloc(&out, blocks * 32 * sizeof last)) return 1;
    pollfd input = {0, POLLIN};
    do {
        churn_all<<<blocks, 32>>>(out, rounds);
        if (cudaMemcpy(&last, out + blocks * 32 - 1, sizeof last, cudaMemcpyDeviceToHost) || last != expected) return 1;
    } while (poll(&input, 1, 0) == 0);
    puts("ok");
}
