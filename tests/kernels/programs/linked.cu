// Calls functions and uses variables of another source file, with `-rdc=true`.
#include "../../samples/sample.h"
#include "linked.h"

static __device__ int own = 5;

__global__ void use(int *out) {
    int t = threadIdx.x;
    Pair pair = scaled({3, 1, {1, 2, 4}}, t % 3);
    out[t] = int(pair.values[t % 3]) + pair.tag + twice(own + t) + offset + shape(t & 1)->area(t);
}

int main() {
    Device<int> out(40);
    use<<<1, 40>>>(out);
    std::vector<int> wanted(40);
    for (int t = 0; t < 40; t++) wanted[t] = (6 << t % 3) + 101 + 2 * (5 + t) + 7 + (t & 1 ? t * t : t * t / 2);
    SAME(out.read(), wanted);
    int count;
    CHECK(cudaMemcpyFromSymbol(&count, calls, sizeof count));
    REQUIRE(count == 40);
    return passed();
}
