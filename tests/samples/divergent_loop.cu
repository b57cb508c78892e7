// Every lane leaves its loop at another time and by another way: Collatz sequences with a switch inside.
#include "sample.h"

__host__ __device__ int wander(uint64_t value) {
    int score = 0;
    for (int steps = 0; value != 1; steps++) {
        if (steps == 150) return -score;
        value = value % 2 ? 3 * value + 1 : value / 2;
        switch (value % 7) {
        case 0: continue;
        case 1: score += 3; break;
        case 2: score ^= steps; break;
        case 5:
            for (uint64_t rest = value; rest > 9; rest /= 10) score++;
            break;
        default: score++;
        }
        if (score == 100) break;
    }
    return score;
}

__global__ void wander_all(int *scores, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) scores[i] = wander(i + 1);
}

int main() {
    const int n = 5000;
    std::vector<int> wanted(n);
    for (int i = 0; i < n; i++) wanted[i] = wander(i + 1);

    Device<int> scores(n);
    wander_all<<<blocks_for(n, 100), 100>>>(scores, n);
    SAME(scores.read(), wanted);
    return passed();
}
