// One kernel builds objects and another calls their virtual functions; lanes also call through a table of pointers.
#include "sample.h"

#include <new>

struct Shape {
    int size;
    __host__ __device__ explicit Shape(int size) : size(size) {}
    __host__ __device__ virtual int area(int scale) const = 0;
};

struct Square : Shape {
    using Shape::Shape;
    __host__ __device__ int area(int scale) const override { return scale * size * size; }
};

struct Triangle : Shape {
    using Shape::Shape;
    __host__ __device__ int area(int scale) const override { return scale * size * (size + 1) / 2; }
};

struct alignas(Square) Slot {
    char bytes[sizeof(Square)];
};

__host__ __device__ Shape *build(Slot *slot, int i) {
    if (i % 3) return new (slot) Square(i);
    return new (slot) Triangle(i);
}

__device__ int negate(int value) { return -value; }
__device__ int twice(int value) { return 2 * value; }
__device__ int (*finishers[])(int) = {negate, twice};

__global__ void build_all(Slot *slots) { build(&slots[threadIdx.x], threadIdx.x); }

__global__ void measure(const Slot *slots, int *areas) {
    int i = threadIdx.x;
    areas[i] = finishers[i % 2](reinterpret_cast<const Shape *>(&slots[i])->area(3));
}

int main() {
    const int n = 100;
    std::vector<int> wanted(n);
    for (int i = 0; i < n; i++) {
        Slot slot;
        wanted[i] = build(&slot, i)->area(3) * (i % 2 ? 2 : -1);
    }

    Device<Slot> slots(n);
    Device<int> areas(n);
    build_all<<<1, n>>>(slots);
    measure<<<1, n>>>(slots, areas);
    SAME(areas.read(), wanted);
    return passed();
}
