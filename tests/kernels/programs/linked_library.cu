// Defines what `linked.cu` calls.
#include "linked.h"

__device__ int calls;
__constant__ int offset = 7;
static __device__ int own = 100;

__device__ Pair scaled(Pair pair, int index) {
    atomicAdd(&calls, 1);
    pair.values[index] *= twice(int(pair.weight));
    pair.tag += own;
    return pair;
}

struct Square : Shape {
    __device__ int area(int side) const override { return side * side; }
};

struct Triangle : Shape {
    __device__ int area(int side) const override { return side * side / 2; }
};

__device__ const Shape *shape(int which) { return which ? (Shape *)new Square : new Triangle; }

// Draws NVIDIA's device runtime into the link, though nothing launches it.
__global__ void child() {}
__global__ void parent() { child<<<1, 1>>>(); }
